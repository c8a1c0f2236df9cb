//! Steps of the wall clock, while a host runs and between two runs.

use std::time::Duration;

use onceward::{Approval, CaseKind, Change, Decision, Flow, Grant, Runtime};
use serde_json::json;

use super::{Bank, Virtual, in_virtual_time};
use crate::support::scene::Scene;
use crate::support::sim::HOUR;
use crate::support::{checkout, wait_until};

/// Appends the machine's uptime to the ledger, and ends with an unknown outcome the first time.
const PAY: &str = "[sh, -c, 'cut -d\" \" -f1 /proc/uptime >> ledger; test $(wc -l < ledger) -gt 1']";

/// A scene whose processes see the wall clock moved by the seconds in the file `offset`.
fn build_scene(flow: &str) -> Scene {
    let mut scene = Scene::with_flow(&format!("name: f\n{}", flow.replace("PAY", PAY)), &[]);
    let mut compiler = scene.command("cc");
    compiler
        .args(["-shared", "-fPIC", "-o", "clock_step.so"])
        .arg(checkout("tests/system/host/clock_step.c"));
    assert!(compiler.status().unwrap().success());
    for (variable, file) in [("LD_PRELOAD", "clock_step.so"), ("CLOCK_OFFSET_FILE", "offset")] {
        scene.set(variable, scene.path(file).to_str().unwrap());
    }
    scene
}

fn measure_seconds_between_payments(scene: &Scene) -> f64 {
    let uptimes: Vec<f64> = scene.read("ledger").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(uptimes.len(), 2);
    uptimes[1] - uptimes[0]
}

fn build_checked_flow(check_script: &str) -> String {
    let check = format!("{{command: [sh, -c, '{check_script}'], found: 'false', settle: 3s}}");
    format!("actions: {{pay: {{approval: none, command: PAY, check: {check}}}}}\nsteps: [do: pay]")
}

#[test]
fn forward_step_does_not_shorten_settle() {
    let scene = build_scene(&build_checked_flow("echo 600 > offset"));
    scene.run("").ended("completed");
    assert!(measure_seconds_between_payments(&scene) >= 2.99);
}

#[test]
fn forward_step_between_two_runs_does_not_shorten_settle() {
    let scene = build_scene(&build_checked_flow("touch checked"));
    let mut first_run = scene.start("run flow.yaml --id t");
    wait_until("the check has run", || scene.path("checked").exists());
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(first_run.id() as i32), nix::sys::signal::SIGTERM)
        .unwrap();
    first_run.wait().unwrap();
    scene.write("offset", "600");
    scene.run("").ended("completed");
    assert!(measure_seconds_between_payments(&scene) >= 2.99);
}

#[test]
fn backward_step_neither_revives_a_grant_nor_stalls_a_timer() {
    let scene = build_scene(
        "actions: {pay: {command: PAY}, step_back: {effect: read, command: [sh, -c, '(sleep 0.3; echo -3600 > offset) >&- 2>&- &']}}
steps: [do: step_back, sleep: 2s, do: pay]",
    );
    scene.run("--grant pay --grant-ttl 1s").asks("approval");
    assert_eq!(scene.read("ledger"), "");
}

#[test]
fn backward_step_does_not_extend_key_ttl() {
    let scene = build_scene(
        "actions:
  pay: {approval: none, effect: idempotent, key_ttl: 20s, timeout: 19s, retry: {backoff: 2s},
        command: [sh, -c, 'echo paid >> ledger; echo -3600 > offset; false']}
steps: [do: pay]",
    );
    scene.run("").asks("unknown_outcome");
    assert_eq!(scene.read("ledger"), "paid\n");
}

#[test]
fn backward_step_between_two_runs_does_not_revive_a_grant() {
    let scene = build_scene("actions: {pay: {command: PAY}}\nsteps: [wait_for: go, do: pay]");
    scene.run("--grant pay --grant-ttl 1ms").exits(3);
    scene.write("offset", "-3600");
    scene.json("signal t go").exits(3);
    assert_eq!(scene.read("ledger"), "");
}

#[test]
fn clock_behind_the_log_expires_grants_and_keys_and_keeps_timers() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let keyed = bank.pay().approval(Approval::None).idempotent(24 * HOUR);
        let keyed = keyed.retry(onceward::Retry::new(2, HOUR / 2));
        let retrying = Flow::new("retrying", keyed, async |mut cx, pay, ()| {
            cx.call(&pay, json!({ "then": "hang" })).await
        });
        let sleeping = Flow::new("sleeping", bank.pay(), async |mut cx, pay, ()| {
            cx.sleep(HOUR / 2).await?;
            cx.call(&pay, json!(1)).await?;
            cx.call(&pay, json!(2)).await
        });
        let builder = Runtime::builder().flow(&retrying).flow(&sleeping);
        tokio::time::sleep(100 * HOUR).await;
        let runtime = site.open(builder.clone()).await;
        runtime.start(&retrying, ()).id("retrying").await.unwrap();
        runtime.start(&sleeping, ()).id("sleeping").grant(Grant::new("pay").uses(2)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(120)).await;
        runtime.shutdown().await.unwrap();

        let rewound = Virtual(tokio::time::Instant::now() - HOUR);
        let runtime = builder.on_local_set().clock(rewound).open_store(site.store.clone()).await.unwrap();
        let settle = async |id| {
            let task = runtime.task(id).unwrap();
            task.resume().await.unwrap();
            task.settled().await.unwrap().cases.remove(0)
        };
        assert_eq!(settle("retrying").await.kind, CaseKind::UnknownOutcome);
        let resume_case = settle("sleeping").await;
        assert!(matches!(resume_case.changes[..], [Change::ClockRewound { .. }]));
        assert!(resume_case.opened.as_ms() <= onceward::millis(2 * HOUR));
        runtime.decide(resume_case.id, Decision::Approve).await.unwrap();
        assert_eq!((settle("sleeping").await.kind, bank.paid().len()), (CaseKind::Approval, 2));
    });
}

#[test]
fn operator_retry_waits_for_the_deadline_of_an_attempt_that_may_still_be_sent() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let pay = bank.pay().approval(Approval::None).timeout(HOUR / 6);
        let flow =
            Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, json!({ "then": "hang" })).await);
        let runtime = site.open(Runtime::builder().flow(&flow)).await;
        let task = runtime.start(&flow, ()).await.unwrap();
        tokio::time::sleep(HOUR / 60).await;
        runtime.inject_panic(onceward::testing::Part::Task(task.id().clone()));
        runtime.decide(task.settled().await.unwrap().cases[0].id, Decision::Retry).await.unwrap();
        tokio::time::sleep(HOUR / 10).await;
        assert_eq!(bank.paid().len(), 1);
        tokio::time::sleep(HOUR / 10).await;
        assert_eq!(bank.paid().len(), 2);
    });
}
