//! Rules 1 to 4 and 16: effects, storing before sending, outcomes, keys and reports.

use std::collections::BTreeSet;

use super::prelude::*;

#[test]
fn nothing_is_sent_whose_attempt_could_not_be_stored() {
    for append in 1..=3 {
        for fault in [Fault::WriteFails, Fault::WriteFailsButIsStored, CrashBefore, CrashAfter] {
            let mut run = yaml("[do: a, do: send]").inject(At::Append(append), fault).play();
            assert!(run.ledger().count("a") <= 1 && run.ledger().count("send") <= 1);
            let ended = if run.ledger().stands("send") { Completed } else { Failed };
            run.assert_state(ended);
        }
    }
}

#[test]
fn a_panic_a_timeout_and_a_crash_are_unknown_for_a_write_and_transient_for_a_read() {
    for fault in [Fault::Panic, ReplyLost, RequestLost, CrashBefore, CrashAfter] {
        let mut run = yaml("[do: look, do: send]").fails("look", &[fault]).fails("send", &[fault]).run();
        run.assert_asks(UnknownOutcome)
            .assert_calls(&["look", "look", "send"])
            .assert_state(PartiallyCompleted);
    }
}

#[test]
fn an_unclassified_error_is_unknown() {
    let pay = Action::new("pay", async |_, (): ()| Ok("x".parse::<u8>()?));
    let flow = Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, ()).await);
    rust(flow).grant(Grant::new("pay").uses(5)).run().assert_asks(UnknownOutcome).assert_calls(&["pay"]);
}

#[test]
fn a_write_whose_output_is_lost_stands_and_is_never_retried() {
    let pay =
        Action::new("pay", async |_, (): ()| Err::<u8, _>(ActionError::applied_without_output("garbled")));
    let mut run = rust(Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, ()).await))
        .grant(Grant::new("pay").uses(5))
        .run();
    assert_eq!(paths(&run.assert_asks(Failure).report().done), ["pay"]);
    assert_eq!(run.report().cases[0].decisions, [Applied, Rollback, Abandon]);
    assert_has(run.try_decide(Applied).unwrap_err().to_string(), &["needs the output"]);
    assert_has(
        run.try_decide(Applied.by("p").output(json!("seven"))).unwrap_err().to_string(),
        &["bad output"],
    );
    run.decide(Applied.by("p").output(json!(7))).assert_state(Completed).assert_calls(&["pay"]);
}

#[test]
fn a_key_is_the_same_across_attempts_and_restarts_and_differs_between_steps_passes_and_undos() {
    let test = yaml("[{for_each: '[1, 2]', steps: [do: keyed]}, fail: stop]");
    let run = test.fails("keyed", &[Transient, CrashAfter]).run();
    assert_eq!(BTreeSet::from_iter(keys(&run, "keyed")).len(), 1);
    let all = ["keyed", "keyed#2", "keyed[undo]", "keyed#2[undo]"].map(|step| keys(&run, step).remove(0));
    assert_eq!((keys(&run, "keyed").len(), BTreeSet::from(all).len()), (3, 4));
}

#[test]
fn a_retry_after_a_rejection_gets_a_new_key_and_one_after_a_halt_does_not() {
    let mut run = yaml("[{do: send, on_failure: escalate}]").fails("send", &[Halt, Rejected]).run();
    run.decide(Decision::Retry).decide(Decision::Retry).assert_state(Completed);
    let keys = keys(&run, "send");
    assert!(keys[0] == keys[1] && keys[1] != keys[2]);
}

#[test]
fn arguments_are_frozen_while_in_doubt_and_edited_ones_get_a_new_key_otherwise() {
    let edit = || Approve.by("p").args(json!({ "cents": 5 }));
    let test = |step: &str| {
        yaml(&format!("[{{do: {step}, with: {{cents: 9}}}}]"))
            .grant(Grant::new(step).ttl(SECOND))
            .fails(step, &[RequestLost])
    };

    let mut in_doubt = test("pay_keyed").run();
    assert_has(
        in_doubt.assert_asks(CaseKind::Approval).try_decide(edit()).unwrap_err().to_string(),
        &["in doubt"],
    );

    let mut ruled_out = test("pay_checked").run();
    let ledger = ruled_out.decide(edit()).assert_state(Completed).ledger();
    let attempts = ledger.attempts("pay_checked");
    assert!(attempts[0].0 != attempts[1].0 && attempts[1].1.as_str() == r#"{"cents":5}"#);
}

#[test]
fn a_report_lists_each_step_where_it_belongs() {
    let steps = "[do: a, {do: b, on_failure: skip}, {if: 'false', then: [{do: c, as: never}], else: [do: send]}, do: look, {if: 'true', then: [do: c]}]";
    let mut run = yaml(steps).fails("b", &[Rejected]).fails("send", &[ReplyLost]).run();
    let report = run.report();
    assert_eq!(
        [&report.done, &report.failed, &report.unknown].map(|entries| paths(entries)),
        [["a"], ["b"], ["send"]]
    );
    assert_eq!(paths(&report.not_run), ["look", "c"]);
    let report = run.decide(Applied).assert_state(Completed).report();
    assert_eq!((paths(&report.failed), report.not_run.len()), (vec!["b"], 0));
}

#[test]
fn abandoning_undoes_nothing_and_ends_in_the_state_that_is_true() {
    yaml("[do: a, do: b]")
        .fails("b", &[Halt])
        .run()
        .decide(Abandon)
        .assert_state(PartiallyCompleted)
        .assert_effects(&["a"]);
    yaml("[do: a]").fails("a", &[Halt]).run().assert_state(Waiting).decide(Abandon).assert_state(Failed);
    yaml("[do: a]").fails("a", &[RequestLost]).run().decide(Abandon).assert_state(PartiallyCompleted);
    yaml("[pause: p]").run().stop().decide(Abandon).assert_state(Cancelled);
}

#[test]
fn pause_is_denied_at_its_timeout_even_across_a_restart() {
    let test = rust(Flow::new("f", write("a"), async |mut cx, a, ()| {
        cx.pause("review").timeout(HOUR / 6).await?;
        cx.call(&a, json!(0)).await
    }));
    test.run().wait(HOUR / 12).assert_asks(Pause).decide(Approve).assert_state(Completed);
    test.run().wait(HOUR / 3).assert_state(Failed).assert_calls(&[]);
    test.run().crash(HOUR / 3).assert_state(Failed).assert_calls(&[]);
}
