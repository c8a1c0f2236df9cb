//! A client of the earlier protocol: it has a session, and is sent requests of the servers'.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::{ErrorCode, ProtocolVersion};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Asked, Out, Progress};
use crate::gateway::Gateway;
use crate::lock;
use crate::session::Session;
use crate::wire::{Aside, BACKLOG, Hello, Message, Object, Reply, error, meta, own_name};

/// How many times one request may need input.
const MAX_ROUNDS: usize = 32;
/// How long a request from a server waits for the client to listen.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Earlier {
    session: Arc<Session>,
    /// Where the client listens for what belongs to no request of its own.
    outside: watch::Sender<Option<Out>>,
    asked: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    requests: AtomicU64,
}

impl Earlier {
    /// `params` are those of `initialize`.
    pub fn new(gateway: &Gateway, params: &Object) -> Arc<Self> {
        let is_known = |version: &ProtocolVersion| {
            version.has_initialize() && ProtocolVersion::KNOWN_VERSIONS.contains(version)
        };
        let version =
            params.get("protocolVersion").filter(is_known).unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let hello = Hello::new(version.to_string(), params.object("capabilities"), params.get("clientInfo"));
        let (asides, said) = mpsc::channel(BACKLOG);
        let session = Session::new(gateway, hello, &asides);
        let earlier = Arc::new(Self {
            session,
            outside: watch::Sender::new(None),
            asked: Mutex::default(),
            requests: AtomicU64::new(1),
        });
        tokio::spawn(Self::pass_on(Arc::downgrade(&earlier), said));
        earlier
    }

    pub fn listen(&self, out: Out) {
        self.outside.send_replace(Some(out));
    }

    async fn pass_on(earlier: Weak<Self>, mut said: mpsc::Receiver<Aside>) {
        while let Some((aside, earlier)) = said.recv().await.zip(earlier.upgrade()) {
            let mut outside = earlier.outside.subscribe();
            if matches!(aside, Aside::Request(..)) {
                let _ = tokio::time::timeout(PATIENCE, outside.wait_for(Option::is_some)).await;
            }
            let Some(out) = outside.borrow().clone() else { continue };
            match aside {
                Aside::Notice(method, mut params) => {
                    params.edit("_meta", |own| drop(own.take(meta::SUBSCRIPTION)));
                    let _ = out.send(Message::notice(method, params)).await;
                }
                Aside::Request(method, params, reply) => earlier.ask(&out, method, params, reply).await,
            }
        }
    }

    async fn ask(&self, out: &Out, method: String, params: Object, reply: oneshot::Sender<Reply>) {
        let id = self.requests.fetch_add(1, Ordering::Relaxed);
        lock(&self.asked).retain(|_, reply| !reply.is_closed());
        lock(&self.asked).insert(id, reply);
        let _ = out.send(Message::Request { id: serde_json::json!(id).into(), method, params }).await;
    }

    /// Takes a notice or a response.
    pub fn take(&self, message: Message) {
        match message {
            Message::Response { id, reply } => {
                drop(id.decode().ok().and_then(|id| lock(&self.asked).remove(&id)).map(|to| to.send(reply)))
            }
            Message::Notice { method, params } if method != "notifications/initialized" => {
                self.session.tell(&method, &params)
            }
            _ => {}
        }
    }

    pub async fn answer(self: Arc<Self>, asked: Asked) -> Reply {
        let (servers, params) = (self.session.servers.iter(), &asked.params);
        match asked.method.as_str() {
            "initialize" => {
                let about = self.session.about().await;
                return Ok(about
                    .with("protocolVersion", &self.session.hello.version)
                    .with("serverInfo", own_name()));
            }
            "resources/subscribe" => return self.session.subscribe(asked.params).await,
            "resources/unsubscribe" => {
                let uri = params.text("uri").unwrap_or_default();
                join_all(servers.map(|server| server.unsubscribe(&uri, true))).await;
            }
            "logging/setLevel" => {
                drop(join_all(servers.map(|server| server.set_log_level(params.clone()))).await)
            }
            "ping" => {}
            _ => return self.in_rounds(asked).await,
        }
        Ok(Object::default())
    }

    /// Where a result asks for input, this gets it as the earlier protocol does, and sends the request again.
    async fn in_rounds(&self, mut asked: Asked) -> Reply {
        for _ in 0..MAX_ROUNDS {
            let mut work = asked.start(&self.session, self.session.hello.capabilities.clone());
            let mut result = loop {
                match work.next().await {
                    Progress::Reply(reply) => break reply?,
                    Progress::Aside(Aside::Notice(method, params)) => asked.notify(method, params).await,
                    Progress::Aside(Aside::Request(method, params, reply)) => {
                        self.ask(&asked.out, method, params, reply).await
                    }
                }
            };
            if !result.is("resultType", "input_required") {
                return Ok(result);
            }
            let mut answers = Object::default();
            for (key, request) in result.object("inputRequests").0 {
                let (request, (reply, replied)) =
                    (request.decode::<Object>().unwrap_or_default(), oneshot::channel());
                self.ask(
                    &asked.out,
                    request.text("method").unwrap_or_default(),
                    request.object("params"),
                    reply,
                )
                .await;
                // With no answer, whoever asked goes by its own rule for that.
                replied.await.into_iter().flatten().for_each(|answer| answers.set(&key, answer));
            }
            asked.params.set("inputResponses", answers);
            asked.params.take("requestState");
            asked.params.0.extend(result.take("requestState").map(|state| ("requestState".into(), state)));
        }
        Err(error(ErrorCode::INTERNAL_ERROR, format!("the server has asked for input {MAX_ROUNDS} times")))
    }
}
