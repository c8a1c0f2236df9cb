//! Where the runtime gets the time.

mod anchor;

use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use nix::time::{ClockId, clock_gettime};
use onceward_core::Timestamp;
use tokio::runtime::Handle;

pub(crate) use self::anchor::AnchoredClock;

/// The time of events and deadlines. It must not jump while the runtime runs, and must mean the same after a restart.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Timestamp;

    /// Ends once [`now`](Self::now) has reached `at`. It is called inside the actors' tokio runtime, and may be polled on any thread.
    fn sleep_until(&self, at: Timestamp) -> BoxFuture<'static, ()>;

    /// What the system's wall clock will show at `time`. A deadline for other code is given so.
    fn to_wall_time(&self, time: Timestamp) -> Timestamp {
        time
    }
}

/// The system's wall clock as it was when this was made, advanced by a monotonic clock that counts suspend.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock {
    /// The time at which the monotonic clock read zero, in milliseconds since 1970.
    origin_ms: i64,
}

/// tokio's timers stand still while the machine is suspended, so a sleep reads the clock this often.
const POLL_INTERVAL_MS: u64 = 5000;

#[cfg(any(target_os = "linux", target_os = "android"))]
const MONOTONIC_CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const MONOTONIC_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

fn read_monotonic_clock() -> Duration {
    // The call fails only for a clock that the system does not have.
    clock_gettime(MONOTONIC_CLOCK).map(Duration::from).unwrap_or_default()
}

fn convert_to_ms(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Default for SystemClock {
    fn default() -> Self {
        let wall_time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { origin_ms: convert_to_ms(wall_time) - convert_to_ms(read_monotonic_clock()) }
    }
}

impl SystemClock {
    /// By how much it is ahead of the wall clock. That changes only when the wall clock is stepped.
    fn measure_lead_ms(self) -> i64 {
        self.origin_ms - Self::default().origin_ms
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_ms(
            self.origin_ms.saturating_add(convert_to_ms(read_monotonic_clock())).max(0).cast_unsigned(),
        )
    }

    fn sleep_until(&self, at: Timestamp) -> BoxFuture<'static, ()> {
        // The host's runtime may have no timers, or paused ones, so the actors' own are used.
        let (clock, timers) = (*self, Handle::try_current().ok());
        Box::pin(async move {
            while let left @ 1.. = at.ms_since(clock.now()) {
                let sleep = {
                    let _inside = timers.as_ref().map(Handle::enter);
                    tokio::time::sleep(Duration::from_millis(left.min(POLL_INTERVAL_MS)))
                };
                sleep.await;
            }
        })
    }

    fn to_wall_time(&self, time: Timestamp) -> Timestamp {
        // Two readings of the clocks differ by their rounding.
        let lead_ms = Some(self.measure_lead_ms()).filter(|lead_ms| lead_ms.abs() > MAX_READING_ERROR_MS);
        Timestamp::from_ms(time.as_ms().saturating_sub_signed(lead_ms.unwrap_or(0)))
    }
}

/// A smaller difference between the wall clock and the monotonic clock does not count as a step.
const MAX_READING_ERROR_MS: i64 = 250;
