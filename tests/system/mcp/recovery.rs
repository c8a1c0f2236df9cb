//! The recovery rules, for a model and a client that both try again.

use super::*;
use crate::support::{assert_has, wait_until};

fn unasked() -> Value {
    json!({ "approval": "none" })
}

pub(super) fn send_payment(client: &mut Client, args: &Value) -> u64 {
    client.send("tools/call", json!({ "name": "pay", "arguments": args }))
}

#[test]
fn a_tool_with_no_entry_runs_once_when_a_person_approves_and_the_model_gets_its_result() {
    let scene = scene_with(json!({ "mcpServers": { "bank": bank("bank", false) }, "repeat_window": "0s" }));
    let mut client = connect(&scene);
    let (first, second) = (pay(&mut client, json!({ "n": 1 })), pay(&mut client, json!({ "n": 1 })));
    assert!(ledger(&scene).is_empty());
    let case = decide(&scene, "approval", "approve");
    [first, second].iter().for_each(|said| assert_has(said, &["needs approval", &case]));
    wait_until("the approved call ran", || !ledger(&scene).is_empty());
    assert_has(pay(&mut client, json!({ "n": 1 })), &[r#"{"paid":1}"#, "from earlier"]);

    assert_has(pay(&mut client, json!({ "n": 1 })), &["needs approval"]);
    decide(&scene, "approval", "deny");
    assert_has(pay(&mut client, json!({ "n": 1 })), &["denied by tester"]);
    assert_eq!(ledger(&scene).len(), 1);
    assert_has(text(&client.call("onceward_report", json!({}))), &["done     bank.pay", "failed   bank.pay"]);
}

#[test]
fn a_call_that_is_approved_with_edits_after_its_gateway_has_left_runs_when_it_is_asked_for_again() {
    let scene = paying(json!({}));
    pay(&mut connect(&scene), json!({ "n": 1 }));
    decide(&scene, "approval", r#"approve --args '{"n": 2}'"#);
    assert_eq!(pay(&mut connect(&scene), json!({ "n": 1 })), r#"{"paid":2}"#);
    assert_eq!(ledger(&scene), [json!({ "n": 2 })]);
}

#[test]
fn approval_and_the_servers_own_question_reach_the_person_in_every_pair_of_protocols() {
    for (client_is_current, server_is_current) in PROTOCOLS {
        let scene = scene_with(json!({ "mcpServers": { "bank": bank("bank", server_is_current) } }));
        let mut client = connect_as(&scene, &[], client_is_current, json!({ "elicitation": {} }));
        client.answer = json!({ "action": "accept", "content": { "approve": true } });
        assert_eq!(pay(&mut client, json!({ "n": 1, "then": "ask" })), r#"{"paid":1}"#);
        let asked: Vec<_> =
            client.heard.iter().map(|request| request["params"]["message"].as_str().unwrap()).collect();
        assert_eq!((asked.len(), asked[1]), (2, "Which account?"));
        assert_has(asked[0], &["bank.pay", r#"{"n":1,"then":"ask"}"#]);

        client.answer = json!({ "action": "decline" });
        assert_has(pay(&mut client, json!({ "n": 2 })), &["denied"]);
        client.answer = json!({ "action": "accept", "content": {} });
        assert_has(pay(&mut client, json!({ "n": 3 })), &["needs approval"]);
        assert_eq!(ledger(&scene), [json!({ "n": 1, "then": "ask", "told": "accept" })]);
    }
}

#[test]
fn a_call_that_is_declared_to_ask_before_its_effect_can_be_left_at_its_question_many_times() {
    let rule = json!({ "when": "response.result.resultType == 'input_required'", "is": "transient" });
    let tools = json!({ "pay": { "approval": "none", "outcomes": [rule] } });
    let scene = scene_with(json!({ "mcpServers": { "bank": bank("bank", true) }, "tools": tools }));
    let (mut client, args) =
        (connect_as(&scene, &[], true, json!({ "elicitation": {} })), json!({ "n": 1, "then": "ask" }));
    for _ in 0..4 {
        send_payment(&mut client, &args);
        assert_eq!(client.response()["resultType"], "input_required");
    }
    assert_eq!(pay(&mut client, args), r#"{"paid":1}"#);
    assert_eq!(ledger(&scene).len(), 1);
}

#[test]
fn an_answer_that_nobody_asked_for_approves_nothing() {
    let scene = paying(json!({}));
    let mut client = connect_as(&scene, &[], true, json!({ "elicitation": {} }));
    let mut params = json!({ "name": "pay", "arguments": { "n": 1 } });
    client.send("tools/call", params.clone());
    assert_eq!(client.response()["resultType"], "input_required");
    params["inputResponses"] = json!({ "onceward": { "action": "accept", "content": { "approve": true } } });
    assert_has(text(&client.request("tools/call", params)), &["needs approval"]);
    assert!(ledger(&scene).is_empty());
}

#[test]
fn an_unknown_write_holds_its_tool_in_every_conversation_until_a_person_settles_it() {
    for then in ["hang", "die", "fail"] {
        let scene = paying(json!({ "approval": "none", "timeout": "300ms" }));
        let (args, mut client) = (json!({ "n": 1, "then": then }), connect(&scene));
        assert_has(pay(&mut client, args.clone()), &["Outcome unknown"]);
        assert_has(pay(&mut client, json!({ "n": 2 })), &["held", "is unknown"]);
        drop(client);

        let mut client = connect(&scene);
        assert_has(pay(&mut client, args.clone()), &["Outcome unknown"]);
        assert_has(pay(&mut client, json!({ "n": 2 })), &["held", "is unknown"]);
        decide(&scene, "unknown_outcome", "applied");
        assert_has(pay(&mut client, args.clone()), &["It was applied"]);
        assert_eq!(pay(&mut client, json!({ "n": 2 })), r#"{"paid":2}"#);
        assert_eq!(ledger(&scene), [args, json!({ "n": 2 })]);
    }
}

#[test]
fn a_kill_of_the_gateway_makes_its_write_unknown_at_once_for_the_other_gateways_too() {
    for victim_holds_the_store in [true, false] {
        let (scene, args) = (paying(unasked()), json!({ "n": 1, "then": "hang" }));
        let (first, second) = (connect(&scene), connect(&scene));
        let (mut victim, mut other) = if victim_holds_the_store { (first, second) } else { (second, first) };
        send_payment(&mut victim, &args);
        wait_until("it paid", || !ledger(&scene).is_empty());
        victim.kill();

        assert_has(pay(&mut other, json!({ "n": 2 })), &["held"]);
        decide(&scene, "unknown_outcome", "not-applied");
        assert_eq!(pay(&mut other, json!({ "n": 2 })), r#"{"paid":2}"#);
        assert_eq!(ledger(&scene), [args, json!({ "n": 2 })]);
    }
}

#[test]
fn after_a_kill_the_report_says_unknown_and_the_check_settles_it() {
    let check = json!({ "mcp": { "tool": "find" }, "found": "response.body" });
    let (scene, args) =
        (paying(json!({ "approval": "none", "check": check })), json!({ "n": 1, "then": "hang" }));
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    send_payment(&mut client, &args);
    wait_until("it paid", || !ledger(&scene).is_empty());
    client.kill();
    wait_until("it is in doubt", || scene.json("status t").steps("unknown") == ["bank.pay"]);

    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    assert_has(pay(&mut client, args), &["It was applied"]);
    assert_eq!((ledger(&scene).len(), scene.json("status t").steps("done").len()), (1, 1));
    scene.json("replay t").exits(0);
}

#[test]
fn an_identical_write_gets_the_first_ones_result_and_a_deliberate_repeat_asks() {
    let (scene, args) = (paying(unasked()), json!({ "n": 1 }));
    assert_eq!(pay(&mut connect(&scene), args.clone()), r#"{"paid":1}"#);
    let mut client = connect(&scene);
    assert_has(pay(&mut client, args.clone()), &[r#"{"paid":1}"#, "identical call", "not sent"]);
    assert_has(pay(&mut client, args.clone()), &["needs approval", "it repeats"]);
    decide(&scene, "approval", "deny");
    assert_has(pay(&mut client, args.clone()), &["denied"]);
    assert_has(pay(&mut client, args.clone()), &["needs approval", "it repeats"]);
    assert_eq!(ledger(&scene).len(), 1);
    decide(&scene, "approval", "approve");
    // The gateway may have begun it by itself. It is then the same call, and no repeat.
    let said = pay(&mut client, args);
    assert!(said.starts_with(r#"{"paid":1}"#) && !said.contains("not sent"), "{said}");
    assert_eq!(ledger(&scene).len(), 2);
}

#[test]
fn past_the_window_an_identical_write_is_a_new_one() {
    let scene = paying(json!({ "approval": "none", "repeat_window": "50ms" }));
    let mut client = connect(&scene);
    for _ in 0..2 {
        assert_eq!(pay(&mut client, json!({ "n": 1 })), r#"{"paid":1}"#);
        std::thread::sleep(std::time::Duration::from_millis(60));
    }
    assert_eq!(ledger(&scene).len(), 2);
}

#[test]
fn writes_that_race_from_several_gateways_are_each_made_once() {
    let scene = paying(unasked());
    let mut clients: Vec<Client> = (0..3).map(|_| connect(&scene)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for client in &mut clients[..2] {
        let mut order: Vec<u64> = (0..20).collect();
        random.shuffle(&mut order);
        for n in order {
            send_payment(client, &json!({ "n": n, "then": if n == 0 { "slow" } else { "go" } }));
        }
    }
    for client in &mut clients[..2] {
        (0..20).for_each(|_| assert_has(text(&client.response()), &["paid"]));
    }
    let mut paid: Vec<u64> = ledger(&scene).iter().map(|entry| entry["n"].as_u64().unwrap()).collect();
    paid.sort();
    assert_eq!(paid, Vec::from_iter(0..20));
    // The last goes on when the holder of the store has left.
    let mut last = clients.pop().unwrap();
    drop(clients);
    assert_eq!(pay(&mut last, json!({ "n": 20 })), r#"{"paid":20}"#);
}

#[test]
fn a_cancelled_write_is_cancelled_at_the_server_and_its_late_reply_ends_the_doubt() {
    let (scene, args) = (paying(unasked()), json!({ "n": 1, "then": "slow" }));
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    let id = send_payment(&mut client, &args);
    wait_until("it paid", || !ledger(&scene).is_empty());
    client.write(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    wait_until("the server heard", || scene.read("bank.notices").contains("notifications/cancelled"));
    wait_until("the reply came", || scene.json("status t").steps("done") == ["bank.pay"]);
    assert_has(pay(&mut client, args), &[r#"{"paid":1}"#]);
    assert_eq!(ledger(&scene).len(), 1);
}

#[test]
fn an_error_is_a_refusal_where_the_entry_says_so() {
    let scene = paying(
        json!({ "approval": "none", "outcomes": [{ "when": "'broke' in response.text", "is": "rejected" }] }),
    );
    let mut client = connect(&scene);
    assert_eq!(pay(&mut client, json!({ "n": 1, "then": "fail" })), "the bank broke");
    assert_eq!(pay(&mut client, json!({ "n": 2 })), r#"{"paid":2}"#);
}

#[test]
fn cancel_rolls_back_what_the_agent_did_and_its_next_call_starts_a_new_task() {
    let paid = "{{ (output.content[0].text | fromjson).paid }}";
    let scene = paying(json!({ "undo": { "mcp": { "tool": "refund", "arguments": { "n": paid } } } }));
    let mut client = connect(&scene);
    [1, 2].iter().for_each(|n| drop(pay(&mut client, json!({ "n": n }))));
    let task = scene.json("list").value()[0]["task"].clone();
    scene.json(&format!("cancel {task}")).ended("cancelled");
    assert_eq!(ledger(&scene)[2..], [json!({ "refund": 2 }), json!({ "refund": 1 })]);
    assert_eq!(pay(&mut client, json!({ "n": 3 })), r#"{"paid":3}"#);
    assert_eq!(scene.json("purge --older-than 0s").value()["removed"], 1);
    assert_eq!(pay(&mut client, json!({ "n": 1 })), r#"{"paid":1}"#);
}

#[test]
fn a_tool_whose_definition_changes_asks_in_spite_of_its_entry_and_of_a_grant() {
    let scene = scene_with(
        json!({ "mcpServers": { "bank": bank("bank", false) }, "tools": { "change": { "effect": "read" } } }),
    );
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    scene.json("grant t bank.pay --uses 9").exits(0);
    assert_eq!(pay(&mut client, json!({ "n": 1 })), r#"{"paid":1}"#);
    client.call("change", json!({}));
    while client.heard.is_empty() {
        client.request("ping", json!({}));
    }
    assert_eq!(client.heard[0]["method"], "notifications/tools/list_changed");
    assert_has(pay(&mut client, json!({ "n": 2 })), &["needs approval", "definition has changed"]);
    drop(client);

    scene.text("mcp init --config mcp.json --write").exits(0);
    let mut client = connect_as(&scene, &["--id", "t"], false, json!({}));
    assert_eq!(pay(&mut client, json!({ "n": 3 })), r#"{"paid":3}"#);
    assert_eq!(ledger(&scene).len(), 2);
}

#[test]
fn a_result_that_its_client_left_before_is_kept_past_the_repeat_window() {
    // The one ends while the gateway still sends replies, and the other after that.
    for then in ["slow", "slower"] {
        let scene = paying(json!({ "approval": "none", "repeat_window": "0s" }));
        let (args, mut client) = (json!({ "n": 1, "then": then }), connect(&scene));
        send_payment(&mut client, &args);
        drop(client);
        assert_has(pay(&mut connect(&scene), args), &[r#"{"paid":1}"#, "from earlier"]);
        assert_eq!(ledger(&scene).len(), 1);
    }
}

#[test]
fn a_result_is_still_kept_when_a_second_client_has_asked_for_it_and_left() {
    let scene = paying(json!({ "approval": "none", "repeat_window": "0s" }));
    let (args, mut first, mut second) =
        (json!({ "n": 1, "then": "slower" }), connect(&scene), connect(&scene));
    send_payment(&mut first, &args);
    wait_until("it paid", || !ledger(&scene).is_empty());
    first.child.stdin.take();
    std::thread::sleep(std::time::Duration::from_millis(200));
    send_payment(&mut second, &args);
    std::thread::sleep(std::time::Duration::from_millis(200));
    drop((second, first));
    assert_has(pay(&mut connect(&scene), args), &[r#"{"paid":1}"#]);
    assert_eq!(ledger(&scene).len(), 1);
}

#[test]
fn arguments_with_a_number_that_no_float_holds_get_an_answer() {
    let scene = paying(json!({}));
    let mut client = connect_as(&scene, &[], true, json!({ "elicitation": {} }));
    // With a question open, each call's arguments are compared with that one's.
    send_payment(&mut client, &json!({ "n": 1 }));
    assert_eq!(client.response()["resultType"], "input_required");
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let params = format!(r#"{{"name":"pay","arguments":{{"n":1e999}},"_meta":{meta}}}"#);
    client.write_line(&format!(r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{params}}}"#));
    assert_eq!(client.response()["resultType"], "input_required");
    assert_has(&client.line, &["1e999"]);
}

#[test]
fn no_tool_runs_while_its_server_does_not_say_how_it_has_changed() {
    let tools = json!({ "pay": unasked(), "change": { "effect": "read" } });
    let scene = scene_with(json!({ "mcpServers": { "bank": bank("bank", false) }, "tools": tools }));
    let mut client = connect(&scene);
    pay(&mut client, json!({ "n": 1 }));
    scene.write("unlisted", "");
    client.call("change", json!({}));
    assert_has(pay(&mut client, json!({ "n": 2 })), &["Not run", "may have changed"]);
    std::fs::remove_file(scene.path("unlisted")).unwrap();
    assert_has(pay(&mut client, json!({ "n": 2 })), &["definition has changed"]);
    assert_eq!(ledger(&scene).len(), 1);
}
