//! Salvaging a damaged store into a new one.

mod output;
mod sled_source;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use onceward_core::{Pool, Seq, StepPath, TaskId};
use serde::Serialize;

use self::output::OutputLog;
use self::sled_source::SledSource;
use super::SledStore;
use super::commit_log::Position;
use super::copy::create_braked_store;
use super::folder::{self, Folder, ReadOnlyStore};
use super::fragments::{TaskFragment, list_attempted_steps};
use super::log_reader::{LogItem, ReadLimit, read_log};
use super::recent::{Entry, Head};
use super::scan::{Loss, Scan};
use super::verify::Damage;
use crate::store::{SALT, StoreError, codec};

const RESTORED_REASON_TEXT: &str = "the store was salvaged from a damaged one by `onceward repair`";

/// What [`SledStore::repair`] salvaged, and what it could not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// How many tasks the new store has.
    pub tasks: usize,
    /// How many events they have.
    pub events: u64,
    /// What is damaged in the source.
    pub damage: Vec<Damage>,
    /// Tasks whose logs lack events before their last. The new store has only their ids, which cannot be used again.
    pub lost_tasks: Vec<AffectedTask>,
    /// Tasks that the new store has, but whose latest events may be missing.
    pub uncertain_tasks: Vec<AffectedTask>,
    /// Shared keys that may be outdated or missing.
    pub uncertain_keys: BTreeSet<String>,
    /// The groups that neither the commit log nor sled has for certain. They may have held tasks and shared keys that
    /// are not listed above. If this and `lost_tasks` are empty, the new store lacks nothing.
    pub unrecovered_groups: Vec<Range<u64>>,
}

/// A task that has lost events, or may have.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AffectedTask {
    /// Its id.
    pub task: TaskId,
    /// The steps that are known to have attempts which the new store does not show. There may be others.
    pub attempted_steps: BTreeSet<StepPath>,
}

impl SledStore {
    /// Salvages the store in `from`, which stays as it is, into the empty directory `to`. This blocks.
    ///
    /// Data that the commit log has lost is taken from sled. The new store opens braked, as a restored backup does.
    ///
    /// # Errors
    /// If `from` is missing, in use or from a newer version, or `to` is not empty or cannot be written.
    pub fn repair(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Repair, StoreError> {
        let source = ReadOnlyStore::open(from.as_ref())?;
        create_braked_store(to.as_ref(), RESTORED_REASON_TEXT, |output| salvage_store(&source, output))
    }
}

fn salvage_store(source: &ReadOnlyStore, output: &Folder) -> Result<(Position, Repair), StoreError> {
    let (commits, limit) = (source.path.join(folder::COMMITS), source.legacy.get_read_limit());
    let scan = Scan::read(&commits, Position::default(), limit)?;
    let sled_copy_path = output.path.join("sled.source");
    let sled = SledSource::open(source, &sled_copy_path)?;
    let first_group = scan.end.groups.max(source.legacy.groups).max(sled.group_count);
    let mut salvage = Salvage {
        scan: &scan,
        sled,
        output: OutputLog::create(&output.commits(), first_group)?,
        copied_from_entry: BTreeMap::new(),
        lost_tasks: BTreeMap::new(),
        salvaged_tasks: BTreeMap::new(),
    };
    // First as well as last, so that an interrupted repair cannot itself be mistaken for a complete store.
    salvage.output.write_entry(Entry::mark_restored(RESTORED_REASON_TEXT), Vec::new())?;
    let fragment_ids = scan.losses.iter().flat_map(|loss| loss.fragments.tasks.keys());
    let task_ids: BTreeSet<TaskId> =
        scan.tasks.keys().chain(&salvage.sled.task_ids).chain(fragment_ids).cloned().collect();
    task_ids.iter().try_for_each(|id| salvage.salvage_task(id))?;
    salvage.copy_log_entries(&commits, limit)?;
    let mut repair = Repair { damage: scan.list_damage(&commits), ..Repair::default() };
    salvage.account_for_tasks(&mut repair)?;
    salvage.salvage_keys(&mut repair)?;
    let end = salvage.output.commit_group()?;

    repair.unrecovered_groups =
        salvage.list_unrecovered_losses().map(|(_, loss)| loss.groups.clone()).collect();
    repair.damage.extend(salvage.sled.damage.take());
    repair.damage.extend(source.format_error.clone().map(Damage::from_error).transpose()?);
    repair.damage.extend(source.legacy.get_mark_damage(&source.path));
    drop(salvage);
    folder::remove_if_present(&sled_copy_path)?;

    let written = Scan::read(&output.commits(), Position::default(), ReadLimit::Position(end))?;
    if let Some(damage) = written.list_damage(&output.commits()).first() {
        return Err(StoreError::damaged(&damage.path, &damage.problem));
    }
    (repair.tasks, repair.events) = written.count_tasks_and_events();
    Ok((end, repair))
}

/// What the new store has of a task.
struct SalvagedTask {
    seq: Seq,
    has_ended: bool,
    is_in_sled: bool,
}

struct Salvage<'a> {
    scan: &'a Scan,
    sled: SledSource,
    output: OutputLog,
    /// For each task that is copied from the commit log, the index of the first entry to copy.
    copied_from_entry: BTreeMap<TaskId, u64>,
    /// With the steps that they attempted.
    lost_tasks: BTreeMap<TaskId, BTreeSet<StepPath>>,
    salvaged_tasks: BTreeMap<TaskId, SalvagedTask>,
}

