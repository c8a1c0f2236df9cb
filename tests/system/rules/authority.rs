//! Rules 10 to 12: grants, approvals and autonomy.

use CaseKind::Approval;
use onceward::Autonomy;

use super::prelude::*;

#[test]
fn a_grant_covers_its_uses_and_an_approval_one_step() {
    let mut run =
        yaml("[{for_each: '[1, 2, 3, 4]', steps: [do: pay]}]").grant(Grant::new("pay").uses(2)).run();
    run.assert_asks(Approval)
        .assert_effects(&["pay", "pay#2"])
        .decide(Approve)
        .assert_asks(Approval)
        .assert_effects(&["pay", "pay#2", "pay#3"]);
}

#[test]
fn branches_that_race_for_one_use_get_one() {
    let mut run = yaml("[parallel: [[do: pay], [do: pay], [do: pay]]]").grant(Grant::new("pay")).run();
    assert_eq!((run.assert_state(Waiting).ledger().effects().len(), run.report().cases.len()), (1, 2));
}

#[test]
fn a_grant_that_is_expired_revoked_or_for_other_arguments_covers_nothing() {
    let test = |grant| yaml("[sleep: 3d, pause: p, {do: pay, with: {to: a, cents: 5}}]").grant(grant).run();
    let lasting = || Grant::new("pay").ttl(100 * HOUR);
    test(lasting().only(json!({ "to": "a" }))).decide(Approve).assert_state(Completed);
    test(lasting().only(json!({ "to": "b" }))).decide(Approve).assert_asks(Approval);
    test(Grant::new("pay")).decide(Approve).assert_asks(Approval);
    let mut revoked = test(lasting());
    revoked.try_command(async |_, task| task.revoke("p", "pay").await).unwrap();
    revoked.decide(Approve).assert_asks(Approval).assert_calls(&[]);
}

#[test]
fn a_pause_or_a_signal_grants_nothing_and_a_grant_makes_the_question_moot() {
    let mut run = yaml("[pause: p, wait_for: go, do: pay]").run();
    run.decide(Approve)
        .signal("go", json!({ "grant": { "action": "pay", "uses": 1 } }))
        .assert_asks(Approval);
    run.grant(Grant::new("pay")).assert_state(Completed);
}

#[test]
fn a_technical_retry_consumes_nothing_but_needs_a_valid_grant() {
    let test = |ttl| yaml("[do: pay]").grant(Grant::new("pay").ttl(ttl)).fails("pay", &[Transient; 2]).run();
    let log = test(HOUR).assert_state(Completed).log();
    assert_eq!(
        log.iter().filter(|record| matches!(record.event, Event::AuthorityConsumed { .. })).count(),
        1
    );
    test(2 * SECOND).assert_asks(Approval).assert_calls(&["pay"; 2]);
}

#[test]
fn any_other_repeat_consumes_another_use_or_asks() {
    let test = |uses| {
        yaml("[do: pay_checked]")
            .grant(Grant::new("pay_checked").uses(uses))
            .fails("pay_checked", &[RequestLost])
            .run()
    };
    test(1).assert_asks(Approval).assert_calls(&["pay_checked"]);
    assert_eq!(test(2).assert_state(Completed).report().grants[0].left, 0);
    yaml("[do: pay]")
        .grant(Grant::new("pay"))
        .fails("pay", &[Halt])
        .run()
        .decide(Decision::Retry)
        .assert_asks(Approval);
}

#[test]
fn an_approval_lapses_and_a_denial_is_a_rejection() {
    let mut run = yaml("[do: a, {do: pay, retry: {backoff: 2h}}]").fails("pay", &[Transient]).run();
    run.decide(Approve)
        .assert_asks(Approval)
        .decide(Deny)
        .assert_state(Failed)
        .assert_effects(&["a", "a[undo]"]);
}

#[test]
fn autonomy_only_narrows() {
    let test = |autonomy| {
        yaml("[do: look, {do: a, with: {n: 1}}, do: send]").grant(Grant::new("send")).autonomy(autonomy).run()
    };
    let to_do = |autonomy| {
        let report = test(autonomy).assert_state(Cancelled).assert_calls(&["look"]).report().clone();
        report
            .to_do
            .into_iter()
            .map(|entry| {
                format!("{}{}", entry.place.step, entry.args.map_or(String::new(), |args| args.to_string()))
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [Autonomy::Answer, Autonomy::Guide, Autonomy::Prepare].map(to_do),
        [&[][..], &["a", "send"], &[r#"a{"n":1}"#, "send"]]
    );
    test(Autonomy::Confirm).assert_asks(Approval).decide(Approve).assert_state(Completed);
    yaml("[do: a]\nautonomy: confirm").autonomy(Autonomy::Autonomous).run().assert_asks(Approval);
}
