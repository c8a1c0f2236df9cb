//! Asking on the socket.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use onceward_core::{Record, Summary, TaskId, Timestamp};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::{Answer, Ask, PROTOCOL, receive, send, with_socket};
use crate::store::{
    Append, Cursor, Feed, Query, Remainder, Removal, Store, StoreError, Stored, Swap, Verification,
};
use crate::{Error, lock};

/// How many requests one client has open at once.
const MAX_REQUESTS: usize = 64;
const BUSY_RETRY_DELAY: std::time::Duration = std::time::Duration::from_millis(500);

/// The way to the process that holds a store.
#[derive(Clone)]
pub(crate) struct Client(Arc<Inner>);

struct Inner {
    store: PathBuf,
    presence: Mutex<Option<BufReader<UnixStream>>>,
    requests: Semaphore,
}

async fn exchange(store: &Path, ask: &Ask) -> io::Result<(Answer, BufReader<UnixStream>)> {
    let stream = with_socket(store, |path| std::os::unix::net::UnixStream::connect(path))?;
    stream.set_nonblocking(true)?;
    let mut stream = BufReader::new(UnixStream::from_std(stream)?);
    send(&mut stream, ask).await?;
    Ok((receive(&mut stream).await?, stream))
}

impl Client {
    /// Nothing, if nobody answers.
    pub async fn connect(store: &Path, keeps: bool) -> Result<Option<Self>, Error> {
        match exchange(store, &Ask::Hello { keeps }).await {
            Ok((Answer::Hello(PROTOCOL), presence)) => Ok(Some(Self(Arc::new(Inner {
                store: store.into(),
                presence: Mutex::new(Some(presence)),
                requests: Semaphore::new(MAX_REQUESTS),
            })))),
            Ok(_) => {
                Err(Error::Holder("the process that holds the store is another version of Onceward".into()))
            }
            Err(_) => Ok(None),
        }
    }

    pub async fn ask(&self, ask: Ask) -> Result<Answer, Error> {
        loop {
            let permit = self.0.requests.acquire().await;
            match exchange(&self.0.store, &ask).await.map(|(answer, _)| answer) {
                Ok(Answer::Busy) => drop(permit),
                Ok(Answer::Failed(failure)) => return Err(failure.into()),
                Ok(answer) => return Ok(answer),
                Err(_) => return Err(Error::Gone),
            }
            tokio::time::sleep(BUSY_RETRY_DELAY).await;
        }
    }

    /// Whether the holder has left while this still wanted it.
    pub fn has_lost_holder(&self) -> bool {
        let is_shut = |presence: &BufReader<UnixStream>| {
            !presence
                .get_ref()
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        lock(&self.0.presence).as_ref().is_some_and(is_shut)
    }

    fn stored<T: Send + 'static>(&self, ask: Ask, take: fn(Answer) -> Option<T>) -> Stored<T> {
        let client = self.clone();
        Box::pin(async move {
            let answer = client.ask(ask).await.map_err(|error| match error {
                Error::Store(error) => error,
                Error::Gone => StoreError::Closed,
                error => StoreError::Other(error.to_string()),
            })?;
            take(answer).ok_or_else(|| StoreError::Other("its holder gave an answer of another kind".into()))
        })
    }
}

fn done(_: Answer) -> Option<()> {
    Some(())
}

/// Only the holder's own actors append, and take tasks up.
impl Store for Client {
    fn append(&self, _: Append) -> Stored<()> {
        Box::pin(async { Err(StoreError::Closed) })
    }

    fn wakes(&self) -> Stored<Vec<(TaskId, Timestamp)>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn remainder(&self) -> Stored<Remainder> {
        Box::pin(async { Err(StoreError::Closed) })
    }

    fn swap(&self, swaps: Vec<Swap>) -> Stored<()> {
        self.stored(Ask::Swap(swaps), done)
    }

    fn remove(&self, removal: Removal) -> Stored<()> {
        self.stored(Ask::Remove(removal), done)
    }

    fn load(&self, task: &TaskId) -> Stored<Vec<Record>> {
        self.stored(
            Ask::Load(task.clone()),
            |answer| if let Answer::Log(log) = answer { Some(log) } else { None },
        )
    }

    fn list(&self, query: &Query) -> Stored<Vec<(TaskId, Summary)>> {
        self.stored(
            Ask::List(query.clone()),
            |answer| if let Answer::Page(page) = answer { Some(page) } else { None },
        )
    }

    fn get(&self, key: &str) -> Stored<Option<String>> {
        self.stored(
            Ask::Get(key.into()),
            |answer| if let Answer::Value(value) = answer { Some(value) } else { None },
        )
    }

    fn feed(&self, from: Option<Cursor>) -> Stored<Feed> {
        self.stored(Ask::Feed(from), |answer| if let Answer::Feed(feed) = answer { Some(feed) } else { None })
    }

    fn compact(&self) -> Stored<()> {
        self.stored(Ask::Compact, done)
    }

    fn back_up(&self, to: &Path) -> Stored<()> {
        self.stored(Ask::BackUp(std::path::absolute(to).unwrap_or_else(|_| to.into())), done)
    }

    fn verify_files(&self) -> Stored<Option<Verification>> {
        self.stored(Ask::VerifyFiles, |answer| {
            if let Answer::Verification(verification) = answer { Some(verification) } else { None }
        })
    }

    fn close(&self) -> Stored<()> {
        lock(&self.0.presence).take();
        Box::pin(async { Ok(()) })
    }
}
