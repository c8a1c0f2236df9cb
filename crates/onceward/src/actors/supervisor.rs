//! The supervisor: routes each failure to a helper, and replaces any actor that dies.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use actix::dev::channel::channel;
use actix::{Actor, Addr, AsyncContext, Context, Handler};
use foldhash::HashMap;
use onceward_core::driver::{EarlierHost, Input, Ticket};
use onceward_core::ladder::{self, Failure, Route};
use onceward_core::{StepPath, TaskId, Timestamp};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::compensation::{CompensationActor, CompensationWork, ForCompensation};
use super::escalation::{EscalationActor, EscalationWork, ForEscalation};
use super::retry::{ForRetry, RetryActor};
use super::task::{BrakesChanged, News, Post, Retire, TaskActor};
use super::threads::Threads;
use super::{Client, End, Obituary, Part, Request, Shared, When, notices};
use crate::{Error, lock};

/// A task whose actor dies this often, each time within `DEATH_WINDOW_MS` of the last, is left alone.
const MAX_DEATHS: u32 = 5;
const DEATH_WINDOW_MS: u64 = 10_000;

/// What has to be known of tasks even if the supervisor dies.
pub(crate) type Roster = HashMap<TaskId, Standing>;

#[derive(Default)]
pub(crate) struct Standing {
    /// Set by its actor, before that has stored or started anything.
    pub driven: bool,
    /// How often its actor has died, and when last.
    deaths: Option<(u32, Timestamp)>,
    /// Why it is no longer driven.
    error: Option<Error>,
}

pub(super) struct Visit(pub TaskId, pub Request);
/// Start nothing more. Each task keeps a sender until it has no call in flight.
pub(super) struct Drain(pub mpsc::Sender<()>);
/// A failure with its flow context.
pub(super) struct Failed(pub Arc<Client>, pub Ticket, pub Box<Failure>);

/// What a task actor, known by its number, says of itself.
pub(super) struct Status(pub TaskId, pub u64, pub Change);

pub(super) enum Change {
    /// It has nothing to do, having taken this many requests. Each wake-up that is not called off costs a replay.
    Idle {
        requests: u64,
        needless_wakes: Vec<Timestamp>,
    },
    /// It cannot go on, and a new actor could not either.
    Failed(Error),
    Died,
}

struct HelperDied(Part);
notices!(Visit, Drain, Failed, Status, HelperDied, Part);

struct Resident {
    actor: Addr<TaskActor>,
    number: u64,
    requests: u64,
}

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    threads: Rc<RefCell<Threads>>,
    /// Its own. An address is costly to clone.
    address: Arc<Addr<Self>>,
    residents: HashMap<TaskId, Resident>,
    /// Starts and wake-ups that wait for room among the active tasks.
    backlog: VecDeque<(TaskId, Request)>,
    spawned: u64,
    draining: bool,
    retry: Addr<RetryActor>,
    compensation: Addr<CompensationActor>,
    escalation: Addr<EscalationActor>,
    _obituary: Obituary,
}

fn helper_obituary(ctx: &Context<Supervisor>, part: Part) -> Obituary {
    let supervisor = ctx.address();
    Obituary::new(move || supervisor.do_send(HelperDied(part)))
}

fn start_retry(shared: &Arc<Shared>, ctx: &Context<Supervisor>) -> Addr<RetryActor> {
    RetryActor::new(shared.clone(), ctx.address(), helper_obituary(ctx, Part::Retry)).start()
}

fn start_compensation(ctx: &Context<Supervisor>) -> Addr<CompensationActor> {
    CompensationActor { _obituary: helper_obituary(ctx, Part::Compensation) }.start()
}

fn start_escalation(shared: &Arc<Shared>, ctx: &Context<Supervisor>) -> Addr<EscalationActor> {
    EscalationActor::new(shared.clone(), helper_obituary(ctx, Part::Escalation)).start()
}

