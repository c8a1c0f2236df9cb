//! Actions: calls to the world, and what they declare about themselves.

mod call;
mod code;
mod error;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use onceward_core::{Effect, Finding, Json, Retry, Terms, millis};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::call::Call;
pub(crate) use self::code::{Code, Handler};
pub use self::error::ActionError;
pub(crate) use self::error::outcome;

/// Whether an action's attempts need a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    /// They do. This is the default for a write with no undo.
    Required,
    /// They do not, unless the task's autonomy is `confirm`.
    None,
}

/// What an undo is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undo<A, O> {
    /// The arguments that the step was attempted with.
    pub args: A,
    /// Its output.
    #[serde(deserialize_with = "O::deserialize", bound(deserialize = "O: Deserialize<'de>"))]
    pub output: O,
}

/// One call to the world, with arguments `A` and output `O`.
///
/// Unless it says otherwise it is a `once` write with no undo: it needs a grant, and is never
/// repeated while it is unknown whether an attempt took effect.
///
/// Its closures are cloned for each call, so `async move` closures may hold clients and the like.
///
/// ```
/// use onceward::{Action, ActionError};
/// use std::time::Duration;
///
/// let book = Action::new("book", async |call, city: String| match city.as_str() {
///     "Atlantis" => Err(ActionError::rejected("no such city")),
///     _ => Ok(format!("booking-{}", call.key())),
/// })
/// .timeout(Duration::from_secs(10))
/// .undo(async |_call, _city, booking| Ok(drop(booking)));
/// assert!(!book.terms().needs_grant);
/// ```
#[must_use]
pub struct Action<A, O> {
    pub(crate) code: Arc<Code>,
    types: PhantomData<fn(A) -> O>,
}

pub(crate) fn takes_null<O: DeserializeOwned>() -> bool {
    O::deserialize(&serde_json::Value::Null).is_ok()
}

fn handler<A, O, F, Fut>(run: F) -> Handler
where
    A: DeserializeOwned + Send + 'static,
    O: Serialize,
    F: FnOnce(Call, A) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<O, ActionError>> + Send + 'static,
{
    Arc::new(move |call, args: Json| {
        let run = run.clone();
        Box::pin(async move {
            let args = args
                .decode_exact()
                .map_err(|error| ActionError::halt(format!("its arguments do not fit: {error}")));
            match args {
                Ok(args) => outcome(run(call, args).await),
                Err(ActionError(outcome)) => outcome,
            }
        })
    })
}

