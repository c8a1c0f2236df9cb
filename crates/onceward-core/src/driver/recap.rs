//! The answers that a new run of the flow is certain to get, so that it need not wait for each.

use std::collections::VecDeque;

use super::Driver;
use super::claim::Occurrences;
use crate::ladder::Role;
use crate::task::{Phase, Step, is_asked_again};
use crate::{Intent, Json, StepPath};

/// The steps at the start of a log that are plainly done. It answers only while the flow asks for
/// exactly those, in their order. The driver is still told of each ask, and claims it as ever.
#[derive(Debug, Default)]
pub struct Recap {
    steps: VecDeque<(StepPath, Intent, Option<uuid::Uuid>, Option<Json>)>,
    occurrences: Occurrences,
}

impl Recap {
    /// The path and output of the step that is asked for, if it is the next one.
    pub fn answer(
        &mut self,
        scope: &StepPath,
        name: &str,
        intent: &Intent,
    ) -> Option<(StepPath, Option<Json>)> {
        let (path, logged, digest, output) = self.steps.pop_front()?;
        if self.occurrences.next_path(scope, name, intent) == path && is_asked_again(&logged, digest, intent)
        {
            return Some((path, output));
        }
        *self = Self::default();
        None
    }
}

impl Driver {
    /// The recap for a run that starts now.
    pub fn recap(&self) -> Recap {
        let task = &self.task;
        // Branches ask in no fixed order.
        let is_plain = |step: &&Step| {
            step.phase == Phase::Done
                && step.is_finished()
                && !step.optional
                && !matches!(step.ask.intent, Intent::Parallel { .. })
                && !task.closed.contains_key(&step.path)
        };
        let steps = task.steps.iter().filter(|step| step.role() == Role::Step).take_while(is_plain);
        let steps =
            steps.map(|step| (step.path.clone(), step.ask.intent.clone(), step.digest, step.output.clone()));
        Recap { steps: steps.collect(), ..Recap::default() }
    }
}
