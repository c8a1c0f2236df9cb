//! The recovery ladder (rules 5 to 9): which route a failure takes, and why.

use serde::{Deserialize, Serialize};

use crate::time::span;
use crate::{CaseKind, Cause, Fault, FaultKind, OnFailure, StepPath, Timestamp};

/// A failure with its flow context: all that the ladder looks at.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The step that failed or is blamed, if one is.
    pub step: Option<StepPath>,
    pub(crate) situation: Situation,
}

#[derive(Clone, Debug)]
pub(crate) enum Situation {
    Step(StepFailure),
    Task(TaskFailure),
}

#[derive(Clone, Debug)]
pub(crate) struct StepFailure {
    pub now: Timestamp,
    pub fault: Fault,
    pub doubt: Option<Doubt>,
    pub attempts: u32,
    pub max_attempts: u32,
    /// The service's hint, or else the backoff.
    pub delay_ms: u64,
    pub resume_within_ms: u64,
    pub on_failure: OnFailure,
    pub skippable: bool,
    pub role: Role,
    /// What stands in the sub-flow that `rollback_subflow` would unwind, and cannot be undone.
    pub irreversible: Vec<StepPath>,
    /// A step in that sub-flow that a person must look at.
    pub halted: Option<StepPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Step,
    Undo,
    Notice,
}

/// What is known of a step's attempts in doubt.
#[derive(Clone, Debug)]
pub(crate) struct Doubt {
    /// A repeat after the delay would be absorbed by its key, and nothing else stands in its way.
    pub key_absorbs_repeat: bool,
    /// When the check is next worth asking, or why it is not.
    pub check: Result<Timestamp, &'static str>,
}

#[derive(Clone, Debug)]
pub(crate) struct TaskFailure {
    pub cause: Cause,
    pub irreversible: Vec<StepPath>,
    /// A step in another branch that a person must look at.
    pub halted: Option<StepPath>,
}

/// Where a failure goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// Attempt the step again, no sooner than this.
    Retry(Timestamp),
    /// Ask the step's check, no sooner than this.
    Check(Timestamp),
    /// Give the flow the error.
    Fail,
    /// Go on without the step.
    Skip,
    /// Undo the task's effects.
    Rollback,
    /// Undo the effects of the step's sub-flow, then ask.
    RollbackSubflow,
    /// Undo nothing, and open a case of this kind.
    Escalate(CaseKind),
}

/// A route with its grounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing {
    /// Where the failure goes.
    pub route: Route,
    /// Whether it is the whole task's failure, rather than one step's.
    pub whole_task: bool,
    /// The number of the rule that says so.
    pub rule: u8,
    /// The facts that decided it.
    pub reason: String,
}

/// Picks the route for a failure.
pub fn route(failure: &Failure) -> Routing {
    let (route, rule, reason) = match &failure.situation {
        Situation::Step(step) => match (route_step(step), step.role) {
            ((Route::Retry(at), rule, reason), _) => (Route::Retry(at), rule, reason),
            // A case about a notice would call for another notice.
            (_, Role::Notice) => {
                (Route::Skip, 8, "the notice may not have arrived; its case stays open".into())
            }
            (chosen, _) => chosen,
        },
        Situation::Task(task) => route_task(task),
    };
    Routing { route, whole_task: matches!(failure.situation, Situation::Task(_)), rule, reason }
}

type Choice = (Route, u8, String);

