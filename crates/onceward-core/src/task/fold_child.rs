//! Applying the events of a step that runs a child task.

use super::fold::{Folded, require};
use super::{Phase, StepId, Task};
use crate::child::build_abandoned_key;
use crate::grant::Spent;
use crate::{ChildStatus, Delegation, Ending, Fault, FaultKind, Intent, TaskId};

/// Stored in `TaskStopped` and compared, so it cannot be reworded.
pub(crate) const STOPPED_BY_PARENT: &str = "its parent task is not going on for now";

#[derive(Clone, Debug)]
pub(crate) struct Child {
    pub task: TaskId,
    pub delegations: Vec<Delegation>,
    pub status: ChildStatus,
}

impl Task {
    pub(crate) fn is_stopped_by_parent(&self) -> bool {
        self.stopped.as_deref() == Some(STOPPED_BY_PARENT)
    }

    /// For a child: the shared key that its parent sets once it will never continue the child.
    pub fn get_abandoned_key(&self) -> Option<String> {
        self.start.parent.as_ref().map(|_| build_abandoned_key(self.id()))
    }

    /// The step that runs a child, if this is one or the undo of one.
    pub(crate) fn child_step(&self, id: StepId) -> Option<StepId> {
        let owner = match self.steps[id].ask.intent {
            Intent::Undo { .. } => self.find(self.steps[id].path.undoes()?)?,
            _ => id,
        };
        matches!(self.steps[owner].ask.intent, Intent::Child { .. }).then_some(owner)
    }

    /// From its start a child counts as an effect with an undo, which is its own rollback.
    pub(super) fn start_child(&mut self, id: StepId, task: &TaskId, delegations: &[Delegation]) -> Folded {
        require(self.child_step(id) == Some(id), "its step runs no child")?;
        for Delegation { from, grant } in delegations {
            let state = self.grants.get_mut(*from).ok_or("its grant was never given")?;
            state.spent = state.spent.plus(Spent {
                uses: grant.uses,
                millionths: grant.budget.as_ref().map_or(0, |budget| budget.millionths),
            });
            require(state.spent.uses <= state.grant.uses, "its child gets more than is left")?;
        }
        self.children.push(task.clone());
        let (seq, child) = (
            self.seq,
            Child { task: task.clone(), delegations: delegations.into(), status: ChildStatus::default() },
        );
        self.change(id, |step| (step.child, step.applied) = (Some(Box::new(child)), Some(seq)));
        Ok(())
    }

    pub(super) fn hear_child(&mut self, id: StepId, status: &ChildStatus) -> Folded {
        let (owner, seq) = (self.child_step(id).ok_or("its step runs no child")?, self.seq);
        let task = self.change(owner, |step| {
            let child = step.child.as_mut().ok_or("its child was never started")?;
            child.status = status.clone();
            Ok::<_, &'static str>(child.task.clone())
        })?;
        let Some(ending) = status.ending else { return Ok(()) };
        let fault = |kind, what: &str| {
            Fault::new(
                kind,
                format!("its child task {task} {what}: {}", status.reason.as_deref().unwrap_or_default()),
            )
        };
        self.change(id, |step| match (id == owner, ending) {
            (false, _) if status.undoable => step.trouble(fault(FaultKind::Halt, "is not wholly undone")),
            (false, _) => (step.phase, step.applied) = (Phase::Done, Some(seq)),
            (true, Ending::Completed) => {
                (step.phase, step.applied, step.output) = (Phase::Done, Some(seq), status.output.clone())
            }
            (true, _) if status.undoable || status.irreversible => {
                step.trouble(fault(FaultKind::Halt, "ended with effects that stand"))
            }
            (true, _) => {
                (step.applied, step.child) = (None, None);
                step.trouble(fault(FaultKind::Rejected, ending.as_str()));
            }
        });
        Ok(())
    }
}
