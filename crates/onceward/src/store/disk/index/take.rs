//! Moving recent writes into sled. Taking the same writes twice, or more with them, does no harm.

use std::borrow::Cow;

use foldhash::HashSet;
use onceward_core::{Seq, TaskId};
use zstd::bulk::Compressor;

use super::bundle::{Bundle, Member};
use super::{Index, Kept, POSITION, Packed, guarded, key, runs_of};
use crate::lock;
use crate::store::StoreError;
use crate::store::codec::{self, Block};
use crate::store::disk::commit_log::Position;
use crate::store::disk::intake::MOVE_BYTES;
use crate::store::disk::recent::{Entry, Head, Pieces, Recent, Run};

/// Lists read past the runs that are kept with summaries, so those are no larger than this, compressed.
const MAX_LAST_RUN_BYTES: usize = 2048;
/// A bundle is closed once it has this many bytes of records, and takes no task that has more than a third of them.
/// A typical bundle then compresses to less than one [chunk](super::chunks).
const BUNDLE_BYTES: usize = 12 << 10;

type Taken<'a> = (&'a TaskId, &'a Run<Pieces>);

/// One move into sled.
struct Move<'a> {
    index: &'a Index,
    recent: &'a Recent,
    pause: &'a dyn Fn(),
    zstd: Compressor<'static>,
}

impl Index {
    /// Moves writes in, and calls `pause` between pieces of that work. The position goes last.
    pub fn take(&self, recent: &Recent, pause: &dyn Fn()) -> Result<(), StoreError> {
        // One that was built anew may be past them. If it is past only some, it first owns that it will be taken back.
        let at = self.position()?;
        if recent.end.groups < at.groups {
            return Ok(());
        } else if recent.whole_to.groups < at.groups {
            self.set(POSITION, Some(codec::seal(&recent.whole_to)))?;
        }
        let mut runs: Vec<Taken<'_>> = recent.runs.iter().collect();
        runs.sort_unstable_by_key(|&(task, _)| task);
        let mut moving = Move {
            index: self,
            recent,
            pause,
            zstd: Compressor::new(-3).map_err(StoreError::io(&self.path))?,
        };
        moving.undo_bundles(&runs)?;
        let mut records = Vec::new();
        for (task, run) in moving.bundle_some(runs)? {
            records.clear();
            recent.join(&run.records, &mut records);
            moving.take_run(task, run.after, &run.head, &records)?;
        }
        for (name, value) in &recent.keys {
            self.set(&key(b'k', name), value.as_ref().map(codec::seal))?;
            pause();
        }
        self.set(POSITION, Some(codec::seal(&recent.whole_to)))
    }

    /// Adds a group that is being read from the commit log to `tail`, having moved that in if it is large.
    /// So the last group, which may not be synced yet, is never moved in here.
    pub fn gather(
        &self,
        tail: &mut Recent,
        entries: Vec<Entry<'_>>,
        end: Position,
    ) -> Result<(), StoreError> {
        if tail.bytes >= MOVE_BYTES {
            self.take(&std::mem::take(tail), &|| ())?;
        }
        tail.add(entries, end);
        Ok(())
    }

    fn set_run(&self, task: &TaskId, run: Packed<'_>) -> Result<(), StoreError> {
        self.set(&[&runs_of(task)[..], &run.after.to_be_bytes()].concat(), Some(codec::seal(&run)))
    }
}

