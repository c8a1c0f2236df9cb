//! Taking the safe side of each interval where the time that has elapsed cannot be proved.
//!
//! A waiting period, such as `settle`, counts none of that time. A validity period, such as a grant's, counts what
//! the clock says, and is over if the clock has gone back.

use super::{Driver, EarlierHost, Pace};
use crate::task::{Phase, StepId};
use crate::{Event, Timestamp};

/// Hosts' clocks may differ by this much before it counts as a clock that has gone back.
const MAX_SKEW_MS: u64 = 2000;

impl Driver {
    /// Says that the clock may have jumped forward at any moment before `time`, and has not since.
    pub fn trust_clock_since(&mut self, time: Timestamp) {
        self.clock_trusted_since = time;
    }

    /// Whether a timer is waiting out an attempt, so that a driver whose clock is trusted only from its own start
    /// would begin that wait again.
    pub fn is_timing_attempt(&self) -> bool {
        let mut steps = self.timers.iter_steps().map(|id| &self.task.steps[id]);
        steps.any(|step| step.case.is_none() && step.iter_unconfirmed_attempts().next().is_some())
    }

    pub(super) fn set_time(&mut self, now: Timestamp) {
        self.now = now;
        if self.pace == Pace::Driving && !self.task.is_finished() {
            self.notice_clock_rewind();
        }
    }

    pub(super) fn notice_clock_rewind(&mut self) {
        let from = self.task.updated;
        if from.ms_since(self.now) > MAX_SKEW_MS {
            self.append_record(None, Event::ClockRewound { from });
        }
    }

    /// Restarts what was left of a write's deadline and `settle` when the clock was last trusted.
    pub(super) fn notice_clock_gap(&mut self, id: StepId) {
        let (step, until) = (&self.task.steps[id], self.clock_trusted_since);
        // Such an attempt ends when its cleanup is recorded.
        let is_host_gone = self.earlier_host == EarlierHost::Gone && !step.ask.handling.external;
        if step.attempts.is_empty() || (step.phase == Phase::InFlight && is_host_gone) {
            return;
        }
        let settle_ms = step.get_settle_ms().unwrap_or(0);
        let spans_gap = step.iter_unconfirmed_attempts().any(|attempt| {
            attempt.observed < until
                && attempt.ended < Timestamp::MAX
                && attempt.observed < attempt.ended.plus(settle_ms)
        });
        if spans_gap {
            self.record(id, Event::ClockGapNoticed { until });
        }
    }
}
