//! A task's state: the fold of its events.

mod fold;
mod fold_attempt;
mod fold_case;
mod fold_child;
mod fold_clock;
mod scope;
mod step;

use std::collections::{BTreeSet, VecDeque};
use std::fmt::NumBuffer;

use foldhash::HashMap;
use sha1::{Digest, Sha1};
use uuid::Uuid;

pub(crate) use self::fold_child::{Child, STOPPED_BY_PARENT};
pub(crate) use self::scope::{Closure, Hold};
pub(crate) use self::step::{Approval, Attempt, Fate, Phase, SMALL_BYTES, Step, StepId, is_asked_again};
use crate::few::FewSet;
use crate::grant::Spent;
use crate::ladder::Role;
use crate::sparse::{SparseMap, SparseSet};
use crate::{
    Autonomy, Case, CaseId, CaseKind, Cause, Decision, Ending, Event, Grant, HostContext, Intent, Json,
    Record, Seq, Start, StepPath, Subject, TaskId, Timestamp,
};

/// A log that no run of a task could have written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("event {seq} does not follow from the events before it: {problem}")]
pub struct FoldError {
    /// The first event that does not fit.
    pub seq: Seq,
    /// Why not.
    pub problem: &'static str,
}

/// Where the task as a whole is heading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Course {
    Forward,
    /// Has left its flow: accounts for its calls, and then is routed or waits on that case.
    Leaving(Cause),
    Unwinding,
    Ended(Ending),
}

#[derive(Clone, Debug)]
pub(crate) struct GrantState {
    pub grant: Grant,
    pub expires: Timestamp,
    pub spent: Spent,
    pub revoked: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct OpenCase {
    pub case: Case,
    pub step: Option<StepId>,
    pub opened: (Seq, Timestamp),
}

impl OpenCase {
    /// The step that tells someone of it.
    pub fn notice_path(&self) -> StepPath {
        StepPath::default().child(&format!("[notice]#{}", self.opened.0))
    }
}

/// Sets that follow from the steps, kept so that no question about them scans the task.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub by_path: HashMap<StepPath, StepId>,
    pub unfinished: FewSet<StepId>,
    pub in_flight: FewSet<StepId>,
    pub in_doubt: FewSet<StepId>,
    /// The undos that are unfinished.
    pub undoing: FewSet<StepId>,
    /// The steps whose child is under way.
    pub children: FewSet<StepId>,
    /// By when they were applied.
    pub undoable: BTreeSet<(Seq, StepId)>,
    pub irreversible: FewSet<StepId>,
}

/// All that a task's log says, up to some event.
#[derive(Clone, Debug)]
pub struct Task {
    pub(crate) start: Start,
    pub(crate) started: Timestamp,
    pub(crate) seq: Seq,
    pub(crate) updated: Timestamp,
    pub(crate) steps: Vec<Step>,
    pub(crate) index: Index,

    pub(crate) course: Course,
    /// Why the task left its flow, and the step that is blamed.
    pub(crate) reason: Option<String>,
    pub(crate) blamed: Option<StepId>,
    /// How its flow ended, if that was with an error.
    pub(crate) flow_error: Option<Cause>,
    /// When it last left its flow.
    pub(crate) left: Seq,
    /// Whether it ends as cancelled rather than as failed.
    pub(crate) called_off: bool,
    /// Why it is stopped, while it is.
    pub(crate) stopped: Option<String>,
    pub(crate) output: Option<Json>,
    /// The last event that can have changed what any step may do.
    pub(crate) shifted: Seq,
    /// Rises when the flow has to run again from its start.
    pub(crate) flow_epoch: u32,
    pub(crate) inside: SparseSet<StepPath>,
    pub(crate) closed: SparseMap<StepPath, Closure>,

    pub(crate) cases: SparseMap<CaseId, OpenCase>,
    /// How each closed case was closed.
    pub(crate) closed_cases: SparseMap<CaseId, String>,
    /// The open cases on the whole task, by subject.
    pub(crate) task_case: Option<CaseId>,
    pub(crate) stop_case: Option<CaseId>,
    pub(crate) signals: SparseMap<String, VecDeque<(Timestamp, Json)>>,

    /// An open task's steps, by the ids of their calls.
    pub(crate) calls: SparseMap<String, StepId>,
    /// The shared keys that it has read or changed, as they were then.
    pub(crate) shared: SparseMap<String, String>,
    pub(crate) has_guards: bool,
    pub(crate) children: Vec<TaskId>,
    /// Whether its parent has had it roll back.
    pub(crate) recalled: bool,

