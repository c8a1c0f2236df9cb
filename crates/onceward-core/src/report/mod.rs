//! Rule 16: what is done, undone, failed, unknown and not run, and what can happen next.

mod build;
mod not_run;
mod summary;
mod text;

use serde::Serialize;
use smol_str::SmolStr;
use uuid::Uuid;

pub use self::summary::{Summary, TaskLine};
use crate::text::words;
use crate::{
    Autonomy, CaseId, CaseKind, Change, Decision, HostContext, Json, Seq, StepPath, TaskId, Timestamp,
};

/// How many entries of each list a handover has.
const HANDED_OVER: usize = 50;

words! {
    /// Where a task stands.
    State {
        /// Recorded, and no step reached.
        NotStarted = "not_started",
        /// Under way.
        InProgress = "in_progress",
        /// Waits for a person, a signal or a time.
        Waiting = "waiting",
        /// Off its planned path, with an effect that stands or may stand.
        PartiallyCompleted = "partially_completed",
        /// Its flow ran to the end.
        Completed = "completed",
        /// Could not go on, and nothing stands.
        Failed = "failed",
        /// Was called off, and nothing stands.
        Cancelled = "cancelled",
    }
}

/// From where a task is looked at, which decides what an attempt with no outcome means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub enum View {
    /// From the host that drives it: the attempt is running.
    Live,
    /// From its log, with no host driving it: the attempt's host died, and its outcome is unknown.
    Stored,
    /// From the middle of its log: the attempt was running, and its outcome was not known yet.
    Past,
}

/// Which step something is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Place {
    /// The step's name.
    pub step: SmolStr,
    /// Its full path.
    pub path: SmolStr,
    /// The innermost sub-flow around it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subflow: Option<SmolStr>,
    /// Whether this is about the step's undo.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undo: bool,
}

impl From<&StepPath> for Place {
    fn from(path: &StepPath) -> Self {
        let (step, subflow) = (path.name().into(), path.subflow().map(SmolStr::new));
        Self { step, path: path.as_str().into(), subflow, undo: path.undoes().is_some() }
    }
}

/// One attempt of a step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AttemptView {
    /// When it left.
    pub at: Timestamp,
    /// Its idempotency key.
    pub key: Uuid,
    /// `applied`, `transient`, `rejected`, `halt`, `unknown`, `not_applied` (was unknown) or `in_flight`.
    pub outcome: &'static str,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One step in a report.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Entry {
    /// Which.
    #[serde(flatten)]
    pub place: Place,
    /// Whether it changes the world.
    pub write: bool,
    /// The action that it calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<SmolStr>,
    /// Who does it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Its arguments. Outside cases and `to_do`, values over 4 KiB are left to the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Json>,
    /// Its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Json>,
    /// When it was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// When it last moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated: Option<Timestamp>,
    /// How many attempts were made.
    pub attempts: usize,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The child task that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<TaskId>,
    /// Whether the flow went on without it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

/// An open case.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CaseView {
    /// What a decision names.
    pub id: CaseId,
    /// Why a person is asked.
    pub kind: CaseKind,
    /// Its task.
    pub task: TaskId,
    /// Its step, unless it is about the whole task.
    #[serde(flatten)]
    pub place: Option<Place>,
    /// When it was opened.
    pub opened: Timestamp,
    /// When it is denied for want of an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// The question.
    pub reason: String,
    /// The step's exact arguments.
    pub args: Option<Json>,
    /// What the flow shows beside them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub show: Option<Json>,
    /// The watched facts that permission rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<Json>,
    /// What changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Who does the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Where to find help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runbook: Option<String>,
    /// Why the flow's `on_case` action may have told nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice_error: Option<String>,
    /// The step's attempts.
    pub history: Vec<AttemptView>,
    /// For a failed undo, a stop, or a failure of the whole task: the paths of the writes that stand.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub standing: Vec<String>,
    /// Whether `applied` has to come with the step's output.
    pub needs_output: bool,
    /// The answers on offer.
    pub decisions: Vec<Decision>,
}

/// A case with all that a person needs to take over. Its lists have the 50 entries nearest to it; the report has all.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Handover {
    /// The case.
    #[serde(flatten)]
    pub case: CaseView,
    /// The task's flow.
    pub flow: String,
    /// Its input.
    pub input: Json,
    /// Its state.
    pub state: State,
    /// Its last event.
    pub seq: Seq,
    /// The actions executed, and not undone.
    pub done: Vec<Entry>,
    /// The writes that may or may not have happened.
    pub unknown: Vec<Entry>,
    /// What is still to come.
    pub not_run: Vec<Entry>,
}

