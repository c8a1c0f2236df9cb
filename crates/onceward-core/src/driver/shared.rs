//! What tasks have in common: the pools of shared grants, and business identities.
//!
//! A shared key is read just before an attempt, and is changed by a compare-and-set in the same
//! atomic write as that attempt. So of tasks that race for it, one wins and the others read again.

use serde::{Deserialize, Serialize};

use super::attempt::Stage;
use super::guard::{check_latest, check_turn};
use super::{Driver, Errand, Order, SharedRead, Ticket};
use crate::grant::Spent;
use crate::ladder::Role;
use crate::task::{Phase, StepId};
use crate::{Event, Fault, FaultKind, Pool, StepPath, TaskId, Timestamp};

/// How often a step looks again at an identity that another task has in flight.
const LOOK_AGAIN_MS: u64 = 250;

/// What an identity's key holds.
#[derive(PartialEq, Serialize, Deserialize)]
struct Holder {
    task: TaskId,
    step: StepPath,
    applied: bool,
    /// The deadline of its attempt, while one is in flight.
    until: Option<Timestamp>,
}

/// A value that does not decode may record a write, so the step halts instead of taking the key as not set.
fn check_values(read: SharedRead) -> Result<SharedRead, Fault> {
    for (key, value) in &read.values {
        let checked = match (key.split('/').next(), value) {
            (Some("identity"), Some(value)) => serde_json::from_str::<Holder>(value).map(drop),
            (Some("pool"), Some(value)) if value != Pool::REVOKED => {
                serde_json::from_str::<Spent>(value).map(drop)
            }
            (Some("turn"), Some(value)) => check_turn(value),
            (Some("repeat"), Some(value)) => check_latest(value),
            _ => Ok(()),
        };
        checked.map_err(|error| {
            let cause = format!(
                "the shared key `{key}` cannot be decoded, so it is unknown what other tasks have done"
            );
            Fault::new(FaultKind::Halt, format!("{cause}: {error}"))
        })?;
    }
    Ok(read)
}

impl Driver {
    /// Has the shared keys read that the step's next attempt depends on, and says whether there are any.
    pub(super) fn read_shared(&mut self, id: StepId) -> bool {
        let step = &self.task.steps[id];
        let (Some(terms), Some(args), Role::Step) = (step.terms(), &step.args, step.role()) else {
            return false;
        };
        let grants = self
            .task
            .grants
            .iter()
            .filter(|state| state.grant.action == terms.action && self.needs_grant(id));
        let pools = grants.filter_map(|state| Some(Pool::key(&state.grant.pool.as_ref()?.name)));
        let abandoned = self.task.get_abandoned_key().filter(|_| terms.is_write());
        let keys: Vec<String> = pools.chain(self.guard_keys(id)).chain(abandoned).collect();
        let identity = (terms.identity && terms.is_write()).then(|| (terms.action.clone(), args.clone()));
        let has_any = identity.is_some() || !keys.is_empty();
        if has_any {
            self.send(Some(id), Errand::Own, |ticket| Order::ReadShared(ticket, keys, identity));
        }
        has_any
    }

    pub(super) fn shared_read(&mut self, ticket: Ticket, read: Result<SharedRead, Fault>) {
        if let (true, Some(id)) = (self.redeem(ticket), ticket.step) {
            match read.and_then(check_values) {
                Ok(SharedRead { values, identity }) => {
                    // What this task has itself written since it asked is newer than what was read.
                    let is_news = |(key, value): &(String, Option<String>)| {
                        self.changed.get(key).is_none_or(|&after| after < ticket.serial)
                            && self.task.shared.get(key) != value.as_ref()
                    };
                    let values: Vec<_> = values.into_iter().filter(is_news).collect();
                    if !values.is_empty() || identity != self.task.steps[id].identity {
                        self.record(id, Event::SharedRead { values, identity });
                    }
                    self.gate(id, Stage::SharedRead);
                }
                Err(fault) => self.record(id, Event::StepFailed(fault)),
            }
        }
        self.batch.orders.push(Order::Unlock(ticket));
    }

    pub(super) fn change_shared(&mut self, id: StepId, key: String, value: Option<String>) {
        let old = self.task.shared.get(&key).cloned();
        if self.errands.is_empty() {
            self.changed.clear();
        } else {
            self.changed.insert(key.clone(), self.tickets);
        }
        self.record(id, Event::SharedChanged { key, old, value });
    }

    /// The value was checked when it was read from the store, so `None` means that the key is not set.
    fn holder(&self, id: StepId) -> Option<Holder> {
        serde_json::from_str(self.task.shared.get(self.task.steps[id].identity.as_ref()?)?).ok()
    }

    fn is_own(&self, id: StepId, holder: &Holder) -> bool {
        holder.task == *self.task.id() && holder.step == self.task.steps[id].path
    }

    /// Keeps a step from its attempt if another has its identity, and says whether one has.
    pub(super) fn yields_identity(&mut self, id: StepId) -> bool {
        let Some(holder) = self.holder(id).filter(|holder| !self.is_own(id, holder)) else { return false };
        let Holder { task, step, applied, until } = holder;
        let fault = match until {
            _ if applied => Fault::new(
                FaultKind::Rejected,
                format!("the same identity was already applied, by {step} of task {task}"),
            ),
            Some(until) if self.now < until => {
                let again = self.now.plus(LOOK_AGAIN_MS);
                self.not_before.insert(id, again);
                return true;
            }
            _ => Fault::new(
                FaultKind::Halt,
                format!(
                    "the same identity may have been applied, by {step} of task {task}; settle that first"
                ),
            ),
        };
        self.record(id, Event::StepFailed(fault));
        true
    }

    /// A step has its identity for as long as its effect stands, or may.
    pub(super) fn keep_identity(&mut self, id: StepId) {
        let step = &self.task.steps[id];
        let Some(key) = step.identity.clone() else { return };
        let in_flight = step.attempts.last().filter(|_| step.phase == Phase::InFlight);
        let (applied, held) = (step.stands(), self.holder(id));
        let needs_it = applied || in_flight.is_some() || step.in_doubt() || step.is_irreversible();
        let (task, path, until) =
            (self.task.id().clone(), step.path.clone(), in_flight.map(|attempt| attempt.ended));
        let wanted = needs_it.then_some(Holder { task, step: path, applied, until });
        // Only the gate takes an identity, having just read it. One that a late result calls for is left alone.
        let may_change = held.as_ref().map_or(in_flight.is_some(), |holder| self.is_own(id, holder));
        if may_change && wanted != held {
            self.change_shared(id, key, wanted.and_then(|holder| serde_json::to_string(&holder).ok()));
        }
    }
}
