//! sled: where tasks are read from. All of it can be made again from the commit log.
//!
//! | key | value, behind a checksum |
//! | --- | --- |
//! | `e`, task, `0`, number | one run: the numbers of the record before it and of its last, its records' length, and they, compressed |
//! | `h`, task | its summary, or that it was removed; once it has ended, also its last run if that is small |
//! | `b`, the last task of a [bundle] | some short tasks that have ended, in place of their other keys |
//! | `u`, task | nothing; it may be unfinished |
//! | `w`, task | when it has to be taken up |
//! | `k`, key | a shared key's value |
//! | `c`, id, index | one [chunk](chunks) of a large value, without a checksum of its own |
//! | `p` | the position in the commit log up to which all this is complete |

mod bundle;
mod chunks;
mod decompress;
mod read;
mod take;

use std::borrow::Cow;
use std::ops::{Bound, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use onceward_core::{Seq, Summary, TaskId};
use serde::{Deserialize, Serialize};
use sled::IVec;

use self::decompress::Decompressors;
use super::commit_log::Position;
use super::{DESCRIPTOR_RETRY_INTERVAL, folder};
use crate::store::StoreError;
use crate::store::codec::{self, Block};

/// sled counts pages at their size on disk, and they take several times that in memory.
const CACHE_BYTES: u64 = 8 << 20;
/// Each of the cache's 256 parts evicts only at every 64th look at one of its pages, however large they are.
/// So a page is looked at once more for each time that it has this many bytes.
const BYTES_PER_LOOK: usize = 2 << 10;
const MOST_LOOKS: usize = 64;
/// How many values a page has, about.
const PAGE_VALUES: usize = 8;
const POSITION: &[u8] = b"p";
pub(super) const REBUILD_ADVICE: &str = "; it is rebuilt from the commit log when the store is next opened";

/// A run as sled has it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Packed<'a> {
    after: Seq,
    last: Seq,
    length: usize,
    #[serde(borrow)]
    compressed: Block<'a>,
}

/// A [`Head`](super::recent::Head) as sled has it. A key costs sled more than a small value does, and so a short task has only one.
#[derive(Serialize, Deserialize)]
enum Kept<'a> {
    Nothing,
    Removed,
    Log(Cow<'a, Summary>),
    Ended(Cow<'a, Summary>, #[serde(borrow)] Packed<'a>),
}

#[derive(Debug)]
pub(super) struct Index {
    db: sled::Db,
    path: PathBuf,
    /// No bundle has a task that sorts after this.
    last_bundled: Mutex<Option<TaskId>>,
    zstd: Decompressors,
}

fn key(kind: u8, name: &str) -> Vec<u8> {
    [&[kind], name.as_bytes()].concat()
}

fn runs_of(task: &TaskId) -> Vec<u8> {
    [b"e", task.as_str().as_bytes(), b"\0"].concat()
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged { path: path.into(), problem: format!("{problem}{REBUILD_ADVICE}") }
}

/// sled may panic on a damaged file.
fn guarded<T>(path: &Path, work: impl FnOnce() -> sled::Result<T>) -> Result<T, StoreError> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => {
            let is_system_error =
                error.raw_os_error().is_some() && error.kind() != std::io::ErrorKind::NotFound;
            let problem = format!("IO error: {error}");
            match StoreError::io(path)(error) {
                // sled's copy of an error from its background thread keeps the kind and drops the error number.
                error if is_system_error || matches!(error, StoreError::Full(_)) => Err(error),
                _ => Err(damaged(path, problem)),
            }
        }
        Ok(Err(error)) => Err(damaged(path, error)),
        Err(_) => Err(damaged(path, "sled cannot read it")),
    }
}

