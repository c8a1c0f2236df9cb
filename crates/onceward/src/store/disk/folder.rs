//! A store's folder: its lock, its format version, and the mark of how far it is synced.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::file_identity::IdentityStatus;
use super::log_reader::ReadLimit;
use super::verify::Damage;
use crate::store::{StoreError, codec};

/// The version of everything in the folder.
pub(super) const FORMAT: u32 = 2;
pub(super) const COMMITS: &str = "commits";
pub(super) const SLED: &str = "sled";
const FORMAT_PREFIX: &str = "onceward store ";
/// A process that is on its way out lets go of the lock within this.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);
/// sled can hang on a full disk, so a store is not opened with less room than this.
const MIN_FREE_BYTES: u128 = 4 << 20;

/// A store's folder, locked for this process.
#[derive(Debug)]
pub(super) struct Folder {
    pub path: PathBuf,
    mark: File,
    boot: Option<[u8; 16]>,
    _lock: File,
}

/// What the `mark` file says. It is written after each sync of the commit log, and so is never ahead of it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Mark {
    /// How many groups are known to be synced. Fixed width, so that a rewrite covers the old mark.
    groups: [u8; 8],
    /// Whether sled was really synced and closed.
    closed: bool,
    /// The boot of the machine during which sled was last written.
    boot: [u8; 16],
}

/// What can be relied on from the last time that the store was open.
#[derive(Clone, Copy, Debug)]
pub(super) struct Legacy {
    /// The commit log has at least this many groups.
    pub groups: u64,
    /// sled lost nothing but a tail: it was closed, or the machine has kept its page cache since.
    pub sled_is_sound: bool,
    /// Whether `mark` could be decoded. If not, `groups` comes from the file identity, which can lag after a crash.
    is_mark_valid: bool,
    pub identity: IdentityStatus,
}

impl Legacy {
    fn read(store: &Path) -> Result<Self, StoreError> {
        let (identity, mark_path) = (IdentityStatus::read(store)?, store.join("mark"));
        let bytes = ignore_not_found(fs::read(&mark_path)).map_err(StoreError::io(&mark_path))?;
        Ok(match bytes.map(|bytes| codec::unseal::<Mark>(&bytes)) {
            Some(Ok(mark)) => Self {
                groups: u64::from_le_bytes(mark.groups),
                sled_is_sound: mark.closed || Some(mark.boot) == read_boot_id(),
                is_mark_valid: true,
                identity,
            },
            _ => Self {
                groups: identity.get_group_count(),
                sled_is_sound: false,
                is_mark_valid: false,
                identity,
            },
        })
    }

    /// How far the commit log has to be readable. Without `mark`, a torn write cannot be told from damage.
    pub fn get_read_limit(self) -> ReadLimit {
        let min_groups = self.groups.max(self.identity.get_group_count());
        ReadLimit::End { min_groups, allows_torn_write: self.is_mark_valid }
    }

    pub fn get_mark_damage(self, store: &Path) -> Option<Damage> {
        (!self.is_mark_valid).then(|| Damage::new(&store.join("mark"), "it is missing or cannot be decoded"))
    }
}

/// A store's directory, locked for this process, in which nothing is created or written.
pub(super) struct ReadOnlyStore {
    pub path: PathBuf,
    pub legacy: Legacy,
    /// The damage to the `format` file, if any.
    pub format_error: Option<StoreError>,
    _lock: Option<File>,
}

impl ReadOnlyStore {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let path = std::path::absolute(path).map_err(StoreError::io(path))?;
        require_store(&path)?;
        reject_newer_format(&path)?;
        let lock_file = ignore_not_found(File::open(path.join("lock"))).map_err(StoreError::io(&path))?;
        let _lock = lock_file.map(|file| lock(file, &path)).transpose()?;
        Ok(Self { legacy: Legacy::read(&path)?, format_error: check_format(&path).err(), path, _lock })
    }
}

/// The state in which sled is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sled {
    Open,
    Closed,
    Damaged,
}

pub(super) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

pub(super) fn sync(path: &Path) -> Result<(), StoreError> {
    File::open(path).and_then(|file| file.sync_all()).map_err(StoreError::io(path))
}

/// The entries of a folder, in order.
pub(super) fn entries(path: &Path) -> Result<Vec<PathBuf>, StoreError> {
    let list = fs::read_dir(path).and_then(|list| list.map(|entry| Ok(entry?.path())).collect());
    let mut list: Vec<PathBuf> = list.map_err(StoreError::io(path))?;
    list.sort();
    Ok(list)
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub(super) fn is_present(path: &Path) -> Result<bool, StoreError> {
    path.try_exists().map_err(StoreError::io(path))
}

/// The entries of `directory` in order, or none if it does not exist.
pub(super) fn list_if_present(directory: &Path) -> Result<Vec<PathBuf>, StoreError> {
    if is_present(directory)? { entries(directory) } else { Ok(Vec::new()) }
}

pub(super) fn remove_if_present(directory: &Path) -> Result<(), StoreError> {
    ignore_not_found(fs::remove_dir_all(directory)).map(drop).map_err(StoreError::io(directory))
}

/// Makes a folder and those above it, so that they survive a power cut.
pub(super) fn make(path: &Path) -> Result<(), StoreError> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StoreError::io(path))?;
    missing.iter().filter_map(|folder| folder.parent()).try_for_each(sync)
}

