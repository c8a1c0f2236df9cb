//! Which replies of a tool prove that it had no effect, and what is kept of them.

use super::recovery::send_payment;
use super::*;
use crate::support::{assert_has, files};

/// Arguments with which the bank pays, and then sends `reply` as its `result` or `error`.
fn script_reply(member: &str, reply: impl ToString) -> Value {
    json!({ member: reply.to_string() })
}

fn script_error_text(text: &str) -> Value {
    script_reply("result", json!({ "content": [{ "type": "text", "text": text }], "isError": true }))
}

fn script_error_code(code: i64) -> Value {
    script_reply("error", json!({ "code": code, "message": "failed" }))
}

fn script_question() -> Value {
    let requests = json!({ "account": { "method": "elicitation/create", "params": {} } });
    script_reply(
        "result",
        json!({ "resultType": "input_required", "inputRequests": requests, "requestState": "s" }),
    )
}

fn list_inconclusive_replies() -> Vec<Value> {
    let mut replies = Vec::from([-32700, -32600, -32601, -32602, -32603, -32021].map(script_error_code));
    replies.extend([
        script_error_text("MCP error -32602: Output validation error"),
        script_error_text("MCP error -32022: from a server that the tool called"),
        script_reply("result", r#"{"content":[],"isError":"true"}"#),
        script_reply("result", r#"{"resultType":"input_required"}"#),
        script_question(),
    ]);
    replies
}

fn create_flow(keys: &str) -> Scene {
    let scene = paying(json!({}));
    let flow = format!(
        "name: one\nmcpServers: mcp.json\nactions:\n  pay: {{approval: none, {keys}}}\nsteps: [{{do: pay, with: '{{{{ input }}}}'}}]"
    );
    scene.write("flow.yaml", flow);
    scene
}

const PAY: &str = "mcp: {server: bank, tool: pay}";

fn run_with_input(scene: &Scene, input: &Value) -> crate::support::scene::Ran {
    scene.write("input.json", input.to_string());
    scene.run("--input @input.json")
}

#[test]
fn the_gateway_does_not_repeat_a_write_after_a_reply_that_a_tool_can_send_after_its_effect() {
    for args in list_inconclusive_replies() {
        let scene = paying(json!({ "approval": "none" }));
        let mut client = connect(&scene);
        for _ in 0..2 {
            assert_has(client.call("pay", args.clone()).to_string(), &["Outcome unknown"]);
        }
        assert_eq!(ledger(&scene), [args]);
    }
}

#[test]
fn a_flow_counts_only_a_transport_error_or_an_unlisted_tool_as_no_effect() {
    for args in list_inconclusive_replies() {
        let scene = create_flow(PAY);
        run_with_input(&scene, &args).asks("unknown_outcome");
        assert_eq!(ledger(&scene), [args]);
    }
    run_with_input(&create_flow(PAY), &script_error_code(-32022)).ended("failed");
    let scene = create_flow("mcp: {server: bank, tool: typo}");
    assert_has(
        run_with_input(&scene, &script_error_code(-32602)).ended("failed").to_string(),
        &["lists no tool"],
    );
    assert!(ledger(&scene).is_empty());
}

#[test]
fn a_write_that_is_sent_again_without_the_requested_input_is_unknown() {
    let scene = paying(json!({ "approval": "none" }));
    let (mut client, args) = (connect_as(&scene, &[], true, json!({ "elicitation": {} })), script_question());
    send_payment(&mut client, &args);
    assert_eq!(client.response()["resultType"], "input_required");
    assert_has(pay(&mut client, args.clone()), &["Outcome unknown"]);
    assert_eq!(ledger(&scene), [args]);
}

#[test]
fn an_answer_that_comes_after_the_timeout_is_not_sent() {
    let scene = paying(json!({ "approval": "none", "timeout": "2s" }));
    let (mut client, args) = (connect_as(&scene, &[], true, json!({ "elicitation": {} })), script_question());
    send_payment(&mut client, &args);
    assert_eq!(client.response()["resultType"], "input_required");
    assert_has(pay(&mut client, json!({ "n": 2 })), &["held"]);
    let answer =
        json!({ "name": "pay", "arguments": args, "requestState": "s", "inputResponses": { "account": {} } });
    assert_has(text(&client.request("tools/call", answer)), &["Outcome unknown"]);
    assert_eq!(ledger(&scene), [args]);
}

#[test]
fn an_undecodable_result_is_unknown_only_where_a_rule_reads_it() {
    let rule = "outcomes: [{when: response.body.error == 'declined', is: rejected}]";
    for result in [
        r#"{"content":[{"type":"text","text":"{\"error\": \"decl"}]}"#,
        r#"{"content":[{"type":"text","text":"cut \ud83d"}]}"#,
        r#"{"content":[],"structuredContent":{"error":"\ud83d"}}"#,
    ] {
        let args = script_reply("result", result);
        run_with_input(&create_flow(&format!("{PAY}, {rule}")), &args).asks("unknown_outcome");
        run_with_input(&create_flow(PAY), &args).ended("completed");
    }
}

#[test]
fn the_gateway_passes_on_large_integers_and_lone_surrogates_and_undoes_by_the_exact_id() {
    let arguments = json!({ "exact": true, "n": "{{ output.structuredContent.id }}" });
    let scene = paying(json!({ "undo": { "mcp": { "tool": "refund", "arguments": arguments } } }));
    let result =
        r#"{"content":[{"type":"text","text":"\ud83d"}],"structuredContent":{"id":25000000000000000001}}"#;
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    send_payment(&mut client, &script_reply("result", result));
    assert_has(client.read_line(), &[result]);
    scene.json("cancel t").exits(1);
    assert_has(scene.read("bank.requests"), &[r#"\"n\":25000000000000000001"#]);
}

#[test]
fn a_servers_secret_is_stored_as_a_reference_that_its_undo_and_a_repeat_resolve() {
    let mut server = bank("bank", false);
    server["env"] = json!({ "FROM_VARIABLE": "${BANK_SK}", "LITERAL": "literal-5d41402a" });
    let undo = json!({ "mcp": { "tool": "refund", "arguments": { "n": "{{ output.content[0].text }}" } } });
    let mut scene =
        scene_with(json!({ "mcpServers": { "bank": server }, "tools": { "echo": { "undo": undo } } }))
            .on_disk();
    scene.set("BANK_SK", "variable-7c9e6679");
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    let echoed = text(&client.call("echo", json!({ "variables": ["FROM_VARIABLE", "LITERAL"] })));
    assert_has(&echoed, &["variable-7c9e6679", "literal-5d41402a"]);
    assert_has(
        text(&client.call("echo", json!({ "variables": ["FROM_VARIABLE", "LITERAL"] }))),
        &[&echoed, "not sent"],
    );
    scene.json("cancel t").ended("cancelled");
    assert_eq!(ledger(&scene), [json!({ "refund": echoed })]);
    let log = scene.json("log t").out.into_bytes();
    let stored = files(&scene.path(".onceward")).into_iter().map(|file| std::fs::read(file).unwrap());
    for bytes in stored.chain([log]) {
        assert!(
            ["7c9e6679", "5d41402a"].iter().all(|secret| !String::from_utf8_lossy(&bytes).contains(secret))
        );
    }
}

#[test]
fn a_server_inherits_no_credential_of_the_runtime() {
    let mut scene = scene_with(
        json!({ "mcpServers": { "bank": bank("bank", false) }, "tools": { "echo": { "effect": "read" } } }),
    );
    let names = ["PGPASSWORD", "ONCEWARD_AGENT_TOKEN", "OTHER"];
    names.iter().for_each(|name| scene.set(name, "inherited"));
    let echoed = text(&connect(&scene).call("echo", json!({ "variables": names })));
    assert_eq!(serde_json::from_str::<Value>(&echoed).unwrap()["values"], json!([null, null, "inherited"]));
}
