//! Exporting, replaying and comparing logs. Nothing here runs anything.

use axum::response::IntoResponse;
use onceward::debug::{self, Difference, Story};
use onceward::{Record, Replayed, export};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Count, seq};
use crate::problem::Problem;
use crate::routes::{Cx, Media, Nothing, Other};

pub(super) struct JsonLines;

impl Media for JsonLines {
    const TYPE: &str = "application/jsonl";
}

/// Work that grows with a log or a file is kept off the threads that answer requests.
pub(super) async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::broken)?
}

pub(super) fn read(text: &str) -> Result<Vec<Record>, Problem> {
    export::read(text.trim_start_matches('\u{feff}')).map_err(Problem::invalid)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Exporting {
    task: String,
    /// Replace values, errors and names of people with stand-ins.
    redact: Option<bool>,
}

pub(super) async fn export(cx: Cx, of: Exporting) -> Result<Other<JsonLines>, Problem> {
    let mut log = cx.task(&of.task)?.log().await?;
    apart(move || {
        of.redact.unwrap_or_default().then(|| debug::redact(&mut log));
        let mut text = Vec::new();
        export::write(&log, &mut text).map_err(Problem::broken)?;
        Ok(Other(JsonLines, text.into_response()))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OfLog {
    pub task: String,
}

pub(super) async fn story(cx: Cx, OfLog { task }: OfLog) -> Result<Story, Problem> {
    let task = cx.task(&task)?;
    let (report, log) = (task.report().await?, task.log().await?);
    apart(move || {
        let mut story = debug::story(&log[..log.len().min(report.seq as usize)]).map_err(Problem::broken)?;
        // A report from the log alone could not tell a call that is running from one whose host has died.
        story.report = report;
        Ok(story)
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AsOf {
    task: String,
    /// As of this event; by default the last.
    at: Option<Count>,
}

pub(super) async fn replay(cx: Cx, of: AsOf) -> Result<Replayed, Problem> {
    let log = cx.task(&of.task)?.log().await?;
    apart(move || Ok(Replayed::of(&log, seq(of.at))?)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Export {
    /// The text of an export.
    log: String,
}

pub(super) async fn story_of_export(_: Cx, _: Nothing, Export { log }: Export) -> Result<Story, Problem> {
    apart(move || debug::story(&read(&log)?).map_err(Problem::invalid)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportAsOf {
    /// The text of an export.
    log: String,
    /// As of this event; by default the last.
    at: Option<Count>,
}

pub(super) async fn replay_export(_: Cx, _: Nothing, of: ExportAsOf) -> Result<Replayed, Problem> {
    apart(move || Ok(Replayed::of(&read(&of.log)?, seq(of.at))?)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TwoExports {
    first: String,
    second: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Compared {
    /// Null if they are the same, but for times, ids and keys.
    difference: Option<Difference>,
}

pub(super) async fn diff(_: Cx, _: Nothing, both: TwoExports) -> Result<Compared, Problem> {
    apart(move || {
        Ok(Compared { difference: debug::first_difference(&read(&both.first)?, &read(&both.second)?) })
    })
    .await
}
