//! Starting a task.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use onceward_core::{Autonomy, Grant, HostContext, Json};
use serde::Serialize;
use uuid::Uuid;

use super::task::within_limits;
use super::{Runtime, Task};
use crate::Error;
use crate::actors::Outset;
use crate::flow::Program;

/// A task that starts when this is awaited, which gives its handle once the start is on stable storage.
/// While the runtime has as many active tasks as it may, that waits.
#[must_use = "a task does not start until this is awaited"]
pub struct NewTask {
    runtime: Runtime,
    program: Arc<Program>,
    input: Result<Json, Error>,
    id: Option<String>,
    grants: Vec<Grant>,
    autonomy: Autonomy,
    context: HostContext,
}

impl NewTask {
    pub(super) fn new(runtime: Runtime, program: Arc<Program>, input: &impl Serialize) -> Self {
        let input = Json::encode(input).map_err(Error::value("input"));
        Self {
            runtime,
            program,
            input,
            id: None,
            grants: Vec::new(),
            autonomy: Autonomy::default(),
            context: HostContext::new(),
        }
    }

    /// Names the task, which otherwise gets a UUID. If the id exists with the same flow and input, that
    /// task goes on and is granted nothing more; with another, the start is refused.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Gives the task a grant.
    pub fn grant(mut self, grant: Grant) -> Self {
        self.grants.push(grant);
        self
    }

    /// Narrows what the task may do unasked.
    pub fn autonomy(mut self, autonomy: Autonomy) -> Self {
        self.autonomy = autonomy;
        self
    }

    /// Adds a value to the host's context, for this task alone.
    pub fn context(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.context.insert(key.into(), value.into());
        self
    }

    async fn start(self) -> Result<Task, Error> {
        let Self { runtime, program, input, id, grants, autonomy, context } = self;
        program.flaw.clone().map_or(Ok(()), Err)?;
        // A task whose code could not be found again after a restart is not started.
        let is_known = match program.definition {
            Some(_) => runtime.shared.loader.is_some(),
            None => runtime.shared.flows.contains_key(&program.name),
        };
        if !is_known {
            let builder = if program.definition.is_some() { "loader" } else { "flow" };
            return Err(Error::Flow(format!(
                "the flow {} needs `Builder::{builder}` before its tasks can start",
                program.name
            )));
        }
        let (input, named) = (input?, id.is_some());
        let task =
            id.map_or_else(|| Ok(Task::new(runtime.clone(), Uuid::now_v7().into())), |id| runtime.task(id))?;
        within_limits("input")(&input)?;
        task.open(program, Outset { input, grants, autonomy, context, named }, runtime.drive).await?;
        Ok(task)
    }
}

impl IntoFuture for NewTask {
    type Output = Result<Task, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for NewTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewTask")
            .field("flow", &self.program.name)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
