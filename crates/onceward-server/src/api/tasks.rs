//! Starting, listing and steering tasks.

use onceward::store::Query;
use onceward::{Autonomy, CaseKind, Error, HostContext, Json, Report, State, TaskId, TaskLine};
use onceward_flow::GATEWAY_FLOW;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::grants::NewGrant;
use super::values::{Count, PageSize, Span, page_size, seq};
use super::{OfTask, Waiting, flows, reporting};
use crate::problem::Problem;
use crate::routes::{Cx, Nothing};
use crate::server::Role;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    state: Option<State>,
    flow: Option<String>,
    /// Only tasks with an open case of this kind.
    case: Option<CaseKind>,
    unfinished: Option<bool>,
    /// Only tasks that last moved longer ago than this.
    older_than: Option<Span>,
    /// The `next` of the page before.
    after: Option<String>,
    limit: Option<PageSize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TaskPage {
    tasks: Vec<TaskLine>,
    /// The `after` of the next page, if there is one.
    next: Option<TaskId>,
}

pub(super) async fn list(cx: Cx, filter: Filter) -> Result<TaskPage, Problem> {
    let limit = page_size(filter.limit);
    let query = Query {
        state: filter.state,
        flow: filter.flow,
        case: filter.case,
        unfinished: filter.unfinished.unwrap_or_default(),
        after: filter.after.as_deref().map(str::parse).transpose().map_err(Problem::invalid)?,
        limit: limit + 1,
        ..Query::default()
    };
    let query = filter.older_than.map(|span| span.0).into_iter().fold(query, Query::older_than);
    let mut tasks: Vec<TaskLine> = cx.runtime.list(&query).await?.into_iter().map(TaskLine::from).collect();
    let has_more = tasks.len() > limit;
    tasks.truncate(limit);
    Ok(TaskPage { next: tasks.last().filter(|_| has_more).map(|last| last.task.clone()), tasks })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTask {
    /// The name of an installed flow.
    flow: Option<String>,
    /// Instead, the text of a flow file. Only for operators.
    definition: Option<String>,
    /// With an id that exists, that task goes on and is granted nothing more.
    id: Option<String>,
    /// By default `{}`.
    input: Option<Json>,
    /// Only for operators.
    grants: Option<Vec<NewGrant>>,
    autonomy: Option<Autonomy>,
    /// Values such as the model. A task asks before it writes under changed ones. An agent's keys get `agent.` before them.
    context: Option<HostContext>,
}

pub(super) async fn start(cx: Cx, Waiting { wait }: Waiting, new: NewTask) -> Result<Report, Problem> {
    let grants = new.grants.unwrap_or_default();
    if new.definition.is_some() || !grants.is_empty() {
        cx.bearer.needs(Role::Operator)?;
    }
    let is_installed = new.definition.is_none();
    let flow = match (new.flow, new.definition) {
        (Some(name), None) => flows::installed(&cx, &name)?,
        (None, Some(text)) => flows::to_run(&cx, &text)?.flow().untyped(),
        _ => return Err(Problem::invalid("give either `flow` or `definition`")),
    };
    if cx.bearer.role == Role::Agent {
        authorize_agent_start(&cx, flow.name(), new.id.as_deref()).await?;
    }
    let mut task = cx
        .runtime
        .start(&flow, new.input.unwrap_or_else(|| json!({}).into()))
        .autonomy(new.autonomy.unwrap_or_default());
    for grant in grants {
        task = task.grant(grant.by(&cx.bearer.name)?);
    }
    let owner = if cx.bearer.role == Role::Agent { "agent." } else { "" };
    task = new
        .context
        .into_iter()
        .flatten()
        .fold(task, |task, (key, value)| task.context(format!("{owner}{key}"), value));
    let start_task = async {
        let task = new.id.into_iter().fold(task, onceward::NewTask::id).await?;
        if is_installed {
            cx.server.flows.record_definition(&cx.runtime, flow.name(), &task).await?;
        }
        Ok(task)
    };
    reporting(&cx, wait, start_task).await
}

/// A start with an existing `id` resumes that task, narrows its autonomy and changes its context.
async fn authorize_agent_start(cx: &Cx, flow_name: &str, id: Option<&str>) -> Result<(), Problem> {
    if flow_name == GATEWAY_FLOW {
        return cx.bearer.needs(Role::Operator);
    }
    let Some(id) = id else { return Ok(()) };
    match cx.server.flows.contains_task(&cx.runtime, &cx.runtime.task(id)?).await {
        Ok(true) | Err(Error::NoSuchTask(_)) => Ok(()),
        Ok(false) => cx.bearer.needs(Role::Operator),
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn report(cx: Cx, of: OfTask) -> Result<Report, Problem> {
    of.tell(&cx, async |_| Ok(())).await
}

pub(super) async fn resume(cx: Cx, of: OfTask, _: Nothing) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.resume().await).await
}

pub(super) async fn retry(cx: Cx, of: OfTask, _: Nothing) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.retry(&cx.bearer.name).await).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Seen {
    /// The `seq` of the report that the person saw. If the task has written since, a cancel only stops it.
    at: Option<Count>,
}

pub(super) async fn stop(cx: Cx, of: OfTask, Seen { at }: Seen) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.stop(&cx.bearer.name, seq(at)).await).await
}

pub(super) async fn cancel(cx: Cx, of: OfTask, Seen { at }: Seen) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.cancel(&cx.bearer.name, seq(at)).await).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Signal {
    name: String,
    data: Option<Json>,
}

pub(super) async fn signal(cx: Cx, of: OfTask, signal: Signal) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.signal(&signal.name, &signal.data).await).await
}

pub(super) async fn grant(cx: Cx, of: OfTask, grant: NewGrant) -> Result<Report, Problem> {
    let grant = grant.by(&cx.bearer.name)?;
    of.tell(&cx, async |task| task.grant(grant).await).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Revocation {
    action: String,
}

pub(super) async fn revoke(cx: Cx, of: OfTask, Revocation { action }: Revocation) -> Result<Report, Problem> {
    of.tell(&cx, async |task| task.revoke(&cx.bearer.name, action).await).await
}
