//! Child tasks: a share of the parent's authority, and stop, cancel and rollback reaching through.
//!
//! The parent says what it wants, and the child answers with how it stands. Both are about state,
//! so either can be said again after a crash.

use super::{Driver, Errand, Order, Pace, Ticket};
use crate::child::build_abandoned_key;
use crate::ladder::Role;
use crate::task::{Child, Course, Hold, Phase, STOPPED_BY_PARENT, StepId};
use crate::{
    Autonomy, Budget, Cause, ChildStatus, Delegation, Event, Fault, Grant, HostContext, Intent, Json, Share,
    TaskId, Wish,
};

/// All that it takes to start a child, or to tell one that exists what is wanted.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ChildOrder {
    /// The child.
    pub task: TaskId,
    /// Its flow.
    pub flow: String,
    /// Its input.
    pub input: Json,
    /// Its share of the parent's grants.
    pub grants: Vec<Grant>,
    /// The actions whose grants have since been taken from the parent.
    pub revoked: Vec<String>,
    /// The parent's autonomy.
    pub autonomy: Autonomy,
    /// The parent's context.
    pub context: HostContext,
    /// What is wanted.
    pub wish: Wish,
}

impl Driver {
    /// Moves a step that runs or undoes a child, and says whether this is one.
    pub(super) fn advance_child(&mut self, id: StepId) -> bool {
        let (step, hold) = (&self.task.steps[id], self.task.hold(id));
        let (Some(owner), Phase::Ready(_)) = (self.task.child_step(id), step.phase) else { return false };
        if self.is_told_to_abandon(id) {
            return true;
        }
        let is_new = self.task.steps[owner].child.is_none() || (owner != id && !self.told.contains_key(&id));
        let wish = match (hold, step.role()) {
            (Some(_), _) => Wish::Stop,
            (None, Role::Undo) => Wish::Rollback,
            (None, _) => Wish::Run,
        };
        if self.task.steps[owner].child.is_none() && hold.is_some() {
            return false;
        }
        if hold == Some(Hold::Dropping) && self.child_is_still(id) {
            self.record_from_flow(step.path.clone(), Event::StepDropped {});
        } else if hold.is_some() || (self.is_claimed(id) && !(is_new && self.child_has_to_wait(id))) {
            if self.task.steps[owner].child.is_none() {
                self.start_child(id);
            }
            self.tell_child(id, owner, wish);
        }
        true
    }

    fn child_has_to_wait(&mut self, id: StepId) -> bool {
        if self.holds_for_claims(id) {
            return true;
        }
        let changes = self.changes(id);
        let has_changed = !changes.is_empty();
        if has_changed {
            self.ask_to_resume(id, changes);
        }
        has_changed
    }

    fn start_child(&mut self, id: StepId) {
        let Intent::Child { shares, .. } = &self.task.steps[id].ask.intent else { return };
        let mut delegations: Vec<Delegation> = Vec::new();
        for Share { action, mut uses, mut millionths } in shares.iter().cloned() {
            for (from, state) in self.task.grants.iter().enumerate() {
                let is_open = !state.revoked
                    && self.now < state.expires
                    && delegations.iter().all(|given| given.from != from);
                let given = uses.min(state.grant.uses.saturating_sub(state.spent.uses));
                if state.grant.action != action || !is_open || given == 0 {
                    continue;
                }
                let budget = state.grant.budget.clone().map(|Budget { field, millionths: total }| Budget {
                    field,
                    millionths: total
                        .saturating_sub(state.spent.millionths)
                        .min(millionths.unwrap_or(u64::MAX)),
                });
                (uses, millionths) = (
                    uses - given,
                    millionths.map(|left| left - budget.as_ref().map_or(0, |budget| budget.millionths)),
                );
                delegations.push(Delegation {
                    from,
                    grant: Grant {
                        uses: given,
                        budget,
                        not_after: Some(state.expires),
                        ..state.grant.clone()
                    },
                });
            }
        }
        let task = self.task.derive("\nchild", " ", self.task.seq + 1).into();
        self.record(id, Event::ChildStarted { child: task, delegations });
    }

    fn tell_child(&mut self, id: StepId, owner: StepId, wish: Wish) {
        let (task, step) = (&self.task, &self.task.steps[owner]);
        let (Some(child), Some(terms), Some(input)) = (&step.child, step.terms(), &step.args) else { return };
        let is_revoked = |given: &&Delegation| task.grants.get(given.from).is_some_and(|state| state.revoked);
        let revoked: Vec<String> =
            child.delegations.iter().filter(is_revoked).map(|given| given.grant.action.clone()).collect();
        if self.told.insert(id, (wish, revoked.len())) == Some((wish, revoked.len())) {
            return;
        }
        let order = ChildOrder {
            task: child.task.clone(),
            flow: terms.action.clone(),
            input: input.clone(),
            grants: child.delegations.iter().map(|given| given.grant.clone()).collect(),
            revoked,
            autonomy: task.autonomy,
            context: task.context.clone().into_iter().filter(|(key, _)| !key.starts_with("flow.")).collect(),
            wish,
        };
        self.send(Some(id), Errand::Own, |ticket| Order::Child(ticket, Box::new(order)));
    }

