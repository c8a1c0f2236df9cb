//! The one thread that writes: it gathers the appends of all tasks, syncs once and acknowledges.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use onceward_core::{Seq, TaskId};
use tokio::sync::oneshot;

use super::commit_log::CommitLog;
use super::file_identity::IdentityFile;
use super::folder::{Folder, Sled};
use super::layers::Layers;
use super::recent::{Entry, Head};
use super::segment::Frame;
use crate::store::codec::Block;
use crate::store::{StoreError, Swap};

/// A group takes no more writes once it has this many bytes.
const GROUP_BYTES: usize = 4 << 20;

/// After a group of this many writes, the next begins no sooner than `BUSY_PACE` after it did. Each sync costs
/// processor time, which is what a busy host is short of.
const BUSY_WRITES: usize = 16;
const BUSY_PACE: Duration = Duration::from_micros(250);

/// After a short wait for a write, the next is looked out for this long. Waking a core that sleeps takes about as long as a sync.
const LOOKOUT: Duration = Duration::from_micros(120);
const SHORT_WAIT: Duration = Duration::from_micros(300);

pub(super) type Ack = oneshot::Sender<Result<(), StoreError>>;

#[allow(clippy::large_enum_variant, reason = "nearly all are writes")]
pub(super) enum Job {
    Write(Write, Ack),
    /// Begin a new segment with the next group.
    Seal,
    Close(Ack),
}

/// One atomic write.
#[derive(Default)]
pub(super) struct Write {
    pub task: Option<(TaskId, Seq, Head)>,
    pub swaps: Vec<Swap>,
    /// Encoded by the thread that made them, which has them in its cache.
    pub records: Vec<u8>,
}

/// The writes that the next sync covers.
#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    bytes: usize,
    acks: Vec<Ack>,
    heads: HashMap<TaskId, Option<Seq>>,
    keys: HashMap<String, Option<String>>,
    frame: Frame,
}

pub(super) struct Writer {
    pub log: CommitLog,
    pub identity: IdentityFile,
    pub layers: Arc<Layers>,
    pub mover: JoinHandle<()>,
    pub history: Arc<super::History>,
    pub folder: Folder,
}

/// `waited` is how long the last one took to come.
fn next_job(jobs: &Receiver<Job>, waited: &mut Duration) -> Option<Job> {
    let (began, mut job) = (Instant::now(), jobs.try_recv().ok());
    while job.is_none() && *waited < SHORT_WAIT && began.elapsed() < LOOKOUT {
        std::thread::yield_now();
        job = jobs.try_recv().ok();
    }
    let job = job.or_else(|| jobs.recv().ok());
    *waited = began.elapsed();
    job
}

impl Writer {
    /// Runs until it is told to close or the store is dropped.
    pub fn run(mut self, jobs: &Receiver<Job>) {
        let (mut group, mut closer, mut waited) = (Group::default(), None, Duration::MAX);
        while closer.is_none() {
            let Some(first) = next_job(jobs, &mut waited) else { break };
            for job in std::iter::once(first).chain(jobs.try_iter()) {
                match job {
                    Job::Write(write, ack) => match self.admit(write, &mut group) {
                        Ok(()) => group.acks.push(ack),
                        Err(error) => drop(ack.send(Err(error))),
                    },
                    Job::Seal => self.log.seal(),
                    Job::Close(ack) => closer = Some(ack),
                }
                if closer.is_some() || group.bytes >= GROUP_BYTES {
                    break;
                }
            }
            let (began, is_busy) = (Instant::now(), group.writes.len() >= BUSY_WRITES);
            self.commit(&mut group);
            if is_busy {
                std::thread::sleep(BUSY_PACE.saturating_sub(began.elapsed()));
            }
        }
        self.close(closer);
    }

    fn admit(&self, write: Write, group: &mut Group) -> Result<(), StoreError> {
        let mut fits = true;
        if let Some((task, after, _)) = &write.task {
            fits =
                Some(*after) == group.heads.get(task).copied().map_or_else(|| self.layers.seq(task), Ok)?;
        }
        for swap in &write.swaps {
            fits &= swap.old
                == group.keys.get(&swap.key).cloned().map_or_else(|| self.layers.get(&swap.key), Ok)?;
        }
        if !fits {
            return Err(self.layers.failure().unwrap_or(StoreError::Conflict));
        }
        group.heads.extend(write.task.iter().map(|(task, _, head)| (task.clone(), head.seq())));
        group.keys.extend(write.swaps.iter().map(|swap| (swap.key.clone(), swap.new.clone())));
        group.bytes += write.records.len();
        group.writes.push(write);
        Ok(())
    }

    fn commit(&mut self, group: &mut Group) {
        if group.writes.is_empty() {
            return;
        }
        let entries = group.writes.iter_mut().map(|Write { task, swaps, records }| Entry {
            task: task.take(),
            keys: swaps.drain(..).map(|swap| (swap.key, swap.new)).collect(),
            records: Block(records),
        });
        let result =
            self.write(entries.collect(), &mut group.frame).inspect_err(|error| self.layers.fail(error));
        for ack in group.acks.drain(..) {
            let _ = ack.send(result.clone());
        }
        group.heads.clear();
        group.keys.clear();
        group.writes.clear();
        group.bytes = 0;
    }

    fn write(&mut self, entries: Vec<Entry<'_>>, frame: &mut Frame) -> Result<(), StoreError> {
        // After a failed write or sync nobody knows what the file holds, so it is left for the next open to judge.
        self.layers.failure().map_or(Ok(()), Err)?;
        self.log.commit(&entries, frame)?;
        self.folder.mark(self.log.end().groups, Sled::Open)?;
        self.identity.update_if_due(self.log.end().groups)?;
        self.layers.publish(entries, self.log.end());
        Ok(())
    }

    fn close(self, ack: Option<Ack>) {
        let Self { log, mut identity, layers, mover, history, folder } = self;
        let answer = |result| drop(ack.map(|ack| ack.send(result)));
        layers.begin_closing();
        history.close();
        log.trim();
        let recorded = identity.update_durably(log.end().groups);
        if let Some(failure) = layers.failure() {
            let _ = folder.mark_durably(log.end().groups, Sled::Damaged);
            // sled can hang on a full disk, so nobody is kept waiting for it. The lock is held until it has let go.
            answer(Err(failure));
            let _ = mover.join();
            return drop(layers.take_index());
        }
        let _ = mover.join();
        let closed = layers
            .failure()
            .map_or(Ok(()), Err)
            .and_then(|()| layers.take_index().map_or(Ok(()), |index| index.close()));
        let (sled, closed) = match closed {
            Ok(()) => (Sled::Closed, Ok(())),
            // sled is flushed but not synced, as after a kill.
            Err(error) if error.is_descriptor_exhaustion() && layers.failure().is_none() => {
                (Sled::Open, Ok(()))
            }
            Err(error) => (Sled::Damaged, Err(error)),
        };
        let marked = folder.mark_durably(log.end().groups, sled);
        drop((layers.take_index(), folder));
        answer(closed.and(marked).and(recorded));
    }
}
