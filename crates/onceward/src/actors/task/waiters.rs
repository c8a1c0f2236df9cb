//! Those who wait for a task to come to some point.

use onceward_core::driver::{CallResult, Driver, Pace};
use onceward_core::{ChildStatus, Report, Seq, Task, View};
use tokio::sync::mpsc;

use super::TaskActor;
use super::commit::Then;
use crate::Error;
use crate::actors::supervisor::Visit;
use crate::actors::{Reply, Request};

#[derive(Default)]
pub(super) struct Waiters {
    /// For its report as it is.
    pub lookers: Vec<Reply<Option<Box<Report>>>>,
    /// For its report once it has settled.
    pub watchers: Vec<Reply<Option<Box<Report>>>>,
    /// For a proposed call, and whether they would carry it out.
    pub callers: Vec<(String, bool, Reply<CallResult>)>,
    pub parents: Vec<Reply<ChildStatus>>,
    /// The task's last event when its parent last heard from it.
    parent_heard: Seq,
    /// Dropped once no call is in flight.
    pub drain: Option<mpsc::Sender<()>>,
}

impl Waiters {
    pub fn is_empty(&mut self) -> bool {
        self.watchers.retain(|watcher| !watcher.is_closed());
        self.watchers.is_empty() && self.callers.is_empty() && self.parents.is_empty()
    }

    pub fn fail(&mut self, error: &Error) {
        let Self { lookers, watchers, callers, parents, .. } = std::mem::take(self);
        lookers.into_iter().chain(watchers).for_each(|reply| drop(reply.send(Err(error.clone()))));
        callers.into_iter().for_each(|(.., reply)| drop(reply.send(Err(error.clone()))));
        parents.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
    }
}

pub(super) fn report(driver: &Driver, masked: Option<&Task>) -> Box<Report> {
    let mut report = masked.unwrap_or(driver.task()).report(if driver.pace() == Pace::Recording {
        View::Stored
    } else {
        View::Live
    });
    report.braked = driver.waits_for_brakes();
    Box::new(report)
}

impl TaskActor {
    /// Answers each whose point has come, as of now, and once that is on stable storage.
    pub(super) fn answer_waiters(&mut self) {
        let (Ok(driver), waiters, journal) = (&mut self.driver, &mut self.waiters, &mut self.journal) else {
            return;
        };
        for (call, begins, reply) in std::mem::take(&mut waiters.callers) {
            match driver.call_result(&call, begins) {
                Some(mut result) => {
                    if let Ok(CallResult::Begun { deadline, .. }) = &mut result {
                        *deadline = self.shared.clock.to_wall_time(*deadline);
                    }
                    journal.then(Then::answer(reply, result.map_err(Error::from)));
                }
                None => waiters.callers.push((call, begins, reply)),
            }
        }
        let is_settled = driver.is_settled();
        if is_settled {
            waiters.lookers.append(&mut waiters.watchers);
            waiters
                .drain
                .take()
                .into_iter()
                .for_each(|busy| journal.then(Then::Call(Box::new(move |_| drop(busy)))));
        }
        for reply in waiters.lookers.drain(..) {
            journal.then(Then::answer(reply, Ok(Some(report(driver, self.masked.as_deref())))));
        }
        let Some(parent) =
            driver.task().start().parent.clone().filter(|_| is_settled && driver.pace() == Pace::Driving)
        else {
            return;
        };
        let has_news = std::mem::replace(&mut waiters.parent_heard, driver.task().seq())
            != driver.task().seq()
            && journal.has_grown;
        if waiters.parents.is_empty() && has_news {
            let supervisor = self.supervisor.clone();
            journal.then(Then::Call(Box::new(move |_| supervisor.do_send(Visit(parent, Request::Wake)))));
        }
        waiters
            .parents
            .drain(..)
            .for_each(|reply| journal.then(Then::answer(reply, Ok(driver.child_status()))));
    }
}
