//! Tests for Onceward flows, on the real actors and the real core, in virtual time.
//!
//! A [`Test`] builds a flow on a fake [`World`]. [`Test::run`] runs it under scripted faults, and
//! [`Test::explore`] under all of them. Both judge by a ledger of effects that is kept apart from the task's log.
//!
//! ```
//! use onceward::{Action, CaseKind, Decision, Flow, Grant, State};
//! use onceward_testkit::{At, Fault, Test, World};
//!
//! let test = Test::new(3000, |bank: World<u64>| {
//!     let pay = Action::new("pay", async move |_, cents: u64| Ok(bank.with(|paid| *paid += cents)));
//!     Flow::new("refund", pay, async |mut cx, pay, cents: u64| cx.call(&pay, cents).await)
//! });
//! let mut run = test.grant(Grant::new("pay")).inject(At::attempt("pay", 1), Fault::ReplyLost).run();
//! run.assert_asks(CaseKind::UnknownOutcome).decide(Decision::Applied).assert_state(State::Completed);
//! assert_eq!(run.world(), 3000);
//! ```
//!
//! [`assert_replays`] makes a regression test of an incident's export, and [`conformance`] tests a store.
#![allow(clippy::panic, reason = "an assertion that fails panics, as `assert!` does")]

mod checks;
pub mod conformance;
mod explore;
mod fault;
mod faulty_store;
#[cfg(feature = "flow-files")]
mod flow_file;
mod intercept;
mod ledger;
mod person;
mod regression;
mod run;
mod stage;
mod test;
mod world;

pub use explore::{Ending, Exploration, Explorer, Violation};
pub use fault::{At, Fault};
pub use ledger::{Effect, Ledger};
pub use regression::{Logs, ReplayError, assert_replays, divergences};
pub use run::Run;
pub use test::Test;
pub use world::World;

/// A panic in a user's fake is an outcome like any other, so it leaves these locks usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
