//! Several hosts on one store.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use onceward::store::Sharing;
use onceward::{
    Action, Approval, Builder, CaseKind, Decision, Flow, Grant, Report, Retry, Runtime, State, Task,
};
use onceward_postgres::PostgresStore;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::cluster::{Cluster, Relay, Then};
use crate::support::wait_until;

/// Which host paid what.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<(&'static str, Value)>>>);

impl Bank {
    /// With `"hang": true` it pays and never answers.
    fn pay(&self, host: &'static str) -> Action<Value, Value> {
        let bank = self.clone();
        Action::new("pay", async move |_, args: Value| {
            bank.0.lock().unwrap().push((host, args.clone()));
            if args["hang"] == true {
                std::future::pending::<()>().await;
            }
            Ok(args)
        })
    }

    fn payers(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().iter().map(|(host, _)| *host).collect()
    }
}

fn paying(pay: Action<Value, Value>) -> Flow<Value, Value> {
    Flow::new("paying", pay, async |mut cx, pay, args: Value| cx.call(&pay, args).await)
}

async fn open(builder: Builder, url: String) -> Runtime {
    onceward_postgres::open(builder, &url).await.unwrap()
}

async fn host<I, O>(flow: &Flow<I, O>, url: String) -> Runtime {
    open(Runtime::builder().flow(flow), url).await
}

