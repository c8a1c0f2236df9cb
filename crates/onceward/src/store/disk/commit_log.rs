//! The commit log: the one thing that is synced before an append is acknowledged.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder;
use super::recent::Entry;
use super::segment::{Frame, SEGMENT_BYTES, Segment};
use crate::store::StoreError;

/// A sync that does not grow the file takes half as long. So zeros are written ahead, for this many groups
/// like the last, unless it is so large that writing it twice would cost more.
const ROOM_GROUPS: usize = 32;
const MIN_ROOM_BYTES: usize = 256 << 10;
const MAX_ROOM_BYTES: usize = 4 << 20;

/// A place between two groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// How many groups come before it, which is also the next one's number.
    pub groups: u64,
    pub segment: u64,
    pub offset: u64,
}

impl Position {
    /// How far to read a segment so as to stop here.
    pub fn limit_in(self, segment: &Segment) -> u64 {
        if segment.first_group == self.segment { self.offset } else { u64::MAX }
    }

    /// Of all segments, the one that holds this place and those after it.
    pub fn onward(self, segments: &[Segment]) -> &[Segment] {
        &segments
            [segments.iter().rposition(|segment| segment.first_group <= self.groups).unwrap_or_default()..]
    }
}

/// The end of the commit log, open for writing.
#[derive(Debug)]
pub(super) struct CommitLog {
    commits: PathBuf,
    /// `commits`, kept open so that a new segment can always be synced into it.
    directory: File,
    file: File,
    end: Position,
    /// The file's length. What lies past `end` is zeros.
    room: u64,
    is_sealed: bool,
}

impl CommitLog {
    /// Goes on from `end`, and cuts off a torn write. What follows `synced` is written again before it is
    /// synced, because after a failed sync the system shows those bytes and no longer means to store them.
    pub fn open(commits: &Path, synced: Position, end: Position) -> Result<Self, StoreError> {
        let path = Segment::new(commits, end.segment).path;
        let open = || {
            let file = folder::private().create(true).open(&path)?;
            if file.metadata()?.len() != end.offset {
                file.set_len(end.offset)?;
            }
            let from = if synced.segment == end.segment { synced.offset } else { 0 };
            let mut doubtful = vec![0; (end.offset - from) as usize];
            file.read_exact_at(&mut doubtful, from)?;
            file.write_all_at(&doubtful, from)?;
            file.sync_data().map(|()| file)
        };
        let file = open().map_err(StoreError::io(&path))?;
        let directory = File::open(commits).map_err(StoreError::io(commits))?;
        directory.sync_all().map_err(StoreError::io(commits))?;
        Ok(Self { commits: commits.into(), directory, file, end, room: end.offset, is_sealed: false })
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// Has the next group begin a new segment.
    pub fn seal(&mut self) {
        self.is_sealed = self.end.offset > 0;
    }

    /// Gives back the zeros at the end. If that fails, the next open does it.
    pub fn trim(&self) {
        let _ = self.file.set_len(self.end.offset);
    }

    /// Starts the next segment. If no descriptor is free, nothing is created and the current segment grows.
    fn start_segment(&mut self) -> Result<(), StoreError> {
        let path = Segment::new(&self.commits, self.end.groups).path;
        let file = match folder::private().create_new(true).open(&path).map_err(StoreError::io(&path)) {
            Err(error) if error.is_descriptor_exhaustion() => return Ok(()),
            file => file?,
        };
        file.sync_data().and_then(|()| self.directory.sync_all()).map_err(StoreError::io(&path))?;
        (self.file, self.room, self.is_sealed) = (file, 0, false);
        self.end = Position { segment: self.end.groups, offset: 0, ..self.end };
        Ok(())
    }

    /// Writes and syncs one group.
    pub fn commit(&mut self, entries: &[Entry<'_>], frame: &mut Frame) -> Result<(), StoreError> {
        if self.is_sealed || self.end.offset >= SEGMENT_BYTES {
            self.start_segment()?;
        }
        let frame = frame.make(self.end.groups, entries);
        let end = self.end.offset + frame.len() as u64;
        let failed = StoreError::io(&self.commits);
        self.file.write_all_at(frame, self.end.offset).map_err(&failed)?;
        let room = frame.len().saturating_mul(ROOM_GROUPS).max(MIN_ROOM_BYTES);
        if end > self.room && room <= MAX_ROOM_BYTES {
            self.room = end;
            // This only saves time, so it is no failure if the disk has no room for it.
            let zeros = vec![0; MIN_ROOM_BYTES];
            while self.room < SEGMENT_BYTES.min(end + room as u64)
                && self.file.write_all_at(&zeros, self.room).is_ok()
            {
                self.room += MIN_ROOM_BYTES as u64;
            }
        }
        self.file.sync_data().map_err(failed)?;
        self.end.groups += 1;
        self.end.offset = end;
        Ok(())
    }
}
