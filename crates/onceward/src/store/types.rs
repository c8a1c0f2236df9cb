//! What a store is given and asked.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use onceward_core::{CaseKind, Record, Seq, State, Summary, TaskId, Timestamp};
use serde::{Deserialize, Serialize};

use super::StoreError;

/// One atomic write to a task's log.
#[derive(Clone, Debug)]
pub struct Append {
    /// Whose log grows.
    pub task: TaskId,
    /// The new records, numbered in a row up to the summary's `seq`. With none, only the summary changes.
    pub records: Vec<Record>,
    /// The task after them.
    pub summary: Summary,
    /// Keys, shared by all tasks, that change in the same write. None is named twice.
    pub swaps: Vec<Swap>,
}

impl Append {
    /// The number of the last record that the log must have now.
    ///
    /// # Errors
    /// If the records are not numbered as they should be.
    pub fn after(&self) -> Result<Seq, StoreError> {
        let after = self.summary.seq.checked_sub(self.records.len() as Seq).filter(|_| self.summary.seq > 0);
        let in_a_row = |after: &Seq| (after + 1..).zip(&self.records).all(|(seq, record)| record.seq == seq);
        after.filter(in_a_row).ok_or_else(|| StoreError::Malformed(self.task.clone()))
    }
}

/// A compare-and-set of one shared key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swap {
    /// The key.
    pub key: String,
    /// What it must hold now.
    pub old: Option<String>,
    /// What it holds afterwards.
    pub new: Option<String>,
}

/// The removal of a task's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    /// The task.
    pub task: TaskId,
    /// The number of the last record that its log must have.
    pub seq: Seq,
    /// Whether its id stays taken, so that loading it is [`StoreError::Removed`] and appending to it a conflict.
    pub keep_id: bool,
    /// Shared keys that change in the same write.
    pub swaps: Vec<Swap>,
}

/// What a store holds besides logs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remainder {
    /// Each shared key, with its value.
    pub keys: Vec<(String, String)>,
    /// The ids that stay taken, of logs that were removed.
    pub removed: Vec<TaskId>,
}

/// Which tasks to list. The default is the first hundred.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// Only those that have not ended.
    pub unfinished: bool,
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those of this flow.
    pub flow: Option<String>,
    /// Only those whose last event was before this.
    pub updated_before: Option<Timestamp>,
    /// Only those with an open case.
    pub has_case: bool,
    /// Only those with an open case of this kind.
    pub case: Option<CaseKind>,
    /// Only those whose id sorts after this: the last of the page before.
    pub after: Option<TaskId>,
    /// How many at most.
    pub limit: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            unfinished: false,
            state: None,
            flow: None,
            updated_before: None,
            has_case: false,
            case: None,
            after: None,
            limit: 100,
        }
    }
}

impl Query {
    /// Only the tasks whose last event was longer ago than this, by the system's clock.
    #[must_use]
    pub fn older_than(self, age: Duration) -> Self {
        Self {
            updated_before: Some(SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH).into()),
            ..self
        }
    }

    /// Whether a task with this summary is wanted, the page aside.
    pub fn matches(&self, summary: &Summary) -> bool {
        (!self.unfinished || !summary.ended)
            && (!self.has_case || !summary.cases.is_empty())
            && self.state.is_none_or(|state| summary.state == state)
            && self.flow.as_ref().is_none_or(|flow| summary.flow == *flow)
            && self.updated_before.is_none_or(|before| summary.updated < before)
            && self.case.is_none_or(|kind| summary.cases.contains(&kind))
    }

    /// Whether no task that has ended can match.
    pub fn is_for_unfinished(&self) -> bool {
        let is_passing = matches!(self.state, Some(State::NotStarted | State::InProgress | State::Waiting));
        self.unfinished || self.has_case || self.case.is_some() || is_passing
    }
}

/// A place in the order in which a store took all tasks' events. The default is the start. Keep it as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor(pub [u64; 3]);

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c] = self.0;
        write!(f, "{a}-{b}-{c}")
    }
}

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Option<Vec<u64>> = text.split('-').map(|number| number.parse().ok()).collect();
        numbers
            .and_then(|numbers| numbers.try_into().ok())
            .map(Self)
            .ok_or_else(|| "this is no cursor".into())
    }
}

/// Events in the order in which they were stored, and the place after them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Feed {
    /// Each with its task.
    pub events: Vec<(TaskId, Record)>,
    /// Where to go on. If it is where the feed was asked for, there is nothing more for now.
    pub cursor: Cursor,
}
