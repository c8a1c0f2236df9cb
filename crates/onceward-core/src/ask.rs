//! What a flow asks for when it reaches a step.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::{CaseId, Json, Share, StepPath, Terms};

words! {
    /// Where a step goes once it has finally failed. A halt or an unknown outcome never comes here.
    #[derive(Default)]
    OnFailure {
        /// The flow gets the error. If it does not handle it, the task rolls back where it can.
        #[default]
        Rollback = "rollback",
        /// Nothing is undone, and a person decides.
        Escalate = "escalate",
        /// The flow goes on without the step, which stays listed as failed.
        Skip = "skip",
        /// The sub-flow's own effects are undone, and then a person decides.
        RollbackSubflow = "rollback_subflow",
    }
}

/// What the flow can take from a step other than its success.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handling {
    /// Where a final failure goes.
    pub on_failure: OnFailure,
    /// The sub-flow that [`OnFailure::RollbackSubflow`] unwinds.
    pub subflow: Option<StepPath>,
    /// Whether the flow can go on without the step.
    pub skippable: bool,
    /// Whether anything reads the step's output.
    pub needs_output: bool,
    /// Whether the host makes its attempts itself, and reports how they ended.
    pub external: bool,
}

/// The kinds of step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    /// Calls an action.
    Call {
        /// What the action declares.
        terms: Arc<Terms>,
        /// Its arguments.
        args: Json,
        /// What an approver sees beside them.
        show: Option<Json>,
    },
    /// Undoes the step whose path it bears.
    Undo {
        /// What the undo declares.
        terms: Arc<Terms>,
    },
    /// Tells someone of a case.
    Notice {
        /// What the action declares.
        terms: Arc<Terms>,
        /// The case, as it is handed over.
        args: Json,
        /// The case.
        case: CaseId,
    },
    /// Waits for a person.
    Pause,
    /// Records a milestone.
    Mark,
    /// Waits for a time.
    Sleep {
        /// How long.
        ms: u64,
    },
    /// Waits for the signal of the step's name.
    Signal {
        /// How long at most.
        timeout_ms: Option<u64>,
    },
    /// Records a value that would differ if the flow ran again.
    Value {
        /// The value.
        value: Json,
    },
    /// Fails, as a rejected call would.
    Fail {
        /// Why.
        error: String,
    },
    /// Stops for a person, as a halted call would.
    Halt {
        /// Why.
        error: String,
    },
    /// Enters a sub-flow.
    Subflow,
    /// Starts branches that run at once.
    Parallel {
        /// How many.
        branches: usize,
    },
    /// Runs a child task.
    Child {
        /// Its `action` is the child's flow.
        terms: Arc<Terms>,
        /// The child's input.
        args: Json,
        /// The authority that it is to get.
        shares: Vec<Share>,
    },
    /// Waits for a person, and counts as denied after a timeout.
    TimedPause {
        /// How long its case stays open.
        timeout_ms: u64,
    },
}

impl Intent {
    /// The terms of the action that the step runs, if it runs one.
    pub fn terms(&self) -> Option<&Terms> {
        self.shared_terms().map(Arc::as_ref)
    }

    pub(crate) fn shared_terms(&self) -> Option<&Arc<Terms>> {
        match self {
            Self::Call { terms, .. }
            | Self::Undo { terms }
            | Self::Notice { terms, .. }
            | Self::Child { terms, .. } => Some(terms),
            _ => None,
        }
    }

    /// The word for this kind of step.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Call { .. } => "call",
            Self::Undo { .. } => "undo",
            Self::Notice { .. } => "notice",
            Self::Pause | Self::TimedPause { .. } => "pause",
            Self::Mark => "mark",
            Self::Sleep { .. } => "sleep",
            Self::Signal { .. } => "signal",
            Self::Value { .. } => "value",
            Self::Fail { .. } => "fail",
            Self::Halt { .. } => "halt",
            Self::Subflow => "sub-flow",
            Self::Child { .. } => "child",
            Self::Parallel { .. } => "parallel",
        }
    }

    pub(crate) fn terms_mut(&mut self) -> Option<&mut Terms> {
        match self {
            Self::Call { terms, .. }
            | Self::Undo { terms }
            | Self::Notice { terms, .. }
            | Self::Child { terms, .. } => Some(Arc::make_mut(terms)),
            _ => None,
        }
    }

    /// The arguments that the flow gives a call or a child.
    pub(crate) fn args(&self) -> Option<&Json> {
        if let Self::Call { args, .. } | Self::Child { args, .. } = self { Some(args) } else { None }
    }
}

/// A step as the flow asks for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// What to do.
    pub intent: Intent,
    /// What to do if that fails.
    pub handling: Handling,
    /// Its place in the declared plan, where the flow knows it.
    pub planned: Option<usize>,
}

impl From<Intent> for Ask {
    fn from(intent: Intent) -> Self {
        Self { intent, handling: Handling::default(), planned: None }
    }
}
