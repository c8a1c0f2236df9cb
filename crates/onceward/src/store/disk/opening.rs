//! Opening the store: making or recovering its files, and starting the mover.

use std::sync::Arc;
use std::thread;

use super::commit_log::{CommitLog, Position};
use super::file_identity::{IdentityFile, IdentityStatus};
use super::folder::{self, FORMAT, Folder, Legacy, Sled};
use super::history::History;
use super::index::Index;
use super::layers::Layers;
use super::log_reader::{ReadLimit, read_log, reject_gaps, verify_log};
use super::recent::{Entry, Recent};
use super::segment::Frame;
use super::writer::Writer;
use crate::store::StoreError;

const COPY_REASON: &str = "the store's files were copied or restored from a copy, which may be out of date";

/// Brings sled up to the commit log, migrates an older format, and gives the writer that goes on from there.
pub(super) fn open(folder: Folder) -> Result<Writer, StoreError> {
    let (commits, format) = (folder.commits(), make(&folder)?);
    let mut legacy = folder.legacy()?;
    let is_copy = match legacy.identity {
        // Format 1 records no identity, so the store adopts the one that it has when it is migrated.
        IdentityStatus::Missing => format > 1,
        IdentityStatus::Copied { .. } => true,
        IdentityStatus::Original(_) => false,
    };
    let recorded_groups = legacy.identity.get_group_count();
    // The sled of a copy may mix files of different times.
    let is_sled_trusted = legacy.sled_is_sound && !is_copy && recorded_groups <= legacy.groups;
    let (from, index) = match is_sled_trusted.then(|| open_sled(&folder, legacy, format)) {
        Some(Ok(opened)) => opened,
        Some(Err(error)) if !matches!(error, StoreError::Damaged { .. }) => return Err(error),
        _ => (Position::default(), discard_sled(&folder, &mut legacy)?),
    };
    let (mut tail, mut synced) = (Recent::default(), from);
    let gather = reject_gaps(|entries, end| {
        if end.groups <= legacy.groups {
            synced = end;
        }
        index.gather(&mut tail, entries, end)
    });
    let limit = ReadLimit::End { min_groups: legacy.groups, allows_torn_write: true };
    let end = read_log(&commits, from, limit, gather).inspect_err(|error| {
        if matches!(error, StoreError::Damaged { path, .. } if *path == folder.sled()) {
            let _ = folder.mark_durably(legacy.groups, Sled::Damaged);
        }
    })?;
    let mut log = CommitLog::open(&commits, synced, end)?;
    // Synced before the new identity is recorded, so that no crash in between loses the evidence.
    if is_copy || recorded_groups > end.groups {
        let entries = [Entry::mark_restored(COPY_REASON)];
        log.commit(&entries, &mut Frame::default())?;
        tail.add(entries, log.end());
    }
    let end = log.end();
    folder.mark(end.groups, Sled::Open)?;
    let identity = IdentityFile::record(&folder.path, legacy.identity, end.groups)?;
    if format < FORMAT {
        folder.write_format()?;
    }

    let (layers, history) = (Arc::new(Layers::new(index, tail, end)), Arc::new(History::new(commits)));
    let for_mover = (layers.clone(), history.clone());
    let mover = thread::Builder::new()
        .name("onceward-mover".into())
        .spawn(move || keep_moving(&for_mover.0, &for_mover.1))
        .map_err(StoreError::io(&folder.path))?;
    Ok(Writer { log, identity, layers, mover, history, folder })
}

fn open_sled(folder: &Folder, legacy: Legacy, format: u32) -> Result<(Position, Index), StoreError> {
    folder.mark_durably(legacy.groups, Sled::Open)?;
    let index = Index::open(&folder.sled())?;
    let index = if format == 1 { index.split_large_values()? } else { index };
    Ok((index.position()?, index))
}

/// Replaces sled with an empty one, after verifying the whole commit log: a repair needs sled if the log is damaged.
/// Lowers `legacy.groups` if the log is that of an older copy.
fn discard_sled(folder: &Folder, legacy: &mut Legacy) -> Result<Index, StoreError> {
    tracing::info!(store = %folder.path.display(), "building sled from the commit log");
    let end = verify_log(&folder.commits(), legacy.get_read_limit()).or_else(|error| {
        // An older copy may have replaced the log and only one of `mark` and the identity. Such a log is shorter than
        // the other says, but is complete and ends cleanly.
        let min_groups = match legacy.identity {
            IdentityStatus::Copied { group_count } => group_count.min(legacy.groups),
            _ => legacy.groups,
        };
        verify_log(&folder.commits(), ReadLimit::End { min_groups, allows_torn_write: false })
            .map_err(|_| error)
    })?;
    legacy.groups = legacy.groups.min(end.groups);
    folder.mark_durably(legacy.groups, Sled::Damaged)?;
    Index::open_empty(&folder.sled())
}

/// Makes the store, unless it is there, and returns its format. The format file comes last, so its absence means an
/// empty log.
fn make(folder: &Folder) -> Result<u32, StoreError> {
    let commits = folder.commits();
    if let Some(format) = folder.read_format()? {
        return Ok(format);
    }
    let mut has_data = folder::is_present(&folder.sled())?;
    for path in folder::list_if_present(&commits)? {
        has_data |= path.metadata().map_err(StoreError::io(&path))?.len() > 0;
    }
    if has_data {
        folder.check_format()?;
    }
    folder::make(&commits)?;
    CommitLog::open(&commits, Position::default(), Position::default())?;
    folder.mark_durably(0, Sled::Damaged)?;
    IdentityFile::record(&folder.path, IdentityStatus::Missing, 0)?;
    folder.write_format().map(|()| FORMAT)
}

/// Moves appends into sled, and compresses the segments that sled has all of.
fn keep_moving(layers: &Layers, history: &History) {
    let (mut compressed_up_to, mut spare) = (0, Recent::default());
    // The system would let this run for milliseconds at a time, while the threads that tasks wait for queue behind it.
    let pause = || {
        if !layers.is_behind() {
            thread::yield_now();
        }
    };
    while let Some(moved) = layers.move_recent(&mut spare, &pause) {
        if compressed_up_to == moved.segment {
            continue;
        }
        match history.compress(moved.segment, &pause) {
            Err(error) if error.is_descriptor_exhaustion() => continue,
            Err(error) => tracing::error!(%error, "a segment of the commit log cannot be compressed"),
            Ok(()) => {}
        }
        compressed_up_to = moved.segment;
    }
}
