//! Several entries, or several files, that reach one server with different credentials.

use super::recovery::send_payment;
use super::*;
use crate::support::{assert_has, wait_until};

/// An entry for a bank with this key. What follows a space in that makes it another command, with the same ledger.
fn entry(key: &str) -> Value {
    let (mut server, mut words) = (bank("bank", false), key.split(' '));
    server["env"] = json!({ "BANK_KEY": format!("sk-{}-0123", words.next().unwrap()) });
    server["args"].as_array_mut().unwrap().extend(words.map(Value::from));
    server
}

/// Writes `file` with an entry for each name and key, and connects to a gateway for it.
fn connect_to(scene: &Scene, file: &str, entries: &[(&str, &str)]) -> Client {
    let mut config = json!({});
    for (name, key) in entries {
        config["mcpServers"][name] = entry(key);
        config["tools"][format!("{name}.pay")] = json!({ "approval": "none" });
    }
    scene.write(file, config.to_string());
    let mut command = scene.command(binary());
    command.args(["mcp", "--config", file]);
    Client::new(command, false, json!({}))
}

/// What the model is told when it calls `pay` of the first entry.
fn pay_with(scene: &Scene, file: &str, entries: &[(&str, &str)], args: Value) -> String {
    let tool = if entries.len() == 1 { "pay".into() } else { format!("{}__pay", entries[0].0) };
    text(&connect_to(scene, file, entries).call(&tool, args))
}

const ANSWERED: &str = "was not sent";
const ASKED: &str = "made with other settings";

/// One account as its entry is edited, with what becomes of a repeat from before each edit.
const CHANGES: [(&[(&str, &str)], &str); 9] = [
    (&[("shop", "one")], ""),
    (&[("shop", "one"), ("other", "two")], ANSWERED),
    (&[("store", "one"), ("other", "two")], ANSWERED),
    (&[("store", "three"), ("other", "two")], ASKED),
    (&[("mall", "three")], ANSWERED),
    (&[("market", "four")], ASKED),
    (&[("market", "four --new")], ASKED),
    (&[("bazaar", "five --newer")], ASKED),
    (&[("bazaar", "two")], ASKED),
];

#[test]
fn no_edit_of_an_entry_lets_a_repeat_through_or_answers_it_from_other_settings() {
    let scene = Scene::new(&[]);
    for (n, (entries, repeat)) in CHANGES.into_iter().enumerate() {
        if let Some(last) = n.checked_sub(1) {
            assert_has(pay_with(&scene, "mcp.json", entries, json!({ "n": last })), &[repeat]);
        }
        pay_with(&scene, "mcp.json", entries, json!({ "n": n }));
        assert_eq!(ledger(&scene).len(), n + 1);
    }
}

#[test]
fn a_hold_outlasts_every_change_of_entry_or_credentials() {
    let scene = Scene::new(&[]);
    let args = json!({ "n": 1, "then": "fail" });
    assert_has(pay_with(&scene, "mcp.json", CHANGES[0].0, args.clone()), &["Outcome unknown"]);
    for (entries, _) in CHANGES {
        assert_has(pay_with(&scene, "mcp.json", entries, json!({ "n": 2 })), &["held"]);
    }
    assert_has(pay_with(&scene, "second.json", &[("new", "five")], args), &["held"]);
    assert_eq!(ledger(&scene).len(), 1);
}