impl Index {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        folder::make(path)?;
        // A snapshot that a kill left half written would make every later open fail.
        for draft in folder::entries(path)?
            .iter()
            .filter(|file| file.extension().is_some_and(|end| end == "generating"))
        {
            std::fs::remove_file(draft).map_err(StoreError::io(draft))?;
        }
        let (config, began) = (|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES), Instant::now());
        let db = guarded(path, || {
            loop {
                match config().open() {
                    // The threads of a handle that this process has just dropped hold sled's own lock a little longer.
                    Err(error)
                        if error.to_string().contains("acquire lock")
                            && began.elapsed() < Duration::from_secs(5) =>
                    {
                        std::thread::sleep(Duration::from_millis(5));
                    }
                    opened => return opened,
                }
            }
        })?;
        let mut index =
            Self { db, path: path.into(), last_bundled: Mutex::default(), zstd: Decompressors::default() };
        let last = guarded(path, || index.db.scan_prefix(b"b").keys().next_back().transpose())?;
        index.last_bundled = Mutex::new(last.map(|key| index.task_of(&key)).transpose()?);
        Ok(index)
    }

    pub fn open_empty(path: &Path) -> Result<Self, StoreError> {
        folder::remove_if_present(path)?;
        Self::open(path)
    }

    /// Has the cache notice that it holds about this many bytes more, in the page of `key`.
    fn weigh(&self, key: &[u8], bytes: usize) -> sled::Result<()> {
        (0..MOST_LOOKS.min(bytes / BYTES_PER_LOOK)).try_for_each(|_| self.db.contains_key(key).map(drop))
    }

    fn value(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        self.resolve_value(key, self.get_stored(key)?)
    }

    /// What sled has under `key`, which may be a reference to chunks.
    fn get_stored(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        guarded(&self.path, || {
            let value = self.db.get(key)?;
            self.weigh(key, value.as_ref().map_or(0, |value| PAGE_VALUES * value.len()))?;
            Ok(value)
        })
    }

    fn entries(&self, mut keys: sled::Iter) -> impl Iterator<Item = Result<(IVec, IVec), StoreError>> {
        // The first brings a whole page in.
        let (mut share, mut bytes) = (PAGE_VALUES, 0);
        let mut next = move || {
            let Some((key, value)) = keys.next().transpose()? else { return Ok(None) };
            bytes = bytes % BYTES_PER_LOOK + std::mem::replace(&mut share, 1) * value.len();
            self.weigh(&key, bytes).map(|()| Some((key, value)))
        };
        std::iter::from_fn(move || guarded(&self.path, &mut next).transpose()).filter_map(|entry| {
            let resolved = entry.and_then(|(key, stored)| {
                Ok(self.resolve_value(&key, Some(stored))?.map(|value| (key, value)))
            });
            resolved.transpose()
        })
    }

    fn read<T: for<'a> Deserialize<'a>>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.value(key)?.map(|value| self.unseal(&value)).transpose()
    }

    fn unseal<'a, T: Deserialize<'a>>(&self, value: &'a [u8]) -> Result<T, StoreError> {
        codec::unseal(value).map_err(|problem| damaged(&self.path, problem))
    }

    fn task_of(&self, key: &[u8]) -> Result<TaskId, StoreError> {
        let task = std::str::from_utf8(&key[1..]).ok().and_then(|task| task.parse().ok());
        task.ok_or_else(|| damaged(&self.path, "a task's id cannot be read"))
    }

    /// The tasks among these that have a key of this kind, with its value.
    fn scan<'a>(
        &self,
        kind: u8,
        tasks: impl RangeBounds<&'a TaskId>,
    ) -> impl Iterator<Item = Result<(TaskId, IVec), StoreError>> {
        let bound = |bound: Bound<&&TaskId>, open| match bound {
            Bound::Unbounded => Bound::Excluded(vec![open]),
            bound => bound.map(|task| key(kind, task.as_str())),
        };
        let keys = self.db.range((bound(tasks.start_bound(), kind), bound(tasks.end_bound(), kind + 1)));
        self.entries(keys).map(|found| found.and_then(|(key, value)| Ok((self.task_of(&key)?, value))))
    }

    pub fn position(&self) -> Result<Position, StoreError> {
        self.read(POSITION).map(Option::unwrap_or_default)
    }

    /// An empty sled that is to replace the one at `path`.
    pub fn open_successor(path: &Path) -> Result<Self, StoreError> {
        folder::remove_if_present(&path.with_extension("old"))?;
        Self::open_empty(&path.with_extension("next"))
    }

    /// Replaces this sled with its successor, which is closed. A crash in between leaves no sled, and then it is
    /// rebuilt. There is no way back from the renames, so this waits for a free descriptor instead of failing.
    pub fn replace_with_successor(self) -> Result<Self, StoreError> {
        let Self { db, path, .. } = self;
        let old_path = path.with_extension("old");
        guarded(&path, || db.flush().map(|_| drop(db)))?;
        std::fs::rename(&path, &old_path)
            .and_then(|()| std::fs::rename(path.with_extension("next"), &path))
            .map_err(StoreError::io(&path))?;
        loop {
            match folder::remove_if_present(&old_path).and_then(|()| Self::open(&path)) {
                Err(error) if error.is_descriptor_exhaustion() => {
                    std::thread::sleep(DESCRIPTOR_RETRY_INTERVAL)
                }
                result => return result,
            }
        }
    }

    /// Hands all that is here to the system, so that it survives a kill of this process.
    pub fn flush(&self) -> Result<(), StoreError> {
        guarded(&self.path, || self.db.flush().map(drop))
    }

    /// Closes sled and really syncs it, which its own `flush` does not.
    pub fn close(self) -> Result<(), StoreError> {
        let Self { db, path, .. } = self;
        guarded(&path, || db.flush().map(|_| drop(db)))?;
        let blobs = folder::list_if_present(&path.join("blobs"))?;
        for file in blobs.iter().chain(&folder::entries(&path)?).chain([&path]) {
            folder::sync(file)
                .or_else(|error| if folder::is_present(file)? { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }
}
