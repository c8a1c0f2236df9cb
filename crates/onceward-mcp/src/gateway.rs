//! What all of a gateway's clients have in common: its file, its store and its task.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceward::{CallRef, CaseId, Error, Standby, Task, TaskId};
use onceward_flow::ToolFile;
use serde_json::json;
use tokio::sync::{Notify, OnceCell, Semaphore};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::account::{Account, accounts};
use crate::tool::PendingRounds;
use crate::{Servers, lock};

/// How many requests may be open.
pub(crate) const MAX_REQUESTS: usize = 1024;

/// How often a request is sent to the store while its holder changes.
const TRIES: u32 = 8;

/// Stands between MCP clients and their servers. Each tool call is a step of its one open task. Clones are the same gateway.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    runtime: Standby,
    pub file: ToolFile,
    pub servers: Servers,
    accounts: OnceCell<HashMap<String, Account>>,
    /// A permit for each request that is open.
    pub requests: Arc<Semaphore>,
    named: Option<TaskId>,
    task: tokio::sync::Mutex<Option<TaskId>>,
    /// The attempts that are under way.
    pub attempts: TaskTracker,
    /// Rung after each, for the calls that wait their turn.
    pub attempt_ended: Notify,
    /// By tool: the digest of its definition when it was first called, or nothing if it never was.
    first_seen: Mutex<HashMap<String, Option<String>>>,
    /// The calls whose client has been asked for input.
    pub unanswered: PendingRounds,
    /// The calls that are being waited on with no client.
    pub followed: Mutex<HashSet<CallRef>>,
}

impl Gateway {
    /// A gateway to the servers of `file`. `task` names its task, which otherwise is a new one.
    ///
    /// The runtime needs the loader of the [`FlowFiles`](onceward_flow::FlowFiles) that has these `servers`.
    pub fn new(runtime: impl Into<Standby>, file: ToolFile, servers: Servers, task: Option<TaskId>) -> Self {
        servers.serve_for(file.path().into());
        Self(Arc::new(Inner {
            runtime: runtime.into(),
            accounts: OnceCell::new(),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            file,
            servers,
            named: task,
            task: tokio::sync::Mutex::default(),
            attempts: TaskTracker::new(),
            attempt_ended: Notify::new(),
            first_seen: Mutex::default(),
            unanswered: PendingRounds::default(),
            followed: Mutex::default(),
        }))
    }

    /// Its task, which is started or taken up if that has not happened yet.
    ///
    /// # Errors
    /// If the store cannot be used, or has another kind of task under the name given.
    pub async fn task(&self) -> Result<TaskId, Error> {
        let mut known = self.0.task.lock().await;
        if let Some(task) = &*known {
            return Ok(task.clone());
        }
        let id = self.0.named.clone().map_or_else(|| format!("mcp-{}", Uuid::now_v7()).parse(), Ok)?;
        let (flow, accounts) = (self.0.file.flow(), self.accounts().await?);
        self.retrying(async || {
            let mut task = self.0.runtime.runtime().await?.start(flow, json!({})).id(id.as_str());
            for (entry, account) in accounts {
                task = task.context(format!("settings.{entry}"), &account.settings);
            }
            let task = task.await?;
            // A task that is taken up again goes by today's entries.
            if self.0.named.is_some() && !task.runs(flow).await? && !task.report().await?.ended {
                task.migrate("the gateway", flow).await?;
            }
            Ok(())
        })
        .await?;
        Ok(known.insert(id).clone())
    }

    /// Lets go of a task that takes no more calls, and says whether a new one will follow it.
    pub(crate) async fn outlive(&self, task: &TaskId) -> Result<bool, Error> {
        let is_over =
            self.0.named.is_none() && self.with(task, async |task| task.report().await).await?.ended;
        self.0.task.lock().await.take_if(|known| is_over && known == task);
        Ok(is_over)
    }

    async fn retrying<T, F: Future<Output = Result<T, Error>>>(
        &self,
        work: impl Fn() -> F,
    ) -> Result<T, Error> {
        for tried in 1..TRIES {
            match work().await {
                Err(error) if error.is_passing() => {
                    tokio::time::sleep(Duration::from_millis(10 << tried)).await
                }
                result => return result,
            }
        }
        work().await
    }

    /// Does something to a task that does no harm if it is done twice.
    pub(crate) async fn with<T, F: Future<Output = Result<T, Error>>>(
        &self,
        task: &TaskId,
        work: impl Fn(Task) -> F,
    ) -> Result<T, Error> {
        self.retrying(async || work(self.0.runtime.runtime().await?.task(task)?).await).await
    }

    /// The digest that a tool's definition had when any gateway of this store first called it. One that is about to gives it `now`.
    pub(crate) async fn first_seen(&self, tool: &str, now: Option<&str>) -> Result<Option<String>, Error> {
        if let Some(known) =
            lock(&self.0.first_seen).get(tool).filter(|known| known.is_some() || now.is_none())
        {
            return Ok(known.clone());
        }
        let name = format!("tool/{tool}");
        let first = self
            .retrying(async || {
                let notes = self.0.runtime.runtime().await?;
                if let Some(now) = now {
                    notes.note_once(&name, now).await.map(Some)
                } else {
                    notes.note(&name).await
                }
            })
            .await?;
        lock(&self.0.first_seen).insert(tool.into(), first.clone());
        Ok(first)
    }

    async fn accounts(&self) -> Result<&HashMap<String, Account>, Error> {
        let find = || self.retrying(async || accounts(&self.0.runtime.runtime().await?, &self.0.file).await);
        self.0.accounts.get_or_try_init(find).await
    }

    pub(crate) async fn account(&self, entry: &str) -> Result<Account, Error> {
        let account = self.accounts().await?.get(entry).cloned();
        account.ok_or_else(|| Error::Flow(format!("the file has no server {entry}")))
    }

    pub(crate) async fn decide(&self, case: CaseId, verdict: onceward::Verdict) -> Result<(), Error> {
        self.retrying(async || self.0.runtime.runtime().await?.decide(case, verdict.clone()).await.map(drop))
            .await
    }

    /// Gives the attempts that are under way this long to end.
    pub async fn drain(&self, patience: Duration) {
        self.0.attempts.close();
        let _ = tokio::time::timeout(patience, self.0.attempts.wait()).await;
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("file", &self.0.file.path()).finish_non_exhaustive()
    }
}
