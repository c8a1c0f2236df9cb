//! The runtime in real time, on real threads: its actors, its hosts and its traces.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use onceward::store::MemoryStore;
use onceward::testing::Part;
use onceward::{Action, ActionError, Approval, CaseKind, Error, Event, Flow, Retry, Runtime, State};
use serde_json::json;
use tokio::sync::{Notify, Semaphore};
use uuid::Uuid;

use crate::support::assert_has;
use crate::support::sim::write;

/// Books, is refused once and then for good, and undoes. It counts bookings and undos.
fn busy_flow(counts: &Arc<[AtomicUsize; 2]>) -> Flow<(), ()> {
    let (books, undoes) = (counts.clone(), counts.clone());
    let book = Action::new("book", async move |_, (): ()| Ok(books[0].fetch_add(1, SeqCst))).undo(
        async move |_, (), _| {
            undoes[1].fetch_add(1, SeqCst);
            Ok(())
        },
    );
    let look = Action::new("look", async |_, (): ()| Err::<(), _>(ActionError::transient("busy")))
        .read()
        .retry(Retry::new(3, Duration::from_millis(10)));
    Flow::new("busy", (book, look), async |mut cx, (book, look), ()| {
        cx.call(&book, ()).await?;
        cx.call(&look, ()).await
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_in_any_actor_at_any_moment_repeats_nothing_and_strands_no_task() {
    let parts = [
        Part::Supervisor,
        Part::Retry,
        Part::Compensation,
        Part::Escalation,
        Part::Task("t0".parse().unwrap()),
    ];
    // The larger number spreads the tasks over several threads.
    let rounds = [(8, 0), (8, 1), (8, 5), (8, 15), (8, 30), (300, 0), (300, 10)];
    for (part, (count, delay)) in parts.iter().flat_map(|part| rounds.map(|round| (part, round))) {
        let counts = Arc::default();
        let flow = busy_flow(&counts);
        let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
        let tasks =
            join_all((0..count).map(async |n| runtime.start(&flow, ()).id(format!("t{n}")).await.unwrap()))
                .await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        runtime.inject_panic(part.clone());
        let mut asking = 0;
        for task in &tasks {
            let report = task.settled().await.unwrap();
            let is_hit = *part == Part::Supervisor || *part == Part::Task(task.id().clone());
            let asks = is_hit && report.cases.iter().any(|case| case.kind == CaseKind::UnknownOutcome);
            assert!(report.state == State::Failed || asks, "{part:?} after {delay} ms: {report}");
            asking += usize::from(asks);
        }
        let [booked, undone] = counts.each_ref().map(|count| count.load(SeqCst));
        assert!(
            booked <= count && undone <= booked && undone >= count - asking,
            "{part:?}: {booked} booked, {undone} undone"
        );
    }
}

/// A write that tells when it has begun, and ends when it is let.
fn gated() -> (Flow<(), ()>, Arc<Notify>, Arc<Semaphore>) {
    let (begun, gate) = (Arc::new(Notify::new()), Arc::new(Semaphore::new(0)));
    let (tells, waits) = (begun.clone(), gate.clone());
    let slow = Action::new("slow", async move |_, (): ()| {
        tells.notify_one();
        let _: () = waits.acquire().await?.forget();
        Ok(())
    });
    let flow = Flow::new("gated", slow.approval(Approval::None), async |mut cx, slow, ()| {
        cx.call(&slow, ()).await?;
        cx.call(&slow, ()).await
    });
    (flow, begun, gate)
}

#[tokio::test]
async fn a_stop_waits_for_the_call_in_flight_and_starts_no_other() {
    let (flow, begun, gate) = gated();
    let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
    let task = runtime.start(&flow, ()).await.unwrap();
    begun.notified().await;
    task.stop("p", None).await.unwrap();
    let report = task.report().await.unwrap();
    assert_eq!((report.running.len(), report.cases.len()), (1, 0));
    gate.add_permits(2);
    let report = task.settled().await.unwrap();
    assert_eq!(
        (report.done.len(), report.cases[0].kind, gate.available_permits()),
        (1, CaseKind::Stopped, 1)
    );
}

#[tokio::test]
async fn a_shutdown_lets_the_call_in_flight_end_so_that_a_deploy_makes_no_unknown_outcome() {
    let ((flow, begun, gate), store) = (gated(), MemoryStore::default());
    let runtime = Runtime::builder().flow(&flow).open_store(store.clone()).await.unwrap();
    runtime.start(&flow, ()).id("t").await.unwrap();
    begun.notified().await;
    let let_end = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        gate.add_permits(2);
    };
    tokio::join!(runtime.shutdown(), let_end).0.unwrap();
    assert!(matches!(runtime.start(&flow, ()).await, Err(Error::Closed)));
    let runtime = Runtime::builder().flow(&flow).open_store(store).await.unwrap();
    assert_eq!(runtime.task("t").unwrap().settled().await.unwrap().state, State::Completed);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_host_that_is_shut_down_has_each_call_either_recorded_or_cut_off() {
    for (drain, ended) in [(Duration::from_secs(60), true), (Duration::ZERO, false)] {
        let ((flow, _, gate), store) = (gated(), MemoryStore::default());
        let runtime = Runtime::builder().flow(&flow).open_store(store.clone()).await.unwrap();
        let tasks = join_all((0..300).map(async |_| runtime.start(&flow, ()).await.unwrap())).await;
        for task in &tasks {
            while task.report().await.unwrap().running.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        let let_go = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            gate.add_permits(if ended { 600 } else { 0 });
        };
        tokio::join!(runtime.shutdown_within(drain), let_go).0.unwrap();
        // None of the user's futures is left to take a permit.
        let left = gate.available_permits();
        gate.add_permits(1);
        assert_eq!(gate.available_permits(), left + 1);

        let runtime = Runtime::builder().flow(&flow).open_store(store).await.unwrap().record_only();
        for task in &tasks {
            let log = runtime.task(task.id()).unwrap().log().await.unwrap();
            assert_eq!(log.iter().any(|record| matches!(record.event, Event::ActionApplied { .. })), ended);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_is_stored_even_if_the_flow_takes_no_further_step() {
    let flow = Flow::new("f", write("a"), async |mut cx, a, ()| {
        for _ in 0..3 {
            cx.call(&a, json!(1)).await?;
        }
        std::future::pending::<Result<(), _>>().await
    });
    let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
    let task = runtime.start(&flow, ()).await.unwrap();
    let results = async || {
        let log = task.log().await.unwrap();
        log.iter().filter(|record| matches!(record.event, Event::ActionApplied { .. })).count()
    };
    let all_stored = async {
        while results().await < 3 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), all_stored).await.expect("the last result is stored");
}

#[tokio::test]
async fn a_key_is_a_version_5_uuid_of_the_tasks_nonce_and_the_steps_path() {
    let key = Action::new("key", async |call, (): ()| Ok(call.key())).approval(Approval::None);
    let flow =
        Flow::new("f", key, async |mut cx, key, ()| Ok([cx.call(&key, ()).await?, cx.call(&key, ()).await?]));
    let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
    let task = runtime.start(&flow, ()).await.unwrap();
    let keys: [Uuid; 2] = task.settled().await.unwrap().output.unwrap().decode().unwrap();
    let Event::TaskStarted(start) = &task.log().await.unwrap()[0].event else { unreachable!() };
    assert_eq!(keys, ["key\n0", "key#2\n0"].map(|name| Uuid::new_v5(&start.nonce, name.as_bytes())));
}

#[test]
fn it_works_from_a_tokio_runtime_with_no_timers() {
    let flow = busy_flow(&Arc::default());
    let report = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await?;
        runtime.start(&flow, ()).await?.settled().await
    });
    assert_eq!(report.unwrap().state, State::Failed);
}

#[tokio::test]
async fn of_starts_that_race_for_one_id_one_task_comes_with_one_grant() {
    let flow = Flow::new("f", Action::new("pay", async |_, n: u8| Ok(n)), async |mut cx, pay, n| {
        cx.call(&pay, n).await
    });
    let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
    let start = |n| runtime.start(&flow, n).id("t").grant(onceward::Grant::new("pay")).into_future();
    let started = futures_util::future::join_all([1, 1, 1, 2].map(start)).await;
    assert!(matches!(started[3], Err(Error::Exists { what: "input", .. })));
    let report = started[0].as_ref().unwrap().settled().await.unwrap();
    assert_eq!((report.grants.len(), report.done.len()), (1, 1));
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_the_task_starts() {
    let flow = Flow::new("f", write("pay"), async |_, _, _: String| Ok(()));
    let runtime = Runtime::builder().flow(&flow).open_store(MemoryStore::default()).await.unwrap();
    let problem = async |task: onceward::NewTask| task.await.unwrap_err().to_string();
    assert_has(
        problem(runtime.start(&flow, String::new()).grant(onceward::Grant::new("pey"))).await,
        &["no action `pey`"],
    );
    assert_has(problem(runtime.start(&flow, "x".repeat(33 << 20))).await, &["limit of 32 MiB"]);
    assert_has(problem(runtime.start(&flow, String::new()).id("a\nb")).await, &["control character"]);
    assert_has(
        problem(runtime.start(&Flow::new("g", (), async |_, (), ()| Ok(())), ())).await,
        &["Builder::flow"],
    );
    assert!(runtime.list(&Default::default()).await.unwrap().is_empty());
}

#[derive(Clone, Default)]
struct Traces(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Traces {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_failure_in_a_rewrite_is_traced_with_its_sub_flow_agent_and_attempt() {
    let (traces, draft) = (Traces::default(), write("draft").read().agent("writer"));
    let flow = Flow::new("f", draft, async |mut cx, draft, ()| {
        cx.subflow("auto_rewrite").run(async |mut cx| cx.call(&draft, json!("private")).await).await
    });
    let writer = traces.clone();
    // A second subscriber keeps tracing from caching, on another test's thread, that nobody listens.
    let _other = tracing::Dispatch::new(tracing_subscriber::fmt().with_writer(std::io::sink).finish());
    tracing::subscriber::with_default(
        tracing_subscriber::fmt().with_writer(move || writer.clone()).finish(),
        || {
            let fault = onceward_testkit::At::attempt("auto_rewrite/draft", 1);
            crate::support::sim::rust(flow).inject(fault, onceward_testkit::Fault::RequestLost).play();
        },
    );
    let text = String::from_utf8(traces.0.lock().unwrap().clone()).unwrap();
    assert_has(
        text.lines().find(|line| line.contains("timed out")).unwrap(),
        &[r#"task=test step=auto_rewrite/draft subflow="auto_rewrite" agent="writer" attempt=1"#],
    );
    assert!(!text.contains("private"));
}
