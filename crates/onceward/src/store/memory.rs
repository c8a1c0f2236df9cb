//! A store that lasts as long as the value.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use onceward_core::{Record, Seq, Summary, TaskId, Timestamp};

use super::{Append, Cursor, Feed, Query, Remainder, Removal, Store, StoreError, Stored, Swap};
use crate::lock;

/// A store in memory, for tests. Clones share their logs, so a second runtime can take over from a first.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Logs>>);

#[derive(Debug, Default)]
struct Logs {
    tasks: BTreeMap<TaskId, (Vec<Record>, Summary)>,
    removed: BTreeSet<TaskId>,
    keys: BTreeMap<String, String>,
    order: Vec<(TaskId, std::ops::Range<usize>)>,
}

impl Logs {
    /// Makes the swaps, if they and the task's log are as expected.
    fn swap(&mut self, log: Option<(&TaskId, Seq)>, swaps: Vec<Swap>) -> Result<(), StoreError> {
        let fits = |(task, seq)| {
            !self.removed.contains(task) && self.tasks.get(task).map_or(0, |(_, summary)| summary.seq) == seq
        };
        if !log.is_none_or(fits) || swaps.iter().any(|swap| self.keys.get(&swap.key) != swap.old.as_ref()) {
            return Err(StoreError::Conflict);
        }
        for swap in swaps {
            match swap.new {
                Some(value) => self.keys.insert(swap.key, value),
                None => self.keys.remove(&swap.key),
            };
        }
        Ok(())
    }
}

impl MemoryStore {
    fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Logs) -> Result<T, StoreError>) -> Stored<T> {
        Box::pin(ready(work(&mut lock(&self.0))))
    }
}

impl Store for MemoryStore {
    fn append(&self, append: Append) -> Stored<()> {
        self.with(|logs| {
            let (after, Append { task, records, summary, swaps }) = (append.after()?, append);
            logs.swap(Some((&task, after)), swaps)?;
            let mut log = logs.tasks.remove(&task).map(|(log, _)| log).unwrap_or_default();
            logs.order.push((task.clone(), log.len()..log.len() + records.len()));
            log.extend(records);
            logs.tasks.insert(task, (log, summary));
            Ok(())
        })
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        self.with(|logs| logs.swap(None, swaps))
    }

    fn remove(&self, Removal { task, seq, keep_id, swaps }: Removal) -> Stored<()> {
        self.with(|logs| {
            logs.swap(Some((&task, seq)), swaps)?;
            logs.tasks.remove(&task);
            logs.removed.extend(keep_id.then_some(task));
            Ok(())
        })
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        self.with(|logs| match logs.tasks.get(task) {
            None if logs.removed.contains(task) => Err(StoreError::Removed(task.clone())),
            known => Ok(known.map(|(log, _)| log.clone()).unwrap_or_default()),
        })
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        self.with(|logs| {
            let page = logs
                .tasks
                .range((query.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            let wanted = page.filter(|(_, (_, summary))| query.matches(summary)).take(query.limit);
            Ok(wanted.map(|(task, (_, summary))| (task.clone(), summary.clone())).collect())
        })
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        self.with(|logs| {
            Ok(logs
                .tasks
                .iter()
                .filter_map(|(task, (_, summary))| Some((task.clone(), summary.wake?)))
                .collect())
        })
    }

    fn get(&self, key: &str) -> Stored<Option<String>> {
        self.with(|logs| Ok(logs.keys.get(key).cloned()))
    }

    fn remainder(&self) -> Stored<Remainder> {
        self.with(|logs| {
            Ok(Remainder {
                keys: logs.keys.clone().into_iter().collect(),
                removed: logs.removed.iter().cloned().collect(),
            })
        })
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        self.with(|logs| {
            let appends = logs.order.iter().skip(from.map_or(usize::MAX, |from| from.0[0] as usize));
            let runs =
                appends.filter_map(|(task, range)| Some((task, logs.tasks.get(task)?.0.get(range.clone())?)));
            let events = runs
                .flat_map(|(task, records)| records.iter().map(|record| (task.clone(), record.clone())))
                .collect();
            Ok(Feed { events, cursor: Cursor([logs.order.len() as u64, 0, 0]) })
        })
    }

    fn close(&self) -> Stored<()> {
        self.with(|_| Ok(()))
    }
}
