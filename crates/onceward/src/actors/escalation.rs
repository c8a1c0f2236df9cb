//! The escalation actor: has cases opened, and tells the host and the flow of them.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use onceward_core::driver::{Input, Ticket};
use onceward_core::ladder::Routing;
use onceward_core::{CaseId, Handover, Json, Terms};

use super::{Client, Obituary, Shared, UserCode, notices};

pub(super) enum EscalationWork {
    /// A failure that the ladder has sent here.
    Take(Ticket, Routing),
    /// A case was open, and has a handover if it still is. The host hears only of a new one.
    Announce { case: CaseId, handover: Option<Box<Handover>>, is_new: bool },
}

pub(super) struct ForEscalation(pub Arc<Client>, pub EscalationWork);
notices!(ForEscalation);

pub(super) struct EscalationActor {
    shared: Arc<Shared>,
    listeners: UserCode,
    _obituary: Obituary,
}

impl EscalationActor {
    pub fn new(shared: Arc<Shared>, obituary: Obituary) -> Self {
        Self { shared, listeners: UserCode::default(), _obituary: obituary }
    }
}

impl Actor for EscalationActor {
    type Context = Context<Self>;
}

impl Handler<ForEscalation> for EscalationActor {
    type Result = ();

    fn handle(&mut self, ForEscalation(client, work): ForEscalation, _: &mut Context<Self>) {
        let (case, handover, is_new) = match work {
            EscalationWork::Take(ticket, routing) => return client.tell(Input::Routed(ticket, routing)),
            EscalationWork::Announce { case, handover, is_new } => (case, handover, is_new),
        };
        let notice = client.program.on_case.as_ref().zip(handover.as_ref());
        let notice = notice
            .and_then(|(action, handover)| Some((Terms::clone(&action.terms), Json::encode(handover).ok()?)));
        if let (Some(listener), Some(handover)) = (self.shared.on_case.clone(), handover.filter(|_| is_new)) {
            self.listeners.spawn(&self.shared.host, move || async move { listener(*handover).await });
        }
        client.tell(Input::Announced(case, notice.map(Box::new)));
    }
}
