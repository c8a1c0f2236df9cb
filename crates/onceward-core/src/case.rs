//! Questions for people, and their answers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::words;
use crate::time::span;
use crate::{Brief, HostContext, Json, Plain, Timestamp};

/// A case's id.
pub type CaseId = uuid::Uuid;

words! {
    /// Why a person is asked.
    CaseKind {
        /// A step needs authority that it does not have.
        Approval = "approval",
        /// The flow asked to wait for a person.
        Pause = "pause",
        /// Time, the context or a watched fact has changed.
        Resume = "resume",
        /// A write may or may not have happened.
        UnknownOutcome = "unknown_outcome",
        /// A step or the flow failed, and the task was left as it stands.
        Failure = "failure",
        /// A rollback stopped at an undo.
        UndoFailed = "undo_failed",
        /// The task was stopped.
        Stopped = "stopped",
        /// The flow's code no longer fits the task's log.
        Mismatch = "mismatch",
    }
}

words! {
    /// What a person can answer. Each case lists the ones that it offers.
    Decision {
        /// Go on.
        Approve = "approve",
        /// Do not; counts as a rejection.
        Deny = "deny",
        /// The effect is there.
        Applied = "applied",
        /// The effect is not there; counts as a rejection.
        NotApplied = "not-applied",
        /// Ask the check again.
        Recheck = "recheck",
        /// Try again.
        Retry = "retry",
        /// Go on without the step.
        Skip = "skip",
        /// Undo what can be undone.
        Rollback = "rollback",
        /// End the task as it stands.
        Abandon = "abandon",
    }
}

/// What a case holds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// One step; other branches go on.
    Step,
    /// The whole task, whose flow has failed or does not fit.
    Task,
    /// The whole task, which was stopped.
    Stop,
}

/// Something that is no longer as it was when the task was allowed to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The task lay idle for longer than it may.
    Idle {
        /// Since when.
        since: Timestamp,
        /// For how long.
        ms: u64,
    },
    /// A value of the host's context differs.
    Context {
        /// Which.
        key: String,
        /// What it was.
        was: Option<String>,
        /// What it is.
        now: Option<String>,
    },
    /// The watched facts differ.
    Facts {
        /// What they were, if they were ever read.
        was: Option<Json>,
        /// What they are.
        now: Json,
    },
    /// The watched facts cannot be read.
    Unreadable {
        /// Why.
        error: String,
    },
    /// The clock went back, so it is unknown for how long the task lay idle.
    ClockRewound {
        /// By how much, at least.
        ms: u64,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Idle { since, ms } => write!(f, "the task lay idle for {} from {since}", span(*ms)),
            Self::Context { key, was, now } => {
                let [was, now] = [was, now].map(|value| Plain(value.as_deref().unwrap_or("not set")));
                write!(f, "{} was {was} and is now {now}", Plain(key))
            }
            Self::Facts { was, now } => {
                let was = was.as_ref().map_or("not known", Json::as_str);
                write!(f, "the watched facts were {} and are now {}", Plain(was), Plain(now.as_str()))
            }
            Self::ClockRewound { ms } => {
                write!(f, "the clock went back by at least {}, so the task may have lain idle", span(*ms))
            }
            Self::Unreadable { error } => write!(f, "the watched facts cannot be read: {}", Brief(error)),
        }
    }
}

/// A question for a person, as the log keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Its id.
    pub id: CaseId,
    /// Why it is asked.
    pub kind: CaseKind,
    /// What it holds up.
    pub subject: Subject,
    /// The question, in a sentence.
    pub reason: String,
    /// For a `resume` case, what changed.
    pub changes: Vec<Change>,
    /// The answers on offer.
    pub decisions: Vec<Decision>,
}

impl Case {
    /// Rule 13: approving makes what was shown, and no more, the new baseline.
    pub(crate) fn accept_context(&self, baseline: &mut HostContext) {
        for change in &self.changes {
            if let Change::Context { key, now, .. } = change {
                match now {
                    Some(now) => baseline.insert(key.clone(), now.clone()),
                    None => baseline.remove(key),
                };
            }
        }
    }
}

/// A person's decision, with what goes with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Verdict {
    /// The answer.
    pub decision: Decision,
    /// Who gave it.
    pub by: String,
    /// Why.
    pub note: Option<String>,
    /// With `applied`: the step's output.
    pub output: Option<Json>,
    /// With `approve`, or `retry` of a failure: the arguments to use in place of those shown.
    pub args: Option<Json>,
}

impl From<Decision> for Verdict {
    fn from(decision: Decision) -> Self {
        Self { decision, by: "operator".into(), note: None, output: None, args: None }
    }
}

impl Decision {
    /// What this decision does to a case of this kind, in a sentence for the person who is to make it.
    pub fn effect(self, kind: CaseKind) -> &'static str {
        match (self, kind) {
            (Self::Approve, CaseKind::Approval) => {
                "Makes one attempt of this step, with exactly these arguments."
            }
            (Self::Approve, CaseKind::Resume) => {
                "Accepts what has changed, and goes on with one attempt of this step."
            }
            (Self::Approve, _) => "Lets the task go on. It grants nothing.",
            (Self::Deny, _) => "Fails this step with no effect. The task may then roll back.",
            (Self::Applied, CaseKind::UndoFailed) => "You have undone it yourself. The rollback goes on.",
            (Self::Applied, _) => "You know that it has taken effect. Nothing is sent, and the task goes on.",
            (Self::NotApplied, _) => {
                "You know that it had no effect. The step fails, and the task may roll back."
            }
            (Self::Recheck, _) => "Asks the action's check again. Nothing is sent again.",
            (Self::Retry, CaseKind::UnknownOutcome) => {
                "Sends it again. If the first attempt did take effect, it happens twice."
            }
            (Self::Retry, CaseKind::Mismatch) => {
                "Runs the flow against its log again, once the old code is back."
            }
            (Self::Retry, _) => "Tries again from here, with a new budget of attempts.",
            (Self::Skip, _) => "Goes on without this step, which stays listed as failed.",
            (Self::Rollback, _) => "Undoes what can be undone, newest first, and ends the task.",
            (Self::Abandon, _) => "Ends the task as it stands. Nothing is undone.",
        }
    }

    /// This decision, made by the person named.
    pub fn by(self, name: impl Into<String>) -> Verdict {
        Verdict { by: name.into(), ..self.into() }
    }
}

impl Verdict {
    /// Adds a reason.
    pub fn note(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// Supplies the output of a step that was applied.
    pub fn output(self, output: impl Into<Json>) -> Self {
        Self { output: Some(output.into()), ..self }
    }

    /// Replaces the step's arguments, whole.
    pub fn args(self, args: impl Into<Json>) -> Self {
        Self { args: Some(args.into()), ..self }
    }
}
