//! The state that the writer, the mover and readers share: recent appends on top of sled.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::time::Duration;

use onceward_core::{Record, Seq, Summary, TaskId, Timestamp};

use super::commit_log::Position;
use super::index::Index;
use super::intake::{Intake, MOVE_BYTES};
use super::recent::{Entry, Head, Recent};
use crate::lock;
use crate::store::{Query, Remainder, StoreError};

/// Appends move into sled after this, if their size has not made them due.
const MOVE_EVERY: Duration = Duration::from_millis(250);
/// The writer waits for sled rather than hold more than this.
const MAX_FRESH_BYTES: usize = 3 * MOVE_BYTES;

#[derive(Debug, Default)]
struct State {
    fresh: Intake,
    /// On its way into sled.
    moving: Option<Arc<Recent>>,
    /// How far the commit log is synced, and how far sled has come.
    end: Position,
    moved: Position,
    closing: bool,
    /// The first failure. Nothing is appended after it.
    failure: Option<StoreError>,
}

impl State {
    /// Oldest first.
    fn recent(&self) -> impl DoubleEndedIterator<Item = &Recent> {
        self.moving.as_deref().into_iter().chain(self.fresh.parts())
    }
}

/// Readers look at the recent appends first and at sled second, so that a move in between hides nothing.
#[derive(Debug)]
pub(super) struct Layers {
    state: Mutex<State>,
    changed: Condvar,
    index: RwLock<Option<Index>>,
}

impl Layers {
    pub fn new(index: Index, fresh: Recent, end: Position) -> Self {
        let moved = if fresh.bytes == 0 { end } else { Position::default() };
        Self {
            state: Mutex::new(State { fresh: Intake::new(fresh), end, moved, ..State::default() }),
            changed: Condvar::new(),
            index: RwLock::new(Some(index)),
        }
    }

    fn with_index<T>(&self, read: impl FnOnce(&Index) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let index = self.index.read().unwrap_or_else(PoisonError::into_inner);
        read(index.as_ref().ok_or(StoreError::Closed)?).inspect_err(|error| {
            if !matches!(error, StoreError::Removed(_)) {
                self.fail(error)
            }
        })
    }

    pub fn fail(&self, error: &StoreError) {
        lock(&self.state).failure.get_or_insert_with(|| error.clone());
        self.changed.notify_all();
    }

    pub fn failure(&self) -> Option<StoreError> {
        lock(&self.state).failure.clone()
    }

    pub fn end(&self) -> Position {
        lock(&self.state).end
    }

    /// The number of a task's last record; nothing if it may not be appended to.
    pub fn seq(&self, task: &TaskId) -> Result<Option<Seq>, StoreError> {
        let recent = lock(&self.state)
            .recent()
            .rev()
            .find_map(|recent| recent.runs.get(task))
            .map(|run| run.head.seq());
        recent.map_or_else(|| self.with_index(|index| Ok(index.head(task)?.seq())), Ok)
    }

    pub fn get(&self, key: &str) -> Result<Option<String>, StoreError> {
        let recent = lock(&self.state).recent().rev().find_map(|recent| recent.keys.get(key)).cloned();
        recent.map_or_else(|| self.with_index(|index| index.get(key)), Ok)
    }

    pub fn load(&self, task: &TaskId) -> Result<Vec<Record>, StoreError> {
        self.with_index(|index| {
            let recent: Vec<_> = lock(&self.state).recent().filter_map(|recent| recent.run(task)).collect();
            index.load(task, &recent)
        })
    }

    fn recent_heads(&self) -> BTreeMap<TaskId, Head> {
        let heads: Vec<_> = lock(&self.state)
            .recent()
            .flat_map(|recent| &recent.runs)
            .map(|(task, run)| (task.clone(), run.head.clone()))
            .collect();
        let mut latest = BTreeMap::new();
        latest.extend(heads);
        latest
    }

    pub fn list(&self, query: &Query) -> Result<Vec<(TaskId, Summary)>, StoreError> {
        let recent = self.recent_heads();
        let mut page = self.with_index(|index| index.list(query, |task| recent.contains_key(task)))?;
        let wanted = recent.into_iter().filter(|(task, _)| Some(task) > query.after.as_ref());
        page.extend(
            wanted
                .filter_map(|(task, head)| {
                    Some((task, head.summary().filter(|summary| query.matches(summary))?.clone()))
                })
                .take(query.limit),
        );
        page.sort_by(|a, b| a.0.cmp(&b.0));
        page.truncate(query.limit);
        Ok(page)
    }

    pub fn wakes(&self) -> Result<Vec<(TaskId, Timestamp)>, StoreError> {
        let recent = self.recent_heads();
        let mut wakes = self.with_index(Index::wakes)?;
        wakes.retain(|(task, _)| !recent.contains_key(task));
        wakes.extend(recent.into_iter().filter_map(|(task, head)| Some((task, head.summary()?.wake?))));
        Ok(wakes)
    }

