//! Holding a logged event against the rules that the driver keeps.

use super::Driver;
use crate::ladder::{Role, Route};
use crate::task::{Closure, Course, Phase, StepId};
use crate::{Authority, Autonomy, Cause, Ending, Event, FaultKind, FoldError, Intent, Record};

/// A rule's number, and how it is broken.
pub(crate) type Objection = (u8, String);

fn object<T>(rule: u8, problem: impl Into<String>) -> Result<T, Objection> {
    Err((rule, problem.into()))
}

impl Driver {
    /// Applies a record that some other driver made.
    pub(crate) fn follow(&mut self, record: &Record) -> Result<(), FoldError> {
        self.task.apply(record)
    }

    /// Whether the rules allow `record` as the task's next event, with `next` after it.
    pub(crate) fn allows(&mut self, record: &Record, next: Option<&Record>) -> Result<(), Objection> {
        self.now = record.at;
        let task = &self.task;
        let id = record.step.as_ref().and_then(|path| task.find(path.as_str()));
        match (&record.event, id) {
            (Event::AuthorityConsumed { authority }, Some(id)) => {
                let is_used = next.is_some_and(|next| {
                    next.step == record.step && matches!(next.event, Event::ActionAttempted { .. })
                });
                self.allows_consuming(id, *authority)?;
                if is_used { Ok(()) } else { object(11, "its attempt does not follow at once") }
            }
            (Event::ActionAttempted { key, .. }, Some(id)) if *key != task.key(id) => {
                object(4, "this is not the step's key")
            }
            (Event::ActionAttempted { .. }, Some(id)) => self.allows_attempt(id),
            (Event::FailureRouted(routing), _) if routing.whole_task && routing.route == Route::Rollback => {
                let is_asked_for = matches!(task.course, Course::Leaving(Cause::Rollback | Cause::Recalled));
                match task.course {
                    _ if !task.is_accounted("") => {
                        object(7, "a rollback begins while an outcome is unknown or in flight")
                    }
                    Course::Leaving(Cause::Halted | Cause::Mismatch) => {
                        object(8, "a halt is rolled back unasked")
                    }
                    _ if !is_asked_for && !task.index.irreversible.is_empty() => {
                        object(8, "an effect that stands has no undo")
                    }
                    _ => Ok(()),
                }
            }
            (Event::FailureRouted(routing), Some(id)) if !routing.whole_task => {
                self.allows_route(id, routing.route)
            }
            (Event::StepReached { ask, .. }, _) if matches!(ask.intent, Intent::Undo { .. }) => {
                let target = record.step.as_ref().and_then(|path| task.find(path.undoes()?));
                target.map_or(Ok(()), |target| self.allows_undo(target))
            }
            (Event::Compensated {}, Some(id)) => {
                let undo = task.find(task.steps[id].path.undo().as_str());
                if undo.is_some_and(|undo| task.steps[undo].phase == Phase::Done) {
                    Ok(())
                } else {
                    object(7, "its undo was not applied")
                }
            }
            (Event::CaseDecided { case, .. }, _) if !task.cases.contains_key(case) => {
                object(14, "its case is not open")
            }
            (Event::TaskEnded { ending: Ending::Completed, .. }, _)
                if task.course != Course::Forward || !task.is_accounted("") =>
            {
                object(16, "the task is said to have completed while it is off its path")
            }
            _ => Ok(()),
        }
    }

    fn allows_consuming(&self, id: StepId, authority: Authority) -> Result<(), Objection> {
        match self.authority(id) {
            Ok(Some(due)) if due == authority => Ok(()),
            Ok(_) => object(11, "this is not the authority that the attempt needs"),
            Err(lack) => object(10, lack),
        }
    }

    fn allows_attempt(&self, id: StepId) -> Result<(), Objection> {
        let (step, hold) = (&self.task.steps[id], self.task.hold(id));
        if self.must_reconcile(id, hold) {
            return object(6, "an earlier attempt is in doubt");
        }
        if let Some(change) = self.changes(id).first() {
            return object(13, format!("nobody was asked, although {change}"));
        }
        match (self.authority(id), step.phase) {
            _ if hold.is_some() => object(15, "the task is stopped, or is on its way back"),
            _ if step.is_flow_write() && self.task.autonomy < Autonomy::Confirm => {
                object(12, "its autonomy allows no write")
            }
            (Err(lack), _) => object(10, lack),
            (Ok(Some(_)), _) => object(11, "it consumes no authority"),
            (_, Phase::Ready(from)) if self.now < from => object(5, "it comes before its backoff has passed"),
            (_, Phase::Ready(_)) => Ok(()),
            _ => object(5, "no rule and no person called for another attempt"),
        }
    }

    fn allows_route(&self, id: StepId, route: Route) -> Result<(), Objection> {
        let step = &self.task.steps[id];
        let kind = step.fault.as_ref().map(|fault| fault.kind);
        let is_spent = step.terms().is_none_or(|terms| step.attempts_spent() >= terms.retry.attempts);
        match route {
            Route::Retry(_) if step.in_doubt() && !step.is_idempotent() => {
                object(6, "a write in doubt is to be repeated")
            }
            Route::Retry(_) if matches!(kind, Some(FaultKind::Rejected | FaultKind::Halt)) => {
                object(5, "the retry is not technical")
            }
            Route::Retry(_) if is_spent => object(5, "its attempts are used up"),
            _ if step.role() == Role::Notice => Ok(()),
            Route::Fail | Route::Skip | Route::RollbackSubflow if step.in_doubt() => {
                object(6, "a write in doubt counts as failed")
            }
            Route::Fail | Route::Skip | Route::RollbackSubflow if kind == Some(FaultKind::Halt) => {
                object(8, "a halt is not escalated")
            }
            _ => Ok(()),
        }
    }

    fn allows_undo(&self, target: StepId) -> Result<(), Objection> {
        let task = &self.task;
        let unwinding = |scope: &&str| matches!(task.closed.get(*scope), Some(Closure::Unwinding(_)));
        let whole = (task.course == Course::Unwinding).then_some("");
        let mut scopes =
            whole.into_iter().chain(task.steps[target].path.scopes().filter(unwinding)).peekable();
        if scopes.peek().is_none() {
            return object(7, "nothing is being rolled back");
        }
        if scopes.any(|scope| task.next_to_undo(scope) == Some(Some(target))) {
            return Ok(());
        }
        object(7, "this is not the newest effect, or other calls are not accounted for")
    }
}
