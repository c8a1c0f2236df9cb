//! Describing a test.

use std::fmt;
use std::sync::Arc;

use onceward::{Autonomy, Builder, Flow, Grant, Json, NewTask, Runtime};
use serde::Serialize;
use serde_json::Value;

use crate::fault::Schedule;
use crate::intercept::Examples;
use crate::{At, Explorer, Fault, Run, World};

type Invariant<S> = Arc<dyn Fn(&Run<S>) -> bool + Send + Sync>;
type Configure = Arc<dyn Fn(Builder) -> Builder + Send + Sync>;

/// A flow with its input, and with its types erased.
pub(crate) struct Code {
    pub register: Box<dyn Fn(Builder) -> Builder>,
    pub start: Box<dyn Fn(&Runtime) -> NewTask>,
}

/// One task of a flow, on a fake world of state `S`. It can be run any number of times.
#[must_use]
pub struct Test<S = ()> {
    pub(crate) build: Arc<dyn Fn(World<S>) -> Code + Send + Sync>,
    pub(crate) configure: Configure,
    pub(crate) grants: Vec<Grant>,
    pub(crate) autonomy: Autonomy,
    pub(crate) signals: Vec<(String, Json)>,
    pub(crate) examples: Option<Examples>,
    pub(crate) invariants: Vec<(String, Invariant<S>)>,
    pub(crate) script: Schedule,
}

impl<S: Default + Serialize + Send + 'static> Test<S> {
    /// A test of the flow that `build` makes on a world, with this input. Its actions should touch
    /// nothing but that world, and wait only on tokio's timers.
    pub fn new<I, O>(input: I, build: impl Fn(World<S>) -> Flow<I, O> + Send + Sync + 'static) -> Self
    where
        I: Serialize + Clone + Send + Sync + 'static,
        O: 'static,
    {
        let build = move |world| {
            let (flow, input) = (build(world), input.clone());
            let registered = flow.clone();
            let register = move |builder: Builder| {
                let loaded = registered.clone();
                builder.flow(&registered).loader(move |_| Ok::<_, String>(loaded.clone()))
            };
            Code {
                register: Box::new(register),
                start: Box::new(move |runtime| runtime.start(&flow, input.clone())),
            }
        };
        Self {
            build: Arc::new(build),
            configure: Arc::new(|builder| builder),
            grants: Vec::new(),
            autonomy: Autonomy::default(),
            signals: Vec::new(),
            examples: None,
            invariants: Vec::new(),
            script: Vec::new(),
        }
    }

    /// Starts the task with a grant.
    pub fn grant(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    /// Starts the task with this autonomy.
    pub fn autonomy(mut self, autonomy: Autonomy) -> Self {
        self.autonomy = autonomy;
        self
    }

    /// Sets the runtime up further, each time that the host starts.
    pub fn host(mut self, configure: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Self {
        self.configure = Arc::new(configure);
        self
    }

    /// Has [`play`](Self::play) send this signal whenever the task waits for it.
    pub fn signal(mut self, name: &str, data: impl Into<Json>) -> Self {
        self.signals.push((name.into(), data.into()));
        self
    }

    /// Runs none of the actions' code. A call gives one of the `examples` for its action's name, a
    /// check answers from the ledger, and an idempotent action keeps its promise.
    pub fn simulate(mut self, examples: impl Fn(&str) -> Vec<Value> + Send + Sync + 'static) -> Self {
        self.examples = Some(Arc::new(examples));
        self
    }

    /// Adds something that must hold wherever a run comes to rest.
    pub fn invariant(mut self, name: &str, holds: impl Fn(&Run<S>) -> bool + Send + Sync + 'static) -> Self {
        self.invariants.push((name.into(), Arc::new(holds)));
        self
    }

    /// Scripts a fault.
    pub fn inject(mut self, at: At, fault: Fault) -> Self {
        self.script.push((at, fault));
        self
    }

    /// Runs the task until it ends or needs someone.
    ///
    /// # Panics
    /// With the run's timeline, if the task cannot be started or a rule breaks. Also inside an async test: use `#[test]`.
    #[track_caller]
    pub fn run(&self) -> Run<S> {
        let run = Run::start(self.clone());
        run.assert_sound();
        run
    }

    /// Runs the task to its end, with a person who approves, tells the truth about unknown outcomes, and leaves failures as they are.
    ///
    /// # Panics
    /// As [`run`](Self::run), and if a scripted fault never strikes.
    #[track_caller]
    pub fn play(&self) -> Run<S> {
        let run = Run::start(self.clone()).played();
        run.assert_sound().assert_all_struck();
        run
    }

    /// Plays the task, and gives its report without judging it.
    ///
    /// # Errors
    /// If the task cannot be started, or never comes to rest.
    pub fn try_play(&self) -> Result<onceward::Report, String> {
        Run::start(self.clone()).played().report.clone()
    }

    /// Begins exploring every failure of the task.
    pub fn explore(&self) -> Explorer<'_, S> {
        Explorer::new(self)
    }
}

impl<S> Clone for Test<S> {
    fn clone(&self) -> Self {
        Self {
            build: self.build.clone(),
            configure: self.configure.clone(),
            grants: self.grants.clone(),
            autonomy: self.autonomy,
            signals: self.signals.clone(),
            examples: self.examples.clone(),
            invariants: self.invariants.clone(),
            script: self.script.clone(),
        }
    }
}

impl<S> fmt::Debug for Test<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Test")
            .field("grants", &self.grants)
            .field("script", &self.script)
            .finish_non_exhaustive()
    }
}
