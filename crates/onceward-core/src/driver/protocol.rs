//! What passes between a driver and whoever runs it.

use std::sync::Arc;

use smallvec::{Drain, SmallVec};
use smol_str::SmolStr;
use uuid::Uuid;

use crate::ladder::{Failure, Routing};
use crate::task::StepId;
use crate::{
    Ask, CaseId, Cause, Fault, Finding, Json, Outcome, Reading, Record, Seq, StepPath, Terms, Timestamp,
};

/// Goes out with an order and comes back with its result, so that a stale result can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) step: Option<StepId>,
    pub(super) stamp: Seq,
    pub(super) serial: u64,
    pub(super) issued: Timestamp,
}

impl Ticket {
    /// A number for its step, the same for all of that step's tickets.
    pub fn step(&self) -> usize {
        self.step.unwrap_or(usize::MAX)
    }

    /// A number that no other ticket of its driver has.
    pub fn serial(&self) -> u64 {
        self.serial
    }
}

/// The values of shared keys.
#[derive(Debug)]
pub struct SharedRead {
    /// Each key that was asked for, and the identity's, with its value.
    pub values: Vec<(String, Option<String>)>,
    /// The identity's key.
    pub identity: Option<String>,
}

/// What a driver has decided since it was last asked.
#[derive(Debug)]
pub struct Batch<'a> {
    /// To be appended to the log in one atomic write.
    pub records: Drain<'a, Record, 2>,
    /// For the flow, at once. A flow acts only through later batches, so it may run ahead of the log.
    pub cues: Drain<'a, Cue, 1>,
    /// To be carried out once these records, and all before them, are on stable storage (rule 2).
    pub orders: Drain<'a, Order, 1>,
}

/// A [`Batch`] in the making.
#[derive(Debug, Default)]
pub(super) struct Decided {
    pub records: SmallVec<Record, 2>,
    pub cues: SmallVec<Cue, 1>,
    pub orders: SmallVec<Order, 1>,
}

impl Decided {
    pub fn take(&mut self) -> Batch<'_> {
        Batch { records: self.records.drain(..), cues: self.cues.drain(..), orders: self.orders.drain(..) }
    }
}

/// What the task's flow is to do.
#[derive(Debug)]
pub enum Cue {
    /// Run from the start, in place of any earlier run.
    Run(u32),
    /// Stop running.
    Drop,
    /// Take this answer.
    Answer {
        /// The number that the flow gave its request.
        request: u64,
        /// The step's path.
        path: StepPath,
        /// How it ended.
        answer: Answer,
    },
}

/// How a step ended, as its flow sees it. An unknown write is never among these (rule 6).
#[derive(Clone, Debug)]
pub enum Answer {
    /// It is done, with this output unless that is null.
    Done(Option<Json>),
    /// The flow goes on without it.
    Skipped,
    /// It has finally failed, with no effect.
    Failed(Fault),
    /// It did not run, because another branch failed.
    Dropped,
}

/// Work outside the core.
#[derive(Debug)]
pub enum Order {
    /// Run the user's code.
    Invoke(Ticket, Invocation),
    /// Ask the [ladder](crate::ladder::route), and answer with [`Input::Routed`].
    Route(Ticket, Box<Failure>),
    /// Find today's undo for this action, and answer with [`Input::Undo`].
    Undo(Ticket, String),
    /// Tell the host of this case, and answer with [`Input::Announced`].
    Announce(CaseId),
    /// Call [`advance`](super::Driver::advance) at this time.
    Wake(Timestamp),
    /// Wait for this action's limits and for its file descriptors, and answer with [`Input::Admitted`].
    Admit(Ticket, String),
    /// Give up the place, or the wait for one, of the step with this [number](Ticket::step).
    Release(usize),
    /// Lock and read these shared keys, and the key of the identity of this action with these
    /// arguments. Answer with [`Input::SharedRead`].
    ReadShared(Ticket, Vec<String>, Option<(String, Json)>),
    /// Let go of the keys that were locked under this ticket.
    Unlock(Ticket),
    /// Start or tell a child, and answer with [`Input::ChildReported`] once it has come to rest.
    Child(Ticket, Box<super::ChildOrder>),
}

