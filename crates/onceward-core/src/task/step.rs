//! One step's state, and what follows from it alone.

use std::sync::Arc;

use smallvec::SmallVec;
use uuid::Uuid;

use super::Child;
use crate::ladder::Role;
use crate::{
    Ask, Authority, CallRef, CaseId, Effect, Fault, Guard, Intent, Json, Reading, Seq, StepPath, Terms,
    Timestamp, Yield,
};

/// Arguments up to this size are always kept, and shown in reports.
pub(crate) const SMALL_BYTES: usize = 4096;

/// A step's number in its task, in the order reached.
pub(crate) type StepId = usize;

/// Where a step is in its life. An open case is kept beside this, so that withdrawing one loses nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// May move on from this time: to an attempt, or past its wait.
    Ready(Timestamp),
    InFlight,
    /// Has a fault with no route yet, or one that a person has been asked about.
    Troubled,
    /// Its check is to be asked from this time.
    Checking(Timestamp),
    /// Has failed, and its sub-flow is being undone.
    Unwinding,
    Done,
    Failed,
    Skipped,
    Dropped,
}

/// What is known of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    InFlight,
    Applied,
    Refused,
    InDoubt,
    /// Was in doubt, and has no effect of its own: not found, ruled out, or absorbed by its key.
    Absent,
}

#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub seq: Seq,
    pub key: Uuid,
    pub started: Timestamp,
    /// Its deadline until it has ended.
    pub ended: Timestamp,
    /// When `ended` was recorded.
    pub observed: Timestamp,
    /// Whether the clock has gone back since it started, so that the service may have forgotten its key.
    pub is_age_unknown: bool,
    pub fate: Fate,
    /// Whether a person, not the world, gave its fate.
    pub ruled: bool,
    pub fault: Option<Box<Fault>>,
    pub note: Option<Json>,
    pub context_epoch: u32,
}

impl Attempt {
    /// Whether neither the service nor its check has said how it ended.
    pub fn is_unconfirmed(&self) -> bool {
        matches!(self.fate, Fate::InFlight | Fate::InDoubt) || (self.fate == Fate::Absent && self.ruled)
    }
}

/// A person's word for a step's next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Approval {
    pub case: CaseId,
    pub lapses: Timestamp,
    pub spent: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// What permission rests on.
    pub baseline: Option<Json>,
    pub latest: Option<Box<Reading<Json>>>,
    /// Whether a person approved the next attempt although the facts could not be read.
    pub waived: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub path: StepPath,
    pub ask: Ask,
    /// The arguments as asked, or as a person edited them.
    pub args: Option<Json>,
    pub phase: Phase,
    pub case: Option<CaseId>,
    pub reached: (Seq, Timestamp),
    /// The last event that moved it.
    pub touched: (Seq, Timestamp),
    /// Whether the flow may leave it unclaimed.
    pub optional: bool,

    pub attempts: SmallVec<Attempt, 1>,
    /// Attempts before this one were made under an earlier budget.
    pub budget_from: usize,
    pub key_generation: u32,
    /// Why the step is not done. Cleared by the next attempt.
    pub fault: Option<Box<Fault>>,
    pub output: Option<Json>,
    /// When its effect became known.
    pub applied: Option<Seq>,

    /// What its technical retries run under.
    pub authority: Option<Authority>,
    pub approval: Option<Approval>,
    /// Whether a person allowed one more attempt in spite of the doubt.
    pub licensed: bool,
    pub facts: Facts,
    /// Readings in a row, by the check or the watch, that gave no answer.
    pub unanswered: u32,
    /// Whether the check has been asked since the last attempt.
    pub checked: bool,
    /// Why the check is no longer worth asking.
    pub check_spent: Option<&'static str>,

    /// The shared key of its business identity.
    pub identity: Option<String>,
    pub guard: Option<Arc<Guard>>,
    /// The shared key that it has in common with identical calls.
    pub repeat_key: Option<String>,
    pub yielded: Option<Box<(CallRef, Yield)>>,
    pub child: Option<Box<Child>>,
    /// What stands for large arguments once nothing needs them but to be compared.
    pub digest: Option<Uuid>,
    /// The keyed digest of a guarded call's arguments. A call that format 1 stored has none.
    pub guard_digest: Option<Uuid>,
    pub undone: bool,
    /// Whether its failure was the end of a branch.
    pub ended_branch: bool,
    /// Which of the index's sets have it.
    pub(super) listed: [bool; 6],
}

impl Step {
    pub fn new(
        path: StepPath,
        ask: Ask,
        args: Option<Json>,
        reached: (Seq, Timestamp),
        optional: bool,
    ) -> Self {
        Self {
            path,
            ask,
            args,
            phase: Phase::Ready(reached.1),
            case: None,
            reached,
            touched: reached,
            optional,
            attempts: SmallVec::new(),
            budget_from: 0,
            key_generation: 0,
            fault: None,
            output: None,
            applied: None,
            authority: None,
            approval: None,
            licensed: false,
            facts: Facts::default(),
            unanswered: 0,
            checked: false,
            check_spent: None,
            identity: None,
            guard: None,
            repeat_key: None,
            yielded: None,
            child: None,
            digest: None,
            guard_digest: None,
            undone: false,
            ended_branch: false,
            listed: Default::default(),
        }
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.ask.intent.terms()
    }

    /// Whether a flow that asks for `intent` is asking for this step again.
    pub fn is_asked_again(&self, intent: &Intent) -> bool {
        is_asked_again(&self.ask.intent, self.digest, intent)
    }

