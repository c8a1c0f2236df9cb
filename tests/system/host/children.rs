//! Child tasks.

use onceward::{Action, Autonomy, CaseKind, Decision, Flow, Grant, Runtime, State, Task};
use onceward_testkit::{At, Fault, Test};
use serde_json::{Value, json};

use super::{Bank, Site, in_virtual_time};
use crate::support::assert_has;
use crate::support::sim::{rust, write};

fn undoable(name: &str) -> Action<Value, Value> {
    write(name).undo(async |_, _, _| Ok(()))
}

/// `a`, a child that books and pays so many times, `b`, and a payment of the parent's own.
fn family(payments: u8, share: u32) -> Test {
    let pay = Action::new("pay", async |_, args: Value| Ok(args));
    let child =
        Flow::new("kid", (undoable("book"), pay.clone()), async |mut cx, (book, pay), payments: u8| {
            cx.call(&book, json!(0)).await?;
            for _ in 0..payments {
                cx.call(&pay, json!({ "amount": 60 })).await?;
            }
            Ok(payments)
        });
    rust(Flow::new(
        "parent",
        (undoable("a"), undoable("b"), pay, child),
        async move |mut cx, (a, b, pay, child), ()| {
            cx.call(&a, json!(0)).await?;
            let paid = cx
                .child(&child, payments)
                .share(&Grant::new("pay").uses(share).budget("amount", 130.0))
                .await?;
            cx.call(&b, json!(paid)).await?;
            cx.call(&pay, json!({ "amount": 10 })).await
        },
    ))
}

#[test]
fn a_child_gets_its_share_and_never_more_than_its_parent_has() {
    let paid = |share, grant: Grant| {
        family(3, share).grant(grant).run().assert_asks(CaseKind::Approval).ledger().effects().len() - 2
    };
    assert_eq!(paid(1, Grant::new("pay").uses(9)), 1);
    assert_eq!(paid(9, Grant::new("pay").uses(2)), 2);
    assert_eq!(paid(9, Grant::new("pay").uses(9).budget("amount", 500.0)), 2);
    assert_eq!(paid(9, Grant::new("pay").uses(9).budget("amount", 100.0)), 1);
    assert_eq!(paid(9, Grant::new("pay").uses(9).at_most("amount", 50.0)), 0);
    family(1, 1)
        .grant(Grant::new("pay"))
        .run()
        .assert_asks(CaseKind::Approval)
        .assert_effects(&["a", "kid/book", "kid/pay", "b"]);
    family(0, 0)
        .autonomy(Autonomy::Confirm)
        .grant(Grant::new("a"))
        .run()
        .assert_asks(CaseKind::Approval)
        .assert_effects(&["a"]);
}

#[test]
fn a_childs_case_is_in_its_parents_report_and_its_answer_moves_both() {
    let mut run = family(1, 0).grant(Grant::new("pay")).run();
    assert_eq!(run.assert_state(State::Waiting).report().children[0].cases.len(), 1);
    run.crash(crate::support::sim::SECOND).decide(Decision::Approve).assert_state(State::Completed);
}

#[test]
fn cancel_and_rollback_reach_a_child_that_waits_and_one_that_has_completed() {
    family(1, 0).run().cancel().assert_state(State::Cancelled).assert_effects(&[
        "a",
        "kid/book",
        "kid/book[undo]",
        "a[undo]",
    ]);
    let fails = |test: Test, step| test.inject(At::attempt(step, 1), Fault::Rejected).run();
    fails(family(0, 0), "b").assert_state(State::Failed).assert_effects(&[
        "a",
        "kid/book",
        "kid/book[undo]",
        "a[undo]",
    ]);
    fails(family(0, 0), "kid/book").assert_state(State::Failed).assert_effects(&["a", "a[undo]"]);
}

#[test]
fn what_a_child_cannot_undo_keeps_its_parent_from_undoing_anything_unasked() {
    let mut run = family(1, 1).grant(Grant::new("pay")).inject(At::attempt("b", 1), Fault::Rejected).run();
    run.assert_asks(CaseKind::Failure)
        .assert_effects(&["a", "kid/book", "kid/pay"])
        .decide(Decision::Rollback);
    run.assert_state(State::PartiallyCompleted).assert_effects(&[
        "a",
        "kid/book",
        "kid/pay",
        "kid/book[undo]",
        "a[undo]",
    ]);
}

