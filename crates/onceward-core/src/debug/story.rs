//! A log as a sequence of changes to a picture of its task, so that a viewer can scrub through it and know no rule.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Breach, Explanation, audit};
use crate::task::{Phase, Step, StepId};
use crate::text::words;
use crate::{FoldError, Intent, Record, Report, Seq, State, Task, Timestamp, View};

words! {
    /// Where a step stands.
    StepState {
        /// It has had no effect so far.
        NotRun = "not_run",
        /// An attempt is in flight.
        Running = "running",
        /// It waits for a time or a signal.
        Waiting = "waiting",
        /// It waits for a person.
        Asking = "asking",
        /// It may or may not have taken effect.
        Unknown = "unknown",
        /// It is done.
        Done = "done",
        /// It was done, and then undone.
        Undone = "undone",
        /// It failed, with no effect.
        Failed = "failed",
        /// The flow went on without it.
        Skipped = "skipped",
    }
}

/// A step that the log reaches.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StoryStep {
    /// Its path.
    pub path: String,
    /// Its kind, such as `call`, `undo` or `sub-flow`.
    pub kind: &'static str,
}

/// One event, and what it changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Moment {
    /// Its number.
    pub seq: Seq,
    /// Its time.
    pub at: Timestamp,
    /// The place of its step among the story's.
    pub step: Option<usize>,
    /// What happened, in a line.
    pub text: String,
    /// The task's state after it.
    pub state: State,
    /// The steps that it moved, by their places.
    pub moved: Vec<(usize, StepState)>,
    /// If that has changed: the uses left of each grant so far.
    pub grants_left: Option<Vec<u32>>,
    /// If it is a recovery decision: why.
    pub decision: Option<Explanation>,
}

/// A whole log.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Story {
    /// The report at its end.
    pub report: Report,
    /// Its steps, in the order reached.
    pub steps: Vec<StoryStep>,
    /// Its events.
    pub moments: Vec<Moment>,
    /// The first of them that breaks a rule.
    pub breach: Option<Breach>,
}

fn state_of(step: &Step) -> StepState {
    match (step.phase, &step.ask.intent) {
        _ if step.undone => StepState::Undone,
        (Phase::InFlight, _) => StepState::Running,
        _ if step.in_doubt() => StepState::Unknown,
        (Phase::Ready(_), _) if step.child.is_some() => StepState::Running,
        (Phase::Skipped, _) => StepState::Skipped,
        (Phase::Troubled | Phase::Failed | Phase::Unwinding, _) if step.applied.is_none() => {
            StepState::Failed
        }
        _ if step.case.is_some() => StepState::Asking,
        (Phase::Ready(_), Intent::Sleep { .. } | Intent::Signal { .. }) => StepState::Waiting,
        (Phase::Ready(_), _) if step.fault.is_some() => StepState::Waiting,
        (Phase::Ready(_) | Phase::Dropped, _) => StepState::NotRun,
        _ => StepState::Done,
    }
}

/// Tells a log. It runs nothing, and needs none of the flow's code.
///
/// # Errors
/// If the log does not fold.
pub fn story(log: &[Record]) -> Result<Story, FoldError> {
    let (mut task, audit) = (Task::fold(log.first())?, audit(log, None));
    let mut decisions = audit.decisions.into_iter().peekable();
    let (mut moments, mut states, mut left) = (Vec::with_capacity(log.len()), Vec::new(), Vec::new());
    for record in log {
        let mut touched: BTreeSet<StepId> = task.blamed.into_iter().collect();
        if record.seq > 1 {
            task.apply(record)?;
        }
        let step = record.step.as_ref().and_then(|path| task.find(path.as_str()));
        touched.extend(
            step.into_iter()
                .chain(task.index.unfinished.iter().copied().take_while(|_| task.shifted == task.seq)),
        );
        states.resize(task.steps.len(), None);
        let now = touched.into_iter().map(|id| (id, state_of(&task.steps[id])));
        let moved = now.filter(|&(id, state)| states[id].replace(state) != Some(state)).collect();
        let unused = |state: &crate::task::GrantState| {
            if state.revoked { 0 } else { state.grant.uses.saturating_sub(state.spent.uses) }
        };
        let before = std::mem::replace(&mut left, task.grants.iter().map(unused).collect());
        moments.push(Moment {
            seq: record.seq,
            at: record.at,
            step,
            text: record.event.to_string(),
            state: task.state(View::Past),
            moved,
            grants_left: (before != left).then(|| left.clone()),
            decision: decisions.next_if(|decision| decision.seq == record.seq),
        });
    }
    let told = |step: &Step| StoryStep { path: step.path.to_string(), kind: step.ask.intent.kind() };
    Ok(Story {
        steps: task.steps.iter().map(told).collect(),
        report: task.report(View::Stored),
        moments,
        breach: audit.breach,
    })
}
