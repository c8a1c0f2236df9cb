//! Rule 2: commit, and only then dispatch or answer.

use actix::{ActorContext, Context};
use foldhash::HashSet;
use onceward_core::driver::{Order, Pace};
use onceward_core::{CaseId, Event, Record, Seq, Task, Timestamp};

use super::queue::Queue;
use super::{Change, TaskActor};
use crate::actors::Reply;
use crate::descriptors::DescriptorPermit;
use crate::journal::Packer;
use crate::store::{Append, StoreError, Stored, Swap};
use crate::{Error, telemetry};

/// What waits for the records before it to be on stable storage.
pub(super) enum Then {
    /// With the descriptors of an attempt that did not queue for them.
    Order(Order, Option<DescriptorPermit>),
    /// It is given the error if they cannot be stored.
    Call(Callback),
}

type Callback = Box<dyn FnOnce(Option<&Error>) + Send>;

impl Then {
    pub fn answer<T: Send + 'static>(reply: Reply<T>, answer: Result<T, Error>) -> Self {
        Self::Call(Box::new(|failure| drop(reply.send(failure.cloned().map_or(answer, Err)))))
    }
}

/// The records and orders of one task on their way to the store, one append at a time.
#[derive(Default)]
pub(super) struct Journal {
    pub packer: Packer,
    /// Whether this actor has added to the log.
    pub has_grown: bool,
    /// The cases that it has opened, and that the host has not been told of.
    pub new_cases: HashSet<CaseId>,
    records: Vec<Record>,
    then: Queue<Then>,
    /// The append that is under way, and how many of those wait for it.
    pub appending: Option<(Stored<()>, usize)>,
    /// The `wake` that this actor last stored.
    wake: Option<Option<Timestamp>>,
    /// While a timer runs: the first record that was held back when it was set.
    lingering: Option<Seq>,
}

impl Journal {
    pub fn new(packer: Packer) -> Self {
        Self { packer, ..Self::default() }
    }

    pub fn add(
        &mut self,
        records: impl Iterator<Item = Record>,
        masked: &mut Option<Box<Task>>,
    ) -> Result<(), Error> {
        for mut record in records {
            self.has_grown = true;
            if let Event::CaseOpened(case) = &record.event {
                self.new_cases.insert(case.id);
            }
            match (self.packer.pack(&mut record)?, &mut *masked) {
                (Some(shown), Some(masked)) => masked.apply(&shown)?,
                (Some(shown), None) => *masked = Some(Box::new(Task::fold([&shown])?)),
                (None, _) => {}
            }
            self.records.push(record);
        }
        Ok(())
    }

    pub fn then(&mut self, then: Then) {
        self.then.push(then);
    }

    /// The packed records that no append has taken yet.
    pub fn get_unstored_records(&self) -> &[Record] {
        &self.records
    }

    pub fn is_idle(&self) -> bool {
        self.records.is_empty() && self.then.is_empty() && self.appending.is_none()
    }
}

/// The shared key that leads from a case to its task.
pub(crate) fn case_key(case: CaseId) -> String {
    format!("case/{case}")
}

impl TaskActor {
    pub(super) fn commit(&mut self, ctx: &mut Context<Self>) {
        let (Ok(driver), None) = (&self.driver, &self.journal.appending) else { return };
        if self.journal.records.is_empty() {
            // A task that has come to rest says so, or every start of a host would replay it.
            let rests = driver.pace() == Pace::Driving && driver.is_at_rest() && !driver.task().is_finished();
            let is_outdated = rests && self.journal.wake != Some(driver.summary().wake);
            self.release(self.journal.then.len(), ctx);
            if is_outdated { self.append() } else { self.retire_if_idle(ctx) }
        } else if !driver.flow_is_running()
            || self.journal.then.iter().any(|then| matches!(then, Then::Order(..)))
        {
            self.append();
        } else if self.journal.lingering.is_none() {
            // No order waits on these records, so they are held for the flow's next step, and both share a sync.
            self.journal.lingering = self.journal.records.first().map(|record| record.seq);
            self.host.lingerers.remind(&self.letterbox);
        }
    }

    /// One timer serves many steps. It ends only the holding that it was set for.
    pub(super) fn end_lingering(&mut self, ctx: &mut Context<Self>) {
        let held = self.journal.lingering.take();
        match self.journal.records.first() {
            Some(first) if Some(first.seq) == held && self.journal.appending.is_none() => self.append(),
            Some(_) => self.commit(ctx),
            None => {}
        }
    }

    fn swaps(&self, records: &[Record]) -> Vec<Swap> {
        let mut swaps: Vec<Swap> = Vec::new();
        for record in records {
            match &record.event {
                Event::CaseOpened(case) => {
                    swaps.push(Swap { key: case_key(case.id), old: None, new: Some(self.id.to_string()) })
                }
                Event::SharedChanged { key, old, value } => {
                    match swaps.iter_mut().find(|swap| swap.key == *key) {
                        Some(swap) => swap.new.clone_from(value),
                        None => swaps.push(Swap { key: key.clone(), old: old.clone(), new: value.clone() }),
                    }
                }
                _ => {}
            }
        }
        swaps
    }

    fn append(&mut self) {
        let Ok(driver) = &self.driver else { return };
        let (records, summary) = (std::mem::take(&mut self.journal.records), driver.summary());
        self.journal.wake = Some(summary.wake);
        records.iter().for_each(telemetry::count);
        let append = Append { task: self.id.clone(), swaps: self.swaps(&records), records, summary };
        self.journal.appending = Some((self.shared.store.append(append), self.journal.then.len()));
    }

    pub(super) fn appended(&mut self, stored: Result<(), StoreError>, ctx: &mut Context<Self>) {
        let Some((_, due)) = self.journal.appending.take() else { return };
        match stored {
            Ok(()) => {
                self.shared.stored.get().inspect(|stored| stored.notify_waiters());
                self.release(due, ctx);
                self.commit(ctx);
            }
            // The log is not what this actor thinks, so it makes way for one that replays it.
            Err(StoreError::Conflict | StoreError::Deposed) => {
                // Until it is gone, nothing that waited for the append may be released.
                self.journal.appending = Some((Box::pin(std::future::pending()), due));
                ctx.stop();
            }
            Err(error) => self.fail(error.into(), ctx),
        }
    }

    fn release(&mut self, due: usize, ctx: &mut Context<Self>) {
        let mut report = None;
        for _ in 0..due {
            match self.journal.then.pop() {
                Some(Then::Order(order, permit)) => self.carry_out(order, permit, &mut report, ctx),
                Some(Then::Call(call)) => self.host.reply(|| call(None)),
                None => {}
            }
        }
    }

    /// Gives the task up: nothing that was decided and not stored is carried out.
    pub(super) fn fail(&mut self, error: Error, ctx: &mut Context<Self>) {
        tracing::error!(task = %self.id, %error, "the task cannot go on");
        let mut waiting = std::mem::take(&mut self.journal).then;
        while let Some(then) = waiting.pop() {
            if let Then::Call(call) = then {
                call(Some(&error));
            }
        }
        self.waiters.fail(&error);
        (self.flow, self.user_code, self.holdings) = Default::default();
        self.driver = Err(error.clone());
        self.status(Change::Failed(error));
        self.advance(self.shared.clock.now(), ctx);
    }
}
