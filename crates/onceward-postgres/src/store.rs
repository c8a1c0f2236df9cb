//! The store, and the thread that its connections live on.

use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use onceward::store::{
    Append, Cursor, Delivery, Epoch, Feed, Query, Remainder, Removal, Repertoire, Sharing, Store, StoreError,
    Stored, Swap,
};
use onceward::{Record, Summary, TaskId, Timestamp};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::connection::Connection;
use crate::group::{Ack, Due, Job};
use crate::lease::Lease;
use crate::letters::Seen;
use crate::schema;
use crate::settings::Settings;
use crate::writer::{Order, Writer};

/// How long closing waits for a database that is away. The lease then runs out by itself.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// A store in one schema of a PostgreSQL database. Each value of this is one host, with a lease and two connections.
///
/// While the database is away every request waits, and goes on when it is back.
pub struct PostgresStore {
    inner: Arc<Inner>,
    orders: mpsc::UnboundedSender<Order>,
    thread: Handle,
    /// Ends the thread, by a message or when it is dropped.
    alive: mpsc::Sender<()>,
}

pub(crate) struct Inner {
    pub reads: Connection,
    /// What tells this store's cursors from another's.
    pub id: u64,
    pub epoch: AtomicI64,
    /// The place of this host's last group.
    pub written: AtomicI64,
    pub letters: Seen,
    /// Why the writer ended, unless it was closed.
    pub fatal_error: OnceLock<StoreError>,
}

impl Inner {
    pub fn epoch(&self) -> i64 {
        self.epoch.load(Ordering::Relaxed)
    }

    /// The error for a request that needs the writer after it has ended.
    fn get_writer_error(&self) -> StoreError {
        self.fatal_error.get().cloned().unwrap_or(StoreError::Closed)
    }
}

/// Gives the writer an order now, and its answer later.
fn submit<T: Send + 'static>(
    inner: &Arc<Inner>,
    orders: &mpsc::UnboundedSender<Order>,
    order: impl FnOnce(Ack<T>) -> Order,
) -> Stored<T> {
    let (ack, acked) = oneshot::channel();
    let _ = orders.send(order(ack));
    let inner = inner.clone();
    Box::pin(async move { acked.await.unwrap_or_else(|_| Err(inner.get_writer_error())) })
}

impl PostgresStore {
    /// Opens the store at `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, and makes or migrates its schema.
    ///
    /// Besides those of `tokio-postgres`, the URL takes the parameters `schema`, `lease`, `failover`, `sslmode` and `sslrootcert`.
    ///
    /// # Errors
    /// If the URL is wrong, the database cannot be reached or would not keep a commit, the store is from a newer
    /// version, or it needs a migration while a host of an older version is running.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Self::start(Settings::parse(url)?, true).await
    }

    /// Opens a store that is there already.
    ///
    /// # Errors
    /// As [`open`](Self::open), and [`StoreError::Missing`].
    pub async fn open_existing(url: &str) -> Result<Self, StoreError> {
        Self::start(Settings::parse(url)?, false).await
    }

    async fn start(settings: Settings, create: bool) -> Result<Self, StoreError> {
        let ((orders, queue), (alive, mut ended), (opened, has_opened)) =
            (mpsc::unbounded_channel(), mpsc::channel(1), oneshot::channel());
        let open = async move {
            schema::prepare(&settings, create).await?;
            let settings = Arc::new(settings);
            let lease = Lease::new(Connection::new(&settings)).await?;
            let inner = Arc::new(Inner {
                reads: Connection::new(&settings),
                id: lease.get_cursor_id(),
                epoch: AtomicI64::new(lease.get_epoch()),
                written: AtomicI64::new(0),
                letters: Seen::default(),
                fatal_error: OnceLock::new(),
            });
            tokio::spawn(Writer::new(inner.clone(), lease).await?.run(queue));
            Ok((inner, Handle::current()))
        };
        let cannot = |error: std::io::Error| StoreError::Other(error.to_string());
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(tokio) => {
                tokio.spawn(async { opened.send(open.await).is_ok() });
                tokio.block_on(ended.recv());
            }
            Err(error) => drop(opened.send(Err(cannot(error)))),
        };
        std::thread::Builder::new().name("onceward-postgres".into()).spawn(run).map_err(cannot)?;
        let (inner, thread) = has_opened.await.unwrap_or(Err(StoreError::Closed))?;
        Ok(Self { inner, orders, thread, alive })
    }

    /// Work that is given up is not carried on with.
    fn run<T: Send + 'static, F: Future<Output = Result<T, StoreError>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Inner>) -> F,
    ) -> Stored<T> {
        let ((mut reply, replied), work) = (oneshot::channel(), work(self.inner.clone()));
        self.thread.spawn(async move {
            tokio::select! {
                result = work => drop(reply.send(result)),
                () = reply.closed() => {}
            }
        });
        Box::pin(async { replied.await.unwrap_or(Err(StoreError::Closed)) })
    }

    fn job(&self, job: Job) -> Stored<u64> {
        submit(&self.inner, &self.orders, |ack| Order::Job(job, ack))
    }

    fn write(&self, job: Result<Job, StoreError>) -> Stored<()> {
        let result = job.map(|job| self.job(job));
        Box::pin(async { if result?.await? == 0 { Ok(()) } else { Err(StoreError::Conflict) } })
    }
}

