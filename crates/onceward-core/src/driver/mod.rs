//! Deciding what a task does next.
//!
//! A [`Driver`] holds a folded task and the little that lives only as long as its host: which
//! orders are out, and how far the flow has come. It looks at state, never at what has just
//! happened, so a driver made from any prefix of a log takes up exactly where that prefix ends.

mod admission;
mod attempt;
mod audit;
mod authority;
mod case;
mod child;
mod claim;
mod clock;
mod command;
mod compensate;
mod course;
mod guard;
mod mismatch;
mod open;
mod protocol;
mod recap;
mod reconcile;
mod rehearse;
mod resume;
mod shared;
mod wait;

use std::sync::Arc;

use uuid::Uuid;

pub use self::admission::{Allowance, Brakes};
use self::attempt::Stage;
pub use self::child::ChildOrder;
use self::claim::Run;
pub use self::command::{Command, Refusal};
pub use self::open::CallResult;
use self::protocol::Decided;
pub use self::protocol::{
    Answer, Batch, Cue, FlowInput, Input, Invocation, Order, Purpose, SharedRead, Target, Ticket,
};
pub use self::recap::Recap;
pub use self::rehearse::Divergence;
use self::rehearse::Rehearsal;
use self::wait::Timers;
use crate::few::{FewMap, FewSet};
use crate::ladder::Role;
use crate::sparse::{SparseMap, SparseSet};
use crate::task::{Hold, Phase, StepId};
use crate::{
    CallRef, CaseId, Event, Fault, FoldError, Intent, Json, Record, Seq, Start, StepPath, Summary, Task,
    Timestamp, Wish,
};

/// How much a driver does by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Records commands, and runs nothing. Every driver starts so.
    Recording,
    /// Drives the task.
    Driving,
    /// Takes the results of calls in flight, and starts nothing.
    Draining,
    /// Runs the flow against the log, and nothing else. See [`Driver::rehearse`].
    Rehearsing,
}

/// What is known of the host that made the attempts which a log leaves in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlierHost {
    /// It can send nothing more.
    Gone,
    /// It may still be running them.
    MayBeAlive,
}

/// An order whose result is awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Errand {
    /// Run by the task itself.
    Own,
    /// A place among an action's attempts, which the step may stop waiting for.
    Queued,
    /// Given to a helper, which may lose it.
    Delegated,
}

/// Decides a task's next events and orders. See the [module](self).
#[derive(Debug)]
pub struct Driver {
    task: Task,
    now: Timestamp,
    pace: Pace,
    earlier_host: EarlierHost,
    /// From when on the clock has measured elapsed time.
    clock_trusted_since: Timestamp,
    /// The key of the digests of guarded calls' arguments.
    digest_key: Uuid,
    /// How many more attempts may start without an [`Order::Admit`].
    unqueued_attempts: usize,
    batch: Decided,
    /// The steps that may be able to move.
    dirty: FewSet<StepId>,
    /// Each with its ticket's serial number.
    errands: FewMap<Option<StepId>, (Errand, u64)>,
    tickets: u64,
    /// Why attempts that are being cleaned up after were given up, where that was not a crash.
    given_up: SparseMap<StepId, Fault>,
    timers: Timers,
    allowance: Arc<Allowance>,
    /// The steps that have, or wait for, a place among their action's attempts.
    admitted: SparseSet<StepId>,
    /// The steps that are to come to the gate again no sooner than this.
    not_before: SparseMap<StepId, Timestamp>,
    /// The steps that a host is waiting to carry out, and whether their attempt has been made for it.
    beginning: SparseMap<StepId, bool>,
    /// What names the process that is waiting to carry a step out.
    carriers: SparseMap<StepId, Json>,
    /// The steps that have just found another call of their tool in flight.
    busy: SparseMap<StepId, CallRef>,
    /// The shared keys that have changed while orders were out, each with the last ticket before that.
    changed: SparseMap<String, u64>,
    /// What each child was last told: the wish, and how many of its grants were revoked.
    told: SparseMap<StepId, (Wish, usize)>,
    /// Whether anyone is told of cases.
    announces: bool,
    run: Option<Run>,
    runs: u32,
    announced: SparseSet<CaseId>,
    announcing: SparseSet<CaseId>,
    rehearsal: Option<Box<Rehearsal>>,
    broken: Option<FoldError>,
}

impl Driver {
    /// A driver for a new task. Its first batch starts the log.
    pub fn start(now: Timestamp, start: Start) -> Self {
        let event = Event::TaskStarted(Box::new(start.clone()));
        let mut driver = Self::resume(Task::new(start, now), EarlierHost::Gone);
        driver.batch.records.push(Record { seq: 1, at: now, step: None, event });
        driver
    }

