//! The line between one run of a flow and whatever answers it.

use std::any::Any;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use futures_util::{FutureExt, TryFutureExt};
use onceward_core::driver::{Answer, FlowInput, Recap};
use onceward_core::{Ask, Json, StepPath, TaskId};
use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::{Context, FlowError, Program};
use crate::Clock;

pub(crate) type AnswerTo = oneshot::Sender<(StepPath, Answer)>;

/// What a run of a flow says.
pub(crate) enum Said {
    Ask { scope: StepPath, name: SmolStr, ask: Ask, reply: AnswerTo },
    Other(FlowInput),
}

impl Said {
    /// What the driver is told. If an answer is awaited, the way back is kept under `request`.
    pub fn into_input(self, request: u64, waiting: &mut HashMap<u64, AnswerTo>) -> FlowInput {
        match self {
            Self::Other(input) => input,
            Self::Ask { scope, name, ask, reply } => {
                waiting.insert(request, reply);
                FlowInput::Ask { request, scope, name, ask: Box::new(ask) }
            }
        }
    }
}

pub(crate) struct Line {
    pub task: TaskId,
    pub program: Arc<Program>,
    pub clock: Arc<dyn Clock>,
    pub recap: Mutex<Recap>,
    pub say: Box<dyn Fn(Said) + Send + Sync>,
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text =
        panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", text.unwrap_or("with no message"))
}

impl Line {
    /// Asks for a step at once. The future waits for its answer, unless the recap has that.
    pub fn ask(
        &self,
        scope: StepPath,
        name: SmolStr,
        ask: Ask,
    ) -> impl Future<Output = (StepPath, Answer)> + use<> {
        let known = crate::lock(&self.recap).answer(&scope, &name, &ask.intent);
        if let Some((path, output)) = known {
            // Requests that are waited for are numbered from 1.
            (self.say)(Said::Other(FlowInput::Ask { request: 0, scope, name, ask: Box::new(ask) }));
            return tokio::task::coop::consume_budget().map(|()| (path, Answer::Done(output))).left_future();
        }
        let (reply, answer) = oneshot::channel();
        (self.say)(Said::Ask { scope, name, ask, reply });
        // No answer comes to a run that its task has dropped, and the run is aborted.
        answer
            .or_else(|_| std::future::pending::<Result<_, Infallible>>())
            .map(|Ok(answered)| answered)
            .right_future()
    }

    /// Runs the flow from its start, and says how it ended.
    pub async fn run(self: Arc<Self>, input: Json) {
        let body = async { (self.program.body)(Context::new(self.clone()), input).await };
        let caught = AssertUnwindSafe(body).catch_unwind().await;
        let result = caught
            .unwrap_or_else(|panic| Err(FlowError::halt(format!("the flow {}", panic_message(&*panic)))));
        (self.say)(Said::Other(match result {
            Ok(output) => FlowInput::Returned(output),
            Err(error) => {
                FlowInput::Left { cause: error.cause(), reason: error.message, origin: error.origin }
            }
        }));
    }
}