/// Only reads, so that whatever happens to the task happens by itself.
async fn comes_to(task: &Task, holds: impl Fn(&Report) -> bool) -> Report {
    for _ in 0..1200 {
        match task.report().await {
            Ok(report) if holds(&report) => return report,
            _ => sleep(Duration::from_millis(50)).await,
        }
    }
    panic!("{:?}", task.report().await.map(|report| report.to_string()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn timers_signals_and_decisions_work_from_any_host_and_only_one_with_the_code_takes_a_task() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let flow = |host| {
        Flow::new("slow", bank.pay(host), async |mut cx, pay, (): ()| {
            cx.sleep(Duration::from_secs(3)).await?;
            let args: Value = cx.wait_for("go").await?;
            cx.call(&pay, args).await
        })
    };
    let (first, without_code) =
        (host(&flow("a"), cluster.url("")).await, open(Runtime::builder(), cluster.url("")).await);
    first.start(&flow("a"), ()).id("t").await.unwrap();
    first.shutdown().await.unwrap();
    let (_second, task) = (host(&flow("b"), cluster.url("")).await, without_code.task("t").unwrap());
    task.signal("go", 7).await.unwrap();
    let asked = comes_to(&task, |report| !report.cases.is_empty()).await;
    without_code.decide(asked.cases[0].id, Decision::Approve).await.unwrap();
    comes_to(&task, |report| report.state == State::Completed).await;
    assert_eq!(*bank.0.lock().unwrap(), [("b", json!(7))]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_request_for_a_busy_task_goes_to_its_owner() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let flow = |host| paying(bank.pay(host).approval(Approval::None).timeout(Duration::from_secs(3)));
    let (a, b) = (host(&flow("a"), cluster.url("")).await, host(&flow("b"), cluster.url("")).await);
    a.start(&flow("a"), json!({ "hang": true })).id("t").await.unwrap();
    wait_until("it is paid", || !bank.payers().is_empty());
    let task = b.start(&flow("b"), json!({ "hang": true })).id("t").await.unwrap();
    assert_eq!(task.report().await.unwrap().state, State::InProgress);
    assert!(b.start(&flow("b"), json!(1)).id("t").await.unwrap_err().to_string().contains("another input"));
    let report = task.settled().await.unwrap();
    assert_eq!((report.cases[0].kind, bank.payers()), (CaseKind::UnknownOutcome, vec!["a"]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn hosts_that_race_keep_to_a_shared_budget_and_to_an_identity() {
    let cluster = Cluster::new();
    for (order_of, payments) in [(1, 16), (1000, 1)] {
        let (bank, url) = (Bank::default(), || cluster.url(&format!("schema=s{payments}")));
        let race = ["a", "b", "c"].map(async |name| {
            let flow = paying(bank.pay(name).identity(|args| args["order"].clone()));
            let runtime = host(&flow, url()).await;
            let pay = async |n: u32| {
                let order = (n * 3 + u32::from(name.as_bytes()[0])) / order_of;
                let grant = Grant::new("pay").uses(1000).budget("amount", 500.0).shared("refunds");
                let task = runtime.start(&flow, json!({ "amount": 30, "order": order })).grant(grant);
                task.await.unwrap().settled().await.unwrap()
            };
            join_all((0..20).map(pay)).await
        });
        let reports = join_all(race).await.concat();
        let completed = reports.iter().filter(|report| report.state == State::Completed).count();
        assert_eq!((completed, bank.payers().len()), (payments, payments));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_lock_is_freed_though_the_group_that_freed_it_was_refused() {
    let cluster = Cluster::new();
    let [a, b] = [
        PostgresStore::open(&cluster.url("lease=1s")).await,
        PostgresStore::open(&cluster.url("lease=1s")).await,
    ]
    .map(Result::unwrap);
    a.lock(1).await.unwrap();
    cluster.sql("ALTER TABLE onceward.locks RENAME TO away");
    a.unlock(1);
    assert!(a.lock(2).await.is_err());
    cluster.sql("ALTER TABLE onceward.away RENAME TO locks");
    tokio::time::timeout(Duration::from_secs(60), b.lock(1)).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_lost_reply_to_a_commit_is_read_back() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let (relay, flow) = (Relay::to(&cluster), paying(bank.pay("a")));
    let runtime = after_the_attempt(Then::LoseTheReply, &relay, flow, "").await;
    let report = runtime.task("the task").unwrap().settled().await.unwrap();
    assert_eq!((report.state, relay.sprung.load(SeqCst), bank.payers()), (State::Completed, 1, vec!["a"]));
}

/// Starts a task on a host whose relay misbehaves once the attempt is committed.
async fn after_the_attempt(then: Then, relay: &Arc<Relay>, flow: Flow<Value, Value>, lease: &str) -> Runtime {
    let runtime = host(&flow, relay.url(lease)).await;
    let task = runtime.start(&flow, json!(1)).id("the task").await.unwrap();
    let case = task.settled().await.unwrap().cases[0].id;
    // The summary of a task with no open case, which the append with its attempt has.
    relay.after("in_progress", then);
    let deciding = runtime.clone();
    tokio::spawn(async move { deciding.decide(case, Decision::Approve).await });
    wait_until("the attempt is committed", || relay.sprung.load(SeqCst) == 1);
    runtime
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_wakes_late_starts_no_call_whose_deadline_has_passed() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let pay = bank.pay("a").timeout(Duration::from_millis(200)).retry(Retry::new(1, Duration::ZERO));
    let relay = Relay::to(&cluster);
    let runtime = after_the_attempt(Then::Freeze, &relay, paying(pay), "lease=1m").await;
    sleep(Duration::from_millis(400)).await;
    relay.is_frozen.store(false, SeqCst);
    comes_to(&runtime.task("the task").unwrap(), |report| report.state != State::InProgress).await;
    assert_eq!(bank.payers(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn another_host_takes_over_in_doubt_and_the_old_owner_can_append_nothing() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let (relay, flow) =
        (Relay::to(&cluster), |host| paying(bank.pay(host).timeout(Duration::from_millis(500))));
    // The host that is lost is the newest.
    let task = host(&flow("b"), cluster.url("lease=1s")).await.task("the task").unwrap();
    let old = after_the_attempt(Then::Freeze, &relay, flow("a"), "lease=1s").await;
    let report = comes_to(&task, |report| !report.cases.is_empty()).await;
    assert_eq!(report.cases[0].kind, CaseKind::UnknownOutcome);
    let log = task.log().await.unwrap();

    relay.is_frozen.store(false, SeqCst);
    let again = async || old.start(&flow("a"), json!(2)).id("another").await?.settled().await;
    while again().await.is_err() {}
    assert_eq!((task.log().await.unwrap(), bank.payers()), (log, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_sent_while_the_database_is_away_and_work_goes_on_when_it_is_back() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let flow = Flow::new("later", bank.pay("a").approval(Approval::None), async |mut cx, pay, (): ()| {
        cx.sleep(Duration::from_millis(1500)).await?;
        cx.call(&pay, json!(1)).await
    });
    let task = host(&flow, cluster.url("lease=1s")).await.start(&flow, ()).await.unwrap();
    cluster.control("stop");
    sleep(Duration::from_secs(3)).await;
    assert_eq!(bank.payers(), [""; 0]);
    cluster.control("start");
    comes_to(&task, |report| report.state == State::Completed).await;
    assert_eq!(bank.payers(), ["a"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn retry_after_not_applied_is_sent_once_the_earlier_deadline_has_passed() {
    let (cluster, bank) = (Cluster::new(), Bank::default());
    let pay = bank.pay("first").approval(Approval::None).timeout(Duration::from_secs(6));
    let flow = Flow::new("paying", pay, async |mut cx, pay, (): ()| {
        cx.call(&pay, json!({ "hang": true })).on_failure(onceward::OnFailure::Escalate).await
    });
    let runtime = host(&flow, cluster.url("")).await;
    let task = runtime.start(&flow, ()).await.unwrap();
    wait_until("the payment is sent", || bank.payers().len() == 1);
    runtime.inject_panic(onceward::testing::Part::Task(task.id().clone()));
    for (kind, decision) in
        [(CaseKind::UnknownOutcome, Decision::NotApplied), (CaseKind::Failure, Decision::Retry)]
    {
        let report = comes_to(&task, |report| report.cases.iter().any(|case| case.kind == kind)).await;
        runtime.decide(report.cases[0].id, decision).await.unwrap();
    }
    wait_until("the retry is sent", || bank.payers().len() == 2);
}
