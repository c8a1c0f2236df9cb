//! The task actor: replays a log into a driver, feeds it, and alone appends to that log.

mod commit;
mod flow_run;
mod letterbox;
mod linger;
mod orders;
mod queue;
mod requests;
mod secrets;
mod shared_keys;
mod waiters;

use std::sync::Arc;

use actix::dev::channel::AddressReceiver;
use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use onceward_core::driver::{Driver, EarlierHost, Input, Order, Pace, Purpose};
use onceward_core::{Event, Record, Task, TaskId, Timestamp};
use tokio::runtime::Handle;

pub(crate) use self::commit::case_key;
use self::commit::{Journal, Then};
use self::flow_run::FlowRun;
use self::letterbox::Delivery;
pub(super) use self::letterbox::{Letter, Letterbox};
pub(super) use self::linger::Lingerers;
use self::orders::Holdings;
use self::waiters::Waiters;
use super::supervisor::{Change, Drain, Status, Supervisor};
use super::threads::MAX_THREADS;
use super::{Client, Host, Obituary, Shared, UserCode, invoke, notices};
use crate::Error;
use crate::flow::Program;
use crate::journal::{Packer, Reading};
use crate::store::{Epoch, Store, StoreError};

/// An actor stays for a timer that is this near, and for this long after a request if replaying its log would take a while.
const STAY_MS: u64 = 2000;
const LONG_LOG: u64 = 256;
/// A model thinks between two calls, so an open task stays this much longer for each event, up to a limit.
const OPEN_STAY_MS: u64 = 50;
const MAX_STAY_MS: u64 = 600_000;

/// A result for the driver, or just the news that time has passed.
pub(super) struct News(pub Option<Input>);
/// The host's brakes have changed.
#[derive(Clone, Copy)]
pub(super) struct BrakesChanged;
/// The supervisor has let go of the actor, and need not hear of its end.
pub(super) struct Retire;
notices!(News, BrakesChanged, Retire);

/// What the supervisor tells an actor that it starts.
pub(super) struct Post {
    pub task: TaskId,
    pub number: u64,
    pub supervisor: Arc<Addr<Supervisor>>,
    pub timers: Handle,
}

pub(super) struct TaskActor {
    shared: Arc<Shared>,
    host: Arc<Host>,
    id: TaskId,
    number: u64,
    supervisor: Arc<Addr<Supervisor>>,
    timers: Handle,
    /// Or why there is none: the task does not exist yet, or cannot be used.
    driver: Result<Box<Driver>, Error>,
    /// The other host that has the task, to which its requests go.
    owner: Option<Epoch>,
    /// For a task with secrets: the task as it may be shown.
    masked: Option<Box<Task>>,
    program: Option<Arc<Program>>,
    /// The most file descriptors that a step of `program` holds.
    descriptor_count: u32,
    span: tracing::Span,
    letterbox: Arc<Letterbox>,
    client: Option<Arc<Client>>,
    journal: Journal,
    flow: FlowRun,
    holdings: Holdings,
    user_code: UserCode,
    waiters: Waiters,
    requests: u64,
    asked_at: Timestamp,
    /// Whether it has a timer for the end of its stay.
    is_staying: bool,
    /// The wake-ups that it has ordered, and that may be still to come.
    wakes: Vec<Timestamp>,
    obituary: Obituary,
}

/// The task's log, or else the other host that owns it.
async fn claim_and_load(
    store: Arc<dyn Store>,
    task: TaskId,
) -> Result<(Option<Epoch>, Vec<Record>), StoreError> {
    while let Some(sharing) = store.sharing() {
        match sharing.claim(&task).await {
            Ok(None) => break,
            Err(StoreError::Deposed) => {}
            owner => return Ok((owner?, Vec::new())),
        }
    }
    Ok((None, store.load(&task).await?))
}

impl Actor for TaskActor {
    type Context = Context<Self>;
}

