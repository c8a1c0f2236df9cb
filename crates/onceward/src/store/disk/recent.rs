//! The entries of the commit log, and those of them that are not yet in sled.

use std::ops::Range;

use foldhash::HashMap;
use onceward_core::{Record, Seq, Summary, TaskId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::commit_log::Position;
use crate::store::codec::{self, Block};
use crate::store::{RESTORED, RESTORED_REASON};

/// About what a run takes in memory besides its records.
const RUN_BYTES: usize = 400;

/// What there is of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Head {
    #[default]
    Nothing,
    /// Its log was removed, and its id stays taken.
    Removed,
    Log(Summary),
}

impl Head {
    /// The number of its last record; nothing if it may not be appended to.
    pub fn seq(&self) -> Option<Seq> {
        match self {
            Self::Nothing => Some(0),
            Self::Removed => None,
            Self::Log(summary) => Some(summary.seq),
        }
    }

    pub fn summary(&self) -> Option<&Summary> {
        if let Self::Log(summary) = self { Some(summary) } else { None }
    }
}

/// One atomic write, as the commit log holds it.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    /// The task, the number of its last record before, and what there is of it afterwards.
    pub task: Option<(TaskId, Seq, Head)>,
    pub keys: Vec<(String, Option<String>)>,
    #[serde(borrow)]
    pub records: Block<'a>,
}

impl<'a> Entry<'a> {
    /// The write that makes a runtime open the store braked. `reason` is a clause that says why.
    pub fn mark_restored(reason: &str) -> Self {
        let keys =
            vec![(RESTORED.into(), Some(String::new())), (RESTORED_REASON.into(), Some(reason.into()))];
        Self { task: None, keys, records: Block(&[]) }
    }

    /// The entries of a group: their count as a little-endian `u32`, and then each.
    pub fn all(payload: &'a [u8]) -> Result<Vec<Self>, String> {
        let (count, entries) = payload.split_first_chunk().ok_or("it is empty")?;
        codec::take_many(entries, u32::from_le_bytes(*count).into()).collect()
    }

    /// As many entries as can be made out in a damaged group.
    pub fn readable(payload: &'a [u8]) -> Vec<Self> {
        let entries =
            codec::take_many::<Self>(payload.get(4..).unwrap_or_default(), u64::MAX).map_while(Result::ok);
        entries.take_while(|entry| entry.task.is_some() || !entry.keys.is_empty()).collect()
    }
}

/// Records of one task that follow each other: encoded, or as the places of their pieces.
#[derive(Clone, Debug)]
pub(super) struct Run<R = Vec<u8>> {
    pub after: Seq,
    pub head: Head,
    pub records: R,
}

pub(super) type Pieces = SmallVec<Range<usize>, 6>;

impl Run<Pieces> {
    pub fn length(&self) -> usize {
        self.records.iter().map(Range::len).sum()
    }
}

/// Adds to `log` those records of a run that it does not have yet.
pub(super) fn extend_log(log: &mut Vec<Record>, after: Seq, last: Seq, records: &[u8]) -> Result<(), String> {
    if last <= log.len() as Seq {
        return Ok(());
    }
    for record in codec::take_many::<Record>(records, last.saturating_sub(after)) {
        let (record, next) = (record?, log.len() as Seq + 1);
        if record.seq > next {
            return Err(format!("event {next} is missing"));
        }
        if record.seq == next {
            log.push(record);
        }
    }
    Ok(())
}

/// Entries gathered by task.
#[derive(Debug, Default)]
pub(super) struct Recent {
    pub runs: HashMap<TaskId, Run<Pieces>>,
    pub keys: HashMap<String, Option<String>>,
    /// The records of all runs, as they came.
    records: Vec<u8>,
    pub bytes: usize,
    /// The commit log's end after the last of them.
    pub end: Position,
    /// Up to here, no write of the log has been left for a later move.
    pub whole_to: Position,
}

impl Recent {
    pub fn after(end: Position) -> Self {
        Self { end, whole_to: end, ..Self::default() }
    }

    /// Takes all of the group that ends at `end`.
    pub fn add<'a>(&mut self, entries: impl IntoIterator<Item = Entry<'a>>, end: Position) {
        entries.into_iter().for_each(|entry| self.push(entry));
        (self.end, self.whole_to) = (end, end);
    }

    pub fn push(&mut self, Entry { task, keys, records }: Entry<'_>) {
        self.bytes += records.0.len() + 64;
        self.keys.extend(keys);
        if let Some((task, after, head)) = task {
            let run = self.runs.entry(task).or_insert_with(|| Run {
                after,
                head: Head::Nothing,
                records: Pieces::new(),
            });
            self.bytes += if run.records.is_empty() { RUN_BYTES } else { 0 };
            run.head = head;
            run.records.push(self.records.len()..self.records.len() + records.0.len());
            self.records.extend_from_slice(records.0);
        }
    }

    /// Empties it, and keeps room for twice what it had.
    pub fn cleared(self) -> Self {
        let Self { mut runs, mut records, .. } = self;
        runs.shrink_to(2 * runs.len());
        records.shrink_to(2 * records.len());
        runs.clear();
        records.clear();
        Self { runs, records, ..Self::default() }
    }

    /// Adds the pieces of a run to `records`.
    pub fn join(&self, pieces: &Pieces, records: &mut Vec<u8>) {
        pieces.iter().for_each(|piece| records.extend_from_slice(&self.records[piece.clone()]));
    }

    pub fn run(&self, task: &TaskId) -> Option<Run> {
        let (Run { after, head, records: pieces }, mut records) = (self.runs.get(task)?, Vec::new());
        self.join(pieces, &mut records);
        Some(Run { after: *after, head: head.clone(), records })
    }
}
