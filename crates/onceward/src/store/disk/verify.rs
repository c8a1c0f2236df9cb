//! Checking every byte of a store, and rebuilding sled from the commit log.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use onceward_core::{Summary, Task, TaskId};
use serde::{Deserialize, Serialize};

use super::SledStore;
use super::commit_log::Position;
use super::folder::{self, Folder, Legacy, Sled};
use super::index::Index;
use super::layers::Layers;
use super::log_reader::{ReadLimit, read_log, reject_gaps};
use super::recent::{Head, Recent};
use super::scan::Scan;
use crate::store::{Query, Store, StoreError, codec};

/// What a check of a whole store found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many tasks the commit log has.
    pub tasks: usize,
    /// How many events.
    pub events: u64,
    /// What is damaged. The store is sound if this is empty.
    pub damage: Vec<Damage>,
}

/// One damaged part of a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: String,
    /// The tasks that have lost events there, or may have.
    pub tasks: BTreeSet<TaskId>,
    /// Whether [`SledStore::rebuild`] mends it. Otherwise the store needs [`SledStore::repair`].
    pub rebuild_mends: bool,
}

impl Damage {
    pub(super) fn new(path: &Path, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into(), tasks: BTreeSet::new(), rebuild_mends: false }
    }

    /// Converts [`StoreError::Damaged`], without its advice, and returns any other error.
    pub(super) fn from_error(error: StoreError) -> Result<Self, StoreError> {
        let StoreError::Damaged { path, problem } = error else { return Err(error) };
        let advice = [StoreError::REPAIR_ADVICE, super::index::REBUILD_ADVICE];
        Ok(Self::new(
            &path,
            advice.iter().find_map(|advice| problem.strip_suffix(advice)).unwrap_or(&problem),
        ))
    }
}

impl Verification {
    /// Verifies the files of an open store if it has any, and otherwise reads and folds each of its logs.
    pub(crate) async fn verify_store(store: &dyn Store) -> Result<Self, StoreError> {
        match store.verify_files().await? {
            Some(verification) => Ok(verification),
            None => Self::by_reading(store).await,
        }
    }

    /// What shows of any store by reading and folding each of its logs.
    pub(crate) async fn by_reading(store: &dyn Store) -> Result<Self, StoreError> {
        let (mut found, mut query) = (Self::default(), Query::default());
        loop {
            let page = store.list(&query).await?;
            let Some((last, _)) = page.last() else { return Ok(found) };
            query.after = Some(last.clone());
            for (task, summary) in page {
                let problem = match store.load(&task).await {
                    Ok(log) => {
                        Task::fold(&log).err().filter(|_| !log.is_empty()).map(|error| error.to_string())
                    }
                    Err(StoreError::Damaged { problem, .. }) => Some(problem),
                    Err(StoreError::Removed(_)) => None,
                    Err(error) => return Err(error),
                };
                (found.tasks, found.events) = (found.tasks + 1, found.events + summary.seq);
                found.damage.extend(problem.map(|problem| Damage {
                    tasks: [task].into(),
                    ..Damage::new(Path::new("the database"), problem)
                }));
            }
        }
    }

    /// Fails with the first damage that `is_fatal` selects.
    pub(crate) fn reject_damage(self, is_fatal: impl Fn(&Damage) -> bool) -> Result<(), StoreError> {
        let damage = self.damage.into_iter().find(is_fatal);
        damage.map_or(Ok(()), |damage| Err(StoreError::damaged(&damage.path, damage.problem)))
    }

    fn from_scan(scan: &Scan, commits: &Path) -> Self {
        let (tasks, events) = scan.count_tasks_and_events();
        Self { tasks, events, damage: scan.list_damage(commits) }
    }

