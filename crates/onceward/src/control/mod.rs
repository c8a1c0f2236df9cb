//! How processes that share a store reach each other: through a private local socket to the one that holds a
//! folder, or by letters to the one that owns a task. Both carry the same requests.
//!
//! A connection to the socket carries one request and its answer, each as a line of JSON. A client also keeps one
//! connection open for as long as it lives, so that the holder does not leave between two requests.

mod client;
mod errand;
mod peers;
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use onceward_core::driver::{Brakes, CallResult, ChildOrder, Refusal};
use onceward_core::{ChildStatus, HostContext, Json, Record, Summary, TaskId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

pub(crate) use self::client::Client;
pub(crate) use self::server::serve;
use crate::Error;
use crate::actors::{AboutCall, Orders, Outset, Parent, When};
use crate::store::{Cursor, Feed, Query, Removal, StoreError, Swap, Verification};

/// Raised whenever a request or an answer changes its form.
const PROTOCOL: u32 = 3;

/// Whether the socket is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Service {
    Open,
    /// Until no client is left and the work that they handed over has settled.
    Finishing,
    Closed,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    /// The connection then stays open. With `keeps`, the holder stays for as long as it does.
    Hello {
        keeps: bool,
    },
    Start {
        task: TaskId,
        flow: String,
        definition: Option<Json>,
        outset: Outset,
        flow_context: Option<HostContext>,
        drive: bool,
    },
    Command(TaskId, Orders),
    Call(TaskId, Box<AboutCall>),
    Look(TaskId, When),
    Child(Box<ChildOrder>, Parent),
    Wake(TaskId),
    Brake {
        action: Option<String>,
        on: bool,
    },
    Load(TaskId),
    List(Query),
    Get(String),
    Feed(Option<Cursor>),
    Swap(Vec<Swap>),
    Remove(Removal),
    Compact,
    BackUp(PathBuf),
    VerifyFiles,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Hello(u32),
    Call(CallResult),
    Child(ChildStatus),
    /// Whether the task has an actor and, if so, whether the brakes hold it.
    Seen(Option<(onceward_core::Seq, bool)>),
    Brakes(Brakes),
    Log(Vec<Record>),
    Page(Vec<(TaskId, Summary)>),
    Value(Option<String>),
    Feed(Feed),
    Verification(Option<Verification>),
    Failed(Failure),
    /// The holder has no connection to spare for a request that waits. The client sends it again later.
    Busy,
}

/// The errors that a client acts on, and the text of any other.
#[derive(Serialize, Deserialize)]
pub(crate) enum Failure {
    NoCode(String),
    NoSuchTask(TaskId),
    Removed(TaskId),
    Conflict,
    Refused(Refusal),
    Interrupted(TaskId),
    Gone,
    Other(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NoCode(flow) => Self::NoCode(flow),
            Error::NoSuchTask(task) => Self::NoSuchTask(task),
            Error::Store(StoreError::Removed(task)) => Self::Removed(task),
            Error::Store(StoreError::Conflict) => Self::Conflict,
            Error::Refused(refusal) => Self::Refused(refusal),
            Error::Interrupted(task) => Self::Interrupted(task),
            Error::Closed | Error::Gone | Error::Store(StoreError::Closed) => Self::Gone,
            other => Self::Other(other.to_string()),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoCode(flow) => Self::NoCode(flow),
            Failure::NoSuchTask(task) => Self::NoSuchTask(task),
            Failure::Removed(task) => StoreError::Removed(task).into(),
            Failure::Conflict => StoreError::Conflict.into(),
            Failure::Refused(refusal) => Self::Refused(refusal),
            Failure::Interrupted(task) => Self::Interrupted(task),
            Failure::Gone => Self::Gone,
            Failure::Other(text) => Self::Holder(text),
        }
    }
}

/// The folder, private to its owner, that the socket is in.
fn socket_folder(store: &Path) -> PathBuf {
    store.join("control")
}

/// Gives `work` the socket's path. One that is too long for a socket is reached through its open folder.
fn with_socket<T>(store: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = socket_folder(store).join("socket");
    if path.as_os_str().len() < 100 {
        return work(&path);
    }
    let folder = File::open(socket_folder(store))?;
    work(Path::new(&format!("/proc/self/fd/{}/socket", folder.as_raw_fd())))
}

async fn send(stream: &mut BufReader<UnixStream>, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

async fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> io::Result<T> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
