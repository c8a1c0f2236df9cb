//! A client of the current protocol: each request stands alone, and none is ever sent to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::json;
use tokio::sync::{broadcast, mpsc, oneshot};
use uuid::Uuid;

use super::{Asked, Progress, Work};
use crate::gateway::Gateway;
use crate::lock;
use crate::server::KINDS;
use crate::session::Session;
use crate::wire::{Aside, BACKLOG, CURRENT, Hello, Message, Object, Reply, error, meta, own_name};

/// What starts the state of a round that the gateway has made out of a server's request.
const PARKED: &str = "onceward-parked-";
const PARKED_FOR: Duration = Duration::from_secs(600);
const INPUT: &str = "input";
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(super) struct Current {
    pub session: Arc<Session>,
    notices: broadcast::Sender<(String, Object)>,
    /// Requests whose server, of the earlier protocol, waits for the client's answer.
    parked: Mutex<HashMap<String, (Work, oneshot::Sender<Reply>)>>,
}

/// Ends a stream's subscriptions to resources when it is dropped.
struct Subscribed(Arc<Session>, Vec<String>);

impl Drop for Subscribed {
    fn drop(&mut self) {
        let (session, uris) = (self.0.clone(), std::mem::take(&mut self.1));
        if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            tokio.spawn(async move {
                join_all(
                    uris.iter()
                        .flat_map(|uri| session.servers.iter().map(|server| server.unsubscribe(uri, false))),
                )
                .await
            });
        }
    }
}

