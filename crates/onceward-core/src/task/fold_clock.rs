//! Applying the events that say that elapsed time cannot be proved.

use super::{Phase, Step, Task};
use crate::Timestamp;

impl Task {
    /// Ends every validity period, and moves every wait so that what was left of it at `from` is left now.
    pub(super) fn rewind_clock(&mut self, from: Timestamp) {
        let rewind_ms = from.ms_since(self.updated);
        let rewind = |time: &mut Timestamp| {
            if *time < Timestamp::MAX {
                *time = Timestamp::from_ms(time.as_ms().saturating_sub(rewind_ms));
            }
        };
        self.rewound_ms = Some(rewind_ms);
        self.grants.iter_mut().for_each(|grant| grant.expires = Timestamp::default());
        self.cases.values_mut().for_each(|open| rewind(&mut open.opened.1));
        self.signals.values_mut().flatten().for_each(|(arrived, _)| rewind(arrived));
        [&mut self.decided, &mut self.progressed].into_iter().for_each(rewind);
        for step in &mut self.steps {
            rewind(&mut step.touched.1);
            if let Phase::Ready(time) | Phase::Checking(time) = &mut step.phase {
                rewind(time);
            }
            step.approval.iter_mut().for_each(|approval| approval.lapses = Timestamp::default());
            for attempt in &mut step.attempts {
                [&mut attempt.ended, &mut attempt.observed].into_iter().for_each(rewind);
                attempt.is_age_unknown = true;
            }
        }
    }
}

impl Step {
    /// Counts no time as elapsed between each unconfirmed attempt's last event and `until`.
    pub(super) fn discount_clock_gap(&mut self, until: Timestamp) {
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.is_unconfirmed()) {
            attempt.ended = attempt.ended.plus(until.ms_since(attempt.observed));
            attempt.observed = attempt.observed.max(until);
        }
    }
}
