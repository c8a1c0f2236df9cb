//! The one gate through which every attempt leaves, and the recording of how it ended.

use super::{Driver, Errand, Invocation, Order, Purpose, Target, Ticket};
use crate::json::unless_null;
use crate::ladder::Role;
use crate::task::{Fate, Phase, StepId};
use crate::{Autonomy, CaseKind, Cause, Event, Fault, FaultKind, Json, Outcome};

/// How far a step has come on its way to an attempt. Each stage's result holds only for the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Start,
    Admitted,
    Watched,
    SharedRead,
}

impl Driver {
    /// Makes the next attempt of a step that is ready, or does what has to come before it.
    pub(super) fn gate(&mut self, id: StepId, stage: Stage) {
        let step = &self.task.steps[id];
        let is_flow_write = step.is_flow_write();
        if is_flow_write && self.task.autonomy < Autonomy::Confirm {
            let reason = format!("autonomy `{}` ends at the first write, {}", self.task.autonomy, step.path);
            return self.leave_flow(Cause::Autonomy, reason, Some(id));
        }
        if self.must_reconcile(id, None)
            || !self.is_claimed(id)
            || (is_flow_write && (self.holds_for_claims(id) || self.holds_behind_doubt(id)))
            || self.is_braked(id)
            || (stage < Stage::Admitted && self.queue(id))
            || (stage < Stage::Watched && is_flow_write && self.read_facts(id))
        {
            return;
        }
        let changes = self.changes(id);
        if !changes.is_empty() {
            return self.ask_to_resume(id, changes);
        }
        if (stage < Stage::SharedRead && self.read_shared(id))
            || self.end_if_abandoned(id)
            || self.yields_to_other_call(id)
            || self.yields_identity(id)
        {
            return;
        }
        let authority = match self.authority(id) {
            Ok(authority) => authority,
            Err(lack) => return self.open_step_case(id, CaseKind::Approval, lack, Vec::new()),
        };
        if self.queue_for_descriptors(id) {
            return;
        }
        // Rule 11: all of this is one atomic write.
        let pool = authority.and_then(|authority| self.pool_after(id, authority));
        authority.into_iter().for_each(|authority| self.record(id, Event::AuthorityConsumed { authority }));
        let step = &self.task.steps[id];
        let attempt = u32::try_from(step.attempts.len() + 1).unwrap_or(u32::MAX);
        let deadline = self.now.plus(step.terms().map_or(0, |terms| terms.longest_ms()));
        self.record(id, Event::ActionAttempted { attempt, key: self.task.key(id), deadline });
        pool.into_iter().for_each(|(key, value)| self.change_shared(id, key, value));
        self.take_turn(id);
        if let Some(note) = self.carriers.remove(&id) {
            self.record(id, Event::AttemptNoted { note });
        }
        match self.beginning.get_mut(&id) {
            Some(is_begun) => *is_begun = true,
            None => self.invoke(id, Purpose::Attempt, Errand::Own),
        }
    }

    pub(super) fn invoke(&mut self, id: StepId, purpose: Purpose, errand: Errand) {
        let step = &self.task.steps[id];
        let (Some(terms), Some(args)) = (step.ask.intent.shared_terms(), &step.args) else { return };
        let (attempt, key) = match step.attempts.last().filter(|_| purpose != Purpose::Watch) {
            Some(last) => (step.attempts.len(), last.key),
            None => (step.attempts.len() + 1, self.task.key(id)),
        };
        let invocation = Invocation {
            purpose,
            target: match step.role() {
                Role::Step => Target::Action,
                Role::Undo => Target::Undo,
                Role::Notice => Target::Notice,
            },
            terms: terms.clone(),
            path: step.path.clone(),
            attempt: u32::try_from(attempt).unwrap_or(u32::MAX),
            key,
            key_is_reused: step.attempts.iter().take(attempt - 1).any(|earlier| earlier.key == key),
            args: args.clone(),
            is_admitted: self.admitted.contains(&id),
            times_out: (self.now.plus(terms.timeout_ms), self.now.plus(terms.longest_ms())),
        };
        self.send(Some(id), errand, |ticket| Order::Invoke(ticket, invocation));
    }

