//! How a flow says that it cannot go on.

use std::fmt::{self, Display};

use onceward_core::{Cause, Fault, FaultKind, StepPath};

/// A step that finally failed with no effect, or a flow's own error.
///
/// If the flow returns it, the task rolls back where every effect has an undo, and otherwise asks a
/// person. A write whose outcome is unknown never becomes one of these.
#[derive(Clone, Debug)]
pub struct FlowError {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    /// The step that failed, or else the innermost sub-flow or parallel step that the error came out of.
    pub(crate) origin: Option<StepPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Halt,
    Step(FaultKind),
    Own,
    Dropped,
}

impl FlowError {
    /// An error of the flow's own.
    pub fn new(message: impl Display) -> Self {
        Self { kind: Kind::Own, message: message.to_string(), origin: None }
    }

    /// An error after which nothing is undone until a person has looked.
    pub fn halt(message: impl Display) -> Self {
        Self { kind: Kind::Halt, ..Self::new(message) }
    }

    pub(crate) fn of_step(path: StepPath, fault: &Fault) -> Self {
        Self {
            kind: Kind::Step(fault.kind),
            message: format!("{path} failed: {}", fault.error),
            origin: Some(path),
        }
    }

    pub(crate) fn dropped(path: StepPath) -> Self {
        Self {
            kind: Kind::Dropped,
            message: format!("{path} did not run: another branch failed"),
            origin: Some(path),
        }
    }

    /// The step that failed, if a step did.
    pub fn step(&self) -> Option<&StepPath> {
        self.origin.as_ref().filter(|_| matches!(self.kind, Kind::Step(_)))
    }

    /// Whether a step was rejected or denied, rather than running out of attempts.
    pub fn is_rejection(&self) -> bool {
        self.kind == Kind::Step(FaultKind::Rejected)
    }

    pub(crate) fn within(mut self, scope: &StepPath) -> Self {
        self.origin.get_or_insert_with(|| scope.clone());
        self
    }

    pub(crate) fn cause(&self) -> Cause {
        if self.kind == Kind::Halt { Cause::Halted } else { Cause::Failed }
    }

    /// Of the errors of several branches, the lowest speaks for all.
    pub(crate) fn rank(&self) -> u8 {
        match self.kind {
            Kind::Halt => 0,
            Kind::Step(_) | Kind::Own => 1,
            Kind::Dropped => 2,
        }
    }
}

impl<E: std::error::Error> From<E> for FlowError {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

impl Display for FlowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
