//! Exports, replay, audit, comparison, redaction and regression tests.

use onceward::{Decision, Event, Flow, Grant, Record, Runtime, debug, export, replay};
use onceward_flow::FlowFiles;
use onceward_testkit::{At, Fault, Logs, assert_replays, divergences};
use serde_json::json;

use crate::support::sim::{HOUR, SECOND, rust, write, yaml};
use crate::support::{assert_has, checkout};

pub fn exported(log: &[Record]) -> String {
    let mut bytes = Vec::new();
    export::write(log, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// A log with every kind of event but `AttemptNoted`, `TermsChanged` and `AutonomyNarrowed`.
pub fn eventful() -> Vec<Record> {
    let steps = "[{do: look, with: {card: hush-hush}}, {wait_for: never, timeout: 1s, on_failure: skip}, wait_for: go, mark: m,
        {subflow: s, steps: [do: checked]}, do: pay_watched, parallel: [[pause: p], [do: b]]]";
    let faults =
        [("look", Fault::Rejected), ("s/checked", Fault::RequestLost), ("[parallel]/[2]/b", Fault::Rejected)];
    let test =
        faults.into_iter().fold(yaml(steps), |test, (step, fault)| test.inject(At::attempt(step, 1), fault));
    let mut run =
        test.grant(Grant::new("pay").by("hush-hush")).inject(At::watch("pay_watched", 2), Fault::Drift).run();
    run.retry().crash(2 * HOUR).stop().try_command(async |_, task| task.revoke("p", "pay").await).unwrap();
    run.decide(Decision::Approve.by("hush-hush").note("hush-hush"))
        .change_context("account", "hush-hush")
        .signal("go", "hush-hush");
    run.decide(Decision::Approve)
        .decide(Decision::Approve)
        .decide(Decision::Approve)
        .decide(Decision::Rollback);
    assert!(run.report().ended);
    run.log()
}

fn renumbered(mut log: Vec<Record>) -> Vec<Record> {
    (1..).zip(&mut log).for_each(|(seq, record)| record.seq = seq);
    log
}

#[test]
fn an_export_reads_back_whole_and_every_prefix_of_it_replays() {
    let log = eventful();
    assert_eq!(export::read(&exported(&log)).unwrap(), log);
    assert!((1..=log.len() as u64).all(|at| replay(&log, Some(at)).unwrap().seq == at));
}

#[test]
fn an_export_may_be_respaced_or_have_its_keys_sorted() {
    let log = eventful();
    let sorted: String = exported(&log)
        .lines()
        .map(|line| format!(" {}\r\n\r\n", serde_json::from_str::<serde_json::Value>(line).unwrap()))
        .collect();
    assert_eq!(export::read(&sorted).unwrap(), log);
}

#[test]
fn a_damaged_export_is_refused_with_its_line() {
    let text = exported(&eventful());
    let lines: Vec<&str> = text.lines().collect();
    let problem = |text: String| export::read(&text).unwrap_err().to_string();
    assert_has(problem(lines[..7].join("\n")), &["line 7", "cut short"]);
    assert_has(problem(format!("{}\n{}", lines[0], &lines[1][..30])), &["line 2", "cut short"]);
    assert_has(
        problem([lines[0], lines[2], lines[1]].join("\n")),
        &["line 2", "event 3 stands where event 2 belongs"],
    );
    assert_has(problem(text.replace(r#""uses":1"#, r#""uses":9"#)), &["line 2", "edited"]);
    assert_has(problem(text.replace(r#""format":2"#, r#""format":3"#)), &["line 1", "newer version"]);
    assert_has(problem(format!("{text}{text}")), &[&format!("line {}", lines.len() + 1)]);
    assert_has(problem(String::new()), &["no events"]);
}

#[test]
fn export_with_a_rounded_number_is_refused() {
    let mut log = eventful();
    let Event::TaskStarted(start) = &mut log[0].event else { panic!("the log has no start") };
    start.input = onceward::Json::from_text("25000000000000000001");
    let rounded = exported(&log).replace("25000000000000000001", "25000000000000000000");
    assert_has(export::read(&rounded).unwrap_err().to_string(), &["line 1", "edited"]);
}

#[test]
fn a_redacted_export_has_no_content_and_still_folds_and_audits() {
    let (log, mut redacted) = (eventful(), eventful());
    debug::redact(&mut redacted);
    assert!(exported(&log).contains("hush-hush") && !exported(&redacted).contains("hush-hush"));
    let redacted = export::read(&exported(&redacted)).unwrap();
    assert_eq!(debug::first_breach(&redacted), None);
    assert!(
        (1..=log.len() as u64)
            .all(|at| replay(&redacted, Some(at)).unwrap().state == replay(&log, Some(at)).unwrap().state)
    );
}

#[test]
fn each_decision_is_explained_with_its_rule_facts_and_authority() {
    let mut run = yaml("[do: pay_checked]")
        .grant(Grant::new("pay_checked").by("finance"))
        .inject(At::attempt("pay_checked", 1), Fault::CrashBefore)
        .run();
    let audit = debug::audit(&run.decide(Decision::Approve.by("support")).log(), None);
    let text: Vec<String> = audit.decisions.iter().map(ToString::to_string).collect();
    assert_has(&text[0], &["rule 10", "attempt 1", "the grant of finance"]);
    assert_has(&text[2], &["rule 6", "1 attempt(s) in doubt", "30s before `settle`"]);
    assert_has(text.last().unwrap(), &["attempt 2", "was answered `approve` by support"]);
}

#[test]
fn the_audit_names_the_first_event_that_breaks_a_rule() {
    let without = |log: &[Record], gone: fn(&Event) -> bool| {
        let log = renumbered(log.iter().filter(|record| !gone(&record.event)).cloned().collect());
        let breach = debug::first_breach(&log).unwrap();
        (
            breach.rule.unwrap(),
            log[breach.seq as usize - 1].event.to_string().split(',').next().unwrap().to_owned(),
        )
    };
    let paid = yaml("[do: pay]").grant(Grant::new("pay")).run().log();
    assert_eq!(
        without(&paid, |event| matches!(event, Event::AuthorityConsumed { .. })),
        (11, "attempt 1".into())
    );
    assert_eq!(without(&paid, |event| matches!(event, Event::GrantIssued(_))).0, 10);

    let checked = yaml("[do: checked]").inject(At::attempt("checked", 1), Fault::RequestLost).run().log();
    assert_eq!(without(&checked, |event| matches!(event, Event::CheckAnswered { .. })).0, 6);

    let no_case = |event: &Event| {
        matches!(event, Event::CaseOpened(_) | Event::CaseDecided { .. } | Event::AuthorityConsumed { .. })
    };
    let resumed = yaml("[do: look, do: a]").inject(At::Append(1), Fault::Outage).play().log();
    assert_eq!(without(&resumed, no_case), (13, "attempt 1".into()));

    let undone = yaml("[do: a, fail: no]").run().log();
    assert_eq!(
        without(&undone, |event| matches!(event, Event::FailureRouted(routing) if routing.whole_task)),
        (7, "undoes a".into())
    );
}

#[test]
fn two_logs_are_compared_to_their_first_real_difference() {
    let log = |fault| yaml("[do: a, do: b]").inject(At::attempt("b", 1), fault).run().log();
    let later: Vec<Record> =
        log(Fault::Transient).into_iter().map(|record| Record { at: record.at.plus(5), ..record }).collect();
    assert_eq!(debug::first_difference(&log(Fault::Transient), &later), None);
    assert_has(
        debug::first_difference(&later, &log(Fault::Halt)).unwrap().to_string(),
        &["event 7", "< b: transient", "> b: halt"],
    );
}

fn shop(cents: u8, tolerates: bool) -> Flow<(), ()> {
    Flow::new("shop", (write("pay"), write("tell")), async move |mut cx, (pay, tell), ()| {
        cx.call(&pay, json!(cents)).await?;
        cx.pause("paid").await?;
        cx.call(&tell, json!(0)).await.map(drop).or_else(|error| if tolerates { Ok(()) } else { Err(error) })
    })
}

#[test]
fn an_incidents_export_shows_where_todays_code_diverges() {
    let mut run = rust(shop(30, false)).inject(At::attempt("tell", 1), Fault::Rejected).run();
    let incident = exported(&run.decide(Decision::Approve).wait(SECOND).log());
    assert_replays(&shop(30, false), incident.as_str());
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let found = |flow| tokio.block_on(divergences(&flow, incident.as_str())).unwrap()[0].to_string();
    assert_has(found(shop(31, false)), &["event 2", "pay with 30", "pay with 31"]);
    assert_has(found(shop(30, true)), &["failed, and now completes"]);
}

#[tokio::test]
async fn the_same_call_checks_a_deploy_against_all_unfinished_tasks() {
    let (folder, old) = (tempfile::tempdir().unwrap(), shop(30, false));
    let runtime = Runtime::builder().flow(&old).open(&folder).await.unwrap();
    for id in ["one", "two"] {
        runtime.start(&old, ()).id(id).await.unwrap().settled().await.unwrap();
    }
    runtime.shutdown().await.unwrap();
    let unfinished = || Logs::Unfinished(folder.path().into());
    assert_eq!(divergences(&shop(30, true), unfinished()).await.unwrap(), []);
    let without_pay = Flow::new("shop", (), async |mut cx, (), ()| cx.pause("paid").await);
    let found = divergences(&without_pay, unfinished()).await.unwrap();
    assert_has(
        found.iter().map(ToString::to_string).collect::<String>(),
        &["task one", "task two", "no longer asks for pay"],
    );
}

#[test]
fn frozen_exports_still_read_audit_and_replay_against_their_flows() {
    for (name, state) in [("trip", "failed"), ("refund", "completed"), ("article", "completed")] {
        let text = std::fs::read_to_string(checkout(&format!("tests/frozen/format-1/{name}.jsonl"))).unwrap();
        let log = export::read(&text).unwrap();
        assert_eq!((replay(&log, None).unwrap().state.as_str(), debug::first_breach(&log)), (state, None));
        let Event::TaskStarted(start) = &log[0].event else { panic!("{name} has no start") };
        assert_replays(
            FlowFiles::new().pinned(start.definition.as_ref().unwrap()).unwrap().flow(),
            text.as_str(),
        );
    }
}
