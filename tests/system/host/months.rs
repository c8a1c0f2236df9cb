//! A host that runs for months: waiting tasks, limits, history, secrets and retention.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use onceward::store::{Cursor, Query, SledStore, Store};
use onceward::{Action, ActionError, Approval, CallResult, CaseKind, Decision, Flow, Limit, Runtime, State};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Bank, in_virtual_time};
use crate::debugger::exported;
use crate::support::sim::{HOUR, SECOND, write};
use crate::support::{assert_has, files};

fn size(folder: &std::path::Path) -> u64 {
    files(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn a_waiting_task_holds_no_future_and_is_not_read_at_a_start_until_something_brings_it_back() {
    in_virtual_time(async |site| {
        let (alive, runs) = (Arc::new(()), Arc::new(AtomicUsize::new(0)));
        let (weak, counts) = (Arc::downgrade(&alive), runs.clone());
        let flow = Flow::new("f", (), async move |mut cx, (), kind: u8| {
            let _held = (weak.upgrade(), counts.fetch_add(1, SeqCst));
            match kind {
                0 => cx.sleep(72 * HOUR).await,
                1 => cx.wait_for("go").await,
                _ => cx.pause("p").await,
            }
        });
        let runtime = site.open(Runtime::builder().flow(&flow)).await;
        join_all((0..3).map(|kind| runtime.start(&flow, kind).id(kind.to_string()).into_future())).await;
        sleep(SECOND).await;
        assert_eq!((Arc::strong_count(&alive), runs.load(SeqCst)), (1, 3));
        drop(runtime);

        let runtime = site.open(Runtime::builder().flow(&flow)).await;
        sleep(71 * HOUR).await;
        assert_eq!(runs.load(SeqCst), 3);
        runtime.task("1").unwrap().signal("go", ()).await.unwrap();
        runtime
            .decide(runtime.cases(&Query::default()).await.unwrap()[0].case.id, Decision::Approve)
            .await
            .unwrap();
        sleep(2 * HOUR).await;
        assert_eq!(
            runtime.list(&Query { state: Some(State::Completed), ..Query::default() }).await.unwrap().len(),
            3
        );
    });
}

#[test]
fn a_task_with_a_bad_log_or_missing_code_parks_alone() {
    in_virtual_time(async |site| {
        let [kept, lost] =
            ["kept", "lost"].map(|name| Flow::new(name, (), async |mut cx, (), ()| cx.sleep(HOUR).await));
        let runtime = site.open(Runtime::builder().flow(&kept).flow(&lost)).await;
        join_all(
            [(&kept, "bad"), (&kept, "good"), (&lost, "lost")]
                .map(|(flow, id)| runtime.start(flow, ()).id(id).into_future()),
        )
        .await;
        runtime.shutdown().await.unwrap();
        let (task, mut summary) = site.store.list(&Query::default()).await.unwrap().remove(0);
        summary.seq += 1;
        let nonsense = onceward::Record {
            seq: summary.seq,
            at: summary.updated,
            step: None,
            event: onceward::Event::Compensated {},
        };
        site.store
            .append(onceward::store::Append { task, records: vec![nonsense], summary, swaps: Vec::new() })
            .await
            .unwrap();

        let runtime = site.open(Runtime::builder().flow(&kept)).await;
        sleep(2 * HOUR).await;
        assert_eq!(runtime.task("good").unwrap().report().await.unwrap().state, State::Completed);
        assert_has(runtime.task("bad").unwrap().resume().await.unwrap_err().to_string(), &["log is damaged"]);
        assert_has(
            runtime.task("lost").unwrap().resume().await.unwrap_err().to_string(),
            &["does not have the flow lost"],
        );
    });
}

#[test]
fn admission_and_an_actions_limits_hold_work_back_without_timing_it_out() {
    let limits = [
        (3, Limit::default(), 4),
        (99, Limit::default().concurrency(2), 6),
        (99, Limit::default().rate(1, 10 * SECOND), 111),
    ];
    for (max_active, limit, seconds) in limits {
        in_virtual_time(async |site| {
            let pay = Bank::default().pay().approval(Approval::None).timeout(2 * SECOND);
            let flow = Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, json!({})).await);
            let (runtime, began) = (
                site.open(Runtime::builder().flow(&flow).max_active(max_active).limit("pay", limit)).await,
                Instant::now(),
            );
            let states = join_all(
                (0..12).map(async |_| runtime.start(&flow, ()).await.unwrap().settled().await.unwrap().state),
            )
            .await;
            assert_eq!((states, began.elapsed().as_secs()), (vec![State::Completed; 12], seconds));
        });
    }
}

