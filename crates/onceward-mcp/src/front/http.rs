//! Streamable HTTP, in both protocols on one endpoint.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::sse::{Event, KeepAlive};
use axum::response::{AppendHeaders, IntoResponse, Response, Sse};
use axum::routing::post;
use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use onceward::Json;
use onceward_http::{Token, is_from_another_site, names_loopback, read_text_body};
use rmcp::model::{ErrorCode, ProtocolVersion};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::{Connection, current};
use crate::gateway::Gateway;
use crate::lock;
use crate::server::TOOLS;
use crate::wire::headers::{self, HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID, JSON_MIME_TYPE};
use crate::wire::{BACKLOG, CURRENT, MAX_MESSAGE_BYTES, Message, Object, error, meta};

/// Each session of the earlier protocol has its own connections to the servers. Past this many, the least used ends.
const MAX_SESSIONS: usize = 32;

struct Endpoint {
    gateway: Gateway,
    token: Option<Token>,
    /// The one that all requests of the current protocol share.
    stateless: Arc<Connection>,
    /// The most recently used last.
    sessions: Mutex<IndexMap<String, Arc<Connection>>>,
}

type Shared = State<Arc<Endpoint>>;

impl Gateway {
    /// Serves clients at `/mcp`. With no token, only requests that are addressed to this machine by a loopback name are taken.
    ///
    /// Serve it with `onceward_http::serve`, which limits connections and closes idle ones.
    pub fn router(&self, token: Option<Token>) -> Router {
        let endpoint = Arc::new(Endpoint {
            gateway: self.clone(),
            token,
            stateless: Connection::new(self),
            sessions: Mutex::default(),
        });
        Router::new()
            .route("/mcp", post(take).get(listen).delete(end))
            .layer(from_fn_with_state(endpoint.clone(), admit))
            .with_state(endpoint)
    }
}

fn json(status: StatusCode, message: &Message) -> Response {
    (status, [(CONTENT_TYPE, JSON_MIME_TYPE)], message.encode()).into_response()
}

fn refuse(status: StatusCode, why: &str) -> Response {
    json(status, &Message::refusal(ErrorCode::INVALID_REQUEST, why))
}

/// `admit` has refused any request in which a header of the protocol is not ASCII.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn find_non_ascii_header(headers: &HeaderMap) -> Option<&HeaderName> {
    let mut protocol_headers = headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp-"));
    protocol_headers.find(|(_, value)| value.to_str().is_err()).map(|(name, _)| name)
}

async fn admit(State(endpoint): Shared, request: Request, next: Next) -> Response {
    let headers = request.headers();
    match &endpoint.token {
        _ if is_from_another_site(headers) => {
            refuse(StatusCode::FORBIDDEN, "another site's page may not use this gateway")
        }
        None if !names_loopback(headers) => {
            refuse(StatusCode::FORBIDDEN, "with no token, only a loopback name reaches this gateway")
        }
        Some(token) if !token.is_in(headers) => (
            [(WWW_AUTHENTICATE, "Bearer")],
            refuse(StatusCode::UNAUTHORIZED, "the gateway's bearer token is missing or wrong"),
        )
            .into_response(),
        _ if let Some(name) = find_non_ascii_header(headers) => {
            let error = error(ErrorCode::HEADER_MISMATCH, format!("the header {name} is not ASCII text"));
            json(StatusCode::BAD_REQUEST, &Message::Response { id: Json::null(), reply: Err(error) })
        }
        _ => next.run(request).await,
    }
}

/// A stream of these messages, which ends after a response.
fn events(first: Option<Message>, rest: mpsc::Receiver<Message>) -> Response {
    let rest = stream::unfold(Some(rest), async |rest| {
        let mut rest = rest?;
        let message = rest.recv().await?;
        let goes_on = !matches!(message, Message::Response { .. });
        Some((message, goes_on.then_some(rest)))
    });
    let all = stream::iter(first)
        .chain(rest)
        .map(|message| Ok::<_, Infallible>(Event::default().data(message.encode())));
    ([("x-accel-buffering", "no")], Sse::new(all).keep_alive(KeepAlive::default())).into_response()
}

/// Begins a stream with its request's id as an event's, so that a client whose stream breaks comes back with that.
fn primed(stream: Response, request: &Json) -> Response {
    let first = stream::iter([Ok(Bytes::from(format!("id: {request}\ndata: \n\n")))]);
    stream.map(|rest| Body::from_stream(first.chain(rest.into_data_stream())))
}

/// What was sent on a broken stream is not kept. The client is told so at once, instead of waiting for it.
fn resumed(request: Json) -> Response {
    let why = "the stream broke before the reply; ask again, and a write that was applied gives its result";
    let reply = Message::Response { id: request, reply: Err(error(ErrorCode::INTERNAL_ERROR, why)) };
    events(Some(reply), mpsc::channel(1).1)
}

impl Endpoint {
    fn session(&self, headers: &HeaderMap) -> Result<Arc<Connection>, Box<Response>> {
        let missing =
            || refuse(StatusCode::BAD_REQUEST, "the session's id is missing; begin with `initialize`");
        let (id, mut sessions) =
            (text(headers, HEADER_SESSION_ID).ok_or_else(missing)?, lock(&self.sessions));
        let (id, connection) = sessions
            .shift_remove_entry(id)
            .ok_or_else(|| refuse(StatusCode::NOT_FOUND, "the session has ended"))?;
        Ok(sessions.entry(id).or_insert(connection).clone())
    }

    fn begin_session(&self) -> (String, Arc<Connection>) {
        let (id, connection, mut sessions) =
            (Uuid::new_v4().simple().to_string(), Connection::new(&self.gateway), lock(&self.sessions));
        if sessions.len() >= MAX_SESSIONS {
            sessions.shift_remove_index(0);
        }
        sessions.insert(id.clone(), connection.clone());
        (id, connection)
    }

