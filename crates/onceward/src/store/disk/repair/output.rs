//! Writing the commit log of a repaired store.

use std::path::Path;

use onceward_core::{Record, Seq, Summary, TaskId};

use crate::store::StoreError;
use crate::store::codec::{self, Block};
use crate::store::disk::commit_log::{CommitLog, Position};
use crate::store::disk::recent::{Entry, Head};
use crate::store::disk::segment::{Frame, Segment};

/// Entries are committed once they have about this many bytes.
const GROUP_BYTES: usize = 1 << 20;
/// About the size of an entry without its keys and records.
const ENTRY_BYTES: usize = 100;

/// Buffers entries, and commits them in groups.
pub(super) struct OutputLog {
    log: CommitLog,
    /// Each entry, with empty `records`, and its records.
    entries: Vec<(Entry<'static>, Vec<u8>)>,
    buffered_bytes: usize,
}

impl OutputLog {
    /// Numbers groups from `first_group`, so that a feed cursor of the damaged store repeats events and skips none.
    pub fn create(commits: &Path, first_group: u64) -> Result<Self, StoreError> {
        if first_group > 0 {
            Segment::replace(commits, 0, first_group, |_| Ok(()))?;
        }
        let start = Position { groups: first_group, segment: first_group, offset: 0 };
        Ok(Self { log: CommitLog::open(commits, start, start)?, entries: Vec::new(), buffered_bytes: 0 })
    }

    pub fn write_task(&mut self, task: (TaskId, Seq, Head), records: Vec<u8>) -> Result<(), StoreError> {
        self.write_entry(Entry { task: Some(task), keys: Vec::new(), records: Block(&[]) }, records)
    }

    /// Writes the first records of `task`.
    pub fn write_records(
        &mut self,
        task: &TaskId,
        summary: &Summary,
        records: &[Record],
    ) -> Result<(), StoreError> {
        let mut bytes = Vec::new();
        records.iter().for_each(|record| codec::put(&mut bytes, record));
        let head = Head::Log(Summary { seq: records.len() as Seq, ..summary.clone() });
        self.write_task((task.clone(), 0, head), bytes)
    }

    pub fn write_key(&mut self, key: String, value: String) -> Result<(), StoreError> {
        self.buffered_bytes += key.len() + value.len();
        self.write_entry(
            Entry { task: None, keys: vec![(key, Some(value))], records: Block(&[]) },
            Vec::new(),
        )
    }

    pub fn write_entry(&mut self, entry: Entry<'static>, records: Vec<u8>) -> Result<(), StoreError> {
        self.buffered_bytes += ENTRY_BYTES + records.len();
        self.entries.push((entry, records));
        if self.buffered_bytes >= GROUP_BYTES { self.commit_group().map(drop) } else { Ok(()) }
    }

    /// Commits the buffered entries, and returns the log's end.
    pub fn commit_group(&mut self) -> Result<Position, StoreError> {
        let (entries, records): (Vec<_>, Vec<_>) = self.entries.drain(..).unzip();
        let entries = entries
            .into_iter()
            .zip(&records)
            .map(|(entry, records)| Entry { records: Block(records), ..entry });
        self.log.commit(&entries.collect::<Vec<_>>(), &mut Frame::default())?;
        self.buffered_bytes = 0;
        Ok(self.log.end())
    }
}
