//! The pure core of Onceward: events, task state, authority, the recovery ladder and reports.
//!
//! Nothing here is async, reads a clock, draws a random number or does I/O. Time is an argument.
//!
//! - A [`Task`] is the fold of its [`Record`]s, and gives a [`Report`].
//! - A [`Driver`](driver::Driver) decides what a task does next: new records, and orders for whoever runs it.
//! - The [`ladder`] picks the route for a failure.
//! - [`export`] writes and reads a log as JSON Lines, and [`debug`] explains, audits, compares and redacts one.

mod ask;
mod case;
mod child;
mod content;
pub mod debug;
pub mod driver;
mod event;
pub mod export;
mod few;
mod grant;
mod guard;
mod json;
pub mod ladder;
mod name;
mod outcome;
mod plan;
mod report;
#[cfg(feature = "schema")]
mod schema;
mod sparse;
mod task;
mod terms;
mod text;
mod time;
mod timeline;

pub use ask::{Ask, Handling, Intent, OnFailure};
pub use case::{Case, CaseId, CaseKind, Change, Decision, Subject, Verdict};
pub use child::{ChildStatus, Delegation, Share, Wish};
pub use content::Content;
pub use event::{Cause, Ending, Event, HostContext, Record, Seq, Start};
pub use grant::{Authority, Autonomy, Budget, Condition, Grant, Pool};
pub use guard::{CallRef, Guard, Yield};
pub use json::{Json, MAX_VALUE_BYTES, Token, TokenKind};
pub use name::{NameError, StepPath, TaskId, check_name};
pub use outcome::{Fault, FaultKind, Finding, Outcome, Reading};
pub use plan::Planned;
pub use report::{
    AttemptView, CaseView, Entry, GrantView, Handover, Next, Place, Report, State, Summary, TaskLine, View,
    Wait,
};
pub use task::{FoldError, Task};
pub use terms::{CheckTerms, Effect, Retry, Terms};
pub use text::{Brief, Plain};
pub use time::{Timestamp, millis};