impl Move<'_> {
    fn compress(&mut self, records: &[u8]) -> Result<Vec<u8>, StoreError> {
        (self.pause)();
        self.zstd.compress(records).map_err(StoreError::io(&self.index.path))
    }

    /// Takes apart the bundles that have any of these tasks.
    fn undo_bundles(&mut self, mut runs: &[Taken<'_>]) -> Result<(), StoreError> {
        let (index, recent) = (self.index, self.recent);
        while let Some(&(first, _)) = runs.first()
            && let Some((last, value)) = index.bundle_for(first)?
        {
            runs = &runs[runs.partition_point(|&(task, _)| *task <= last)..];
            let bundle: Bundle<'_> = index.unseal(&value)?;
            if bundle.members.iter().any(|member| recent.runs.contains_key(&member.task)) {
                for (Member { task, summary, .. }, records) in index.unpack(bundle)? {
                    if recent.runs.get(&task).is_none_or(|run| run.head.summary().is_some()) {
                        self.take_run(&task, 0, &Head::Log(summary), &records)?;
                    }
                }
                index.set(&key(b'b', last.as_str()), None)?;
            }
        }
        Ok(())
    }

    /// Bundles the tasks that are fit for it, and gives the others back.
    fn bundle_some<'a>(&mut self, mut runs: Vec<Taken<'a>>) -> Result<Vec<Taken<'a>>, StoreError> {
        let index = self.index;
        // Only the ids that the runtime makes for top tasks rise with time.
        let is_fit = |&(task, run): &Taken<'_>| {
            run.after == 0
                && run
                    .head
                    .summary()
                    .is_some_and(|summary| summary.removable && !summary.named && !summary.linked)
                && run.length() <= BUNDLE_BYTES / 3
                && !index.may_be_bundled(task)
        };
        let mut fit: Vec<Taken<'_>> = runs.extract_if(.., |run| is_fit(run)).collect();
        if let [(first, _), .., (last, _)] | [(first @ last, _)] = fit[..] {
            // A move that was cut short may have left a part of a task, which only its own keys replace.
            let own = index.scan(b'h', first..=last).map(|found| Ok(found?.0));
            let own: HashSet<TaskId> = own.collect::<Result<_, StoreError>>()?;
            runs.extend(fit.extract_if(.., |(task, _)| own.contains(task)));
        }
        let (mut members, mut records) = (Vec::new(), Vec::new());
        for (at, &(task, run)) in fit.iter().enumerate() {
            self.recent.join(&run.records, &mut records);
            members.extend(run.head.summary().map(|summary| Member { task, summary, length: run.length() }));
            if records.len() >= BUNDLE_BYTES || at + 1 == fit.len() {
                let compressed = self.compress(&records)?;
                let bundle = Bundle { members: std::mem::take(&mut members), compressed: Block(&compressed) };
                *lock(&index.last_bundled) = Some(task.clone());
                index.set(&key(b'b', task.as_str()), Some(codec::seal(&bundle)))?;
                records.clear();
            }
        }
        Ok(runs)
    }

    fn take_run(&mut self, task: &TaskId, after: Seq, head: &Head, records: &[u8]) -> Result<(), StoreError> {
        let (index, summary) = (self.index, head.summary());
        let compressed = if records.is_empty() { Vec::new() } else { self.compress(records)? };
        let kept = match summary {
            Some(summary) => {
                if after > 0
                    && let (_, Some(earlier)) = index.open_head(index.head_value(task)?.as_ref())?
                {
                    index.set_run(task, earlier)?;
                }
                let run = Packed {
                    after,
                    last: summary.seq,
                    length: records.len(),
                    compressed: Block(&compressed),
                };
                Some(match run.length {
                    0 => Kept::Log(Cow::Borrowed(summary)),
                    _ if summary.ended && compressed.len() <= MAX_LAST_RUN_BYTES => {
                        Kept::Ended(Cow::Borrowed(summary), run)
                    }
                    _ => index.set_run(task, run).map(|()| Kept::Log(Cow::Borrowed(summary)))?,
                })
            }
            None => {
                let mut runs = index.db.scan_prefix(runs_of(task)).keys();
                while let Some(run_key) = guarded(&index.path, || runs.next().transpose())? {
                    index.set(&run_key, None)?;
                }
                (*head == Head::Removed).then_some(Kept::Removed)
            }
        };
        index.set(&key(b'h', task.as_str()), kept.as_ref().map(codec::seal))?;
        // Most tasks arrive whole, and have no such keys to remove. One that is left over is only a needless look.
        let marks = [
            (b'u', summary.filter(|summary| !summary.ended).map(|_| Vec::new())),
            (b'w', summary.and_then(|summary| summary.wake).map(|wake| codec::seal(&wake))),
        ];
        marks
            .into_iter()
            .filter(|(_, value)| after > 0 || value.is_some())
            .try_for_each(|(kind, value)| index.set(&key(kind, task.as_str()), value))
    }
}
