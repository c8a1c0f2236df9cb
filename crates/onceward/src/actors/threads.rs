//! The threads that actors run on.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use super::Host;
use crate::cores::Cores;

/// A loader runs on an actor's thread, and gets as much stack there as on a main thread.
const STACK_BYTES: usize = 8 << 20;
/// One more thread is used for each time that this many tasks have an actor.
const TASKS_PER_THREAD: usize = 64;
pub(super) const MAX_THREADS: usize = 4;
/// An actor that is still waiting for its log after this is dropped as it is.
const STOPPING: Duration = Duration::from_secs(1);

/// Closes once a thread's actors are gone.
type Gone = oneshot::Receiver<()>;

/// Runs the future that `make` gives on a new thread. When it ends, that thread's actors are dropped.
pub(crate) fn start_thread<F: Future<Output = ()>>(
    make: impl FnOnce() -> F + Send + 'static,
) -> io::Result<Gone> {
    let ((give, take), (alive, gone)) = (std::sync::mpsc::channel::<Runtime>(), oneshot::channel());
    let run = move || {
        let Ok(runtime) = take.recv() else { return };
        LocalSet::new().block_on(&runtime, make());
        drop(alive);
    };
    std::thread::Builder::new().name("onceward-actors".into()).stack_size(STACK_BYTES).spawn(run)?;
    // Made only now, because tokio panics if a runtime is dropped inside another.
    drop(give.send(Builder::new_current_thread().enable_time().build()?));
    Ok(gone)
}

type Birth = Box<dyn FnOnce(Arc<Host>) + Send>;

/// The threads that a busy runtime has for task actors, besides the supervisor's.
pub(super) struct Threads {
    host: Arc<Host>,
    most: usize,
    others: Vec<(mpsc::UnboundedSender<Birth>, Gone)>,
    turn: usize,
}

impl Threads {
    pub fn new(host: Arc<Host>, may_add: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { host, most: if may_add { cores.min(MAX_THREADS) } else { 1 }, others: Vec::new(), turn: 0 }
    }

    /// Has `birth` start an actor on the thread whose turn it is, while `residents` tasks have one.
    pub fn place(&mut self, residents: usize, birth: impl FnOnce(Arc<Host>) + Send + 'static) {
        let wanted = self.most.min(1 + residents / TASKS_PER_THREAD);
        if wanted > 1 + self.others.len()
            && let Err(error) = self.add()
        {
            tracing::warn!(%error, "no further thread can be started for tasks");
            self.most = 1 + self.others.len();
        }
        self.turn = (self.turn + 1) % wanted;
        match self.others.get(self.turn).filter(|_| self.turn + 1 < wanted) {
            Some((thread, _)) => drop(thread.send(Box::new(birth))),
            None => birth(self.host.clone()),
        }
    }

    fn add(&mut self) -> io::Result<()> {
        let ((births, mut inbox), host) =
            (mpsc::unbounded_channel::<Birth>(), Arc::new(self.host.for_another_thread()));
        let share = Cores::allowed().share(self.others.len(), self.most);
        let gone = start_thread(move || async move {
            share.bind();
            while let Some(birth) = inbox.recv().await {
                birth(host.clone());
            }
            // Each actor holds the host, and has been told to stop after the messages that it has.
            let began = Instant::now();
            while Arc::strong_count(&host) > 1 && began.elapsed() < STOPPING {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })?;
        self.others.push((births, gone));
        Ok(())
    }

    /// Ends the other threads, and waits until their actors are gone.
    pub fn end(&mut self) -> impl Future<Output = ()> + use<> {
        let others: Vec<_> = self.others.drain(..).map(|(_, gone)| gone).collect();
        async { drop(futures_util::future::join_all(others).await) }
    }
}
