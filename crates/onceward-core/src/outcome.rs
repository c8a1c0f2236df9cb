//! How a call to the world ends.

use serde::{Deserialize, Serialize};

use crate::Json;
use crate::text::{clip, words};

const MAX_ERROR_BYTES: usize = 4096;

words! {
    /// The ways in which an attempt can end other than applied.
    FaultKind {
        /// Certainly no effect; may work later.
        Transient = "transient",
        /// Certainly no effect; will not work.
        Rejected = "rejected",
        /// No effect; a person must look.
        Halt = "halt",
        /// Anything else. For a read it counts as transient.
        Unknown = "unknown",
    }
}

/// What went wrong with a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// What it says about the effect.
    pub kind: FaultKind,
    /// The cause, for people.
    pub error: String,
    /// How long the service asked us to wait.
    pub retry_after_ms: Option<u64>,
}

impl Fault {
    /// A fault with no hint. The text is cut at 4 KiB.
    pub fn new(kind: FaultKind, error: impl AsRef<str>) -> Self {
        Self { kind, error: clip(error.as_ref(), MAX_ERROR_BYTES), retry_after_ms: None }
    }
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// It happened, with this output.
    Applied(Json),
    /// It happened, but its output is lost or is not as expected.
    Flawed {
        /// The output, if there is one.
        output: Option<Json>,
        /// What is wrong with it.
        flaw: String,
    },
    /// It did not happen, or may not have.
    Fault(Fault),
}

/// What a check says of an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding<T> {
    /// It took effect, and this is the step's output.
    Found(T),
    /// The world has no trace of it so far.
    NotFound,
}

/// What came of reading the world, by a check or a watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading<T> {
    /// It answered.
    Answer(T),
    /// It did not.
    NoAnswer(Fault),
}
