//! The operations. Each is one call of the runtime's public API, as the command line's commands are.

mod amount;
mod calls;
mod cases;
mod events;
mod flows;
mod grants;
mod host;
mod logs;
mod tasks;
mod values;

use std::time::Duration;

use onceward::{Report, Task, TaskId};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use self::cases::OpenCase;
use self::values::Span;
use crate::problem::Problem;
use crate::routes::{Cx, Routes};
use crate::server::Role::{Agent, Operator};

const MAX_WAIT: Duration = Duration::from_secs(300);

pub(crate) fn add(routes: &mut Routes) {
    routes.get("/v1/me", Agent, "Say whose the token is", host::me);
    routes.get("/v1/flows", Agent, "List the installed flows", flows::list);
    routes.get("/v1/tasks", Operator, "List tasks, in the order of their ids", tasks::list);
    routes.post("/v1/tasks", Agent, "Start a task, or go on with the one that has this id", tasks::start);
    routes.get("/v1/tasks/{task}", Agent, "Get a task's report", tasks::report);
    routes.post("/v1/tasks/{task}/resume", Operator, "Take a task up", tasks::resume);
    routes.post("/v1/tasks/{task}/retry", Operator, "Reopen a failed task that undid nothing", tasks::retry);
    routes.post(
        "/v1/tasks/{task}/stop",
        Operator,
        "End a task's new attempts until a person decides",
        tasks::stop,
    );
    routes.post("/v1/tasks/{task}/cancel", Operator, "Roll a task back", tasks::cancel);
    routes.post("/v1/tasks/{task}/signal", Operator, "Deliver a signal", tasks::signal);
    routes.post("/v1/tasks/{task}/grant", Operator, "Permit a task an action", tasks::grant);
    routes.post(
        "/v1/tasks/{task}/revoke",
        Operator,
        "Take back a task's grants and approvals for an action",
        tasks::revoke,
    );
    routes.post("/v1/tasks/{task}/migrate", Operator, "Move a task to a corrected flow file", flows::migrate);
    routes.post(
        "/v1/tasks/{task}/calls",
        Agent,
        "Propose a call to an open task, or ask again",
        calls::propose,
    );
    routes.post(
        "/v1/tasks/{task}/calls/{call}/outcome",
        Agent,
        "Report how an attempt that was begun has ended",
        calls::finish,
    );
    routes.post("/v1/tasks/{task}/complete", Agent, "Complete an open task", calls::complete);
    routes.get("/v1/tasks/{task}/log", Operator, "Export a task's log", logs::export);
    routes.get("/v1/tasks/{task}/story", Operator, "Tell a task's log event by event", logs::story);
    routes.get("/v1/tasks/{task}/replay", Operator, "Fold, explain and audit a task's log", logs::replay);
    routes.get("/v1/cases", Operator, "List the open cases, oldest first", cases::list);
    routes.get("/v1/cases/{case}", Operator, "Get a case, or how it was closed", cases::one);
    routes.post("/v1/cases/{case}/decide", Operator, "Answer a case", cases::decide);
    routes.post("/v1/decide-all", Operator, "Answer several cases alike", cases::decide_all);
    routes.get("/v1/events", Operator, "Follow all tasks' events, as server-sent events", events::follow);
    routes.post("/v1/replay", Operator, "Fold, explain and audit an export", logs::replay_export);
    routes.post("/v1/story", Operator, "Tell an export event by event", logs::story_of_export);
    routes.post("/v1/diff", Operator, "Find the first event in which two exports differ", logs::diff);
    routes.post(
        "/v1/review",
        Operator,
        "Say what happens when each step of a flow file fails",
        flows::review,
    );
    routes.post(
        "/v1/explore",
        Operator,
        "Try every failure of a flow file in a simulated world",
        flows::explore,
    );
    routes.post(
        "/v1/rehearse",
        Operator,
        "Hold a flow file against an export, or against all its unfinished tasks",
        flows::rehearse,
    );
    routes.get("/v1/brakes", Operator, "List the brakes that are on", host::brakes);
    routes.post("/v1/brake", Operator, "Start no attempt of an action, or of any", host::brake);
    routes.post("/v1/release", Operator, "Take a brake off", host::release);
    routes.post("/v1/revoke-shared", Operator, "Take back a shared grant in every task", host::revoke_shared);
    routes.post("/v1/purge", Operator, "Remove the tasks that ended long ago", host::purge);
    routes.post("/v1/backup", Operator, "Copy the store into an empty folder on the server", host::back_up);
    routes.post("/v1/verify", Operator, "Check a copy of the store", host::verify);
    routes.get("/metrics", Agent, "Get metrics, for Prometheus", host::metrics);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// How long at most to wait for the task to end or to need someone, such as `30s`. By default the report is as of now.
    wait: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OfTask {
    task: String,
    /// How long at most to wait for the task to end or to need someone, such as `30s`. By default the report is as of now.
    wait: Option<Span>,
}

impl Cx {
    fn task(&self, id: &str) -> Result<Task, Problem> {
        Ok(self.runtime.task(id.parse::<TaskId>().map_err(Problem::missing)?)?)
    }

    /// An agent may change only tasks of installed flows. In a gateway's task, its outcome report would resolve an unknown outcome.
    async fn authorize_task_change(&self, task: &Task) -> Result<(), Problem> {
        if self.bearer.role == Operator || self.server.flows.contains_task(&self.runtime, task).await? {
            return Ok(());
        }
        self.bearer.needs(Operator)
    }
}

/// Does `work`, and gives its task's report.
async fn reporting(
    cx: &Cx,
    wait: Option<Span>,
    work: impl Future<Output = Result<Task, onceward::Error>>,
) -> Result<Report, Problem> {
    let task = work.await?;
    if let Some(Span(wait)) = wait {
        let hold_permit = async {
            if let Some(_permit) = cx.server.acquire_long_request_permit().await {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            settled = task.settled() => return Ok(settled?),
            _ = tokio::time::timeout(wait.min(MAX_WAIT), hold_permit) => {}
        }
    }
    Ok(task.report().await?)
}

impl OfTask {
    /// Gives the task a command, and answers with its report.
    async fn tell(
        self,
        cx: &Cx,
        command: impl AsyncFnOnce(&Task) -> Result<(), onceward::Error>,
    ) -> Result<Report, Problem> {
        let task = cx.task(&self.task)?;
        reporting(cx, self.wait, async { command(&task).await.map(|()| task.clone()) }).await
    }
}
