//! Rule 13: no silent resume.

use super::prelude::*;

#[test]
fn a_short_outage_goes_on_and_a_long_one_asks_wherever_it_falls() {
    let steps = "[do: look, {subflow: s, steps: [do: look]}, parallel: [[mark: m], [do: look]], do: send]";
    for append in 1..=3 {
        yaml(steps).inject(At::Append(append), CrashAfter).run().assert_state(Completed);
        yaml(steps)
            .inject(At::Append(append), Fault::Outage)
            .run()
            .assert_asks(Resume)
            .assert_effects(&[])
            .decide(Approve)
            .assert_state(Completed);
    }
}

#[test]
fn a_gap_after_a_decision_is_not_hidden_by_leaving_a_sub_flow() {
    let mut run = yaml("[{subflow: s, steps: [pause: p, do: look]}, do: send]")
        .inject(At::Append(2), Fault::Outage)
        .run();
    run.decide(Approve).assert_asks(Resume).assert_effects(&[]);
}

#[test]
fn planned_waits_are_not_idle_and_a_task_with_only_reads_left_never_asks() {
    let mut run = yaml("[sleep: 3d, pause: p, wait_for: go, do: send]").run();
    run.crash(100 * HOUR).decide(Approve).crash(100 * HOUR).signal("go", ()).assert_state(Completed);
    yaml("[do: look, do: look]").inject(At::Append(2), Fault::Outage).run().assert_state(Completed);
}

#[test]
fn a_wait_that_ends_long_before_the_host_is_back_is_a_gap() {
    let mut run = yaml("[{wait_for: go, timeout: 1h, on_failure: skip}, do: send]").run();
    run.crash(3 * HOUR).assert_asks(Resume).assert_effects(&[]);
}

#[test]
fn a_changed_context_asks_before_a_write_or_an_undo_and_approving_makes_it_the_baseline() {
    let mut run = yaml("[pause: p, do: look, do: a, do: b, pause: q]").run();
    run.change_context("account", "two").decide(Approve).assert_asks(Resume).assert_calls(&["look"]);
    assert_has(run.report().to_string(), &["account was not set and is now two"]);
    run.decide(Approve)
        .assert_asks(Pause)
        .change_context("account", "three")
        .cancel()
        .assert_asks(Resume)
        .assert_effects(&["a", "b"]);
}

#[test]
fn a_write_in_doubt_is_neither_checked_nor_repeated_under_another_context() {
    let mut run =
        yaml("[do: checked]").fails("checked", &[RequestLost]).inject(At::check("checked", 1), Halt).run();
    run.change_context("account", "two")
        .decide(Recheck)
        .assert_asks(Resume)
        .decide(Approve)
        .assert_asks(UnknownOutcome)
        .assert_calls(&["checked"]);

    let mut run = yaml("[parallel: [[pause: p, do: a], [{do: keyed, retry: {backoff: 10m}}]]]")
        .fails("[parallel]/[2]/keyed", &[ReplyLost])
        .run();
    run.change_context("account", "two")
        .decide(Approve)
        .decide(Approve)
        .wait(HOUR)
        .assert_asks(UnknownOutcome);
    assert_eq!(keys(&run, "[parallel]/[2]/keyed").len(), 1);
}

#[test]
fn changed_or_unreadable_facts_void_an_approval() {
    for fault in [Fault::Drift, Halt] {
        let mut run = yaml("[do: pay_watched]").inject(At::watch("pay_watched", 2), fault).run();
        run.decide(Approve)
            .assert_asks(Resume)
            .assert_calls(&[])
            .decide(Approve)
            .assert_state(Completed)
            .assert_calls(&["pay_watched"]);
    }
}

#[test]
fn facts_are_read_again_before_a_retry() {
    let test = yaml("[do: pay_watched]").grant(Grant::new("pay_watched")).fails("pay_watched", &[Transient]);
    test.run().assert_state(Completed);
    test.inject(At::watch("pay_watched", 2), Fault::Drift)
        .run()
        .assert_asks(Resume)
        .assert_calls(&["pay_watched"]);
}

#[test]
fn a_pending_check_runs_before_anyone_is_asked_about_facts_that_the_write_itself_changed() {
    let test = Test::new((), |world: World<bool>| {
        let (pays, checks) = (world.clone(), world.clone());
        let pay = Action::new("pay", async move |_, (): ()| {
            let _: () = pays.with(|paid| *paid = true);
            Ok(())
        })
        .idempotent(HOUR);
        let pay = pay
            .check(SECOND, async move |_, ()| Ok(checks.with(|paid| paid.then_some(()))))
            .watch(async move |_, ()| Ok(world.with(|paid| *paid)));
        Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, ()).await)
    });
    test.grant(Grant::new("pay"))
        .fails("pay", &[ReplyLost])
        .run()
        .assert_state(Completed)
        .assert_calls(&["pay"]);
}
