//! Metrics, through the `metrics` facade. With no recorder installed they cost next to nothing.

use std::sync::OnceLock;

use metrics::{Key, Label, Level, Metadata, counter, gauge};
use onceward_core::driver::Purpose;
use onceward_core::{Event, Record};

/// Counts a record that is being stored.
pub(crate) fn count(record: &Record) {
    match &record.event {
        Event::TaskStarted(_) => counter!("onceward_tasks_started_total"),
        Event::TaskEnded { ending, .. } => {
            counter!("onceward_tasks_ended_total", "ending" => ending.as_str())
        }
        Event::ActionAttempted { .. } => counter!("onceward_attempts_total"),
        Event::ActionRefused { fault, .. } | Event::OutcomeUnknown { fault, .. } => {
            counter!("onceward_attempt_faults_total", "outcome" => fault.kind.as_str())
        }
        Event::Compensated { .. } => counter!("onceward_undone_total"),
        Event::CallHeld { .. } => counter!("onceward_calls_held_total"),
        Event::CaseOpened(case) => counter!("onceward_cases_opened_total", "kind" => case.kind.as_str()),
        Event::CaseDecided { verdict, .. } => {
            counter!("onceward_cases_decided_total", "decision" => verdict.decision.as_str())
        }
        _ => return,
    }
    .increment(1);
}

/// The parts of an action that are called.
const PARTS: [&str; 4] = ["attempt", "check", "watch", "cleanup"];

fn place(purpose: &Purpose) -> usize {
    match purpose {
        Purpose::Attempt => 0,
        Purpose::Check => 1,
        Purpose::Watch => 2,
        Purpose::Cleanup(_) => 3,
    }
}

pub(crate) fn part(purpose: &Purpose) -> &'static str {
    PARTS[place(purpose)]
}

/// Times the calls of one action. Its keys are made once, since `histogram!` would allocate one for each call.
#[derive(Clone, Default)]
pub(crate) struct CallTimes(OnceLock<Box<[Key; 4]>>);

impl CallTimes {
    pub fn record(&self, action: &str, purpose: &Purpose, ms: u64) {
        let key = |part| {
            Key::from_parts(
                "onceward_call_seconds",
                vec![Label::new("action", action.to_owned()), Label::new("part", part)],
            )
        };
        let key = &self.0.get_or_init(|| Box::new(PARTS.map(key)))[place(purpose)];
        let about = const { &Metadata::new(module_path!(), Level::INFO, Some(module_path!())) };
        metrics::with_recorder(|recorder| recorder.register_histogram(key, about)).record(ms as f64 / 1000.0);
    }
}

pub(crate) fn count_tasks(active: usize, queued: usize) {
    gauge!("onceward_tasks_active").set(active as f64);
    gauge!("onceward_tasks_queued").set(queued as f64);
}
