//! One connection to a server: requests, their replies, and what it says in between.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward::{FaultKind, Json};
use onceward_flow::{McpServer, Reach};
use rmcp::model::ErrorCode;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::http::Endpoint;
use super::{Servers, stdio};
use crate::lock;
use crate::wire::{
    Aside, CURRENT, Caller, Fault, Hello, Message, Object, Reply, error, headers, meta, without_tasks,
};

/// A server of the earlier protocol may not answer `server/discover` at all.
const PROBE: Duration = Duration::from_secs(5);

enum Wire {
    Stdio(mpsc::Sender<Message>),
    Http(Arc<Endpoint>),
}

struct Pending {
    reply: oneshot::Sender<Reply>,
    asides: Option<mpsc::Sender<Aside>>,
}

pub(crate) struct Link {
    wire: Wire,
    hello: Hello,
    /// The version that was agreed on, and the result that agreed on it.
    greeting: OnceLock<(String, Object)>,
    pending: Mutex<BTreeMap<u64, Pending>>,
    requests: AtomicU64,
    /// Where asides go that belong to no request.
    asides: mpsc::Sender<Aside>,
    pub closed: CancellationToken,
}

/// Tells the server when nobody waits for a request any more.
struct Outstanding<'a>(&'a Arc<Link>, u64, bool);

impl Outstanding<'_> {
    fn cancel(&mut self) {
        let Self(link, id, is_cancelled) = self;
        if !std::mem::replace(is_cancelled, true)
            && link.greeting.get().is_some()
            && !link.cancels_by_hanging_up()
        {
            link.tell(Message::notice("notifications/cancelled", Object::default().with("requestId", *id)));
        }
    }
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        if lock(&self.0.pending).remove(&self.1).is_some() {
            self.cancel();
        }
    }
}

impl Link {
    /// Speaks the client's protocol if the server does, and else the other.
    pub async fn connect(
        all: &Servers,
        server: &McpServer,
        hello: &Hello,
        asides: &mpsc::Sender<Aside>,
    ) -> Result<Arc<Self>, Fault> {
        let open = || Self::open(all, server, hello, asides);
        let mut link = open()?;
        if hello.is_current() {
            match tokio::time::timeout(PROBE, link.discover()).await {
                Ok(Ok(())) => return Ok(link),
                _ if link.closed.is_cancelled() => link = open()?,
                _ => {}
            }
        }
        match link.initialize().await {
            Err(fault) if link.closed.is_cancelled() => Err(fault),
            Err(fault) => link.discover().await.map_err(|_| fault),
            Ok(()) => Ok(()),
        }
        .map(|()| link)
    }

    fn open(
        all: &Servers,
        server: &McpServer,
        hello: &Hello,
        asides: &mpsc::Sender<Aside>,
    ) -> Result<Arc<Self>, Fault> {
        let link = |wire| {
            Arc::new(Self {
                wire,
                hello: hello.clone(),
                greeting: OnceLock::new(),
                pending: Mutex::default(),
                requests: AtomicU64::new(1),
                asides: asides.clone(),
                closed: CancellationToken::new(),
            })
        };
        match &server.reach {
            Reach::Stdio { argv, env, cwd } => {
                stdio::start(all, (argv, env, cwd), |input| link(Wire::Stdio(input)))
            }
            Reach::Http { url, headers } => Ok(link(Wire::Http(Arc::new(Endpoint::new(all, url, headers)?)))),
        }
    }

    async fn greet(self: &Arc<Self>, method: &str, params: Object) -> Result<Object, Fault> {
        let refused = |error: Object| {
            (
                FaultKind::Transient,
                format!("it refused `{method}`: {}", error.text("message").unwrap_or_default()),
            )
        };
        self.exchange(method, params, &Caller::default(), None).await?.map_err(refused)
    }

