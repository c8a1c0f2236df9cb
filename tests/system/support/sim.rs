//! Short ways to write flows for the test kit's simulated world.

use std::time::Duration;

use onceward::{Action, Approval, Entry, Flow};
use onceward_flow::FlowFiles;
use onceward_testkit::{Test, World};
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The actions that [`yaml`] flows can call. `a`, `b` and `c` have undos, and only `pay…` need grants.
const ACTIONS: &str = "
name: test
actions:
  a: &undoable { http: { url: 'http://x' }, undo: { http: { url: 'http://x' } } }
  b: *undoable
  c: *undoable
  look: { http: { url: 'http://x' }, effect: read }
  send: { http: { url: 'http://x' }, approval: none }
  pay: { http: { url: 'http://x' } }
  pay_keyed: { http: { url: 'http://x' }, effect: idempotent, key_ttl: 10m }
  pay_checked: { http: { url: 'http://x' }, check: &check { http: { url: 'http://x' }, found: 'true', settle: 30s } }
  pay_watched: { http: { url: 'http://x' }, watch: { http: { url: 'http://x' } } }
  keyed: { http: { url: 'http://x' }, effect: idempotent, undo: { http: { url: 'http://x' } } }
  checked: { http: { url: 'http://x' }, check: *check, undo: { http: { url: 'http://x' }, check: *check } }
";

/// A test of a flow file with these steps, and any further top-level keys on the lines after them.
pub fn yaml(steps: &str) -> Test {
    let file = FlowFiles::new()
        .parse("test.yaml", &format!("{ACTIONS}steps: {steps}"))
        .unwrap_or_else(|error| panic!("{error}"));
    let flow = file.flow_to_simulate();
    Test::new(json!({}), move |_: World<()>| flow.clone()).simulate(move |action| file.examples(action))
}

/// A write that needs no grant, and gives its argument back.
pub fn write(name: &str) -> Action<Value, Value> {
    Action::new(name, async |_, args| Ok(args)).approval(Approval::None)
}

/// A test of a Rust flow that takes no input.
pub fn rust<O: 'static>(flow: Flow<(), O>) -> Test {
    Test::new((), move |_| flow.clone())
}

pub fn paths(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.place.path.as_str()).collect()
}