    /// The current protocol has a request's headers say what its body does.
    async fn check(&self, headers: &HeaderMap, method: &str, params: &Object) -> Result<(), Object> {
        let mismatch = |name: &str| {
            error(
                ErrorCode::HEADER_MISMATCH,
                format!("the header {name} is missing, or is not as the body says"),
            )
        };
        let version = params.object("_meta").text(meta::VERSION);
        if version.is_some() && text(headers, HEADER_MCP_PROTOCOL_VERSION) != version.as_deref() {
            return Err(mismatch(HEADER_MCP_PROTOCOL_VERSION));
        }
        let holds = |tool: Option<&Object>| {
            let differs = |(name, value): &(String, String)| {
                text(headers, name).and_then(headers::decode).as_ref() != Some(value)
            };
            headers::mirrored(method, params, tool)
                .into_iter()
                .find(differs)
                .map_or(Ok(()), |(name, _)| Err(mismatch(&name)))
        };
        let current = self.stateless.current_for(current::hello(params)?);
        holds(None)?;
        match params.text("name").filter(|_| method == "tools/call") {
            Some(name) => {
                holds(current.session.find(TOOLS, &name).await.ok().as_ref().map(|(_, tool)| &**tool))
            }
            None => Ok(()),
        }
    }
}

fn status_of(message: &Message) -> StatusCode {
    let Message::Response { reply: Err(error), .. } = message else { return StatusCode::OK };
    match error.get("code") {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY | ErrorCode::HEADER_MISMATCH) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

async fn take(State(endpoint): Shared, headers: HeaderMap, body: Body) -> Response {
    let text_body = read_text_body(&headers, body, MAX_MESSAGE_BYTES).await;
    let message = match text_body.map(|text| Message::parse(text.as_bytes())) {
        Ok(Ok(message)) => message,
        Ok(Err(refusal)) => return json(StatusCode::BAD_REQUEST, &refusal),
        Err(error) => {
            return json(error.get_status(), &Message::refusal(ErrorCode::PARSE_ERROR, error.to_string()));
        }
    };
    let version = text(&headers, HEADER_MCP_PROTOCOL_VERSION);
    let is_known =
        |version: &str| ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == version);
    let is_current = version == Some(CURRENT.as_str())
        || matches!(&message, Message::Request { params, .. } if params.object("_meta").has(meta::VERSION));
    let (new_session, connection) = match &message {
        Message::Request { id, method, params } if is_current => {
            match endpoint.check(&headers, method, params).await {
                Ok(()) => (None, endpoint.stateless.for_one_request()),
                Err(error) => {
                    return json(
                        StatusCode::BAD_REQUEST,
                        &Message::Response { id: id.clone(), reply: Err(error) },
                    );
                }
            }
        }
        _ if is_current => return StatusCode::ACCEPTED.into_response(),
        Message::Request { method, .. } if method == "initialize" => {
            let (id, connection) = endpoint.begin_session();
            (Some(id), connection)
        }
        _ if !version.is_none_or(is_known) => {
            return refuse(StatusCode::BAD_REQUEST, "this version of the protocol is not supported");
        }
        _ => match endpoint.session(&headers) {
            Ok(connection) => (None, connection),
            Err(refusal) => return *refusal,
        },
    };
    let (out, mut messages) = mpsc::channel(BACKLOG);
    let request = if let Message::Request { id, .. } = &message { Some(id.clone()) } else { None };
    connection.take(message, &out);
    drop(out);
    // In the current protocol a response's status depends on its error, so the first message is waited for.
    let first = if is_current || request.is_none() { messages.recv().await } else { None };
    let response = match (first, request.filter(|_| !is_current)) {
        // A client of an older version would take the empty event for a message.
        (None, Some(id)) if version == Some(ProtocolVersion::V_2025_11_25.as_str()) => {
            primed(events(None, messages), &id)
        }
        (None, Some(_)) => events(None, messages),
        (None, None) => StatusCode::ACCEPTED.into_response(),
        (Some(only @ Message::Response { .. }), _) => json(status_of(&only), &only),
        (first, _) => events(first, messages),
    };
    (AppendHeaders(new_session.map(|id| (HEADER_SESSION_ID, id))), response).into_response()
}

async fn listen(State(endpoint): Shared, headers: HeaderMap) -> Response {
    if !headers.contains_key(HEADER_SESSION_ID) {
        return StatusCode::METHOD_NOT_ALLOWED.into_response();
    }
    let (out, messages) = mpsc::channel(BACKLOG);
    let last_event_id = headers.get("last-event-id").filter(|id| !id.is_empty());
    let Ok(broken) = last_event_id.map(|id| serde_json::from_slice(id.as_bytes())).transpose() else {
        return refuse(
            StatusCode::BAD_REQUEST,
            "the header Last-Event-ID is not an event id of this gateway",
        );
    };
    match (endpoint.session(&headers), broken) {
        (Err(refusal), _) => return *refusal,
        (Ok(_), Some(request)) => return resumed(request),
        (Ok(connection), None) => {
            lock(&connection.earlier).iter().for_each(|earlier| earlier.listen(out.clone()))
        }
    }
    events(None, messages)
}

async fn end(State(endpoint): Shared, headers: HeaderMap) -> StatusCode {
    match text(&headers, HEADER_SESSION_ID).map(|id| lock(&endpoint.sessions).shift_remove(id)) {
        Some(Some(_)) => StatusCode::OK,
        Some(None) => StatusCode::NOT_FOUND,
        None => StatusCode::METHOD_NOT_ALLOWED,
    }
}