#[test]
fn a_stop_and_a_revocation_reach_the_child() {
    let mut run = family(2, 2)
        .grant(Grant::new("pay").uses(3))
        .inject(At::attempt("kid/pay", 1), Fault::ReplyLost)
        .run();
    run.try_command(async |_, task| task.revoke("p", "pay").await).unwrap();
    assert_eq!(
        run.stop().report().children[0].cases.iter().map(|case| case.kind).collect::<Vec<_>>(),
        [CaseKind::UnknownOutcome, CaseKind::Stopped]
    );
    run.decide(Decision::Approve)
        .decide(Decision::Applied.by("p").output(json!(1)))
        .assert_asks(CaseKind::Approval)
        .assert_effects(&["a", "kid/book", "kid/pay"]);
}

#[test]
fn a_parent_and_its_child_are_sound_under_every_fault_and_many_at_random() {
    for payments in [0, 2] {
        family(payments, 1)
            .grant(Grant::new("pay").uses(2))
            .explore()
            .depth(1)
            .sample(crate::support::size("SIMULATED_FLOWS", 40) as usize * 8, 1)
            .assert_sound();
    }
}

/// A parent whose child waits for approval of its payment, with the child's handle.
async fn start_family(site: &Site, bank: &Bank) -> (Runtime, Task, Task) {
    let child = Flow::new("kid", bank.pay(), async |mut cx, pay, ()| cx.call(&pay, json!(1)).await);
    let parent = Flow::new("parent", child, async |mut cx, child, ()| cx.child(&child, ()).await);
    let runtime = site.open(Runtime::builder().flow(&parent).resume_on_open(false)).await;
    let parent = runtime.start(&parent, ()).await.unwrap();
    let child = runtime.task(&parent.settled().await.unwrap().children[0].task).unwrap();
    (runtime, parent, child)
}

async fn find_case(task: &Task, kind: CaseKind) -> onceward::CaseId {
    let cases = task.report().await.unwrap().cases;
    cases.iter().find(|case| case.kind == kind && case.task == *task.id()).unwrap().id
}

#[test]
fn child_ends_with_its_abandoned_parent_even_if_an_operator_had_stopped_it() {
    in_virtual_time(async |site| {
        let (runtime, parent, child) = start_family(&site, &Bank::default()).await;
        child.stop("operator", None).await.unwrap();
        parent.stop("operator", None).await.unwrap();
        runtime.decide(find_case(&parent, CaseKind::Stopped).await, Decision::Abandon).await.unwrap();
        assert!(parent.settled().await.unwrap().ended);
        assert!(child.report().await.unwrap().ended);
        assert_has(child.retry("operator").await.unwrap_err().to_string(), &["retry its step in the parent"]);
    });
}

#[test]
fn child_does_not_write_when_the_order_to_end_never_reached_it() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let (runtime, parent, child) = start_family(&site, &bank).await;
        tokio::time::sleep(crate::support::sim::HOUR / 6).await;
        let recording = runtime.record_only();
        recording.task(parent.id()).unwrap().stop("operator", None).await.unwrap();
        recording.decide(find_case(&parent, CaseKind::Stopped).await, Decision::Abandon).await.unwrap();
        runtime.decide(find_case(&child, CaseKind::Approval).await, Decision::Approve).await.unwrap();
        assert_eq!((child.settled().await.unwrap().ended, bank.paid().len()), (true, 0));
    });
}

#[test]
fn only_the_parent_lifts_a_stop_that_it_made() {
    in_virtual_time(async |site| {
        let (runtime, parent, child) = start_family(&site, &Bank::default()).await;
        parent.stop("operator", None).await.unwrap();
        parent.settled().await.unwrap();
        let refusal = runtime.decide(find_case(&child, CaseKind::Stopped).await, Decision::Approve).await;
        assert_has(refusal.unwrap_err().to_string(), &["not on offer"]);
    });
}
