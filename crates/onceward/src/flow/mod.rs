//! Flows: async code that calls actions through a context.

mod child;
mod context;
mod declared;
mod error;
mod line;
mod parallel;
mod program;
mod step;
mod subflow;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use onceward_core::{Autonomy, HostContext, Json, Planned, check_name, millis};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::context::Context;
pub use self::declared::Actions;
use self::declared::Part;
pub use self::error::FlowError;
pub(crate) use self::line::{AnswerTo, Line, Said, panic_message};
pub(crate) use self::program::Program;
use self::program::{Body, InputCheck};
pub use self::step::Step;
pub use self::subflow::Subflow;
use crate::{Action, Error};

/// Async code that takes an input `I`, calls actions through a [`Context`], and gives an output `O`.
///
/// After a restart the code runs again from its start, and finished steps return their recorded
/// results. So it must ask for the same steps again, and take time, ids and all else that could
/// differ from its context.
#[must_use]
pub struct Flow<I, O> {
    pub(crate) program: Arc<Program>,
    types: PhantomData<fn(I) -> O>,
}

impl<I: DeserializeOwned + Send + 'static, O: Serialize> Flow<I, O> {
    /// A flow of this name. `body` gets a context, the `actions` and the task's input.
    pub fn new<A, F, Fut>(name: impl Into<String>, actions: A, body: F) -> Self
    where
        A: Actions,
        F: FnOnce(Context, A, I) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<O, FlowError>> + Send + 'static,
    {
        let name = name.into();
        let (mut by_name, mut flaw) = (BTreeMap::new(), check_name(&name).err().map(Error::from));
        let mut children = Vec::new();
        actions.each(&mut |part| {
            let code = match part {
                Part::Action(code) => code,
                Part::Child(child) => return children.push(child.clone()),
            };
            let twin =
                by_name.insert(code.name().to_owned(), code.clone()).filter(|twin| !Arc::ptr_eq(twin, code));
            let twice =
                twin.map(|_| Error::Flow(format!("the flow {name} has two actions called {}", code.name())));
            flaw = flaw.take().or(check_name(code.name()).err().map(Error::from)).or(twice);
        });
        let body: Body = Arc::new(move |cx, input| {
            let (body, actions) = (body.clone(), actions.clone());
            Box::pin(async move {
                let input = match input.decode_exact() {
                    Ok(input) => input,
                    Err(error) => {
                        return cx.mismatch(format!("its input no longer fits: {error}"), None).await;
                    }
                };
                let output = body(cx, actions, input).await?;
                Json::encode(&output)
                    .map_err(|error| FlowError::halt(format!("its output cannot be kept: {error}")))
            })
        });
        let program = Program {
            name,
            body,
            actions: by_name,
            children,
            is_open: false,
            takes_any_action: false,
            secrets: Vec::new(),
            decide_within_ms: None,
            on_case: None,
            plan: Vec::new(),
            autonomy: Autonomy::default(),
            resume_within_ms: 3_600_000,
            definition: None,
            check_input: None,
            read_context: None,
            flaw,
        };
        Self { program: Arc::new(program), types: PhantomData }
    }

    /// As [`open`](Flow::open), where the type has to be that of other flows, as for a [loader](crate::Builder::loader).
    pub fn open_with_output(name: impl Into<String>, tools: impl Actions) -> Self {
        Self::new(name, tools, async |_, _, _| Err(FlowError::halt("an open task runs no flow")))
            .with(|program| program.is_open = true)
    }

    /// Refuses to start a task whose input `check` finds fault with.
    pub fn check_input(self, check: impl Fn(&I) -> Result<(), String> + Send + Sync + 'static) -> Self {
        let check = move |input: &Json| check(&input.decode_exact().map_err(|error| error.to_string())?);
        self.with(|program| program.check_input = Some(Arc::new(check)))
    }
}

impl<I: DeserializeOwned + Send + 'static> Flow<I, ()> {
    /// The tools of open tasks, which have no code of their own: their host, or a model, [proposes](crate::Task::call) each call.
    pub fn open(name: impl Into<String>, tools: impl Actions) -> Self {
        Self::open_with_output(name, tools)
    }
}

impl<I, O> Flow<I, O> {
    /// The same flow, with other types for its callers. An input is still validated against the type that the
    /// flow's code takes. With [`Json`], an input keeps its exact text.
    pub fn cast<NewI, NewO>(&self) -> Flow<NewI, NewO> {
        Flow { program: self.program.clone(), types: PhantomData }
    }

