//! Answering on the socket.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use onceward_core::TaskId;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::errand::execute;
use super::{Answer, Ask, Service, receive, send, socket_folder, with_socket};
use crate::actors::{Shared, When};
use crate::{DescriptorBudget, Runtime, lock};

/// For a request's first byte, for the rest of it, and for sending the answer.
const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the first byte while no connection permit is free.
const SATURATED_TIMEOUT: Duration = Duration::from_secs(2);
/// Replaces `SATURATED_TIMEOUT` for that long after it has expired, so that a backlog of silent connections drains quickly.
const MIN_TIMEOUT: Duration = Duration::from_millis(50);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long a finishing holder waits for the next request of a client that has no presence connection.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Divides the socket's descriptors. A connection without a permit waits in the listen backlog.
struct ConnectionLimits {
    connections: Arc<Semaphore>,
    /// Presence connections get only a part of `connections`, or they could leave none for their clients' requests.
    presences: Arc<Semaphore>,
    /// `Ask::Look` requests that wait for a task get half, so that they cannot block a `stop` or a `brake`.
    long_polls: Semaphore,
    has_client_without_presence: AtomicBool,
    last_eviction: Mutex<Option<Instant>>,
}

impl ConnectionLimits {
    fn new(connection_count: usize) -> Self {
        Self {
            connections: Arc::new(Semaphore::new(connection_count)),
            presences: Arc::new(Semaphore::new(connection_count / 4)),
            long_polls: Semaphore::new(connection_count / 2),
            has_client_without_presence: AtomicBool::new(false),
            last_eviction: Mutex::default(),
        }
    }

    async fn accept_connection(&self, listener: &UnixListener) -> io::Result<Connection> {
        let permit = self.connections.clone().acquire_owned().await.map_err(io::Error::other)?;
        Ok(Connection { stream: BufReader::new(listener.accept().await?.0), _permit: permit })
    }

    async fn wait_for_first_byte(&self, stream: &mut BufReader<UnixStream>) -> io::Result<()> {
        let started = Instant::now();
        while timeout(MIN_TIMEOUT, stream.fill_buf()).await.is_err() {
            let mut last_eviction = lock(&self.last_eviction);
            let limit = match *last_eviction {
                _ if self.connections.available_permits() > 0 => IO_TIMEOUT,
                Some(evicted) if evicted.elapsed() < SATURATED_TIMEOUT => MIN_TIMEOUT,
                _ => SATURATED_TIMEOUT,
            };
            if started.elapsed() >= limit {
                *last_eviction = Some(Instant::now());
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }
}

struct Connection {
    stream: BufReader<UnixStream>,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    /// A client sends nothing after its request, so any result of a read means that it has disconnected.
    async fn wait_for_disconnect(&mut self) {
        let _ = self.stream.read(&mut [0]).await;
    }
}

/// Binds the socket, and serves it on a thread of its own. The store's lock is held, so an old socket is nobody's.
pub(crate) fn serve(store: &Path, shared: Arc<Shared>) -> io::Result<()> {
    let folder = socket_folder(store);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700))?;
    let _ = std::fs::remove_file(folder.join("socket"));
    let listener = with_socket(store, |path| std::os::unix::net::UnixListener::bind(path))?;
    std::fs::set_permissions(folder.join("socket"), PermissionsExt::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    shared.service.send_replace(Service::Open);
    let run = move || {
        if let Err(error) = tokio.block_on(accept(listener, &shared)) {
            tracing::error!(%error, "the store's socket is no longer served");
        }
        shared.service.send_replace(Service::Closed);
    };
    std::thread::Builder::new().name("onceward-control".into()).stack_size(8 << 20).spawn(run).map(drop)
}

async fn accept(listener: std::os::unix::net::UnixListener, shared: &Arc<Shared>) -> io::Result<()> {
    let (listener, mut clients, mut service) =
        (UnixListener::from_std(listener)?, JoinSet::new(), shared.service.subscribe());
    let limits = Arc::new(ConnectionLimits::new(DescriptorBudget::from_process_limit().control_connections));
    loop {
        let state = *service.borrow_and_update();
        let is_finished = state == Service::Finishing && clients.is_empty();
        if state == Service::Closed
            || (is_finished && !limits.has_client_without_presence.load(Ordering::Relaxed))
        {
            return Ok(());
        }
        tokio::select! {
            accepted = limits.accept_connection(&listener) => match (accepted, Runtime::of(shared)) {
                (Ok(connection), Ok(runtime)) => drop(clients.spawn(attend(connection, runtime, limits.clone()))),
                // Most likely out of file descriptors, which passes.
                _ => sleep(ACCEPT_RETRY_DELAY).await,
            },
            Some(_) = clients.join_next() => {}
            _ = service.changed() => {}
            () = sleep(LINGER_TIMEOUT), if is_finished => return Ok(()),
        }
    }
}

async fn attend(
    mut connection: Connection,
    runtime: Runtime,
    limits: Arc<ConnectionLimits>,
) -> io::Result<()> {
    limits.wait_for_first_byte(&mut connection.stream).await?;
    let ask: Ask = timeout(IO_TIMEOUT, receive(&mut connection.stream)).await??;
    let (hello, handed) =
        (if let Ask::Hello { keeps } = ask { Some(keeps) } else { None }, handed_work(&ask));
    // `Look` can wait for hours and changes nothing, so it is safe and necessary to cancel it.
    let is_cancellable = matches!(ask, Ask::Look(..));
    let hold_long_poll_permit = async {
        if let Ok(_permit) = timeout(MIN_TIMEOUT, limits.long_polls.acquire()).await {
            std::future::pending().await
        }
    };
    let is_long_poll = matches!(ask, Ask::Look(_, when) if when != When::Now);
    let answer = tokio::select! {
        result = execute(&runtime, ask) => result.unwrap_or_else(|error| Answer::Failed(error.into())),
        () = connection.wait_for_disconnect(), if is_cancellable => return Ok(()),
        () = hold_long_poll_permit, if is_long_poll => Answer::Busy,
    };
    let sent = timeout(IO_TIMEOUT, send(&mut connection.stream, &answer)).await;
    if let Some(keeps) = hello {
        drop(runtime);
        let Ok(permit) = limits.presences.clone().try_acquire_owned() else {
            limits.has_client_without_presence.fetch_or(keeps, Ordering::Relaxed);
            return Ok(());
        };
        // This ends when the client does, or with the thread.
        let presence = tokio::spawn(async move {
            connection.wait_for_disconnect().await;
            drop(permit);
        });
        return if keeps { Ok(presence.await?) } else { Ok(()) };
    }
    drop(connection);
    if let Some(task) =
        handed.filter(|_| !matches!(answer, Answer::Failed(_))).and_then(|task| runtime.task(task).ok())
    {
        let _ = task.settled().await;
    }
    sent?
}

/// The task that a request has the holder drive.
fn handed_work(ask: &Ask) -> Option<TaskId> {
    match ask {
        Ask::Start { task, drive, .. } => drive.then(|| task.clone()),
        Ask::Command(task, orders) => orders.drive.then(|| task.clone()),
        _ => None,
    }
}