impl TaskActor {
    /// Starts the actor. It takes no message until it has replayed the task's log, unless the task is known to have none.
    pub fn spawn(
        shared: Arc<Shared>,
        host: Arc<Host>,
        Post { task: id, number, supervisor, timers }: Post,
        replay: Option<EarlierHost>,
        inbox: AddressReceiver<Self>,
    ) {
        let (to, notice) = (supervisor.clone(), Status(id.clone(), number, Change::Died));
        let actor = Self {
            driver: Err(Error::NoSuchTask(id.clone())),
            journal: Journal::new(Packer::new(shared.secret_key.clone())),
            shared,
            host,
            id,
            number,
            supervisor,
            timers,
            owner: None,
            masked: None,
            program: None,
            descriptor_count: 0,
            span: tracing::Span::none(),
            letterbox: Arc::default(),
            client: None,
            flow: FlowRun::default(),
            holdings: Holdings::default(),
            user_code: UserCode::default(),
            waiters: Waiters::default(),
            requests: 0,
            asked_at: Timestamp::default(),
            is_staying: false,
            wakes: Vec::new(),
            obituary: Obituary::new(move || to.do_send(notice)),
        };
        let mut ctx = Context::with_receiver(inbox);
        ctx.spawn(Delivery);
        if let Some(earlier) = replay {
            let loading = claim_and_load(actor.shared.store.clone(), actor.id.clone()).into_actor(&actor);
            // With a shared store, whoever made an attempt may only have lost its lease.
            let earlier =
                if actor.shared.store.sharing().is_some() { EarlierHost::MayBeAlive } else { earlier };
            ctx.wait(loading.map(move |loaded, actor, _| {
                let replayed = loaded.map_err(Error::from).and_then(|(owner, log)| {
                    actor.owner = owner;
                    actor.replay(log, earlier)
                });
                replayed.unwrap_or_else(|error| actor.driver = Err(error));
            }));
        }
        ctx.run(actor);
    }

    fn replay(&mut self, log: Vec<Record>, earlier: EarlierHost) -> Result<(), Error> {
        let declares_secrets = |record: &Record| match &record.event {
            Event::TaskStarted(start) => !start.secrets.is_empty(),
            event => matches!(event, Event::SecretsDeclared { .. }),
        };
        if log.iter().any(declares_secrets) {
            self.masked = Packer::default().fold(log.clone(), Reading::Masked)?.map(Box::new);
        }
        if let Some(task) = self.journal.packer.fold(log, Reading::Unsealed)? {
            let mut driver = Box::new(Driver::resume(task, earlier));
            driver.set_digest_key(self.shared.salt);
            // Another host's clock may have written the log.
            let is_shared = self.shared.store.sharing().is_some();
            driver.trust_clock_since(if is_shared {
                self.shared.clock.now()
            } else {
                self.shared.clock_trusted_since
            });
            self.driver = Ok(driver);
        }
        Ok(())
    }

    fn status(&self, change: Change) {
        self.supervisor.do_send(Status(self.id.clone(), self.number, change));
    }

    /// Lets the driver move, and sees to what it has decided.
    fn advance(&mut self, now: Timestamp, ctx: &mut Context<Self>) {
        self.allow_unqueued_attempts();
        self.advance_driver(now, ctx);
    }

    /// Tells the driver for how many attempts there are descriptors. Any input can lead to an attempt.
    fn allow_unqueued_attempts(&mut self) {
        // Actors on other threads see the same free descriptors, so each counts on only its thread's part.
        let free_slots = self.shared.descriptors.count_free_slots(self.descriptor_count);
        self.driver.iter_mut().for_each(|driver| driver.allow_unqueued_attempts(free_slots / MAX_THREADS));
    }

