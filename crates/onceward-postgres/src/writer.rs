//! The one task that writes for this host: it gathers jobs, commits a group at a time, and keeps the lease.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use onceward::TaskId;
use onceward::store::{MOVED, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use crate::connection::column;
use crate::group::{Ack, Due, Group, Job};
use crate::lease::Lease;
use crate::store::Inner;

/// The delay before the unlocks and releases of a failed group are sent again.
const RESEND_DELAY: Duration = Duration::from_millis(200);

pub(crate) enum Order {
    Job(Job, Ack<u64>),
    Release(TaskId),
    Due(Due),
    Close(Ack<()>),
}

pub(crate) struct Writer {
    inner: Arc<Inner>,
    lease: Lease,
    /// The tasks that this host may own.
    owned: HashSet<TaskId>,
    /// The unlocks and releases of a group that failed. Nobody waits for them, so nobody else would send them again.
    owed: Vec<Order>,
}

impl Writer {
    pub async fn new(inner: Arc<Inner>, lease: Lease) -> Result<Self, StoreError> {
        let mut writer = Self { inner, lease, owned: HashSet::new(), owed: Vec::new() };
        writer.commit(Group::default()).await?;
        Ok(writer)
    }

    /// Runs until it is closed, or the store is dropped, moved or found to be stale.
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let mut waiting = VecDeque::new();
        let mut renewal = tokio::time::Instant::now() + self.lease.get_renewal_interval();
        loop {
            if waiting.is_empty() {
                match tokio::time::timeout_at(renewal, orders.recv()).await {
                    Ok(None) => return,
                    first => waiting.extend(first.ok().flatten()),
                }
            }
            waiting.extend(std::iter::from_fn(|| orders.try_recv().ok()));
            if let Some(Order::Close(ack)) = waiting.pop_front_if(|order| matches!(order, Order::Close(_))) {
                return drop(ack.send(self.lease.release().await));
            }
            let group = self.gather(&mut waiting);
            if group.is_empty() && tokio::time::Instant::now() < renewal {
                continue;
            }
            let sent_at = tokio::time::Instant::now();
            if let Err(error) = self.commit(group).await {
                tracing::error!(%error, "this host can no longer write");
                return drop(self.inner.fatal_error.set(error));
            }
            renewal = sent_at + self.lease.get_renewal_interval();
            if !self.owed.is_empty() {
                self.owed.drain(..).rev().for_each(|order| waiting.push_front(order));
                tokio::time::sleep(RESEND_DELAY).await;
            }
        }
    }

    /// Takes what can go into one group, and leaves the rest in its order.
    fn gather(&mut self, waiting: &mut VecDeque<Order>) -> Group {
        let (mut group, mut later) = (Group::default(), Vec::new());
        while let Some(order) =
            waiting.pop_front_if(|order| !group.is_full() && !matches!(order, Order::Close(_)))
        {
            let task = match &order {
                Order::Job(job, _) => job.task(),
                Order::Release(task) => Some(task),
                _ => None,
            };
            let is_first = task.is_none_or(|task| group.tasks.insert(task.clone()));
            match order {
                Order::Job(job, ack) if is_first => group.add(job, ack),
                Order::Release(task) if is_first => group.released.extend(self.owned.take(&task)),
                Order::Due(due) if group.due.is_none() => group.due = Some(due),
                order => later.push(order),
            }
        }
        later.into_iter().rev().for_each(|order| waiting.push_front(order));
        group
    }

    /// Returns the result of each job of `group`, and the due tasks that it claimed.
    fn parse_reply(&self, group: &Group, row: &Row) -> Result<(Vec<i64>, Vec<TaskId>), StoreError> {
        let (results, job_count): (Vec<i64>, _) =
            (column(Some(row), 0)?, group.plain.len() + group.others.len());
        if results.len() != job_count {
            let problem = format!("PostgreSQL returned {} results for {job_count} jobs", results.len());
            return Err(StoreError::Other(problem));
        }
        self.inner.written.fetch_max(column(Some(row), 2)?, Ordering::Relaxed);
        let mut claimed = Vec::new();
        for id in column::<Vec<&str>>(Some(row), 1)? {
            // The other tasks are already claimed, so one damaged row must not fail the group.
            match id.parse() {
                Ok(task) => claimed.push(task),
                Err(error) => tracing::error!(id, %error, "a due task cannot run, because its id is damaged"),
            }
        }
        Ok((results, claimed))
    }

    async fn commit(&mut self, group: Group) -> Result<(), StoreError> {
        let committed = self.lease.commit(&group).await.and_then(|row| self.parse_reply(&group, &row));
        let Group { plain, others, due, released, .. } = group;
        if committed.as_ref().is_err_and(|error| !matches!(error, StoreError::Deposed)) {
            let unlocks = others.iter().filter_map(|(job, _)| match job {
                Job::Unlock(number) => Some(Order::Job(Job::Unlock(*number), oneshot::channel().0)),
                _ => None,
            });
            self.owned.extend(released.iter().cloned());
            self.owed.extend(unlocks.chain(released.into_iter().map(Order::Release)));
        }
        for (at, (job, ack)) in plain.into_iter().chain(others).enumerate() {
            let result = committed.as_ref().map(|(results, _)| results[at] as u64).map_err(Clone::clone);
            match (job, &result) {
                (Job::Append(append), Ok(0)) if append.ended => drop(self.owned.remove(&append.task)),
                (Job::Append(append), Ok(0)) => drop(self.owned.insert(append.task)),
                (Job::Claim(task), Ok(0)) => drop(self.owned.insert(task)),
                _ => {}
            }
            let _ = ack.send(result);
        }
        let claimed = committed.map(|(_, claimed)| claimed);
        self.owned.extend(claimed.iter().flatten().cloned());
        let is_deposed = matches!(claimed, Err(StoreError::Deposed));
        due.map(|due| due.ack.send(claimed.clone()));
        if self.lease.is_stale {
            return claimed.map(drop);
        }
        if is_deposed {
            tracing::warn!("this host's lease had run out, so its tasks are no longer its own");
            self.lease.acquire().await?;
            self.inner.epoch.store(self.lease.get_epoch(), Ordering::Relaxed);
            self.owned.clear();
            if self.inner.get(MOVED).await?.is_some() {
                return Err(StoreError::Unfit("the store's tasks were moved to another".into()));
            }
        }
        Ok(())
    }
}
