//! Making fields secret in a task that has started.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use onceward_core::{Record, Task};

use super::TaskActor;
use crate::Error;
use crate::journal::{Packer, Reading};

impl TaskActor {
    /// Refuses secret fields that could not be encrypted.
    pub(super) fn require_secret_key(&self, flow: &str, names: &[String]) -> Result<(), Error> {
        if names.is_empty() || self.shared.secret_key.is_some() {
            return Ok(());
        }
        Err(Error::Flow(format!("the flow {flow} has secret fields, and no secret key is set")))
    }

    /// Whether a request has declared fields whose earlier values the journal has not learned.
    pub(super) fn has_unlearned_secrets(&self) -> bool {
        let is_unlearned = |task: &Task| !self.journal.packer.has_secret_names(&task.start().secrets);
        self.journal.packer.has_started()
            && self.driver.as_ref().is_ok_and(|driver| is_unlearned(driver.task()))
    }

    /// Reads the log again under the new names, and then advances. Nothing is packed or answered meanwhile.
    pub(super) fn relearn_secrets(&mut self, ctx: &mut Context<Self>) {
        let (appending, store, task) =
            (self.journal.appending.take(), self.shared.store.clone(), self.id.clone());
        let loading = async move {
            let appended = match appending {
                Some((append, waiter_count)) => Some((append.await, waiter_count)),
                None => None,
            };
            (appended, store.load(&task).await)
        };
        ctx.wait(loading.into_actor(self).map(|(appended, log), actor, ctx| {
            if let Some((result, waiter_count)) = appended {
                actor.journal.appending = Some((Box::pin(std::future::ready(result.clone())), waiter_count));
                if result.is_err() {
                    return actor.appended(result, ctx);
                }
            }
            match log.map_err(Error::from).and_then(|log| actor.rebuild_packer(log)) {
                Ok(()) => actor.advance(actor.shared.clock.now(), ctx),
                Err(error) => actor.fail(error, ctx),
            }
        }));
    }

    fn rebuild_packer(&mut self, mut log: Vec<Record>) -> Result<(), Error> {
        let names = &self.driver.as_ref().map_err(Error::clone)?.task().start().secrets;
        log.extend_from_slice(self.journal.get_unstored_records());
        self.masked =
            Packer::default().with_secret_names(names).fold(log.clone(), Reading::Masked)?.map(Box::new);
        self.journal.packer = Packer::new(self.shared.secret_key.clone()).with_secret_names(names);
        self.journal.packer.fold(log, Reading::Unsealed).map(drop)
    }
}
