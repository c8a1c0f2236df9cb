//! The handles through which a host uses a runtime.

mod builder;
mod calls;
mod cases;
mod events;
mod new_task;
mod operate;
mod replay;
mod retention;
mod standby;
mod stored_state;
mod task;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use onceward_core::driver::Command;
use onceward_core::{CaseId, Summary, TaskId, Verdict};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

pub use self::builder::Builder;
pub use self::events::{Events, Page};
pub use self::new_task::NewTask;
pub use self::replay::{Replayed, replay};
pub use self::standby::Standby;
pub(crate) use self::stored_state::Restoration;
pub use self::task::Task;
use crate::actors::{Mail, Shared, case_key};
use crate::control::{Client, Service};
use crate::store::Query;
use crate::{Error, Flow};

/// How long [`Runtime::shutdown`] waits for handed work, and then for calls in flight.
const DRAIN: Duration = Duration::from_secs(60);

/// Where a runtime's actors are.
#[derive(Clone)]
pub(crate) enum Link {
    Local(mpsc::UnboundedSender<Mail>),
    /// In the process that holds the store.
    Remote(Client),
}

/// Runs tasks on one store. It is a cheap handle: clone it freely, and use it from any tokio runtime.
///
/// Actions and flows run on the tokio runtime that opened it. When the last handle is dropped, calls
/// in flight are cut off as by a crash; [`shutdown`](Self::shutdown) lets them end.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) shared: Arc<Shared>,
    link: Link,
    drive: bool,
}

impl Runtime {
    /// Begins setting a runtime up.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(shared: Arc<Shared>, link: Link) -> Self {
        Self { shared, link, drive: true }
    }

    /// A handle for work that the runtime does for other processes.
    pub(crate) fn of(shared: &Arc<Shared>) -> Result<Self, Error> {
        let mail = shared.mail.get().and_then(|mail| mail.upgrade()).ok_or(Error::Closed)?;
        Ok(Self::new(shared.clone(), Link::Local(mail)))
    }

    /// Starts a task of `flow` when awaited.
    pub fn start<I: Serialize, O>(&self, flow: &Flow<I, O>, input: I) -> NewTask {
        NewTask::new(self.clone(), flow.program.clone(), &input)
    }

    /// A handle to the task with this id. Whether there is one shows when the handle is used.
    ///
    /// # Errors
    /// If no task could have this id.
    pub fn task(&self, id: impl AsRef<str>) -> Result<Task, Error> {
        Ok(Task::new(self.clone(), id.as_ref().parse()?))
    }

    /// A handle whose commands are recorded and start nothing, in tasks that are not being driven already.
    #[must_use]
    pub fn record_only(&self) -> Self {
        Self { drive: false, ..self.clone() }
    }

    /// The task that has, or had, this case.
    ///
    /// # Errors
    /// If none ever did.
    pub async fn task_of(&self, case: CaseId) -> Result<Task, Error> {
        self.task(self.shared.store.get(&case_key(case)).await?.ok_or(Error::NoSuchCase(case))?)
    }

    /// Answers a case, and gives its task, which goes on from there.
    ///
    /// # Errors
    /// If the case is closed, or does not offer the decision. Nothing is changed then.
    pub async fn decide(&self, case: CaseId, verdict: impl Into<Verdict>) -> Result<Task, Error> {
        let verdict = verdict.into();
        verdict.check_args()?;
        verdict.args.iter().try_for_each(task::within_limits("arguments"))?;
        verdict.output.iter().try_for_each(task::within_limits("output"))?;
        let task = self.task_of(case).await?;
        task.command([Command::Decide(case, verdict)]).await?;
        Ok(task)
    }

    /// A page of tasks, in the order of their ids. No log is read for it.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn list(&self, query: &Query) -> Result<Vec<(TaskId, Summary)>, Error> {
        Ok(self.shared.store.list(query).await?)
    }

    /// Waits until no other process uses the [socket](Builder::control_socket) and the tasks that they handed over have settled, and closes it.
    pub async fn finish_handed_work(&self) {
        self.shared.service.send_modify(|service| *service = Service::Finishing.max(*service));
        let _ = self.shared.service.subscribe().wait_for(|service| *service == Service::Closed).await;
    }

    /// Gives handed work up to a minute to finish. Then starts nothing more, gives calls in flight up to a minute to end, and closes the store.
    ///
    /// # Errors
    /// If the store has failed, or the runtime was shut down already.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.close(DRAIN, DRAIN).await
    }

    /// Shuts down with no wait for handed work. A call that takes longer than `drain` is cut off as by a crash.
    ///
    /// # Errors
    /// If the store has failed, or the runtime was shut down already.
    pub async fn shutdown_within(&self, drain: Duration) -> Result<(), Error> {
        self.close(Duration::ZERO, drain).await
    }

    async fn close(&self, handed: Duration, drain: Duration) -> Result<(), Error> {
        let Link::Local(mail) = &self.link else { return Ok(self.shared.store.close().await?) };
        let (reply, closed) = oneshot::channel();
        mail.send(Mail::Shutdown { handed, drain, reply }).map_err(|_| Error::Closed)?;
        closed.await.unwrap_or(Err(Error::Closed))
    }

    /// Makes one of the runtime's actors panic, to test that this does no harm.
    pub fn inject_panic(&self, part: crate::testing::Part) {
        if let Link::Local(mail) = &self.link {
            let _ = mail.send(Mail::Panic(part));
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
