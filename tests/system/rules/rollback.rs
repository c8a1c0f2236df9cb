//! Rules 7 to 9: rolling back, escalating, and sub-flows.

use super::prelude::*;

#[test]
fn a_final_failure_is_undone_newest_first() {
    let mut run =
        yaml("[do: a, do: b, do: c, do: send]").fails("c", &[Rejected]).fails("b[undo]", &[Transient]).run();
    run.assert_state(Failed).assert_effects(&["a", "b", "b[undo]", "a[undo]"]);
    assert_eq!((paths(&run.report().undone), paths(&run.report().not_run)), (vec!["b", "a"], vec!["send"]));
    assert!(run.try_command(async |_, task| task.retry("p").await).is_err());
}

#[test]
fn a_failure_that_the_flow_handles_undoes_nothing() {
    let flow = Flow::new(
        "f",
        (write("a").undo(async |_, _, _| Ok(())), write("card")),
        async |mut cx, (a, card), ()| {
            cx.call(&a, json!(1)).await?;
            Ok(cx.call(&card, json!(1)).await.is_err_and(|error| error.is_rejection()))
        },
    );
    let mut run = rust(flow).fails("card", &[Rejected]).run();
    assert_eq!(run.assert_effects(&["a"]).report().output, Some(json!(true).into()));
}

#[test]
fn nothing_is_undone_while_another_branch_is_in_flight_or_in_doubt() {
    let mut run = yaml("[do: a, parallel: [[do: b, do: send], [sleep: 1s, do: c]]]")
        .fails("[parallel]/[1]/b", &[ReplyLost])
        .fails("[parallel]/[2]/c", &[Rejected])
        .run();
    run.assert_asks(UnknownOutcome).assert_effects(&["a", "[parallel]/[1]/b"]).decide(Applied);
    run.assert_state(Failed).assert_effects(&["a", "[parallel]/[1]/b", "[parallel]/[1]/b[undo]", "a[undo]"]);
}

#[test]
fn an_undo_follows_the_same_rules_and_a_failed_one_says_what_stands() {
    let mut run = yaml("[do: a, do: b, fail: no]").fails("b[undo]", &[RequestLost]).run();
    run.assert_asks(UnknownOutcome)
        .decide(NotApplied)
        .assert_asks(UndoFailed)
        .assert_state(PartiallyCompleted);
    assert_eq!(run.report().cases[0].standing, ["a", "b"]);
    run.decide(Decision::Retry).assert_state(Failed).assert_effects(&["a", "b", "b[undo]", "a[undo]"]);
}

#[test]
fn an_effect_with_no_undo_means_nothing_is_undone_and_the_task_goes_on_from_the_step() {
    let test = yaml("[do: a, do: send, do: b, do: c]").fails("b", &[Rejected]);
    test.run()
        .assert_asks(Failure)
        .assert_effects(&["a", "send"])
        .decide(Decision::Retry)
        .assert_effects(&["a", "send", "b", "c"]);
    test.run().decide(Skip).assert_state(Completed).assert_effects(&["a", "send", "c"]);
    test.run().decide(Applied).assert_state(Completed).assert_calls(&["a", "send", "b", "c"]);
    test.run().decide(Rollback).assert_state(PartiallyCompleted).assert_effects(&["a", "send", "a[undo]"]);
}

#[test]
fn a_halt_is_escalated_whatever_the_step_or_another_branch_says() {
    yaml("[do: a, {do: b, on_failure: skip}]")
        .fails("b", &[Halt])
        .run()
        .assert_asks(Failure)
        .assert_effects(&["a"]);
    for (route, own, fault) in [
        ("rollback", "rollback", Halt),
        ("rollback_subflow", "rollback", Halt),
        ("rollback", "escalate", Rejected),
    ] {
        let steps = format!(
            "[{{subflow: s, on_failure: {route}, steps: [do: a, parallel: [[{{do: b, on_failure: {own}}}], [sleep: 1s, do: c]]]}}]"
        );
        let mut run =
            yaml(&steps).fails("s/[parallel]/[1]/b", &[fault]).fails("s/[parallel]/[2]/c", &[Rejected]).run();
        assert!(!run.assert_effects(&["s/a"]).report().ended);
    }
}

