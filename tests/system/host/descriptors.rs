//! Attempts queue for file descriptors.

use futures_util::future::join_all;
use onceward::{Approval, DescriptorBudget, Flow, Runtime, State};
use serde_json::json;
use tokio::time::{Duration, sleep};

use super::{Bank, in_virtual_time};
use crate::support::scene::{Ran, Scene, binary};

#[test]
fn attempts_beyond_the_budget_wait_before_they_are_logged() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let quarter = DescriptorBudget::from_process_limit().attempts as u32 / 4;
        // Each payment takes a second, so a wait after it was logged would use up its timeout.
        let pay =
            bank.pay().approval(Approval::None).descriptors(quarter).timeout(Duration::from_millis(1500));
        let pay = pay.identity(|args| args).watch(async |_, _| Ok(0));
        let flow = Flow::new("f", pay, async |mut cx, pay, number: u8| cx.call(&pay, json!(number)).await);
        let runtime = site.open(Runtime::builder().flow(&flow)).await;
        let tasks = join_all((0..20).map(|number| runtime.start(&flow, number).into_future())).await;
        sleep(Duration::from_millis(500)).await;
        assert_eq!(bank.paid().len(), 4);
        for task in tasks {
            let report = task.unwrap().settled().await.unwrap();
            assert_eq!((report.state, report.done[0].attempts), (State::Completed, 1));
        }
        assert_eq!(bank.paid().len(), 20);
    });
}

#[test]
fn wide_parallel_step_completes_under_a_low_descriptor_limit() {
    let branches = vec!["[do: pay]"; 120].join(", ");
    let action =
        "{approval: none, retry: {attempts: 1}, command: [sh, -c, 'echo paid >> ledger; sleep 0.1']}";
    let scene = Scene::with_flow(
        &format!("name: f\nactions: {{pay: {action}}}\nsteps: [parallel: [{branches}]]"),
        &[],
    );
    let mut limited = scene.command("sh");
    limited.args(["-c", r#"ulimit -n 128; exec "$0" run flow.yaml --json"#]).arg(binary());
    Ran::from(limited.spawn().unwrap()).ended("completed");
    assert_eq!(scene.read("ledger").lines().count(), 120);
}
