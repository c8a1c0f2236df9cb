//! The retry actor: backoff, checks and all other timers, also those of tasks that have no actor.

use std::collections::BTreeSet;
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use onceward_core::driver::{Input, Invocation, Ticket};
use onceward_core::ladder::Routing;
use onceward_core::{TaskId, Timestamp};

use super::supervisor::{Supervisor, Visit};
use super::{Client, Obituary, Request, Shared, UserCode, invoke, notices};

pub(super) enum ForRetry {
    /// A failure that the ladder has sent here.
    Take(Arc<Client>, Ticket, Routing),
    Check(Arc<Client>, Ticket, Box<Invocation>),
    Wake(TaskId, Timestamp),
    CallOff(TaskId, Timestamp),
}
notices!(ForRetry);

pub(super) struct RetryActor {
    shared: Arc<Shared>,
    supervisor: Addr<Supervisor>,
    timers: BTreeSet<(Timestamp, TaskId)>,
    /// One sleep serves all timers.
    alarm: Option<(Timestamp, SpawnHandle)>,
    checks: UserCode,
    _obituary: Obituary,
}

impl RetryActor {
    pub fn new(shared: Arc<Shared>, supervisor: Addr<Supervisor>, obituary: Obituary) -> Self {
        Self {
            shared,
            supervisor,
            timers: BTreeSet::new(),
            alarm: None,
            checks: UserCode::default(),
            _obituary: obituary,
        }
    }

    fn set_alarm(&mut self, ctx: &mut Context<Self>) {
        let Some(&(next, _)) =
            self.timers.first().filter(|(next, _)| self.alarm.is_none_or(|(set, _)| *next < set))
        else {
            return;
        };
        let ring = self.shared.clock.sleep_until(next).into_actor(self).map(|(), actor, ctx| {
            let now = actor.shared.clock.now();
            actor.alarm = None;
            while let Some((_, task)) = actor
                .timers
                .first()
                .is_some_and(|(at, _)| *at <= now)
                .then(|| actor.timers.pop_first())
                .flatten()
            {
                actor.supervisor.do_send(Visit(task, Request::Wake));
            }
            actor.set_alarm(ctx);
        });
        if let Some((_, earlier)) = self.alarm.replace((next, ctx.spawn(ring))) {
            ctx.cancel_future(earlier);
        }
    }
}

impl Actor for RetryActor {
    type Context = Context<Self>;

    /// The store knows when each task has to be taken up. That is all that opening it reads; a shared one is asked as time goes.
    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.shared.resumes && self.shared.store.sharing().is_none() {
            ctx.spawn(self.shared.store.wakes().into_actor(self).map(|wakes, actor, ctx| match wakes {
                Ok(wakes) => {
                    actor.timers.extend(wakes.into_iter().map(|(task, at)| (at, task)));
                    actor.set_alarm(ctx);
                }
                Err(error) => tracing::error!(%error, "the unfinished tasks cannot be taken up"),
            }));
        }
    }
}

impl Handler<ForRetry> for RetryActor {
    type Result = ();

    fn handle(&mut self, work: ForRetry, ctx: &mut Context<Self>) {
        match work {
            ForRetry::Take(client, ticket, routing) => client.tell(Input::Routed(ticket, routing)),
            ForRetry::Check(client, ticket, check) => {
                self.checks.spawn(&self.shared.host, move || invoke::run(client, ticket, *check, None))
            }
            ForRetry::Wake(task, at) => {
                self.timers.insert((at, task));
                self.set_alarm(ctx);
            }
            ForRetry::CallOff(task, at) => drop(self.timers.remove(&(at, task))),
        }
    }
}
