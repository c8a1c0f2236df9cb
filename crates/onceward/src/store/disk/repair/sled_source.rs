//! Reading a damaged store's sled. Opening sled writes to it, so a copy is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use onceward_core::{Record, Summary, TaskId};

use crate::store::disk::copy::copy_file;
use crate::store::disk::folder::{self, ReadOnlyStore};
use crate::store::disk::index::Index;
use crate::store::disk::recent::Head;
use crate::store::disk::verify::Damage;
use crate::store::{Query, StoreError};

/// What sled has. Each value has its own checksum, so it was true once, even if sled has lost others.
#[derive(Default)]
pub(super) struct SledSource {
    index: Option<Index>,
    source_path: PathBuf,
    /// sled claims to have every group before this one.
    pub group_count: u64,
    /// Whether that claim can be trusted: sled was closed or the machine has not restarted, and no read has failed.
    pub is_complete: bool,
    pub task_ids: BTreeSet<TaskId>,
    pub keys: BTreeMap<String, String>,
    /// The first failed read.
    pub damage: Option<Damage>,
}

impl SledSource {
    pub fn open(store: &ReadOnlyStore, copy_path: &Path) -> Result<Self, StoreError> {
        let source_path = store.path.join(folder::SLED);
        for directory in ["", "blobs"] {
            folder::make(&copy_path.join(directory))?;
            for file in
                folder::list_if_present(&source_path.join(directory))?.iter().filter(|path| !path.is_dir())
            {
                copy_file(file, &copy_path.join(directory), u64::MAX)?;
            }
        }
        let mut source = Self { source_path, is_complete: store.legacy.sled_is_sound, ..Self::default() };
        source.index = source.tolerate_damage(Index::open(copy_path))?;
        source.group_count = source.read(Index::position)?.map_or(0, |position| position.groups);
        let mut query = Query::default();
        while let Some(page) =
            source.read(|index| index.list(&query, |_| false))?.filter(|page| !page.is_empty())
        {
            query.after = page.last().map(|(id, _)| id.clone());
            source.task_ids.extend(page.into_iter().map(|(id, _)| id));
        }
        if let Some(remainder) = source.read(Index::remainder)? {
            source.task_ids.extend(remainder.removed);
            source.keys.extend(remainder.keys);
        }
        Ok(source)
    }

    /// Whether sled certainly has every write of the groups before `group_count`.
    pub fn covers(&self, group_count: u64) -> bool {
        self.is_complete && group_count <= self.group_count
    }

    pub fn read_head(&mut self, task: &TaskId) -> Result<Option<Head>, StoreError> {
        self.read(|index| index.head(task))
    }

    /// The records up to `summary.seq`.
    pub fn read_records(
        &mut self,
        task: &TaskId,
        summary: &Summary,
    ) -> Result<Option<Vec<Record>>, StoreError> {
        let records = self.read(|index| index.load(task, &[]))?;
        Ok(records.map(|records| records.into_iter().filter(|record| record.seq <= summary.seq).collect()))
    }

    fn read<T>(
        &mut self,
        read: impl FnOnce(&Index) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.index.as_ref().map(read).map_or(Ok(None), |result| self.tolerate_damage(result))
    }

    /// Records damage and returns `None` for it.
    fn tolerate_damage<T>(&mut self, result: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
        result.map(Some).or_else(|error| {
            self.damage
                .get_or_insert(Damage { path: self.source_path.clone(), ..Damage::from_error(error)? });
            self.is_complete = false;
            Ok(None)
        })
    }
}
