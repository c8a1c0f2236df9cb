//! Testing a flow file against a simulated world.

use onceward::Json;
use onceward_flow::FlowFile;

use crate::{Test, World};

impl Test {
    /// A test in which none of the file's actions runs. What is not given, or among its `examples`, is made up.
    ///
    /// # Errors
    /// If the flow is an open one.
    pub fn of_file(file: FlowFile, input: Option<Json>) -> Result<Self, &'static str> {
        if file.flow().is_open() {
            return Err("an open flow has no steps to explore; `review` says how its actions bear failure");
        }
        let (flow, signals) = (file.flow_to_simulate().untyped(), file.example_signals());
        let input = input.unwrap_or_else(|| file.example_input().into());
        let test =
            Self::new(input, move |_: World<()>| flow.clone()).simulate(move |action| file.examples(action));
        Ok(signals.into_iter().fold(test, |test, (name, data)| test.signal(&name, data)))
    }
}