impl Supervisor {
    pub fn new(
        shared: Arc<Shared>,
        threads: Rc<RefCell<Threads>>,
        obituary: Obituary,
        ctx: &Context<Self>,
    ) -> Self {
        let mut supervisor = Self {
            retry: start_retry(&shared, ctx),
            compensation: start_compensation(ctx),
            escalation: start_escalation(&shared, ctx),
            shared,
            threads,
            address: Arc::new(ctx.address()),
            residents: HashMap::default(),
            backlog: VecDeque::new(),
            spawned: 0,
            draining: false,
            _obituary: obituary,
        };
        // The tasks of a supervisor that died have gone with it.
        let orphans: Vec<TaskId> = lock(&supervisor.shared.roster).keys().cloned().collect();
        orphans.into_iter().for_each(|task| supervisor.rebuild(task));
        supervisor.count_tasks();
        supervisor
    }

    fn visit(&mut self, task: TaskId, request: Request) {
        if let Some(resident) = self.residents.get_mut(&task) {
            resident.requests += 1;
            return resident.actor.do_send(request);
        }
        let mut roster = lock(&self.shared.roster);
        let standing = roster.get_mut(&task);
        if let Request::Look { when: when @ (When::Now | When::Settled), reply } = request {
            let error =
                standing.and_then(|standing| standing.error.clone()).filter(|_| when == When::Settled);
            return drop(reply.send(error.map_or(Ok(None), Err)));
        }
        if self.draining {
            return request.refuse(&task, Error::Closed);
        }
        // People's commands, children and rebuilds do not wait: the active tasks may be waiting for them.
        let may_wait = matches!(request, Request::Begin { .. } | Request::Wake) && standing.is_none();
        if may_wait && self.residents.len() >= self.shared.max_active {
            return self.backlog.push_back((task, request));
        }
        // An actor that did not retire may have left calls running, which an abort cannot always end.
        let earlier = if standing.is_some() { EarlierHost::MayBeAlive } else { EarlierHost::Gone };
        if let Some(standing) = standing {
            standing.error = None;
        }
        self.spawned += 1;
        let is_new = matches!(&request, Request::Begin { begin, .. } if !begin.outset.named);
        drop(roster);
        let (mailbox, inbox) = channel(0);
        let (actor, shared, replay) = (Addr::new(mailbox), self.shared.clone(), (!is_new).then_some(earlier));
        let post = Post {
            task: task.clone(),
            number: self.spawned,
            supervisor: self.address.clone(),
            timers: Handle::current(),
        };
        let birth = move |host| TaskActor::spawn(shared, host, post, replay, inbox);
        self.threads.borrow_mut().place(self.residents.len(), birth);
        actor.do_send(request);
        self.residents.insert(task, Resident { actor, number: self.spawned, requests: 1 });
    }

    fn count_tasks(&self) {
        self.shared.active.store(self.residents.len() + self.backlog.len(), Ordering::Relaxed);
        crate::telemetry::count_tasks(self.residents.len(), self.backlog.len());
    }

    fn let_go(&mut self, task: &TaskId) {
        self.residents.remove(task);
        self.shared.store.sharing().inspect(|sharing| sharing.release(task));
    }

    /// Has a task whose actor died replayed into a new one, if it was being driven.
    fn rebuild(&mut self, task: TaskId) {
        let now = self.shared.clock.now();
        let mut roster = lock(&self.shared.roster);
        let Some(standing) = roster.get_mut(&task).filter(|standing| standing.driven && !self.draining)
        else {
            return;
        };
        let recent = standing.deaths.filter(|&(_, last)| now.ms_since(last) < DEATH_WINDOW_MS);
        let deaths = recent.map_or(1, |(deaths, _)| deaths + 1);
        standing.deaths = Some((deaths, now));
        tracing::error!(%task, deaths, "a task's actor died");
        if deaths >= MAX_DEATHS {
            (standing.driven, standing.error) = (false, Some(Error::Interrupted(task)));
        } else {
            drop(roster);
            self.visit(task, Request::Wake);
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.residents.values().for_each(|resident| resident.actor.do_send(End::Stop));
        self.retry.do_send(End::Stop);
        self.compensation.do_send(End::Stop);
        self.escalation.do_send(End::Stop);
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Visit> for Supervisor {
    type Result = ();

    fn handle(&mut self, Visit(task, request): Visit, _: &mut Context<Self>) {
        self.visit(task, request);
        self.count_tasks();
    }
}

impl Handler<Failed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Failed(client, ticket, failure): Failed, _: &mut Context<Self>) {
        let routing = ladder::route(&failure);
        let (step, subflow) =
            (failure.step.as_ref().map(StepPath::as_str), failure.step.as_ref().and_then(StepPath::subflow));
        tracing::info!(task = %client.task, step, subflow, rule = routing.rule, "{}", routing.reason);
        match routing.route {
            Route::Retry(_) | Route::Check(_) => self.retry.do_send(ForRetry::Take(client, ticket, routing)),
            Route::Rollback | Route::RollbackSubflow => {
                self.compensation.do_send(ForCompensation(client, CompensationWork::Take(ticket, routing)));
            }
            Route::Escalate(_) => {
                self.escalation.do_send(ForEscalation(client, EscalationWork::Take(ticket, routing)))
            }
            Route::Fail | Route::Skip => client.tell(Input::Routed(ticket, routing)),
        }
    }
}

/// Passes work on to the helper of the moment.
macro_rules! pass_on {
    ($($work:ty => $helper:ident),+) => {
        $(impl Handler<$work> for Supervisor {
            type Result = ();

            fn handle(&mut self, work: $work, _: &mut Context<Self>) {
                self.$helper.do_send(work);
            }
        })+
    };
}
pass_on!(ForRetry => retry, ForCompensation => compensation, ForEscalation => escalation);

impl Handler<Status> for Supervisor {
    type Result = ();