    /// Adds the result of comparing sled with the commit log.
    fn add_comparison(
        &mut self,
        sled_path: &Path,
        comparison: Result<Differences, StoreError>,
    ) -> Result<(), StoreError> {
        match (comparison, self.damage.last_mut()) {
            // The differences from a damaged log are the data that it has lost.
            (Ok(differences), Some(log_damage)) => {
                let lost =
                    differences.tasks.into_iter().filter(|&(_, kind)| kind == Difference::MissingFromLog);
                log_damage.tasks.extend(lost.map(|(task, _)| task));
            }
            (Ok(differences), None) => self.damage.extend(differences.into_damage(sled_path)),
            (Err(error), log_damage) => {
                let damage = Damage::from_error(error)?;
                let rebuild_mends = log_damage.is_none() && damage.path == sled_path;
                self.damage.push(Damage { rebuild_mends, ..damage });
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Difference {
    WrongInSled,
    /// sled has more than the commit log, so a rebuild would lose data.
    MissingFromLog,
}

/// The tasks and shared keys on which sled and the commit log disagree.
#[derive(Default)]
struct Differences {
    tasks: BTreeMap<TaskId, Difference>,
    keys: BTreeMap<String, Difference>,
}

impl Differences {
    fn compute(scan: &Scan, layers: &Layers) -> Result<Self, StoreError> {
        let list_tasks = |unfinished| {
            layers.list(&Query { unfinished, limit: usize::MAX, ..Query::default() }).map(BTreeMap::from_iter)
        };
        let (summaries, unfinished) = (list_tasks(false)?, list_tasks(true)?);
        let (wakes, remainder) = (BTreeMap::from_iter(layers.wakes()?), layers.remainder()?);
        let (keys, removed) = (BTreeMap::from_iter(remainder.keys), BTreeSet::from_iter(remainder.removed));
        let mut differences = Self::default();
        for (id, task) in &scan.tasks {
            let is_indexed = |summary: &Summary| {
                summary.ended != unfinished.contains_key(id)
                    && summary.wake.is_none_or(|wake| wakes.get(id) == Some(&wake))
            };
            let is_equal = summaries.get(id) == task.head.summary()
                && removed.contains(id) == (task.head == Head::Removed)
                && match task.head.summary() {
                    Some(summary) => {
                        is_indexed(summary)
                            && compute_checksum(layers, id)? == Some(task.checksum.clone().finalize())
                    }
                    None => true,
                };
            let is_sled_ahead =
                summaries.get(id).zip(task.head.summary()).is_some_and(|(sled, log)| sled.seq > log.seq);
            let kind = if is_sled_ahead { Difference::MissingFromLog } else { Difference::WrongInSled };
            differences.tasks.extend((!is_equal).then(|| (id.clone(), kind)));
        }
        let extra_tasks = summaries.keys().chain(&removed).filter(|id| !scan.tasks.contains_key(id));
        differences.tasks.extend(extra_tasks.map(|id| (id.clone(), Difference::MissingFromLog)));
        let wrong_keys = scan.keys.iter().filter(|(key, logged)| keys.get(*key) != logged.value.as_ref());
        differences.keys.extend(wrong_keys.map(|(key, _)| (key.clone(), Difference::WrongInSled)));
        let extra_keys = keys.into_keys().filter(|key| !scan.keys.contains_key(key));
        differences.keys.extend(extra_keys.map(|key| (key, Difference::MissingFromLog)));
        Ok(differences)
    }

    fn into_damage(self, sled_path: &Path) -> Option<Damage> {
        let rebuild_mends =
            self.tasks.values().chain(self.keys.values()).all(|&kind| kind == Difference::WrongInSled);
        let problem = format!(
            "it {} in {} task(s) and {} shared key(s)",
            if rebuild_mends { "differs from the commit log" } else { "has data that the commit log lacks," },
            self.tasks.len(),
            self.keys.len()
        );
        (self.tasks.len() + self.keys.len() > 0).then(|| Damage {
            tasks: self.tasks.into_keys().collect(),
            rebuild_mends,
            ..Damage::new(sled_path, problem)
        })
    }
}

/// The checksum of a task's encoded records, or `None` if they do not fold or the task has just been removed.
fn compute_checksum(layers: &Layers, task: &TaskId) -> Result<Option<u32>, StoreError> {
    let log = match layers.load(task) {
        Err(StoreError::Removed(_)) => return Ok(None),
        log => log?,
    };
    let mut bytes = Vec::new();
    log.iter().for_each(|record| codec::put(&mut bytes, record));
    Ok(Task::fold(&log).is_ok().then(|| crc32fast::hash(&bytes)))
}

/// Verifies a store that is taking appends. The caller keeps segments from being rewritten.
pub(super) fn verify_open_store(commits: &Path, layers: &Layers) -> Result<Verification, StoreError> {
    let end = layers.end();
    let scan = Scan::read(commits, Position::default(), ReadLimit::Position(end))?;
    let comparison = Differences::compute(&scan, layers).and_then(|mut differences| {
        // What was written during the comparison is expected to differ.
        let later = Scan::read(commits, end, ReadLimit::Position(layers.end()))?;
        differences.tasks.retain(|id, _| !later.tasks.contains_key(id));
        differences.keys.retain(|key, _| !later.keys.contains_key(key));
        Ok(differences)
    });
    let mut verification = Verification::from_scan(&scan, commits);
    verification.add_comparison(&commits.with_file_name(folder::SLED), comparison).map(|()| verification)
}

fn verify_closed_store(folder: &Folder, legacy: Legacy) -> Result<Verification, StoreError> {
    let scan = Scan::read(&folder.commits(), Position::default(), legacy.get_read_limit())?;
    let mut verification = Verification::from_scan(&scan, &folder.commits());
    let is_log_sound = verification.damage.is_empty();
    // A sled that the next open discards is not compared.
    if legacy.sled_is_sound {
        folder.mark_durably(legacy.groups, Sled::Open)?;
        let compare = || {
            let (index, mut tail) = (Index::open(&folder.sled())?, Recent::default());
            if is_log_sound {
                // After a kill sled is behind, and is read together with the log's tail.
                let gather = reject_gaps(|entries, end| index.gather(&mut tail, entries, end));
                read_log(&folder.commits(), index.position()?, ReadLimit::Position(scan.end), gather)?;
            }
            let layers = Layers::new(index, tail, scan.end);
            let differences = Differences::compute(&scan, &layers)?;
            layers.take_index().map_or(Ok(()), Index::close).map(|()| differences)
        };
        let comparison = compare();
        let is_readable = comparison.is_ok();
        verification.add_comparison(&folder.sled(), comparison)?;
        let needs_rebuild = verification.damage.iter().any(|damage| damage.rebuild_mends);
        let sled = if needs_rebuild || !is_readable { Sled::Damaged } else { Sled::Closed };
        folder.mark_durably(legacy.groups, sled)?;
    }
    let file_damage = folder.check_format().err().map(Damage::from_error).transpose()?;
    verification.damage.extend(file_damage);
    verification.damage.extend(
        legacy.get_mark_damage(&folder.path).map(|damage| Damage { rebuild_mends: is_log_sound, ..damage }),
    );
    Ok(verification)
}

impl SledStore {
    /// Reads all of a store's commit log and all of sled, and holds them against each other. This blocks.
    ///
    /// # Errors
    /// If the store is missing, in use or from a newer version. Damage is no error, but a finding.
    pub fn verify(path: impl AsRef<Path>) -> Result<Verification, StoreError> {
        let folder = Folder::open(path.as_ref(), false)?;
        verify_closed_store(&folder, folder.legacy()?)
    }

    /// Throws sled away, and makes it again from the commit log. This blocks.
    ///
    /// # Errors
    /// If the commit log is damaged or lacks data that sled has, in which case sled is left as it is; or as
    /// [`open_existing`](Self::open_existing).
    pub fn rebuild(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let folder = Folder::open(path.as_ref(), false)?;
        let legacy = folder.legacy()?;
        verify_closed_store(&folder, legacy)?.reject_damage(|damage| !damage.rebuild_mends)?;
        folder.mark_durably(legacy.groups, Sled::Damaged)?;
        Self::start(folder)
    }
}