#[test]
fn a_persons_retry_renews_the_attempts() {
    let mut run =
        yaml("[{do: a, retry: {attempts: 2}, on_failure: escalate}]").fails("a", &[Transient; 3]).run();
    run.assert_calls(&["a"; 2]).decide(Decision::Retry).assert_state(Completed).assert_calls(&["a"; 4]);
}

#[test]
fn a_failed_task_that_undid_nothing_reopens_at_each_step_that_failed() {
    let mut run = yaml("[do: look, parallel: [[do: a], [do: b]]]")
        .fails("[parallel]/[1]/a", &[Rejected])
        .fails("[parallel]/[2]/b", &[Rejected])
        .run();
    run.assert_state(Failed)
        .retry()
        .assert_state(Completed)
        .assert_effects(&["[parallel]/[1]/a", "[parallel]/[2]/b"]);
    assert_eq!(run.ledger().attempts("look").len(), 1);
}

#[test]
fn steps_taken_on_account_of_a_failure_do_not_bar_its_retry() {
    let flow = Flow::new("f", (write("pay"), write("tell")), async |mut cx, (pay, tell), ()| {
        let paid = cx.call(&pay, json!(1)).await;
        cx.call(&tell, json!(paid.is_ok())).await?;
        paid
    });
    rust(flow)
        .fails("pay", &[Rejected])
        .run()
        .decide(Decision::Retry)
        .assert_state(Completed)
        .assert_effects(&["tell", "pay", "tell#2"]);
}

#[test]
fn a_sub_flow_has_its_own_settings_and_is_named_while_the_task_is_inside() {
    let steps = "[{subflow: x, timeout: 5s, retry: {attempts: 2}, with: {t: 1, u: 1}, on_failure: escalate, steps: [{do: look, with: {u: 2}}]}, pause: p]";
    let mut run = yaml(steps).fails("x/look", &[RequestLost; 2]).run();
    assert!(attempt_times(&run)[1] < 7.0);
    assert_eq!(run.ledger().attempts("x/look")[0].1.as_str(), r#"{"t":1,"u":2}"#);
    let report = run.crash(SECOND).assert_asks(Failure).report();
    assert_eq!(
        (report.flags.join(""), report.cases[0].place.clone().unwrap().subflow),
        ("x_pending".into(), Some("x".into()))
    );
    assert!(run.decide(Decision::Retry).assert_asks(Pause).report().flags.is_empty());
}

#[test]
fn a_rolled_back_sub_flow_is_run_again_or_skipped_as_a_whole() {
    let test = yaml("[do: a, {subflow: s, on_failure: rollback_subflow, steps: [do: b, do: c]}, do: send]")
        .fails("s/c", &[Rejected]);
    test.run().assert_asks(Failure).decide(Decision::Retry).assert_effects(&[
        "a",
        "s/b",
        "s/b[undo]",
        "s#2/b",
        "s#2/c",
        "send",
    ]);
    test.run().decide(Skip).assert_state(Completed).assert_effects(&["a", "s/b", "s/b[undo]", "send"]);
}

#[test]
fn a_sub_flow_is_never_run_again_while_its_effects_stand() {
    let steps = "[{subflow: o, on_failure: rollback_subflow, steps: [{subflow: i, on_failure: rollback_subflow, steps: [do: a, do: b]}, parallel: [[do: send], [sleep: 1s, do: c]]]}]";
    let mut run = yaml(steps)
        .fails("o/i/b", &[Rejected])
        .fails("o/[parallel]/[1]/send", &[ReplyLost])
        .fails("o/[parallel]/[2]/c", &[Rejected])
        .run();
    run.decide(Decision::Retry)
        .decide(Applied)
        .assert_asks(Failure)
        .decide(Decision::Retry)
        .assert_state(Completed);
    run.assert_effects(&[
        "o/i/a",
        "o/i/a[undo]",
        "o/i#2/a",
        "o/i#2/b",
        "o/[parallel]/[1]/send",
        "o/[parallel]/[2]/c",
    ]);
}

#[test]
fn reaching_max_halts_and_retry_allows_as_many_passes_again() {
    let mut run = yaml("[do: a, {repeat: [do: look], until: 'false', max: 2}]").run();
    run.assert_asks(Failure)
        .decide(Decision::Retry)
        .assert_calls(&["a", "look", "look#2", "look#3", "look#4"]);
    run.decide(Skip).assert_state(Completed);
}