    /// The step and number of the attempt in flight that a ticket was given for.
    pub(super) fn in_flight(&self, ticket: Ticket) -> Option<(StepId, u32)> {
        let id = ticket.step.filter(|&id| self.task.steps[id].phase == Phase::InFlight)?;
        let attempts = &self.task.steps[id].attempts;
        attempts.last().filter(|last| last.seq <= ticket.stamp)?;
        Some((id, u32::try_from(attempts.len()).ok()?))
    }

    pub(super) fn attempted(&mut self, ticket: Ticket, outcome: Outcome) {
        self.redeem(ticket);
        if let Some((id, attempt)) = self.in_flight(ticket) {
            self.end_attempt(id, attempt, outcome);
        }
    }

    pub(super) fn noted(&mut self, ticket: Ticket, note: Json) {
        if let Some((id, _)) = self.in_flight(ticket) {
            self.record(id, Event::AttemptNoted { note });
        }
    }

    pub(super) fn end_attempt(&mut self, id: StepId, attempt: u32, outcome: Outcome) {
        let step = &self.task.steps[id];
        let event = match outcome {
            Outcome::Applied(output) => {
                Event::ActionApplied { attempt, output: unless_null(Some(output)), flaw: None }
            }
            Outcome::Flawed { output: None, .. } if !step.ask.handling.needs_output => {
                Event::ActionApplied { attempt, output: None, flaw: None }
            }
            Outcome::Flawed { output, flaw } if step.is_write() => {
                let flaw = Some(Fault::new(FaultKind::Halt, flaw).error);
                Event::ActionApplied { attempt, output: unless_null(output), flaw }
            }
            Outcome::Flawed { flaw, .. } => {
                Event::ActionRefused { attempt, fault: Fault::new(FaultKind::Halt, flaw) }
            }
            Outcome::Fault(fault) if fault.kind == FaultKind::Unknown => {
                Event::OutcomeUnknown { attempt, fault, ended: self.now }
            }
            Outcome::Fault(fault) => Event::ActionRefused { attempt, fault },
        };
        self.record(id, event);
        if self.task.steps[id].is_doubled() {
            self.stop_for_late_result(id, "it has taken effect more than once");
        }
    }

    /// Rule 6: a result that comes after its attempt was given up. Says whether the attempt exists and has ended.
    pub(super) fn late_result(&mut self, id: StepId, number: u32, outcome: Outcome) -> bool {
        let step = &self.task.steps[id];
        let Some(attempt) = step.attempts.get((number as usize).wrapping_sub(1)) else { return false };
        let applied = match &outcome {
            Outcome::Fault(fault) if fault.kind == FaultKind::Unknown => return true,
            Outcome::Fault(_) => false,
            Outcome::Applied(_) | Outcome::Flawed { .. } => true,
        };
        let is_news = match attempt.fate {
            Fate::InFlight => return false,
            Fate::InDoubt => true,
            Fate::Absent => applied && !(step.is_idempotent() && step.applied.is_some()),
            Fate::Applied => !applied && attempt.ruled,
            Fate::Refused => false,
        };
        let acted_on = attempt.fate != Fate::InDoubt
            && (attempt.ruled || step.is_finished() || self.task.reason.is_some());
        if is_news && step.is_write() {
            self.end_attempt(id, number, outcome);
            if acted_on {
                self.stop_for_late_result(
                    id,
                    if applied { "it did take effect" } else { "it had no effect" },
                );
            }
        }
        true
    }

    fn stop_for_late_result(&mut self, id: StepId, truth: &str) {
        let path = &self.task.steps[id].path;
        self.stop(format!("a late result of {path} contradicts what was decided: {truth}"));
    }
}