    pub fn remainder(&self) -> Result<Remainder, StoreError> {
        let recent_keys: Vec<_> = lock(&self.state).recent().flat_map(|recent| recent.keys.clone()).collect();
        let recent_removed = self.recent_heads().into_iter().filter(|(_, head)| *head == Head::Removed);
        let stored = self.with_index(Index::remainder)?;
        let mut keys = BTreeMap::from_iter(stored.keys.into_iter().map(|(key, value)| (key, Some(value))));
        keys.extend(recent_keys);
        let removed =
            BTreeSet::from_iter(stored.removed.into_iter().chain(recent_removed.map(|(task, _)| task)));
        Ok(Remainder {
            keys: keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            removed: removed.into_iter().collect(),
        })
    }

    /// Shows readers a group that has been synced.
    pub fn publish(&self, entries: Vec<Entry<'_>>, end: Position) {
        let is_full = |state: &mut State| state.fresh.bytes() > MAX_FRESH_BYTES && state.failure.is_none();
        let mut state =
            self.changed.wait_while(lock(&self.state), is_full).unwrap_or_else(PoisonError::into_inner);
        let before = state.fresh.bytes();
        state.fresh.add(entries, end);
        state.end = end;
        if before == 0 || (before < MOVE_BYTES && state.fresh.bytes() >= MOVE_BYTES) {
            self.changed.notify_all();
        }
    }

    /// Waits until sled has all that is synced by now, in a way that survives a kill, and gives that position.
    pub fn flush(&self) -> Result<Position, StoreError> {
        let end = self.end();
        let is_behind =
            |state: &mut State| state.moved.groups < end.groups && state.failure.is_none() && !state.closing;
        let moved = self
            .changed
            .wait_while(lock(&self.state), is_behind)
            .unwrap_or_else(PoisonError::into_inner)
            .moved;
        self.failure().map_or(Ok(()), Err)?;
        self.with_index(Index::flush).map(|()| moved)
    }

    /// Whether the next move is due already.
    pub fn is_behind(&self) -> bool {
        let state = lock(&self.state);
        state.closing || state.fresh.bytes() >= MOVE_BYTES
    }

    /// Waits until appends are worth moving, and moves them into sled. Returns the position that sled
    /// has reached, or nothing once the store is closing with all moved, or has failed. `spare` is room that is used again.
    pub fn move_recent(&self, spare: &mut Recent, pause: &dyn Fn()) -> Option<Position> {
        let goes_on = |state: &State| !state.closing && state.failure.is_none();
        let state = self
            .changed
            .wait_while(lock(&self.state), |state| goes_on(state) && state.fresh.bytes() == 0)
            .ok()?;
        let too_few = |state: &mut State| goes_on(state) && state.fresh.bytes() < MOVE_BYTES;
        let (mut state, _) = self.changed.wait_timeout_while(state, MOVE_EVERY, too_few).ok()?;
        if state.fresh.bytes() == 0 || state.failure.is_some() {
            return None;
        }
        let moving = Arc::new(state.fresh.hand_over(std::mem::take(spare)));
        state.moving = Some(moving.clone());
        drop(state);
        self.changed.notify_all();
        // Readers that began before a removal was published are let finish, so that none meets half of it.
        if moving.runs.values().any(|run| run.head.summary().is_none()) {
            drop(self.index.write());
        }
        self.with_index(|index| index.take(&moving, pause)).ok()?;
        let mut state = lock(&self.state);
        (state.moving, state.moved) = (None, moving.whole_to);
        drop(state);
        self.changed.notify_all();
        let end = moving.whole_to;
        *spare = Arc::into_inner(moving).unwrap_or_default().cleared();
        Some(end)
    }

    /// Builds sled anew, which is the only way to make its file smaller. `fill` brings the new one up to a
    /// position. Appends go on during the first call, and wait during the second, which has little left to do.
    pub fn renew(
        &self,
        sled_path: &Path,
        fill: impl Fn(&Index, Position) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let next = Index::open_successor(sled_path)?;
        fill(&next, self.end())?;
        let mut index = self.index.write().unwrap_or_else(PoisonError::into_inner);
        fill(&next, self.end())?;
        // An error up to here leaves the current sled in use.
        next.close()?;
        let renewed = index.take().ok_or(StoreError::Closed)?.replace_with_successor();
        *index = Some(renewed.inspect_err(|error| self.fail(error))?);
        Ok(())
    }

    pub fn begin_closing(&self) {
        lock(&self.state).closing = true;
        self.changed.notify_all();
    }

    pub fn take_index(&self) -> Option<Index> {
        self.index.write().unwrap_or_else(PoisonError::into_inner).take()
    }
}
