//! Locking and reading the keys that tasks share, for a step's next attempt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix::{Context, Handler};
use onceward_core::driver::{Input, SharedRead, Ticket};
use onceward_core::{Fault, FaultKind, Json};
use uuid::Uuid;

use super::{News, TaskActor};
use crate::actors::{Client, KeyLock, Shared, notices};
use crate::store::StoreError;

struct Locked(Ticket, Vec<KeyLock>, Result<SharedRead, Fault>);
notices!(Locked);

/// The keys under which a business identity may be taken. The identity itself is in neither, since it may be long or secret.
struct IdentityKeys {
    /// With a digest that is keyed by the store's salt.
    current: String,
    /// With the unkeyed digest that format 1 stored. It counts for as long as it is set, and is never set anew.
    format_1: String,
}

impl TaskActor {
    /// The store's compare-and-set is what keeps a key right. The locks only spare tasks from losing to each other.
    pub(super) fn read_shared(
        &mut self,
        client: Arc<Client>,
        ticket: Ticket,
        keys: Vec<String>,
        identity: Option<(String, Json)>,
    ) {
        let shared = self.shared.clone();
        self.user_code.spawn(&self.host, move || async move {
            let mut locks = Vec::new();
            let read = async {
                let identity =
                    identity.map(|(action, args)| build_identity_keys(&client, shared.salt, &action, &args));
                read_keys(&shared, keys, identity.transpose()?, &mut locks)
                    .await
                    .map_err(|error| error.to_string())
            };
            let read = read.await.map_err(|problem: String| Fault::new(FaultKind::Halt, problem));
            client.actor.do_send(Locked(ticket, locks, read));
        });
    }
}

async fn read_keys(
    shared: &Shared,
    mut keys: Vec<String>,
    identity: Option<IdentityKeys>,
    locks: &mut Vec<KeyLock>,
) -> Result<SharedRead, StoreError> {
    keys.extend(identity.as_ref().map(|identity| identity.current.clone()));
    *locks = shared.lock_keys(&keys).await?;
    let mut read = SharedRead { values: Vec::new(), identity: None };
    if let Some(IdentityKeys { current, format_1 }) = identity {
        let holder = shared.store.get(&format_1).await?;
        read.identity = Some(if holder.is_some() { format_1.clone() } else { current });
        // The driver logs only the values that have changed, so an unkeyed digest that was never stored is not logged.
        read.values.push((format_1, holder));
    }
    for key in keys {
        let value = shared.store.get(&key).await?;
        read.values.push((key, value));
    }
    Ok(read)
}

fn build_identity_keys(
    client: &Client,
    salt: Uuid,
    action: &str,
    args: &Json,
) -> Result<IdentityKeys, String> {
    let identify = client
        .program
        .actions
        .get(action)
        .and_then(|code| code.identity.as_ref())
        .ok_or("the program no longer has its identity")?;
    let identity = catch_unwind(AssertUnwindSafe(|| identify(args)))
        .unwrap_or_else(|panic| Err(crate::flow::panic_message(&*panic)));
    let identity = identity.map_err(|problem| format!("its identity cannot be worked out: {problem}"))?;
    let build_key = |salt| format!("identity/{action}/{}", Uuid::new_v5(&salt, identity.as_bytes()));
    Ok(IdentityKeys { current: build_key(salt), format_1: build_key(Uuid::nil()) })
}

impl Handler<Locked> for TaskActor {
    type Result = ();

    fn handle(&mut self, Locked(ticket, locks, read): Locked, ctx: &mut Context<Self>) {
        if self.driver.is_ok() {
            self.holdings.locks.insert(ticket.serial(), locks);
            self.handle(News(Some(Input::SharedRead(ticket, read))), ctx);
        }
    }
}
