//! Frozen tasks and shared keys, on both stores.

use std::time::Duration;

use onceward::{CaseKind, Decision, Report, Runtime, State, Task};
use onceward_tests::mcp_client::Client;
use serde_json::{Value, json};

use super::formats::assert_ids_are_derived;
use super::rust_flows::{build_parent_flow, build_shipping_flow, list_identities};
use super::{Fixture, parse_json_lines};
use crate::support::assert_has;
use crate::support::scene::binary;

/// Declares each function as a test of the frozen embedded store, and as one of the frozen PostgreSQL store.
macro_rules! test_on_both_stores {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[test]
            fn $name() {
                super::$name(&super::Fixture::copy_embedded_store());
            })*
        }
        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $name() {
                let cluster = crate::postgres::cluster::Cluster::new();
                super::$name(&super::Fixture::load_dump_in_place(&cluster));
            })*
        }
    };
}

test_on_both_stores!(
    applied_identity_is_still_refused,
    identity_of_each_json_type_is_still_refused,
    shared_grant_has_its_exact_remainder,
    revoked_shared_grant_stays_revoked,
    write_in_doubt_stays_in_doubt,
    attempt_in_flight_becomes_an_unknown_outcome,
    secret_fields_decrypt_and_stay_masked,
    narrowed_autonomy_still_requires_approval,
    stopped_child_resumes_with_its_parent,
    gateway_still_detects_repeats,
    gateway_still_holds_a_tool_in_doubt,
);