    fn advance_driver(&mut self, now: Timestamp, ctx: &mut Context<Self>) {
        let Ok(driver) = &mut self.driver else { return self.retire_if_idle(ctx) };
        let moved = driver.advance(now).map_err(Error::from).and_then(|batch| {
            self.journal.add(batch.records, &mut self.masked)?;
            for order in batch.orders {
                let permit = match (&order, &self.program) {
                    (Order::Invoke(_, call), Some(program))
                        if call.purpose == Purpose::Attempt && !call.is_admitted =>
                    {
                        self.shared.descriptors.try_acquire(invoke::count_descriptors(program, call))
                    }
                    _ => None,
                };
                self.journal.then(Then::Order(order, permit));
            }
            Ok(self.flow.take_cues(batch.cues, &self.host))
        });
        match moved {
            Ok(Some(run)) => self.run_flow(run),
            Ok(None) => {}
            Err(error) => return self.fail(error, ctx),
        }
        self.answer_waiters();
        self.commit(ctx);
    }

    /// A task that waits holds no actor: a timer, a command or a child brings it back.
    fn retire_if_idle(&mut self, ctx: &mut Context<Self>) {
        if !self.journal.is_idle() || !self.waiters.is_empty() {
            return;
        }
        if let Some(driver) = self.driver.as_ref().ok().filter(|driver| driver.pace() != Pace::Recording) {
            let (now, task) = (self.shared.clock.now(), driver.task());
            if !driver.is_at_rest()
                || driver.waits_for_brakes()
                || (self.shared.store.sharing().is_some() && driver.is_timing_attempt())
                || driver.next_timer().is_some_and(|next| next < now.plus(STAY_MS))
            {
                return;
            }
            let is_costly = !task.is_finished() && (task.start().open || task.seq() > LONG_LOG);
            let longer = if task.start().open { task.seq() * OPEN_STAY_MS } else { 0 };
            let until = self.asked_at.plus(longer.clamp(STAY_MS, MAX_STAY_MS));
            if is_costly && now < until {
                return self.stay(until, ctx);
            }
        }
        let has_no_timer = self.driver.as_ref().is_ok_and(|driver| driver.next_timer().is_none());
        let needless_wakes = if has_no_timer { self.wakes.clone() } else { Vec::new() };
        self.status(Change::Idle { requests: self.requests, needless_wakes });
    }

    /// The timer is the actor's own, so that it does not bring back a task that has ended meanwhile.
    fn stay(&mut self, until: Timestamp, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_staying, true) {
            ctx.spawn(self.shared.clock.sleep_until(until).into_actor(self).map(|(), actor, ctx| {
                actor.is_staying = false;
                actor.handle(News(None), ctx);
            }));
        }
    }
}

impl Handler<News> for TaskActor {
    type Result = ();

    fn handle(&mut self, News(input): News, ctx: &mut Context<Self>) {
        let now = self.shared.clock.now();
        self.allow_unqueued_attempts();
        if let (Ok(driver), Some(input)) = (&mut self.driver, input) {
            driver.input(now, input);
        }
        self.advance_driver(now, ctx);
    }
}

impl Handler<Retire> for TaskActor {
    type Result = ();

    fn handle(&mut self, _: Retire, ctx: &mut Context<Self>) {
        self.obituary.0 = None;
        ctx.stop();
    }
}

impl Handler<BrakesChanged> for TaskActor {
    type Result = ();

    fn handle(&mut self, _: BrakesChanged, ctx: &mut Context<Self>) {
        self.driver.iter_mut().for_each(|driver| driver.allow(self.shared.allowance.borrow().clone()));
        self.advance(self.shared.clock.now(), ctx);
    }
}

impl Handler<Drain> for TaskActor {
    type Result = ();

    fn handle(&mut self, Drain(busy): Drain, ctx: &mut Context<Self>) {
        let Ok(driver) = &mut self.driver else { return };
        if driver.pace() == Pace::Driving {
            driver.set_pace(Pace::Draining);
        }
        self.waiters.drain = Some(busy);
        self.advance(self.shared.clock.now(), ctx);
    }
}
