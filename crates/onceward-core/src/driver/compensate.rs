//! Rule 7: undoing, newest first and one at a time.

use super::{Driver, Errand, Order, Ticket};
use crate::task::{Closure, Phase, StepId};
use crate::{Ask, CaseKind, Event, Intent, Terms};

impl Driver {
    /// Moves the rollback of `scope` on, and says whether nothing in it is left to undo.
    pub(super) fn unwind(&mut self, scope: &str) -> bool {
        let next = self.task.next_to_undo(scope).filter(|_| self.children_are_still(scope));
        let Some(Some(newest)) = next else { return next.is_some() };
        if let (false, Some(terms)) =
            (self.errands.contains_key(&Some(newest)), self.task.steps[newest].terms())
        {
            let action = terms.action.clone();
            self.send(Some(newest), Errand::Delegated, |ticket| Order::Undo(ticket, action));
        }
        false
    }

    pub(super) fn begin_undo(&mut self, ticket: Ticket, terms: Option<Terms>) {
        let (fresh, Some(id)) = (self.redeem(ticket), ticket.step) else { return };
        self.stir_unwinding_around(id);
        let step = &self.task.steps[id];
        let path = step.path.undo();
        let (true, Some(own), None) = (fresh, step.terms(), self.task.find(path.as_str())) else { return };
        // Where today's code has lost the undo, its attempt halts and says so.
        let terms = terms.unwrap_or_else(|| Terms::new(""));
        let terms =
            Terms { action: own.action.clone(), needs_grant: false, undo: false, watch: None, ..terms };
        let ask = Box::new(Ask::from(Intent::Undo { terms: terms.into() }));
        self.record_from_flow(path, Event::StepReached { ask, tentative: false });
    }

    /// Keeps `Compensated` in the same atomic write as whatever showed that the undo was applied.
    pub(super) fn compensate_if_undone(&mut self, undo: StepId) {
        let step = &self.task.steps[undo];
        let target = step.path.undoes().and_then(|path| self.task.find(path));
        if let Some(target) =
            target.filter(|&target| step.phase == Phase::Done && self.task.steps[target].stands())
        {
            self.record(target, Event::Compensated {});
        }
    }

    pub(super) fn unwind_subflow(&mut self, id: StepId) {
        let Some(scope) = self.task.unwinding_for(id).cloned() else { return self.route(id) };
        let (task, within) = (&self.task, scope.as_str());
        let is_barred =
            || !task.irreversible_in(within).is_empty() || task.awaiting_person_in(within).is_some();
        if task.is_accounted(within) && is_barred() {
            // A call that was in flight has halted, or has left something that cannot be undone.
            self.route(id);
        } else if self.unwind(scope.as_str()) {
            let reason =
                format!("{} failed, and nothing of the sub-flow {scope} stands", self.task.steps[id].path);
            self.open_step_case(id, CaseKind::Failure, reason, Vec::new());
        }
    }

    /// Has a sub-flow's rollback looked at again when a step inside it moves.
    pub(super) fn stir_unwinding_around(&mut self, id: StepId) {
        if !self.task.closed.is_empty() {
            let around = self.task.steps[id].path.scopes().filter_map(|scope| self.task.closed.get(scope));
            self.dirty.extend(around.filter_map(|closure| match closure {
                Closure::Unwinding(failed) => Some(*failed),
                _ => None,
            }));
        }
    }
}
