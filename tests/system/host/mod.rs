//! What a long-running agent host needs.

mod children;
#[cfg(target_os = "linux")]
mod clock;
mod descriptors;
mod grants;
mod months;
mod open_tasks;
mod operating;
mod secrets;
mod shared_keys;
mod telemetry;
mod values;

use std::sync::{Arc, Mutex};

use onceward::store::MemoryStore;
use onceward::{Action, ActionError, Builder, Clock, Runtime, Timestamp};
use onceward_postgres::PostgresStore;
use serde_json::Value;
use tokio::time::{Duration, Instant};

use crate::support::postgres::{Prompt, new_store};

/// tokio's paused time.
#[derive(Clone, Copy)]
struct Virtual(Instant);

impl Clock for Virtual {
    fn now(&self) -> Timestamp {
        Timestamp::from_ms(self.0.elapsed().as_millis() as u64)
    }

    fn sleep_until(&self, at: Timestamp) -> onceward::store::BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(self.0 + Duration::from_millis(at.as_ms())))
    }
}

/// A store and a clock that outlive the runtimes which a test opens on them.
struct Site {
    store: Prompt,
    clock: Virtual,
}

impl Site {
    async fn open(&self, builder: Builder) -> Runtime {
        builder.on_local_set().clock(self.clock).open_store(self.store.clone()).await.unwrap()
    }
}

fn in_virtual_time(test: impl AsyncFnOnce(Site)) {
    let tokio =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&tokio, async {
        let store = match new_store() {
            Some(url) => Prompt::new(PostgresStore::open(&url).await.unwrap()),
            None => Prompt::new(MemoryStore::default()),
        };
        test(Site { store, clock: Virtual(Instant::now()) }).await
    });
}

/// The arguments of each payment that a bank has made.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<Value>>>);

impl Bank {
    /// Takes a second. With `"then": "hang"` it pays and never answers, and with `"reject"` it refuses.
    fn pay(&self) -> Action<Value, Value> {
        let bank = self.clone();
        Action::new("pay", async move |_, args: Value| {
            if args["then"] == "reject" {
                return Err(ActionError::rejected("declined"));
            }
            bank.0.lock().unwrap().push(args.clone());
            tokio::time::sleep(Duration::from_secs(if args["then"] == "hang" { 100_000 } else { 1 })).await;
            Ok(args)
        })
    }

    fn paid(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}