#[test]
fn a_hold_reaches_no_neighbour_until_its_entry_is_pointed_at_that() {
    let (scene, entries) = (Scene::new(&[]), [("shop", "one"), ("other", "one --other")]);
    pay_with(&scene, "mcp.json", &entries, json!({ "n": 1, "then": "fail" }));
    assert_eq!(pay_with(&scene, "mcp.json", &[entries[1], entries[0]], json!({ "n": 2 })), r#"{"paid":2}"#);
    let pointed = [("shop", entries[1].1)];
    assert_has(pay_with(&scene, "mcp.json", &pointed, json!({ "n": 3 })), &["held"]);
    decide(&scene, "unknown_outcome", "applied");
    assert_eq!(pay_with(&scene, "mcp.json", &pointed, json!({ "n": 3 })), r#"{"paid":3}"#);
}

/// A gateway whose one entry has this key, and whose calls need approval.
fn connect_asking(scene: &Scene, key: &str, more: &[&str]) -> Client {
    scene.write("mcp.json", json!({ "mcpServers": { "bank": entry(key) } }).to_string());
    connect_as(scene, more, false, json!({}))
}

#[test]
fn an_approval_does_not_carry_over_to_new_credentials() {
    let (scene, args) = (Scene::new(&[]), json!({ "n": 1 }));
    pay(&mut connect_asking(&scene, "test", &[]), args.clone());
    decide(&scene, "approval", "approve");
    let mut live = connect_asking(&scene, "live", &[]);
    assert_has(pay(&mut live, args.clone()), &["credentials have changed"]);
    assert_eq!(ledger(&scene).len(), 0);
    decide(&scene, "approval", "approve");
    assert_has(pay(&mut live, args.clone()), &[r#"{"paid":1}"#]);
    assert_eq!(ledger(&scene), [args]);
}

#[test]
fn a_gateway_does_not_carry_out_a_call_that_other_credentials_have_taken_over() {
    let (scene, args) = (Scene::new(&[]), json!({ "n": 1 }));
    let mut test = connect_asking(&scene, "test", &[]);
    pay(&mut test, args.clone());
    pay(&mut connect_asking(&scene, "live", &[]), args.clone());
    decide(&scene, "approval", "approve");
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(ledger(&scene).len(), 0);
    assert_has(pay(&mut connect_asking(&scene, "live", &[]), args), &[r#"{"paid":1}"#]);
}

#[test]
fn a_named_tasks_grant_is_not_used_unasked_with_new_credentials() {
    let (scene, named) = (Scene::new(&[]), ["--id", "work"]);
    connect_asking(&scene, "test", &named).call("onceward_report", json!({}));
    scene.json("grant work bank.pay --uses 9");
    assert_eq!(pay(&mut connect_asking(&scene, "test", &named), json!({ "n": 1 })), r#"{"paid":1}"#);
    let mut live = connect_asking(&scene, "live", &named);
    assert_has(pay(&mut live, json!({ "n": 2 })), &["things have changed"]);
    decide(&scene, "resume", "approve");
    assert_eq!(pay(&mut live, json!({ "n": 3 })), r#"{"paid":3}"#);
}

#[test]
fn a_write_in_doubt_is_retried_with_a_mended_key_on_one_decision() {
    let (scene, args) = (Scene::new(&[]), json!({ "n": 1, "then": "fail" }));
    pay_with(&scene, "mcp.json", &[("shop", "stale")], args.clone());
    assert_has(pay_with(&scene, "mcp.json", &[("shop", "fresh")], args.clone()), &["Outcome unknown"]);
    decide(&scene, "unknown_outcome", "retry");
    pay_with(&scene, "mcp.json", &[("shop", "fresh")], args);
    assert_eq!(ledger(&scene).len(), 2);
}

#[test]
fn a_result_that_a_person_vouches_for_does_not_answer_for_new_credentials() {
    let (scene, args) = (Scene::new(&[]), json!({ "n": 1, "then": "fail" }));
    for key in ["test", "live"] {
        assert_has(pay_with(&scene, "mcp.json", &[("shop", key)], args.clone()), &["Outcome unknown"]);
    }
    decide(&scene, "unknown_outcome", "applied");
    assert_has(pay_with(&scene, "mcp.json", &[("shop", "live")], args), &[ASKED]);
}

#[test]
fn a_hold_follows_a_server_whose_name_is_given_to_another() {
    let scene = Scene::new(&[]);
    pay_with(&scene, "mcp.json", &[("shop", "one")], json!({ "n": 1, "then": "fail" }));
    for _ in 0..2 {
        let entries = [("store", "one --new"), ("shop", "two --unrelated")];
        assert_has(pay_with(&scene, "mcp.json", &entries, json!({ "n": 2 })), &["held"]);
    }
}

#[test]
fn a_grant_serves_only_the_credentials_that_its_task_rests_on() {
    let (scene, named) = (Scene::new(&[]), ["--id", "work"]);
    let start = |key| {
        let mut client = connect_asking(&scene, key, &named);
        client.call("onceward_report", json!({}));
        client
    };
    let (_first, mut live, mut test) = (start("test"), start("live"), start("test"));
    scene.json("grant work bank.pay --uses 9");
    assert_has(pay(&mut live, json!({ "n": 1 })), &["grant is for other settings"]);
    assert_eq!(pay(&mut test, json!({ "n": 2 })), r#"{"paid":2}"#);
}

#[test]
fn neither_a_check_nor_an_undo_leaves_unasked_with_new_credentials() {
    let check = json!({ "check": { "mcp": { "tool": "find" }, "found": "response.body" } });
    let undo = json!({ "undo": { "mcp": { "tool": "refund", "arguments": { "n": 1 } } } });
    for (mut tool, then, command) in [(check, "hang", "resume"), (undo, "", "cancel")] {
        let scene = Scene::new(&[]);
        tool["approval"] = json!("none");
        let config =
            |key| json!({ "mcpServers": { "bank": entry(key) }, "tools": { "pay": tool } }).to_string();
        scene.write("mcp.json", config("test"));
        let mut client = connect(&scene);
        send_payment(&mut client, &json!({ "n": 1, "then": then }));
        wait_until("it paid", || !ledger(&scene).is_empty());
        let task = scene.json("list").value()[0]["task"].clone();
        wait_until("it ended", || {
            then == "hang" || !scene.json(&format!("status {task}")).steps("done").is_empty()
        });
        client.kill();

        scene.write("mcp.json", config("production"));
        scene.json(&format!("{command} {task}"));
        assert_eq!(ledger(&scene).len(), 1);
        assert_has(scene.json("cases").value().to_string(), &["flow.secret.bank"]);
        decide(&scene, "resume", "approve");
        let report = scene.json(&format!("status {task}"));
        assert_eq!(report.steps(if command == "cancel" { "undone" } else { "done" }), ["bank.pay"]);
        assert!(!scene.json(&format!("log {task}")).out.contains("sk-"));
    }
}

#[test]
fn two_accounts_on_one_server_do_not_answer_for_each_other() {
    let (scene, paid) = (Scene::new(&[]), r#"{"paid":1}"#);
    // The live key takes the place of the test key, which then comes back beside it.
    pay_with(&scene, "mcp.json", &[("shop", "test")], json!({ "n": 0 }));
    pay_with(&scene, "mcp.json", &[("shop", "live")], json!({ "n": 0 }));
    for entries in [[("shop", "live"), ("test", "test")], [("test", "test"), ("shop", "live")]] {
        assert_eq!(pay_with(&scene, "mcp.json", &entries, json!({ "n": 1 })), paid);
    }
    assert_eq!(pay_with(&scene, "second.json", &[("shop", "third")], json!({ "n": 1 })), paid);
    assert_eq!(ledger(&scene).len(), 4);
}

#[test]
fn a_call_that_is_held_behind_another_accounts_does_not_carry_that_one_out() {
    let (scene, args) = (Scene::new(&[]), json!({ "n": 1, "then": "fail" }));
    pay_with(&scene, "mcp.json", &[("shop", "one")], args.clone());
    let mut other = connect_to(&scene, "second.json", &[("shop", "two")]);
    assert_has(pay(&mut other, json!({ "n": 2 })), &["held"]);
    decide(&scene, "unknown_outcome", "retry");
    std::thread::sleep(std::time::Duration::from_millis(700));
    assert_eq!(ledger(&scene), [args]);

    let said = pay(&mut other, json!({ "n": 2 }));
    scene.json(said.split('`').nth(1).unwrap().strip_prefix("onceward ").unwrap());
    decide(&scene, "stopped", "abandon");
    assert_eq!(pay(&mut other, json!({ "n": 2 })), r#"{"paid":2}"#);
}

#[test]
fn an_entry_that_began_as_a_copy_keeps_its_own_account_through_new_keys() {
    let (scene, paid) = (Scene::new(&[]), r#"{"paid":1}"#);
    pay_with(&scene, "mcp.json", &[("b", "one"), ("a", "one")], json!({ "n": 0 }));
    assert_eq!(
        pay_with(&scene, "mcp.json", &[("b", "two"), ("a", "one")], json!({ "n": 0 })),
        r#"{"paid":0}"#
    );
    for (name, now, then) in
        [("b", [("b", "two"), ("a", "one")], "three"), ("a", [("a", "one"), ("b", "three")], "four")]
    {
        assert_eq!(pay_with(&scene, "mcp.json", &now, json!({ "n": 1 })), paid);
        assert_has(pay_with(&scene, "mcp.json", &[(name, then), now[1]], json!({ "n": 1 })), &[ASKED]);
    }
    assert_eq!(ledger(&scene).len(), 4);
}

/// What the model is told by a new gateway, whose one entry has more arguments and variables.
fn pay_through(scene: &Scene, more: &[&str], env: Value, args: Value) -> String {
    let mut server = bank("bank", false);
    server["args"].as_array_mut().unwrap().extend(more.iter().map(|word| json!(word)));
    server["env"] = env;
    let config = json!({ "mcpServers": { "bank": server }, "tools": { "pay": { "approval": "none" } } });
    scene.write("mcp.json", config.to_string());
    pay(&mut connect(scene), args)
}

#[test]
fn a_secret_in_an_argument_or_a_url_can_change_and_a_hold_outlasts_any_other_change_too() {
    let scene = Scene::new(&[]);
    let pay_under = |secret: &str, args| {
        let (option, header) = (format!("--api-key={secret}"), format!("Authorization: Bearer {secret}"));
        let env = json!({ "DATABASE_URL": format!("postgres://me:{secret}@db/shop") });
        pay_through(&scene, &["--token", secret, &option, "--header", &header], env, args)
    };
    pay_under("first", json!({ "n": 1 }));
    assert_has(pay_under("second", json!({ "n": 1 })), &[ASKED]);
    assert_has(pay_under("second", json!({ "n": 2, "then": "fail" })), &["Outcome unknown"]);
    assert_has(pay_through(&scene, &["--new"], json!({ "BANK_PAT": "x" }), json!({ "n": 3 })), &["held"]);
    assert_eq!(ledger(&scene).len(), 2);
}

#[tokio::test]
async fn no_call_runs_while_the_stored_accounts_cannot_be_decoded() {
    use sha2::Digest;
    let scene = paying(json!({ "approval": "none" })).on_disk();
    let path = json!(scene.path("mcp.json").canonicalize().unwrap()).to_string();
    let digest: String = sha2::Sha256::digest(path)[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let runtime = onceward::Runtime::builder().open(scene.path(".onceward")).await.unwrap();
    runtime.note_once(&format!("account/{digest}"), r#"{"ever":"#).await.unwrap();
    runtime.shutdown().await.unwrap();

    let ran = scene.text("mcp --config mcp.json --id t");
    ran.refused(&["of this file's accounts, cannot be decoded"]);
}
