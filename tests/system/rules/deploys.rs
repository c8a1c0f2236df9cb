//! Flows whose code changes under their tasks, or breaks the rules for flows.

use super::prelude::*;

/// Calls these actions with these arguments, handling failures; a name that starts with `?` is a pause.
fn calls(steps: &'static [(&'static str, u8)]) -> Test {
    let actions = ["a", "pay", "renamed", "card"]
        .map(write)
        .into_iter()
        .chain([write("look").read()])
        .collect::<Vec<_>>();
    rust(Flow::new("f", actions, async move |mut cx, actions, ()| {
        for &(name, args) in steps {
            match actions.iter().find(|action| action.name() == name) {
                Some(action) => drop(cx.call(action, json!(args)).await),
                None => cx.pause(name).await?,
            }
        }
        Ok(())
    }))
}

#[test]
fn code_that_asks_for_something_else_parks_the_task_until_it_is_put_back() {
    let old = calls(&[("a", 1), ("pay", 1), ("?", 0)]);
    for new in [
        calls(&[("a", 1), ("pay", 2), ("?", 0)]),
        calls(&[("a", 1), ("renamed", 1), ("?", 0)]),
        calls(&[("a", 1)]),
    ] {
        let mut run = old.run();
        run.deploy(&new).assert_asks(Mismatch).decide(Decision::Retry).assert_asks(Mismatch);
        run.deploy(&old)
            .decide(Decision::Retry)
            .decide(Approve)
            .assert_state(Completed)
            .assert_effects(&["a", "pay"]);
    }
}

#[test]
fn retrying_a_mismatch_neither_loosens_later_steps_nor_renews_a_failed_one() {
    let mut run = calls(&[("a", 1), ("pay", 1), ("?", 0)]).run();
    run.deploy(&calls(&[("a", 2), ("pay", 2)])).deploy(&calls(&[("a", 1), ("pay", 2)]));
    run.decide(Decision::Retry).assert_asks(Mismatch).assert_effects(&["a", "pay"]);

    let old = calls(&[("card", 1), ("pay", 1), ("?", 0)]);
    let mut run = old.clone().fails("card", &[Rejected]).run();
    run.deploy(&calls(&[("card", 2)]))
        .deploy(&old)
        .decide(Decision::Retry)
        .assert_asks(Pause)
        .assert_effects(&["pay"]);
}

#[test]
fn a_new_read_may_come_before_logged_steps_and_go_again() {
    let old = calls(&[("pay", 1), ("?", 0), ("a", 1)]);
    let mut run = old.run();
    run.deploy(&calls(&[("look", 1), ("pay", 1), ("?", 0)]))
        .assert_asks(Pause)
        .deploy(&old)
        .decide(Approve)
        .assert_effects(&["pay", "a"]);
}

#[test]
fn a_deploy_cannot_weaken_the_effect_of_a_step_that_was_attempted() {
    let test = |pay: Action<Value, Value>| {
        rust(Flow::new("f", pay, async |mut cx, pay, ()| cx.call(&pay, json!(1)).await))
    };
    for weaker in [write("pay").read(), write("pay").idempotent(HOUR)] {
        let mut run = test(write("pay")).fails("pay", &[ReplyLost, Transient]).run();
        run.deploy(&test(weaker))
            .assert_asks(UnknownOutcome)
            .decide(Decision::Retry)
            .assert_asks(UnknownOutcome)
            .assert_calls(&["pay"; 2]);
    }
}

#[test]
fn recorded_values_are_the_same_after_a_restart() {
    let flow = Flow::new("f", write("pay"), async |mut cx, pay, ()| {
        let args = json!([cx.now().await?, cx.uuid().await?, cx.record("dice", fastrand::u64(..)).await?]);
        cx.call(&pay, args).await?;
        cx.pause("p").await
    });
    rust(flow).run().crash(HOUR).decide(Approve).assert_state(Completed).assert_effects(&["pay"]);
}

#[test]
fn a_flow_that_panics_drops_a_step_or_calls_an_undeclared_action_halts_with_nothing_undone() {
    for mistake in 0..3 {
        let flow = Flow::new("f", write("a").undo(async |_, _, _| Ok(())), async move |mut cx, a, ()| {
            cx.call(&a, json!(1)).await?;
            match mistake {
                0 => std::panic::resume_unwind(Box::new("a bug")),
                1 => drop(futures_util::FutureExt::now_or_never(cx.pause("p").into_future())),
                _ => drop(cx.call(&write("other"), json!(1)).await),
            }
            cx.call(&a, json!(2)).await
        });
        rust(flow).run().wait(2 * SECOND).assert_asks(Failure).assert_effects(&["a"]);
    }
}
