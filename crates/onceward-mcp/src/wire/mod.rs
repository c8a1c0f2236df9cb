//! MCP's messages, kept as they were written. rmcp's typed ones would drop the fields that they do not know.

pub(crate) mod headers;
mod lines;
mod message;
mod object;

use onceward::FaultKind;
use rmcp::model::ProtocolVersion;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use self::lines::{Lines, write_lines};
pub(crate) use self::message::{MAX_MESSAGE_BYTES, Message, Reply, error};
pub(crate) use self::object::Object;

/// The keys of `_meta` with which the current protocol does without a handshake.
pub(crate) mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// The revision that has no handshake.
pub(crate) const CURRENT: ProtocolVersion = ProtocolVersion::V_2026_07_28;
/// How many messages may wait for a slow reader.
pub(crate) const BACKLOG: usize = 1024;

/// Why a request has no reply, and whether it may have been acted on.
pub(crate) type Fault = (FaultKind, String);

/// What a server says besides its replies.
pub(crate) enum Aside {
    Notice(String, Object),
    Request(String, Object, oneshot::Sender<Reply>),
}

/// Whom a request is made for.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    /// Where the server's asides about it go.
    pub asides: Option<mpsc::Sender<Aside>>,
    pub cancelled: CancellationToken,
    /// Cancelled once the client has hung up, though it may still be sent the reply.
    pub hung_up: CancellationToken,
    /// What the client can do.
    pub capabilities: Object,
}

impl Caller {
    /// Whether a client is still waiting for the reply.
    pub fn is_there(&self) -> bool {
        !self.hung_up.is_cancelled() && self.asides.as_ref().is_some_and(|asides| !asides.is_closed())
    }

    /// Waits until its client has left; for ever if it has none.
    pub async fn left(&self) {
        let Some(asides) = &self.asides else { return std::future::pending().await };
        self.hung_up.run_until_cancelled(asides.closed()).await;
    }
}

/// How a client has introduced itself, and so how the gateway does to its servers.
#[derive(Clone)]
pub(crate) struct Hello {
    pub version: String,
    pub capabilities: Object,
    pub client: Object,
}

impl Hello {
    /// A call that goes on as a task would count as applied before it is, so that is not on offer.
    pub fn new(version: String, capabilities: Object, client: Option<Object>) -> Self {
        Self { version, capabilities: without_tasks(capabilities), client: client.unwrap_or_else(own_name) }
    }

    /// Onceward's own, with no client behind it.
    pub fn own() -> Self {
        Self::new(ProtocolVersion::LATEST_WITH_INITIALIZE.to_string(), Object::default(), None)
    }

    /// That of a client that can do everything, since some servers list a tool only for a client that could use it.
    pub fn of_a_full_client() -> Self {
        Self { capabilities: json!({ "elicitation": {}, "sampling": {} }).into(), ..Self::own() }
    }

    pub fn is_current(&self) -> bool {
        self.version == CURRENT.as_str()
    }
}

pub(crate) fn own_name() -> Object {
    json!({ "name": "onceward", "version": env!("CARGO_PKG_VERSION") }).into()
}

pub(crate) fn without_tasks(mut capabilities: Object) -> Object {
    capabilities.take("tasks");
    capabilities.edit("extensions", |extensions| drop(extensions.take("io.modelcontextprotocol/tasks")));
    capabilities
}
