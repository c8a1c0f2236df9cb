//! How an action says that it did not simply succeed.

use std::fmt::{self, Display};
use std::time::Duration;

use onceward_core::{Fault, FaultKind, Json, Outcome, millis};
use serde::Serialize;

/// An outcome other than plain success.
///
/// Any error converts into an [`unknown`](Self::unknown) one, so `?` is always safe. Choose another
/// kind only where it is certain that nothing happened.
#[derive(Clone, Debug)]
pub struct ActionError(pub(crate) Outcome);

impl ActionError {
    /// An error of the given kind.
    pub fn new(kind: FaultKind, error: impl Display) -> Self {
        Self(Outcome::Fault(Fault::new(kind, error.to_string())))
    }

    /// Certainly no effect, and it may work later: a refused connection, a rate limit.
    pub fn transient(error: impl Display) -> Self {
        Self::new(FaultKind::Transient, error)
    }

    /// Certainly no effect, and it will not work: a declined card.
    pub fn rejected(error: impl Display) -> Self {
        Self::new(FaultKind::Rejected, error)
    }

    /// No effect, and a person must look: no permission, contradictory data.
    pub fn halt(error: impl Display) -> Self {
        Self::new(FaultKind::Halt, error)
    }

    /// It may or may not have happened: a lost reply, a server error.
    pub fn unknown(error: impl Display) -> Self {
        Self::new(FaultKind::Unknown, error)
    }

    /// It happened, but its output is lost. A person is asked for it if anything reads it.
    pub fn applied_without_output(flaw: impl Display) -> Self {
        Self(Outcome::Flawed { output: None, flaw: flaw.to_string() })
    }

    /// It happened, but its output is not as expected. The write stands, and a person is asked.
    pub fn applied_but(output: &impl Serialize, flaw: impl Display) -> Self {
        Self(match Json::encode(output) {
            Ok(output) => Outcome::Flawed { output: Some(output), flaw: flaw.to_string() },
            // With no output at all, a step whose output nothing reads would count as done.
            Err(error) => Outcome::Flawed {
                output: Some(Json::null()),
                flaw: format!("{flaw}, and its output cannot be kept: {error}"),
            },
        })
    }

    /// Adds the service's own hint of when to try again.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        if let Outcome::Fault(fault) = &mut self.0 {
            fault.retry_after_ms = Some(millis(wait));
        }
        self
    }
}

impl<E: std::error::Error> From<E> for ActionError {
    fn from(error: E) -> Self {
        Self::unknown(error)
    }
}

impl Display for ActionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Outcome::Fault(fault) => write!(f, "{}: {}", fault.kind, fault.error),
            Outcome::Flawed { flaw, .. } => write!(f, "applied, but {flaw}"),
            Outcome::Applied(_) => f.write_str("applied"),
        }
    }
}

/// The outcome of an action's result. An output that cannot be kept does not undo the effect.
pub(crate) fn outcome<O: Serialize>(result: Result<O, ActionError>) -> Outcome {
    match result.map(|output| Json::encode(&output)) {
        Ok(Ok(output)) => Outcome::Applied(output),
        Ok(Err(error)) => {
            Outcome::Flawed { output: None, flaw: format!("its output cannot be kept: {error}") }
        }
        Err(ActionError(outcome)) => outcome,
    }
}