/// Who sends a request, by its own word.
pub(super) fn hello(params: &Object) -> Result<Hello, Object> {
    let own = params.object("_meta");
    let Some((version, capabilities)) = own.text(meta::VERSION).zip(own.get(meta::CAPABILITIES)) else {
        let why = format!(
            "without `initialize`, each request's `_meta` has `{}` and `{}`",
            meta::VERSION,
            meta::CAPABILITIES
        );
        return Err(error(ErrorCode::INVALID_PARAMS, why));
    };
    if version != CURRENT.as_str() {
        let data = json!({ "supported": [CURRENT], "requested": version });
        return Err(
            error(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version").with("data", data)
        );
    }
    Ok(Hello::new(version, capabilities, own.get(meta::CLIENT)))
}

impl Current {
    pub fn new(gateway: &Gateway, hello: Hello) -> Arc<Self> {
        let ((asides, mut said), notices) = (mpsc::channel(BACKLOG), broadcast::Sender::new(BACKLOG));
        let to_listeners = notices.clone();
        tokio::spawn(async move {
            while let Some(aside) = said.recv().await {
                if let Aside::Notice(method, params) = aside {
                    let _ = to_listeners.send((method, params));
                }
            }
        });
        Arc::new(Self { session: Session::new(gateway, hello, &asides), notices, parked: Mutex::default() })
    }

    pub async fn answer(self: Arc<Self>, asked: Asked) -> Reply {
        let method = asked.method.as_str();
        let mut result = match method {
            "server/discover" => {
                let versions: Vec<_> = ProtocolVersion::KNOWN_VERSIONS
                    .iter()
                    .filter(|version| !version.has_initialize())
                    .collect();
                self.session.about().await.with("supportedVersions", versions)
            }
            "subscriptions/listen" => self.listen(&asked).await,
            "initialize" | "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
                return Err(error(ErrorCode::METHOD_NOT_FOUND, "Method not found"));
            }
            _ => self.one_round(&asked).await.map_err(|error| match error.get("code") {
                Some(ErrorCode::RESOURCE_NOT_FOUND) => error.with("code", ErrorCode::INVALID_PARAMS),
                _ => error,
            })?,
        };
        result.set_default("resultType", "complete");
        let is_cacheable = matches!(method, "server/discover" | "resources/read")
            || KINDS.iter().any(|kind| kind.method == method);
        if is_cacheable && result.is("resultType", "complete") {
            result.set_default("ttlMs", 0);
            result.set_default("cacheScope", "private");
        }
        result.edit("_meta", |own| own.set(meta::SERVER, own_name()));
        Ok(result)
    }

    async fn one_round(self: &Arc<Self>, asked: &Asked) -> Reply {
        let own = asked.params.object("_meta");
        let (capabilities, level) = (own.object(meta::CAPABILITIES), own.text(meta::LOG_LEVEL));
        let mut work = match asked.params.text("requestState").filter(|state| state.starts_with(PARKED)) {
            None => asked.start(&self.session, capabilities.clone()),
            Some(state) => {
                let gone =
                    || error(ErrorCode::INVALID_PARAMS, "this `requestState` is unknown, or has expired");
                let (work, reply) = lock(&self.parked).remove(&state).ok_or_else(gone)?;
                asked.params.object("inputResponses").get(INPUT).map(|answer| reply.send(Ok(answer)));
                work
            }
        };
        let rank =
            |level: Option<String>| LOG_LEVELS.iter().position(|known| Some(*known) == level.as_deref());
        let may_ask = |method: &str| {
            matches!(asked.method.as_str(), "tools/call" | "prompts/get" | "resources/read")
                && method.split('/').next().is_some_and(|capability| capabilities.has(capability))
        };
        loop {
            match work.next().await {
                Progress::Reply(reply) => return reply,
                Progress::Aside(Aside::Notice(method, params)) => {
                    let is_wanted = level.is_some() && rank(params.text("level")) >= rank(level.clone());
                    if is_wanted || method != "notifications/message" {
                        asked.notify(method, params).await;
                    }
                }
                Progress::Aside(Aside::Request(method, params, reply)) if may_ask(&method) => {
                    let request = Object::default().with("method", method).with("params", params);
                    let result = Object::default()
                        .with("resultType", "input_required")
                        .with("inputRequests", Object::default().with(INPUT, request));
                    return Ok(result.with("requestState", self.park(work, reply)));
                }
                Progress::Aside(Aside::Request(..)) => {}
            }
        }
    }

    fn park(self: &Arc<Self>, work: Work, reply: oneshot::Sender<Reply>) -> String {
        let state = format!("{PARKED}{}", Uuid::new_v4().simple());
        lock(&self.parked).insert(state.clone(), (work, reply));
        let (current, expired) = (Arc::downgrade(self), state.clone());
        tokio::spawn(async move {
            tokio::time::sleep(PARKED_FOR).await;
            drop(current.upgrade().map(|current| lock(&current.parked).remove(&expired)));
        });
        state
    }

    /// Runs until the client cancels it.
    async fn listen(&self, asked: &Asked) -> Object {
        let (wanted, mut notices) = (asked.params.object("notifications"), self.notices.subscribe());
        let capabilities = self.session.about().await.object("capabilities");
        let (mut agreed, mut subscribed) = (Object::default(), Subscribed(self.session.clone(), Vec::new()));
        for kind in ["tools", "prompts", "resources"] {
            let key = format!("{kind}ListChanged");
            (wanted.get(&key) == Some(true) && capabilities.object(kind).get("listChanged") == Some(true))
                .then(|| agreed.set(&key, true));
        }
        for uri in wanted.get::<Vec<String>>("resourceSubscriptions").unwrap_or_default() {
            if self.session.subscribe(Object::default().with("uri", &uri)).await.is_ok() {
                subscribed.1.push(uri);
                agreed.set("resourceSubscriptions", &subscribed.1);
            }
        }
        let tagged = |mut params: Object| {
            params.edit("_meta", |own| own.set(meta::SUBSCRIPTION, &asked.id));
            params
        };
        let acknowledged = tagged(Object::default().with("notifications", &agreed));
        let _ =
            asked.out.send(Message::notice("notifications/subscriptions/acknowledged", acknowledged)).await;
        loop {
            let (method, params) = match notices.recv().await {
                Ok(notice) => notice,
                Err(broadcast::error::RecvError::Lagged(_)) => continue,
                Err(broadcast::error::RecvError::Closed) => return tagged(Object::default()),
            };
            let is_wanted = match method.trim_start_matches("notifications/").split_once('/') {
                Some((kind, "list_changed")) => agreed.has(&format!("{kind}ListChanged")),
                Some(("resources", "updated")) => {
                    params.text("uri").is_some_and(|uri| subscribed.1.iter().any(|own| uri.starts_with(own)))
                }
                _ => false,
            };
            if is_wanted {
                let _ = asked.out.send(Message::notice(method, tagged(params))).await;
            }
        }
    }
}
