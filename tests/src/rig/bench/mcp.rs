//! The time that the gateway adds to a call, beside the same server with nothing in between.

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use onceward_tests::mcp_client::Client;
use serde_json::json;

use super::load::{folder, median, ms_since, text};
use crate::Ended;

/// A call is logged when it is proposed, when it is attempted and when it has ended.
const SYNCS: [(&str, usize); 2] = [("echo", 2), ("pay", 3)];

fn p50(count: usize, mut work: impl FnMut()) -> f64 {
    let timed = |_| {
        let began = Instant::now();
        work();
        ms_since(began)
    };
    median((0..count).map(timed).collect())
}

pub fn run() -> Ended {
    let (folder, rig) = (folder()?, std::env::current_exe()?);
    let server = ["mcp-server", "quiet", "earlier"];
    let tools = json!({ "echo": { "effect": "read" }, "pay": { "approval": "none" } });
    std::fs::write(
        folder.path().join("mcp.json"),
        json!({ "mcpServers": { "bank": { "command": rig, "args": server } }, "tools": tools }).to_string(),
    )?;
    let start = |program, args: &[&str]| {
        let mut command = Command::new(program);
        command.args(args).current_dir(&folder);
        Client::new(command, false, json!({}))
    };
    let mut file = std::fs::File::create(folder.path().join("log"))?;
    for (bytes, calls) in [(100, 500), (100, 5000), (100_000, 200)] {
        let sync_ms =
            p50(200, || file.write_all(text(bytes).as_bytes()).and_then(|()| file.sync_data()).unwrap());
        for (tool, syncs) in SYNCS {
            let clients = [
                start(rig.clone(), &server),
                start(rig.with_file_name("onceward"), &["mcp", "--config", "mcp.json"]),
            ];
            let [direct_ms, gateway_ms] = clients.map(|mut client| {
                let data = text(bytes);
                p50(calls, || {
                    assert!(
                        client.call(tool, json!({ "n": fastrand::u64(..), "data": data }))["isError"]
                            .is_null()
                    )
                })
            });
            let beyond = ((gateway_ms - direct_ms - sync_ms * syncs as f64) * 100.0).round() / 100.0;
            let times = json!({ "direct": direct_ms, "gateway": gateway_ms, "one_sync": sync_ms, "beyond_syncs": beyond });
            println!(
                "{}",
                json!({ "tool": tool, "bytes": bytes, "calls": calls, "syncs": syncs, "p50_ms": times })
            );
        }
    }
    Ok(())
}
