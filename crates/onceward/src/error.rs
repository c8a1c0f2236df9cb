//! Why the runtime did not do what it was asked.

use onceward_core::driver::Refusal;
use onceward_core::{CaseId, FoldError, NameError, TaskId};

use crate::store::StoreError;

/// Why the runtime did not do what it was asked. A task that fails is no error: its report says so.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The command does not fit the task as it is now. Nothing was changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A name cannot be used.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The store has no such task.
    #[error("there is no task {0}")]
    NoSuchTask(TaskId),
    /// The store has no such case.
    #[error("there is no case {0}")]
    NoSuchCase(CaseId),
    /// A grant names an action that the flow does not have.
    #[error("the flow {flow} has no action `{action}`; it has {known}")]
    NoSuchAction {
        /// The flow.
        flow: String,
        /// The name given.
        action: String,
        /// The names that it has.
        known: String,
    },
    /// A task of this id was started differently.
    #[error("task {task} exists with another {what}; use a new id for a new task")]
    Exists {
        /// The id.
        task: TaskId,
        /// `flow` or `input`.
        what: &'static str,
    },
    /// The runtime has not been given the code of the task's flow.
    #[error("this program does not have the flow {0}")]
    NoCode(String),
    /// A flow is wrongly declared, or cannot be loaded or run here.
    #[error("{0}")]
    Flow(String),
    /// An input, an output, arguments or a signal's data cannot be used.
    #[error("bad {what}: {problem}")]
    Value {
        /// Which.
        what: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A log does not fold.
    #[error("the log is damaged: {0}")]
    Log(#[from] FoldError),
    /// A stored value cannot be unpacked, or a secret cannot be sealed or unsealed.
    #[error("event {seq}: {problem}")]
    Packed {
        /// Its event.
        seq: onceward_core::Seq,
        /// Why not.
        problem: String,
    },
    /// A new definition does not ask for what the task has done.
    #[error(transparent)]
    Diverges(Box<onceward_core::driver::Divergence>),
    /// The process that held the store has left, or has died.
    #[error("the process that held the store has gone; the task's report shows whether this took effect")]
    Gone,
    /// The process that holds the store refused.
    #[error("{0}")]
    Holder(String),
    /// The task's actor died before it answered.
    #[error("task {0} was interrupted; its report shows whether this took effect")]
    Interrupted(TaskId),
    /// The runtime could not be started.
    #[error("the runtime cannot start: {0}")]
    Start(String),
    /// The runtime has been shut down.
    #[error("the runtime has been shut down")]
    Closed,
}

impl Error {
    /// Whether the request may or may not have been taken, and is worth sending again to the [runtime of the moment](crate::Standby).
    pub fn is_passing(&self) -> bool {
        matches!(
            self,
            Self::Gone
                | Self::Interrupted(_)
                | Self::Store(StoreError::Closed | StoreError::Deposed | StoreError::InUse(_))
        )
    }

    pub(crate) fn value<E: ToString>(what: &'static str) -> impl Fn(E) -> Self {
        move |problem| Self::Value { what, problem: problem.to_string() }
    }
}