/// Which part of an action to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// The action itself. Answer with [`Input::Attempted`].
    Attempt,
    /// Its check. Answer with [`Input::Checked`].
    Check,
    /// Its watch. Answer with [`Input::Watched`].
    Watch,
    /// Whatever ends the work that a crashed attempt, which left this note, still has running.
    /// Answer with [`Input::CleanedUp`].
    Cleanup(Option<Json>),
}

/// Whose code to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The named action.
    Action,
    /// The named action's undo.
    Undo,
    /// The action that tells someone of a case.
    Notice,
}

/// One run of the user's code.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// Which part of the action.
    pub purpose: Purpose,
    /// Which action.
    pub target: Target,
    /// What the step's action, or its undo, declares.
    pub terms: Arc<Terms>,
    /// The step.
    pub path: StepPath,
    /// The attempt that is made, asked about or cleaned up after; for a watch, the one to come.
    pub attempt: u32,
    /// That attempt's key.
    pub key: Uuid,
    /// Whether an earlier attempt had the same key.
    pub key_is_reused: bool,
    /// Its arguments.
    pub args: Json,
    /// Whether the step holds what an [`Order::Admit`] gave it.
    pub is_admitted: bool,
    /// For an attempt: when it times out, and when it is over at the latest. The log has promised both.
    pub times_out: (Timestamp, Timestamp),
}

/// Something that has come back from outside the core.
#[derive(Debug)]
pub enum Input {
    /// From this run of the flow.
    Flow(u32, FlowInput),
    /// An attempt ended.
    Attempted(Ticket, Outcome),
    /// An attempt's outcome is unknown, and it has not ended until it is cleaned up after.
    GaveUp(Ticket, Fault),
    /// An attempt in flight leaves a note.
    Noted(Ticket, Json),
    /// What a crashed attempt left running has been ended, or could not be.
    CleanedUp(Ticket, Result<(), Fault>),
    /// A check ended.
    Checked(Ticket, Reading<Finding<Json>>),
    /// A watch ended.
    Watched(Ticket, Reading<Json>),
    /// The ladder has chosen.
    Routed(Ticket, Routing),
    /// The terms of the undo, unless today's code has none.
    Undo(Ticket, Option<Box<Terms>>),
    /// The host knows of a case. If the flow has an action that tells someone, these are its terms and arguments.
    Announced(CaseId, Option<Box<(Terms, Json)>>),
    /// The step has its place.
    Admitted(Ticket),
    /// The shared keys are locked and read, or the identity cannot be worked out.
    SharedRead(Ticket, Result<SharedRead, Fault>),
    /// How a child stands, or why it cannot be reached.
    ChildReported(Ticket, Result<crate::ChildStatus, Fault>),
    /// A child has moved by itself.
    ChildMoved,
    /// Routes, checks, undos, announcements and wake-ups may have been lost, and are wanted again.
    OrdersLost,
}

/// What a flow says.
#[derive(Debug)]
pub enum FlowInput {
    /// It has reached a step, and its branch waits for the [`Cue::Answer`].
    Ask {
        /// A number for the answer to bear.
        request: u64,
        /// The sub-flow or branch that it is in.
        scope: StepPath,
        /// The step's name.
        name: SmolStr,
        /// What it asks.
        ask: Box<Ask>,
    },
    /// This sub-flow has returned without an error.
    SubflowEnded(StepPath),
    /// A branch has returned.
    BranchEnded {
        /// Its parallel step.
        parallel: StepPath,
        /// Whether it returned an error of its own.
        failed: bool,
        /// The step that the error came from, if one did.
        origin: Option<StepPath>,
        /// Whether it was the last, so that the flow goes on after the parallel step.
        last: bool,
    },
    /// It has returned this output.
    Returned(Json),
    /// It has returned an error, panicked, or found a recorded result that it cannot read.
    Left {
        /// [`Cause::Failed`], [`Cause::Halted`] or [`Cause::Mismatch`].
        cause: Cause,
        /// Why.
        reason: String,
        /// The step, sub-flow or parallel step that the error came from.
        origin: Option<StepPath>,
    },
}
