//! Carrying out a driver's orders, once their records are on stable storage.

use std::sync::Arc;

use actix::{AsyncContext, Context, Handler};
use foldhash::HashMap;
use onceward_core::driver::{ChildOrder, Input, Order, Purpose, Ticket};
use onceward_core::{Fault, FaultKind, Report};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};

use super::{TaskActor, waiters};
use crate::Error;
use crate::actors::compensation::{CompensationWork, ForCompensation};
use crate::actors::escalation::{EscalationWork, ForEscalation};
use crate::actors::retry::ForRetry;
use crate::actors::supervisor::{Failed, Visit};
use crate::actors::{Client, KeyLock, Parent, Request, invoke, notices};
use crate::descriptors::DescriptorPermit;
use crate::store::StoreError;

/// What a task holds, or waits for, that other tasks want too. All is let go of when the actor goes.
#[derive(Default)]
pub(super) struct Holdings {
    waits: Option<JoinSet<()>>,
    /// By step: each holds its place until it is aborted.
    places: HashMap<usize, AbortHandle>,
    /// By ticket.
    pub locks: HashMap<u64, Vec<KeyLock>>,
}

impl Holdings {
    fn spawn(&mut self, wait: impl Future<Output = ()> + 'static) -> AbortHandle {
        let waits = self.waits.get_or_insert_default();
        while waits.try_join_next().is_some() {}
        waits.spawn_local(wait)
    }
}

/// The store failed a child. That is no outcome of the child, which goes on once the store does.
struct StoreFailed(Error);
notices!(StoreFailed);

impl TaskActor {
    fn client(&mut self, ctx: &Context<Self>) -> Option<Arc<Client>> {
        if self.client.is_none() {
            self.client = Some(Arc::new(Client {
                task: self.id.clone(),
                actor: ctx.address(),
                letterbox: self.letterbox.clone(),
                program: self.program.clone()?,
                span: self.span.clone(),
                has_secrets: self.masked.is_some(),
                clock: self.shared.clock.clone(),
                descriptors: self.shared.descriptors.clone(),
                salt: self.shared.salt,
                timers: self.timers.clone(),
                interceptor: self.shared.interceptor.clone(),
            }));
        }
        self.client.clone()
    }

    /// `report` is made once for all orders that are released together.
    pub(super) fn carry_out(
        &mut self,
        order: Order,
        permit: Option<DescriptorPermit>,
        report: &mut Option<Box<Report>>,
        ctx: &Context<Self>,
    ) {
        let (Some(client), Ok(driver)) = (self.client(ctx), &self.driver) else { return };
        match order {
            Order::Invoke(ticket, check) if check.purpose == Purpose::Check => {
                self.supervisor.do_send(ForRetry::Check(client, ticket, Box::new(check)))
            }
            Order::Invoke(ticket, call) => {
                self.user_code.spawn(&self.host, move || invoke::run(client, ticket, call, permit))
            }
            Order::Route(ticket, failure) => self.supervisor.do_send(Failed(client, ticket, failure)),
            Order::Wake(at) => {
                let now = self.shared.clock.now();
                self.wakes.retain(|&earlier| earlier > now);
                self.wakes.push(at);
                self.supervisor.do_send(ForRetry::Wake(self.id.clone(), at));
            }
            Order::Undo(ticket, action) => {
                self.supervisor.do_send(ForCompensation(client, CompensationWork::Undo(ticket, action)))
            }
            Order::Announce(case) => {
                let report = report.get_or_insert_with(|| waiters::report(driver, self.masked.as_deref()));
                let handover = report
                    .cases
                    .iter()
                    .find(|view| view.id == case)
                    .map(|view| Box::new(report.handover(view)));
                let is_new = self.journal.new_cases.remove(&case);
                self.supervisor
                    .do_send(ForEscalation(client, EscalationWork::Announce { case, handover, is_new }));
            }
            Order::Admit(ticket, action) => {
                let admitted =
                    self.shared.limiters.get(&action).map(|limiter| limiter.admit(self.shared.clock.clone()));
                let code = client.program.actions.get(&action).or(client.program.on_case.as_ref());
                let descriptor_count =
                    code.filter(|code| !code.is_external).map_or(0, |code| code.count_descriptors());
                let place = self.holdings.spawn(async move {
                    let _place = if let Some(admitted) = admitted { admitted.await } else { None };
                    let _descriptors = client.descriptors.acquire(descriptor_count).await;
                    client.tell(Input::Admitted(ticket));
                    std::future::pending().await
                });
                self.holdings.places.insert(ticket.step(), place).inspect(|earlier| earlier.abort());
            }
            Order::Release(step) => self.holdings.places.remove(&step).map_or((), |place| place.abort()),
            Order::ReadShared(ticket, keys, identity) => self.read_shared(client, ticket, keys, identity),
            Order::Unlock(ticket) => drop(self.holdings.locks.remove(&ticket.serial())),
            Order::Child(ticket, order) => self.tell_child(client, ticket, order),
        }
    }

    fn tell_child(&mut self, client: Arc<Client>, ticket: Ticket, order: Box<ChildOrder>) {
        let Ok(driver) = &self.driver else { return };
        let (start, (reply, answer)) = (driver.task().start(), oneshot::channel());
        // The child cannot know which parts of its input came from this task's secrets.
        let whole_input = self.journal.packer.would_seal(&order.input).then(String::new);
        let parent = Parent {
            task: self.id.clone(),
            depth: start.depth,
            secrets: start.secrets.iter().cloned().chain(whole_input).collect(),
        };
        self.supervisor.do_send(Visit(order.task.clone(), Request::Child { order, parent, reply }));
        self.holdings.spawn(async move {
            client.tell(match answer.await {
                // Its actor died, or its host, so it is asked again.
                Err(_) | Ok(Err(Error::Interrupted(_) | Error::Store(StoreError::Deposed))) => {
                    Input::ChildMoved
                }
                Ok(Err(error @ Error::Store(_))) => return client.actor.do_send(StoreFailed(error)),
                Ok(status) => Input::ChildReported(
                    ticket,
                    status.map_err(|error| Fault::new(FaultKind::Halt, error.to_string())),
                ),
            });
        });
    }
}

impl Handler<StoreFailed> for TaskActor {
    type Result = ();

    fn handle(&mut self, StoreFailed(error): StoreFailed, ctx: &mut Context<Self>) {
        self.fail(error, ctx);
    }
}
