//! What a parent task and its child say to each other.

use serde::{Deserialize, Serialize};

use crate::{Ending, Grant, Json, TaskId};

/// How much of its authority for one action a parent passes on. The child gets no more than the parent has left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// The action.
    pub action: String,
    /// How many uses.
    pub uses: u32,
    /// How much of a budget, in millionths; by default all that is left.
    pub millionths: Option<u64>,
}

/// A part of one of the parent's grants, which the parent has thereby spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    /// The number of the parent's grant.
    pub from: usize,
    /// What the child gets.
    pub grant: Grant,
}

/// What a parent wants of its child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// Go on.
    Run,
    /// Start nothing more, and account for what is in flight.
    Stop,
    /// Undo what can be undone, even after completing.
    Rollback,
    /// End as it stands, since the parent does.
    Abandon,
}

pub(crate) fn build_abandoned_key(child: &TaskId) -> String {
    format!("abandoned/{child}")
}

/// How a child stands once it has come to rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChildStatus {
    /// How it ended, if it has.
    pub ending: Option<Ending>,
    /// Whether it has ended or is stopped, with nothing in flight or still to be settled.
    pub is_still: bool,
    /// Whether an effect stands that has an undo.
    pub undoable: bool,
    /// Whether one stands, or may, that has none.
    pub irreversible: bool,
    /// Its output, unless that is null.
    pub output: Option<Json>,
    /// Why it left its flow.
    pub reason: Option<String>,
}