    /// A driver for a task that was folded from its log.
    pub fn resume(task: Task, earlier_host: EarlierHost) -> Self {
        Self {
            now: task.updated,
            clock_trusted_since: Timestamp::default(),
            digest_key: Uuid::nil(),
            unqueued_attempts: usize::MAX,
            allowance: Arc::default(),
            admitted: SparseSet::default(),
            not_before: SparseMap::default(),
            beginning: SparseMap::default(),
            carriers: SparseMap::default(),
            busy: SparseMap::default(),
            changed: SparseMap::default(),
            told: SparseMap::default(),
            announces: false,
            task,
            pace: Pace::Recording,
            earlier_host,
            batch: Decided::default(),
            dirty: FewSet::default(),
            errands: FewMap::default(),
            tickets: 0,
            given_up: SparseMap::default(),
            timers: Timers::default(),
            run: None,
            runs: 0,
            announced: SparseSet::default(),
            announcing: SparseSet::default(),
            rehearsal: None,
            broken: None,
        }
    }

    /// The task, with every record given out so far applied.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// How much it does by itself.
    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// Sets how much it does by itself.
    pub fn set_pace(&mut self, pace: Pace) {
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.stir();
        }
    }

    /// Has it give an [`Order::Announce`] for each open case.
    pub fn announce_cases(&mut self) {
        self.announces = true;
    }

    /// The task's next timer.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    /// Whether nothing happens until a timer, a command, a child or the brakes say so. The task then needs no driver.
    pub fn is_at_rest(&self) -> bool {
        let is_busy = !self.errands.is_empty()
            || !self.announcing.is_empty()
            || !self.beginning.is_empty()
            || !self.admitted.is_empty();
        !is_busy && !self.flow_is_running()
    }

    /// The task in a line, as of all records given out so far.
    pub fn summary(&self) -> Summary {
        let task = &self.task;
        // A child's news may be lost in a crash, and brakes may be off by the next start, so those are not waited out.
        let waits = self.pace == Pace::Driving
            && self.is_at_rest()
            && task.index.children.is_empty()
            && !self.waits_for_brakes();
        task.summary(
            if waits { self.timers.next() } else { Some(task.started) }.filter(|_| !task.is_finished()),
        )
    }

    /// Takes a result. Call [`advance`](Self::advance) next.
    pub fn input(&mut self, now: Timestamp, input: Input) {
        self.set_time(now);
        match input {
            Input::Flow(run, input) => self.hear_flow(run, input),
            Input::Attempted(ticket, outcome) => self.attempted(ticket, outcome),
            Input::GaveUp(ticket, fault) => self.gave_up(ticket, fault),
            Input::Noted(ticket, note) => self.noted(ticket, note),
            Input::CleanedUp(ticket, result) => self.cleaned_up(ticket, result),
            Input::Checked(ticket, finding) => self.checked(ticket, finding),
            Input::Watched(ticket, facts) => self.watched(ticket, facts),
            Input::Routed(ticket, routing) => self.routed(ticket, routing),
            Input::Undo(ticket, terms) => self.begin_undo(ticket, terms.map(|terms| *terms)),
            Input::Announced(case, notice) => self.announced(case, notice.map(|notice| *notice)),
            Input::Admitted(ticket) => self.admitted(ticket),
            Input::SharedRead(ticket, read) => self.shared_read(ticket, read),
            Input::ChildReported(ticket, status) => self.child_reported(ticket, status),
            Input::ChildMoved => self.child_moved(),
            Input::OrdersLost => {
                self.errands.retain(|(errand, _)| *errand != Errand::Delegated);
                self.announced.retain(|case| !self.announcing.contains(case));
                self.announcing.clear();
                self.timers.forget_wake();
                self.stir();
            }
        }
    }

    /// Moves the task as far as it can go without the world.
    ///
    /// # Errors
    /// If the driver made an event that its own fold refuses. That is a bug; nothing of the batch may be used.
    pub fn advance(&mut self, now: Timestamp) -> Result<Batch<'_>, FoldError> {
        self.set_time(now);
        self.dirty.extend(self.timers.take_due(now));
        loop {
            let before = self.task.seq;
            self.cue_flow();
            while let Some(id) = self.dirty.pop_first().filter(|_| self.broken.is_none()) {
                self.advance_step(id);
            }
            self.advance_task();
            if let Some(error) = &self.broken {
                return Err(error.clone());
            }
            if self.task.seq == before && self.dirty.is_empty() {
                break;
            }
        }
        self.batch.orders.extend(self.timers.new_wake().map(Order::Wake));
        Ok(self.batch.take())
    }

    /// Whether the flow is working out its next step, so that more records are about to come.
    pub fn flow_is_running(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.running > 0)
    }

    /// Whether the task has ended, or goes no further for now without a person or a signal.
    pub fn is_settled(&self) -> bool {
        let busy = !self.errands.is_empty() || !self.announcing.is_empty();
        match self.pace {
            Pace::Recording => true,
            Pace::Rehearsing => !self.flow_is_running(),
            Pace::Draining => {
                self.task.index.in_flight.iter().all(|&id| !self.errands.contains_key(&Some(id)))
            }
            Pace::Driving => !busy && !self.flow_is_running() && !self.waits_for_time(),
        }
    }

    fn advance_step(&mut self, id: StepId) {
        self.timers.clear(id);
        self.withdraw_if_moot(id);
        self.release_place(id);
        self.keep_guard(id);
        let step = &self.task.steps[id];
        if step.is_finished() {
            return self.answer(id);
        }
        if self.pace != Pace::Driving {
            return;
        }
        if let Some(case) = step.case {
            return self.await_decision(id, case);
        }
        if self.advance_child(id) || self.errands.contains_key(&Some(id)) {
            return;
        }
        self.notice_clock_gap(id);
        let step = &self.task.steps[id];
        let (phase, hold) = (step.phase, self.task.hold(id));
        match (phase, hold, &step.ask.intent) {
            (Phase::InFlight, ..) if step.ask.handling.external => self.await_report(id),
            (Phase::InFlight, ..) => self.clean_up(id),
            (_, _, Intent::Notice { case, .. }) if !self.task.cases.contains_key(case) => {
                self.record(id, Event::StepDropped {});
            }
            _ if self.must_reconcile(id, hold) => self.reconcile(id),
            (_, Some(Hold::Dropping), _) => self.record_from_flow(step.path.clone(), Event::StepDropped {}),
            (_, Some(_), _) => {}
            (Phase::Unwinding, ..) => self.unwind_subflow(id),
            (Phase::Ready(_), ..) if !self.is_claimed(id) => {}
            _ if step.optional && !self.is_claimed(id) => {}
            (Phase::Ready(from), _, intent) if intent.terms().is_some() => {
                let from = self.not_before.get(&id).map_or(from, |&again| from.max(again));
                if self.is_due(id, from.max(self.find_last_deadline(id))) {
                    self.gate(id, Stage::Start);
                }
            }
            (Phase::Ready(_), ..) => self.wait(id),
            _ => self.route(id),
        }
    }

    /// Records an event about a step.
    fn record(&mut self, id: StepId, event: Event) {
        self.record_at(Some(self.task.steps[id].path.clone()), event);
    }

    /// Records an event that waits for nothing, and so was due as soon as the task last moved.
    fn record_from_flow(&mut self, step: StepPath, event: Event) {
        self.notice_idle(self.task.progressed);
        self.record_at(Some(step), event);
    }

    fn record_at(&mut self, step: Option<StepPath>, event: Event) {
        self.notice_clock_rewind();
        self.append_record(step, event);
    }

    fn append_record(&mut self, step: Option<StepPath>, event: Event) {
        if self.broken.is_some() {
            return;
        }
        let record = Record { seq: self.task.seq + 1, at: self.now, step, event };
        self.broken = self.task.apply(&record).err();
        let id = record.step.as_ref().and_then(|path| self.task.find(path.as_str()));
        self.batch.records.push(record);
        if self.task.shifted == self.task.seq {
            self.stir();
        }
        if let Some(id) = id {
            self.dirty.insert(id);
            if self.task.steps[id].role() == Role::Undo {
                self.compensate_if_undone(id);
            }
            self.keep_identity(id);
            self.stir_unwinding_around(id);
        }
    }

    /// Has every unfinished step looked at again.
    fn stir(&mut self) {
        self.dirty.extend(self.task.index.unfinished.iter().copied());
    }

    fn stamp(&self, step: Option<StepId>) -> Seq {
        step.map_or(self.task.seq, |id| self.task.steps[id].touched.0.max(self.task.shifted))
    }

    fn send(&mut self, step: Option<StepId>, errand: Errand, order: impl FnOnce(Ticket) -> Order) {
        self.tickets += 1;
        self.errands.insert(step, (errand, self.tickets));
        self.batch.orders.push(order(Ticket {
            step,
            stamp: self.stamp(step),
            serial: self.tickets,
            issued: self.now,
        }));
    }

    /// Ends an errand. Says whether its result still applies: if not, the step is simply looked at again.
    fn redeem(&mut self, ticket: Ticket) -> bool {
        if self.errands.get(&ticket.step).is_none_or(|&(_, serial)| serial != ticket.serial) {
            return false;
        }
        self.errands.remove(&ticket.step);
        self.dirty.extend(ticket.step);
        ticket.stamp == self.stamp(ticket.step) && self.pace == Pace::Driving
    }
}