    fn with(mut self, change: impl FnOnce(&mut Program)) -> Self {
        change(Arc::make_mut(&mut self.program));
        self
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.program.name
    }

    /// The names of its actions.
    pub fn actions(&self) -> impl Iterator<Item = &str> {
        self.program.actions.keys().map(String::as_str)
    }

    /// The same flow for callers who have only JSON. An input that does not fit its type is refused.
    pub fn untyped(&self) -> Flow<Json, Json>
    where
        I: DeserializeOwned + 'static,
    {
        let own = self.program.check_input.clone();
        let fits: InputCheck =
            Arc::new(|input| input.decode_exact::<I>().map(drop).map_err(|error| error.to_string()));
        Flow { program: self.program.clone(), types: PhantomData }
            .with(|program| program.check_input = own.or((!program.is_open).then_some(fits)))
    }

    /// Whether its tasks are [open](Flow::open) ones.
    pub fn is_open(&self) -> bool {
        self.program.is_open
    }

    /// Lets its open tasks [begin](crate::Task::begin) actions that it does not name. Each is a `once` write that needs a grant.
    pub fn any_action(self) -> Self {
        self.with(|program| program.takes_any_action = true)
    }

    /// Declares the calls that it expects to make, so that reports can list those that have not run.
    /// A step in a sub-flow is written `subflow/step`.
    pub fn plan<'a>(self, steps: impl IntoIterator<Item = &'a str>) -> Self {
        let is_read = |path: &str| {
            let action = path.rsplit('/').next().and_then(|name| self.program.actions.get(name));
            action.is_some_and(|action| !action.declared.is_write())
        };
        let plan = steps
            .into_iter()
            .map(|path| Planned { path: path.into(), write: !is_read(path), unless: Vec::new() })
            .collect();
        self.plan_exactly(plan)
    }

    /// Declares a plan with steps that may be passed over. Each call names its place with [`Step::planned`].
    pub fn plan_exactly(self, plan: Vec<Planned>) -> Self {
        self.with(|program| program.plan = plan)
    }

    /// Sets how long a task may lie idle, unplanned, and still write unasked. The default is an hour.
    pub fn resume_within(self, limit: Duration) -> Self {
        self.with(|program| program.resume_within_ms = millis(limit))
    }

    /// Denies an `approval`, `pause` or `resume` case that nobody has answered in this time. By default they wait.
    pub fn decide_within(self, limit: Duration) -> Self {
        self.with(|program| program.decide_within_ms = Some(millis(limit)))
    }

    /// Marks the fields of this name as secret, in every input, argument and output of its tasks. They are encrypted
    /// in the store, and masked in reports, cases, events and exports, as is any copy of a value of 4 or more bytes.
    /// The runtime needs a [`secret_key`](crate::Builder::secret_key).
    pub fn secret(self, field: impl Into<String>) -> Self {
        self.with(|program| program.secrets.push(field.into()))
    }

    /// Sets the most that its tasks may do unasked.
    pub fn autonomy(self, autonomy: Autonomy) -> Self {
        self.with(|program| program.autonomy = autonomy)
    }

    /// Gives it an action that tells someone of each new case. Its arguments are the [`Handover`](crate::Handover)
    /// as JSON; take [`Json`] if a case can hold a number that `serde_json::Value` cannot. It is logged and retried like any other, needs no grant, and its failure holds up nothing.
    pub fn on_case<A, T>(self, action: Action<A, T>) -> Self {
        self.with(|program| program.on_case = Some(action.code))
    }

    /// Adds values of its own to the host's context. `read` is called, and must be quick, whenever a task
    /// is started or taken up; if it fails, that is refused before anything runs. Of a value whose key starts with `secret.`,
    /// only a digest is kept, with a salt that the store has and no log does.
    pub fn context(self, read: impl Fn() -> Result<HostContext, String> + Send + Sync + 'static) -> Self {
        self.with(|program| program.read_context = Some(Arc::new(read)))
    }

    /// Pins its source in each task's log. The runtime's [`loader`](crate::Builder::loader) makes the flow again from it.
    pub fn definition(self, definition: impl Into<Json>) -> Self {
        self.with(|program| program.definition = Some(definition.into()))
    }
}

impl<I, O> Clone for Flow<I, O> {
    fn clone(&self) -> Self {
        Self { program: self.program.clone(), types: PhantomData }
    }
}

impl<I, O> fmt::Debug for Flow<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flow").field(&self.program.name).finish()
    }
}
