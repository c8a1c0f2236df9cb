#![doc = include_str!("lib.md")]

mod action;
mod actors;
mod carrier;
mod clock;
mod control;
mod cores;
mod descriptors;
mod error;
mod flow;
mod journal;
mod limit;
mod runtime;
pub mod store;
mod telemetry;
pub mod testing;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use action::{Action, ActionError, Approval, Call, Undo};
pub use clock::{Clock, SystemClock};
pub use descriptors::DescriptorBudget;
pub use error::Error;
pub use flow::{Actions, Context, Flow, FlowError, Step, Subflow};
pub use journal::SecretKey;
pub use limit::Limit;
pub use onceward_core::driver::{Brakes, CallResult, Divergence, Refusal};
pub use onceward_core::{
    AttemptView, Autonomy, Brief, Budget, CallRef, CaseId, CaseKind, CaseView, Change, Condition, Decision,
    Effect, Entry, Event, FaultKind, Finding, Grant, GrantView, Guard, Handover, HostContext, Json,
    MAX_VALUE_BYTES, NameError, Next, OnFailure, Place, Plain, Planned, Pool, Record, Report, Retry, Seq,
    State, StepPath, Summary, TaskId, TaskLine, Terms, Timestamp, Verdict, View, Wait, Yield, check_name,
    debug, export, millis,
};
pub use runtime::{Builder, Events, NewTask, Page, Replayed, Runtime, Standby, Task, replay};

/// What these locks guard is whole between any two statements, so a panic elsewhere leaves it usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
