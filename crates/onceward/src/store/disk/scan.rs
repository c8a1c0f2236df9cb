//! One pass over the commit log that continues past damage, and records what is readable and what is lost.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use onceward_core::{Seq, TaskId};

use super::commit_log::Position;
use super::fragments::Fragments;
use super::log_reader::{Gap, LogItem, ReadLimit, read_log};
use super::recent::{Entry, Head};
use super::verify::Damage;
use crate::store::StoreError;

/// A task as the readable part of the commit log has it.
#[derive(Default)]
pub(super) struct LoggedTask {
    pub head: Head,
    /// Of its encoded records.
    pub checksum: crc32fast::Hasher,
    /// Its records after this `seq` are all readable. It is 0 if none is missing.
    pub contiguous_after: Seq,
    /// The index, among all readable entries, of the first entry of those records.
    pub first_entry_index: u64,
    pub last_group: u64,
    /// The index in [`Scan::losses`] of the first loss after its last entry.
    pub next_loss_index: usize,
    /// The index of the loss that removed some of its earlier records.
    earlier_loss_index: Option<usize>,
}

/// The last readable write of a shared key.
pub(super) struct LoggedKey {
    pub value: Option<String>,
    pub group: u64,
    /// The index in [`Scan::losses`] of the first loss after that write.
    pub next_loss_index: usize,
}

/// A [`Gap`], with what its bytes still show.
pub(super) struct Loss {
    pub damage: Damage,
    pub groups: Range<u64>,
    pub fragments: Fragments,
}

#[derive(Default)]
pub(super) struct Scan {
    /// Includes removed tasks.
    pub tasks: BTreeMap<TaskId, LoggedTask>,
    pub keys: BTreeMap<String, LoggedKey>,
    pub losses: Vec<Loss>,
    pub end: Position,
    entry_count: u64,
}

impl Scan {
    pub fn read(commits: &Path, start: Position, limit: ReadLimit) -> Result<Self, StoreError> {
        let mut scan = Self::default();
        scan.end = read_log(commits, start, limit, |item| {
            match item {
                LogItem::Group(entries, end) => {
                    entries.into_iter().for_each(|entry| scan.add_entry(entry, end.groups - 1))
                }
                LogItem::Gap(gap) => scan.add_gap(gap),
            }
            Ok(())
        })?;
        Ok(scan)
    }

    fn add_gap(&mut self, Gap { path, problem, groups, bytes }: Gap<'_>) {
        let fragments = Fragments::search(bytes);
        let damage =
            Damage { tasks: fragments.tasks.keys().cloned().collect(), ..Damage::new(path, problem) };
        self.losses.push(Loss { damage, groups, fragments });
    }

    fn add_entry(&mut self, Entry { task, keys, records }: Entry<'_>, group: u64) {
        let (next_loss_index, entry_index) = (self.losses.len(), self.entry_count);
        self.entry_count += 1;
        self.keys
            .extend(keys.into_iter().map(|(key, value)| (key, LoggedKey { value, group, next_loss_index })));
        let Some((id, after, head)) = task else { return };
        let task = self.tasks.entry(id).or_default();
        if head.summary().is_none() || after == 0 {
            *task = LoggedTask { first_entry_index: entry_index, ..LoggedTask::default() };
        } else if Some(after) != task.head.seq() {
            (task.contiguous_after, task.first_entry_index) = (after, entry_index);
            task.earlier_loss_index.get_or_insert(task.next_loss_index);
        }
        (task.head, task.last_group, task.next_loss_index) = (head, group, next_loss_index);
        task.checksum.update(records.0);
    }

    /// Each loss, with the tasks that have lost events in it or may have. An unfinished task may have, unless a later
    /// entry shows its log to be contiguous.
    pub fn list_damage(&self, commits: &Path) -> Vec<Damage> {
        let mut damage: Vec<Damage> = self.losses.iter().map(|loss| loss.damage.clone()).collect();
        let mut unexplained = Damage::new(commits, "no group is missing, but some tasks lack events");
        for (id, task) in &self.tasks {
            if let Some(index) = task.earlier_loss_index {
                damage.get_mut(index).unwrap_or(&mut unexplained).tasks.insert(id.clone());
            }
            if task.head.summary().is_some_and(|summary| !summary.ended)
                && let Some(damage) = damage.get_mut(task.next_loss_index)
            {
                damage.tasks.insert(id.clone());
            }
        }
        damage.extend((!unexplained.tasks.is_empty()).then_some(unexplained));
        damage
    }

    /// How many tasks have a log, and how many events those have.
    pub fn count_tasks_and_events(&self) -> (usize, u64) {
        let summaries = self.tasks.values().filter_map(|task| task.head.summary());
        summaries
            .fold((0, 0), |(task_count, event_count), summary| (task_count + 1, event_count + summary.seq))
    }
}
