//! One server as one client sees it: connected when needed, and again after it has died.

mod catalog;
mod http;
mod link;
mod pool;
mod stdio;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use onceward::FaultKind;
use onceward_flow::{McpServer, ToolReply};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::catalog::{Catalog, KINDS, Kind, PROMPTS, RESOURCES, TEMPLATES, TOOLS};
pub(crate) use self::link::Link;
pub use self::pool::Servers;
use crate::lock;
use crate::wire::{Aside, BACKLOG, Caller, Fault, Hello, Object, Reply, meta};

/// How long a server may take to start, as when it is downloaded first.
const START: Duration = Duration::from_secs(120);
/// How long anyone waits for that, or for a list, before going on without the server.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long after a failed start the next is tried.
const COOL_DOWN: Duration = Duration::from_millis(500);

type Connecting = Shared<BoxFuture<'static, Result<Arc<Link>, Fault>>>;

pub(crate) struct Server {
    pub settings: McpServer,
    all: Servers,
    hello: Hello,
    asides: mpsc::Sender<Aside>,
    state: Mutex<State>,
}

/// What became of the last request for a list.
#[derive(Clone, Copy, Default, PartialEq)]
enum Listing {
    #[default]
    Outdated,
    Answered,
    Failed,
}

#[derive(Default)]
struct State {
    /// The connection, with when it was begun.
    link: Option<(Instant, Connecting)>,
    catalogs: HashMap<Kind, (Listing, Arc<Catalog>)>,
    /// The resources whose updates are wanted: each with how many want them, and its stream if it takes one.
    subscriptions: HashMap<String, (usize, Option<AbortOnDropHandle<()>>)>,
    list_changes: Option<AbortOnDropHandle<()>>,
    log_level: Option<String>,
}

pub(crate) fn tool_reply(reply: &Result<Reply, Fault>) -> ToolReply {
    match reply {
        Ok(Ok(result)) => ToolReply::Result(result.json()),
        Ok(Err(error)) => ToolReply::Error(error.json()),
        Err((kind, why)) => ToolReply::Fault(*kind, why.clone()),
    }
}

fn listen(link: &Arc<Link>, wanted: serde_json::Value) -> AbortOnDropHandle<()> {
    let (link, params) = (link.clone(), Object::from(json!({ "notifications": wanted })));
    AbortOnDropHandle::new(tokio::spawn(async move {
        while !link.closed.is_cancelled() {
            if let Ok(Err(_)) =
                link.request("subscriptions/listen", params.clone(), &Caller::default(), None).await
            {
                break;
            }
            tokio::time::sleep(COOL_DOWN * 4).await;
        }
    }))
}

impl Server {
    /// `client` is given what the server says outside of any request.
    pub fn new(
        all: &Servers,
        settings: McpServer,
        hello: Hello,
        client: Option<mpsc::Sender<Aside>>,
    ) -> Arc<Self> {
        let (asides, said) = mpsc::channel(BACKLOG);
        let server = Arc::new(Self { settings, all: all.clone(), hello, asides, state: Mutex::default() });
        all.enter(&server);
        tokio::spawn(Self::pass_on(Arc::downgrade(&server), said, client));
        server
    }

    async fn pass_on(
        server: Weak<Self>,
        mut said: mpsc::Receiver<Aside>,
        client: Option<mpsc::Sender<Aside>>,
    ) {
        while let Some((aside, server)) = said.recv().await.zip(server.upgrade()) {
            if matches!(&aside, Aside::Notice(method, _) if method.ends_with("/list_changed")) {
                server.outdate();
            }
            client.as_ref().map(|client| client.try_send(aside));
        }
    }

    fn outdate(&self) {
        lock(&self.state).catalogs.values_mut().for_each(|(listing, _)| *listing = Listing::Outdated);
    }

    /// The connection, if there is one already.
    pub fn connected(&self) -> Option<Arc<Link>> {
        lock(&self.state).link.as_ref()?.1.peek()?.clone().ok().filter(|link| !link.closed.is_cancelled())
    }

    fn close(&self) {
        self.connected().inspect(|link| link.closed.cancel());
    }

    /// The connection. A fault here is never unknown, since no request of the caller's was sent.
    pub async fn link(self: &Arc<Self>) -> Result<Arc<Link>, Fault> {
        let (began, connecting) = {
            let mut state = lock(&self.state);
            let is_over = |(began, link): &mut (Instant, Connecting)| match link.peek() {
                Some(Ok(link)) => link.closed.is_cancelled(),
                failed => failed.is_some() && began.elapsed() > COOL_DOWN,
            };
            let is_again = state.link.take_if(is_over).is_some();
            state.link.get_or_insert_with(|| (Instant::now(), self.connect(is_again))).clone()
        };
        let slow = |_| Err((FaultKind::Transient, "it has not finished starting".into()));
        timeout_at(began + PATIENCE, connecting).await.unwrap_or_else(slow).map_err(|(kind, why)| {
            let kind = if kind == FaultKind::Unknown { FaultKind::Transient } else { kind };
            (kind, format!("the server {} is not available: {why}", self.settings.name))
        })
    }

    fn connect(self: &Arc<Self>, is_again: bool) -> Connecting {
        let (server, began) = (self.clone(), Instant::now());
        let connect = async move {
            let link =
                timeout(START, Link::connect(&server.all, &server.settings, &server.hello, &server.asides))
                    .await;
            let link = link.unwrap_or_else(|_| Err((FaultKind::Transient, "it did not answer".into())));
            let link = link.map_err(|(kind, why)| (kind, server.settings.hide_secrets(&why))).inspect_err(
                |(_, why)| tracing::warn!("the server {} is not available: {why}", server.settings.name),
            )?;
            server.take_up(&link, is_again || began.elapsed() >= PATIENCE);
            Ok(link)
        };
        let connecting = connect.boxed().shared();
        tokio::spawn(connecting.clone());
        connecting
    }

