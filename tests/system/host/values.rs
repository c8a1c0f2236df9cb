//! Values in Rust flows are exact or refused.

use onceward::{Action, Approval, CallResult, CaseKind, Decision, Flow, Grant, Json, Runtime, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Bank, in_virtual_time};
use crate::support::assert_has;
use crate::support::scene::Scene;
use crate::support::sim::rust;

const LARGE_ID: u128 = 25_000_000_000_000_000_001;

#[derive(Serialize, Deserialize)]
struct Payment {
    id: u128,
    rate: f64,
}

fn build_echo_action() -> Action<Payment, Payment> {
    Action::new("pay", async |_, payment: Payment| Ok(payment)).approval(Approval::None)
}

#[test]
fn large_integer_survives_subflow_arguments() {
    let run = rust(Flow::new("f", build_echo_action(), async |mut cx, pay, ()| {
        let payment = Payment { id: LARGE_ID, rate: 1.0 };
        cx.subflow("s").with("account", LARGE_ID + 1).run(async |mut cx| cx.call(&pay, payment).await).await
    }))
    .run();
    let expected = format!(r#"{{"account":{},"id":{LARGE_ID},"rate":1.0}}"#, LARGE_ID + 1);
    assert_eq!(run.ledger().attempts("s/pay")[0].1.as_str(), expected);
}

#[test]
fn nan_argument_halts_with_the_field_name_and_sends_nothing() {
    let mut run = rust(Flow::new("f", build_echo_action(), async |mut cx, pay, ()| {
        cx.call(&pay, Payment { id: 1, rate: f64::NAN }).await
    }))
    .run();
    assert_has(run.assert_asks(CaseKind::Failure).assert_calls(&[]).report().to_string(), &["`rate` is NaN"]);
}

#[test]
fn grant_covers_only_the_exact_number() {
    let count_effects = |grant: Grant, args: &str| {
        let (pay, args) = (Action::new("pay", async |_, _: Json| Ok(())), Json::from_text(args));
        let flow = Flow::new("f", pay, async move |mut cx, pay, ()| cx.call(&pay, args).await);
        rust(flow).grant(grant).run().ledger().effects().len()
    };
    let for_one_id = Grant::new("pay").only(Json::from_text(r#"{"id": 25000000000000000001}"#));
    assert_eq!(count_effects(for_one_id.clone(), r#"{"id": 25000000000000000001}"#), 1);
    assert_eq!(count_effects(for_one_id, r#"{"id": 25000000000000000002}"#), 0);
    let limited = Grant::new("pay").at_most("amount", 999_999_999_999.1);
    assert_eq!(count_effects(limited.clone(), r#"{"amount": 999999999999.10}"#), 1);
    assert_eq!(count_effects(limited.clone(), r#"{"amount": 999999999999.10000001}"#), 0);
    assert_eq!(count_effects(limited, r#"{"amount": 1e13, "amount": 1}"#), 0);
}

#[test]
fn calls_that_differ_in_a_large_integer_are_not_the_same_call() {
    in_virtual_time(async |site| {
        let tools = Flow::open("tools", build_echo_action());
        let runtime = site.open(Runtime::builder().flow(&tools)).await;
        let task = runtime.start(&tools, ()).await.unwrap();
        let call = |id| task.call(&tools, "call", "pay", Payment { id, rate: 1.0 });
        assert!(matches!(call(LARGE_ID).await.unwrap(), CallResult::Done(_)));
        assert_has(call(LARGE_ID + 1).await.unwrap_err().to_string(), &["used for another call"]);
    });
}

#[test]
fn edited_arguments_that_are_null_or_would_be_rounded_are_refused() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let flow = Flow::new("f", bank.pay(), async |mut cx, pay, args: Value| cx.call(&pay, args).await);
        let runtime = site.open(Runtime::builder().flow(&flow)).await;
        let task = runtime.start(&flow, Value::from(500)).await.unwrap();
        let case = task.settled().await.unwrap().cases[0].id;
        for (args, cause) in [(" null ", "`null`"), ("[25000000000000000001]", "would be rounded")] {
            let verdict = Decision::Approve.by("operator").args(Json::from_text(args));
            assert_has(runtime.decide(case, verdict).await.unwrap_err().to_string(), &[cause]);
        }
        assert_eq!((task.settled().await.unwrap().state, bank.paid().len()), (State::Waiting, 0));
    });
}

#[test]
fn command_line_options_keep_their_digits() {
    let flow = "name: f\nactions: {pay: {command: [sh, -c, 'cat >> ledger; echo >> ledger']}}
steps: [{do: pay, with: {id: '{{ input.id }}'}}, {wait_for: go}, {do: pay, with: {id: '{{ steps.go }}'}}, {do: pay}]";
    let scene = Scene::with_flow(flow, &[]);
    scene.run(&format!(r#"--input '{{"id": {LARGE_ID}}}' --grant pay"#)).exits(3);
    scene.json(&format!(r#"grant t pay --args '{{"id": {}}}'"#, LARGE_ID + 1)).exits(0);
    let case = scene.json(&format!("signal t go --data {}", LARGE_ID + 1)).asks("approval");
    scene.json(&format!(r#"decide {case} approve --args '{{"id":{}}}'"#, LARGE_ID + 2)).ended("completed");
    let expected = [0, 1, 2].map(|offset| format!(r#"{{"id":{}}}"#, LARGE_ID + offset));
    assert_eq!(Vec::from_iter(scene.read("ledger").split_whitespace()), expected);
}

#[test]
fn notice_of_a_case_keeps_its_digits() {
    let flow = "name: f\non_case: {command: [sh, -c, 'cat > notice']}\nactions: {pay: {command: [cat]}}
steps: [{do: pay, with: {id: '{{ input.id }}'}}]";
    let scene = Scene::with_flow(flow, &[]);
    scene.run(&format!(r#"--input '{{"id": {LARGE_ID}}}'"#)).asks("approval");
    assert_has(scene.read("notice"), &[&format!(r#""args":{{"id":{LARGE_ID}}}"#)]);
}