    fn handle(&mut self, Status(task, number, change): Status, _: &mut Context<Self>) {
        let Some(resident) = self.residents.get(&task).filter(|resident| resident.number == number) else {
            return;
        };
        match change {
            // A request is on its way to it.
            Change::Idle { requests, .. } if requests != resident.requests => {}
            Change::Idle { needless_wakes, .. } => {
                resident.actor.do_send(Retire);
                for at in needless_wakes {
                    self.retry.do_send(ForRetry::CallOff(task.clone(), at));
                }
                self.let_go(&task);
                let mut roster = lock(&self.shared.roster);
                if roster.get(&task).is_some_and(|standing| standing.driven && standing.error.is_none()) {
                    roster.remove(&task);
                }
            }
            Change::Failed(error) => {
                let mut roster = lock(&self.shared.roster);
                let standing = roster.entry(task).or_default();
                (standing.driven, standing.error) = (false, Some(error));
            }
            Change::Died => {
                self.let_go(&task);
                self.rebuild(task);
            }
        }
        while let Some((task, request)) =
            (self.residents.len() < self.shared.max_active).then(|| self.backlog.pop_front()).flatten()
        {
            // A caller that has given up on its start does not get a task all the same.
            if !matches!(&request, Request::Begin { reply, .. } if reply.is_closed()) {
                self.visit(task, request);
            }
        }
        self.count_tasks();
    }
}

impl Handler<HelperDied> for Supervisor {
    type Result = ();

    fn handle(&mut self, HelperDied(part): HelperDied, ctx: &mut Context<Self>) {
        tracing::error!(?part, "an actor died, and is replaced");
        match part {
            Part::Retry => self.retry = start_retry(&self.shared, ctx),
            Part::Compensation => self.compensation = start_compensation(ctx),
            _ => self.escalation = start_escalation(&self.shared, ctx),
        }
        // All that a helper holds follows from the tasks' logs, so each task gives its orders again.
        self.residents.values().for_each(|resident| resident.actor.do_send(News(Some(Input::OrdersLost))));
    }
}

impl Handler<BrakesChanged> for Supervisor {
    type Result = ();

    fn handle(&mut self, changed: BrakesChanged, _: &mut Context<Self>) {
        self.residents.values().for_each(|resident| resident.actor.do_send(changed));
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ();

    fn handle(&mut self, Drain(busy): Drain, _: &mut Context<Self>) {
        self.draining = true;
        self.residents.values().for_each(|resident| resident.actor.do_send(Drain(busy.clone())));
    }
}

/// Makes that part panic.
impl Handler<Part> for Supervisor {
    type Result = ();

    fn handle(&mut self, part: Part, ctx: &mut Context<Self>) {
        match part {
            Part::Supervisor => ctx.notify(End::Panic),
            Part::Retry => self.retry.do_send(End::Panic),
            Part::Compensation => self.compensation.do_send(End::Panic),
            Part::Escalation => self.escalation.do_send(End::Panic),
            Part::Task(task) => {
                self.residents.get(&task).into_iter().for_each(|resident| resident.actor.do_send(End::Panic))
            }
        }
    }
}