fn applied_identity_is_still_refused(fixture: &Fixture) {
    let refund =
        |order: &str| fixture.scene.json(&format!(r#"run identity.yaml --input '{{"order": {order}}}'"#));
    for order in [r#""A-7""#, "7"] {
        assert_has(refund(order).ended("failed").to_string(), &["already applied"]);
    }
    refund("8").ended("completed");
    assert_eq!(fixture.list_writes(), [json!({ "order": 8 })]);
}

#[tokio::main]
async fn identity_of_each_json_type_is_still_refused(fixture: &Fixture) {
    let flow = build_shipping_flow(&fixture.scene.path("ledger"));
    let runtime = fixture.open_runtime(Runtime::builder().flow(&flow)).await;
    for identity in list_identities().into_iter().chain([json!("unused")]) {
        runtime.start(&flow, identity).await.unwrap().settled().await.unwrap();
    }
    runtime.shutdown().await.unwrap();
    assert_eq!(fixture.list_writes(), ["unused"]);
}

fn shared_grant_has_its_exact_remainder(fixture: &Fixture) {
    // Of a budget of 100, `pool-a` has spent 30 and `pool-b` 25.5.
    fixture.scene.json("signal pool-a amount --data 44.51").asks("approval");
    fixture.scene.json("signal pool-b amount --data 44.5").exits(3);
    fixture.scene.json("signal pool-b amount --data 0.01").asks("approval");
    assert_eq!(fixture.list_writes(), [json!({ "amount": 44.5 })]);
}

fn revoked_shared_grant_stays_revoked(fixture: &Fixture) {
    fixture.scene.json("signal pool-revoked amount --data 1").asks("approval");
    assert_eq!(fixture.list_writes(), [""; 0]);
}

fn write_in_doubt_stays_in_doubt(fixture: &Fixture) {
    let scene = &fixture.scene;
    let case = scene.json("resume doubt").asks("unknown_outcome");
    let duplicate = || scene.json(r#"run doubt.yaml --input '{"order": "B-8"}'"#);
    assert_has(&duplicate().exits(3).out, &["may have been applied"]);
    scene.json(&format!("decide {case} applied")).ended("completed");
    assert_has(duplicate().ended("failed").to_string(), &["already applied"]);
    assert_eq!(fixture.list_writes(), [""; 0]);
}

#[tokio::main]
async fn attempt_in_flight_becomes_an_unknown_outcome(fixture: &Fixture) {
    let flow = build_shipping_flow(&fixture.scene.path("ledger"));
    let runtime = fixture.open_runtime(Runtime::builder().flow(&flow)).await;
    let report =
        wait_for_report(&runtime.task("in-flight").unwrap(), |report| !report.cases.is_empty()).await;
    runtime.shutdown().await.unwrap();
    assert_eq!((report.cases[0].kind, fixture.list_writes()), (CaseKind::UnknownOutcome, vec![]));
}

fn secret_fields_decrypt_and_stay_masked(fixture: &Fixture) {
    let (card, token) = ("4242-4242-4242-4242", "tok_42_private");
    let report = fixture.scene.json("signal secret go").ended("completed");
    assert_eq!(fixture.list_writes(), [json!({ "card": card, "token": token })]);
    let output = format!("{report}{}", fixture.scene.json("log secret").exits(0).out);
    assert!(!output.contains(card) && !output.contains(token), "{output}");
}

fn narrowed_autonomy_still_requires_approval(fixture: &Fixture) {
    fixture.scene.json("signal narrowed go").asks("approval");
    assert_eq!(fixture.list_writes(), [""; 0]);
}

async fn wait_for_report(task: &Task, predicate: impl Fn(&Report) -> bool) -> Report {
    for _ in 0..3000 {
        let report = task.report().await.unwrap();
        if predicate(&report) {
            return report;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("timed out at:\n{}", task.report().await.unwrap());
}

#[tokio::main]
async fn stopped_child_resumes_with_its_parent(fixture: &Fixture) {
    let flow = build_parent_flow(&fixture.scene.path("ledger"));
    let runtime = fixture.open_runtime(Runtime::builder().flow(&flow)).await;
    let parent = runtime.task("parent").unwrap();
    let stop_case = parent.report().await.unwrap().cases[0].id;
    runtime.decide(stop_case, Decision::Approve).await.unwrap();
    for index in 0..2 {
        let report = wait_for_report(&parent, |report| report.children.len() > index).await;
        runtime.task(&report.children[index].task).unwrap().signal("go", ()).await.unwrap();
    }
    wait_for_report(&parent, |report| report.state == State::Completed).await;
    runtime.shutdown().await.unwrap();
    assert_eq!(fixture.list_writes(), ["first child", "second child"]);
    let events = parse_json_lines(&fixture.scene.json("log parent").exits(0).out);
    assert_eq!(assert_ids_are_derived(&events, "ChildStarted"), 2);
}

fn connect_to_gateway(fixture: &Fixture) -> Client {
    let mut command = fixture.scene.command(binary());
    command.args(["mcp", "--config", "mcp.json"]);
    Client::new(command, false, json!({}))
}

fn list_bank_writes(fixture: &Fixture) -> Vec<Value> {
    parse_json_lines(&fixture.scene.read("bank.ledger"))
}

fn gateway_still_detects_repeats(fixture: &Fixture) {
    let mut client = connect_to_gateway(fixture);
    let mut refund = |args: Value| client.call("refund", args).to_string();
    for args in [json!({ "n": 1 }), json!({ "n": 2, "z": [2.5, 100.0, null], "a": { "é": "😀" } })] {
        assert_has(refund(args), &["done", "identical call"]);
    }
    // This call has already been answered as a repeat once, so the next repeat requires approval.
    assert_has(refund(json!({ "n": 3 })), &["onceward decide"]);
    refund(json!({ "n": 9 }));
    assert_eq!(list_bank_writes(fixture), [json!({ "refund": 9 })]);
}

fn gateway_still_holds_a_tool_in_doubt(fixture: &Fixture) {
    let case = fixture.scene.json("status gateway").value()["cases"][0]["id"].as_str().unwrap().to_owned();
    let mut client = connect_to_gateway(fixture);
    for args in [json!({ "n": 4, "then": "fail" }), json!({ "n": 6 })] {
        assert_has(client.call("pay", args).to_string(), &[&case]);
    }
    assert_eq!(list_bank_writes(fixture), [""; 0]);
    fixture.scene.json(&format!("decide {case} applied --output '{{\"content\": []}}'")).exits(3);
    client.call("pay", json!({ "n": 7 }));
    assert_eq!(list_bank_writes(fixture), [json!({ "n": 7 })]);
}
