//! Removing tasks that have long ended.

use std::time::Duration;

use futures_util::future::join_all;
use onceward_core::{Summary, Task, TaskId, Timestamp, millis};

use super::Runtime;
use super::operate::note_key;
use crate::Error;
use crate::actors::{Shared, case_key};
use crate::store::{Query, Removal, StoreError, Swap};

const PAGE: usize = 2048;

impl Runtime {
    /// Removes the tasks that ended more than `age` ago, frees their room on disk, and says how many there were.
    ///
    /// A task that is unfinished, has a write in doubt or ended `partially_completed` stays, and so does a
    /// child whose parent stays. Business identities stay taken, and so does an id that its starter chose.
    ///
    /// # Errors
    /// If the store fails.
    pub async fn purge(&self, age: Duration) -> Result<usize, Error> {
        self.shared.purge(age).await
    }
}

impl Shared {
    pub(crate) async fn purge(&self, age: Duration) -> Result<usize, Error> {
        let before = Timestamp::from_ms(self.clock.now().plus(1).as_ms().saturating_sub(millis(age)));
        let (mut query, mut removed) =
            (Query { updated_before: Some(before), limit: PAGE, ..Query::default() }, 0);
        loop {
            let page = self.store.list(&query).await?;
            query.after = page.last().map(|(task, _)| task.clone());
            for result in join_all(
                page.into_iter()
                    .filter(|(_, summary)| summary.removable)
                    .map(|(task, summary)| self.remove(task, summary)),
            )
            .await
            {
                removed += usize::from(result?);
            }
            if query.after.is_none() {
                break;
            }
        }
        if removed > 0 {
            self.store.compact().await?;
        }
        Ok(removed)
    }

    async fn remove(&self, task: TaskId, summary: Summary) -> Result<bool, StoreError> {
        let mut swaps = Vec::new();
        if summary.linked {
            let whole = match Task::fold(&self.store.load(&task).await?) {
                Ok(whole) => whole,
                Err(error) => {
                    tracing::error!(%task, %error, "the task's log does not fold, so retention keeps it");
                    return Ok(false);
                }
            };
            if let Some(parent) = &whole.start().parent
                && self.has_task(parent).await?
            {
                return Ok(false);
            }
            swaps.extend(whole.case_ids().map(|case| Swap {
                key: case_key(case),
                old: Some(task.to_string()),
                new: None,
            }));
            let notes = whole.case_ids().map(|case| note_key(&case.to_string()));
            for key in Vec::from_iter(notes.chain(whole.get_abandoned_key())) {
                swaps.extend(self.store.get(&key).await?.map(|old| Swap { key, old: Some(old), new: None }));
            }
            for key in whole.repeat_keys() {
                let own = self.store.get(key).await?.filter(|value| whole.is_named_in(value));
                swaps.extend(own.map(|old| Swap { key: key.into(), old: Some(old), new: None }));
            }
        }
        match self.store.remove(Removal { task, seq: summary.seq, keep_id: summary.named, swaps }).await {
            // It has moved since it was listed.
            Err(StoreError::Conflict) => Ok(false),
            result => result.map(|()| true),
        }
    }

    async fn has_task(&self, task: &TaskId) -> Result<bool, StoreError> {
        match self.store.load(task).await {
            Err(StoreError::Removed(_)) => Ok(false),
            log => Ok(!log?.is_empty()),
        }
    }

    /// Purges for as long as the runtime runs.
    pub(crate) async fn keep_purging(&self, age: Duration) {
        loop {
            self.clock.sleep_until(self.clock.now().plus((millis(age) / 4).clamp(1000, 86_400_000))).await;
            match self.purge(age).await {
                Ok(removed) => tracing::debug!(removed, "retention has run"),
                Err(error) => tracing::error!(%error, "retention has failed"),
            }
        }
    }
}
