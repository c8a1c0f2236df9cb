//! Continuing a store's clock across restarts, so that a step of the wall clock changes no interval.
//!
//! Within one boot the monotonic clock proves how much time has passed, and the store's clock continues from it. It
//! never goes back while a task is unfinished. It may jump forward, and then says from when on it can be trusted.

use std::sync::Arc;
use std::time::Duration;

use onceward_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Clock, MAX_READING_ERROR_MS, POLL_INTERVAL_MS, SystemClock};
use crate::Error;
use crate::store::{CLOCK, Query, Store, StoreError, Swap};

/// The value of the shared key [`CLOCK`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Anchor {
    /// What identifies the monotonic clock, where the system can tell.
    monotonic_id: Option<String>,
    /// The store's time when that clock read zero.
    origin_ms: i64,
    /// By how much the store's clock is ahead of a wall clock that was stepped back.
    lead_ms: i64,
    /// The last time at which the store's clock may have jumped forward.
    trusted_since: Timestamp,
}

fn read_monotonic_id() -> Option<String> {
    // A time namespace has its own offset, and a kernel without them has no such link.
    let namespace = std::fs::read_link("/proc/self/ns/time").unwrap_or_default();
    Some(format!("{} {}", crate::carrier::read_boot_id()?, namespace.display()))
}

fn compute_lead_ms(origin_ms: i64, wall_clock: SystemClock) -> i64 {
    Some(origin_ms.saturating_sub(wall_clock.origin_ms))
        .filter(|&lead_ms| lead_ms > MAX_READING_ERROR_MS)
        .unwrap_or(0)
}

impl Anchor {
    fn start(monotonic_id: Option<String>, wall_clock: SystemClock, lead_ms: i64) -> Self {
        let origin_ms = wall_clock.origin_ms.saturating_add(lead_ms);
        Self { monotonic_id, origin_ms, lead_ms, trusted_since: SystemClock { origin_ms }.now() }
    }

    fn resume(self, monotonic_id: Option<String>, wall_clock: SystemClock) -> Self {
        if monotonic_id.is_none() || monotonic_id != self.monotonic_id {
            Self::start(monotonic_id, wall_clock, self.lead_ms)
        } else if wall_clock.origin_ms > self.origin_ms.saturating_add(MAX_READING_ERROR_MS) {
            // A paused virtual machine looks like a forward step, so validity periods follow the wall clock here.
            Self::start(monotonic_id, wall_clock, 0)
        } else {
            self.update_lead(wall_clock)
        }
    }

    fn update_lead(self, wall_clock: SystemClock) -> Self {
        let lead_ms = compute_lead_ms(self.origin_ms, wall_clock);
        if (lead_ms - self.lead_ms).abs() > MAX_READING_ERROR_MS { Self { lead_ms, ..self } } else { self }
    }
}

/// The system's clock, as continued from a store that this process alone holds.
pub(crate) struct AnchoredClock {
    store: Arc<dyn Store>,
    anchor: Anchor,
}

impl AnchoredClock {
    pub async fn open(store: Arc<dyn Store>) -> Result<Self, Error> {
        let stored = store.get(CLOCK).await?.map(|text| serde_json::from_str::<Anchor>(&text));
        let stored = stored.transpose().map_err(Error::value("stored clock"))?;
        let (monotonic_id, wall_clock) = (read_monotonic_id(), SystemClock::default());
        let mut anchor = stored.map(|stored| stored.resume(monotonic_id.clone(), wall_clock));
        if let Some(lead_ms @ 1..) = anchor.as_ref().map(|anchor| anchor.lead_ms) {
            if store.list(&Query { unfinished: true, limit: 1, ..Query::default() }).await?.is_empty() {
                anchor = None;
            } else {
                tracing::warn!(
                    lead_ms,
                    "the wall clock was stepped back, so the store's times are ahead of it"
                );
            }
        }
        let clock =
            Self { store, anchor: anchor.unwrap_or_else(|| Anchor::start(monotonic_id, wall_clock, 0)) };
        match clock.save(&clock.anchor).await {
            // The store can still be read, and takes no events.
            Ok(()) | Err(StoreError::Full(_)) => Ok(clock),
            Err(error) => Err(error.into()),
        }
    }

    pub fn get_clock(&self) -> SystemClock {
        SystemClock { origin_ms: self.anchor.origin_ms }
    }

    pub fn get_trusted_since(&self) -> Timestamp {
        self.anchor.trusted_since
    }

    async fn save(&self, anchor: &Anchor) -> Result<(), StoreError> {
        let (old, new) = (self.store.get(CLOCK).await?, serde_json::json!(anchor).to_string());
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        self.store.swap(vec![Swap { key: CLOCK.into(), old, new: Some(new) }]).await
    }

    /// Stores a backward step of the wall clock, which could not be measured after a reboot.
    pub async fn save_lead(&mut self) {
        let anchor = self.anchor.clone().update_lead(SystemClock::default());
        if anchor != self.anchor {
            match self.save(&anchor).await {
                Ok(()) => self.anchor = anchor,
                Err(error) => tracing::error!(%error, "a step of the wall clock cannot be stored"),
            }
        }
    }

    /// Calls [`save_lead`](Self::save_lead) periodically, for as long as it is polled.
    pub async fn watch_lead(&mut self) -> ! {
        loop {
            tokio::time::sleep(Duration::from_millis(POLL_INTERVAL_MS)).await;
            self.save_lead().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN_MS: i64 = 1_800_000_000_000;
    const HOUR_MS: i64 = 3_600_000;

    /// Returns the change of the origin, the lead, and whether the clock is still trusted as before.
    fn resume_with(stored_lead_ms: i64, boot: &str, wall_step_ms: i64) -> (i64, i64, bool) {
        let (monotonic_id, trusted_since) = (Some("first".into()), Timestamp::default());
        let stored = Anchor { monotonic_id, origin_ms: ORIGIN_MS, lead_ms: stored_lead_ms, trusted_since };
        let anchor = stored.resume(Some(boot.into()), SystemClock { origin_ms: ORIGIN_MS + wall_step_ms });
        (anchor.origin_ms - ORIGIN_MS, anchor.lead_ms, anchor.trusted_since == trusted_since)
    }

    #[test]
    fn clock_continues_within_one_boot_and_is_distrusted_after_a_forward_step() {
        assert_eq!(resume_with(0, "first", 1), (0, 0, true));
        assert_eq!(resume_with(0, "first", -HOUR_MS), (0, HOUR_MS, true));
        assert_eq!(resume_with(HOUR_MS, "first", 0), (0, 0, true));
        assert_eq!(resume_with(0, "first", HOUR_MS), (HOUR_MS, 0, false));
    }

    #[test]
    fn clock_keeps_its_lead_and_is_distrusted_after_a_reboot() {
        assert_eq!(resume_with(0, "second", HOUR_MS), (HOUR_MS, 0, false));
        assert_eq!(resume_with(HOUR_MS, "second", HOUR_MS), (2 * HOUR_MS, HOUR_MS, false));
    }
}
