//! Running another flow as a task of its own.

use std::sync::Arc;

use onceward_core::{Effect, Grant, Intent, Json, Share, Terms};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Context, Flow, Step};

impl Context {
    /// Runs a flow as a child task, with its own log and cases, and gives its output.
    ///
    /// The child has this task's autonomy, and of its grants only what the step [shares](Step::share).
    /// Stopping, cancelling or rolling back this task reaches the child, even after it has completed.
    pub fn child<I: Serialize, O: DeserializeOwned>(&mut self, flow: &Flow<I, O>, input: I) -> Step<'_, O> {
        let name = flow.name();
        let is_declared =
            self.line.program.children.iter().any(|declared| Arc::ptr_eq(declared, &flow.program));
        let intent = match Json::encode(&input) {
            _ if !is_declared => Err(format!("the flow {name} is not one of those given to `Flow::new`")),
            Err(error) => Err(format!("the input of {name} cannot be kept: {error}")),
            Ok(args) => {
                let terms =
                    Terms { effect: Effect::Idempotent, needs_grant: false, undo: true, ..Terms::new(name) };
                Ok(Intent::Child { terms: terms.into(), args, shares: Vec::new() })
            }
        };
        Step::new(self, name, intent).needs_output(size_of::<O>() != 0)
    }
}

impl<O: DeserializeOwned> Step<'_, O> {
    /// Moves up to this grant's uses and budget from the task's own grants for its action to a child.
    /// Their conditions and expiry hold for the child too, and what is moved does not come back.
    pub fn share(mut self, most: &Grant) -> Self {
        if let Ok(Intent::Child { shares, .. }) = &mut self.intent {
            shares.push(Share {
                action: most.action.clone(),
                uses: most.uses,
                millionths: most.budget.as_ref().map(|budget| budget.millionths),
            });
        }
        self
    }
}
