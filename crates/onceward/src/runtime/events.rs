//! Following all tasks' events and cases, from where one left off.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onceward_core::{Event, Handover, Record, TaskId};

use super::{Link, Runtime, Task};
use crate::Error;
use crate::journal::Packer;
use crate::store::{Cursor, Feed, StoreError};

/// How often a store that another process writes to is asked for news.
const POLL: Duration = Duration::from_millis(50);

/// The events of all tasks, in the order in which they were stored. None is missed, unless retention has removed its task.
#[derive(Debug)]
pub struct Events {
    runtime: Runtime,
    cursor: Cursor,
}

/// Some events that follow each other.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// Each with its task. Secrets are masked.
    pub events: Vec<(TaskId, Record)>,
    /// The cases that those events opened, and that are still open.
    pub cases: Vec<Handover>,
    /// The tasks whose logs cannot be read, each with the cause. Some of their events or cases are missing here.
    pub unreadable: Vec<(TaskId, Error)>,
    /// Keep this once the page is dealt with, to go on from it after a restart.
    pub cursor: Cursor,
}

impl Runtime {
    /// Follows events from a cursor, or from now on. `Cursor::default()` is the store's start.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn events(&self, from: Option<Cursor>) -> Result<Events, Error> {
        let cursor = match from {
            Some(cursor) => cursor,
            None => self.shared.store.feed(None).await?.cursor,
        };
        Ok(Events { runtime: self.clone(), cursor })
    }
}

impl Events {
    /// Where it goes on from.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Waits for the next page. If this is dropped before it ends, nothing is missed.
    ///
    /// # Errors
    /// If the store cannot be read, or the runtime is shut down.
    pub async fn next(&mut self) -> Result<Page, Error> {
        let Runtime { shared, link, .. } = self.runtime.clone();
        loop {
            let stored = shared.stored.get_or_init(Arc::default).notified();
            if let Some(page) = self.try_next().await? {
                return Ok(page);
            }
            match &link {
                Link::Local(mail) if shared.store.sharing().is_none() => tokio::select! {
                    () = stored => {}
                    () = mail.closed() => return Err(Error::Closed),
                },
                Link::Local(mail) if mail.is_closed() => return Err(Error::Closed),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// The next page, if there is one already.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn try_next(&mut self) -> Result<Option<Page>, Error> {
        loop {
            let Feed { events, cursor } = self.runtime.shared.store.feed(Some(self.cursor)).await?;
            let page = self.complete(events, cursor).await?;
            if std::mem::replace(&mut self.cursor, cursor) == cursor || !page.is_empty() {
                return Ok(Some(page).filter(|page| !page.is_empty()));
            }
        }
    }

    async fn complete(&self, stored: Vec<(TaskId, Record)>, cursor: Cursor) -> Result<Page, Error> {
        let mut page = Page {
            events: Vec::with_capacity(stored.len()),
            cases: Vec::new(),
            unreadable: Vec::new(),
            cursor,
        };
        let (mut logs, mut reports) = (HashMap::new(), HashMap::new());
        for (id, mut record) in stored {
            let task = Task::new(self.runtime.clone(), id.clone());
            if Packer::needs_history(&mut record) {
                if !logs.contains_key(&id) {
                    logs.insert(id.clone(), page.check_readable(&id, task.log().await)?.unwrap_or_default());
                }
                let Some(whole) =
                    logs.get(&id).and_then(|log: &Vec<Record>| log.get(record.seq as usize - 1))
                else {
                    continue;
                };
                record = whole.clone();
            }
            if let Event::CaseOpened(case) = &record.event {
                if !reports.contains_key(&id) {
                    reports.insert(id.clone(), page.check_readable(&id, task.own_report().await)?);
                }
                let report = reports.get(&id).and_then(Option::as_ref);
                page.cases.extend(report.and_then(|report| {
                    Some(report.handover(report.cases.iter().find(|open| open.id == case.id)?))
                }));
            }
            page.events.push((id, record));
        }
        Ok(page)
    }
}

impl Page {
    /// Gives `None` for a task that was removed or cannot be read, since that holds up no other task's events.
    fn check_readable<T>(&mut self, task: &TaskId, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Err(Error::NoSuchTask(_) | Error::Store(StoreError::Removed(_))) => Ok(None),
            Err(error @ (Error::Log(_) | Error::Packed { .. })) => {
                tracing::error!(%task, %error, "the task's log cannot be read, so events or cases are left out");
                self.unreadable.push((task.clone(), error));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.unreadable.is_empty()
    }
}
