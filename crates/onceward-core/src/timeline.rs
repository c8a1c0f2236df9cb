//! An event as one line of a timeline.

use std::fmt::{self, Formatter};

use crate::time::span;
use crate::{Authority, Brief, Event, Finding, Intent, Json, Plain, Reading, Record};

/// The step and what happened to it, without the record's number or time.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.step {
            Some(path) => write!(f, "{}: {}", Plain(path.as_str()), self.event),
            None => self.event.fmt(f),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Plain(&describe(self)).fmt(f)
    }
}

fn json(value: &Json) -> Brief<'_> {
    Brief(value.as_str())
}

fn with(value: Option<&Json>) -> String {
    value.map(|value| format!(" with {}", json(value))).unwrap_or_default()
}

fn describe(event: &Event) -> String {
    match event {
        Event::TaskStarted(start) => format!("started {} with {}", start.flow, json(&start.input)),
        Event::AutonomyNarrowed { autonomy } => format!("autonomy narrowed to {autonomy}"),
        Event::ContextChanged { context } => format!("the context is now {context:?}"),
        Event::GrantIssued(grant) => {
            let limits =
                if grant.conditions.is_empty() && grant.budget.is_none() { "" } else { ", within limits" };
            format!(
                "{} granted {}: {} use(s), for {}{limits}",
                grant.by,
                grant.action,
                grant.uses,
                span(grant.ttl_ms)
            )
        }
        Event::GrantRevoked { action, by } => format!("{by} revoked {action}"),
        Event::SignalReceived { name, data } => format!("signal {name} arrived with {}", json(data)),
        Event::StepReached { ask, .. } => reached(&ask.intent),
        Event::TermsChanged(terms) => format!("its action has changed, and counts as {}", terms.effect),
        Event::StepPassed {} => "passed".into(),
        Event::StepFailed(fault) => format!("failed: {}", Brief(&fault.error)),
        Event::StepDropped {} => "dropped".into(),
        Event::BranchFailed { .. } => "a branch failed, so the others stop".into(),
        Event::FactsRead { facts: Reading::Answer(facts) } => format!("watch reads {}", json(facts)),
        Event::FactsRead { facts: Reading::NoAnswer(fault) } => {
            format!("watch gives no answer: {}", Brief(&fault.error))
        }
        Event::AuthorityConsumed { authority: Authority::Grant(number) } => {
            format!("consumes a use of grant {number}")
        }
        Event::AuthorityConsumed { authority: Authority::Decision(case) } => {
            format!("consumes the decision on case {case}")
        }
        Event::ActionAttempted { attempt, key, .. } => format!("attempt {attempt}, key {key}"),
        Event::AttemptNoted { note } => format!("notes {}", json(note)),
        Event::ActionApplied { output, flaw: None, .. } => format!("applied{}", with(output.as_ref())),
        Event::ActionApplied { flaw: Some(flaw), .. } => format!("applied, but {}", Brief(flaw)),
        Event::ActionRefused { fault, .. } => format!("{}: {}", fault.kind, Brief(&fault.error)),
        Event::OutcomeUnknown { fault, .. } => format!("outcome unknown: {}", Brief(&fault.error)),
        Event::CheckAnswered { finding, .. } => match finding {
            Reading::Answer(Finding::Found(output)) => {
                format!("check finds it applied with {}", json(output))
            }
            Reading::Answer(Finding::NotFound) => "check finds nothing".into(),
            Reading::NoAnswer(fault) => format!("check gives no answer: {}", Brief(&fault.error)),
        },
        Event::FailureRouted(routing) => format!("{} (rule {})", routing.reason, routing.rule),
        Event::Compensated {} => "undone".into(),
        Event::CaseOpened(case) => format!("{} case {} opened", case.kind, case.id),
        Event::CaseDecided { case, verdict } => {
            let note = verdict.note.as_deref().map(|note| format!(": {}", Brief(note))).unwrap_or_default();
            let given = with(verdict.args.as_ref().or(verdict.output.as_ref()));
            format!("{} answered `{}`{given} to case {case}{note}", verdict.by, verdict.decision)
        }
        Event::CaseWithdrawn { case, reason } => format!("case {case} withdrawn: {reason}"),
        Event::IdleNoticed { since } => format!("the task has lain idle since {since}"),
        Event::TaskStopped { reason } => reason.clone(),
        Event::FlowLeft { cause, reason } => format!("left the flow ({cause}): {}", Brief(reason)),
        Event::TaskEnded { ending, output } => format!("ended as {ending}{}", with(output.as_ref())),
        Event::CallHeld { behind } => format!("held, because the outcome of {behind} is unknown"),
        Event::CallGuarded(guard) => match &guard.asks {
            Some(why) => format!("needs a person, because {why}"),
            None => "minds other tasks' calls of its tool".into(),
        },
        Event::CallYielded { to, why } => why.describe(to),
        Event::SharedRead { .. } => "reads what it shares with other tasks".into(),
        Event::SharedChanged { key, value, .. } => {
            format!("{} {key}", if value.is_some() { "writes" } else { "lets go of" })
        }
        Event::ChildStarted { child, delegations } => {
            format!("starts child task {child} with {} grant(s)", delegations.len())
        }
        Event::ChildReported(status) => {
            format!("its child has {}", status.ending.map_or("come to rest", |ending| ending.as_str()))
        }
        Event::TaskContinued {} => "its parent lets the task go on".into(),
        Event::FlowMigrated { by, .. } => format!("{by} moved the task to another definition"),
        Event::ClockGapNoticed { until } => {
            format!("the time before {until} is not proved, and does not count")
        }
        Event::ClockRewound { from } => {
            format!("the clock has gone back from {from}; grants and keys count as expired")
        }
        Event::ArgumentsDigested { digest } => format!("its arguments have the digest {digest}"),
        Event::SecretsDeclared { names } => {
            format!("these fields are secret from here on: {}", names.join(", "))
        }
        Event::TaskReopened { by } => format!("{by} reopened the task"),
    }
}

fn reached(intent: &Intent) -> String {
    match intent {
        Intent::Call { terms, args, .. } => {
            format!("calls {} ({}) with {}", terms.action, terms.effect, json(args))
        }
        Intent::Undo { terms } => format!("undoes {}", terms.action),
        Intent::Notice { case, .. } => format!("tells of case {case}"),
        Intent::Child { terms, args, .. } => format!("runs the flow {} with {}", terms.action, json(args)),
        Intent::Pause => "pauses".into(),
        Intent::TimedPause { timeout_ms } => format!("pauses for at most {}", span(*timeout_ms)),
        Intent::Mark => "marked".into(),
        Intent::Sleep { ms } => format!("sleeps for {}", span(*ms)),
        Intent::Signal { .. } => "waits for its signal".into(),
        Intent::Value { value } => format!("records {}", json(value)),
        Intent::Fail { error } => format!("fails: {}", Brief(error)),
        Intent::Halt { error } => format!("halts: {}", Brief(error)),
        Intent::Subflow => "enters the sub-flow".into(),
        Intent::Parallel { branches } => format!("starts {branches} branches"),
    }
}
