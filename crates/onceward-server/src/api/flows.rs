//! Installed flows, and flow files that an operator sends.

use axum::http::StatusCode;
use onceward::{Brief, Divergence, Flow, Grant, Json};
use onceward_flow::{FlowFile, FlowFiles};
use onceward_testkit::Test;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::logs::{self, OfLog, apart};
use super::values::Whole;
use crate::problem::Problem;
use crate::routes::{Cx, Nothing};

/// What errors call a flow file that came in a request.
const FILE: &str = "definition";
const MAX_RUNS: usize = 100_000;

pub(super) fn installed(cx: &Cx, name: &str) -> Result<Flow<Json, Json>, Problem> {
    let known = || cx.server.flows.list_names().join(", ");
    let missing =
        || Problem::missing(format!("no flow `{}` is installed; there are: {}", Brief(name), known()));
    cx.server.flows.get_flow(name).cloned().ok_or_else(missing)
}

pub(super) fn to_run(cx: &Cx, text: &str) -> Result<FlowFile, Problem> {
    let refusal =
        || Problem::new(StatusCode::FORBIDDEN, "no_flow_files", "this host runs only its installed flows");
    cx.server.files.as_ref().ok_or_else(refusal)?.parse(FILE, text).map_err(Problem::invalid)
}

fn to_read(text: &str) -> Result<FlowFile, Problem> {
    FlowFiles::new().parse(FILE, text).map_err(Problem::invalid)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Installed {
    name: String,
    /// Whether its tasks take proposed calls.
    open: bool,
    actions: Vec<String>,
}

pub(super) async fn list(cx: Cx, _: Nothing) -> Result<Vec<Installed>, Problem> {
    let line = |flow: &Flow<_, _>| Installed {
        name: flow.name().into(),
        open: flow.is_open(),
        actions: flow.actions().map(str::to_owned).collect(),
    };
    Ok(cx.server.flows.iter_flows().map(line).collect())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// The text of a flow file.
    definition: String,
}

pub(super) async fn review(_: Cx, _: Nothing, source: Source) -> Result<Json, Problem> {
    apart(move || Json::encode(&to_read(&source.definition)?.review()).map_err(Problem::broken)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exploring {
    /// The text of a flow file.
    definition: String,
    /// By default one is made up.
    input: Option<Json>,
    /// Actions that are permitted once. For others the simulated person is asked.
    grants: Option<Vec<String>>,
    /// Every combination of up to this many faults is tried; by default 2.
    depth: Option<Whole<0, 3>>,
}

pub(super) async fn explore(_: Cx, _: Nothing, how: Exploring) -> Result<Json, Problem> {
    let depth = how.depth.map_or(2, |depth| depth.0 as usize);
    apart(move || {
        let test = Test::of_file(to_read(&how.definition)?, how.input).map_err(Problem::invalid)?;
        let test = how.grants.into_iter().flatten().map(Grant::new).fold(test, Test::grant);
        test.try_play().map_err(Problem::invalid)?;
        Json::encode(&test.explore().depth(depth).max_runs(MAX_RUNS).run()).map_err(Problem::broken)
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rehearsal {
    /// The text of a flow file.
    definition: String,
    /// The text of an export; by default all unfinished tasks of that flow.
    log: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Divergences {
    divergences: Vec<Divergence>,
}

pub(super) async fn rehearse(cx: Cx, _: Nothing, rehearsal: Rehearsal) -> Result<Divergences, Problem> {
    let file = to_read(&rehearsal.definition)?;
    let divergences = match rehearsal.log {
        Some(log) => Vec::from_iter(file.flow().rehearse(&apart(move || logs::read(&log)).await?).await?),
        None => cx.runtime.rehearse(file.flow()).await?,
    };
    Ok(Divergences { divergences })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Migration {
    /// The text of the corrected flow file.
    definition: String,
    /// Only say why the task could not move.
    dry_run: Option<bool>,
}

pub(super) async fn migrate(cx: Cx, of: OfLog, to: Migration) -> Result<Divergences, Problem> {
    let (task, file) = (cx.task(&of.task)?, to_run(&cx, &to.definition)?);
    let divergence = match to.dry_run {
        Some(true) => task.plan_migration(file.flow()).await?,
        _ => task.migrate(&cx.bearer.name, file.flow()).await.map(|()| None)?,
    };
    Ok(Divergences { divergences: Vec::from_iter(divergence) })
}
