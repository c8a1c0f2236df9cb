//! Testing whether the store accepts writes, at a rate that callers of `/healthz` cannot raise.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use onceward::Standby;
use tokio::time::Instant;

/// The note that each probe overwrites.
const PROBE_NOTE: &str = "health";
/// How long a probe's result is reused.
const RESULT_TTL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Probe {
    started: Instant,
    is_writable: Shared<BoxFuture<'static, bool>>,
}

/// At most one probe is in flight, so none accumulate behind a store that hangs.
#[derive(Default)]
pub(crate) struct HealthCheck(Mutex<Option<Probe>>);

impl Probe {
    fn start(standby: Standby) -> Self {
        // A spawned write runs to its end even if every caller disconnects.
        let write = tokio::spawn(async move {
            // An unchanged value would not be written.
            let toggle = |value: Option<&str>| if value == Some("1") { "0" } else { "1" }.to_owned();
            let result = async { standby.runtime().await?.change_note(PROBE_NOTE, toggle).await }.await;
            result.inspect_err(|error| tracing::warn!(%error, "the health check's write failed")).is_ok()
        });
        Self {
            started: Instant::now(),
            is_writable: write.map(|result| result.unwrap_or(false)).boxed().shared(),
        }
    }

    fn is_finished(&self) -> bool {
        self.is_writable.clone().now_or_never().is_some()
    }
}

impl HealthCheck {
    fn lock_probe(&self) -> MutexGuard<'_, Option<Probe>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn is_store_writable(&self, standby: &Standby) -> bool {
        let probe = {
            let mut probe = self.lock_probe();
            probe.take_if(|probe| probe.started.elapsed() >= RESULT_TTL && probe.is_finished());
            probe.get_or_insert_with(|| Probe::start(standby.clone())).clone()
        };
        tokio::time::timeout_at(probe.started + PROBE_TIMEOUT, probe.is_writable).await.unwrap_or(false)
    }

    /// Makes the next check write again. An authenticated request calls this when it has failed.
    pub fn expire_result(&self) {
        self.lock_probe().take_if(|probe| probe.is_finished());
    }
}