impl Store for PostgresStore {
    fn append(&self, append: Append) -> Stored<()> {
        self.write(append.try_into().map(Box::new).map(Job::Append))
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        self.write(Ok(Job::Swap(swaps)))
    }

    fn remove(&self, removal: Removal) -> Stored<()> {
        self.write(Ok(Job::Remove(removal)))
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        let task = task.clone();
        self.run(async move |inner| inner.load(&task).await)
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        let query = query.clone();
        self.run(async move |inner| inner.list(&query).await)
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        self.run(async |inner| inner.wakes().await)
    }

    /// A host that can no longer write fails here too, which is where a health check looks.
    fn get(&self, key: &str) -> Stored<Option<String>> {
        let (key, has_ended) = (key.to_owned(), self.orders.is_closed());
        self.run(
            async move |inner| if has_ended { Err(inner.get_writer_error()) } else { inner.get(&key).await },
        )
    }

    fn remainder(&self) -> Stored<Remainder> {
        self.run(async |inner| inner.remainder().await)
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        self.run(async move |inner| inner.feed(from).await)
    }

    fn back_up(&self, _: &std::path::Path) -> Stored<()> {
        Box::pin(async { Err(StoreError::Unfit("a store in PostgreSQL is backed up with pg_dump".into())) })
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn close(&self) -> Stored<()> {
        let (left, alive) = (submit(&self.inner, &self.orders, Order::Close), self.alive.clone());
        let left = self.run(async |_| tokio::time::timeout(CLOSE_PATIENCE, left).await.unwrap_or(Ok(())));
        Box::pin(async move {
            let left = left.await;
            let _ = alive.try_send(());
            left
        })
    }
}

impl Sharing for PostgresStore {
    fn claim(&self, task: &TaskId) -> Stored<Option<Epoch>> {
        let owner = self.job(Job::Claim(task.clone()));
        Box::pin(async { Ok(Some(owner.await?).filter(|&owner| owner != 0)) })
    }

    fn claim_due(&self, repertoire: &Repertoire, now: Timestamp, limit: usize) -> Stored<Vec<TaskId>> {
        submit(&self.inner, &self.orders, |ack| {
            Order::Due(Due { repertoire: repertoire.clone(), now, limit, ack })
        })
    }

    fn release(&self, task: &TaskId) {
        let _ = self.orders.send(Order::Release(task.clone()));
    }

    fn owner(&self, task: &TaskId) -> Stored<Option<Epoch>> {
        let task = task.clone();
        self.run(async move |inner| inner.owner(&task).await)
    }

    fn other_hosts(&self) -> Stored<usize> {
        self.run(async |inner| inner.other_hosts().await)
    }

    /// Each try is made by the caller's own future, so that none can follow the unlocking of a wait that was given up.
    fn lock(&self, number: u32) -> Stored<()> {
        let (inner, orders, thread) = (self.inner.clone(), self.orders.clone(), self.thread.clone());
        Box::pin(async move {
            loop {
                match submit(&inner, &orders, |ack| Order::Job(Job::Lock(number), ack)).await {
                    Ok(0) => return Ok(()),
                    Ok(_) | Err(StoreError::Deposed) => {
                        drop(thread.spawn(async { tokio::time::sleep(LOCK_PAUSE).await }).await)
                    }
                    Err(error) => return Err(error),
                }
            }
        })
    }

    fn unlock(&self, number: u32) {
        drop(self.job(Job::Unlock(number)));
    }

    fn send(&self, to: Epoch, letter: Vec<u8>) -> Stored<Delivery> {
        self.run(async move |inner| inner.send(to, letter).await)
    }

    fn receive(&self) -> Stored<Vec<(u64, Vec<u8>)>> {
        self.run(async |inner| inner.receive().await)
    }

    fn answer(&self, number: u64, answer: Vec<u8>) -> Stored<()> {
        self.run(async move |inner| inner.answer(number, answer).await)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").field("epoch", &self.inner.epoch()).finish_non_exhaustive()
    }
}
