//! The recovery rules, on the real actors in virtual time. After every command the test kit also
//! holds the run against its ledger.

mod actions;
mod authority;
mod deploys;
mod ladder;
mod resume;
mod rollback;
mod stopping;

mod prelude {
    pub use onceward::CaseKind::{
        self, Failure, Mismatch, Pause, Resume, Stopped, UndoFailed, UnknownOutcome,
    };
    pub use onceward::Decision::{
        self, Abandon, Applied, Approve, Deny, NotApplied, Recheck, Rollback, Skip,
    };
    pub use onceward::State::{Cancelled, Completed, Failed, PartiallyCompleted, Waiting};
    pub use onceward::{Action, ActionError, Event, Flow, Grant};
    pub use onceward_testkit::Fault::{
        self, CrashAfter, CrashBefore, Halt, LandsLate, Rejected, ReplyLost, RequestLost, Transient,
    };
    pub use onceward_testkit::{At, Run, Test, World};
    pub use serde_json::{Value, json};

    pub use crate::support::assert_has;
    pub use crate::support::sim::{HOUR, SECOND, paths, rust, write, yaml};

    pub trait Script {
        /// Scripts a step's attempts, from its first.
        fn fails(self, step: &str, faults: &[Fault]) -> Self;
    }

    impl<S: Default + serde::Serialize + Send + 'static> Script for Test<S> {
        fn fails(self, step: &str, faults: &[Fault]) -> Self {
            (1..)
                .zip(faults)
                .fold(self, |test, (attempt, &fault)| test.inject(At::attempt(step, attempt), fault))
        }
    }

    pub fn keys(run: &Run<()>, step: &str) -> Vec<String> {
        run.ledger().attempts(step).iter().map(|(key, _)| (*key).to_owned()).collect()
    }

    /// The seconds from the task's start to each attempt.
    pub fn attempt_times(run: &Run<()>) -> Vec<f64> {
        let log = run.log();
        let attempts = log.iter().filter(|record| matches!(record.event, Event::ActionAttempted { .. }));
        attempts.map(|record| record.at.ms_since(log[0].at) as f64 / 1000.0).collect()
    }
}
