//! Events as a stream that can be taken up again.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::{StreamExt, stream};
use onceward::store::Cursor;
use onceward::{Page, TaskId, export};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::OpenCase;
use crate::problem::Problem;
use crate::routes::{Cx, Media, Other};

/// With `brief`, how often at most a message is sent, and how many tasks it names.
const BRIEF_EVERY: Duration = Duration::from_millis(250);
const BRIEF_TASKS: usize = 500;

pub(super) struct EventStream;

impl Media for EventStream {
    const TYPE: &str = "text/event-stream";
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Following {
    /// The `id` of a message to go on after, or `start`; by default from now on. The header `Last-Event-ID` comes first.
    cursor: Option<String>,
    /// Only this task's.
    task: Option<String>,
    /// Only say which tasks have moved, a few times a second at most.
    brief: Option<bool>,
}

/// Only the last message of a page has an id, so a page that is cut short comes again whole.
fn messages(page: Page, only: Option<&TaskId>, is_brief: bool) -> Result<Vec<Event>, Problem> {
    let is_wanted = |task: &TaskId| only.is_none_or(|only| only == task);
    let events = page.events.iter().filter(|(task, _)| is_wanted(task));
    let mut messages: Vec<Event> = if is_brief {
        let tasks: BTreeSet<&TaskId> = events.map(|(task, _)| task).collect();
        let moved = json!({ "tasks": tasks.iter().take(BRIEF_TASKS).collect::<Vec<_>>(), "more": tasks.len() > BRIEF_TASKS });
        Vec::from_iter((!tasks.is_empty()).then(|| Event::default().event("moved").data(moved.to_string())))
    } else {
        let lines = events.map(|(task, record)| Ok(Event::default().data(export::line_of(task, record)?)));
        let cases = page.cases.into_iter().filter(|open| is_wanted(&open.case.task));
        let cases = cases.map(|open| {
            Ok(Event::default().event("case").data(serde_json::to_string(&OpenCase::from(open))?))
        });
        lines.chain(cases).collect::<serde_json::Result<_>>().map_err(Problem::broken)?
    };
    let last = messages.pop().map(|last| last.id(page.cursor.to_string()));
    Ok(messages.into_iter().chain(last).collect())
}

pub(super) async fn follow(cx: Cx, following: Following) -> Result<Other<EventStream>, Problem> {
    let resumed = cx.headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| id.to_str());
    let resumed =
        resumed.transpose().map_err(|_| Problem::invalid("the header Last-Event-ID is not ASCII text"))?;
    let cursor = resumed
        .or(following.cursor.as_deref())
        .map(|text| if text == "start" { Ok(Cursor::default()) } else { text.parse() });
    let mut events = cx.runtime.events(cursor.transpose().map_err(Problem::invalid)?).await?;
    let permit = cx.server.acquire_long_request_permit().await.ok_or_else(|| {
        let error =
            "too many event streams and long polls are open; retry, or raise the server's `ulimit -n`";
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "try_again", error)
    })?;
    let only: Option<TaskId> =
        following.task.as_deref().map(str::parse).transpose().map_err(Problem::invalid)?;
    let (start, is_brief) = (
        Event::default().event("start").id(events.cursor().to_string()).data("{}"),
        following.brief.unwrap_or_default(),
    );
    let first = events.try_next().await?.map(|page| messages(page, only.as_ref(), is_brief)).transpose()?;
    let rest = stream::unfold(Some((events, only, permit)), move |state| async move {
        let (mut events, only, permit) = state?;
        if is_brief {
            tokio::time::sleep(BRIEF_EVERY).await;
        }
        let page = events.next().await.map_err(Problem::from);
        Some(match page.and_then(|page| messages(page, only.as_ref(), is_brief)) {
            Ok(messages) => (messages, Some((events, only, permit))),
            // The stream ends, since skipping the page would lose its events.
            Err(problem) => (vec![Event::default().event("error").data(json!(problem).to_string())], None),
        })
    });
    let pages = stream::iter(first).chain(rest).flat_map(stream::iter);
    let all = stream::iter([start]).chain(pages).map(Ok::<_, std::convert::Infallible>);
    Ok(Other(
        EventStream,
        ([("x-accel-buffering", "no")], Sse::new(all).keep_alive(KeepAlive::default())).into_response(),
    ))
}
