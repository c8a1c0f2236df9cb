//! A tool call as a step of an open task. The core decides; this carries out, and tells the model.

mod approval;
mod attempt;
mod course;
mod rounds;
mod words;

use std::sync::Arc;

use onceward::{Action, Effect, Flow, Guard, Json, millis};
use onceward_flow::{GATEWAY_FLOW, ToolEntry};
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use self::course::Course;
pub(crate) use self::rounds::PendingRounds;
pub(crate) use self::words::{REPORT, report, report_definition, unknown};
use crate::account::Account;
use crate::gateway::Gateway;
use crate::hash;
use crate::server::Server;
use crate::wire::{Caller, Object, Reply, error};

const CHANGED: &str = "the tool's definition has changed; `onceward mcp init` accepts the new one";

/// One tool of one server, as it is just now.
#[derive(Clone)]
pub(crate) struct Tool {
    gateway: Gateway,
    server: Arc<Server>,
    definition: Arc<Object>,
    entry: ToolEntry,
    account: Account,
    /// The tools of its name that were called on what its file once had, each with the account.
    formerly: Vec<(String, String)>,
    /// Whether the definition is no longer the one that the entry or a grant was for.
    has_changed: bool,
}

/// What stands for the parts of a definition that say what a tool does.
pub(crate) fn digest(definition: &Object) -> String {
    // A part that fits no `Value` counts by its text, so that a change in it is seen.
    let decode = |json: &Json| json.decode().unwrap_or_else(|_| Value::from(json.as_str()));
    hash(
        ["name", "description", "inputSchema", "outputSchema", "annotations"]
            .map(|key| definition.raw(key).map(decode))
            .into_iter()
            .collect(),
    )
}

/// What names a tool in every task that reaches it.
fn scope(server: &str, tool: &str) -> String {
    format!("{server}/{tool}")
}

impl Tool {
    pub async fn call(
        gateway: &Gateway,
        server: Arc<Server>,
        name: &str,
        params: Object,
        caller: Caller,
    ) -> Reply {
        let args = params.raw("arguments").cloned().unwrap_or_else(|| json!({}).into());
        if !args.as_str().starts_with('{') {
            return Err(error(ErrorCode::INVALID_PARAMS, "a tool's arguments are an object"));
        }
        // A server that has been started again may have other tools, so it is connected first.
        if let Err((_, why)) = server.link().await {
            return Ok(words::refusal(format!("Not run: {why}.")));
        }
        let Some(tools) = server.present_tools().await else {
            return Ok(words::refusal(
                "Not run: the server does not list its tools, so this one may have changed.",
            ));
        };
        let Some(definition) = tools.by_key.get(name).cloned() else {
            return Ok(unknown(name));
        };
        let (entry, now) = (gateway.0.file.entry(&server.settings.name, name), digest(&definition));
        let tool = async {
            let account = gateway.account(&server.settings.name).await?;
            let first = gateway.first_seen(&scope(&account.server, name), Some(&now)).await?;
            let has_changed = entry.definition.as_ref().or(first.as_ref()) != Some(&now);
            let mut formerly = Vec::new();
            for (server, account) in account.formerly.iter() {
                let tool = scope(server, name);
                formerly.extend(gateway.first_seen(&tool, None).await?.map(|_| (tool, account.clone())));
            }
            Ok(Self { gateway: gateway.clone(), server, definition, entry, account, formerly, has_changed })
        };
        let tool = match tool.await {
            Ok(tool) => tool,
            Err(failure) => return Ok(words::store_failure(&failure, false)),
        };
        // A client that only hangs up may be back for the result, so a write runs on. A read is cancelled.
        let _read = (!tool.is_write()).then(|| caller.cancelled.clone().drop_guard());
        let course = gateway.0.attempts.spawn(Course::for_client(tool, params, args, caller));
        course.await.unwrap_or_else(|_| Err(error(ErrorCode::INTERNAL_ERROR, "the gateway is shutting down")))
    }

    fn is_write(&self) -> bool {
        self.has_changed || self.entry.effect != Effect::Read
    }

    fn scope(&self) -> String {
        scope(&self.account.server, &self.definition.text("name").unwrap_or_default())
    }

    fn guard(&self) -> Guard {
        let window = if self.is_write() { millis(self.entry.repeat_window) } else { 0 };
        Guard {
            tool: self.scope(),
            account: self.account.id.clone(),
            settings: self.account.settings.clone(),
            formerly: self.formerly.clone(),
            repeat_window_ms: window,
            asks: self.has_changed.then(|| CHANGED.into()),
        }
    }

    /// Nothing that an entry says holds for a tool that has changed.
    fn flow(&self) -> Flow<Value, Value> {
        match self.has_changed {
            true => Flow::open_with_output(GATEWAY_FLOW, Action::<Json, Json>::external(&self.entry.action)),
            false => self.gateway.0.file.flow().clone(),
        }
    }
}