    async fn discover(self: &Arc<Self>) -> Result<(), Fault> {
        let result = self.greet("server/discover", self.introduced(Object::default())).await?;
        if !result.get("supportedVersions").is_some_and(|all: Vec<String>| all.contains(&CURRENT.to_string()))
        {
            return Err((FaultKind::Halt, "it speaks no version of the protocol that Onceward knows".into()));
        }
        self.greeting.get_or_init(|| (CURRENT.to_string(), result));
        Ok(())
    }

    async fn initialize(self: &Arc<Self>) -> Result<(), Fault> {
        let Hello { version, capabilities, client } = &self.hello;
        let version = if self.hello.is_current() { &Hello::own().version } else { version };
        let params = Object::default()
            .with("protocolVersion", version)
            .with("capabilities", capabilities)
            .with("clientInfo", client);
        let result = self.greet("initialize", params).await?;
        self.greeting
            .get_or_init(|| (result.text("protocolVersion").unwrap_or_else(|| version.clone()), result));
        self.send(Message::notice("notifications/initialized", Object::default()), None).await?;
        if let Wire::Http(endpoint) = &self.wire {
            tokio::spawn(
                self.closed
                    .clone()
                    .run_until_cancelled_owned(endpoint.clone().listen(Arc::downgrade(self), self.version())),
            );
        }
        Ok(())
    }

    pub fn version(&self) -> Option<String> {
        self.greeting.get().map(|(version, _)| version.clone())
    }

    pub fn is_current(&self) -> bool {
        self.greeting.get().is_some_and(|(version, _)| version == CURRENT.as_str())
    }

    fn cancels_by_hanging_up(&self) -> bool {
        self.is_current() && matches!(self.wire, Wire::Http(_))
    }

    /// What the server has said of itself.
    pub fn about(&self) -> Object {
        self.greeting.get().map(|(_, result)| result.clone()).unwrap_or_default()
    }

    fn introduced(&self, mut params: Object) -> Object {
        params.edit("_meta", |own| {
            own.set(meta::VERSION, CURRENT);
            own.set(
                meta::CAPABILITIES,
                own.get(meta::CAPABILITIES).map_or_else(|| self.hello.capabilities.clone(), without_tasks),
            );
            own.set_default(meta::CLIENT, &self.hello.client);
        });
        params
    }

