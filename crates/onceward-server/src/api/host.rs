//! What an operator does to a whole host.

use axum::response::IntoResponse;
use onceward::{Brakes, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Span;
use crate::problem::Problem;
use crate::routes::{Cx, Media, Nothing, Other};
use crate::server::Bearer;

pub(super) async fn me(cx: Cx, _: Nothing) -> Result<Bearer, Problem> {
    Ok(cx.bearer)
}

pub(super) struct Metrics;

impl Media for Metrics {
    const TYPE: &str = "text/plain; version=0.0.4";
}

pub(super) async fn metrics(cx: Cx, _: Nothing) -> Result<Other<Metrics>, Problem> {
    let brakes = cx.runtime.brakes().await?;
    let own = format!(
        "# TYPE onceward_brakes_on gauge\nonceward_brakes_on {}\n",
        brakes.actions.len() + usize::from(brakes.all)
    );
    let recorded = cx.server.metrics.as_ref().map(|render| render()).unwrap_or_default();
    Ok(Other(Metrics, (own + &recorded).into_response()))
}

pub(super) async fn brakes(cx: Cx, _: Nothing) -> Result<Brakes, Problem> {
    Ok(cx.runtime.brakes().await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Brake {
    /// By default the whole host.
    action: Option<String>,
}

pub(super) async fn brake(cx: Cx, _: Nothing, Brake { action }: Brake) -> Result<Brakes, Problem> {
    Ok(cx.runtime.brake(action.as_deref()).await?)
}

pub(super) async fn release(cx: Cx, _: Nothing, Brake { action }: Brake) -> Result<Brakes, Problem> {
    Ok(cx.runtime.release(action.as_deref()).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SharedGrant {
    name: String,
}

pub(super) async fn revoke_shared(
    cx: Cx,
    _: Nothing,
    SharedGrant { name }: SharedGrant,
) -> Result<Nothing, Problem> {
    Ok(cx.runtime.revoke_shared(&name).await.map(|()| Nothing {})?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Age {
    /// Such as `30d`.
    older_than: Span,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Purged {
    removed: usize,
}

pub(super) async fn purge(cx: Cx, _: Nothing, age: Age) -> Result<Purged, Problem> {
    Ok(Purged { removed: cx.runtime.purge(age.older_than.0).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Folder {
    /// An absolute path.
    folder: std::path::PathBuf,
}

pub(super) async fn back_up(cx: Cx, _: Nothing, Folder { folder }: Folder) -> Result<Nothing, Problem> {
    if !folder.is_absolute() {
        return Err(Problem::invalid("`folder` is an absolute path on the server"));
    }
    cx.runtime.back_up(folder).await.map(|()| Nothing {}).map_err(Problem::invalid)
}

pub(super) async fn verify(cx: Cx, _: Nothing, _: Nothing) -> Result<Json, Problem> {
    Json::encode(&cx.runtime.verify().await?).map_err(Problem::broken)
}
