//! Setting a runtime up.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use onceward_core::driver::Allowance;
use onceward_core::{Handover, HostContext, Json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::stored_state::{OpenOptions, StoredState};
use super::{Link, Runtime};
use crate::actors::{CaseListener, Loader, Shared, keep, start_thread};
use crate::clock::AnchoredClock;
use crate::control::{self, Client, Service};
use crate::descriptors::DescriptorPool;
use crate::flow::Program;
use crate::limit::Limiter;
use crate::store::{SledStore, Store, StoreError};
use crate::testing::{Intercepted, Interceptor, Outcome};
use crate::{Clock, Error, Flow, Limit, SecretKey};

/// For how long a store that is in use is tried.
const PATIENCE: Duration = Duration::from_secs(3);

/// The settings of a runtime that is yet to be opened.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    flows: Vec<Arc<Program>>,
    loader: Option<Loader>,
    context: HostContext,
    on_case: Option<CaseListener>,
    interceptor: Option<Interceptor>,
    seed: Option<u128>,
    secret_key: Option<SecretKey>,
    limits: HashMap<String, Limit>,
    max_active: usize,
    retention: Option<Duration>,
    clock: Option<Arc<dyn Clock>>,
    resume: bool,
    create: bool,
    socket: bool,
    own_thread: bool,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            flows: Vec::new(),
            loader: None,
            context: HostContext::new(),
            on_case: None,
            interceptor: None,
            seed: None,
            secret_key: None,
            limits: HashMap::default(),
            max_active: 10_000,
            retention: None,
            clock: None,
            resume: true,
            create: true,
            socket: false,
            own_thread: true,
        }
    }

    /// Gives the runtime a flow's code, so that it can start its tasks and take them up after a restart.
    pub fn flow<I, O>(mut self, flow: &Flow<I, O>) -> Self {
        self.flows.push(flow.program.clone());
        self
    }

    /// Says how to make a flow from the [`definition`](Flow::definition) pinned in a task's log.
    pub fn loader<I, O, E: fmt::Display>(
        mut self,
        load: impl Fn(&Json) -> Result<Flow<I, O>, E> + Send + Sync + 'static,
    ) -> Self {
        self.loader = Some(Arc::new(move |definition| {
            load(definition).map(|flow| flow.program).map_err(|error| error.to_string())
        }));
        self
    }

    /// Adds a value, such as the model, policy or account, to the host's context. It is stored with each
    /// task, and a task that finds it changed asks before its next write.
    pub fn context(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.context.insert(key.into(), value.into());
        self
    }

    /// Calls `listener` with each new case. A crash can come in between; [`Runtime::events`] misses none.
    pub fn on_case<F, Fut>(mut self, listener: F) -> Self
    where
        F: FnOnce(Handover) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.on_case = Some(Arc::new(move |case| Box::pin(listener.clone()(case))));
        self
    }

    /// Lets the `onceward` command, and any other process of the same user, work on the store while this
    /// runtime holds it, through a private socket in its folder.
    pub fn control_socket(mut self) -> Self {
        self.socket = true;
        self
    }

    /// Limits the attempts of the action of this name, in all flows.
    pub fn limit(mut self, action: impl Into<String>, limit: Limit) -> Self {
        self.limits.insert(action.into(), limit);
        self
    }

    /// Sets how many tasks may be working at once, by default 10,000. Further starts and timers wait for room. Tasks that only wait do not count.
    pub fn max_active(mut self, tasks: usize) -> Self {
        self.max_active = tasks.max(1);
        self
    }

    /// [Purges](Runtime::purge) tasks that ended more than `age` ago, four times in each such span and at least daily. By default all are kept.
    pub fn retention(mut self, age: Duration) -> Self {
        self.retention = Some(age);
        self
    }

    /// Sets the key for flows' [secret](Flow::secret) fields. Looking at a task needs none.
    pub fn secret_key(mut self, key: SecretKey) -> Self {
        self.secret_key = Some(key);
        self
    }

    /// Says whether opening makes a store where there is none, as it does by default.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Replaces the system's clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// Says whether opening takes up every task that has work or a timer, as it does by default.
    pub fn resume_on_open(mut self, resume: bool) -> Self {
        self.resume = resume;
        self
    }

    /// Runs the actors on the caller's `tokio::task::LocalSet`, which there must be, instead of a thread
    /// of their own. With paused time and a store in memory, that makes a test deterministic.
    pub fn on_local_set(mut self) -> Self {
        self.own_thread = false;
        self
    }

    /// For tests: has `intercept` stand between the runtime and each run of an action's code.
    pub fn intercept<Fut>(mut self, intercept: impl Fn(Intercepted) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Outcome> + Send + 'static,
    {
        self.interceptor = Some(Arc::new(move |call| Box::pin(intercept(call))));
        self
    }

    /// For tests: makes keys, case ids and jitter follow from this and each task's id. Two stores
    /// with one seed would send a service the same keys.
    pub fn seed(mut self, seed: u128) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Opens the store in a folder, making it if there is none, and starts the runtime.
    ///
    /// # Errors
    /// If the store is in use, damaged, full or from a newer version, or a flow is wrongly declared.
    pub async fn open(self, folder: impl AsRef<Path>) -> Result<Runtime, Error> {
        self.reach(folder.as_ref(), None).await
    }

    /// Opens the store in a folder or, if another process holds it and has a [`control_socket`](Self::control_socket),
    /// gives a handle to that one's runtime. Tasks then run there, with its code and its environment.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub async fn open_or_join(self, folder: impl AsRef<Path>) -> Result<Runtime, Error> {
        self.reach(folder.as_ref(), Some(true)).await
    }

    /// Holders come and go, so a store that is in use is tried for a little while.
    /// `joins` says, if a holder is to be joined, whether it has to stay for this process.
    pub(super) async fn reach(self, folder: &Path, joins: Option<bool>) -> Result<Runtime, Error> {
        if folder.to_string_lossy().contains("://") {
            return Err(StoreError::Unfit(
                "a store's folder cannot be a URL; the crate onceward-postgres opens postgres://".into(),
            )
            .into());
        }
        let (began, open) =
            (Instant::now(), if self.create { SledStore::open } else { SledStore::open_existing });
        loop {
            if let Some(client) =
                if let Some(keeps) = joins { Client::connect(folder, keeps).await? } else { None }
            {
                let (shared, _) = self.shared(Arc::new(client.clone()), true).await?;
                return Ok(Runtime::new(shared, Link::Remote(client)));
            }
            let path = folder.to_owned();
            match host()?.spawn_blocking(move || open(path)).await.map_err(cannot_start)? {
                Err(StoreError::InUse(_)) if began.elapsed() < PATIENCE => {}
                store => return self.serve(store?, folder).await,
            }
        }
    }

    async fn serve(self, store: SledStore, folder: &Path) -> Result<Runtime, Error> {
        let (socket, runtime) = (self.socket, self.open_store(store).await?);
        if socket {
            control::serve(folder, runtime.shared.clone())
                .map_err(|error| cannot_start(format!("its socket cannot be made: {error}")))?;
        }
        Ok(runtime)
    }

    async fn shared(
        mut self,
        store: Arc<dyn Store>,
        is_joining: bool,
    ) -> Result<(Arc<Shared>, Option<AnchoredClock>), Error> {
        let mut flows = HashMap::default();
        while let Some(flow) = self.flows.pop() {
            flow.flaw.clone().map_or(Ok(()), Err)?;
            self.flows.extend(flow.children.iter().cloned());
            if let Some(twin) =
                flows.insert(flow.name.clone(), flow.clone()).filter(|twin| !Arc::ptr_eq(twin, &flow))
            {
                return Err(Error::Flow(format!("two flows are called {}", twin.name)));
            }
        }
        let is_known = |action: &String| {
            self.loader.is_some() || flows.values().any(|flow| flow.actions.contains_key(action))
        };
        if let Some(unknown) = self.limits.keys().find(|action| !is_known(action)) {
            return Err(Error::Flow(format!("there is a limit for `{unknown}`, which no flow has")));
        }
        let needs_salt = self.loader.is_some() || flows.values().any(|flow| flow.needs_salt());
        let new_salt = needs_salt.then(|| self.seed.map_or_else(uuid::Uuid::new_v4, uuid::Uuid::from_u128));
        let state = StoredState::load(&store, OpenOptions { custom_clock: self.clock, is_joining, new_salt });
        let StoredState { clock, anchored_clock, brakes, restoration, salt } = match state.await {
            Ok(state) => state,
            Err(error) => {
                let _ = store.close().await;
                return Err(error);
            }
        };
        let shared = Shared {
            store,
            clock,
            clock_trusted_since: anchored_clock
                .as_ref()
                .map(AnchoredClock::get_trusted_since)
                .unwrap_or_default(),
            descriptors: DescriptorPool::new(),
            host: Arc::new(crate::actors::Host::new(host()?)),
            flows,
            loader: self.loader,
            context: self.context,
            on_case: self.on_case,
            interceptor: self.interceptor,
            seed: self.seed,
            secret_key: self.secret_key,
            resumes: self.resume,
            max_active: self.max_active,
            allowance: watch::Sender::new(Arc::new(Allowance {
                brakes,
                limited: self.limits.keys().cloned().collect(),
            })),
            limiters: self.limits.into_iter().map(|(action, limit)| (action, Limiter::new(limit))).collect(),
            restoration,
            salt,
            mail: std::sync::OnceLock::new(),
            roster: Default::default(),
            active: 0.into(),
            braking: Default::default(),
            key_locks: std::sync::OnceLock::new(),
            carrier: std::sync::OnceLock::new(),
            stored: std::sync::OnceLock::new(),
            service: watch::Sender::new(Service::Closed),
        };
        Ok((Arc::new(shared), anchored_clock))
    }

    /// Starts the runtime on any store.
    ///
    /// # Errors
    /// If the store cannot be read, or a flow is wrongly declared.
    pub async fn open_store(self, store: impl Store) -> Result<Runtime, Error> {
        let (own_thread, retention) = (self.own_thread, self.retention);
        let (shared, anchored_clock) = self.shared(Arc::new(store), false).await?;
        let (mail, inbox) = mpsc::unbounded_channel();
        shared.mail.get_or_init(|| mail.downgrade());
        let for_actors = shared.clone();
        let run = move || keep(for_actors, inbox, retention, anchored_clock, own_thread);
        if own_thread {
            start_thread(run).map_err(cannot_start)?;
        } else {
            tokio::task::spawn_local(run());
        }
        Ok(Runtime::new(shared, Link::Local(mail)))
    }
}

fn host() -> Result<Handle, Error> {
    Handle::try_current().map_err(cannot_start)
}

fn cannot_start(cause: impl ToString) -> Error {
    Error::Start(cause.to_string())
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("context", &self.context).finish_non_exhaustive()
    }
}
