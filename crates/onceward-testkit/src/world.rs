//! The state of a test's fake services.

use std::sync::{Arc, Mutex};

use crate::stage::Stage;
use crate::{At, Fault, lock};

/// The state `S` of the fake services that a test's actions work on. Each run has a new one, which outlives its crashes.
///
/// The test kit looks at it, as JSON, around each write: a repeat under the same key must leave it as
/// it is, and an undo must put it back. So mark with `#[serde(skip)]` what only remembers keys or history.
#[derive(Debug)]
pub struct World<S> {
    state: Arc<Mutex<S>>,
    stage: Arc<Stage>,
}

impl<S> World<S> {
    pub(crate) fn new(state: S, stage: Arc<Stage>) -> Self {
        Self { state: Arc::new(Mutex::new(state)), stage }
    }

    /// Reads or changes the state.
    pub fn with<T>(&self, work: impl FnOnce(&mut S) -> T) -> T {
        work(&mut lock(&self.state))
    }

    /// One of several things that could happen, such as a reviewer's verdicts. It is the first, unless
    /// a [`Fault::Pick`] says otherwise; the explorer tries the others too.
    pub fn pick<T, const N: usize>(&self, first: T, others: [T; N]) -> T {
        others.into_iter().nth(self.stage.pick(N + 1).wrapping_sub(1)).unwrap_or(first)
    }
}

impl Stage {
    pub(crate) fn pick(&self, options: usize) -> usize {
        match (options > 1).then(|| self.pass_next(At::Choice, (1..options).map(Fault::Pick).collect())) {
            Some(Some(Fault::Pick(index))) => index,
            _ => 0,
        }
    }
}

impl<S> Clone for World<S> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), stage: self.stage.clone() }
    }
}