    pub(crate) autonomy: Autonomy,
    pub(crate) grants: Vec<GrantState>,
    pub(crate) context: HostContext,
    /// The context that permission rests on, and how often that has changed.
    pub(crate) baseline: HostContext,
    pub(crate) context_epoch: u32,
    /// The start and length of a gap that no person has decided on since.
    pub(crate) idle: Option<(Timestamp, u64)>,
    /// How far the clock has gone back, if no person has decided since.
    pub(crate) rewound_ms: Option<u64>,
    pub(crate) decided: Timestamp,
    pub(crate) progressed: Timestamp,
}

impl Task {
    /// Folds a log, or the start of one.
    ///
    /// # Errors
    /// If it is empty, or an event does not follow from those before it.
    pub fn fold<'a>(records: impl IntoIterator<Item = &'a Record>) -> Result<Self, FoldError> {
        let mut records = records.into_iter();
        let mut task = match records.next() {
            Some(Record { seq: 1, at, event: Event::TaskStarted(start), .. }) => {
                Self::new(Start::clone(start), *at)
            }
            _ => return Err(FoldError { seq: 1, problem: "a log starts with TaskStarted" }),
        };
        records.try_for_each(|record| task.apply(record))?;
        Ok(task)
    }

    pub(crate) fn new(start: Start, at: Timestamp) -> Self {
        Self {
            autonomy: start.autonomy,
            context: start.context.clone(),
            baseline: start.context.clone(),
            start,
            started: at,
            seq: 1,
            updated: at,
            steps: Vec::new(),
            index: Index::default(),
            course: Course::Forward,
            reason: None,
            blamed: None,
            flow_error: None,
            left: 0,
            called_off: false,
            stopped: None,
            output: None,
            shifted: 1,
            flow_epoch: 0,
            inside: SparseSet::default(),
            closed: SparseMap::default(),
            cases: SparseMap::default(),
            closed_cases: SparseMap::default(),
            task_case: None,
            stop_case: None,
            signals: SparseMap::default(),
            calls: SparseMap::default(),
            shared: SparseMap::default(),
            has_guards: false,
            children: Vec::new(),
            recalled: false,
            grants: Vec::new(),
            context_epoch: 0,
            idle: None,
            rewound_ms: None,
            decided: at,
            progressed: at,
        }
    }

    /// The task's id.
    pub fn id(&self) -> &TaskId {
        &self.start.task
    }

    /// What the task started with.
    pub fn start(&self) -> &Start {
        &self.start
    }

    /// The number of its last event.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// The time of its last event.
    pub fn updated(&self) -> Timestamp {
        self.updated
    }

    /// Whether it has a grant for this action that was not revoked.
    pub fn has_grant(&self, action: &str) -> bool {
        self.grants.iter().any(|state| state.grant.action == action && !state.revoked)
    }

    /// Whether it has secret fields.
    pub fn has_secrets(&self) -> bool {
        !self.start.secrets.is_empty()
    }

    /// Those of `names` that are not yet secret in it.
    pub fn find_new_secrets(&self, names: &[String]) -> Vec<String> {
        names.iter().filter(|name| !self.start.secrets.contains(name)).cloned().collect()
    }

    /// Adds secret fields to this copy of the state. Nothing is recorded.
    pub fn declare_secrets(&mut self, names: &[String]) {
        self.start.secrets.extend(self.find_new_secrets(names));
    }

    /// Every case that it has had.
    pub fn case_ids(&self) -> impl Iterator<Item = CaseId> {
        self.cases.keys().chain(self.closed_cases.keys()).copied()
    }

    /// The attempts in flight whose own process, by the note that it left, `is_gone`.
    pub(crate) fn orphans(&self, is_gone: impl Fn(&Json) -> bool) -> Vec<StepId> {
        let is_orphan = |&id: &StepId| {
            let step = &self.steps[id];
            step.ask.handling.external
                && step.attempts.last().and_then(|last| last.note.as_ref()).is_some_and(&is_gone)
        };
        self.index.in_flight.iter().copied().filter(is_orphan).collect()
    }

    /// Its report from the log alone, in which an attempt whose own process `is_gone` is unknown at once.
    pub fn stored_report(mut self, is_gone: impl Fn(&Json) -> bool) -> crate::Report {
        self.orphans(is_gone).into_iter().for_each(|id| self.steps[id].ask.handling.external = false);
        self.report(crate::View::Stored)
    }

    /// When an open case is denied for want of an answer.
    pub(crate) fn deadline(&self, open: &OpenCase) -> Option<Timestamp> {
        let pause_timeout_ms = match open.step.map(|id| &self.steps[id].ask.intent) {
            Some(Intent::TimedPause { timeout_ms }) => Some(*timeout_ms),
            _ => None,
        };
        pause_timeout_ms
            .or(self.start.decide_within_ms)
            .filter(|_| open.case.decisions.contains(&Decision::Deny))
            .map(|ms| open.opened.1.plus(ms))
    }

    /// Whether it has ended and leaves no question open.
    pub fn is_finished(&self) -> bool {
        matches!(self.course, Course::Ended(_))
            && self.stopped.is_none()
            && self.cases.is_empty()
            && self.index.in_flight.is_empty()
    }

    /// The action of the step that an open case is about, and whether the case is about its undo.
    pub fn case_action(&self, case: CaseId) -> Option<(&str, bool)> {
        let step = &self.steps[self.cases.get(&case)?.step?];
        Some((&step.terms()?.action, step.path.undoes().is_some()))
    }

    /// What an open case offers now. A task that was called off makes no more attempts of its own, and only
    /// its parent lifts a stop that its parent made.
    pub(crate) fn offers(&self, open: &OpenCase) -> Vec<Decision> {
        let is_own = open.step.is_some_and(|id| self.steps[id].role() == Role::Step);
        let bars_retry = self.called_off && is_own && open.case.kind == CaseKind::UnknownOutcome;
        let bars_approval = open.case.subject == Subject::Stop && self.is_stopped_by_parent();
        let is_barred = |decision| match decision {
            Decision::Retry => bars_retry,
            Decision::Approve => bars_approval,
            _ => false,
        };
        open.case.decisions.iter().copied().filter(|&decision| !is_barred(decision)).collect()
    }

    pub(crate) fn find(&self, path: &str) -> Option<StepId> {
        // Most events are about the newest step.
        let newest =
            self.steps.last().filter(|step| step.path.as_str() == path).map(|_| self.steps.len() - 1);
        newest.or_else(|| self.index.by_path.get(path).copied())
    }

    pub(crate) fn case_slot(
        &mut self,
        subject: Subject,
        step: Option<StepId>,
    ) -> Option<&mut Option<CaseId>> {
        match subject {
            Subject::Step => step.map(|id| &mut self.steps[id].case),
            Subject::Task => Some(&mut self.task_case),
            Subject::Stop => Some(&mut self.stop_case),
        }
    }

    /// An id that is this task's alone, and the same whenever it is worked out from the same three parts.
    pub(crate) fn derive(&self, name: &str, gap: &str, number: u64) -> Uuid {
        // A UUID of version 5. `Uuid::new_v5` does not use the processor's own SHA-1.
        let hash = Sha1::new().chain_update(self.start.nonce).chain_update(name).chain_update(gap);
        let hash: [u8; 20] = hash.chain_update(number.format_into(&mut NumBuffer::new())).finalize().into();
        let [bytes @ .., _, _, _, _] = hash;
        uuid::Builder::from_sha1_bytes(bytes).into_uuid()
    }

    /// Rule 4: the key of a step's next attempt.
    pub(crate) fn key(&self, id: StepId) -> Uuid {
        let step = &self.steps[id];
        self.derive(step.path.as_str(), "\n", step.key_generation.into())
    }

    /// A number for jitter.
    pub(crate) fn noise(&self) -> u64 {
        self.derive("\nnoise", " ", self.seq).as_u64_pair().1
    }

    /// Changes a step, and keeps the index true.
    pub(crate) fn change<T>(&mut self, id: StepId, change: impl FnOnce(&mut Step) -> T) -> T {
        let (step, index) = (&mut self.steps[id], &mut self.index);
        let undoable = |step: &Step| step.applied.filter(|_| step.is_undoable()).map(|seq| (seq, id));
        let was_undoable = undoable(step);
        let result = change(step);
        step.shed_args();
        let sets = [
            (&mut index.children, step.child.is_some() && matches!(step.phase, Phase::Ready(_))),
            (&mut index.unfinished, !step.is_finished()),
            (&mut index.in_flight, step.phase == Phase::InFlight),
            (&mut index.in_doubt, step.in_doubt() && !step.is_finished()),
            (&mut index.undoing, !step.is_finished() && step.role() == Role::Undo),
            (&mut index.irreversible, step.is_irreversible()),
        ];
        for ((set, belongs), is_listed) in sets.into_iter().zip(&mut step.listed) {
            if std::mem::replace(is_listed, belongs) != belongs {
                if belongs { set.insert(id) } else { set.remove(&id) }
            }
        }
        if let Some(key) = was_undoable {
            index.undoable.remove(&key);
        }
        index.undoable.extend(undoable(step));
        result
    }
}
