//! What a task's log holds.
//!
//! bincode stores a variant by its index and fields by their order. Add variants at the end, and
//! change no field without a new format version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ladder::Routing;
use crate::text::words;
use crate::{
    Ask, Authority, Autonomy, CallRef, Case, CaseId, ChildStatus, Delegation, Fault, Finding, Grant, Guard,
    Json, Planned, Reading, StepPath, TaskId, Terms, Timestamp, Verdict, Yield,
};

/// An event's place in its task's log, counted from 1.
pub type Seq = u64;

/// What a task's permission rests on besides its watched facts: model, policy, account.
pub type HostContext = BTreeMap<String, String>;

/// One entry of a task's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its place.
    pub seq: Seq,
    /// When it was decided.
    pub at: Timestamp,
    /// The step that it is about, if any.
    pub step: Option<StepPath>,
    /// What happened.
    pub event: Event,
}

/// What a task starts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// Its id.
    pub task: TaskId,
    /// Its flow's name.
    pub flow: String,
    /// Its input.
    pub input: Json,
    /// The flow's own source, for a flow that is not compiled in.
    pub definition: Option<Json>,
    /// A random number from which its keys, case ids and jitter follow.
    pub nonce: Uuid,
    /// How much it may do unasked.
    pub autonomy: Autonomy,
    /// The host's context.
    pub context: HostContext,
    /// How long it may lie idle and still write unasked.
    pub resume_within_ms: u64,
    /// The steps that the flow declares.
    pub plan: Vec<Planned>,
    /// How long an `approval`, `pause` or `resume` case may stay open before it is denied.
    pub decide_within_ms: Option<u64>,
    /// The names of the fields whose values are secret.
    pub secrets: Vec<String>,
    /// Whether it has no flow, and its host proposes its calls.
    pub open: bool,
    /// Whether its starter chose its id, and so may start that id again.
    pub named: bool,
    /// The task that started it.
    pub parent: Option<TaskId>,
    /// How many tasks are above it.
    pub depth: u8,
}

words! {
    /// Why a task left its flow.
    Cause {
        /// The flow returned an error.
        Failed = "failed",
        /// The flow panicked, or met something that a person must look at.
        Halted = "halted",
        /// The flow's code does not fit the log.
        Mismatch = "mismatch",
        /// A person cancelled the task.
        Cancelled = "cancelled",
        /// The task's autonomy ends at this write.
        Autonomy = "autonomy",
        /// A person chose to roll back.
        Rollback = "rollback",
        /// A person chose to leave things as they stand.
        Abandoned = "abandoned",
        /// Its parent is rolling back.
        Recalled = "recalled",
    }
}

words! {
    /// How a task ended. A report says `partially_completed` for the last two if an effect may stand.
    Ending {
        /// Its flow ran to the end.
        Completed = "completed",
        /// It could not go on.
        Failed = "failed",
        /// It was called off.
        Cancelled = "cancelled",
    }
}