impl Folder {
    pub fn open(path: &Path, create: bool) -> Result<Self, StoreError> {
        let path = std::path::absolute(path).map_err(StoreError::io(path))?;
        if !create {
            require_store(&path)?;
        }
        // Looked at first as well, so that nothing is touched in a store of another format.
        reject_newer_format(&path)?;
        make(&path)?;
        let lock =
            lock(private().create(true).open(path.join("lock")).map_err(StoreError::io(&path))?, &path)?;
        let room = nix::sys::statvfs::statvfs(&path).map_err(|error| StoreError::io(&path)(error.into()))?;
        if room.blocks() > 0
            && u128::from(room.blocks_available()) * u128::from(room.fragment_size()) < MIN_FREE_BYTES
        {
            return Err(StoreError::Full(path));
        }
        let mark = private().create(true).open(path.join("mark")).map_err(StoreError::io(&path))?;
        Ok(Self { path, mark, boot: read_boot_id(), _lock: lock })
    }

    pub fn commits(&self) -> PathBuf {
        self.path.join(COMMITS)
    }

    pub fn sled(&self) -> PathBuf {
        self.path.join(SLED)
    }

    /// The store's format, or `None` if its making was never finished.
    pub fn read_format(&self) -> Result<Option<u32>, StoreError> {
        read_format(&self.path)
    }

    /// Fails if the `format` file is missing or damaged.
    pub fn check_format(&self) -> Result<(), StoreError> {
        check_format(&self.path)
    }

    /// The last step of making or migrating a store.
    pub fn write_format(&self) -> Result<(), StoreError> {
        let (draft, path) = (self.path.join("format.new"), self.path.join("format"));
        let write = || {
            let mut file = private().create(true).truncate(true).open(&draft)?;
            file.write_all(format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().map_err(StoreError::io(&path))?;
        sync(&self.path)
    }

    pub fn legacy(&self) -> Result<Legacy, StoreError> {
        Legacy::read(&self.path)
    }

    pub fn mark(&self, groups: u64, sled: Sled) -> Result<(), StoreError> {
        let boot = self.boot.filter(|_| sled != Sled::Damaged).unwrap_or_default();
        let bytes = codec::seal(&Mark { groups: groups.to_le_bytes(), closed: sled == Sled::Closed, boot });
        self.mark.write_all_at(&bytes, 0).map_err(StoreError::io(&self.path))
    }

    pub fn mark_durably(&self, groups: u64, sled: Sled) -> Result<(), StoreError> {
        self.mark(groups, sled)?;
        // A damaged mark may be longer than a valid one.
        let length = codec::seal(&Mark::default()).len() as u64;
        self.mark.set_len(length).and_then(|()| self.mark.sync_data()).map_err(StoreError::io(&self.path))
    }
}

/// `None` if the id cannot be read. Then sled is trusted only if it was closed.
fn read_boot_id() -> Option<[u8; 16]> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    uuid::Uuid::parse_str(text.trim()).ok().map(uuid::Uuid::into_bytes)
}

fn require_store(directory: &Path) -> Result<(), StoreError> {
    let is_store = is_present(&directory.join("format"))? || is_present(&directory.join(COMMITS))?;
    if is_store { Ok(()) } else { Err(StoreError::Missing(directory.into())) }
}

fn lock(file: File, folder: &Path) -> Result<File, StoreError> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_PATIENCE => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(folder.into())),
            Err(TryLockError::Error(error)) => return Err(StoreError::io(folder)(error)),
        }
    }
}

fn read_format(folder: &Path) -> Result<Option<u32>, StoreError> {
    let path = folder.join("format");
    let Some(bytes) = ignore_not_found(fs::read(&path)).map_err(StoreError::io(folder))? else {
        return Ok(None);
    };
    match String::from_utf8_lossy(&bytes).strip_prefix(FORMAT_PREFIX).map(|version| version.trim().parse()) {
        Some(Ok(found @ 1..=FORMAT)) => Ok(Some(found)),
        Some(Ok(found)) if found > FORMAT => {
            Err(StoreError::Newer { path: folder.into(), found, known: FORMAT })
        }
        _ => Err(StoreError::damaged(&path, format!("it should read `{FORMAT_PREFIX}{FORMAT}`"))),
    }
}

fn check_format(directory: &Path) -> Result<(), StoreError> {
    let missing =
        || StoreError::damaged(&directory.join("format"), "it is missing, or this folder is not a store");
    read_format(directory)?.map(drop).ok_or_else(missing)
}

/// A damaged `format` file is left to the caller, which may be verifying or repairing the store.
fn reject_newer_format(directory: &Path) -> Result<(), StoreError> {
    match read_format(directory) {
        Ok(_) | Err(StoreError::Damaged { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
