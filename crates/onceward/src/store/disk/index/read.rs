//! Reading tasks and shared keys from sled.

use std::ops::{Bound, ControlFlow};

use onceward_core::{Record, Seq, Summary, TaskId, Timestamp};
use sled::IVec;

use super::bundle::Bundle;
use super::{Index, Kept, Packed, damaged, key, runs_of};
use crate::store::disk::recent::{Head, Run, extend_log};
use crate::store::{Query, Remainder, StoreError};

fn after(task: Option<&TaskId>) -> Bound<&TaskId> {
    task.map_or(Bound::Unbounded, Bound::Excluded)
}

impl Index {
    pub(super) fn open_head<'a>(
        &self,
        value: Option<&'a IVec>,
    ) -> Result<(Head, Option<Packed<'a>>), StoreError> {
        Ok(match value.map_or(Ok(Kept::Nothing), |value| self.unseal(value))? {
            Kept::Nothing => (Head::Nothing, None),
            Kept::Removed => (Head::Removed, None),
            Kept::Log(summary) => (Head::Log(summary.into_owned()), None),
            Kept::Ended(summary, run) => (Head::Log(summary.into_owned()), Some(run)),
        })
    }

    pub(super) fn head_value(&self, task: &TaskId) -> Result<Option<IVec>, StoreError> {
        self.value(&key(b'h', task.as_str()))
    }

    /// What `read` makes of the bundle that has this task, and of the task's place in it.
    fn in_bundle<T>(
        &self,
        task: &TaskId,
        read: impl FnOnce(Bundle<'_>, usize) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let Some((_, value)) = self.bundle_for(task)? else { return Ok(None) };
        let bundle: Bundle<'_> = self.unseal(&value)?;
        let place = bundle.members.binary_search_by_key(&task, |member| &member.task).ok();
        place.map(|at| read(bundle, at)).transpose()
    }

    /// A task's one run, if a bundle has it.
    fn bundled(&self, task: &TaskId) -> Result<Option<Run>, StoreError> {
        self.in_bundle(task, |bundle, at| {
            let (member, records) = self.unpack(bundle)?.swap_remove(at);
            Ok(Run { after: 0, head: Head::Log(member.summary), records })
        })
    }

    pub fn head(&self, task: &TaskId) -> Result<Head, StoreError> {
        match self.in_bundle(task, |mut bundle, at| Ok(bundle.members.swap_remove(at).summary))? {
            Some(summary) => Ok(Head::Log(summary)),
            None => Ok(self.open_head(self.head_value(task)?.as_ref())?.0),
        }
    }

    pub fn get(&self, name: &str) -> Result<Option<String>, StoreError> {
        self.read(&key(b'k', name))
    }

    /// A task's log: what is here, and then the runs of `recent`.
    pub fn load(&self, task: &TaskId, recent: &[Run]) -> Result<Vec<Record>, StoreError> {
        // The head is read before the runs, since its own run gets a key before the head is replaced.
        let (bundled, mut log) = (self.bundled(task)?, Vec::new());
        let value = if bundled.is_none() { self.head_value(task)? } else { None };
        let (head, last_run) = self.open_head(value.as_ref())?;
        let last = match recent.last().or(bundled.as_ref()).map_or(&head, |run| &run.head).seq() {
            None => return Err(StoreError::Removed(task.clone())),
            Some(0) => return Ok(log),
            Some(last) => last,
        };
        let runs: Vec<_> = match bundled {
            Some(_) => Vec::new(),
            None => self.entries(self.db.scan_prefix(runs_of(task))).collect::<Result<_, _>>()?,
        };
        let mut read = || {
            for run in runs.iter().map(|(_, run)| crate::store::unseal(run)).chain(last_run.map(Ok)) {
                let Packed { after, last, length, compressed } = run?;
                let records =
                    self.zstd.decompress(compressed.0, length).map_err(|error| error.to_string())?;
                extend_log(&mut log, after, last, &records)?;
            }
            bundled.iter().chain(recent).try_for_each(|run| {
                extend_log(&mut log, run.after, run.head.seq().unwrap_or_default(), &run.records)
            })?;
            if (log.len() as Seq) < last {
                Err(format!("event {} is missing", log.len() + 1))
            } else {
                Ok(())
            }
        };
        read().map_err(|problem: String| damaged(&self.path, format!("task {task}: {problem}")))?;
        Ok(log)
    }

    /// Gives `visit` every task that sorts after `from`, in order: for each bundle, its members and all others up to its last.
    fn each_head(
        &self,
        mut from: Option<TaskId>,
        mut visit: impl FnMut(TaskId, Head) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let first = from.clone();
        let bundles = self.scan(b'b', (after(first.as_ref()), Bound::Unbounded));
        for bundle in bundles.map(Some).chain([None]) {
            let (last, value) = bundle.transpose()?.unzip();
            let bundle = value.as_ref().map(|value| self.unseal::<Bundle<'_>>(value)).transpose()?;
            let mut members = bundle.into_iter().flat_map(|bundle| bundle.members).peekable();
            while members.next_if(|member| Some(&member.task) <= from.as_ref()).is_some() {}
            let span = (after(from.as_ref()), last.as_ref().map_or(Bound::Unbounded, Bound::Included));
            for own in self.scan(b'h', span).map(Some).chain([None]) {
                let (task, value) = own.transpose()?.unzip();
                while let Some(member) =
                    members.next_if(|member| task.as_ref().is_none_or(|own| member.task <= *own))
                {
                    if Some(&member.task) != task.as_ref()
                        && visit(member.task, Head::Log(member.summary)).is_break()
                    {
                        return Ok(());
                    }
                }
                if let Some(task) = task
                    && visit(task, self.open_head(value.as_ref())?.0).is_break()
                {
                    return Ok(());
                }
            }
            from = last;
        }
        Ok(())
    }

    /// A page of the tasks that match, leaving out those of which `is_known` has later news.
    pub fn list(
        &self,
        query: &Query,
        is_known: impl Fn(&TaskId) -> bool,
    ) -> Result<Vec<(TaskId, Summary)>, StoreError> {
        let mut page = Vec::new();
        let mut visit = |task, head| {
            match head {
                _ if page.len() >= query.limit => return ControlFlow::Break(()),
                Head::Log(summary) if query.matches(&summary) && !is_known(&task) => {
                    page.push((task, summary))
                }
                _ => {}
            }
            ControlFlow::Continue(())
        };
        if query.is_for_unfinished() {
            for found in self.scan(b'u', (after(query.after.as_ref()), Bound::Unbounded)) {
                let (task, _) = found?;
                let (head, _) = self.open_head(self.head_value(&task)?.as_ref())?;
                if visit(task, head).is_break() {
                    break;
                }
            }
        } else {
            self.each_head(query.after.clone(), visit)?;
        }
        Ok(page)
    }

    pub fn wakes(&self) -> Result<Vec<(TaskId, Timestamp)>, StoreError> {
        self.scan(b'w', ..)
            .map(|found| found.and_then(|(task, value)| Ok((task, self.unseal(&value)?))))
            .collect()
    }

    pub fn remainder(&self) -> Result<Remainder, StoreError> {
        let mut rest = Remainder::default();
        for found in self.entries(self.db.scan_prefix(b"k")) {
            let (key, value) = found?;
            let name = str::from_utf8(&key[1..]).map_err(|error| damaged(&self.path, error))?;
            rest.keys.push((name.into(), self.unseal(&value)?));
        }
        for found in self.scan(b'h', ..) {
            let (task, head) = found?;
            rest.removed.extend((self.open_head(Some(&head))?.0 == Head::Removed).then_some(task));
        }
        Ok(rest)
    }
}
