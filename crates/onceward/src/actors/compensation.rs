//! The compensation actor: starts rollbacks, and turns each effect that is next into its undo.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use onceward_core::driver::{Input, Ticket};
use onceward_core::ladder::Routing;

use super::{Client, Obituary, notices};

pub(super) enum CompensationWork {
    /// A failure that the ladder has sent here.
    Take(Ticket, Routing),
    /// The newest effect that stands is this action's.
    Undo(Ticket, String),
}

pub(super) struct ForCompensation(pub Arc<Client>, pub CompensationWork);
notices!(ForCompensation);

pub(super) struct CompensationActor {
    pub _obituary: Obituary,
}

impl Actor for CompensationActor {
    type Context = Context<Self>;
}

impl Handler<ForCompensation> for CompensationActor {
    type Result = ();

    fn handle(&mut self, ForCompensation(client, work): ForCompensation, _: &mut Context<Self>) {
        client.tell(match work {
            CompensationWork::Take(ticket, routing) => Input::Routed(ticket, routing),
            CompensationWork::Undo(ticket, action) => {
                tracing::info!(task = %client.task, action, "undoing");
                Input::Undo(
                    ticket,
                    client.program.actions.get(&action).and_then(|action| action.undo_terms()).map(Box::new),
                )
            }
        });
    }
}
