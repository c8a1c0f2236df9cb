//! The embedded store: a commit log for durability, and sled for reading.

mod commit_log;
mod copy;
mod file_identity;
mod folder;
mod fragments;
mod history;
mod index;
mod intake;
mod layers;
mod log_reader;
mod opening;
mod readers;
mod recent;
mod repair;
mod scan;
mod segment;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use onceward_core::{Record, Summary, TaskId, Timestamp};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::folder::Folder;
use self::history::History;
use self::layers::Layers;
use self::readers::Readers;
use self::recent::Head;
pub use self::repair::{AffectedTask, Repair};
pub use self::verify::{Damage, Verification};
use self::writer::{Ack, Job, Write};
use super::{Append, Cursor, Feed, Query, Remainder, Removal, Store, StoreError, Stored, Swap, codec};

/// Room for a usual record.
const RECORD_BYTES: usize = 160;
/// How often an operation is retried while no file descriptor is free.
const DESCRIPTOR_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A store in a folder, which one process holds at a time.
///
/// One thread gathers the appends of all tasks into a commit log and calls `fdatasync` once for each
/// group. They then move into sled in bulk. If sled is damaged or may have lost writes, opening
/// rebuilds it from the commit log. A copy of the folder opens as a restored backup does.
#[derive(Debug)]
pub struct SledStore {
    layers: Arc<Layers>,
    history: Arc<History>,
    jobs: mpsc::Sender<Job>,
    readers: Arc<Readers>,
}

impl SledStore {
    /// Opens the store in a folder, making it if there is none. This blocks.
    ///
    /// # Errors
    /// If it is in use, damaged, full, or from a newer version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::start(Folder::open(path.as_ref(), true)?)
    }

    /// Opens a store that is there already. This blocks.
    ///
    /// # Errors
    /// As [`open`](Self::open), and [`StoreError::Missing`].
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::start(Folder::open(path.as_ref(), false)?)
    }

    /// A second handle, for a future that outlives `self`.
    fn clone_handle(&self) -> Self {
        let Self { layers, history, jobs, readers } = self;
        Self {
            layers: layers.clone(),
            history: history.clone(),
            jobs: jobs.clone(),
            readers: readers.clone(),
        }
    }

    /// Repeats the idempotent `operation` for as long as it fails for lack of a file descriptor.
    fn retry_on_descriptor_exhaustion<T: Send + 'static>(
        &self,
        operation: impl Fn(&Self) -> Stored<T> + Send + 'static,
    ) -> Stored<T> {
        let store = self.clone_handle();
        Box::pin(async move {
            loop {
                let attempt = operation(&store);
                match attempt.await {
                    Err(error) if error.is_descriptor_exhaustion() => {}
                    result => return result,
                }
                tokio::time::sleep(DESCRIPTOR_RETRY_INTERVAL).await;
            }
        })
    }

    fn start(folder: Folder) -> Result<Self, StoreError> {
        let readers = Arc::new(Readers::new().map_err(StoreError::io(&folder.path))?);
        let (path, (jobs, queue), (give, opened)) = (folder.path.clone(), mpsc::channel(), mpsc::channel());
        // The writer opens sled, since it is the one to close it, and memory is freed faster by the thread that took it.
        let run = move || match opening::open(folder) {
            Ok(writer) => {
                let _ = give.send(Ok((writer.layers.clone(), writer.history.clone())));
                writer.run(&queue);
            }
            Err(error) => drop(give.send(Err(error))),
        };
        thread::Builder::new().name("onceward-writer".into()).spawn(run).map_err(StoreError::io(&path))?;
        let (layers, history) = opened.recv().unwrap_or(Err(StoreError::Closed))?;
        Ok(Self { layers, history, jobs, readers })
    }

    fn submit(&self, job: impl FnOnce(Ack) -> Job) -> Stored<()> {
        let (ack, acked) = oneshot::channel();
        let _ = self.jobs.send(job(ack));
        Box::pin(async { acked.await.unwrap_or(Err(StoreError::Closed)) })
    }

    fn write(&self, write: Write) -> Stored<()> {
        self.submit(|ack| Job::Write(write, ack))
    }

    fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Layers) -> Result<T, StoreError> + Send + 'static,
    ) -> Stored<T> {
        let (readers, layers) = (self.readers.clone(), self.layers.clone());
        Box::pin(async move { finish(readers.handle.spawn_blocking(move || read(&layers))).await })
    }

    /// Work that may take long gets a thread of the caller's runtime, so that it holds up no read.
    fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Layers) -> Result<T, StoreError> + Send + 'static,
    ) -> Stored<T> {
        let layers = self.layers.clone();
        Box::pin(async move { finish(tokio::task::spawn_blocking(move || work(&layers))).await })
    }
}

async fn finish<T>(work: JoinHandle<Result<T, StoreError>>) -> Result<T, StoreError> {
    work.await.unwrap_or(Err(StoreError::Closed))
}

impl Store for SledStore {
    fn append(&self, append: Append) -> Stored<()> {
        let after = match append.after() {
            Ok(after) => after,
            Err(error) => return Box::pin(async { Err(error) }),
        };
        let mut records = Vec::with_capacity(RECORD_BYTES * append.records.len());
        append.records.iter().for_each(|record| codec::put(&mut records, record));
        self.write(Write {
            task: Some((append.task, after, Head::Log(append.summary))),
            swaps: append.swaps,
            records,
        })
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        self.write(Write { swaps, ..Write::default() })
    }

    fn remove(&self, Removal { task, seq, keep_id, swaps }: Removal) -> Stored<()> {
        self.write(Write {
            task: Some((task, seq, if keep_id { Head::Removed } else { Head::Nothing })),
            swaps,
            records: Vec::new(),
        })
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        let task = task.clone();
        self.read(move |layers| layers.load(&task))
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        let query = query.clone();
        self.read(move |layers| layers.list(&query))
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        self.read(Layers::wakes)
    }

    fn get(&self, key: &str) -> Stored<Option<String>> {
        let key = key.to_owned();
        self.read(move |layers| layers.get(&key))
    }

    fn remainder(&self) -> Stored<Remainder> {
        self.work(Layers::remainder)
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        self.retry_on_descriptor_exhaustion(move |store| {
            let history = store.history.clone();
            store.read(move |layers| history.feed(from, || layers.end()))
        })
    }

    fn compact(&self) -> Stored<()> {
        self.retry_on_descriptor_exhaustion(|store| {
            let _ = store.jobs.send(Job::Seal);
            let (sealed, history) = (store.swap(Vec::new()), store.history.clone());
            let compacted = store.work(move |layers| history.compact(layers));
            Box::pin(async {
                sealed.await?;
                compacted.await
            })
        })
    }

    fn back_up(&self, to: &Path) -> Stored<()> {
        let (history, to) = (self.history.clone(), to.to_owned());
        self.work(move |layers| {
            history.without_rewrites(|commits| copy::copy_log(commits, layers.end(), &to))
        })
    }

    fn verify_files(&self) -> Stored<Option<Verification>> {
        let history = self.history.clone();
        self.work(move |layers| {
            history.without_rewrites(|commits| verify::verify_open_store(commits, layers)).map(Some)
        })
    }

    fn close(&self) -> Stored<()> {
        self.submit(Job::Close)
    }
}
