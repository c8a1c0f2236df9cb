//! Whole-system tests. They judge by what the fake world saw, not by the task's own log.
//!
//! Run them with `cargo test --workspace`, which also builds the `onceward` binary that some of them drive.

mod api;
mod cli;
mod crashes;
mod debugger;
mod examples;
mod explorer;
mod frozen;
mod fuzz;
mod host;
mod mcp;
mod mutants;
mod peers;
mod postgres;
mod rules;
mod runtime;
mod store;
mod support;
