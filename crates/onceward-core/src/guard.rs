//! What ties a model's call to the calls of other tasks.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::text::words;
use crate::{Json, TaskId};

/// Makes a proposed call mind the calls that any task has made of the same tool.
///
/// It waits for one in flight, is held behind one in doubt, and gives way to an identical one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    /// The tool, by a name that is the same in every task which reaches it.
    pub tool: String,
    /// On whose behalf it is called. Calls of two accounts take turns and hold each other, but are never identical.
    pub account: String,
    /// What stands for all that it would leave with, such as an address and credentials. Neither an approval nor a result
    /// carries over to other settings, and a grant serves only those that are a value of its task's context.
    pub settings: String,
    /// Each other tool and account that this one may be under a new name. Their doubts hold it, and a person is asked before it repeats their calls.
    pub formerly: Vec<(String, String)>,
    /// For how long after it was applied an identical call gets its result.
    pub repeat_window_ms: u64,
    /// Why a person has to approve it, whatever its action and the task's grants say.
    pub asks: Option<String>,
}

/// The shared key that identical calls have in common. `args` is their digest.
pub(crate) fn repeat_key(tool: &str, account: &str, args: impl fmt::Display) -> String {
    format!("repeat/{tool}/{account}/{args}")
}

/// The unkeyed digest of `args` in the repeat keys that format 1 stored.
pub(crate) fn digest_as_format_1(args: &Json) -> Uuid {
    Uuid::new_v5(&Uuid::nil(), args.to_format_1_canonical().as_bytes())
}

/// A call of an open task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallRef {
    /// The task.
    pub task: TaskId,
    /// The call's id.
    pub call: String,
}

impl fmt::Display for CallRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call {} of task {}", self.call, self.task)
    }
}

words! {
    /// Why a guarded call gives way to another. All but `busy` are final.
    Yield {
        /// The other is identical, and nobody has been given its end.
        Unheard = "unheard",
        /// The other is identical, and is under way or was just applied.
        Repeat = "repeat",
        /// The other's outcome is unknown.
        Held = "held",
        /// The other is in flight. This one can be begun once that has ended.
        Busy = "busy",
    }
}

impl Yield {
    pub(crate) fn describe(self, other: &CallRef) -> String {
        match self {
            Self::Unheard | Self::Repeat => format!("answered by {other}, which is identical"),
            Self::Held | Self::Busy => format!("held behind {other}"),
        }
    }
}