/// Something that happened to a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// The first event of every log.
    TaskStarted(Box<Start>),
    /// The task may do less unasked from here on.
    AutonomyNarrowed {
        /// The new level.
        autonomy: Autonomy,
    },
    /// The host's context is no longer what the log last said.
    ContextChanged {
        /// All of it, as it is now.
        context: HostContext,
    },
    /// An operator gave permission.
    GrantIssued(Box<Grant>),
    /// An operator took back all permission for an action.
    GrantRevoked {
        /// The action.
        action: String,
        /// Who did.
        by: String,
    },
    /// A signal arrived. It is kept until the flow waits for it.
    SignalReceived {
        /// Its name.
        name: String,
        /// Its data.
        data: Json,
    },
    /// The flow, a rollback or a case came to a new step.
    StepReached {
        /// What is asked.
        ask: Box<Ask>,
        /// Whether earlier steps were still unclaimed, so that other code may leave this one out.
        tentative: bool,
    },
    /// A deploy changed what an unfinished step's action declares.
    TermsChanged(Box<Terms>),
    /// A sleep ended, a wait took its signal, or a sub-flow returned.
    StepPassed {},
    /// A step failed without an attempt: its signal did not come in time, or another step has its identity.
    StepFailed(Fault),
    /// A step was given up, with nothing in doubt, because another branch failed.
    StepDropped {},
    /// A branch of this parallel step failed, so the others start nothing more.
    BranchFailed {
        /// The step whose failure the branch returned, if it was a step's.
        origin: Option<StepPath>,
    },
    /// The watch gave something new.
    FactsRead {
        /// What.
        facts: Reading<Json>,
    },
    /// Permission was spent. Its `ActionAttempted` follows in the same atomic write.
    AuthorityConsumed {
        /// Which.
        authority: Authority,
    },
    /// An attempt is about to leave the process.
    ActionAttempted {
        /// Its number in the step, from 1.
        attempt: u32,
        /// Its idempotency key.
        key: Uuid,
        /// When it is over at the latest.
        deadline: Timestamp,
    },
    /// The attempt in flight left a note for whoever cleans up after a crash.
    AttemptNoted {
        /// The note.
        note: Json,
    },
    /// An attempt took effect.
    ActionApplied {
        /// Which.
        attempt: u32,
        /// Its output, unless that is null or was lost.
        output: Option<Json>,
        /// What is wrong with the output, if anything.
        flaw: Option<String>,
    },
    /// An attempt certainly had no effect.
    ActionRefused {
        /// Which.
        attempt: u32,
        /// Why.
        fault: Fault,
    },
    /// An attempt may or may not have taken effect.
    OutcomeUnknown {
        /// Which.
        attempt: u32,
        /// Why.
        fault: Fault,
        /// From when on it can have sent nothing more.
        ended: Timestamp,
    },
    /// The check was asked about the attempts in doubt.
    CheckAnswered {
        /// When it was asked.
        asked: Timestamp,
        /// What it said.
        finding: Reading<Finding<Json>>,
    },
    /// The ladder chose a route for a failure.
    FailureRouted(Routing),
    /// The step's effect was undone.
    Compensated {},
    /// A person was asked.
    CaseOpened(Box<Case>),
    /// A person answered.
    CaseDecided {
        /// The case.
        case: CaseId,
        /// The answer.
        verdict: Box<Verdict>,
    },
    /// A question became moot.
    CaseWithdrawn {
        /// The case.
        case: CaseId,
        /// Why.
        reason: String,
    },
    /// The task lay idle, unplanned, for too long to write unasked.
    IdleNoticed {
        /// Since when.
        since: Timestamp,
    },
    /// The task starts no attempt until a person decides.
    TaskStopped {
        /// Who stopped it, and why.
        reason: String,
    },
    /// The task left its flow. Calls in flight are accounted for before anything else is decided.
    FlowLeft {
        /// Why.
        cause: Cause,
        /// Why, for people.
        reason: String,
    },
    /// The task ended.
    TaskEnded {
        /// How.
        ending: Ending,
        /// The flow's result, unless it has none or that is null.
        output: Option<Json>,
    },
    /// A person reopened a failed task at its failed step.
    TaskReopened {
        /// Who.
        by: String,
    },
    /// A proposed call is not made, because the outcome of another call of its action is unknown.
    CallHeld {
        /// That other call.
        behind: StepPath,
    },
    /// Keys that tasks share were read for the step's next attempt.
    SharedRead {
        /// Those that have changed, with their values.
        values: Vec<(String, Option<String>)>,
        /// The key of the step's business identity.
        identity: Option<String>,
    },
    /// A key that tasks share changes, in the same atomic write.
    SharedChanged {
        /// The key.
        key: String,
        /// What it has to hold for the write to happen.
        old: Option<String>,
        /// What it holds afterwards.
        value: Option<String>,
    },
    /// The step starts a child task.
    ChildStarted {
        /// The child.
        child: TaskId,
        /// The authority that goes to it.
        delegations: Vec<Delegation>,
    },
    /// The step's child has come to rest.
    ChildReported(Box<ChildStatus>),
    /// The task's parent, which had stopped it, lets it go on.
    TaskContinued {},
    /// The task runs another definition from here on.
    FlowMigrated {
        /// The new one.
        definition: Json,
        /// Its plan.
        plan: Vec<Planned>,
        /// Who said so.
        by: String,
    },
    /// A proposed call minds the calls that other tasks make of its tool.
    CallGuarded(Box<Guard>),
    /// A guarded call is not made, because of another.
    CallYielded {
        /// The other.
        to: CallRef,
        /// What it has to do with this one.
        why: Yield,
    },
    /// The clock may have jumped forward since the step's attempts were recorded, so none of that time counts
    /// towards their deadlines or their check's `settle`.
    ClockGapNoticed {
        /// From when on elapsed time is measured again.
        until: Timestamp,
    },
    /// The clock is behind the log, so the elapsed time is unknown. Grants, approvals and `key_ttl` count as expired.
    ClockRewound {
        /// The time of the event before this one.
        from: Timestamp,
    },
    /// The digest by which a guarded call is matched with identical ones.
    ArgumentsDigested {
        /// The digest of its arguments. It is keyed with the store's salt, unless format 1 stored an identical call.
        digest: Uuid,
    },
    /// A deploy declares fields secret that were not when the task started.
    SecretsDeclared {
        /// Their names.
        names: Vec<String>,
    },
}
