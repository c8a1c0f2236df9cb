//! Rules 14 and 15: decisions, stop and cancel; and waits.

use super::prelude::*;

#[test]
fn a_decision_binds_to_one_case_once_and_looking_changes_nothing() {
    let mut run = yaml("[do: pay, do: pay]").run();
    let first = run.report().cases[0].id;
    assert_has(run.try_decide(Skip).unwrap_err().to_string(), &["approve, deny"]);
    let log = run.decide(Approve).log();
    let again = run.try_command(async |runtime, task| {
        drop((task.report().await?, runtime.cases(&Default::default()).await?));
        runtime.decide(first, Approve).await.map(drop)
    });
    assert_has(again.unwrap_err().to_string(), &["was answered `approve`"]);
    assert_eq!(run.assert_effects(&["pay"]).log(), log);
}

#[test]
fn a_case_outlives_a_panic_of_the_supervisor() {
    let mut run = yaml("[do: a, do: pay]").run();
    run.panic_in(onceward::testing::Part::Supervisor).decide(Approve).assert_effects(&["a", "pay"]);
}

#[test]
fn only_its_own_decision_continues_a_stopped_task() {
    let mut run = yaml("[do: a, wait_for: go, do: pay]").run();
    run.stop()
        .signal("go", ())
        .grant(Grant::new("pay"))
        .crash(SECOND)
        .assert_asks(Stopped)
        .assert_effects(&["a"]);
    run.decide(Approve).assert_state(Completed);
}

#[test]
fn a_stop_ends_retries_and_undos() {
    let mut run = yaml("[do: a, do: b, fail: no]").fails("b[undo]", &[Halt]).run();
    run.stop().assert_asks(Stopped).decide(Approve).assert_asks(UndoFailed);
    let mut run = yaml("[parallel: [[pause: p], [{do: a, retry: {backoff: 10m}}]]]")
        .fails("[parallel]/[2]/a", &[Transient])
        .run();
    run.stop().wait(HOUR).assert_effects(&[]);
}

#[test]
fn a_cancel_rolls_back_or_only_stops_if_something_cannot_be_undone() {
    yaml("[do: a, do: b, do: pay]")
        .run()
        .cancel()
        .assert_state(Cancelled)
        .assert_effects(&["a", "b", "b[undo]", "a[undo]"]);
    let mut run = yaml("[do: a, do: send, pause: p]").run();
    run.cancel()
        .assert_asks(Stopped)
        .assert_effects(&["a", "send"])
        .decide(Rollback)
        .assert_state(PartiallyCompleted);
}

#[test]
fn a_cancel_first_accounts_for_a_write_in_doubt_and_allows_no_more_attempts() {
    let mut run = yaml("[do: a, do: b]").fails("b", &[ReplyLost]).run();
    assert!(
        run.cancel()
            .assert_asks(UnknownOutcome)
            .assert_effects(&["a", "b"])
            .try_decide(Decision::Retry)
            .is_err()
    );
    run.decide(Applied).assert_state(Cancelled).assert_effects(&["a", "b", "b[undo]", "a[undo]"]);
}

#[test]
fn a_cancel_against_an_older_view_only_stops() {
    let mut run = yaml("[do: a, pause: p, do: b, pause: q]").run();
    let seen = run.report().seq;
    run.decide(Approve).try_command(async |_, task| task.cancel("p", Some(seen)).await).unwrap();
    let seen = run.assert_asks(Stopped).assert_effects(&["a", "b"]).report().seq;
    run.try_command(async |_, task| task.cancel("p", Some(seen)).await).unwrap();
    run.assert_state(Cancelled);
}

#[test]
fn a_signal_is_kept_until_it_is_waited_for_and_taken_once() {
    let mut run = yaml(
        "[pause: p, wait_for: go, {do: send, with: {n: '{{ steps.go }}'}}, {wait_for: go, timeout: 1h}]",
    )
    .run();
    run.signal("go", 7).crash(SECOND).decide(Approve).assert_state(Waiting);
    assert_eq!(run.ledger().effects()[0].args.as_str(), r#"{"n":7}"#);
    run.wait(2 * HOUR).assert_asks(Failure);
}

#[test]
fn a_branch_that_waits_holds_up_no_other() {
    let mut run = yaml("[parallel: [[do: pay], [sleep: 10s, do: a]], do: b]").run();
    run.assert_effects(&["[parallel]/[2]/a"]).decide(Approve).assert_state(Completed);
}

#[test]
fn someone_is_told_of_a_case_once_and_it_shows_if_that_failed() {
    let test = yaml("[do: pay]\non_case: {command: [x]}");
    let mut run = test.run();
    assert_eq!(run.crash(SECOND).assert_asks(CaseKind::Approval).ledger().effects().len(), 1);
    assert_eq!(
        run.ledger().effects()[0].args.decode::<Value>().unwrap()["id"],
        json!(run.report().cases[0].id)
    );
    let mut run = test.fails(run.ledger().calls()[0], &[ReplyLost]).run();
    assert!(run.crash(SECOND).report().cases[0].notice_error.is_some() && run.ledger().calls().len() == 1);
}
