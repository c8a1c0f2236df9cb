//! Creating a braked store from another: backups, restores, and the output of a repair.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::SledStore;
use super::commit_log::{CommitLog, Position};
use super::file_identity::{IdentityFile, IdentityStatus};
use super::folder::{self, Folder, ReadOnlyStore, Sled};
use super::log_reader::{ReadLimit, verify_log};
use super::recent::Entry;
use super::segment::{Frame, Segment};
use crate::store::StoreError;

/// Creates a store in the empty directory `output_directory`. `write_log` fills its `commits/` and returns the log's
/// end. sled is built when the store is first opened. After an error the directory is left empty.
pub(super) fn create_braked_store<T>(
    output_directory: &Path,
    restored_reason: &str,
    write_log: impl FnOnce(&Folder) -> Result<(Position, T), StoreError>,
) -> Result<T, StoreError> {
    let not_empty = || StoreError::Unfit(format!("{} is not empty", output_directory.display()));
    if !folder::list_if_present(output_directory)?.is_empty() {
        return Err(not_empty());
    }
    let output = Folder::open(output_directory, true)?;
    // Another process may have created a store there before this one took the lock.
    if folder::is_present(&output.commits())? {
        return Err(not_empty());
    }
    let create = || {
        folder::make(&output.commits())?;
        let (end, result) = write_log(&output)?;
        let mut log = CommitLog::open(&output.commits(), end, end)?;
        log.commit(&[Entry::mark_restored(restored_reason)], &mut Frame::default())?;
        log.trim();
        output.mark_durably(log.end().groups, Sled::Damaged)?;
        IdentityFile::record(&output.path, IdentityStatus::Missing, log.end().groups)?;
        output.write_format().map(|()| result)
    };
    create().inspect_err(|_| {
        // What cannot be removed has no `format` file, and so never opens as a store.
        for path in folder::entries(&output.path).into_iter().flatten() {
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    })
}

/// Copies up to `byte_limit` bytes of `source` into `output_directory`, and syncs the copy.
pub(super) fn copy_file(source: &Path, output_directory: &Path, byte_limit: u64) -> Result<(), StoreError> {
    let input = File::open(source).map_err(StoreError::io(source))?;
    let output_path = output_directory.join(source.file_name().unwrap_or_default());
    let copy = || {
        let mut output = folder::private().create_new(true).open(&output_path)?;
        io::copy(&mut input.take(byte_limit), &mut output)?;
        output.sync_all()
    };
    copy().map_err(StoreError::io(&output_path))
}

/// Copies the log in `commits`, up to `end`, into a new store. The copy is what is verified, so it can be restored.
pub(super) fn copy_log(commits: &Path, end: Position, output_directory: &Path) -> Result<(), StoreError> {
    create_braked_store(output_directory, "the store was restored from a backup", |output| {
        for segment in Segment::list(commits)?.iter().filter(|segment| segment.first_group <= end.segment) {
            copy_file(&segment.path, &output.commits(), end.limit_in(segment))?;
        }
        let limit = ReadLimit::Position(end);
        // If the source is damaged, the error should name its file rather than the copy's.
        verify_log(&output.commits(), limit).or_else(|error| verify_log(commits, limit).and(Err(error)))?;
        Ok((end, ()))
    })
}

impl SledStore {
    /// Makes a store in the empty directory `to` from the backup in `from`, which stays as it is. This blocks.
    ///
    /// # Errors
    /// If the backup is damaged or in use, or `to` is not empty.
    pub fn restore(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), StoreError> {
        let source = ReadOnlyStore::open(from.as_ref())?;
        source.format_error.map_or(Ok(()), Err)?;
        let commits = source.path.join(folder::COMMITS);
        copy_log(&commits, verify_log(&commits, source.legacy.get_read_limit())?, to.as_ref())
    }
}
