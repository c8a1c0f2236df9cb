//! Rules 5 and 6: what follows an attempt that failed, crashed or is in doubt.

use super::resume::changed_facts;
use super::{Driver, EarlierHost, Errand, Order, Purpose, Ticket};
use crate::ladder::{Doubt, Failure, Route, Routing, Situation, StepFailure};
use crate::task::{Attempt, Course, Hold, Phase, StepId};
use crate::{Cause, Event, Fault, FaultKind, Finding, Json, Reading, Timestamp};

impl Driver {
    /// An attempt that is in flight in the log, and not here, has lost its host or was given up.
    pub(super) fn clean_up(&mut self, id: StepId) {
        let step = &self.task.steps[id];
        let note = step.attempts.last().and_then(|attempt| attempt.note.clone());
        if !self.given_up.contains_key(&id) {
            self.notice_idle(step.touched.1);
        }
        self.invoke(id, Purpose::Cleanup(note), Errand::Own);
    }

    pub(super) fn gave_up(&mut self, ticket: Ticket, fault: Fault) {
        self.redeem(ticket);
        if let Some((id, _)) = self.in_flight(ticket) {
            self.given_up.insert(id, fault);
        }
    }

    pub(super) fn cleaned_up(&mut self, ticket: Ticket, result: Result<(), Fault>) {
        self.redeem(ticket);
        let Some((id, attempt)) = self.in_flight(ticket) else { return };
        let deadline = self.task.steps[id].attempts.last().map_or(self.now, |attempt| attempt.ended);
        let given_up = self.given_up.remove(&id);
        let mut ended = if given_up.is_some() || self.earlier_host == EarlierHost::Gone {
            self.now
        } else {
            deadline.max(self.now)
        };
        let mut fault =
            given_up.unwrap_or_else(|| Fault::new(FaultKind::Unknown, "the host stopped during the attempt"));
        if let Err(cleanup) = result {
            (ended, fault.error) =
                (Timestamp::MAX, format!("{}, and its work may go on: {}", fault.error, cleanup.error));
        }
        self.record(id, Event::OutcomeUnknown { attempt, fault, ended });
    }

    /// Whether a step's doubt bars it from the gate. Only its key, or a person, lets it through.
    pub(super) fn must_reconcile(&self, id: StepId, hold: Option<Hold>) -> bool {
        let step = &self.task.steps[id];
        step.in_doubt()
            && match step.phase {
                Phase::Ready(from) => {
                    !step.licensed && !self.key_absorbs_repeat(id, from.max(self.now), hold)
                }
                _ => true,
            }
    }

    /// Until when a frozen host may still send an earlier attempt. A repeat that its key does not absorb waits that out.
    pub(super) fn find_last_deadline(&self, id: StepId) -> Timestamp {
        let step = &self.task.steps[id];
        let is_ruled_on = |attempt: &&Attempt| attempt.ruled || step.licensed;
        let deadlines = step.iter_unconfirmed_attempts().filter(is_ruled_on).map(|attempt| attempt.ended);
        deadlines.filter(|&deadline| deadline < Timestamp::MAX).max().unwrap_or_default()
    }

    fn key_absorbs_repeat(&self, id: StepId, at: Timestamp, hold: Option<Hold>) -> bool {
        let step = &self.task.steps[id];
        let (Some(terms), Some(last)) = (step.terms(), step.attempts.last()) else { return false };
        let first = step.attempts.iter().find(|attempt| attempt.key == last.key).unwrap_or(last);
        // The action's own success may be what changed the facts, so its check comes first.
        let check_first = terms.check.is_some() && !step.checked && changed_facts(step).is_some();
        step.is_idempotent()
            && !first.is_age_unknown
            && at.plus(terms.longest_ms()) <= first.started.plus(terms.key_ttl_ms)
            && step.doubts().all(|doubt| doubt.context_epoch == self.task.context_epoch)
            && !check_first
            && !matches!(hold, Some(Hold::Closing | Hold::Dropping))
    }

