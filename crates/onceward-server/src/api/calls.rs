//! Open tasks, through which an agent in any language guards its tool calls.

use onceward::{ActionError, CallResult, CaseId, FaultKind, Json, Report, Task, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::OfTask;
use super::values::{Count, Span};
use crate::problem::Problem;
use crate::routes::Cx;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InTask {
    task: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OfCall {
    task: String,
    call: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Proposal {
    /// The call's id. The same id gives the recorded result, and is how to ask again.
    id: String,
    action: String,
    /// By default `{}`.
    args: Option<Json>,
}

/// Where a call stands.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(super) enum CallState {
    /// It was applied.
    Done { output: Json },
    /// It had no effect.
    Failed { message: String },
    /// It was not made and never will be, because another call of its action is in flight or in doubt.
    Held { message: String },
    /// It may or may not have taken effect. Ask again under the same id to learn which.
    Unknown { message: String, case: Option<CaseId> },
    /// It needs a person, or the brakes off. Ask again under the same id.
    Waiting { message: String, case: Option<CaseId> },
    /// It has been begun, and its outcome has not been reported.
    Running { message: String },
    /// Propose it again under the same id, to begin its next attempt.
    Again,
    /// Carry it out now, with these arguments, and report its outcome by the deadline. Nobody is told so twice.
    Begun { key: String, attempt: u32, args: Json, deadline: Timestamp },
}

impl From<CallResult> for CallState {
    fn from(result: CallResult) -> Self {
        match result {
            CallResult::Done(output) => Self::Done { output },
            CallResult::Begun { key, attempt, args, deadline } => {
                Self::Begun { key: key.to_string(), attempt, args, deadline }
            }
            CallResult::Again => Self::Again,
            CallResult::Failed(_) => Self::Failed { message: result.to_string() },
            CallResult::Held(_) | CallResult::Yields { .. } => Self::Held { message: result.to_string() },
            CallResult::Unknown(case) => Self::Unknown { message: result.to_string(), case },
            CallResult::Waiting { case, .. } => Self::Waiting { message: result.to_string(), case },
            CallResult::Running => Self::Running { message: result.to_string() },
        }
    }
}

async fn own_task(cx: &Cx, id: &str) -> Result<Task, Problem> {
    let task = cx.task(id)?;
    cx.authorize_task_change(&task).await.map(|()| task)
}

pub(super) async fn propose(cx: Cx, InTask { task }: InTask, call: Proposal) -> Result<CallState, Problem> {
    let args = call.args.unwrap_or_else(|| json!({}).into());
    Ok(own_task(&cx, &task).await?.propose(&call.id, &call.action, args).await?.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Applied,
    Transient,
    Rejected,
    Halt,
    Unknown,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AttemptEnd {
    attempt: Count,
    /// `transient`, `rejected` and `halt` say that it certainly had no effect. In any doubt, say `unknown`.
    outcome: Outcome,
    /// With `applied`.
    output: Option<Json>,
    /// With any other outcome.
    error: Option<String>,
    /// With `transient`: the service's own hint, such as `30s`.
    retry_after: Option<Span>,
}

pub(super) async fn finish(cx: Cx, of: OfCall, end: AttemptEnd) -> Result<CallState, Problem> {
    let hint = end.retry_after.map(|span| span.0);
    let fault = |kind| {
        Err(hint.into_iter().fold(
            ActionError::new(kind, end.error.as_deref().unwrap_or("no cause was given")),
            ActionError::retry_after,
        ))
    };
    let result = match end.outcome {
        Outcome::Applied => Ok(&end.output),
        Outcome::Transient => fault(FaultKind::Transient),
        Outcome::Rejected => fault(FaultKind::Rejected),
        Outcome::Halt => fault(FaultKind::Halt),
        Outcome::Unknown => fault(FaultKind::Unknown),
    };
    Ok(own_task(&cx, &of.task).await?.finish(&of.call, end.attempt.0, result).await?.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Completion {
    output: Option<Json>,
}

pub(super) async fn complete(
    cx: Cx,
    of: OfTask,
    Completion { output }: Completion,
) -> Result<Report, Problem> {
    own_task(&cx, &of.task).await?;
    of.tell(&cx, async |task| task.complete(output).await).await
}