impl<'a> Salvage<'a> {
    /// Each loss that sled does not make up for, with its index.
    fn list_unrecovered_losses(&self) -> impl Iterator<Item = (usize, &'a Loss)> {
        self.scan.losses.iter().enumerate().filter(|(_, loss)| !self.sled.covers(loss.groups.end))
    }

    /// Decides where the records of `id` come from, and writes those that come from sled.
    fn salvage_task(&mut self, id: &TaskId) -> Result<(), StoreError> {
        let (logged, sled_head) = (self.scan.tasks.get(id), self.sled.read_head(id)?);
        let log_head = logged.map(|task| &task.head);
        if [log_head, sled_head.as_ref()].contains(&Some(&Head::Removed)) {
            return self.output.write_task((id.clone(), 0, Head::Removed), Vec::new());
        }
        // sled has not reached the task's removal.
        if logged.is_some_and(|task| task.head == Head::Nothing && task.last_group >= self.sled.group_count) {
            return Ok(());
        }
        let (log_summary, sled_summary) =
            (log_head.and_then(Head::summary), sled_head.as_ref().and_then(Head::summary));
        let [log_seq, sled_seq] =
            [log_summary, sled_summary].map(|summary| summary.map_or(0, |summary| summary.seq));
        let missing_count = logged.map_or(0, |task| task.contiguous_after) as usize;
        let sled_records = match sled_summary.filter(|_| sled_seq > log_seq || missing_count > 0) {
            Some(summary) => self.sled.read_records(id, summary)?.unwrap_or_default(),
            None => Vec::new(),
        };
        let summary = match (logged.zip(log_summary), sled_summary) {
            (_, Some(summary)) if sled_records.len() as Seq > log_seq => {
                self.output.write_records(id, summary, &sled_records)?;
                summary
            }
            (Some((task, summary)), _) if sled_records.len() >= missing_count && sled_seq <= log_seq => {
                if missing_count > 0 {
                    self.output.write_records(id, summary, &sled_records[..missing_count])?;
                }
                self.copied_from_entry.insert(id.clone(), task.first_entry_index);
                summary
            }
            // It was removed, or only damaged bytes name it.
            (None, None) => return Ok(()),
            _ => {
                self.lost_tasks.insert(id.clone(), list_attempted_steps(sled_records).collect());
                return Ok(());
            }
        };
        let task = SalvagedTask { seq: summary.seq, has_ended: summary.ended, is_in_sled: sled_seq > 0 };
        self.salvaged_tasks.insert(id.clone(), task);
        Ok(())
    }

