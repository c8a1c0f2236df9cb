//! Grants between once and always, and business identities.

use futures_util::future::join_all;
use onceward::{Approval, CaseKind, Decision, Flow, Grant, Report, Runtime, State};
use onceward_testkit::{At, Fault};
use serde_json::{Value, json};

use super::{Bank, in_virtual_time};
use crate::support::assert_has;
use crate::support::sim::{HOUR, yaml};

fn paying(pay: onceward::Action<Value, Value>) -> Flow<Value, Value> {
    Flow::new("f", pay, async |mut cx, pay, args| cx.call(&pay, args).await)
}

async fn settled(task: onceward::NewTask) -> Report {
    task.await.unwrap().settled().await.unwrap()
}

#[test]
fn conditions_and_a_budget_limit_a_grant_exactly() {
    let paid = |grant: Grant, amounts: &str| {
        let steps = format!(
            "[{{for_each: {amounts}, steps: [{{do: pay, with: {{to: {{name: a}}, amount: '{{{{ item }}}}'}}}}]}}]"
        );
        yaml(&steps).grant(grant.uses(9)).run().ledger().effects().len()
    };
    let grant = || Grant::new("pay");
    assert_eq!(paid(grant().budget("amount", 500.0), "[300, 200, 0.01]"), 2);
    assert_eq!(paid(grant().budget("amount", 0.3), "[0.1, 0.2]"), 2);
    assert_eq!(
        ["[-1]", "['1']", "[1e18]"].map(|amounts| paid(grant().budget("amount", 500.0), amounts)),
        [0; 3]
    );
    assert_eq!(paid(grant().at_most("amount", 100.0).one_of("to.name", ["a", "b"]), "[100, 100, 101]"), 2);
    assert_eq!(paid(grant().one_of("to.name", ["b"]), "[1]"), 0);
}

#[test]
fn a_spent_budget_blocks_neither_a_technical_retry_nor_an_undo() {
    let test = yaml("[{do: a, with: {amount: 5}}, fail: no]")
        .autonomy(onceward::Autonomy::Confirm)
        .grant(Grant::new("a").budget("amount", 5.0).shared("all"));
    test.clone().inject(At::attempt("a", 1), Fault::Transient).run().assert_effects(&["a", "a[undo]"]);
    test.explore().assert_sound();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_budget_is_never_overspent_by_tasks_that_race_for_it() {
    let (folder, bank) = (tempfile::tempdir().unwrap(), Bank::default());
    let flow = paying(bank.pay());
    let grant = |name| Grant::new("pay").uses(1000).budget("amount", 500.0).shared(name);
    for _ in 0..2 {
        let runtime = Runtime::builder().flow(&flow).open(&folder).await.unwrap();
        let reports = join_all(
            (0..64).map(|_| settled(runtime.start(&flow, json!({ "amount": 30 })).grant(grant("refunds")))),
        )
        .await;
        assert_has(&reports.iter().find(|report| !report.ended).unwrap().cases[0].reason, &["budget"]);
        runtime.revoke_shared("other").await.unwrap();
        assert_has(
            &settled(runtime.start(&flow, json!({ "amount": 1 })).grant(grant("other"))).await.cases[0]
                .reason,
            &["revoked"],
        );
        runtime.shutdown().await.unwrap();
        assert_eq!(bank.paid().len(), 16);
    }
}

#[test]
fn two_hosts_on_one_store_do_not_overspend_either() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let flow = paying(bank.pay());
        let hosts = [
            site.open(Runtime::builder().flow(&flow)).await,
            site.open(Runtime::builder().flow(&flow).resume_on_open(false)).await,
        ];
        join_all(
            hosts
                .iter()
                .map(|host| settled(host.start(&flow, json!({})).grant(Grant::new("pay").shared("one")))),
        )
        .await;
        assert_eq!(bank.paid().len(), 1);
    });
}

#[test]
fn an_identity_is_applied_once_across_tasks_until_it_proves_absent_or_is_undone() {
    in_virtual_time(async |site| {
        let bank = Bank::default();
        let pay = bank
            .pay()
            .approval(Approval::None)
            .identity(|args| args["order"].clone())
            .undo(async |_, _, _| Ok(()));
        let flow = Flow::new("f", pay, async |mut cx, pay, args: Value| {
            cx.call(&pay, args.clone()).await?;
            if args["then"] == "fail" { cx.fail("no").await } else { Ok(()) }
        });
        let runtime = site.open(Runtime::builder().flow(&flow).retention(HOUR)).await;
        let run =
            |order: u8, then: &str| settled(runtime.start(&flow, json!({ "order": order, "then": then })));
        let states = join_all((0..20).map(|_| run(1, ""))).await;
        assert_eq!(
            (states.iter().filter(|report| report.state == State::Failed).count(), bank.paid().len()),
            (19, 1)
        );
        tokio::time::sleep(3 * HOUR).await;
        assert_has(run(1, "").await.to_string(), &["already applied"]);

        assert_eq!(
            [run(2, "reject").await.state, run(2, "fail").await.state, run(2, "").await.state],
            [State::Failed, State::Failed, State::Completed]
        );

        let (doubt, second) = (run(3, "hang").await, run(3, "").await);
        assert_eq!((second.cases[0].kind, bank.paid().len()), (CaseKind::Failure, 4));
        runtime.decide(doubt.cases[0].id, Decision::NotApplied).await.unwrap();
        assert!(
            runtime.decide(second.cases[0].id, Decision::Retry).await.unwrap().settled().await.unwrap().ended
        );
        assert_eq!(bank.paid().len(), 5);
    });
}

#[test]
fn a_case_that_nobody_answers_in_time_is_denied_even_across_a_restart() {
    let test = yaml("[do: a, do: pay]\ndecide_within: 10m");
    test.run().wait(HOUR / 12).decide(Decision::Approve).assert_state(State::Completed);
    test.run().wait(HOUR / 2).assert_state(State::Failed).assert_effects(&["a", "a[undo]"]);
    test.run().crash(HOUR / 2).assert_state(State::Failed);
}
