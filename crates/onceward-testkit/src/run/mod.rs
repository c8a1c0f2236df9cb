//! One run of a test: its host, which may die and come back, and what can be done to it.

mod assertions;
mod commands;

use std::sync::Arc;
use std::time::Duration;

use onceward::store::MemoryStore;
use onceward::{Clock, Error, HostContext, Json, Report, Runtime, Task};
use serde::Serialize;
use tokio::task::LocalSet;

use crate::checks::Allowed;
use crate::faulty_store::FaultyStore;
use crate::intercept::Interceptor;
use crate::stage::{RESTART, Stage};
use crate::test::Code;
use crate::{Test, World, lock};

const TASK: &str = "test";
/// A task that has not come to rest in this much virtual time never will.
const FOR_EVER_MS: u64 = 100 * 365 * 86_400_000;

/// A task that has come to rest: it has ended, or needs someone. Each command runs it on until it rests again.
///
/// After each, the rules are checked against the ledger. A broken one, like a failed assertion, panics with the run's timeline.
pub struct Run<S> {
    /// Dropped first, since the actors that it holds are made for `tokio`.
    host: Option<(LocalSet, Runtime)>,
    tokio: tokio::runtime::Runtime,
    store: MemoryStore,
    code: Code,
    context: HostContext,
    world: World<S>,
    pub(crate) test: Test<S>,
    pub(crate) stage: Arc<Stage>,
    pub(crate) allowed: Allowed,
    /// Or why the task could not be started, or never came to rest.
    pub(crate) report: Result<Report, String>,
}

impl<S: Default + Serialize + Send + 'static> Run<S> {
    pub(crate) fn start(test: Test<S>) -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let tokio = tokio.unwrap_or_else(|error| panic!("no tokio runtime can be made: {error}"));
        let stage = tokio.block_on(async { Stage::new(test.script.clone()) });
        let world = World::new(S::default(), stage.clone());
        let (code, store, context, allowed) =
            ((test.build)(world.clone()), MemoryStore::default(), HostContext::new(), Allowed::default());
        let mut run = Self {
            host: None,
            tokio,
            store,
            code,
            context,
            world,
            test,
            stage,
            allowed,
            report: Err(String::new()),
        };
        let started = run.persist(async |run, runtime| {
            let task = (run.code.start)(runtime).id(TASK).autonomy(run.test.autonomy);
            run.test.grants.iter().cloned().fold(task, onceward::NewTask::grant).await.map(drop)
        });
        let given = lock(&run.stage.scene).first().map(|record| record.at).unwrap_or_default();
        run.allowed.grants.extend(run.test.grants.iter().map(|grant| (given, grant.clone())));
        match started {
            Ok(()) => run.settle(),
            Err(error) => run.report = Err(format!("the task cannot be started: {error}")),
        }
        run
    }

    fn boot(&self) -> Result<(LocalSet, Runtime), Error> {
        let (stage, world, life) = (self.stage.clone(), self.world.clone(), lock(&self.stage.scene).life);
        let observe =
            Arc::new(move || world.with(|state| Json::encode(state).unwrap_or_else(|_| Json::null())));
        let interceptor =
            Interceptor { stage: stage.clone(), life, observe, examples: self.test.examples.clone() };
        let builder = Runtime::builder()
            .on_local_set()
            .clock(stage.clock)
            .seed(0)
            .secret_key([0; 32].into())
            .intercept(move |call| interceptor.clone().intercept(call));
        let builder = self
            .context
            .iter()
            .fold((self.test.configure)((self.code.register)(builder)), |builder, (key, value)| {
                builder.context(key, value)
            });
        let actors = LocalSet::new();
        let runtime = actors.block_on(
            &self.tokio,
            builder.open_store(FaultyStore { inner: self.store.clone(), stage, life }),
        )?;
        Ok((actors, runtime))
    }

    /// Does `work` on the host, once. Gives nothing if the host dies first, or fails and is restarted.
    fn attempt<T>(
        &mut self,
        work: impl AsyncFnOnce(&Self, &Runtime) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let down_for = lock(&self.stage.scene).down_for.take();
        if let Some(down_for) = down_for {
            self.tokio.block_on(async {
                self.host = None;
                self.stage.tell(format!("the host is down for {down_for:?}"));
                self.stage.clock.sleep_until(self.stage.clock.now().plus(onceward::millis(down_for))).await;
            });
        }
        if self.host.is_none() {
            match self.boot() {
                Ok(host) => self.host = Some(host),
                Err(error) => return Some(Err(error)),
            }
        }
        let (actors, runtime) = self.host.as_ref()?;
        let result = actors.block_on(&self.tokio, async {
            tokio::select! {
                biased;
                () = self.stage.died.notified() => None,
                result = work(self, runtime) => Some(result),
                () = self.stage.clock.sleep_until(self.stage.clock.now().plus(FOR_EVER_MS)) => Some(Err(Error::Flow("the task never comes to rest".into()))),
            }
        });
        if matches!(result, Some(Err(Error::Store(_)))) {
            self.stage.kill(RESTART);
        }
        result.filter(|_| lock(&self.stage.scene).down_for.is_none())
    }

    /// Does `work` on the host, and again after each crash.
    fn persist<T>(&mut self, work: impl AsyncFn(&Self, &Runtime) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            if let Some(result) = self.attempt(&work) {
                return result;
            }
        }
    }

    /// Gives the task a command, as a person would: if the host dies meanwhile and the command was not stored, again.
    pub(crate) fn command(
        &mut self,
        command: impl AsyncFn(&Runtime, Task) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let stored = lock(&self.stage.scene).events();
        let result = loop {
            match self.attempt(async |_, runtime| command(runtime, runtime.task(TASK)?).await) {
                Some(result) => break result,
                None if lock(&self.stage.scene).events() > stored => break Ok(()),
                None => {}
            }
        };
        self.settle();
        result
    }

    pub(crate) fn settle(&mut self) {
        let report = self.persist(async |_, runtime| runtime.task(TASK)?.settled().await);
        self.report = report.map_err(|error| error.to_string());
    }

    /// The virtual clock can be read only inside its tokio runtime.
    pub(crate) fn in_time<T>(&self, work: impl FnOnce(&Stage) -> T) -> T {
        let _inside = self.tokio.enter();
        work(&self.stage)
    }

    pub(crate) fn now(&self) -> onceward::Timestamp {
        self.in_time(|stage| stage.clock.now())
    }

    /// Lets time pass with the host up.
    pub(crate) fn wait_until(&mut self, until: onceward::Timestamp) {
        let _ = self.persist(async |run, _| {
            run.stage.clock.sleep_until(until).await;
            Ok(())
        });
        self.settle();
    }

    fn restart_after(&mut self, down_for: Duration) {
        self.stage.kill(down_for);
        // A task that only waits is not taken up by a start of the host, so it is looked at as a person would.
        let _ = self.command(async |_, task| task.resume().await);
    }
}

impl<S> Drop for Run<S> {
    fn drop(&mut self) {
        let _inside = self.tokio.enter();
        self.host = None;
    }
}

impl<S> std::fmt::Debug for Run<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.stage.timeline())
    }
}
