//! Opening the store for one command, and closing it again.

use std::path::Path;
use std::time::Duration;

use onceward::store::{MemoryStore, StoreError};
use onceward::{Builder, Error, Runtime, Standby};
use onceward_flow::FlowFiles;
use onceward_mcp::Servers;
use onceward_postgres::PostgresStore;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Driving, Global};
use crate::exit::{Ended, Exit, Failure};
use crate::print;

const KEY_VARIABLE: &str = "ONCEWARD_SECRET_KEY";
/// How long calls in flight get to end after Ctrl-C.
const DRAIN: Duration = Duration::from_secs(3);

/// What a command does where there is no store.
#[derive(Clone, Copy)]
pub enum IfMissing {
    Create,
    Refuse,
    /// Goes on as with an empty one.
    Empty,
}

/// What this program runs flows with.
pub struct Host {
    pub files: FlowFiles,
    pub servers: Servers,
}

impl Default for Host {
    fn default() -> Self {
        let servers = Servers::default();
        Self { files: FlowFiles::new().mcp(servers.clone()), servers }
    }
}

impl Host {
    fn builder(&self, context: &[(String, String)]) -> Result<Builder, Failure> {
        // With a handler, which stays installed, a write past the file size limit fails instead of killing the process.
        drop(signal(SignalKind::from_raw(nix::sys::signal::SIGXFSZ as i32))?);
        let key = crate::listen::read_variable(KEY_VARIABLE)?.map(|key| key.parse()).transpose();
        let key = key.map_err(|problem| Failure::Other(format!("{KEY_VARIABLE}: {problem}")))?;
        let builder =
            key.into_iter().fold(Runtime::builder().loader(self.files.loader()), Builder::secret_key);
        Ok(context.iter().fold(builder, |builder, (key, value)| builder.context(key, value)))
    }

    /// Shuts down after a command has `ended`, unless Ctrl-C cuts that short.
    pub async fn wind_down(&self, runtime: &Standby, drain: Duration, ended: Ended) -> Ended {
        let close = async {
            let closed = runtime.shutdown_within(drain).await;
            self.servers.close().await;
            Ok(closed.map(|()| Exit::Done)?)
        };
        if let (Err(error), Ok(_)) = (until_interrupted(close).await, &ended) {
            // All that the command reported is on stable storage, so its exit status stands.
            print::error(error);
        }
        ended
    }

    /// Opens the store for a command that serves until it is ended.
    pub async fn stand_by(&self, global: &Global, context: &[(String, String)]) -> Result<Standby, Failure> {
        let builder = self.builder(context)?;
        Ok(match url(&global.store) {
            Some(url) => onceward_postgres::open(builder, url).await?.into(),
            None => builder.stand_by(&global.store).await?,
        })
    }
}

/// The store's URL, unless it is a folder.
pub fn url(store: &Path) -> Option<&str> {
    store.to_str().filter(|store| onceward_postgres::is_connection_string(store))
}

async fn open(builder: Builder, store: &Path, create: bool) -> Result<Runtime, Error> {
    match url(store) {
        Some(url) if create => builder.open_store(PostgresStore::open(url).await?).await,
        Some(url) => builder.open_store(PostgresStore::open_existing(url).await?).await,
        None => builder.control_socket().create(create).open_or_join(store).await,
    }
}

/// Runs `work` until Ctrl-C or SIGTERM.
pub async fn until_interrupted(work: impl Future<Output = Ended>) -> Ended {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        ended = work => ended,
        _ = interrupt.recv() => Ok(Exit::Interrupted),
        _ = terminate.recv() => Ok(Exit::Interrupted),
    }
}

/// Runs `work` on the store, or through the process that holds it. Ctrl-C or SIGTERM ends it early, and leaves every task resumable.
pub async fn with_store(
    global: &Global,
    missing: IfMissing,
    driving: &Driving,
    work: impl AsyncFnOnce(Runtime) -> Ended,
) -> Ended {
    let host = Host::default();
    let builder = host.builder(&driving.context)?.resume_on_open(false);
    let runtime = match (open(builder, &global.store, matches!(missing, IfMissing::Create)).await, missing) {
        (Err(error @ Error::Store(StoreError::Missing(_))), IfMissing::Empty) => {
            print::remark(format_args!("note: {error}"));
            Runtime::builder().open_store(MemoryStore::default()).await?
        }
        (runtime, _) => runtime?,
    };
    let handle = if driving.no_drive { runtime.record_only() } else { runtime.clone() };
    let work = async {
        let ended = work(handle).await;
        if tokio::time::timeout(Duration::from_secs(1), runtime.finish_handed_work()).await.is_err() {
            print::remark("another command is using this store through this one; waiting for it");
            runtime.finish_handed_work().await;
        }
        ended
    };
    let ended = until_interrupted(work).await;
    if matches!(ended, Ok(Exit::Interrupted)) {
        print::remark("\ninterrupted; nothing is lost");
    }
    host.wind_down(&runtime.into(), DRAIN, ended).await
}