    pub(super) fn child_reported(&mut self, ticket: Ticket, status: Result<ChildStatus, Fault>) {
        let is_latest = self.errands.get(&ticket.step).is_some_and(|&(_, serial)| serial == ticket.serial);
        self.redeem(ticket);
        let Some(id) =
            ticket.step.filter(|&id| is_latest && matches!(self.task.steps[id].phase, Phase::Ready(_)))
        else {
            return;
        };
        // Once a child is being undone, its news is for the undo.
        if self.child_is_being_undone(id) {
            return;
        }
        let known = self
            .task
            .child_step(id)
            .and_then(|owner| self.task.steps[owner].child.as_ref())
            .map(|child| &child.status);
        match status {
            Ok(status) if status.ending.is_some() || known != Some(&status) => {
                self.record(id, Event::ChildReported(Box::new(status)))
            }
            Ok(_) => self.stir_unwinding_around(id),
            Err(fault) => self.record(id, Event::StepFailed(fault)),
        }
        if !matches!(self.task.steps[id].phase, Phase::Ready(_)) {
            self.told.remove(&id);
        }
    }

    /// A child has news, so each is asked again.
    pub(super) fn child_moved(&mut self) {
        self.dirty.extend(self.told.keys().copied());
        self.told.values_mut().for_each(|(_, revoked)| *revoked = usize::MAX);
    }

    fn child_is_being_undone(&self, id: StepId) -> bool {
        self.task.find(self.task.steps[id].path.undo().as_str()).is_some()
    }

    fn child_is_still(&self, id: StepId) -> bool {
        let is_answered = self.told.get(&id).is_some_and(|(wish, _)| *wish == Wish::Stop)
            && !self.errands.contains_key(&Some(id));
        self.task.steps[id].child.as_ref().is_none_or(|child| is_answered && child.status.is_still)
    }

    /// Whether each child in `scope` has stopped, so that what stands in it is known.
    pub(super) fn children_are_still(&self, scope: &str) -> bool {
        let matters =
            |&&id: &&StepId| self.task.steps[id].path.is_within(scope) && !self.child_is_being_undone(id);
        self.task.index.children.iter().filter(matters).all(|&id| self.child_is_still(id))
    }

    fn is_told_to_abandon(&self, id: StepId) -> bool {
        self.told.get(&id).is_some_and(|(wish, _)| *wish == Wish::Abandon)
    }

    /// Ends each child that has not ended, and returns whether all have answered.
    ///
    /// The order can be lost in a crash, so a child also reads the key that is set here before each write.
    pub(super) fn abandon_children(&mut self) -> bool {
        let mut has_all_answers = true;
        for id in 0..if self.task.children.is_empty() { 0 } else { self.task.steps.len() } {
            let step = &self.task.steps[id];
            let is_running = |child: &&Child| {
                child.status.ending.is_none() || (!step.undone && self.child_is_being_undone(id))
            };
            let Some(child) = step.child.as_deref().filter(is_running) else { continue };
            let key = build_abandoned_key(&child.task);
            if !self.task.shared.contains_key(&key) {
                self.change_shared(id, key, Some(self.task.id().to_string()));
            }
            if self.pace == Pace::Driving {
                self.tell_child(id, id, Wish::Abandon);
            }
            has_all_answers &= self.is_told_to_abandon(id) && !self.errands.contains_key(&Some(id));
        }
        has_all_answers
    }

    /// Ends the task if the shared keys that were just read say that its parent has abandoned it, and returns whether they do.
    pub(super) fn end_if_abandoned(&mut self, id: StepId) -> bool {
        let is_abandoned = self.task.steps[id].is_flow_write()
            && self.task.get_abandoned_key().is_some_and(|key| self.task.shared.contains_key(&key));
        if is_abandoned {
            self.obey(Wish::Abandon);
        }
        is_abandoned
    }

    /// Does what this task's parent wants.
    pub(super) fn obey(&mut self, wish: Wish) {
        let is_held = self.task.is_stopped_by_parent();
        match wish {
            Wish::Stop | Wish::Abandon if self.task.course == Course::Leaving(Cause::Abandoned) => {}
            Wish::Abandon if !self.task.is_finished() => {
                self.leave_flow(Cause::Abandoned, "its parent task has ended without it".into(), None)
            }
            Wish::Stop if self.task.stopped.is_none() && !self.task.is_finished() => {
                self.stop(STOPPED_BY_PARENT.into())
            }
            Wish::Rollback if !self.task.recalled => {
                self.leave_flow(Cause::Recalled, "its parent task is rolling back".into(), None)
            }
            Wish::Run | Wish::Rollback if is_held => self.record_at(None, Event::TaskContinued {}),
            _ => {}
        }
    }

    /// How this task stands, for its parent.
    pub fn child_status(&self) -> ChildStatus {
        let task = &self.task;
        let ending =
            if let Course::Ended(ending) = task.course { task.is_finished().then_some(ending) } else { None };
        let is_stopped = task.stopped.is_some()
            && task.is_accounted("")
            && self.pace == Pace::Driving
            && self.children_are_still("");
        ChildStatus {
            ending,
            is_still: ending.is_some() || is_stopped,
            undoable: !task.index.undoable.is_empty(),
            irreversible: !task.index.irreversible.is_empty() || !task.is_accounted(""),
            output: task.output.clone(),
            reason: task.reason.clone(),
        }
    }
}
