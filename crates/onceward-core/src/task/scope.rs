//! Sub-flows and parallel steps, and what holds up the steps inside them.

use std::ops::Bound;

use super::{Course, Phase, Step, StepId, Task};
use crate::ladder::Role;
use crate::{Cause, FaultKind, Intent, OnFailure, Seq, StepPath};

/// Why nothing new starts in a sub-flow or a parallel step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Closure {
    BranchFailed,
    /// It is being undone because this step failed.
    Unwinding(StepId),
    /// It was undone, and the flow runs it again under the next occurrence.
    Redone,
    /// It was undone, and the flow goes on without it.
    Skipped,
}

/// What keeps a step from a new attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// It may go on later as it is.
    Paused,
    /// A rollback may follow, so whatever is in doubt has to be settled.
    Closing,
    /// As `Closing`, and then it is dropped.
    Dropping,
}

impl Task {
    pub(crate) fn hold(&self, id: StepId) -> Option<Hold> {
        let step = &self.steps[id];
        let hold = match (step.role(), self.course) {
            (Role::Notice, _) => return None,
            (_, Course::Ended(_) | Course::Leaving(Cause::Abandoned | Cause::Autonomy)) => Some(Hold::Paused),
            (Role::Undo, Course::Forward | Course::Unwinding) => None,
            (_, Course::Leaving(Cause::Mismatch | Cause::Halted)) => Some(Hold::Paused),
            (_, Course::Leaving(_) | Course::Unwinding) => Some(Hold::Closing),
            (Role::Step, Course::Forward) => {
                self.closure_around(&step.path).and_then(|closure| match closure {
                    Closure::Unwinding(failed) => (failed != id).then_some(Hold::Closing),
                    // Half a sub-flow is never left undone for the sake of another branch.
                    Closure::BranchFailed if self.unwinding_for(id).is_some() => None,
                    _ => Some(Hold::Dropping),
                })
            }
        };
        match hold {
            _ if self.stopped.is_some() => Some(Hold::Paused),
            // One more attempt is how a person chose to settle the doubt.
            Some(Hold::Closing | Hold::Dropping) if step.licensed => None,
            hold => hold,
        }
    }

    /// The outermost closure around a path.
    pub(crate) fn closure_around(&self, path: &StepPath) -> Option<Closure> {
        if self.closed.is_empty() {
            return None;
        }
        path.scopes().find_map(|scope| self.closed.get(scope).copied())
    }

    /// Whether nothing in `scope` is in flight or in doubt. Undos answer for themselves.
    pub(crate) fn is_accounted(&self, scope: &str) -> bool {
        let counts =
            |&id: &StepId| self.steps[id].role() == Role::Step && self.steps[id].path.is_within(scope);
        !self.index.in_flight.iter().chain(self.index.in_doubt.iter()).any(counts)
    }

    /// Nothing while the rollback of `scope` has to wait; else the newest effect in it that has an undo, if any.
    pub(crate) fn next_to_undo(&self, scope: &str) -> Option<Option<StepId>> {
        let is_within = |id: StepId| self.steps[id].path.is_within(scope);
        let may_go_on = self.is_accounted(scope) && !self.index.undoing.iter().any(|&id| is_within(id));
        may_go_on.then(|| self.index.undoable.iter().map(|&(_, id)| id).rfind(|&id| is_within(id)))
    }

    pub(crate) fn irreversible_in(&self, scope: &str) -> Vec<StepPath> {
        let paths = self.index.irreversible.iter().map(|&id| &self.steps[id].path);
        paths.filter(|path| path.is_within(scope)).cloned().collect()
    }

    /// A step in `scope` whose failure is for a person to look at, so that nothing is undone for another's.
    pub(crate) fn awaiting_person_in(&self, scope: &str) -> Option<StepPath> {
        let awaits = |step: &&Step| {
            let kind = step
                .fault
                .as_ref()
                .map(|fault| fault.kind)
                .filter(|_| matches!(step.phase, Phase::Troubled | Phase::Dropped));
            let is_escalated = kind.is_some() && step.ask.handling.on_failure == OnFailure::Escalate;
            (is_escalated || kind == Some(FaultKind::Halt))
                && step.role() == Role::Step
                && step.path.is_within(scope)
        };
        self.steps.iter().find(awaits).map(|step| step.path.clone())
    }

    /// Whether the rollback of this step's sub-flow undid anything, so that it cannot go on from the step.
    pub(crate) fn undid_subflow(&self, id: StepId) -> Option<StepId> {
        let scope = self.unwinding_for(id)?.as_str();
        let is_given_up =
            |around: &str| matches!(self.closed.get(around), Some(Closure::Redone | Closure::Skipped));
        let is_lost = |other: &Step| {
            other.undone && other.path.is_within(scope) && !other.path.scopes().any(is_given_up)
        };
        self.find(scope).filter(|_| self.steps.iter().any(is_lost))
    }

    /// The sub-flow that is being undone because this step failed.
    pub(crate) fn unwinding_for(&self, id: StepId) -> Option<&StepPath> {
        let scope = self.steps[id].ask.handling.subflow.as_ref();
        scope.filter(|scope| self.closed.get(*scope) == Some(&Closure::Unwinding(id)))
    }

    pub(super) fn leave_subflow(&mut self, path: &StepPath) {
        self.inside.remove(path);
        self.leave_subflows_in(path.as_str());
    }

    /// A step that is reached in `scope` shows that the flow has left every sub-flow below it.
    pub(super) fn leave_subflows_in(&mut self, scope: &str) {
        if self.inside.is_empty() {
            return;
        }
        let first = if scope.is_empty() { String::new() } else { format!("{scope}/") };
        let from = self.inside.range::<str, _>((Bound::Included(first.as_str()), Bound::Unbounded));
        let left: Vec<StepPath> = from.take_while(|path| path.is_within(scope)).cloned().collect();
        for path in left {
            self.inside.remove(&path);
        }
    }

    /// Takes the flow back to a step whose failure it has already seen.
    ///
    /// What the flow did on account of that failure becomes optional, and the branches that it
    /// stopped go on.
    pub(super) fn go_back_to(&mut self, id: StepId) {
        let step = &mut self.steps[id];
        let (path, failed_at) =
            (step.path.clone(), if step.phase == Phase::Failed { step.touched.0 } else { Seq::MAX });
        step.ended_branch = false;
        for step in &mut self.steps {
            step.optional |= step.reached.0 > failed_at && !step.path.runs_beside(&path);
        }
        for scope in path.scopes().chain([path.as_str()]) {
            let Some(around) = self.find(scope) else { continue };
            if self.steps[around].ask.intent == Intent::Subflow {
                self.inside.insert(self.steps[around].path.clone());
            }
            if self.closed.get(scope) == Some(&Closure::BranchFailed) {
                self.closed.remove(scope);
            }
        }
        for other in 0..self.steps.len() {
            let step = &self.steps[other];
            if step.phase == Phase::Dropped
                && !self.start.open
                && self.closure_around(&step.path).is_none()
                && step.role() == Role::Step
            {
                let now = self.updated;
                self.change(other, |step| {
                    step.phase = if step.fault.is_some() { Phase::Troubled } else { Phase::Ready(now) }
                });
            }
        }
    }
}
