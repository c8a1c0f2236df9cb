//! Rules 5 and 6: retries, and unknown outcomes.

use onceward::Call;

use super::prelude::*;

#[test]
fn retries_are_bounded_and_back_off_even_across_a_crash() {
    let mut run = yaml("[{do: send, retry: {attempts: 4}}]")
        .fails("send", &[Transient; 4])
        .inject(At::Append(3), CrashAfter)
        .run();
    let times = attempt_times(run.assert_state(Failed));
    let delays: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        delays.len() == 3
            && delays
                .iter()
                .zip([1.0, 2.0, 4.0])
                .all(|(delay, least)| (least..=least * 1.25).contains(delay)),
        "{delays:?}"
    );
}

#[test]
fn a_services_hint_sets_the_delay_and_one_beyond_resume_within_halts() {
    let send = Action::new("send", async |call: Call, (): ()| {
        Err::<(), _>(ActionError::transient("busy").retry_after(if call.attempt() == 1 {
            90 * SECOND
        } else {
            2 * HOUR
        }))
    });
    let mut run = rust(Flow::new("f", send, async |mut cx, send, ()| cx.call(&send, ()).await))
        .grant(Grant::new("send"))
        .run();
    assert_eq!(attempt_times(run.assert_asks(Failure)), [0.0, 90.0]);
}

#[test]
fn an_idempotent_write_is_repeated_only_while_its_key_is_known() {
    let test = |timeout| {
        yaml(&format!("[{{do: pay_keyed, timeout: {timeout}}}]"))
            .grant(Grant::new("pay_keyed"))
            .fails("pay_keyed", &[ReplyLost])
    };
    test("4m").run().assert_state(Completed).assert_calls(&["pay_keyed"; 2]).assert_effects(&["pay_keyed"]);
    test("6m").run().assert_asks(UnknownOutcome).assert_calls(&["pay_keyed"]);
}

#[test]
fn a_key_that_expires_while_approval_is_awaited_absorbs_nothing() {
    let mut run = yaml("[do: pay_keyed]")
        .grant(Grant::new("pay_keyed").ttl(SECOND))
        .fails("pay_keyed", &[ReplyLost])
        .run();
    run.assert_asks(CaseKind::Approval)
        .wait(HOUR)
        .decide(Approve)
        .assert_asks(UnknownOutcome)
        .assert_calls(&["pay_keyed"]);
}

#[test]
fn a_check_that_finds_the_write_settles_it() {
    for fault in [ReplyLost, CrashAfter, LandsLate] {
        yaml("[do: checked]")
            .fails("checked", &[fault])
            .run()
            .assert_state(Completed)
            .assert_calls(&["checked"]);
    }
}

#[test]
fn not_found_counts_only_after_settle_and_early_answers_spend_nothing() {
    let mut run = yaml("[{do: checked, retry: {attempts: 2}}]")
        .fails("checked", &[CrashBefore])
        .inject(At::check("checked", 2), CrashAfter)
        .run();
    assert!(attempt_times(run.assert_state(Completed).assert_effects(&["checked"]))[1] >= 31.0);
}

#[test]
fn a_check_with_no_answer_asks_and_can_be_asked_again() {
    let mut run =
        yaml("[do: checked]").fails("checked", &[ReplyLost]).inject(At::check("checked", 1), Halt).run();
    run.assert_asks(UnknownOutcome).decide(Recheck).assert_state(Completed).assert_calls(&["checked"]);
}

#[test]
fn a_later_refusal_or_a_persons_retry_does_not_clear_the_doubt() {
    yaml("[do: a, do: keyed]")
        .fails("keyed", &[ReplyLost, Rejected])
        .run()
        .assert_asks(UnknownOutcome)
        .assert_effects(&["a", "keyed"]);
    let mut run = yaml("[do: a, fail: stop]").fails("a", &[ReplyLost, Transient]).run();
    run.decide(Decision::Retry)
        .assert_asks(UnknownOutcome)
        .assert_calls(&["a"; 2])
        .decide(Decision::Retry)
        .assert_asks(Failure);
    assert_eq!((paths(&run.report().done), paths(&run.report().unknown)), (vec!["a"], vec!["a"]));
    run.decide(Rollback).assert_state(PartiallyCompleted);
}

#[test]
fn applied_after_two_attempts_in_doubt_settles_only_one() {
    let mut run = yaml("[do: a, fail: stop]").fails("a", &[ReplyLost; 2]).run();
    run.decide(Decision::Retry).decide(Decision::Applied.by("x").output(json!({}))).assert_asks(Failure);
    assert_eq!((paths(&run.report().done), paths(&run.report().unknown)), (vec!["a"], vec!["a"]));
}

#[test]
fn flow_code_never_sees_an_unknown_write() {
    let flow = Flow::new("f", write("pay"), async |mut cx, pay, ()| {
        while cx.call(&pay, json!(1)).await.is_err() {}
        Ok(())
    });
    let mut run = rust(flow).fails("pay", &[RequestLost]).run();
    run.assert_asks(UnknownOutcome).assert_calls(&["pay"]).decide(NotApplied).assert_calls(&["pay", "pay#2"]);
}

#[test]
fn not_found_never_counts_while_the_attempts_work_may_still_run() {
    let deploy = write("deploy")
        .check(SECOND, async |_, _| Ok(None))
        .cleanup(async |_, _| Err(ActionError::unknown("it will not die")));
    for fault in [CrashBefore, RequestLost] {
        let flow =
            Flow::new("f", deploy.clone(), async |mut cx, deploy, ()| cx.call(&deploy, json!(1)).await);
        rust(flow).fails("deploy", &[fault]).run().assert_asks(UnknownOutcome).assert_calls(&["deploy"]);
    }
}

#[test]
fn a_late_result_clears_the_doubt_or_stops_the_task_if_it_contradicts_a_decision() {
    for decided_first in [false, true] {
        let (tell, told) = std::sync::mpsc::channel();
        let pay = Action::new("pay", async move |call, (): ()| {
            tell.send(call)?;
            std::future::pending::<Result<u8, _>>().await
        });
        let mut run = rust(Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, ()).await))
            .grant(Grant::new("pay"))
            .run();
        if decided_first {
            run.decide(NotApplied).assert_state(Failed);
        }
        let call = told.recv().unwrap();
        run.late_result(&call, 7);
        assert_eq!(paths(&run.report().done), ["pay"]);
        if decided_first {
            run.assert_asks(Stopped).decide(Approve).assert_state(PartiallyCompleted);
        } else {
            run.assert_state(Completed);
        }
    }
}

#[test]
fn check_without_settle_confirms_a_write_but_never_allows_a_repeat() {
    let test = |fault| {
        Test::new((), |world: World<u32>| {
            let observed = world.clone();
            let pay = Action::new("pay", async move |_, (): ()| {
                world.with(|count| *count += 1);
                Ok(())
            })
            .approval(onceward::Approval::None)
            .check(std::time::Duration::MAX, async move |_, ()| {
                Ok(observed.with(|count| (*count > 0).then_some(())))
            });
            Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, ()).await)
        })
        .fails("pay", &[fault])
    };
    test(ReplyLost).run().assert_state(Completed).assert_calls(&["pay"]);
    let mut run = test(RequestLost).run();
    run.wait(HOUR / 2).decide(Recheck).assert_asks(UnknownOutcome).assert_calls(&["pay"]);
    assert_has(&run.report().cases[0].reason, &["declares no `settle`"]);
}
