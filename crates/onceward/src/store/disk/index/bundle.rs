//! Bundles. A key costs sled more than a short task's whole log does, so neighbours that have ended share one.
//!
//! A bundle is never changed, and lies after all that were made before it. When one of its tasks changes, each gets keys
//! of its own again, and only then is the bundle removed. So a reader looks for a bundle first, and trusts what it finds.

use onceward_core::{Summary, TaskId};
use serde::{Deserialize, Serialize};
use sled::IVec;

use super::{Index, damaged};
use crate::lock;
use crate::store::StoreError;
use crate::store::codec::Block;

#[derive(Serialize, Deserialize)]
pub(super) struct Member<T = TaskId, S = Summary> {
    pub task: T,
    pub summary: S,
    /// That of its records.
    pub length: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Bundle<'a, M = Member> {
    /// In order.
    pub members: Vec<M>,
    /// The records of one after the other.
    #[serde(borrow)]
    pub compressed: Block<'a>,
}

impl Index {
    pub(super) fn may_be_bundled(&self, task: &TaskId) -> bool {
        Some(task) <= lock(&self.last_bundled).as_ref()
    }

    #[cfg(test)]
    pub fn bundles(&self) -> usize {
        self.scan(b'b', ..).count()
    }

    /// The only bundle that can have this task.
    pub(super) fn bundle_for(&self, task: &TaskId) -> Result<Option<(TaskId, IVec)>, StoreError> {
        self.may_be_bundled(task).then(|| self.scan(b'b', task..).next()).flatten().transpose()
    }

    /// Each member with its records.
    pub(super) fn unpack(&self, bundle: Bundle<'_>) -> Result<Vec<(Member, Vec<u8>)>, StoreError> {
        let length = bundle.members.iter().map(|member| member.length).sum();
        let all =
            self.zstd.decompress(bundle.compressed.0, length).map_err(|error| damaged(&self.path, error))?;
        let mut rest = all.as_slice();
        let cut = |member: Member| {
            let records = rest.split_off(..member.length);
            Ok((member, records.ok_or_else(|| damaged(&self.path, "a bundle is too short"))?.to_vec()))
        };
        bundle.members.into_iter().map(cut).collect()
    }
}
