//! Running the whole-system tests on PostgreSQL, which they do when `TEST_POSTGRES` holds a server's URL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use onceward::store::{Append, Cursor, Feed, Query, Remainder, Removal, Store, Stored, Swap};
use onceward::{Record, Summary, TaskId, Timestamp};

/// The URL of a new store on that server.
pub fn new_store() -> Option<String> {
    let server = std::env::var("TEST_POSTGRES").ok()?;
    Some(format!("{server}?lease=2s&schema=test_{}", fastrand::u64(..)))
}

/// A new store there, or else this folder.
pub fn new_store_or(folder: &tempfile::TempDir) -> String {
    new_store().unwrap_or_else(|| folder.path().display().to_string())
}

/// A store that answers before virtual time can move, has one host, and stays open.
#[derive(Clone)]
pub struct Prompt(Arc<dyn Store>, Arc<AtomicUsize>);

impl Prompt {
    pub fn new(store: impl Store) -> Self {
        Self(Arc::new(store), Arc::default())
    }

    /// How often a log has been read.
    pub fn loads(&self) -> usize {
        self.1.load(Ordering::Relaxed)
    }
}

fn at_once<T: Send + 'static>(answer: Stored<T>) -> Stored<T> {
    Box::pin(std::future::ready(futures_executor::block_on(tokio::task::unconstrained(answer))))
}

impl Store for Prompt {
    fn append(&self, append: Append) -> Stored<()> {
        at_once(self.0.append(append))
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        at_once(self.0.swap(swaps))
    }

    fn remove(&self, removal: Removal) -> Stored<()> {
        at_once(self.0.remove(removal))
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        self.1.fetch_add(1, Ordering::Relaxed);
        at_once(self.0.load(task))
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        at_once(self.0.list(query))
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        at_once(self.0.wakes())
    }

    fn get(&self, key: &str) -> Stored<Option<String>> {
        at_once(self.0.get(key))
    }

    fn remainder(&self) -> Stored<Remainder> {
        at_once(self.0.remainder())
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        at_once(self.0.feed(from))
    }

    fn close(&self) -> Stored<()> {
        Box::pin(async { Ok(()) })
    }
}
