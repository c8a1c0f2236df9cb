//! The files of the commit log, and the frames in them.
//!
//! A frame is one group of writes: the magic, the group's number and the payload's length as
//! little-endian `u64`s, a CRC-32 of all else, and the payload. `FIRST.log` has every group from
//! `FIRST` on. `FIRST-NEXT.zst` has, compressed, what retention has left of the groups before `NEXT`.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::folder;
use super::recent::Entry;
use crate::store::{StoreError, codec};

/// `0xFF` is in no UTF-8 text, so no stored value can pose as a frame.
const MAGIC: [u8; 4] = [0xFF, b'O', b'W', 0xFE];
pub(super) const HEADER_BYTES: usize = 24;
/// A segment is sealed once it has grown past this.
pub(super) const SEGMENT_BYTES: u64 = 16 << 20;

/// Twice as fast as level 1, for a third more bytes.
const LEVEL: i32 = -5;
/// A task's events lie close together, and a larger window only pushes tasks out of the processor's cache.
const WINDOW_LOG: u32 = 17;
const READ_BYTES: usize = 64 << 10;

/// A buffer in which frames are made.
#[derive(Default)]
pub(super) struct Frame(Vec<u8>);

impl Frame {
    pub fn make(&mut self, group: u64, entries: &[Entry<'_>]) -> &[u8] {
        self.0.clear();
        self.0.shrink_to(SEGMENT_BYTES as usize);
        self.0.resize(HEADER_BYTES, 0);
        self.0.extend((entries.len() as u32).to_le_bytes());
        entries.iter().for_each(|entry| codec::put(&mut self.0, entry));
        let (header, payload) = self.0.split_at_mut(HEADER_BYTES);
        header[..4].copy_from_slice(&MAGIC);
        header[4..12].copy_from_slice(&group.to_le_bytes());
        header[12..20].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        let sum = checksum(&header[..20], payload);
        header[20..].copy_from_slice(&sum.to_le_bytes());
        &self.0
    }
}

fn checksum(header: &[u8], payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header);
    hasher.update(payload);
    hasher.finalize()
}

struct Header {
    group: u64,
    length: u64,
    sum: u32,
}

fn read_header(bytes: &[u8]) -> Option<Header> {
    let (group, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let sum = u32::from_le_bytes(*rest.first_chunk()?);
    Some(Header { group: u64::from_le_bytes(*group), length: u64::from_le_bytes(*length), sum })
}

/// The group and payload of the frame at the start of `bytes`, if a whole and sound one is there.
pub(super) fn read_frame(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let Header { group, length, sum } = read_header(bytes)?;
    let payload = bytes[HEADER_BYTES..].get(..usize::try_from(length).ok()?)?;
    (checksum(&bytes[..20], payload) == sum).then_some((group, payload))
}

/// The first sound frame anywhere in `bytes`, with where it starts.
pub(super) fn find_frame(bytes: &[u8]) -> Option<(usize, u64, &[u8])> {
    let mut starts = bytes.iter().enumerate().filter(|&(_, &byte)| byte == MAGIC[0]);
    starts.find_map(|(start, _)| read_frame(&bytes[start..]).map(|(group, payload)| (start, group, payload)))
}

/// One file of the commit log.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub first_group: u64,
    /// For a compressed one: the first group of the next.
    pub next_group: Option<u64>,
    pub path: PathBuf,
}

impl Segment {
    pub fn new(commits: &Path, first_group: u64) -> Self {
        Self { first_group, next_group: None, path: commits.join(format!("{first_group:020}.log")) }
    }

    /// The segments, in order, without the files that a compressed one has replaced.
    pub fn list(commits: &Path) -> Result<Vec<Self>, StoreError> {
        let mut segments = Self::list_files(commits)?;
        segments.dedup_by(|later, kept| kept.replaces(later));
        Ok(segments)
    }

    /// Whether this is a compressed segment that has the groups of `other`.
    pub fn replaces(&self, other: &Self) -> bool {
        let is_covered = |next| {
            (self.first_group..next).contains(&other.first_group)
                && other.next_group.is_none_or(|end| end <= next)
        };
        self.next_group.is_some_and(is_covered) && self.path != other.path
    }

