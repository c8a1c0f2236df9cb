//! Steps that wait: for a time, a signal or a person.

use super::Driver;
use crate::sparse::{SparseMap, SparseSet};
use crate::task::{Phase, StepId};
use crate::{CaseKind, Event, Fault, FaultKind, Intent, Timestamp};

/// A task that needs someone counts as settled if its next timer is further off than this.
pub(super) const PATIENCE_MS: u64 = 60_000;

#[derive(Debug, Default)]
pub(super) struct Timers {
    by_time: SparseSet<(Timestamp, StepId)>,
    by_step: SparseMap<StepId, Timestamp>,
    /// The wake-up that has been ordered.
    wake: Option<Timestamp>,
}

impl Timers {
    fn set(&mut self, id: StepId, at: Timestamp) {
        self.clear(id);
        self.by_step.insert(id, at);
        self.by_time.insert((at, id));
    }

    pub fn clear(&mut self, id: StepId) {
        if let Some(at) = self.by_step.remove(&id) {
            self.by_time.remove(&(at, id));
        }
    }

    pub fn iter_steps(&self) -> impl Iterator<Item = StepId> {
        self.by_step.keys().copied()
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<StepId> {
        self.wake = self.wake.filter(|&wake| wake > now);
        self.by_time.iter().take_while(|(at, _)| *at <= now).map(|&(_, id)| id).collect()
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(at, _)| at)
    }

    pub fn new_wake(&mut self) -> Option<Timestamp> {
        let next = self.next().filter(|&at| self.wake.is_none_or(|wake| at < wake))?;
        self.wake = Some(next);
        self.wake
    }

    pub fn forget_wake(&mut self) {
        self.wake = None;
    }
}

impl Driver {
    /// Whether a step's time has come. If so, its lateness is noted; if not, a timer is set.
    pub(super) fn is_due(&mut self, id: StepId, at: Timestamp) -> bool {
        if self.now < at {
            self.timers.set(id, at);
            return false;
        }
        self.notice_idle(at.max(self.task.steps[id].touched.1));
        true
    }

    pub(super) fn wait(&mut self, id: StepId) {
        let step = &self.task.steps[id];
        let ends = step.wait_ends();
        match step.ask.intent {
            Intent::Pause | Intent::TimedPause { .. } => {
                let reason = format!("the flow pauses at {}", step.path);
                self.open_step_case(id, CaseKind::Pause, reason, Vec::new());
            }
            Intent::Signal { .. } => {
                let name = step.path.name();
                let arrived = self.task.signals.get(name).and_then(|queue| queue.front()).map(|&(at, _)| at);
                let timeout =
                    Fault::new(FaultKind::Rejected, format!("the signal {name} did not come in time"));
                match (arrived.filter(|&at| ends.is_none_or(|ends| at <= ends)), ends) {
                    (Some(at), _) => {
                        self.notice_idle(at.max(step.touched.1));
                        self.record(id, Event::StepPassed {});
                    }
                    (None, Some(ends)) if self.is_due(id, ends) => {
                        self.record(id, Event::StepFailed(timeout))
                    }
                    (None, _) => {}
                }
            }
            _ => {
                if self.is_due(id, ends.unwrap_or_default()) {
                    self.record(id, Event::StepPassed {});
                }
            }
        }
    }

    /// Whether the task will go on by itself after a wait that is worth sitting through.
    pub(super) fn waits_for_time(&self) -> bool {
        // Such a step's timer is only its limit.
        let awaits_someone = |id: StepId| {
            let step = &self.task.steps[id];
            step.case.is_some()
                || step.phase == Phase::InFlight
                || matches!(step.ask.intent, Intent::Signal { .. })
        };
        let needs_someone =
            || !self.task.cases.is_empty() || self.task.index.unfinished.iter().any(|&id| awaits_someone(id));
        let next = self.timers.by_time.iter().find(|&&(_, id)| !awaits_someone(id));
        next.is_some_and(|&(at, _)| at <= self.now.plus(PATIENCE_MS) || !needs_someone())
    }
}
