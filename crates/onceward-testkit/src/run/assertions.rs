//! Looking at a run, and assertions that fail with its timeline.

use std::fmt::Debug;

use onceward::{CaseKind, Record, Report, State};
use serde::Serialize;

use super::Run;
use crate::{Ledger, checks, lock};

impl<S: Default + Serialize + Send + 'static> Run<S> {
    /// The task's report.
    #[track_caller]
    pub fn report(&self) -> &Report {
        self.report.as_ref().unwrap_or_else(|problem| self.fail(problem))
    }

    /// The task's log.
    pub fn log(&self) -> Vec<Record> {
        lock(&self.stage.scene).logs.first().map(|log| log.records.clone()).unwrap_or_default()
    }

    /// What really happened.
    pub fn ledger(&self) -> Ledger {
        lock(&self.stage.scene).ledger.clone()
    }

    /// The state of the fake services.
    pub fn world(&self) -> S
    where
        S: Clone,
    {
        self.world.with(|state| state.clone())
    }

    /// All that has happened, in order: events, faults and effects.
    pub fn timeline(&self) -> String {
        self.stage.timeline()
    }

    /// The first rule or invariant that is broken.
    pub(crate) fn violation(&self) -> Option<String> {
        let report = match &self.report {
            Ok(report) => report,
            Err(problem) => return Some(problem.clone()),
        };
        let scene = lock(&self.stage.scene);
        let by_ledger =
            scene.broken.first().cloned().or_else(|| checks::check(&scene, &self.allowed, report).err());
        let broken = by_ledger.or_else(|| {
            scene
                .logs
                .iter()
                .filter(|log| !log.records.is_empty())
                .find_map(|log| onceward::debug::first_breach(&log.records))
                .map(|breach| breach.to_string())
        });
        drop(scene);
        broken.or_else(|| {
            self.test
                .invariants
                .iter()
                .find(|(_, holds)| !holds(self))
                .map(|(name, _)| format!("it is not so that {name}"))
        })
    }

    #[track_caller]
    pub(crate) fn fail(&self, problem: &str) -> ! {
        let report = self.report.as_ref().map(ToString::to_string).unwrap_or_default();
        panic!("{problem}\n\n{}\n\n{report}\n", self.timeline())
    }

    #[track_caller]
    pub(crate) fn assert_sound(&self) -> &Self {
        self.violation().map_or(self, |problem| self.fail(&problem))
    }

    #[track_caller]
    pub(crate) fn assert_all_struck(&self) {
        let unused = lock(&self.stage.scene).script.first().cloned();
        if let Some((at, _)) = unused {
            self.fail(&format!("a fault is scripted for a point that the run never came to: {at}"));
        }
    }

    #[track_caller]
    fn assert_same<T: PartialEq + Debug>(&mut self, what: &str, found: T, expected: T) -> &mut Self {
        if found != expected {
            self.fail(&format!("{what}: expected {expected:?}, found {found:?}"));
        }
        self
    }

    /// Asserts the task's state. If it has ended, each scripted fault must have struck, too.
    #[track_caller]
    pub fn assert_state(&mut self, state: State) -> &mut Self {
        if self.report().ended {
            self.assert_all_struck();
        }
        self.assert_same("the state", self.report().state, state)
    }

    /// Asserts that exactly one case is open, and its kind.
    #[track_caller]
    pub fn assert_asks(&mut self, kind: CaseKind) -> &mut Self {
        self.assert_same(
            "the open cases",
            self.report().cases.iter().map(|case| case.kind).collect(),
            vec![kind],
        )
    }

    /// Asserts the paths of all writes that have taken effect, in order.
    #[track_caller]
    pub fn assert_effects(&mut self, paths: &[&str]) -> &mut Self {
        let ledger = self.ledger();
        self.assert_same(
            "the effects",
            ledger.effects().iter().map(|effect| effect.path.as_str()).collect(),
            paths.to_vec(),
        )
    }

    /// Asserts the paths of all attempts that have left the runtime, in order.
    #[track_caller]
    pub fn assert_calls(&mut self, paths: &[&str]) -> &mut Self {
        let ledger = self.ledger();
        self.assert_same("the calls", ledger.calls(), paths.to_vec())
    }
}
