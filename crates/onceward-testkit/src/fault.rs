//! What can go wrong, and where.

use std::fmt;

use onceward::Decision;

/// A point in a run. Everything is counted from 1, across crashes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum At {
    /// This attempt of the step with this path. An undo's path is `step[undo]`.
    Attempt(String, u32),
    /// This asking of the step's check.
    Check(String, u32),
    /// This reading of the step's watch.
    Watch(String, u32),
    /// This append to the store.
    Append(u32),
    /// This time that the task needs a person or a signal, under [`Test::play`](crate::Test::play).
    Question(u32),
    /// This [`World::pick`](crate::World::pick), or choice among an action's examples.
    Choice(u32),
}

impl At {
    /// [`At::Attempt`].
    pub fn attempt(step: &str, attempt: u32) -> Self {
        Self::Attempt(step.into(), attempt)
    }

    /// [`At::Check`].
    pub fn check(step: &str, time: u32) -> Self {
        Self::Check(step.into(), time)
    }

    /// [`At::Watch`].
    pub fn watch(step: &str, time: u32) -> Self {
        Self::Watch(step.into(), time)
    }

    pub(crate) fn code(&self) -> String {
        match self {
            Self::Attempt(step, n) => format!("At::attempt({step:?}, {n})"),
            Self::Check(step, n) => format!("At::check({step:?}, {n})"),
            Self::Watch(step, n) => format!("At::watch({step:?}, {n})"),
            other => format!("At::{other:?}"),
        }
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attempt(step, n) => write!(f, "{step}, attempt {n}"),
            Self::Check(step, n) => write!(f, "{step}, check {n}"),
            Self::Watch(step, n) => write!(f, "{step}, watch {n}"),
            Self::Append(n) => write!(f, "append {n}"),
            Self::Question(n) => write!(f, "question {n}"),
            Self::Choice(n) => write!(f, "choice {n}"),
        }
    }
}

/// What happens at a point, in place of what would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A call is refused for now, with no effect.
    Transient,
    /// A call is refused for good.
    Rejected,
    /// A call is refused, and a person must look.
    Halt,
    /// A call never arrives, and times out.
    RequestLost,
    /// A call takes effect, and times out.
    ReplyLost,
    /// A write's connection breaks, and it takes effect just before its check's `settle`, or else 5 seconds on.
    LandsLate,
    /// A call takes effect, and its code then panics.
    Panic,
    /// The host dies before a call's effect or an append, and is back a second later.
    CrashBefore,
    /// The host dies after a call's effect or an append, and is back a second later.
    CrashAfter,
    /// The host dies after an append, and is down for longer than the task's `resume_within`.
    Outage,
    /// An append fails. The host is then restarted.
    WriteFails,
    /// An append is stored, and reports failure. The host is then restarted.
    WriteFailsButIsStored,
    /// From this reading on, a watch gives other facts.
    Drift,
    /// The person answers so.
    Answer(Decision),
    /// The person cancels the task.
    Cancel,
    /// The person never answers, or the signal never comes.
    Silence,
    /// The option with this index is picked rather than the first.
    Pick(usize),
}

impl Fault {
    pub(crate) const OF_READS: &[Self] =
        &[Self::Transient, Self::Rejected, Self::Halt, Self::RequestLost, Self::Panic, Self::CrashAfter];
    pub(crate) const OF_WRITES: &[Self] = &[
        Self::Transient,
        Self::Rejected,
        Self::Halt,
        Self::RequestLost,
        Self::ReplyLost,
        Self::LandsLate,
        Self::Panic,
        Self::CrashBefore,
        Self::CrashAfter,
    ];
    pub(crate) const OF_CHECKS: &[Self] = &[Self::Transient, Self::Halt, Self::CrashAfter];
    pub(crate) const OF_WATCHES: &[Self] = &[Self::Transient, Self::Halt, Self::Drift];
    pub(crate) const OF_APPENDS: &[Self] =
        &[Self::CrashBefore, Self::CrashAfter, Self::Outage, Self::WriteFails, Self::WriteFailsButIsStored];

    pub(crate) fn code(self) -> String {
        match self {
            Self::Answer(decision) => format!("Fault::Answer(Decision::{decision:?})"),
            other => format!("Fault::{other:?}"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Transient => "refused for now",
            Self::Rejected => "rejected",
            Self::Halt => "halts",
            Self::RequestLost => "request lost",
            Self::ReplyLost => "reply lost",
            Self::LandsLate => "lands late",
            Self::Panic => "panics",
            Self::CrashBefore => "crash just before",
            Self::CrashAfter => "crash just after",
            Self::Outage => "long outage just after",
            Self::WriteFails => "the store fails",
            Self::WriteFailsButIsStored => "stored, but reported as failed",
            Self::Drift => "the facts have changed",
            Self::Answer(decision) => return write!(f, "answered `{decision}`"),
            Self::Cancel => "the task is cancelled",
            Self::Silence => "no answer",
            Self::Pick(index) => return write!(f, "option {}", index + 1),
        })
    }
}

/// Faults, with where each strikes.
pub(crate) type Schedule = Vec<(At, Fault)>;
