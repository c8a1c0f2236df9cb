//! A flow's one way to the world.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use onceward_core::driver::{Answer, FlowInput};
use onceward_core::{
    Ask, Cause, Handling, Intent, Json, OnFailure, Retry, StepPath, TaskId, Timestamp, check_name, millis,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;
use uuid::Uuid;

use super::{FlowError, Line, Said, Step};
use crate::Action;

/// What the sub-flows around a step set for it.
#[derive(Clone, Debug, Default)]
pub(super) struct Defaults {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub args: BTreeMap<String, Json>,
    pub on_failure: OnFailure,
    /// The sub-flow that set `on_failure`.
    pub on_failure_from: Option<StepPath>,
    pub innermost: Option<StepPath>,
}

/// One branch of a running flow. Each of its methods is a logged step.
///
/// A branch takes one step at a time. To run steps at once, use [`join`](Self::join) or
/// [`parallel`](Self::parallel). Dropping a step before it has finished, as `select!` or a timeout
/// would, halts the task.
pub struct Context {
    pub(super) line: Arc<Line>,
    pub(super) scope: StepPath,
    pub(super) defaults: Arc<Defaults>,
    /// Set while the branch is in a step, and for good once it has returned.
    pub(super) busy: Arc<AtomicBool>,
}

impl Context {
    pub(crate) fn new(line: Arc<Line>) -> Self {
        Self { line, scope: StepPath::default(), defaults: Arc::default(), busy: Arc::default() }
    }

    /// The task's id.
    pub fn task(&self) -> &TaskId {
        &self.line.task
    }

    /// Calls an action. The step has the action's name unless it is [`named`](Step::named).
    pub fn call<A: Serialize, O: DeserializeOwned>(&mut self, action: &Action<A, O>, args: A) -> Step<'_, O> {
        let intent = self.call_intent(action, &args);
        let mut step = Step::new(self, action.name(), intent);
        step.handling.needs_output = size_of::<O>() != 0;
        step.takes_null = Some(action.code.takes_null);
        step
    }

    fn call_intent<A: Serialize, O>(&self, action: &Action<A, O>, args: &A) -> Result<Intent, String> {
        let name = action.name();
        if !self.line.program.actions.get(name).is_some_and(|declared| Arc::ptr_eq(declared, &action.code)) {
            return Err(format!("the action {name} is not one of those given to `Flow::new`"));
        }
        let mut terms = action.code.terms.clone();
        if let Some(timeout) = self.defaults.timeout {
            Arc::make_mut(&mut terms).timeout_ms = millis(timeout);
        }
        if let Some(retry) = self.defaults.retry {
            Arc::make_mut(&mut terms).retry = retry;
        }
        let args = Json::encode(args).and_then(|args| {
            if self.defaults.args.is_empty() || !args.as_str().trim_start().starts_with('{') {
                return Ok(args);
            }
            let mut merged = self.defaults.args.clone();
            merged.append(&mut args.decode()?);
            Json::encode(&merged)
        });
        let args = args.map_err(|error| format!("the arguments of {name} cannot be kept: {error}"))?;
        Ok(Intent::Call { terms, args, show: None })
    }

    /// Waits for a person to approve. A denial fails the step. Approving grants nothing.
    pub fn pause(&mut self, name: &str) -> Step<'_, ()> {
        Step::new(self, name, Ok(Intent::Pause))
    }

    /// Records a milestone.
    pub fn mark(&mut self, name: &str) -> Step<'_, ()> {
        Step::new(self, name, Ok(Intent::Mark))
    }

    /// Waits for a time, across restarts.
    pub fn sleep(&mut self, time: Duration) -> Step<'_, ()> {
        Step::new(self, "sleep", Ok(Intent::Sleep { ms: millis(time) }))
    }

    /// Waits for a signal, and gives its data. With a [`timeout`](Step::timeout), the step fails if none comes.
    /// Data that does not fit `T` parks the task; take a `Value` to judge it in the flow.
    pub fn wait_for<T: DeserializeOwned>(&mut self, signal: &str) -> Step<'_, T> {
        let mut step = Step::new(self, signal, Ok(Intent::Signal { timeout_ms: None }));
        step.handling.needs_output = size_of::<T>() != 0;
        step
    }

    /// Fails here as a rejected call would, by the same `on_failure`. It returns `Ok` if it is skipped.
    pub fn fail(&mut self, error: impl fmt::Display) -> Step<'_, ()> {
        Step::new(self, "fail", Ok(Intent::Fail { error: error.to_string() }))
    }

    /// Stops for a person with a `failure` case. Gives `true` if they answer `retry`, and `false` if they say to go on.
    ///
    /// # Errors
    /// If another branch fails first.
    pub async fn halt(&mut self, name: &str, error: impl fmt::Display) -> Result<bool, FlowError> {
        let again: Option<bool> =
            Step::new(self, name, Ok(Intent::Halt { error: error.to_string() })).await?;
        Ok(again.unwrap_or_default())
    }

    /// Gives the value that this step was first given, so that it is the same each time the flow runs.
    pub fn record<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: T) -> Step<'_, T> {
        let value = Json::encode(&value).map_err(|error| format!("the value {name} cannot be kept: {error}"));
        Step::new(self, name, value.map(|value| Intent::Value { value }))
    }

    /// The time at which this step was first reached.
    pub fn now(&mut self) -> Step<'_, Timestamp> {
        self.record("now", self.line.clock.now())
    }

    /// A random id that is the same each time the flow runs.
    pub fn uuid(&mut self) -> Step<'_, Uuid> {
        self.record("uuid", Uuid::new_v4())
    }

    pub(super) fn handling(&self) -> Handling {
        let Defaults { on_failure, on_failure_from, .. } = &*self.defaults;
        let subflow = on_failure_from.clone().filter(|_| *on_failure == OnFailure::RollbackSubflow);
        Handling { on_failure: *on_failure, subflow, ..Handling::default() }
    }

    /// Asks for a step at once, unless that is a mistake. The future gives its path with its output, or with nothing if it was skipped.
    pub(super) fn ask(
        &self,
        name: SmolStr,
        ask: Result<Ask, String>,
    ) -> impl Future<Output = Result<(StepPath, Option<Json>), FlowError>> {
        let asked = ask.and_then(|ask| {
            check_name(&name).map_err(|error| error.to_string())?;
            if self.busy.swap(true, Ordering::AcqRel) {
                return Err(format!(
                    "{name} was started on a branch that has returned, or whose last step never finished"
                ));
            }
            Ok(self.line.ask(self.scope.clone(), name, ask))
        });
        let answered =
            asked.map_or_else(|mistake| self.give_up(mistake).left_future(), FutureExt::right_future);
        answered.map(|(path, answer)| {
            self.busy.store(false, Ordering::Release);
            match answer {
                Answer::Done(output) => Ok((path, Some(output.unwrap_or_else(Json::null)))),
                Answer::Skipped => Ok((path, None)),
                Answer::Failed(fault) => Err(FlowError::of_step(path, &fault)),
                Answer::Dropped => Err(FlowError::dropped(path)),
            }
        })
    }

    pub(super) fn tell(&self, input: FlowInput) {
        (self.line.say)(Said::Other(input));
    }

    /// Halts the task for a mistake in the flow's code, which the flow must not be able to catch.
    pub(super) async fn give_up<T>(&self, reason: String) -> T {
        self.tell(FlowInput::Left { cause: Cause::Halted, reason, origin: self.defaults.innermost.clone() });
        std::future::pending().await
    }

    pub(super) async fn mismatch<T>(&self, reason: String, origin: Option<StepPath>) -> T {
        self.tell(FlowInput::Left { cause: Cause::Mismatch, reason, origin });
        std::future::pending().await
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("task", &self.line.task).field("scope", &self.scope).finish()
    }
}
