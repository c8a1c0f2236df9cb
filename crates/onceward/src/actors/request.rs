//! What a handle, or another task, asks of a task.

use std::sync::Arc;

use onceward_core::driver::{CallResult, ChildOrder, Command};
use onceward_core::{Autonomy, ChildStatus, Grant, HostContext, Json, Report, TaskId};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::Error;
use crate::flow::Program;

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// How a task is to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outset {
    pub input: Json,
    pub grants: Vec<Grant>,
    pub autonomy: Autonomy,
    pub context: HostContext,
    /// Whether the starter chose the id. One that was made just now has no log to look for.
    pub named: bool,
}

/// A task to start, or to go on with if its id exists.
pub(crate) struct Begin {
    pub program: Arc<Program>,
    pub outset: Outset,
    /// The flow's own context, or why a new task is refused.
    pub flow_context: Result<HostContext, Error>,
    pub parent: Option<Parent>,
    /// What a new task's keys are made from, unless the runtime has a seed.
    pub nonce: Uuid,
    /// What the task's traces hang from.
    pub span: tracing::Span,
}

/// What a child has from its parent besides its order.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parent {
    pub task: TaskId,
    pub depth: u8,
    pub secrets: Vec<String>,
}

/// Commands, to be taken in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub commands: Vec<Command>,
    pub drive: bool,
}

/// What is to be done about one call of an open task.
#[derive(Serialize, Deserialize)]
pub(crate) struct AboutCall {
    pub call: String,
    /// Its action and arguments, if it is to be proposed by the task's own flow.
    pub proposal: Option<(String, Json)>,
    pub commands: Vec<Command>,
    /// Whether the caller would carry it out.
    pub begins: bool,
}

/// When a look is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum When {
    Now,
    Settled,
    /// Once it has settled, having been taken up if it has no actor.
    Woken,
}

pub(crate) enum Request {
    Begin {
        begin: Box<Begin>,
        drive: bool,
        reply: Reply<()>,
    },
    /// With no commands, the task is only taken up.
    Command {
        orders: Orders,
        reply: Reply<()>,
    },
    /// Says where the call stands afterwards.
    Call {
        about: Box<AboutCall>,
        reply: Reply<CallResult>,
    },
    /// A task with no actor gives no report.
    Look {
        when: When,
        reply: Reply<Option<Box<Report>>>,
    },
    /// From its parent.
    Child {
        order: Box<ChildOrder>,
        parent: Parent,
        reply: Reply<ChildStatus>,
    },
    /// A timer is due, or a child has news.
    Wake,
}

impl Request {
    pub fn refuse(self, task: &TaskId, error: Error) {
        match self {
            Self::Begin { reply, .. } | Self::Command { reply, .. } => drop(reply.send(Err(error))),
            Self::Call { reply, .. } => drop(reply.send(Err(error))),
            Self::Look { reply, .. } => drop(reply.send(Err(error))),
            Self::Child { reply, .. } => drop(reply.send(Err(error))),
            Self::Wake => tracing::error!(%task, %error, "the task cannot be taken up, and stays as it is"),
        }
    }
}
