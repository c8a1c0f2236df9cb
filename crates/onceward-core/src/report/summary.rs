//! A task's state, and the little that lists and timers need to know without its log.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{State, View};
use crate::ladder::Role;
use crate::task::{Course, Phase, StepId};
use crate::{CaseKind, Ending, Intent, Seq, Task, TaskId, Timestamp};

/// A task in a line. A store keeps the latest one beside each log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Its flow.
    pub flow: SmolStr,
    /// Where it stands.
    pub state: State,
    /// Whether it has ended and leaves no question open.
    pub ended: bool,
    /// Its last event.
    pub seq: Seq,
    /// The kinds of its open cases.
    pub cases: Vec<CaseKind>,
    /// When it started.
    pub started: Timestamp,
    /// When its last event was.
    pub updated: Timestamp,
    /// When a host has to take it up, unless it has ended or waits only for someone. While it is working, that is its start.
    pub wake: Option<Timestamp>,
    /// Whether retention may remove it: it has ended with nothing in doubt, and nothing standing off its planned path.
    pub removable: bool,
    /// Whether its starter chose its id, which then stays taken after its removal.
    pub named: bool,
    /// Whether it has a parent, or has had a case or a guarded call, so that its removal needs a look at its log.
    pub linked: bool,
}

/// A task as a list shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TaskLine {
    /// Its id.
    pub task: TaskId,
    /// Its flow.
    pub flow: String,
    /// Where it stands.
    pub state: State,
    /// Whether it has ended and leaves no question open.
    pub ended: bool,
    /// Its last event.
    pub seq: Seq,
    /// The kinds of its open cases.
    pub cases: Vec<CaseKind>,
    /// When it started.
    pub started: Timestamp,
    /// When its last event was.
    pub updated: Timestamp,
}

impl From<(TaskId, Summary)> for TaskLine {
    fn from(
        (task, Summary { flow, state, ended, seq, cases, started, updated, .. }): (TaskId, Summary),
    ) -> Self {
        Self { task, flow: flow.into(), state, ended, seq, cases, started, updated }
    }
}

impl Task {
    pub(crate) fn summary(&self, wake: Option<Timestamp>) -> Summary {
        let mut cases: Vec<CaseKind> = self.cases.values().map(|open| open.case.kind).collect();
        cases.sort_by_key(|kind| kind.as_str());
        cases.dedup();
        let (state, ended) = (self.state(View::Live), self.is_finished());
        let is_in_doubt = |&id: &StepId| self.steps[id].doubts().next().is_some();
        let removable =
            ended && state != State::PartiallyCompleted && !self.index.irreversible.iter().any(is_in_doubt);
        Summary {
            flow: self.start.flow.as_str().into(),
            state,
            ended,
            seq: self.seq,
            cases,
            started: self.started,
            updated: self.updated,
            wake,
            removable,
            named: self.start.named,
            linked: self.start.parent.is_some() || !self.closed_cases.is_empty() || self.has_guards,
        }
    }

    pub(crate) fn state(&self, view: View) -> State {
        let (steps, index) = (&self.steps, &self.index);
        let has_lost_host = |&id: &StepId| view == View::Stored && !steps[id].ask.handling.external;
        let off_path = self.course != Course::Forward
            || self.stopped.is_some()
            || index.in_doubt.iter().any(|&id| steps[id].role() != Role::Notice)
            || !index.undoing.is_empty()
            || index.in_flight.iter().any(|id| has_lost_host(id) && steps[*id].is_flow_write())
            || self.cases.values().any(|open| open.case.kind == CaseKind::Failure);
        let is_running =
            index.in_flight.iter().any(|id| !has_lost_host(id) && steps[*id].role() != Role::Notice);
        let is_wait = |&id: &StepId| {
            matches!(
                (steps[id].phase, &steps[id].ask.intent),
                (Phase::Ready(_), Intent::Signal { .. } | Intent::Sleep { .. })
            )
        };
        let waits = || {
            !self.cases.is_empty()
                || (self.start.open && index.unfinished.is_empty())
                || index.unfinished.iter().any(is_wait)
        };
        match self.course {
            Course::Ended(Ending::Completed) if self.stopped.is_none() => State::Completed,
            _ if off_path && self.may_stand() => State::PartiallyCompleted,
            Course::Ended(Ending::Failed) if self.stopped.is_none() => State::Failed,
            Course::Ended(Ending::Cancelled) if self.stopped.is_none() => State::Cancelled,
            _ if steps.is_empty() && self.cases.is_empty() => State::NotStarted,
            _ if !is_running && waits() => State::Waiting,
            _ => State::InProgress,
        }
    }
}