    /// Reads the commit log again, in the same order as the scan did.
    fn copy_log_entries(&mut self, commits: &Path, limit: ReadLimit) -> Result<(), StoreError> {
        let mut entry_indexes = 0..;
        let copy_group = |item: LogItem<'_>| {
            let LogItem::Group(entries, _) = item else { return Ok(()) };
            for (Entry { task, records, .. }, entry_index) in entries.into_iter().zip(&mut entry_indexes) {
                let Some((id, after, head)) = task else { continue };
                if self.copied_from_entry.get(&id).is_some_and(|&first_index| entry_index >= first_index) {
                    self.output.write_task((id, after, head), records.0.to_vec())?;
                } else if let Some(attempted_steps) = self.lost_tasks.get_mut(&id) {
                    // Up to the end of the block.
                    let records = codec::take_many(records.0, u64::MAX).map_while(Result::ok);
                    attempted_steps.extend(list_attempted_steps(records));
                }
            }
            Ok(())
        };
        read_log(commits, Position::default(), limit, copy_group).map(drop)
    }

    /// Reserves the ids of lost tasks, and lists those and the uncertain ones in `repair`.
    fn account_for_tasks(&mut self, repair: &mut Repair) -> Result<(), StoreError> {
        let unrecovered: Vec<_> = self.list_unrecovered_losses().collect();
        let mut uncertain_tasks = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, task) in self.salvaged_tasks.iter().filter(|(_, task)| !task.has_ended) {
            let next_loss_index = self.scan.tasks.get(id).map_or(0, |task| task.next_loss_index);
            let precedes_unrecovered_loss =
                unrecovered.last().is_some_and(|&(index, _)| index >= next_loss_index);
            if precedes_unrecovered_loss || (!task.is_in_sled && next_loss_index < self.scan.losses.len()) {
                uncertain_tasks.insert(id.clone(), BTreeSet::new());
            }
        }
        for (id, TaskFragment { seq, attempted_steps }) in
            unrecovered.iter().flat_map(|(_, loss)| &loss.fragments.tasks)
        {
            let was_removed = self.scan.tasks.get(id).is_some_and(|task| task.head.summary().is_none());
            let affected = match self.salvaged_tasks.get(id) {
                Some(task) if task.seq < *seq => &mut uncertain_tasks,
                None if !was_removed => &mut self.lost_tasks,
                _ => continue,
            };
            affected.entry(id.clone()).or_default().extend(attempted_steps.iter().cloned());
        }
        for id in self.lost_tasks.keys() {
            self.output.write_task((id.clone(), 0, Head::Removed), Vec::new())?;
        }
        [repair.lost_tasks, repair.uncertain_tasks] = [std::mem::take(&mut self.lost_tasks), uncertain_tasks]
            .map(|tasks| {
                tasks
                    .into_iter()
                    .map(|(task, attempted_steps)| AffectedTask { task, attempted_steps })
                    .collect()
            });
        Ok(())
    }

    /// Writes the latest known value of each shared key, and lists the uncertain ones in `repair`.
    fn salvage_keys(&mut self, repair: &mut Repair) -> Result<(), StoreError> {
        let (scan, mut keys) = (self.scan, std::mem::take(&mut self.sled.keys));
        for (key, logged) in &scan.keys {
            let may_be_outdated =
                logged.next_loss_index < scan.losses.len() || self.sled.group_count > scan.end.groups;
            let is_sled_newer = may_be_outdated
                && logged.group < self.sled.group_count
                && (self.sled.is_complete || keys.contains_key(key));
            match &logged.value {
                _ if is_sled_newer => None,
                Some(value) => keys.insert(key.clone(), value.clone()),
                None => keys.remove(key),
            };
        }
        let unrecovered: Vec<_> = self.list_unrecovered_losses().collect();
        let is_written_after = |key: &str, loss_index| {
            scan.keys.get(key).is_some_and(|logged| logged.next_loss_index > loss_index)
        };
        for &(loss_index, Loss { fragments, .. }) in &unrecovered {
            // An identity that was taken stays taken, and a pool stays spent. Nothing is released on unverified data.
            for swap in fragments.swaps.iter().filter(|swap| !is_written_after(&swap.key, loss_index)) {
                if let Some(value) = swap.new.as_ref().filter(|_| keys.get(&swap.key) == swap.old.as_ref()) {
                    keys.insert(swap.key.clone(), value.clone());
                }
            }
            repair
                .uncertain_keys
                .extend(fragments.keys.iter().filter(|key| !is_written_after(key, loss_index)).cloned());
        }
        if let Some(&(loss_index, _)) = unrecovered.last() {
            let pool_prefix = Pool::key("");
            let pools =
                keys.keys().filter(|key| key.starts_with(&pool_prefix) && !is_written_after(key, loss_index));
            repair.uncertain_keys.extend(pools.cloned());
            repair.uncertain_keys.extend((!keys.contains_key(SALT)).then(|| SALT.into()));
        }
        keys.into_iter().try_for_each(|(key, value)| self.output.write_key(key, value))
    }
}
