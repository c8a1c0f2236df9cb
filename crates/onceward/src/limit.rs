//! How many attempts of an action may run at once, and how often.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward_core::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Clock, lock};

/// Limits on one action's attempts, and those of its undo, across all tasks of a runtime.
/// An attempt waits its turn before it is logged, so the wait takes nothing from its timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    concurrency: Option<usize>,
    spacing: Duration,
}

impl Limit {
    /// At most this many at once.
    pub fn concurrency(self, attempts: usize) -> Self {
        Self { concurrency: Some(attempts.clamp(1, Semaphore::MAX_PERMITS)), ..self }
    }

    /// At most this many in each `period`, evenly spaced.
    pub fn rate(self, attempts: u32, period: Duration) -> Self {
        Self { spacing: period / attempts.max(1), ..self }
    }
}

pub(crate) struct Limiter {
    places: Arc<Semaphore>,
    spacing: Duration,
    /// When the next attempt may start, since 1970.
    next: Arc<Mutex<Duration>>,
}

impl Limiter {
    pub fn new(limit: Limit) -> Self {
        Self {
            places: Arc::new(Semaphore::new(limit.concurrency.unwrap_or(Semaphore::MAX_PERMITS))),
            spacing: limit.spacing,
            next: Arc::default(),
        }
    }

    /// Waits for a place, and then for its turn.
    pub fn admit(&self, clock: Arc<dyn Clock>) -> BoxFuture<'static, Option<OwnedSemaphorePermit>> {
        let (places, spacing, next) = (self.places.clone(), self.spacing, self.next.clone());
        Box::pin(async move {
            let place = places.acquire_owned().await.ok();
            let turn = {
                let mut next = lock(&next);
                let turn = Duration::from_millis(clock.now().as_ms()).max(*next);
                *next = turn.saturating_add(spacing);
                Timestamp::from_ms(onceward_core::millis(turn))
            };
            clock.sleep_until(turn).await;
            place
        })
    }
}