/// A step that waits for something other than a person.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Wait {
    /// Which.
    #[serde(flatten)]
    pub place: Place,
    /// `signal`, `sleep`, `retry` or `check`.
    pub kind: &'static str,
    /// When the wait ends at the latest.
    pub until: Option<Timestamp>,
}

/// A grant, and what is left of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct GrantView {
    /// The action.
    pub action: String,
    /// Who gave it.
    pub by: String,
    /// The uses given.
    pub uses: u32,
    /// The uses left.
    pub left: u32,
    /// What is left of its budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_left: Option<f64>,
    /// The name under which other tasks spend it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<String>,
    /// When it expires.
    pub expires: Timestamp,
    /// Whether it was taken back.
    pub revoked: bool,
}

/// Something that can be done next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Next {
    /// Answer a case.
    Decide {
        /// The case.
        case: CaseId,
        /// One of its decisions.
        decision: Decision,
    },
    /// Send a signal that the task waits for.
    Signal {
        /// Its name.
        name: String,
    },
    /// Have a host take the task up again.
    Resume,
    /// Reopen the task at its failed step.
    Retry,
    /// Roll the task back.
    Cancel,
}

/// All that is known of a task. It displays as a few lines of text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The task.
    pub task: TaskId,
    /// Its flow.
    pub flow: String,
    /// Where it stands.
    pub state: State,
    /// Whether it has ended and leaves no question open.
    pub ended: bool,
    /// The last event that this report takes in.
    pub seq: Seq,
    /// `x_pending` for each sub-flow `x` that the task is inside.
    pub flags: Vec<String>,
    /// Why it left its flow or is stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether the host's brakes keep a step from its attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub braked: bool,
    /// Calls that were applied, and not undone.
    pub done: Vec<Entry>,
    /// Writes that were undone, in the order of their undoing.
    pub undone: Vec<Entry>,
    /// Steps that failed with no effect, skipped ones included.
    pub failed: Vec<Entry>,
    /// Writes that may or may not have happened. A step is also in `done` if only an earlier attempt is in doubt.
    pub unknown: Vec<Entry>,
    /// Calls, reached or only planned, that have had no effect so far.
    pub not_run: Vec<Entry>,
    /// Calls in flight.
    pub running: Vec<Entry>,
    /// Steps that wait for a signal or a time.
    pub waiting: Vec<Wait>,
    /// Under autonomy `guide` or `prepare`: the writes for a person to do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to_do: Vec<Entry>,
    /// The marks and pauses that were passed.
    pub milestones: Vec<String>,
    #[serde(skip)]
    child_ids: Vec<TaskId>,
    /// The reports of its child tasks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Report>,
    /// The open cases, oldest first, and then those of its child tasks.
    pub cases: Vec<CaseView>,
    /// What can be done next.
    pub next: Vec<Next>,
    /// The grants given.
    pub grants: Vec<GrantView>,
    /// How much it may do unasked.
    pub autonomy: Autonomy,
    /// The host's context, as last recorded.
    pub context: HostContext,
    /// Its input.
    pub input: Json,
    /// Its flow's result.
    pub output: Option<Json>,
    /// When it started.
    pub started: Timestamp,
    /// When its last event was.
    pub updated: Timestamp,
}

impl Report {
    /// The child tasks that it has started.
    pub fn child_ids(&self) -> Vec<TaskId> {
        self.child_ids.clone()
    }

    /// Takes in a child's report, whose cases and doubts are this task's too.
    pub fn adopt(&mut self, child: Self) {
        self.cases.extend(child.cases.iter().cloned());
        self.unknown.extend(
            child.unknown.iter().map(|entry| Entry { child: Some(child.task.clone()), ..entry.clone() }),
        );
        self.next.extend(child.next.iter().filter(|next| matches!(next, Next::Decide { .. })).cloned());
        if self.state == State::InProgress
            && matches!(child.state, State::Waiting | State::PartiallyCompleted)
            && !child.ended
        {
            self.state = child.state;
        }
        self.children.push(child);
    }

    /// One of this report's cases, with the rest of what a person needs.
    pub fn handover(&self, case: &CaseView) -> Handover {
        Handover {
            case: case.clone(),
            flow: self.flow.clone(),
            input: self.input.clone(),
            state: self.state,
            seq: self.seq,
            done: self.done[self.done.len().saturating_sub(HANDED_OVER)..].to_vec(),
            unknown: self.unknown.iter().take(HANDED_OVER).cloned().collect(),
            not_run: self.not_run.iter().take(HANDED_OVER).cloned().collect(),
        }
    }
}
