//! What is done with the commit log besides appending: following, compressing and compacting it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};

use super::commit_log::Position;
use super::folder;
use super::index::Index;
use super::layers::Layers;
use super::log_reader::{ReadLimit, read_log, read_segment, reject_gaps};
use super::recent::{Entry, Head, Recent};
use super::segment::{Frame, SEGMENT_BYTES, Segment};
use crate::lock;
use crate::store::codec::{self, Block};
use crate::store::{Cursor, Feed, StoreError};

#[derive(Debug)]
pub(super) struct History {
    commits: PathBuf,
    /// Held to read while files are read, and to write while they are replaced.
    files: RwLock<()>,
    /// Held by the one who rewrites. It says whether the store has been closed.
    rewriting: Mutex<bool>,
}

impl History {
    pub fn new(commits: PathBuf) -> Self {
        Self { commits, files: RwLock::default(), rewriting: Mutex::default() }
    }

    /// Waits for a compaction that is under way, and allows no other: the files are about to be another process's.
    pub fn close(&self) {
        *lock(&self.rewriting) = true;
    }

    /// Runs `work` on the `commits/` directory while no other thread rewrites a segment.
    pub fn without_rewrites<T>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let is_closed = lock(&self.rewriting);
        if *is_closed { Err(StoreError::Closed) } else { work(&self.commits) }
    }

    /// The events from `from` to the end of its segment, or to `end`.
    pub fn feed(&self, from: Option<Cursor>, end: impl FnOnce() -> Position) -> Result<Feed, StoreError> {
        let (_reading, end, mut events) = (self.files.read(), end(), Vec::new());
        let mut at =
            from.map_or(end, |Cursor([groups, segment, offset])| Position { groups, segment, offset });
        if at.groups > end.groups {
            return Err(StoreError::Unfit("the cursor lies past the end of this store".into()));
        }
        let segments = if at.groups < end.groups { Segment::list(&self.commits)? } else { Vec::new() };
        let first_group = at.groups;
        if let Some(segment) = segments.iter().rfind(|segment| segment.first_group <= at.groups) {
            let until = end.limit_in(segment);
            let read = |at: &mut Position, events: &mut Vec<_>| {
                read_segment(
                    segment,
                    at,
                    until,
                    reject_gaps(|entries, _| {
                        for Entry { task, records, .. } in entries {
                            let Some((task, after, Head::Log(summary))) = task else { continue };
                            let records: Result<Vec<_>, _> =
                                codec::take_many(records.0, summary.seq.saturating_sub(after)).collect();
                            events.extend(
                                records
                                    .map_err(|problem| StoreError::damaged(&segment.path, problem))?
                                    .into_iter()
                                    .map(|record| (task.clone(), record)),
                            );
                        }
                        Ok(())
                    }),
                )
            };
            // A cursor's offset only saves reading. If it leads nowhere, the group is looked for from the segment's start.
            if read(&mut at, &mut events).is_err() || at.groups == first_group {
                (at, events) =
                    (Position { groups: first_group, segment: segment.first_group, offset: 0 }, Vec::new());
                read(&mut at, &mut events)?;
            }
        }
        if at.groups == first_group && first_group < end.groups {
            let problem = format!("group {first_group} was committed and cannot be read");
            return Err(StoreError::damaged(&self.commits, problem));
        }
        Ok(Feed { events, cursor: Cursor([at.groups, at.segment, at.offset]) })
    }

    /// The segments before the one that begins with group `before`, each with the first group of the next.
    /// Fails if a segment's name shows that the one before it is missing.
    fn sealed(&self, before: u64) -> Result<Vec<(Segment, u64)>, StoreError> {
        let (all, mut expected_group) = (Segment::list(&self.commits)?, Some(0));
        for segment in &all {
            if let Some(group) = expected_group.filter(|&group| group != segment.first_group) {
                let problem = format!("the segment that starts at group {group} is missing");
                return Err(StoreError::damaged(&self.commits, problem));
            }
            expected_group = segment.next_group;
        }
        Ok(all
            .windows(2)
            .filter(|pair| pair[1].first_group <= before)
            .map(|pair| (pair[0].clone(), pair[1].first_group))
            .collect())
    }

    /// Reads all of a sealed segment. Nothing is rewritten unless it was read whole, so damage is never covered up.
    fn read_whole(
        segment: &Segment,
        next: u64,
        mut visit: impl FnMut(u64, Vec<Entry<'_>>),
    ) -> Result<(), StoreError> {
        let mut at = Position { groups: segment.first_group, segment: segment.first_group, offset: 0 };
        read_segment(
            segment,
            &mut at,
            u64::MAX,
            reject_gaps(|entries, end| {
                visit(end.groups - 1, entries);
                Ok(())
            }),
        )?;
        if at.groups == next {
            Ok(())
        } else {
            Err(StoreError::damaged(&segment.path, format!("group {} cannot be read", at.groups)))
        }
    }

    fn replace(&self, first: u64, next: u64, frames: &[u8]) -> Result<(), StoreError> {
        let _writing = self.files.write().unwrap_or_else(PoisonError::into_inner);
        Segment::replace(&self.commits, first, next, |draft| draft.write_all(frames))
    }

    /// Removes the files that a crash left after they were replaced, once their replacement is verified.
    fn remove_replaced_segments(&self, sealed: &[(Segment, u64)]) -> Result<(), StoreError> {
        let files = Segment::list_files(&self.commits)?;
        for (segment, next) in
            sealed.iter().filter(|(segment, _)| files.iter().any(|file| segment.replaces(file)))
        {
            Self::read_whole(segment, *next, |_, _| ())?;
            segment.remove_replaced(&files)?;
        }
        Ok(())
    }

    /// Compresses the sealed segments that are plain, unless a compaction is under way, which does so too.
    pub fn compress(&self, before: u64, pause: &dyn Fn()) -> Result<(), StoreError> {
        let Ok(_rewriting) = self.rewriting.try_lock() else { return Ok(()) };
        let sealed = self.sealed(before)?;
        self.remove_replaced_segments(&sealed)?;
        for (segment, next) in sealed.iter().filter(|(segment, _)| segment.next_group.is_none()) {
            let _writing = self.files.write().unwrap_or_else(PoisonError::into_inner);
            segment.compress(&self.commits, *next, pause)?;
        }
        Ok(())
    }

    /// Frees the room of what was removed: in the commit log always, and in sled if that was most of it.
    /// Short of that, sled uses the room again.
    pub fn compact(&self, layers: &Layers) -> Result<(), StoreError> {
        let before = layers.flush()?.segment;
        self.without_rewrites(|commits| {
            let (dropped, kept) = self.rewrite(before)?;
            let sled_path = commits.with_file_name(folder::SLED);
            if dropped > kept { layers.renew(&sled_path, |index, end| self.fill(index, end)) } else { Ok(()) }
        })
    }

    fn fill(&self, index: &Index, end: Position) -> Result<(), StoreError> {
        let start = index.position()?;
        let mut tail = Recent::after(start);
        let gather = reject_gaps(|entries, end| index.gather(&mut tail, entries, end));
        read_log(&self.commits, start, ReadLimit::Position(end), gather)?;
        index.take(&tail, &|| ())
    }

    /// Rewrites the sealed segments without removed tasks and outdated keys, oldest first, so that the
    /// log rebuilds the same store wherever this is cut short. It goes by the log alone, not by sled.
    /// Gives the bytes of records that it dropped, and that it kept.
    fn rewrite(&self, before: u64) -> Result<(usize, usize), StoreError> {
        let sealed = self.sealed(before)?;
        self.remove_replaced_segments(&sealed)?;
        // `removed` has the group of each task's last removal. A later group starts a new task with the same id.
        let (mut removed, mut latest, mut dropped, mut kept) = (HashMap::new(), HashMap::new(), 0, 0);
        for (segment, next) in &sealed {
            Self::read_whole(segment, *next, |group, entries| {
                for Entry { task, keys, .. } in entries {
                    latest.extend(keys.into_iter().map(|(key, _)| (key, group)));
                    removed.extend(
                        task.filter(|(.., head)| head.summary().is_none()).map(|(task, ..)| (task, group)),
                    );
                }
            })?;
        }
        let (mut frame, mut frames, mut first, mut has_changed) = (Frame::default(), Vec::new(), 0, false);
        for (at, (segment, next)) in sealed.iter().enumerate() {
            has_changed |= segment.next_group.is_none() || segment.first_group != first;
            Self::read_whole(segment, *next, |group, mut entries| {
                let size = |entries: &[Entry<'_>]| {
                    entries
                        .iter()
                        .map(|entry| entry.keys.len() + usize::from(entry.task.is_some()))
                        .sum::<usize>()
                };
                let (before, last_here) = (
                    size(&entries),
                    HashMap::<_, _>::from_iter(entries.iter().flat_map(|entry| entry.keys.clone())),
                );
                for entry in &mut entries {
                    entry.keys.retain(|(key, value)| {
                        value.is_some()
                            && latest.get(key) == Some(&group)
                            && last_here.get(key) == Some(value)
                    });
                    if entry
                        .task
                        .take_if(|(task, _, head)| {
                            removed.get(task) >= Some(&group) && *head != Head::Removed
                        })
                        .is_some()
                    {
                        dropped += std::mem::replace(&mut entry.records, Block(&[])).0.len();
                    }
                    kept += entry.records.0.len();
                }
                entries.retain(|entry| entry.task.is_some() || !entry.keys.is_empty());
                has_changed |= size(&entries) != before;
                frames.extend_from_slice(if entries.is_empty() { &[] } else { frame.make(group, &entries) });
            })?;
            if frames.len() as u64 >= SEGMENT_BYTES / 2 || at + 1 == sealed.len() {
                if std::mem::take(&mut has_changed) {
                    self.replace(first, *next, &frames)?;
                }
                (first, frames) = (*next, Vec::new());
            }
        }
        Ok((dropped, kept))
    }
}