    /// Has a new connection go on where the last one was.
    fn take_up(&self, link: &Arc<Link>, was_missed: bool) {
        self.outdate();
        let (capabilities, mut state) = (link.about().object("capabilities"), lock(&self.state));
        let mut wanted = serde_json::Map::new();
        for kind in ["tools", "prompts", "resources"].into_iter().filter(|kind| capabilities.has(kind)) {
            if capabilities.object(kind).get("listChanged") == Some(true) {
                wanted.insert(format!("{kind}ListChanged"), true.into());
            }
            if was_missed {
                let _ = self
                    .asides
                    .try_send(Aside::Notice(format!("notifications/{kind}/list_changed"), Object::default()));
            }
        }
        state.list_changes = (link.is_current() && !wanted.is_empty()).then(|| listen(link, wanted.into()));
        for (uri, (_, stream)) in &mut state.subscriptions {
            let (again, params) = (link.clone(), Object::default().with("uri", uri));
            let subscribe = async move {
                drop(again.request("resources/subscribe", params, &Caller::default(), None).await)
            };
            *stream = Some(match link.is_current() {
                true => listen(link, json!({ "resourceSubscriptions": [uri] })),
                false => AbortOnDropHandle::new(tokio::spawn(subscribe)),
            });
        }
    }

    /// What it lists; with `anew`, as it says now to a request with these parameters. While it is away, what it last listed.
    pub async fn catalog(self: &Arc<Self>, kind: Kind, anew: Option<&Object>) -> Arc<Catalog> {
        if let Some((Listing::Answered | Listing::Failed, known)) =
            lock(&self.state).catalogs.get(&kind).filter(|_| anew.is_none())
        {
            return known.clone();
        }
        let fetch = async {
            let link = self.link().await.ok()?;
            let fetched =
                timeout(PATIENCE, Catalog::fetch(&link, kind, anew.cloned().unwrap_or_default())).await;
            let fetched = fetched.unwrap_or_else(|_| Err("it did not answer".into()));
            fetched
                .inspect_err(|why| {
                    let why = self.settings.hide_secrets(why);
                    tracing::debug!("the server {} gives no `{}`: {why}", self.settings.name, kind.method)
                })
                .ok()
        };
        let fetched = fetch.await.map(Arc::new);
        let mut state = lock(&self.state);
        let (listing, known) = state.catalogs.entry(kind).or_default();
        (*listing, *known) =
            fetched.map_or_else(|| (Listing::Failed, known.clone()), |new| (Listing::Answered, new));
        known.clone()
    }

    /// Its tools, unless it does not say what they are now.
    pub async fn present_tools(self: &Arc<Self>) -> Option<Arc<Catalog>> {
        let has_failed = || matches!(lock(&self.state).catalogs.get(&TOOLS), Some((Listing::Failed, _)));
        let anew = has_failed().then(Object::default);
        let tools = self.catalog(TOOLS, anew.as_ref()).await;
        (!has_failed()).then_some(tools)
    }

    /// Sends a request once.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        mut params: Object,
        caller: &Caller,
        tool: Option<&Object>,
    ) -> Result<Reply, Fault> {
        let link = self.link().await?;
        if let Some(level) = lock(&self.state).log_level.clone() {
            params.edit("_meta", |own| own.set_default(meta::LOG_LEVEL, level));
        }
        link.request(method, params, caller, tool).await
    }

    /// Takes a `logging/setLevel`, which the current protocol says with each request instead.
    pub async fn set_log_level(self: &Arc<Self>, params: Object) {
        lock(&self.state).log_level = params.text("level");
        if let Some(link) = self
            .connected()
            .filter(|link| !link.is_current() && link.about().object("capabilities").has("logging"))
        {
            let _ =
                timeout(PATIENCE, link.request("logging/setLevel", params, &Caller::default(), None)).await;
        }
    }

    /// Takes a `resources/subscribe`.
    pub async fn subscribe(self: &Arc<Self>, params: Object) -> Result<Reply, Fault> {
        let (link, uri) = (self.link().await?, params.text("uri").unwrap_or_default());
        let reply = if link.is_current() {
            Ok(Object::default())
        } else {
            link.request("resources/subscribe", params, &Caller::default(), None).await?
        };
        if reply.is_ok() {
            let stream =
                || link.is_current().then(|| listen(&link, json!({ "resourceSubscriptions": [uri] })));
            lock(&self.state).subscriptions.entry(uri.clone()).or_insert_with(|| (0, stream())).0 += 1;
        }
        Ok(reply)
    }

    /// Ends one subscription to a resource, or `all`.
    pub async fn unsubscribe(self: &Arc<Self>, uri: &str, all: bool) {
        let is_last = {
            let subscriptions = &mut lock(&self.state).subscriptions;
            let left = subscriptions.get_mut(uri).map(|(count, _)| {
                *count -= 1;
                *count
            });
            (all || left == Some(0)) && subscriptions.remove(uri).is_some()
        };
        if let Some(link) = self.connected().filter(|link| is_last && !link.is_current()) {
            let params = Object::default().with("uri", uri);
            let _ =
                timeout(PATIENCE, link.request("resources/unsubscribe", params, &Caller::default(), None))
                    .await;
        }
    }
}
