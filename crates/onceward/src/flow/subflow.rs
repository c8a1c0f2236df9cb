//! A named part of a flow, with its own settings and failure route.

use std::sync::Arc;
use std::time::Duration;

use onceward_core::driver::FlowInput;
use onceward_core::{Ask, Handling, Intent, Json, OnFailure, Retry};
use serde::Serialize;

use super::context::Defaults;
use super::{Context, FlowError};

/// A sub-flow that is being set up. While the task is inside it, the report has the flag `NAME_pending`.
#[must_use = "a sub-flow does nothing until it is run"]
#[derive(Debug)]
pub struct Subflow<'a> {
    cx: &'a Context,
    name: String,
    defaults: Defaults,
    on_failure: Option<OnFailure>,
    /// Why the sub-flow halts its task instead of running.
    error: Option<String>,
}

impl Context {
    /// Begins a sub-flow.
    pub fn subflow(&mut self, name: impl Into<String>) -> Subflow<'_> {
        Subflow {
            cx: self,
            name: name.into(),
            defaults: Defaults::clone(&self.defaults),
            on_failure: None,
            error: None,
        }
    }
}

impl Subflow<'_> {
    /// Limits one attempt of each call inside.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.defaults.timeout = Some(timeout);
        self
    }

    /// Sets how each call inside is tried again.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.defaults.retry = Some(retry);
        self
    }

    /// Adds an argument to each call inside whose arguments are an object without this key.
    pub fn with(mut self, key: impl Into<String>, value: impl Serialize) -> Self {
        let key = key.into();
        match Json::encode(&value) {
            Ok(value) => drop(self.defaults.args.insert(key, value)),
            Err(error) => {
                self.error = Some(format!("the argument `{key}` of {} is invalid: {error}", self.name))
            }
        }
        self
    }

    /// Sets where a final failure of each step inside goes.
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        self.on_failure = Some(on_failure);
        self
    }

    /// Runs `body` inside the sub-flow.
    ///
    /// # Errors
    /// If `body` returns one.
    pub async fn run<T, F, Fut>(self, body: F) -> Result<T, FlowError>
    where
        F: FnOnce(Context) -> Fut,
        Fut: Future<Output = Result<T, FlowError>>,
    {
        let (cx, name) = (self.cx, self.name.clone());
        if let Some(output) = self.enter(false, body).await? {
            return Ok(output);
        }
        cx.mismatch(format!("the sub-flow {name} was skipped, and the flow now needs its result"), None).await
    }

    /// As [`run`](Self::run), and gives `None` if a person skips the sub-flow after it was rolled back.
    ///
    /// # Errors
    /// If `body` returns one.
    pub async fn run_or_skip<T, F, Fut>(self, body: F) -> Result<Option<T>, FlowError>
    where
        F: FnOnce(Context) -> Fut,
        Fut: Future<Output = Result<T, FlowError>>,
    {
        self.enter(true, body).await
    }

    async fn enter<T, F, Fut>(self, skippable: bool, body: F) -> Result<Option<T>, FlowError>
    where
        F: FnOnce(Context) -> Fut,
        Fut: Future<Output = Result<T, FlowError>>,
    {
        let Self { cx, name, mut defaults, on_failure, error } = self;
        let ask = Ask { handling: Handling { skippable, ..Handling::default() }, ..Intent::Subflow.into() };
        let (path, Some(_)) = cx.ask(name.into(), error.map_or(Ok(ask), Err)).await? else { return Ok(None) };
        defaults.innermost = Some(path.clone());
        if let Some(on_failure) = on_failure {
            (defaults.on_failure, defaults.on_failure_from) = (on_failure, Some(path.clone()));
        }
        let inside = Context {
            line: cx.line.clone(),
            scope: path.clone(),
            defaults: Arc::new(defaults),
            busy: cx.busy.clone(),
        };
        let output = body(inside).await.map_err(|error| error.within(&path))?;
        cx.tell(FlowInput::SubflowEnded(path));
        Ok(Some(output))
    }
}
