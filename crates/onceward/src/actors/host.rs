//! Handing work to the host's runtime, and replies to callers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use onceward_core::StepPath;
use onceward_core::driver::Answer;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::task::Lingerers;
use crate::flow::AnswerTo;
use crate::lock;

/// No more jobs are waited for once there are this many.
const MOST_JOBS: usize = 64;

type Work = Box<dyn FnOnce() + Send>;

enum Job {
    Answer(AnswerTo, StepPath, Answer),
    Spawn(Work),
}

impl Job {
    fn run(self) {
        match self {
            Self::Answer(to, path, answer) => drop(to.send((path, answer))),
            Self::Spawn(spawn) => spawn(),
        }
    }
}

/// What is gathered for other threads.
#[derive(Default)]
struct Outbox {
    /// To be done on the host's runtime.
    jobs: Vec<Job>,
    /// Not left to that runtime, since a caller may be holding it up.
    replies: Vec<Work>,
}

impl Outbox {
    fn len(&self) -> usize {
        self.jobs.len() + self.replies.len()
    }
}

/// Sends off what is gathered when it is dropped, which it is even if the actors end first.
struct Courier(Arc<Host>);

impl Courier {
    /// Waits for as long as each turn of the actors brings more.
    async fn wait(self) {
        let (count, mut before) = (|| lock(&self.0.outbox).len(), 0);
        while count() < MOST_JOBS && std::mem::replace(&mut before, count()) < before {
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        let Host { handle, outbox, due, .. } = &*self.0;
        let Outbox { jobs, replies } = std::mem::take(&mut *lock(outbox));
        if !jobs.is_empty() {
            handle.spawn(async { jobs.into_iter().for_each(Job::run) });
        }
        if !replies.is_empty() {
            lock(due).extend(replies);
            std::iter::from_fn(|| lock(due).pop_front()).for_each(|reply| reply());
        }
    }
}

/// The host's runtime, as one thread of actors reaches it. Waking another thread costs more than most jobs do,
/// so jobs cross over together.
pub(crate) struct Host {
    handle: Handle,
    outbox: Mutex<Outbox>,
    /// The replies that are being given, by all threads.
    due: Arc<Mutex<VecDeque<Work>>>,
    pub(super) lingerers: Arc<Lingerers>,
    /// Each leash holds a receiver.
    running: watch::Sender<()>,
}

impl Host {
    pub fn new(handle: Handle) -> Self {
        Self {
            handle,
            outbox: Mutex::default(),
            lingerers: Arc::default(),
            due: Arc::default(),
            running: watch::Sender::new(()),
        }
    }

    pub(super) fn for_another_thread(&self) -> Self {
        Self { due: self.due.clone(), running: self.running.clone(), ..Self::new(self.handle.clone()) }
    }

    /// Waits until none of the user's futures is left.
    pub async fn is_quiet(&self) {
        self.running.closed().await;
    }

    /// It is not quiet until this is dropped.
    pub(super) fn stay_busy(&self) -> watch::Receiver<()> {
        self.running.subscribe()
    }

    /// For a caller that has just been woken: gives the other replies that are due. Waking it may have taken the processor
    /// from the actors, and the two would otherwise change places for each reply.
    pub async fn help_to_reply(&self) {
        let due: Vec<Work> = lock(&self.due).drain(..).collect();
        if !due.is_empty() {
            due.into_iter().for_each(|reply| reply());
            // tokio lets no other worker take the task that was woken last, and this caller may go on to block.
            tokio::task::yield_now().await;
        }
    }

    /// Has the future that `make` gives run on the host's runtime.
    pub(super) fn spawn<F>(self: &Arc<Self>, make: impl FnOnce() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.gather(|outbox| outbox.jobs.push(Job::Spawn(Box::new(|| drop(tokio::spawn(make()))))));
    }

    /// Has a flow answered.
    pub(super) fn answer(self: &Arc<Self>, to: AnswerTo, path: StepPath, answer: Answer) {
        self.gather(|outbox| outbox.jobs.push(Job::Answer(to, path, answer)));
    }

    /// Has a caller answered.
    pub(super) fn reply(self: &Arc<Self>, reply: impl FnOnce() + Send + 'static) {
        self.gather(|outbox| outbox.replies.push(Box::new(reply)));
    }

    fn gather(self: &Arc<Self>, add: impl FnOnce(&mut Outbox)) {
        let mut outbox = lock(&self.outbox);
        add(&mut outbox);
        if outbox.len() == 1 {
            drop(outbox);
            tokio::task::spawn_local(Courier(self.clone()).wait());
        }
    }
}
