//! What the host allows just now: its limits on actions, and its brakes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempt::Stage;
use super::{Driver, Errand, Order, Ticket};
use crate::ladder::Role;
use crate::task::{Phase, StepId};

/// An emergency stop. No attempt starts under it, undos included; checks and notices go on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Brakes {
    /// Whether it is on for the whole host.
    pub all: bool,
    /// The actions that it is on for.
    pub actions: BTreeSet<String>,
    /// Why the runtime itself braked the whole host, and how to continue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What the host allows.
#[derive(Clone, Debug, Default)]
pub struct Allowance {
    /// Its brakes.
    pub brakes: Brakes,
    /// The actions whose attempts need an [`Order::Admit`].
    pub limited: BTreeSet<String>,
}

impl Driver {
    /// Sets what the host allows.
    pub fn allow(&mut self, allowance: Arc<Allowance>) {
        self.allowance = allowance;
        self.stir();
    }

    pub(super) fn is_braked(&self, id: StepId) -> bool {
        let (step, brakes) = (&self.task.steps[id], &self.allowance.brakes);
        step.role() != Role::Notice
            && step.terms().is_some_and(|terms| brakes.all || brakes.actions.contains(&terms.action))
    }

    /// Whether a step is ready and only the brakes keep it, so that the task has to hear when they come off.
    pub fn waits_for_brakes(&self) -> bool {
        let waits = |&id: &StepId| {
            self.is_braked(id)
                && self.task.steps[id].case.is_none()
                && matches!(self.task.steps[id].phase, Phase::Ready(_))
        };
        self.allowance.brakes != Brakes::default() && self.task.index.unfinished.iter().any(waits)
    }

    /// Queues a step for its action's limits, if it has any. That comes before the attempt is logged,
    /// so the wait takes nothing from its timeout and a crash in it leaves nothing in doubt.
    pub(super) fn queue(&mut self, id: StepId) -> bool {
        let is_limited =
            self.task.steps[id].terms().is_some_and(|terms| self.allowance.limited.contains(&terms.action));
        is_limited && self.request_admission(id)
    }

    /// Sets how many attempts the host has file descriptors for. Any more are queued with [`Order::Admit`].
    pub fn allow_unqueued_attempts(&mut self, count: usize) {
        self.unqueued_attempts = count;
    }

    /// Queues a step that is about to be attempted if no descriptors are free, and returns whether it was queued.
    pub(super) fn queue_for_descriptors(&mut self, id: StepId) -> bool {
        if self.task.steps[id].ask.handling.external || self.admitted.contains(&id) {
            return false;
        }
        let remaining = self.unqueued_attempts.checked_sub(1);
        self.unqueued_attempts = remaining.unwrap_or(0);
        remaining.is_none() && self.request_admission(id)
    }

    fn request_admission(&mut self, id: StepId) -> bool {
        let Some(action) = self.task.steps[id].terms().map(|terms| terms.action.clone()) else {
            return false;
        };
        self.admitted.insert(id);
        self.send(Some(id), Errand::Queued, |ticket| Order::Admit(ticket, action));
        true
    }

    pub(super) fn admitted(&mut self, ticket: Ticket) {
        if let (true, Some(id)) = (self.redeem(ticket), ticket.step) {
            self.gate(id, Stage::Admitted);
        }
    }

    /// Gives up a step's place, in the queue or among those running, once it is not on its way to or in an attempt.
    pub(super) fn release_place(&mut self, id: StepId) {
        if !self.admitted.contains(&id) {
            return;
        }
        if self.errands.get(&Some(id)).is_some_and(|(errand, _)| *errand == Errand::Queued)
            && self.task.hold(id).is_some()
        {
            self.errands.remove(&Some(id));
        }
        if !self.errands.contains_key(&Some(id)) && self.task.steps[id].phase != Phase::InFlight {
            self.admitted.remove(&id);
            self.batch.orders.push(Order::Release(id));
        }
    }
}