    /// Sends a request once. If its caller cancels it, a reply that comes all the same is still given.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        caller: &Caller,
        tool: Option<&Object>,
    ) -> Result<Reply, Fault> {
        if self.is_current() {
            params = self.introduced(params);
        } else {
            let envelope = [meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL];
            params.edit("_meta", |own| own.0.retain(|key, _| !envelope.contains(&key.as_str())));
        }
        self.exchange(method, params, caller, tool).await
    }

    async fn exchange(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        caller: &Caller,
        tool: Option<&Object>,
    ) -> Result<Reply, Fault> {
        let (id, (reply, mut replied)) = (self.requests.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        if params.object("_meta").has("progressToken") {
            params.edit("_meta", |own| own.set("progressToken", id));
        }
        lock(&self.pending).insert(id, Pending { reply, asides: caller.asides.clone() });
        let mut outstanding = Outstanding(self, id, false);
        let mut sending = self
            .send(Message::Request { id: serde_json::json!(id).into(), method: method.into(), params }, tool);
        loop {
            tokio::select! {
                biased;
                Ok(reply) = &mut replied => {
                    // A response that is read to its end leaves its connection fit for the next request.
                    if matches!(self.wire, Wire::Http(_)) {
                        tokio::spawn(tokio::time::timeout(Duration::from_secs(1), sending));
                    }
                    return Ok(reply);
                }
                ended = &mut sending => {
                    let lost = || (FaultKind::Unknown, "the server went away before it answered".into());
                    return replied.try_recv().map_err(|_| ended.err().unwrap_or_else(lost));
                }
                () = caller.cancelled.cancelled(), if !outstanding.2 => {
                    outstanding.cancel();
                    if self.cancels_by_hanging_up() {
                        return Err((FaultKind::Unknown, "it was cancelled".into()));
                    }
                }
            }
        }
    }

    /// Ends when a notice or a response has left, or when no reply to a request can come any more.
    fn send(
        self: &Arc<Self>,
        message: Message,
        tool: Option<&Object>,
    ) -> BoxFuture<'static, Result<(), Fault>> {
        let closed = self.closed.clone();
        let input = match &self.wire {
            Wire::Stdio(input) => input.clone(),
            Wire::Http(endpoint) => {
                let (version, mirrored) = match &message {
                    Message::Request { method, params, .. }
                        if self.is_current() || method == "server/discover" =>
                    {
                        (Some(CURRENT.to_string()), headers::mirrored(method, params, tool))
                    }
                    _ => (self.version(), Vec::new()),
                };
                return Box::pin(endpoint.clone().post(Arc::downgrade(self), message, version, mirrored));
            }
        };
        Box::pin(async move {
            let is_request = matches!(message, Message::Request { .. });
            if closed.is_cancelled() || input.send(message).await.is_err() {
                return Err((FaultKind::Transient, "the server has ended".into()));
            }
            drop(input);
            if is_request {
                closed.cancelled().await;
            }
            Ok(())
        })
    }

    /// Sends what needs no answer.
    pub fn tell(self: &Arc<Self>, message: Message) {
        if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            tokio.spawn(self.send(message, None));
        }
    }

    pub fn awaits(&self, id: u64) -> bool {
        lock(&self.pending).contains_key(&id)
    }

    /// Takes a message from the server. `related` is the request on whose stream it came.
    pub fn receive(self: &Arc<Self>, message: Message, related: Option<u64>) {
        let mut pending = lock(&self.pending);
        // A pipe does not say which request an aside is about, so it is taken for the latest.
        let caller = match (related, &self.wire) {
            (None, Wire::Stdio(_)) => pending.values().rev().find_map(|pending| pending.asides.as_ref()),
            (related, _) => related.and_then(|id| pending.get(&id)?.asides.as_ref()),
        };
        let (to, aside) = match message {
            Message::Response { id, reply } => {
                let id = related
                    .filter(|_| id == Json::null())
                    .or_else(|| id.as_str().trim_matches('"').parse().ok());
                return drop(id.and_then(|id| pending.remove(&id)).map(|pending| pending.reply.send(reply)));
            }
            Message::Request { id, method, .. } if method == "ping" => {
                return self.tell(Message::Response { id, reply: Ok(Object::default()) });
            }
            Message::Request { id, method, params } => {
                let (link, (reply, replied)) = (Arc::downgrade(self), oneshot::channel());
                tokio::spawn(async move {
                    let unable =
                        |_| Err(error(ErrorCode::METHOD_NOT_FOUND, "no client can be asked this just now"));
                    let reply = replied.await.unwrap_or_else(unable);
                    link.upgrade().map(|link| link.tell(Message::Response { id, reply }))
                });
                // The earlier protocol has roots for the whole session, and a server asks for them whenever it likes.
                let is_for_session = method == "roots/list" && related.is_none() && !self.hello.is_current();
                (caller.filter(|_| !is_for_session), Aside::Request(method, params, reply))
            }
            Message::Notice { method, params } => match method.as_str() {
                "notifications/cancelled" | "notifications/subscriptions/acknowledged" => return,
                "notifications/progress" => {
                    let token = params
                        .raw("progressToken")
                        .and_then(|token| token.as_str().trim_matches('"').parse().ok());
                    let Some(to) = token.and_then(|id| pending.get(&id)?.asides.as_ref()) else { return };
                    (Some(to), Aside::Notice(method, params))
                }
                "notifications/message" => (caller, Aside::Notice(method, params)),
                _ => (None, Aside::Notice(method, params)),
            },
        };
        // A reader that is this far behind loses asides, and holds up no reply.
        let _ = to.filter(|to| !to.is_closed()).unwrap_or(&self.asides).try_send(aside);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.closed.cancel();
        if let (Wire::Http(endpoint), Ok(tokio)) = (&self.wire, tokio::runtime::Handle::try_current()) {
            tokio.spawn(endpoint.clone().end_session(self.version()));
        }
    }
}
