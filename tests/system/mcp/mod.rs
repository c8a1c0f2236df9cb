//! The gateway, between a client and banks that keep their own ledgers.

mod accounts;
mod outcomes;
mod passing;
mod recovery;
mod setup;

use onceward_tests::mcp_client::Client;
use serde_json::{Value, json};

use crate::support::scene::{Scene, binary};

/// Whether the client, and the server, speak the current protocol.
const PROTOCOLS: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

fn bank(name: &str, is_current: bool) -> Value {
    json!({ "command": env!("CARGO_BIN_EXE_rig"), "args": ["mcp-server", name, if is_current { "current" } else { "earlier" }] })
}

fn scene_with(config: Value) -> Scene {
    let scene = Scene::new(&[]);
    scene.write("mcp.json", config.to_string());
    scene
}

/// One bank, with this entry for `pay`.
fn paying(entry: Value) -> Scene {
    scene_with(json!({ "mcpServers": { "bank": bank("bank", false) }, "tools": { "pay": entry } }))
}

fn connect_as(scene: &Scene, more: &[&str], is_current: bool, capabilities: Value) -> Client {
    let mut command = scene.command(binary());
    command.args(["mcp", "--config", "mcp.json"]).args(more);
    Client::new(command, is_current, capabilities)
}

fn connect(scene: &Scene) -> Client {
    connect_as(scene, &[], false, json!({}))
}

fn text(result: &Value) -> String {
    let parts = result["content"].as_array().unwrap_or_else(|| panic!("{result} is no result"));
    parts.iter().map(|part| part["text"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

fn pay(client: &mut Client, args: Value) -> String {
    text(&client.call("pay", args))
}

fn ledger(scene: &Scene) -> Vec<Value> {
    scene.read("bank.ledger").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Answers the one open case, which is of this kind, and gives its id.
#[track_caller]
fn decide(scene: &Scene, kind: &str, decision: &str) -> String {
    let cases = scene.json("cases").value();
    assert_eq!((cases.as_array().unwrap().len(), &cases[0]["kind"]), (1, &json!(kind)), "{cases}");
    let case = cases[0]["id"].as_str().unwrap();
    assert_ne!(scene.json(&format!("decide {case} {decision}")).code, Some(2));
    case.into()
}
