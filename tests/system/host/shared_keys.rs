//! Shared keys that do not decode, and the digests in their names.

use onceward::store::{Store, Swap};
use onceward::{Action, Approval, CallResult, CaseKind, Flow, Grant, Guard, Runtime, Task, debug, export};
use serde_json::{Value, json};

use super::{Bank, Site, in_virtual_time};
use crate::support::assert_has;

async fn corrupt_keys(site: &Site, prefix: &str) {
    let keys =
        site.store.remainder().await.unwrap().keys.into_iter().filter(|(key, _)| key.starts_with(prefix));
    let swaps: Vec<Swap> =
        keys.map(|(key, old)| Swap { key, old: Some(old), new: Some("{}".into()) }).collect();
    assert_eq!(swaps.len(), 1);
    site.store.swap(swaps).await.unwrap();
}

fn build_flow(pay: Action<Value, Value>) -> Flow<(), Value> {
    Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, json!({ "account": 12_345_678 })).await)
}

fn build_tools() -> Flow<(), ()> {
    Flow::open("tools", Action::<Value, Value>::external("pay").approval(Approval::None))
}

async fn begin_guarded_call(runtime: &Runtime, tools: &Flow<(), ()>) -> (Task, CallResult) {
    let (tool, account, settings) = ("pay".into(), "account".into(), "settings".into());
    let guard = Guard { tool, account, settings, formerly: Vec::new(), repeat_window_ms: 60_000, asks: None };
    let task = runtime.start(tools, ()).await.unwrap();
    let result =
        task.begin_guarded(tools, "call", "pay", json!({ "account": 12_345_678 }), guard).await.unwrap();
    (task, result)
}

#[test]
fn undecodable_identity_or_pool_halts_the_step() {
    for prefix in ["identity/", "pool/"] {
        in_virtual_time(async |site| {
            let bank = Bank::default();
            let flow = build_flow(bank.pay().identity(|args| args["account"].clone()));
            let runtime = site.open(Runtime::builder().flow(&flow)).await;
            let grant = Grant::new("pay").uses(2).shared("budget");
            let run = async || {
                runtime.start(&flow, ()).grant(grant.clone()).await.unwrap().settled().await.unwrap()
            };
            assert!(run().await.ended);
            corrupt_keys(&site, prefix).await;
            let report = run().await;
            assert_eq!((report.cases[0].kind, bank.paid().len()), (CaseKind::Failure, 1));
            assert_has(report.to_string(), &[prefix, "cannot be decoded"]);
        });
    }
}

#[test]
fn undecodable_guard_key_begins_no_call() {
    for prefix in ["turn/", "repeat/"] {
        in_virtual_time(async |site| {
            let tools = build_tools();
            let runtime = site.open(Runtime::builder().flow(&tools)).await;
            assert!(matches!(begin_guarded_call(&runtime, &tools).await.1, CallResult::Begun { .. }));
            corrupt_keys(&site, prefix).await;
            assert_has(
                begin_guarded_call(&runtime, &tools).await.1.to_string(),
                &[prefix, "cannot be decoded"],
            );
        });
    }
}

#[test]
fn digests_differ_between_stores_and_do_not_survive_redaction() {
    let mut digests = Vec::new();
    for _ in 0..2 {
        in_virtual_time(async |site| {
            let pay = Bank::default().pay().approval(Approval::None).identity(|args| args["account"].clone());
            let (flow, tools) = (build_flow(pay), build_tools());
            let runtime = site.open(Runtime::builder().flow(&flow).flow(&tools)).await;
            let tasks =
                [runtime.start(&flow, ()).await.unwrap(), begin_guarded_call(&runtime, &tools).await.0];
            let (mut plain, mut redacted) = (Vec::new(), Vec::new());
            tasks[0].settled().await.unwrap();
            for task in tasks {
                let mut log = task.log().await.unwrap();
                export::write(&log, &mut plain).unwrap();
                debug::redact(&mut log);
                assert!(debug::audit(&log, None).breach.is_none());
                export::write(&log, &mut redacted).unwrap();
            }
            let [plain, redacted] = [plain, redacted].map(|bytes| String::from_utf8(bytes).unwrap());
            for (key, _) in site.store.remainder().await.unwrap().keys {
                if key.starts_with("identity/") || key.starts_with("repeat/") {
                    let digest = key.rsplit('/').next().unwrap();
                    assert!(plain.contains(digest) && !redacted.contains(digest), "{key}");
                    digests.push(digest.to_owned());
                }
            }
        });
    }
    assert_eq!(std::collections::BTreeSet::from_iter(digests).len(), 4);
}
