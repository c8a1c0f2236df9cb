//! Why each recovery decision was taken, and whether the rules allowed it.

use std::fmt;

use serde::Serialize;

use crate::driver::{Driver, EarlierHost};
use crate::task::{Phase, Step};
use crate::time::span;
use crate::{
    Authority, Brief, CaseKind, Event, Finding, FoldError, Plain, Reading, Record, Seq, StepPath, Task,
};

/// The first event of a log that breaks a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[error("event {seq} breaks {}: {problem}", rule.map_or("the log's order".into(), |rule| format!("rule {rule}")))]
#[non_exhaustive]
pub struct Breach {
    /// The event.
    pub seq: Seq,
    /// The rule's number, unless the event does not even fold.
    pub rule: Option<u8>,
    /// How it is broken.
    pub problem: String,
}

/// One recovery decision.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// Its event.
    pub seq: Seq,
    /// Its step, if it has one.
    pub path: Option<StepPath>,
    /// What was decided.
    pub decision: String,
    /// By which rule.
    pub rule: u8,
    /// On what facts.
    pub facts: Vec<String>,
    /// Under whose authority.
    pub authority: String,
}

/// A log's recovery decisions, up to the first event that breaks a rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Audit {
    /// The decisions, in order.
    pub decisions: Vec<Explanation>,
    /// That event, if there is one.
    pub breach: Option<Breach>,
}

/// Holds each event of a log, up to `until`, against the rules, and explains each recovery decision.
pub fn audit(log: &[Record], until: Option<Seq>) -> Audit {
    let mut decisions = Vec::new();
    let breach =
        follow(log, until.unwrap_or(Seq::MAX), |task, record| decisions.extend(explain(task, record))).err();
    Audit { decisions, breach }
}

/// The first event of a log that breaks a rule.
pub fn first_breach(log: &[Record]) -> Option<Breach> {
    follow(log, Seq::MAX, |_, _| ()).err()
}

fn follow(log: &[Record], until: Seq, mut visit: impl FnMut(&Task, &Record)) -> Result<(), Breach> {
    let misfit = |error: FoldError| Breach { seq: error.seq, rule: None, problem: error.problem.into() };
    let mut driver = Driver::resume(Task::fold(log.first()).map_err(misfit)?, EarlierHost::Gone);
    for (at, record) in log.iter().enumerate().skip(1).take_while(|(_, record)| record.seq <= until) {
        driver.allows(record, log.get(at + 1)).map_err(|(rule, problem)| Breach {
            seq: record.seq,
            rule: Some(rule),
            problem,
        })?;
        visit(driver.task(), record);
        driver.follow(record).map_err(misfit)?;
    }
    Ok(())
}

/// Explains an event from the task as it was just before.
fn explain(task: &Task, record: &Record) -> Option<Explanation> {
    let step = record.step.as_ref().and_then(|path| task.find(path.as_str())).map(|id| &task.steps[id]);
    let (mut facts, mut authority) =
        (step.map(step_facts).unwrap_or_default(), "the runtime, by this rule".to_owned());
    let rule = match &record.event {
        Event::FailureRouted(routing) => {
            facts.extend(task.reason.clone().filter(|_| routing.whole_task));
            routing.rule
        }
        Event::ActionAttempted { attempt, .. } => {
            let (step, is_repeat) = (step?, *attempt > 1);
            authority =
                step.authority.map_or_else(|| "none is needed".into(), |held| describe_authority(task, held));
            match step.authority {
                _ if step.licensed => 6,
                _ if is_repeat && step.phase != Phase::Ready(step.touched.1) => 5,
                Some(_) => 10,
                None if is_repeat => 5,
                None => return None,
            }
        }
        Event::CheckAnswered { asked, finding } => {
            if *finding == Reading::Answer(Finding::NotFound) {
                facts.push(match step?.settled_at().ms_since(*asked) {
                    0 => "it was asked after `settle`, so the answer counts".into(),
                    early => {
                        format!("it was asked {} before `settle`, so the request may still land", span(early))
                    }
                });
            }
            6
        }
        Event::CaseOpened(case) => {
            facts.extend(
                [case.reason.clone()].into_iter().chain(case.changes.iter().map(ToString::to_string)),
            );
            match case.kind {
                CaseKind::Approval => 10,
                CaseKind::Resume => 13,
                CaseKind::Stopped => 15,
                _ => return None,
            }
        }
        Event::CaseDecided { case, verdict } => {
            facts.extend(task.cases.get(case).map(|open| open.case.reason.clone()));
            authority.clone_from(&verdict.by);
            14
        }
        Event::TaskReopened { by } => {
            authority.clone_from(by);
            8
        }
        Event::CallHeld { .. } | Event::CallYielded { .. } => 6,
        Event::Compensated {} => 7,
        Event::IdleNoticed { .. } => {
            facts.push(format!("`resume_within` is {}", span(task.start.resume_within_ms)));
            13
        }
        Event::CaseWithdrawn { .. } => 14,
        Event::TaskStopped { .. } => 15,
        _ => return None,
    };
    Some(Explanation {
        seq: record.seq,
        path: record.step.clone(),
        decision: record.event.to_string(),
        rule,
        facts,
        authority,
    })
}

fn step_facts(step: &Step) -> Vec<String> {
    let Some(terms) = step.terms() else { return Vec::new() };
    let has = |part: &str, has: bool| format!("{} {part}", if has { "has" } else { "no" });
    let (check, undo) = (has("check", terms.check.is_some()), has("undo", terms.undo));
    let mut facts = vec![format!(
        "{}, {check}, {undo}; {} of {} attempts used",
        terms.effect,
        step.attempts_spent(),
        terms.retry.attempts
    )];
    facts.extend(
        step.fault.as_ref().map(|fault| format!("last outcome {}: {}", fault.kind, Brief(&fault.error))),
    );
    facts.extend(
        Some(step.doubts().count())
            .filter(|&count| count > 0)
            .map(|count| format!("{count} attempt(s) in doubt")),
    );
    facts
}

fn describe_authority(task: &Task, authority: Authority) -> String {
    match authority {
        Authority::Grant(number) => task.grants.get(number).map_or_else(String::new, |state| {
            format!(
                "the grant of {}, with {} of {} uses left, until {}",
                state.grant.by,
                state.grant.uses.saturating_sub(state.spent.uses),
                state.grant.uses,
                state.expires
            )
        }),
        Authority::Decision(case) => {
            format!("case {case}, which {}", task.closed_cases.get(&case).map_or("is open", String::as_str))
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.as_ref().map(|path| format!("{}: ", Plain(path.as_str()))).unwrap_or_default();
        write!(f, "event {}, rule {}: {path}{}", self.seq, self.rule, self.decision)?;
        self.facts.iter().try_for_each(|fact| write!(f, "\n    fact       {}", Plain(fact)))?;
        write!(f, "\n    authority  {}", Plain(&self.authority))
    }
}