    /// Lets go of the large arguments of a read that is done, so that a growing conversation is not held once for each call.
    pub fn shed_args(&mut self) {
        let is_spent = self.phase == Phase::Done && !self.is_write();
        if let Intent::Call { args, .. } = &mut self.ask.intent
            && is_spent
            && args.as_str().len() > SMALL_BYTES
        {
            (self.digest, self.args) =
                (Some(std::mem::replace(args, Json::null()).digest(Uuid::nil())), None);
        }
    }

    /// The arguments by which its first `guard` matches it with identical calls.
    pub fn get_args_to_match(&self, guard: &Guard) -> Option<&Json> {
        // A read is only ever asked for again while it waits for a person.
        let may_return =
            self.terms().is_some_and(|terms| terms.is_write() || terms.needs_grant) || guard.asks.is_some();
        self.args.as_ref().filter(|_| may_return && self.guard.is_none())
    }

    pub fn role(&self) -> Role {
        match self.ask.intent {
            Intent::Undo { .. } => Role::Undo,
            Intent::Notice { .. } => Role::Notice,
            _ => Role::Step,
        }
    }

    pub fn is_write(&self) -> bool {
        self.terms().is_some_and(Terms::is_write)
    }

    /// Whether it is a write of the flow's own, rather than an undo or a notice.
    pub fn is_flow_write(&self) -> bool {
        self.is_write() && self.role() == Role::Step
    }

    pub fn is_idempotent(&self) -> bool {
        self.terms().is_some_and(|terms| terms.effect == Effect::Idempotent)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Done | Phase::Failed | Phase::Skipped | Phase::Dropped)
    }

    /// The attempts at a write that may or may not have taken effect.
    pub fn doubts(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.fate == Fate::InDoubt && self.is_write())
    }

    /// The attempts at a write whose request may still be on its way.
    pub fn iter_unconfirmed_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.is_unconfirmed() && self.is_write())
    }

    /// Its check's `settle`, if it has a check that declares one.
    pub fn get_settle_ms(&self) -> Option<u64> {
        self.terms()?.check?.get_settle_ms()
    }

    /// Whether it is unknown if the write happened at all.
    pub fn in_doubt(&self) -> bool {
        self.applied.is_none() && self.doubts().next().is_some()
    }

    /// Whether the write is known to have happened more than once.
    pub fn is_doubled(&self) -> bool {
        let applied = self.attempts.iter().filter(|attempt| attempt.fate == Fate::Applied).count();
        self.is_write() && !self.is_idempotent() && applied > 1
    }

    pub fn stands(&self) -> bool {
        self.is_flow_write() && self.applied.is_some() && !self.undone
    }

    pub fn is_undoable(&self) -> bool {
        self.stands() && self.terms().is_some_and(|terms| terms.undo)
    }

    /// Whether an effect stands, or may, that no undo reaches. One undo takes back one effect.
    pub fn is_irreversible(&self) -> bool {
        let maybe_doubled = self.applied.is_some() && (self.is_doubled() || self.doubts().next().is_some());
        self.child.as_ref().is_some_and(|child| child.status.irreversible)
            || (self.stands() && !self.is_undoable())
            || (self.is_flow_write() && maybe_doubled)
    }

    /// Attempts counted against the present budget.
    pub fn attempts_spent(&self) -> u32 {
        u32::try_from(self.attempts.len() - self.budget_from).unwrap_or(u32::MAX)
    }

    pub fn error(&self) -> Option<&str> {
        self.fault.as_ref().map(|fault| fault.error.as_str())
    }

    /// When a sleep ends or a wait for a signal runs out.
    pub fn wait_ends(&self) -> Option<Timestamp> {
        match (self.phase, &self.ask.intent) {
            (Phase::Ready(from), Intent::Sleep { ms } | Intent::Signal { timeout_ms: Some(ms) }) => {
                Some(from.plus(*ms))
            }
            _ => None,
        }
    }

    /// The end of the wait that the ladder gave it, if any.
    pub fn planned_until(&self) -> Timestamp {
        if let Phase::Ready(at) | Phase::Checking(at) = self.phase { at } else { Timestamp::default() }
    }

    pub fn trouble(&mut self, fault: Fault) {
        self.fault = Some(fault.into());
        self.phase = Phase::Troubled;
    }

    /// Rules out every attempt in doubt. The next attempt is then no technical retry (rule 11).
    pub fn clear_doubts(&mut self, ruled: bool) {
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.fate == Fate::InDoubt) {
            (attempt.fate, attempt.ruled) = (Fate::Absent, ruled);
        }
        (self.authority, self.unanswered) = (None, 0);
    }

    /// Records that the effect is there, on the word of the check or of a person.
    pub fn found(&mut self, seq: Seq, output: Option<Json>, ruled: bool) {
        if self.applied.is_none() {
            self.applied = Some(seq);
            if let Some(attempt) = self.attempts.iter_mut().rfind(|attempt| attempt.fate == Fate::InDoubt) {
                (attempt.fate, attempt.ruled) = (Fate::Applied, ruled);
            }
            // That it is there does not say that it is there only once.
            if self.is_idempotent() {
                self.clear_doubts(ruled);
            }
        }
        self.output = output.or(self.output.take());
        (self.phase, self.fault) = (Phase::Done, None);
    }
}

/// Whether `intent` asks for what was `logged`, of whose arguments only a `digest` may be left.
pub(crate) fn is_asked_again(logged: &Intent, digest: Option<Uuid>, intent: &Intent) -> bool {
    let has_same_args = |args: &Json| {
        digest.map_or_else(|| logged.args() == Some(args), |digest| digest == args.digest(Uuid::nil()))
    };
    match intent {
        Intent::Parallel { .. } => intent == logged,
        _ => {
            let action = |intent| Intent::terms(intent).map(|terms| &terms.action);
            intent.kind() == logged.kind()
                && action(intent) == action(logged)
                && intent.args().is_none_or(has_same_args)
        }
    }
}
