//! The command line, with flow files against real sockets and real processes.

mod bad_input;
mod commands;
mod decoding;
mod http;
mod numbers;
mod processes;
mod recipes;
mod resources;
mod secrets;

/// A flow that calls one action, `act`, whose keys are given, with the task's input as its arguments.
fn one_action(keys: &str) -> String {
    format!(
        "name: one\nactions:\n  act: {{approval: none, retry: {{attempts: 2, backoff: 1ms}}, {keys}}}\nsteps: [{{do: act, with: '{{{{ input }}}}'}}]\noutput: '{{{{ steps.act }}}}'"
    )
}