#[test]
fn a_brake_holds_an_action_or_the_host_across_a_restart_until_it_is_released() {
    for action in [Some("pay"), None] {
        in_virtual_time(async |site| {
            let bank = Bank::default();
            let flow = Flow::new(
                "f",
                (write("a"), bank.pay().approval(Approval::None)),
                async |mut cx, (a, pay), ()| {
                    cx.call(&a, json!({})).await?;
                    cx.call(&pay, json!({})).await
                },
            );
            let runtime = site.open(Runtime::builder().flow(&flow)).await;
            runtime.brake(action).await.unwrap();
            let report = runtime.start(&flow, ()).id("t").await.unwrap().settled().await.unwrap();
            assert_eq!((report.braked, report.done.len()), (true, usize::from(action.is_some())));
            runtime.shutdown().await.unwrap();
            let runtime = site.open(Runtime::builder().flow(&flow)).await;
            sleep(60 * SECOND).await;
            assert_eq!(bank.paid().len(), 0);
            runtime.release(action).await.unwrap();
            sleep(60 * SECOND).await;
            assert_eq!(bank.paid().len(), 1);
        });
    }
}

#[tokio::test]
async fn events_and_cases_go_on_from_a_cursor_after_a_restart() {
    let (folder, flow) =
        (tempfile::tempdir().unwrap(), Flow::new("f", (), async |mut cx, (), ()| cx.pause("p").await));
    let mut cursor = Cursor::default().to_string();
    for id in ["one", "two"] {
        let runtime = Runtime::builder().flow(&flow).open(&folder).await.unwrap();
        let (mut events, mut seen) =
            (runtime.events(Some(cursor.parse().unwrap())).await.unwrap(), Vec::new());
        runtime.start(&flow, ()).id(id).await.unwrap();
        let page = loop {
            let page = events.next().await.unwrap();
            seen.extend(page.events.iter().map(|(task, record)| (task.to_string(), record.seq)));
            if !page.cases.is_empty() {
                break page;
            }
        };
        assert_eq!(
            (seen, page.cases[0].case.kind),
            (vec![(id.into(), 1), (id.into(), 2), (id.into(), 3)], CaseKind::Pause)
        );
        cursor = page.cursor.to_string();
        runtime.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_growing_conversation_costs_disk_for_each_new_message_only() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let tools =
        Flow::open("chat", Action::new("model", async |_, messages: Vec<String>| Ok(messages.len())).read());
    let messages: Vec<String> = (0..60).map(|_| (0..2000).map(|_| random.alphanumeric()).collect()).collect();
    for turns in [30, 60] {
        let runtime = Runtime::builder().flow(&tools).open(&folder).await.unwrap();
        let task = runtime.start(&tools, ()).id("t").await.unwrap();
        for turn in 1..=turns {
            assert_eq!(
                task.call(&tools, &turn.to_string(), "model", &messages[..turn]).await.unwrap(),
                CallResult::Done(json!(turn).into())
            );
        }
        assert!(task.call(&tools, "20", "model", &messages[1..21]).await.is_err());
        assert_eq!(exported(&task.log().await.unwrap()).matches(&messages[0]).count(), turns);
        runtime.shutdown().await.unwrap();
    }
    let stored = size(&folder.path().join("commits"));
    assert!(stored < 60 * 2000 * 3 / 2, "{stored} bytes");
}

#[tokio::test]
async fn secret_fields_are_encrypted_in_the_store_and_masked_wherever_they_are_copied() {
    const CARD: &str = "4242-4242-4242";
    let (folder, bank) = (tempfile::tempdir().unwrap(), Bank::default());
    let verify = Action::new("verify", async |_, text: String| {
        Err::<(), _>(ActionError::rejected(format!("no: {text}")))
    })
    .read();
    let child = Flow::new("kid", bank.pay(), async |mut cx, pay, number: Value| {
        cx.call(&pay, json!({ "number": number, "cvc": 1, "$onceward": 1 })).await
    });
    let flow = Flow::new("f", (verify, child), async |mut cx, (verify, child), input: Value| {
        cx.call(&verify, format!("card {}", input["card"])).await.ok();
        cx.child(&child, input["card"].clone()).await
    });
    let flow = flow.secret("card").secret("cvc");
    let open = |key: Option<u8>| {
        key.into_iter()
            .fold(Runtime::builder().flow(&flow), |builder, key| builder.secret_key([key; 32].into()))
            .open(&folder)
    };

    let runtime = open(None).await.unwrap();
    assert_has(runtime.start(&flow, json!({})).await.unwrap_err().to_string(), &["no secret key"]);
    runtime.shutdown().await.unwrap();
    let runtime = open(Some(1)).await.unwrap();
    let live = runtime.start(&flow, json!({ "card": CARD })).id("t").await.unwrap().settled().await.unwrap();
    runtime.shutdown().await.unwrap();

    for (key, problem) in [(None, "no secret key"), (Some(2), "not the one")] {
        let runtime = open(key).await.unwrap();
        let (task, page) = (
            runtime.task("t").unwrap(),
            runtime.events(Some(Cursor::default())).await.unwrap().next().await.unwrap(),
        );
        let shown = format!(
            "{live:?} {:?} {} {page:?}",
            task.report().await.unwrap(),
            exported(&task.log().await.unwrap())
        );
        assert!(!shown.contains(CARD) && shown.contains(r#""cvc":"[secret]""#));
        assert_has(
            runtime.decide(live.cases[0].id, Decision::Approve).await.unwrap_err().to_string(),
            &[problem],
        );
        runtime.shutdown().await.unwrap();
    }
    let runtime = open(Some(1)).await.unwrap();
    runtime.decide(live.cases[0].id, Decision::Approve).await.unwrap();
    assert_eq!(runtime.task("t").unwrap().settled().await.unwrap().state, State::Completed);
    runtime.shutdown().await.unwrap();
    assert_eq!(bank.paid(), [json!({ "number": CARD, "cvc": 1, "$onceward": 1 })]);
    assert!(
        files(folder.path())
            .iter()
            .all(|file| !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(CARD))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_frees_disk_and_keeps_what_is_unfinished_or_stands_and_each_chosen_id() {
    let folder = tempfile::tempdir().unwrap();
    let flow = Flow::new("f", write("a"), async |mut cx, a, (text, asks): (String, bool)| {
        cx.call(&a, json!(text)).await?;
        if asks { cx.pause("p").await } else { Ok(()) }
    });
    let runtime = Runtime::builder().flow(&flow).open(&folder).await.unwrap();
    let text = || std::iter::repeat_with(fastrand::alphanumeric).take(10_000).collect();
    join_all(
        (0..200).map(async |_| runtime.start(&flow, (text(), false)).await.unwrap().settled().await.unwrap()),
    )
    .await;
    let mut cases = Vec::new();
    for id in ["abandoned", "named", "waiting"] {
        cases.push(
            runtime.start(&flow, (String::new(), true)).id(id).await.unwrap().settled().await.unwrap().cases
                [0]
            .id,
        );
    }
    let failure =
        runtime.decide(cases[0], Decision::Deny).await.unwrap().settled().await.unwrap().cases[0].id;
    runtime.decide(failure, Decision::Abandon).await.unwrap().settled().await.unwrap();
    runtime.decide(cases[1], Decision::Approve).await.unwrap().settled().await.unwrap();
    assert_eq!(
        [runtime.purge(HOUR).await.unwrap(), runtime.purge(std::time::Duration::ZERO).await.unwrap()],
        [0, 201]
    );
    runtime.shutdown().await.unwrap();
    assert!(size(folder.path()) < 2 << 20, "{} bytes are left", size(folder.path()));

    assert_eq!(SledStore::verify(&folder).map(|found| (found.tasks, found.damage.len())).unwrap(), (2, 0));
    let runtime =
        Runtime::builder().flow(&flow).open_store(SledStore::rebuild(&folder).unwrap()).await.unwrap();
    assert_has(
        runtime.start(&flow, (String::new(), true)).id("named").await.unwrap_err().to_string(),
        &["cannot be used again"],
    );
    assert!(
        runtime.task_of(cases[1]).await.is_err()
            && runtime.decide(cases[2], Decision::Approve).await.unwrap().settled().await.unwrap().ended
    );
}