fn route_step(step: &StepFailure) -> Choice {
    let may_pass = matches!(step.fault.kind, FaultKind::Transient | FaultKind::Unknown);
    let has_attempts = step.attempts < step.max_attempts;
    let hint_too_long = step.fault.retry_after_ms.is_some_and(|hint| hint > step.resume_within_ms);
    let may_retry = may_pass && has_attempts && !hint_too_long;
    let retry = |grounds: &str| {
        let (next, max, delay) = (step.attempts + 1, step.max_attempts, span(step.delay_ms));
        (
            Route::Retry(step.now.plus(step.delay_ms)),
            5,
            format!("{grounds}; attempt {next} of {max} in {delay}"),
        )
    };
    match &step.doubt {
        Some(doubt) if may_retry && doubt.key_absorbs_repeat => retry("the service still knows the key"),
        Some(Doubt { check: Ok(at), .. }) => {
            (Route::Check(*at), 6, "the write may have happened, so its check is asked".into())
        }
        Some(Doubt { check: Err(why), .. }) => {
            (Route::Escalate(CaseKind::UnknownOutcome), 6, format!("the write may have happened, and {why}"))
        }
        None if may_retry => retry("nothing was changed"),
        None if step.fault.kind == FaultKind::Halt => escalate(step, 8, "a person must look".into()),
        None if may_pass && hint_too_long => {
            escalate(step, 5, format!("the service asks to wait {}, which is too long", span(step.delay_ms)))
        }
        None if may_pass => finally(step, &format!("all {} attempts are used", step.max_attempts)),
        None => finally(step, "it will not work"),
    }
}

fn escalate(step: &StepFailure, rule: u8, reason: String) -> Choice {
    let kind = if step.role == Role::Undo { CaseKind::UndoFailed } else { CaseKind::Failure };
    (Route::Escalate(kind), rule, reason)
}

fn finally(step: &StepFailure, why: &str) -> Choice {
    match step.on_failure {
        _ if step.role == Role::Undo => escalate(step, 7, format!("{why}, so the rollback pauses here")),
        OnFailure::Rollback => (Route::Fail, 7, format!("{why}, so the flow gets the error")),
        OnFailure::Skip if step.skippable => (Route::Skip, 9, format!("{why}, and the flow says to skip it")),
        OnFailure::Skip => escalate(step, 8, format!("{why}, and the flow cannot go on without its output")),
        OnFailure::Escalate => escalate(step, 9, format!("{why}, and the flow says to ask")),
        OnFailure::RollbackSubflow if let Some(other) = &step.halted => {
            escalate(step, 8, format!("{why}, and a person must look at {other}"))
        }
        OnFailure::RollbackSubflow if step.irreversible.is_empty() => {
            (Route::RollbackSubflow, 9, format!("{why}, so the sub-flow is undone"))
        }
        OnFailure::RollbackSubflow => {
            escalate(step, 8, format!("{why}, and {}", cannot_undo(&step.irreversible)))
        }
    }
}

fn route_task(task: &TaskFailure) -> Choice {
    let ask = |kind, reason: &str| (Route::Escalate(kind), 8, format!("{reason}, so nothing is undone"));
    match (task.cause, &task.halted) {
        (Cause::Rollback, _) => (Route::Rollback, 8, "a person chose to undo what can be undone".into()),
        (Cause::Recalled, _) => (Route::Rollback, 7, "its parent undoes what can be undone".into()),
        (Cause::Mismatch, _) => ask(CaseKind::Mismatch, "the flow does not fit its log"),
        (Cause::Failed, Some(step)) => ask(CaseKind::Failure, &format!("a person must look at {step}")),
        (Cause::Failed | Cause::Cancelled, _) if task.irreversible.is_empty() => {
            (Route::Rollback, 7, "every effect that stands has an undo".into())
        }
        (Cause::Failed, _) => ask(CaseKind::Failure, &cannot_undo(&task.irreversible)),
        (Cause::Cancelled, _) => ask(CaseKind::Stopped, &cannot_undo(&task.irreversible)),
        (Cause::Halted | Cause::Autonomy | Cause::Abandoned, _) => {
            ask(CaseKind::Failure, "a person must look")
        }
    }
}

fn cannot_undo(steps: &[StepPath]) -> String {
    let named: Vec<&str> = steps.iter().take(5).map(StepPath::as_str).collect();
    let more = if steps.len() > named.len() {
        format!(" and {} more", steps.len() - named.len())
    } else {
        String::new()
    };
    format!("{}{more} cannot be undone", named.join(", "))
}
