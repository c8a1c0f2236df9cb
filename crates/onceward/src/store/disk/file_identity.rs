//! Telling a store from a copy of it.
//!
//! `file-identity/` holds one empty file, named `INODE-BIRTH-GROUPS`: its own inode number and birth time, and the
//! commit log's group count. A copy of the file has another inode number or birth time. The file is renamed as the
//! log grows, so copying an older store over this one cannot overwrite it in place: that leaves two files, or one
//! whose `GROUPS` exceeds the log's. Renaming the store, remounting, `chown` and `chmod` change none of these.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::folder;
use crate::store::StoreError;

const DIRECTORY_NAME: &str = "file-identity";
/// Bounds the cost of renames. After a crash, `GROUPS` lacks at most the groups of this last interval.
const MIN_RENAME_INTERVAL: Duration = Duration::from_millis(5);

/// What `file-identity/` says about the store that contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdentityStatus {
    /// No identity is recorded, as in format 1.
    Missing,
    /// `group_count` is that of the oldest store that the files may come from.
    Copied {
        group_count: u64,
    },
    Original(FileIdentity),
}

impl IdentityStatus {
    pub fn read(store: &Path) -> Result<Self, StoreError> {
        let files = list_identity_files(store)?;
        let [(path, recorded)] = &files[..] else {
            let group_count = files.iter().map(|(_, identity)| identity.group_count).min();
            return Ok(group_count.map_or(Self::Missing, |group_count| Self::Copied { group_count }));
        };
        let actual = FileIdentity::from_metadata(&fs::metadata(path).map_err(StoreError::io(path))?, 0);
        let is_birth_comparable = recorded.birth_ns != 0 && actual.birth_ns != 0;
        let is_original =
            recorded.inode == actual.inode && (!is_birth_comparable || recorded.birth_ns == actual.birth_ns);
        Ok(if is_original {
            Self::Original(*recorded)
        } else {
            Self::Copied { group_count: recorded.group_count }
        })
    }

    /// How many groups the commit log is known to have had in this directory.
    pub fn get_group_count(self) -> u64 {
        if let Self::Original(identity) = self { identity.group_count } else { 0 }
    }
}

/// The parts of an identity file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileIdentity {
    inode: u64,
    /// Nanoseconds since 1970, or 0 if the file system reports no birth time.
    birth_ns: u128,
    group_count: u64,
}

impl FileIdentity {
    fn from_metadata(metadata: &Metadata, group_count: u64) -> Self {
        let birth = metadata.created().ok().and_then(|birth| birth.duration_since(UNIX_EPOCH).ok());
        Self { inode: metadata.ino(), birth_ns: birth.map_or(0, |birth| birth.as_nanos()), group_count }
    }

    fn parse_file_name(path: &Path) -> Option<Self> {
        let (inode, rest) = path.file_name()?.to_str()?.split_once('-')?;
        let (birth_ns, group_count) = rest.split_once('-')?;
        Some(Self {
            inode: inode.parse().ok()?,
            birth_ns: birth_ns.parse().ok()?,
            group_count: group_count.parse().ok()?,
        })
    }

    fn format_file_name(self) -> String {
        format!("{}-{}-{}", self.inode, self.birth_ns, self.group_count)
    }
}

fn list_identity_files(store: &Path) -> Result<Vec<(PathBuf, FileIdentity)>, StoreError> {
    let paths = folder::list_if_present(&store.join(DIRECTORY_NAME))?;
    Ok(paths
        .into_iter()
        .filter_map(|path| FileIdentity::parse_file_name(&path).map(|identity| (path, identity)))
        .collect())
}

/// The identity file of an open store.
#[derive(Debug)]
pub(super) struct IdentityFile {
    directory_path: PathBuf,
    /// Kept open, so that neither a rename nor a sync needs a free descriptor.
    directory: File,
    identity: FileIdentity,
    renamed_at: Option<Instant>,
}

impl IdentityFile {
    /// Durably records that `store` has `group_count` groups. Unless `status` is `Original`, this replaces whatever
    /// identity was recorded, so the caller has to mark a copy as restored first.
    pub fn record(store: &Path, status: IdentityStatus, group_count: u64) -> Result<Self, StoreError> {
        let directory_path = store.join(DIRECTORY_NAME);
        let to_store_error = StoreError::io(&directory_path);
        folder::make(&directory_path)?;
        let identity = if let IdentityStatus::Original(identity) = status {
            identity
        } else {
            let (draft_path, replaced) = (directory_path.join("draft"), list_identity_files(store)?);
            let create = || {
                let draft = folder::private().create(true).open(&draft_path)?;
                let identity = FileIdentity::from_metadata(&draft.metadata()?, group_count);
                draft.sync_all()?;
                replaced.iter().try_for_each(|(path, _)| fs::remove_file(path))?;
                fs::rename(&draft_path, directory_path.join(identity.format_file_name())).map(|()| identity)
            };
            create().map_err(&to_store_error)?
        };
        let directory = File::open(&directory_path).map_err(to_store_error)?;
        let mut file = Self { directory_path, directory, identity, renamed_at: None };
        file.update_durably(group_count).map(|()| file)
    }

    /// Records `group_count` groups, all synced, unless the last update was within [`MIN_RENAME_INTERVAL`].
    pub fn update_if_due(&mut self, group_count: u64) -> Result<(), StoreError> {
        if self.renamed_at.is_none_or(|renamed_at| renamed_at.elapsed() >= MIN_RENAME_INTERVAL) {
            self.rename_file(group_count)?;
            self.renamed_at = Some(Instant::now());
        }
        Ok(())
    }

    pub fn update_durably(&mut self, group_count: u64) -> Result<(), StoreError> {
        self.rename_file(group_count)?;
        self.directory.sync_all().map_err(StoreError::io(&self.directory_path))
    }

    fn rename_file(&mut self, group_count: u64) -> Result<(), StoreError> {
        let updated = FileIdentity { group_count, ..self.identity };
        let (old_name, new_name) = (self.identity.format_file_name(), updated.format_file_name());
        nix::fcntl::renameat(&self.directory, old_name.as_str(), &self.directory, new_name.as_str())
            .map_err(|errno| StoreError::io(&self.directory_path)(errno.into()))?;
        self.identity = updated;
        Ok(())
    }
}
