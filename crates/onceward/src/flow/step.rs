//! One step, between being described and being awaited.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward_core::{Ask, Handling, Intent, Json, OnFailure, Retry, StepPath, millis};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::{Context, FlowError};
use crate::action::takes_null;

/// A step that runs when it is awaited, and gives an `O`. What is set here beats the sub-flow, which beats the action.
#[must_use = "a step does nothing until it is awaited"]
#[derive(Debug)]
pub struct Step<'a, O> {
    cx: &'a Context,
    name: SmolStr,
    pub(super) intent: Result<Intent, String>,
    pub(super) handling: Handling,
    planned: Option<usize>,
    /// Whether `O` can be null, if that is known already.
    pub(super) takes_null: Option<bool>,
    output: PhantomData<fn() -> O>,
}

impl<'a, O: DeserializeOwned> Step<'a, O> {
    pub(super) fn new(cx: &'a Context, name: &str, intent: Result<Intent, String>) -> Self {
        Self {
            cx,
            name: name.into(),
            intent,
            handling: cx.handling(),
            planned: None,
            takes_null: None,
            output: PhantomData,
        }
    }

    /// Names the step. A wait for a signal always has the signal's name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        if !matches!(self.intent, Ok(Intent::Signal { .. })) {
            self.name = name.into().into();
        }
        self
    }

    /// Sets what an approver sees beside a call's arguments.
    pub fn show(mut self, value: impl Into<Json>) -> Self {
        if let Ok(Intent::Call { show, .. }) = &mut self.intent {
            *show = Some(value.into());
        }
        self
    }

    /// Limits one attempt of a call, a wait for a signal, or a pause, which then counts as denied.
    /// A child task takes none, and halts its parent if it is given one.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        match &mut self.intent {
            Ok(Intent::Call { terms, .. }) => Arc::make_mut(terms).timeout_ms = millis(timeout),
            Ok(intent @ (Intent::Pause | Intent::TimedPause { .. })) => {
                *intent = Intent::TimedPause { timeout_ms: millis(timeout) }
            }
            Ok(Intent::Child { terms, .. }) => {
                self.intent =
                    Err(format!("the child task {} takes no timeout; set one on its steps", terms.action))
            }
            Ok(Intent::Signal { timeout_ms }) => *timeout_ms = Some(millis(timeout)),
            _ => {}
        }
        self
    }

    /// Sets how a call is tried again.
    pub fn retry(mut self, retry: Retry) -> Self {
        if let Ok(Intent::Call { terms, .. }) = &mut self.intent {
            Arc::make_mut(terms).retry = retry;
        }
        self
    }

    /// Sets where a final failure goes. To be skipped, a step needs an output that can be null, or
    /// [`or_skip`](Self::or_skip); otherwise it escalates.
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        let subflow = self.cx.defaults.innermost.clone().filter(|_| on_failure == OnFailure::RollbackSubflow);
        if on_failure == OnFailure::RollbackSubflow && subflow.is_none() {
            self.intent = Err(format!("{} has `rollback_subflow` and is in no sub-flow", self.name));
        }
        (self.handling.on_failure, self.handling.subflow) = (on_failure, subflow);
        self
    }

    /// Says whether a later step or the undo reads the output, so that a person who answers `applied`
    /// has to give it. By default they do, unless it is `()`.
    pub fn needs_output(mut self, needed: bool) -> Self {
        self.handling.needs_output = needed;
        self
    }

    /// Gives the call's place in the flow's [exact plan](crate::Flow::plan_exactly).
    pub fn planned(mut self, place: usize) -> Self {
        self.planned = Some(place);
        self
    }

    /// Runs the step, and gives `None` if it is skipped, by its `on_failure` or by a person.
    ///
    /// # Errors
    /// If it finally fails and is not skipped.
    pub async fn or_skip(self) -> Result<Option<O>, FlowError> {
        let cx = self.cx;
        match self.run(true).await? {
            (path, Some(output)) => Ok(Some(decode(cx, path, &output).await)),
            (_, None) => Ok(None),
        }
    }

    fn run(
        self,
        skippable: bool,
    ) -> impl Future<Output = Result<(StepPath, Option<Json>), FlowError>> + use<'a, O> {
        let handling = Handling { skippable, ..self.handling };
        self.cx.ask(self.name, self.intent.map(|intent| Ask { intent, handling, planned: self.planned }))
    }
}

async fn decode<O: DeserializeOwned>(cx: &Context, path: StepPath, output: &Json) -> O {
    let error = match output.decode_exact() {
        Ok(output) => return output,
        Err(error) => error,
    };
    cx.mismatch(format!("the recorded output of {path} does not fit the flow: {error}"), Some(path)).await
}

impl<'a, O: DeserializeOwned + Send + 'a> IntoFuture for Step<'a, O> {
    type Output = Result<O, FlowError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (cx, takes_null) = (self.cx, self.takes_null.unwrap_or_else(takes_null::<O>));
            let (path, output) = self.run(takes_null).await?;
            Ok(decode(cx, path, &output.unwrap_or_else(Json::null)).await)
        })
    }
}