impl<A, O> Action<A, O>
where
    A: DeserializeOwned + Send + 'static,
    O: Serialize + DeserializeOwned + Send + 'static,
{
    /// An action of this name that runs `run`, on the host's own tokio runtime.
    pub fn new<F, Fut>(name: impl Into<String>, run: F) -> Self
    where
        F: FnOnce(Call, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<O, ActionError>> + Send + 'static,
    {
        let declared = Terms::new(name);
        let code = Code {
            terms: Arc::new(declared.clone()),
            declared,
            takes_null: takes_null::<O>(),
            approval: None,
            retry: None,
            handler: handler(run),
            undo: None,
            check: None,
            watch: None,
            cleanup: None,
            identity: None,
            descriptor_count: 1,
            has_output: size_of::<O>() != 0,
            is_external: false,
            takes_args: |args| args.decode_exact::<A>().map(drop),
            takes_output: |output| output.decode_exact::<O>().map(drop),
            times: Default::default(),
        };
        Self { code: Arc::new(code), types: PhantomData }
    }

    /// An action that has no code here, because the host [carries it out](crate::Task::begin) itself.
    pub fn external(name: impl Into<String>) -> Self {
        Self::new(name, async |_, _| Err(ActionError::halt("only the host carries this action out")))
            .with(|code| code.is_external = true)
    }

    /// Gives it a business identity, such as an order's number. Across all tasks of the store, an action of this name is
    /// applied once for each identity, until that is undone. Another step with it is rejected, or halts while the first is in doubt.
    pub fn identity<T: fmt::Display>(self, identify: impl Fn(A) -> T + Send + Sync + 'static) -> Self {
        self.try_identity(move |args| Ok(identify(args).to_string()))
    }

    /// As [`identity`](Self::identity), where working it out can fail. The step then halts.
    pub fn try_identity(
        self,
        identify: impl Fn(A) -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        self.with(|code| {
            code.identity =
                Some(Arc::new(move |args| identify(args.decode_exact().map_err(|error| error.to_string())?)))
        })
    }

    /// Gives it an undo, a `once` write that gets the step's arguments and output.
    pub fn undo<F, Fut>(self, undo: F) -> Self
    where
        F: FnOnce(Call, A, O) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), ActionError>> + Send + 'static,
    {
        self.undo_with(Action::new("undo", |call, step: Undo<A, O>| undo(call, step.args, step.output)))
    }

    /// Gives it a check, which asks the world whether the attempt with the call's key took effect, and
    /// if so gives the step's output. "No" counts only `settle` after the attempt ended, so `settle` must cover
    /// the longest that a request can be in flight, plus the lag of what the check reads. Where that has no bound, give
    /// `Duration::MAX`: "no" then opens a case.
    pub fn check<F, Fut>(self, settle: Duration, check: F) -> Self
    where
        F: FnOnce(Call, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<O>, ActionError>> + Send + 'static,
    {
        let find = |call, args| async move {
            Ok(check(call, args).await?.map_or(Finding::NotFound, Finding::Found))
        };
        self.check_with(settle, Action::new("check", find))
    }

    /// Gives it a watch, which reads the facts that its permission rests on. If they have changed
    /// before an attempt, a person is asked.
    pub fn watch<T, F, Fut>(self, watch: F) -> Self
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        F: FnOnce(Call, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<T, ActionError>> + Send + 'static,
    {
        self.watch_with(Action::new("watch", watch))
    }
}

impl<A, O> Action<A, O> {
    fn with(mut self, change: impl FnOnce(&mut Code)) -> Self {
        let code = Arc::make_mut(&mut self.code);
        change(code);
        (code.terms, code.times) = (Arc::new(code.work_out_terms()), Default::default());
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.code.name()
    }

    /// All that it declares, with the defaults filled in.
    pub fn terms(&self) -> Terms {
        Terms::clone(&self.code.terms)
    }

    /// Declares that it changes nothing.
    pub fn read(self) -> Self {
        self.with(|code| code.declared.effect = Effect::Read)
    }

    /// Declares that repeating it under the same key is safe for `key_ttl` after the first attempt.
    pub fn idempotent(self, key_ttl: Duration) -> Self {
        self.with(|code| {
            (code.declared.effect, code.declared.key_ttl_ms) = (Effect::Idempotent, millis(key_ttl))
        })
    }

    /// Demands or waives a grant.
    pub fn approval(self, approval: Approval) -> Self {
        self.with(|code| code.approval = Some(approval))
    }

    /// Limits one attempt, by default to a minute. Its future is then dropped, and its outcome is unknown.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|code| code.declared.timeout_ms = millis(timeout))
    }

    /// Keeps its future for this long past the timeout, for an action that watches [`Call::timeout`] and winds down itself.
    pub fn grace(self, grace: Duration) -> Self {
        self.with(|code| code.declared.grace_ms = millis(grace))
    }

    /// Sets how it is tried again where that is safe. The default is 5 attempts, with a second's first delay.
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|code| code.retry = Some(retry))
    }

    /// Declares the most file descriptors that one invocation holds, by default 1. Attempts queue, before they are
    /// logged, while the [`DescriptorBudget`](crate::DescriptorBudget) has fewer left. With 0 they never queue.
    pub fn descriptors(self, count: u32) -> Self {
        self.with(|code| code.descriptor_count = count)
    }

    /// Says whether its undo reads its output, so that a person who answers `applied` for an open task's call has to give that.
    pub fn needs_output(self, needed: bool) -> Self {
        self.with(|code| code.has_output = needed)
    }

    /// Names who does it, for traces and cases.
    pub fn agent(self, agent: impl Into<String>) -> Self {
        self.with(|code| code.declared.agent = Some(agent.into()))
    }

    /// Says where a person finds help with it.
    pub fn runbook(self, runbook: impl Into<String>) -> Self {
        self.with(|code| code.declared.runbook = Some(runbook.into()))
    }

    /// As [`undo`](Self::undo), with an action that has its own effect, check, timeout and retry.
    pub fn undo_with<T>(self, undo: Action<Undo<A, O>, T>) -> Self {
        // It is timed under this action's name, so it is not shared with another.
        self.with(|code| code.undo = Some(undo.with(|_| ()).code))
    }

    /// As [`check`](Self::check), with an action that has its own timeout and retry.
    pub fn check_with(self, settle: Duration, check: Action<A, Finding<O>>) -> Self {
        self.with(|code| code.check = Some((settle, check.code)))
    }

    /// As [`watch`](Self::watch), with an action that has its own timeout and retry.
    pub fn watch_with<T>(self, watch: Action<A, T>) -> Self {
        self.with(|code| code.watch = Some(watch.code))
    }

    /// Says how to end work that can outlive its attempt, such as a child process. It runs after a crash or
    /// any other unknown outcome, with the attempt's last [`Call::note`]. If it fails, "not found" never counts.
    pub fn cleanup<F, Fut>(self, cleanup: F) -> Self
    where
        F: FnOnce(Call, Option<Json>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), ActionError>> + Send + 'static,
    {
        self.with(|code| code.cleanup = Some(handler(cleanup)))
    }
}

impl<A, O> Clone for Action<A, O> {
    fn clone(&self) -> Self {
        Self { code: self.code.clone(), types: PhantomData }
    }
}

impl<A, O> fmt::Debug for Action<A, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Action").field(&self.terms()).finish()
    }
}