    /// Every segment file. One that replaces others comes before them.
    pub fn list_files(commits: &Path) -> Result<Vec<Self>, StoreError> {
        let parse = |path: PathBuf| {
            let (first, next) = match path.file_name()?.to_str()?.split_once('.')? {
                (first, "log") => (first, None),
                (range, "zst") => {
                    range.split_once('-').and_then(|(first, next)| Some((first, Some(next.parse().ok()?))))?
                }
                _ => return None,
            };
            Some(Self { first_group: first.parse().ok()?, next_group: next, path })
        };
        let mut segments: Vec<Self> =
            folder::list_if_present(commits)?.into_iter().filter_map(parse).collect();
        segments.sort_by_key(|segment| (segment.first_group, std::cmp::Reverse(segment.next_group)));
        Ok(segments)
    }

    /// The bytes of a plain one in this range, or all of a compressed one. If reading fails partway, this returns
    /// the bytes before the failure together with the problem.
    pub fn read(&self, range: std::ops::Range<u64>) -> Result<(Vec<u8>, Option<String>), StoreError> {
        let failed = StoreError::io(&self.path);
        let (mut file, mut bytes) = (File::open(&self.path).map_err(&failed)?, Vec::new());
        let result = if self.next_group.is_some() {
            zstd::Decoder::new(file).map_err(&failed)?.read_to_end(&mut bytes)
        } else if file.metadata().map_err(&failed)?.len() < range.start {
            Err(io::Error::other("it is shorter than it was"))
        } else {
            file.seek(SeekFrom::Start(range.start))
                .and_then(|_| file.take(range.end.saturating_sub(range.start)).read_to_end(&mut bytes))
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(failed(error)),
            result => Ok((bytes, result.err().map(|error| format!("it cannot be read: {error}")))),
        }
    }

    /// Compresses a plain one that is sealed, a frame at a time. `next` is the first group of the one after it.
    pub fn compress(&self, commits: &Path, next: u64, pause: &dyn Fn()) -> Result<(), StoreError> {
        let failed = StoreError::io(&self.path);
        let (mut file, mut frame) =
            (BufReader::with_capacity(READ_BYTES, File::open(&self.path).map_err(&failed)?), Vec::new());
        let mut damage = None;
        let replaced = Self::replace(commits, self.first_group, next, |draft| {
            (self.first_group..next).try_for_each(|group| {
                pause();
                frame.clear();
                let mut read = |bytes, frame: &mut Vec<u8>| (&mut file).take(bytes).read_to_end(frame);
                read(HEADER_BYTES as u64, &mut frame)?;
                read(read_header(&frame).map_or(0, |header| header.length), &mut frame)?;
                if read_frame(&frame).is_none_or(|(found, _)| found != group) {
                    damage = Some(StoreError::damaged(&self.path, format!("group {group} cannot be read")));
                    return Err(io::ErrorKind::InvalidData.into());
                }
                draft.write_all(&frame)
            })
        });
        damage.map_or(replaced, Err)
    }

    /// Puts the frames that `fill` writes in the place of all segments from group `first` to before `next`.
    pub fn replace(
        commits: &Path,
        first: u64,
        next: u64,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        let (draft, path) = (commits.join("draft"), commits.join(format!("{first:020}-{next:020}.zst")));
        let write = || {
            let mut encoder =
                zstd::Encoder::new(folder::private().create(true).truncate(true).open(&draft)?, LEVEL)?;
            encoder.include_checksum(true)?;
            encoder.window_log(WINDOW_LOG)?;
            fill(&mut encoder)?;
            encoder.finish()?.sync_all()?;
            fs::rename(&draft, &path)
        };
        write().map_err(StoreError::io(&draft))?;
        folder::sync(commits)?;
        Self { first_group: first, next_group: Some(next), path }.remove_replaced(&Self::list_files(commits)?)
    }

    /// Removes those of `files` that this segment replaces.
    pub fn remove_replaced(&self, files: &[Self]) -> Result<(), StoreError> {
        let mut replaced = files.iter().filter(|file| self.replaces(file));
        replaced.try_for_each(|file| fs::remove_file(&file.path).map_err(StoreError::io(&file.path)))
    }
}