    pub(super) fn reconcile(&mut self, id: StepId) {
        if matches!(self.task.course, Course::Ended(_) | Course::Leaving(Cause::Abandoned)) {
            return;
        }
        let Phase::Checking(at) = self.task.steps[id].phase else { return self.route(id) };
        let changes = self.context_changes();
        if !changes.is_empty() {
            // A decision also ends a gap, so the person is shown that too.
            self.ask_to_resume(id, self.idle_change().into_iter().chain(changes).collect());
        } else if self.is_due(id, at) {
            self.invoke(id, Purpose::Check, Errand::Delegated);
        }
    }

    pub(super) fn checked(&mut self, ticket: Ticket, finding: Reading<Finding<Json>>) {
        let (true, Some(id)) = (self.redeem(ticket), ticket.step) else { return };
        if let Phase::Checking(_) = self.task.steps[id].phase {
            self.record(id, Event::CheckAnswered { asked: ticket.issued, finding });
        }
    }

    /// Hands a step's failure, with its flow context, to the ladder.
    pub(super) fn route(&mut self, id: StepId) {
        self.notice_idle(self.task.steps[id].touched.1.max(self.task.steps[id].planned_until()));
        let step = &self.task.steps[id];
        let fault = step
            .fault
            .as_deref()
            .cloned()
            .unwrap_or_else(|| Fault::new(FaultKind::Unknown, "no outcome is recorded"));
        let retry = step.terms().map(|terms| terms.retry);
        let backoff_ms = retry.map_or(0, |retry| retry.delay_ms(step.attempts_spent(), self.task.noise()));
        let delay_ms = fault.retry_after_ms.unwrap_or(backoff_ms);
        let doubt = step.in_doubt().then(|| Doubt {
            key_absorbs_repeat: self.key_absorbs_repeat(id, self.now.plus(delay_ms), self.task.hold(id)),
            check: self.next_check(id),
        });
        let handling = &step.ask.handling;
        let scope = handling.subflow.as_ref();
        let situation = Situation::Step(StepFailure {
            now: self.now,
            fault,
            doubt,
            attempts: step.attempts_spent(),
            max_attempts: retry.map_or(0, |retry| retry.attempts),
            delay_ms,
            resume_within_ms: self.task.start.resume_within_ms,
            on_failure: handling.on_failure,
            skippable: handling.skippable,
            role: step.role(),
            halted: scope.and_then(|scope| self.task.awaiting_person_in(scope.as_str())),
            irreversible: scope.map(|scope| self.task.irreversible_in(scope.as_str())).unwrap_or_default(),
        });
        let failure = Failure { step: Some(step.path.clone()), situation };
        self.send(Some(id), Errand::Delegated, |ticket| Order::Route(ticket, Box::new(failure)));
    }

    fn next_check(&self, id: StepId) -> Result<Timestamp, &'static str> {
        let step = &self.task.steps[id];
        let check = step.terms().and_then(|terms| terms.check).ok_or("it has no check")?;
        match (step.check_spent, step.checked, step.unanswered) {
            (Some(why), ..) => Err(why),
            (None, false, _) => Ok(self.now),
            (None, true, 0) => Ok(step.settled_at()),
            (None, true, failures) => Ok(self.now.plus(check.retry.delay_ms(failures, self.task.noise()))),
        }
    }

    pub(super) fn routed(&mut self, ticket: Ticket, routing: Routing) {
        if !self.redeem(ticket) {
            return;
        }
        let Some(id) = ticket.step else { return self.task_routed(routing) };
        let (route, grounds) = (routing.route, routing.reason.clone());
        self.record(id, Event::FailureRouted(routing));
        if let Route::Escalate(kind) = route {
            self.open_step_case(id, kind, format!("{}: {grounds}", self.task.steps[id].path), Vec::new());
        }
    }
}
