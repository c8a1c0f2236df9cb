//! Where tasks' logs are kept.

mod codec;
mod disk;
mod memory;
mod sharing;
mod transfer;
mod types;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use futures_util::future::BoxFuture;
use nix::errno::Errno;
use onceward_core::{Record, Summary, TaskId, Timestamp};

pub use self::codec::{seal, unseal};
pub use self::disk::{AffectedTask, Damage, Repair, SledStore, Verification};
pub use self::memory::MemoryStore;
pub use self::sharing::{Delivery, Epoch, Repertoire, Sharing};
pub(crate) use self::transfer::refuse_if_moving;
pub use self::transfer::{MOVED, transfer};
pub use self::types::{Append, Cursor, Feed, Query, Remainder, Removal, Swap};

/// The shared key that marks a store as a backup: empty until it is first opened, and then that time in milliseconds.
pub const RESTORED: &str = "restored";
/// The shared key that says why [`RESTORED`] was set, as a clause such as "the store is a copy". Without it, the store is a backup.
pub const RESTORED_REASON: &str = "restored/reason";
/// The shared key from which the clock continues after a restart.
pub(crate) const CLOCK: &str = "clock";
/// The shared key of the salt for secrets in a context.
pub(crate) const SALT: &str = "salt";

/// The answer of a store.
pub type Stored<T> = BoxFuture<'static, Result<T, StoreError>>;

/// Durable, append-only logs, one for each task, and a few keys that tasks share.
///
/// Each write is all or nothing, and is answered only once it is on stable storage. After any error but
/// [`StoreError::Conflict`] it may or may not be there.
pub trait Store: Send + Sync + 'static {
    /// Adds to a log.
    fn append(&self, append: Append) -> Stored<()>;

    /// Changes shared keys.
    fn swap(&self, swaps: Vec<Swap>) -> Stored<()>;

    /// Removes a log.
    fn remove(&self, removal: Removal) -> Stored<()>;

    /// A task's whole log, which is empty if there is no such task.
    fn load(&self, task: &TaskId) -> Stored<Vec<Record>>;

    /// A page of tasks, in the order of their ids' bytes. No log is read for it.
    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>>;

    /// Each task whose summary has a `wake`, with that time.
    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>>;

    /// The value of a shared key.
    fn get(&self, key: &str) -> Stored<Option<String>>;

    /// All that it holds besides logs, each part in order.
    fn remainder(&self) -> Stored<Remainder>;

    /// Some of the events after a cursor; with none, no events and the present end.
    fn feed(&self, from: Option<Cursor>) -> Stored<Feed>;

    /// Frees the room that removed logs took, if that takes a step of its own.
    fn compact(&self) -> Stored<()> {
        Box::pin(async { Ok(()) })
    }

    /// Copies the store, as of one moment, into an empty folder.
    fn back_up(&self, _to: &Path) -> Stored<()> {
        Box::pin(async { Err(StoreError::Unfit("this kind of store makes no backups".into())) })
    }

    /// Verifies the store's files while appends go on. `None` if it has no files of its own.
    fn verify_files(&self) -> Stored<Option<Verification>> {
        Box::pin(async { Ok(None) })
    }

    /// What lets several hosts use it at once, if they can.
    fn sharing(&self) -> Option<&dyn Sharing> {
        None
    }

    /// Finishes what was written, and lets go of the storage.
    fn close(&self) -> Stored<()>;
}

/// Why a store cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Nothing was written, because the log or a shared key is not as the append expected.
    #[error("another writer came first")]
    Conflict,
    /// This host's lease had run out, so its tasks may be another's.
    #[error("this host's lease on the store had run out")]
    Deposed,
    /// Retention has removed the task, or a repair could not salvage it, and its id stays taken.
    #[error("task {0} was removed by retention or lost to damage; its id cannot be used again")]
    Removed(TaskId),
    /// Another process has the store open.
    #[error("the store {} is in use by another process; try again when that has finished", .0.display())]
    InUse(PathBuf),
    /// There is no store to open.
    #[error("there is no store at {}", .0.display())]
    Missing(PathBuf),
    /// A later version wrote the store.
    #[error("the store {} has format {found}, from a newer version of Onceward; this one reads up to {known}", path.display())]
    Newer {
        /// The store.
        path: PathBuf,
        /// Its format.
        found: u32,
        /// The newest format that this version reads.
        known: u32,
    },
    /// Something that was stored cannot be read back.
    #[error("the store is damaged: {}: {problem}", path.display())]
    Damaged {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong, and what can be done.
        problem: String,
    },
    /// There is no room to write.
    #[error("no space is left for the store {}; free some and try again: all that was recorded is kept", .0.display())]
    Full(PathBuf),
    /// The storage failed.
    #[error("the store cannot use {}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// An append's records are not numbered in a row.
    #[error("an append to task {0} is out of sequence")]
    Malformed(TaskId),
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
    /// The store cannot do what was asked. Nothing is wrong with it.
    #[error("{0}")]
    Unfit(String),
    /// A failure of some other kind of store.
    #[error("the store failed: {0}")]
    Other(String),
}

impl StoreError {
    const REPAIR_ADVICE: &str =
        "; `onceward verify` names the tasks affected, and `onceward repair` salvages a store in a directory";

    fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                Self::Full(path.into())
            }
            _ => Self::Io { path: path.into(), cause: Arc::new(cause) },
        }
    }

    fn damaged(path: &Path, problem: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), problem: problem.into() + Self::REPAIR_ADVICE }
    }

    /// Whether a file could not be opened because the process or the system is out of descriptors.
    fn is_descriptor_exhaustion(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.raw_os_error().map(Errno::from_raw), Some(Errno::EMFILE | Errno::ENFILE))
    }
}
