//! A gateway's file: its servers, and the recovery terms of their tools.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onceward::{ActionError, Effect, FaultKind, Flow, Json};
use serde_json::Value;

use crate::files::{Definition, whole};
use crate::load::{self, tools::Tools};
use crate::mcp::{McpServer, ToolReply};
use crate::model::ActionModel;
use crate::{FileError, FlowFile, FlowFiles, MAX_FILE_BYTES, action, read_text};

/// The name of the flow of every gateway's task.
pub const GATEWAY_FLOW: &str = "onceward.gateway";

/// A valid file of `mcpServers` and `tools`.
#[derive(Debug)]
pub struct ToolFile {
    file: FlowFile,
    tools: Tools,
    servers: Vec<(String, Result<McpServer, String>)>,
}

/// What a file says of one tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolEntry {
    /// The name of its action.
    pub action: String,
    /// Whether the file has an entry for it.
    pub is_listed: bool,
    /// What it does to the world.
    pub effect: Effect,
    /// Whether the entry says what to keep of a result.
    pub maps_output: bool,
    /// The digest of the definition that the entry was written for.
    pub definition: Option<String>,
    /// For how long an identical call gets an applied one's result.
    pub repeat_window: Duration,
}

impl FlowFiles {
    /// Reads and checks a gateway's file. Its servers' settings are never stored: they are read from it when needed.
    ///
    /// # Errors
    /// With the line and the cause, if it is not valid.
    pub fn read_tools(&self, path: impl AsRef<Path>) -> Result<ToolFile, FileError> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let text = read_text(path, MAX_FILE_BYTES)?;
        let places = std::path::absolute(path).and_then(|path| Ok((path, std::env::current_dir()?)));
        let (path, folder) = places.map_err(|error| whole(&name, error.to_string()))?;
        let (model, tools) = load::tools::load(&path, &text).map_err(|problem| problem.in_file(&name))?;
        let servers = load::servers::read_file(&text).map_err(|problem| problem.in_file(&name))?;
        let definition = Definition {
            file: model.file.clone(),
            folder,
            text: tools.pinned.clone(),
            tools: true,
            digests_context: false,
        };
        let file = self.build(&definition, Arc::new(model))?;
        let servers = servers.into_iter().map(|(name, server)| (name, file.host.fill(&server))).collect();
        Ok(ToolFile { file, tools, servers })
    }
}

impl ToolFile {
    /// The open flow whose actions are the tools.
    pub fn flow(&self) -> &Flow<Value, Value> {
        self.file.flow()
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        Path::new(&self.file.host.model.file)
    }

    /// Each server's name, with how it is reached or why that is not known.
    pub fn servers(&self) -> &[(String, Result<McpServer, String>)] {
        &self.servers
    }

    /// Its `tools`.
    pub fn entries(&self) -> &Json {
        &self.tools.written
    }

    /// What it says of a tool. With no entry, that is a `once` write which needs approval.
    pub fn entry(&self, server: &str, tool: &str) -> ToolEntry {
        let action = load::tools::action_name(server, tool);
        let model = self.file.host.model.actions.get(&action);
        let (definition, window) = self.tools.entries.get(&action).cloned().unwrap_or_default();
        ToolEntry {
            is_listed: model.is_some(),
            effect: model.map_or(Effect::Once, |model| model.effect),
            maps_output: model.is_some_and(|model| model.output.is_some()),
            definition,
            repeat_window: window.unwrap_or(self.tools.repeat_window),
            action,
        }
    }

    /// The outcome of an attempt under `key`, by the action's `outcomes`, `output` and `expect`. Its output is
    /// by default the whole result, with a reference in place of each secret.
    ///
    /// # Errors
    /// If the outcome is other than applied.
    pub fn judge(
        &self,
        (server, action): (&McpServer, Option<&str>),
        key: &str,
        args: &Json,
        reply: &ToolReply,
    ) -> Result<Json, ActionError> {
        action::judge_tool(&self.file.host, self.get_model(action), server, (key, args.clone()), reply)
    }

    /// Whether the action's `outcomes`, or else the defaults, say that `reply` is of this `kind`.
    pub fn has_outcome(
        &self,
        (server, action): (&McpServer, Option<&str>),
        (key, args): (&str, &Json),
        reply: &ToolReply,
        kind: FaultKind,
    ) -> bool {
        let outcome = action::classify_tool(
            &self.file.host,
            self.get_model(action),
            server,
            (key, args.clone()),
            reply,
        );
        outcome.is_ok_and(|outcome| outcome == Some(kind))
    }

    fn get_model(&self, action: Option<&str>) -> &ActionModel {
        action
            .and_then(|action| self.file.host.model.actions.get(action))
            .map_or(&self.tools.unlisted, |model| model)
    }
}
