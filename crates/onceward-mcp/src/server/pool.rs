//! The servers that this process is connected to.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;
use onceward::{DescriptorBudget, FaultKind, Json};
use onceward_flow::{McpClient, McpServer, ToolReply};
use onceward_http::Clients;
use tokio_util::task::TaskTracker;

use super::{Server, TOOLS, tool_reply};
use crate::lock;
use crate::wire::{Caller, Hello, Object};

/// The MCP client for [`FlowFiles::mcp`](onceward_flow::FlowFiles::mcp). Clones share their connections.
///
/// A server is started when it is first needed. One that a gateway of this process has is used instead, so that
/// a check or an undo meets the same instance as the call did.
#[derive(Clone, Default)]
pub struct Servers(pub(super) Arc<Pool>);

pub(super) struct Pool {
    pub clients: Clients,
    pub processes: TaskTracker,
    pub gateway_file: Mutex<Option<PathBuf>>,
    all: Mutex<Vec<Weak<Server>>>,
    own: Mutex<HashMap<McpServer, Arc<Server>>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            clients: Clients::new(DescriptorBudget::from_process_limit().attempts),
            processes: TaskTracker::new(),
            gateway_file: Mutex::default(),
            all: Mutex::default(),
            own: Mutex::default(),
        }
    }
}

impl Servers {
    pub(crate) fn serve_for(&self, file: PathBuf) {
        *lock(&self.0.gateway_file) = Some(file);
    }

    pub(super) fn enter(&self, server: &Arc<Server>) {
        let mut all = lock(&self.0.all);
        all.retain(|server| server.strong_count() > 0);
        all.push(Arc::downgrade(server));
    }

    fn find(&self, settings: McpServer) -> Arc<Server> {
        let known = lock(&self.0.all)
            .iter()
            .rev()
            .filter_map(Weak::upgrade)
            .find(|server| server.settings == settings);
        let start = || Server::new(self, settings.clone(), Hello::own(), None);
        known.unwrap_or_else(|| lock(&self.0.own).entry(settings.clone()).or_insert_with(start).clone())
    }

    /// Closes the input of each server that was started, and waits a moment for it to end.
    pub async fn close(&self) {
        lock(&self.0.all).iter().filter_map(Weak::upgrade).for_each(|server| server.close());
        lock(&self.0.own).clear();
        self.0.processes.close();
        self.0.processes.wait().await;
    }
}

impl McpClient for Servers {
    fn call(&self, server: McpServer, tool: String, arguments: Json) -> BoxFuture<'static, ToolReply> {
        let server = self.find(server);
        Box::pin(async move {
            let call = async {
                let link = server.link().await?;
                let mut tools = server.catalog(TOOLS, None).await;
                if !tools.by_key.contains_key(&tool) {
                    tools = server.catalog(TOOLS, Some(&Object::default())).await;
                }
                // A server's error for an unknown tool is one that it also sends after a tool has run.
                let definition = tools.by_key.get(&tool).cloned();
                if definition.is_none() && !tools.by_key.is_empty() {
                    let cause = format!("the server {} lists no tool `{tool}`", server.settings.name);
                    return Err((FaultKind::Rejected, cause));
                }
                let params = Object::default().with("name", &tool).with("arguments", arguments);
                link.request("tools/call", params, &Caller::default(), definition.as_deref()).await
            };
            tool_reply(&call.await)
        })
    }
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Servers").finish_non_exhaustive()
    }
}
