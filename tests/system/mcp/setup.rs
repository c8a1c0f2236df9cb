//! The gateway's file, its HTTP endpoint, and `mcp` actions.

use std::io::{BufRead, BufReader};

use super::*;
use crate::support::{assert_has, files};

#[test]
fn init_drafts_entries_keeps_those_that_are_there_and_says_what_has_changed() {
    let scene = paying(json!({ "approval": "none" }));
    let before = scene.read("mcp.json");
    let tools = scene.text("mcp init --config mcp.json").exits(0).value()["tools"].take();
    assert_eq!(scene.read("mcp.json"), before);
    assert_eq!((&tools["pay"]["approval"], &tools["bank.find"]["effect"]), (&json!("none"), &json!("read")));
    assert_eq!(
        (&tools["bank.refund"]["effect"], &tools["bank.refund"]["approval"]),
        (&json!("once"), &json!("required"))
    );

    scene.text("mcp init --config mcp.json --write").exits(0);
    scene.write("description", "Pays twice.");
    assert_has(pay(&mut connect(&scene), json!({ "n": 1 })), &["definition has changed"]);
    assert_has(&scene.text("mcp init --config mcp.json").err, &["changed: pay", "0 new entries"]);
}

#[test]
fn a_file_with_comments_is_read_as_one_without() {
    let scene = paying(json!({}));
    let plain = scene.text("mcp init --config mcp.json").exits(0).value();
    scene.write(
        "mcp.json",
        format!("// mine\n{}", scene.read("mcp.json").replace('{', "{ /* a */ // it's\n")),
    );
    assert_eq!(scene.text("mcp init --config mcp.json").exits(0).value(), plain);
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let two = r#""mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}}"#;
    for (text, cause) in [
        ("{}".into(), "needs `mcpServers`"),
        (r#"{"mcpServers": {"a": {}}}"#.into(), "either `command` or `url`"),
        (r#"{"mcpServers": {"a": {"type": "sse", "url": "x"}}}"#.into(), "streamable HTTP"),
        (
            format!("{{{two},\n\"tools\": {{\"pay\": {{}}}}}}"),
            "mcp.json:2: `pay` does not start with a server's name",
        ),
        (format!(r#"{{{two}, "tools": {{"a.pay": {{"efect": "read"}}}}}}"#), "did you mean `effect`"),
        (
            format!(
                r#"{{{two}, "tools": {{"a.pay": {{"undo": {{"mcp": {{"server": "c", "tool": "x"}}}}}}}}}}"#
            ),
            "has no `c`",
        ),
    ] {
        let scene = Scene::new(&[]);
        scene.write("mcp.json", text);
        scene.text("mcp --config mcp.json").refused(&[cause]);
    }
}

#[test]
fn a_file_that_names_the_gateway_itself_does_not_start_it_for_ever() {
    let scene = scene_with(
        json!({ "mcpServers": { "self": { "command": binary(), "args": ["mcp", "--config", "mcp.json"] } } }),
    );
    assert_has(&scene.text("mcp init --config mcp.json").exits(1).err, &["has the gateway itself"]);
}

#[test]
fn a_servers_secret_never_reaches_the_store_even_if_the_server_echoes_it() {
    let mut server = bank("bank", false);
    server["env"] = json!({ "BANK_KEY": "sk-0123456789" });
    let scene =
        scene_with(json!({ "mcpServers": { "bank": server }, "tools": { "echo": { "effect": "read" } } }))
            .on_disk();
    assert_has(
        text(&connect_as(&scene, &["--id", "t"], false, json!({})).call("echo", json!({}))),
        &["sk-0123456789"],
    );
    assert_has(&scene.json("log t").out, &["${BANK_KEY}"]);
    for file in files(&scene.path(".onceward")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("sk-0123456789"));
    }
}

#[test]
fn a_flow_file_calls_tools_and_rolls_them_back() {
    let flow = "name: two
mcpServers: mcp.json
actions:
  pay:
    mcp: { server: bank, tool: pay }
    check: { mcp: { server: bank, tool: find }, found: response.body, output: { paid: '{{ args.n }}' } }
    undo: { mcp: { server: bank, tool: refund, arguments: { n: '{{ output.paid }}' } } }
steps:
  - { do: pay, with: { n: 1 } }
  - { do: pay, with: { n: 2, then: die } }
  - fail: no
";
    for is_current in [false, true] {
        let scene = scene_with(json!({ "mcpServers": { "bank": bank("bank", is_current) } }));
        scene.write("flow.yaml", flow);
        scene.run("").ended("failed");
        assert_eq!(
            ledger(&scene),
            [
                json!({ "n": 1 }),
                json!({ "n": 2, "then": "die" }),
                json!({ "refund": 2 }),
                json!({ "refund": 1 })
            ]
        );
    }
}

#[tokio::test]
async fn over_http_a_token_is_needed_and_a_write_outlives_its_broken_stream() {
    let mut scene = paying(json!({ "approval": "none" }));
    scene.set("ONCEWARD_MCP_TOKEN", "the-token");
    let mut gateway = scene.start("mcp --config mcp.json --listen 0");
    let line = BufReader::new(gateway.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let (url, client) =
        (line.trim_start_matches("listening on "), reqwest::Client::builder().no_proxy().build().unwrap());
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    let body = json!({ "id": 1, "method": "tools/call", "params": { "name": "pay", "arguments": { "n": 1, "then": "slow" }, "_meta": meta } });
    let post = |token| {
        let request = client.post(url).bearer_auth(token).header("mcp-protocol-version", "2026-07-28");
        request.header("mcp-method", "tools/call").header("mcp-name", "pay").body(body.to_string())
    };
    assert_eq!(post("another").send().await.unwrap().status(), 401);
    assert_eq!(post("the-token").header("origin", "https://example.com").send().await.unwrap().status(), 403);
    assert!(ledger(&scene).is_empty());

    let has_paid = async {
        while ledger(&scene).is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        _ = post("the-token").send() => {}
        () = has_paid => {}
    }
    assert_has(post("the-token").send().await.unwrap().text().await.unwrap(), &["paid", "identical call"]);
    assert_eq!(ledger(&scene).len(), 1);

    let earlier = |method| {
        client.request(method, url).bearer_auth("the-token").header("mcp-protocol-version", "2025-11-25")
    };
    let hello = json!({ "id": "a", "method": "initialize", "params": { "protocolVersion": "2025-11-25" } });
    let greeted = earlier(reqwest::Method::POST).body(hello.to_string()).send().await.unwrap();
    let again = earlier(reqwest::Method::GET).header("mcp-session-id", &greeted.headers()["mcp-session-id"]);
    assert!(greeted.text().await.unwrap().starts_with("id: \"a\"\ndata: \n\n"));
    let told = again.header("last-event-id", "\"a\"").send().await.unwrap().text().await.unwrap();
    assert_has(told, &[r#""id":"a""#, "ask again"]);
    gateway.kill().and_then(|()| gateway.wait()).unwrap();
}

#[test]
fn a_secret_that_a_server_quotes_in_refusing_to_start_is_not_shown() {
    let mut server = bank("shut", false);
    server["env"] = json!({ "BANK_KEY": "sk-0123456789" });
    let ran = scene_with(json!({ "mcpServers": { "bank": server } })).text("mcp init --config mcp.json");
    let said = &ran.exits(1).err;
    assert!(said.contains("${BANK_KEY}") && !said.contains("sk-0123456789"), "{said}");
}
