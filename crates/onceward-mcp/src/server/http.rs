//! A server that is reached by streamable HTTP. A request is posted once, whatever comes of it.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use onceward::FaultKind;
use onceward_http::failure;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response};
use sse_stream::SseStream;
use url::Url;

use super::Servers;
use super::link::Link;
use crate::wire::headers::{
    self, EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID,
    JSON_MIME_TYPE,
};
use crate::wire::{Fault, MAX_MESSAGE_BYTES, Message};

const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    session: OnceLock<HeaderValue>,
}

/// Where a stream of the earlier protocol can be taken up again, and how soon.
#[derive(Default)]
struct Mark {
    event: Option<String>,
    pause: Option<Duration>,
}

fn is_stream(response: &Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM_MIME_TYPE.as_bytes()))
}

impl Endpoint {
    pub fn new(all: &Servers, url: &str, given: &BTreeMap<String, String>) -> Result<Self, Fault> {
        let wrong = |why: String| (FaultKind::Halt, why);
        let url = Url::parse(url).map_err(|error| wrong(format!("its URL is not valid: {error}")))?;
        let header = |(name, value): (&String, &String)| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            pair.ok_or_else(|| wrong(format!("its header {name} is not valid")))
        };
        let headers = given.iter().map(header).collect::<Result<_, _>>()?;
        Ok(Self { client: all.0.clients.get(&url).map_err(wrong)?, url, headers, session: OnceLock::new() })
    }

    fn request(&self, method: Method, version: Option<&String>) -> RequestBuilder {
        let request = self.client.request(method, self.url.clone()).headers(self.headers.clone());
        let request = version
            .into_iter()
            .fold(request, |request, version| request.header(HEADER_MCP_PROTOCOL_VERSION, version));
        self.session
            .get()
            .into_iter()
            .fold(request, |request, session| request.header(HEADER_SESSION_ID, session))
    }

    /// Ends once all that the server has to say about the message has been passed on.
    pub async fn post(
        self: Arc<Self>,
        link: Weak<Link>,
        message: Message,
        version: Option<String>,
        mirrored: Vec<(String, String)>,
    ) -> Result<(), Fault> {
        let related = if let Message::Request { id, .. } = &message { id.decode().ok() } else { None };
        let request = self.request(Method::POST, version.as_ref()).header(CONTENT_TYPE, JSON_MIME_TYPE);
        let request = request.header(ACCEPT, format!("{JSON_MIME_TYPE}, {EVENT_STREAM_MIME_TYPE}"));
        let request = mirrored
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, headers::encode(value)));
        let mut response = request.body(message.encode()).send().await.map_err(failure)?;
        let status = response.status().as_u16();
        if status == 404 && self.session.get().is_some() {
            link.upgrade().inspect(|link| link.closed.cancel());
            return Err((FaultKind::Transient, "the server has ended the session".into()));
        }
        if let Some(session) = response.headers().get(HEADER_SESSION_ID).filter(|_| version.is_none()) {
            self.session.get_or_init(|| session.clone());
        }
        if is_stream(&response) {
            return self.follow(response, &link, related, version).await;
        }
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(failure)?.filter(|_| body.len() <= MAX_MESSAGE_BYTES)
        {
            body.extend_from_slice(&chunk);
        }
        // An error in the body of a 5xx says no more about the effect than the status does.
        let by_status = onceward_http::by_status(status);
        let is_answer = matches!(by_status, None | Some(FaultKind::Rejected));
        match (
            Message::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body))
                .ok()
                .filter(|_| is_answer)
                .zip(link.upgrade()),
            by_status,
        ) {
            (Some((message, link)), _) => link.receive(message, related),
            (None, Some(kind)) => return Err((kind, format!("HTTP {status}"))),
            (None, None) => {}
        }
        Ok(())
    }

    /// A server of the earlier protocol may end a response's stream early, for the client to take it up again.
    async fn follow(
        &self,
        mut response: Response,
        link: &Weak<Link>,
        related: Option<u64>,
        version: Option<String>,
    ) -> Result<(), Fault> {
        let mut mark = Mark::default();
        loop {
            read_events(response, link, related, &mut mark).await;
            let is_wanted =
                link.upgrade().zip(related).is_some_and(|(link, id)| link.awaits(id) && !link.is_current());
            if !is_wanted || mark.event.is_none() {
                return Ok(());
            }
            tokio::time::sleep(mark.pause.unwrap_or(PAUSE)).await;
            let Some(resumed) = self.open_stream(version.as_ref(), &mark).await else { return Ok(()) };
            response = resumed;
        }
    }

    async fn open_stream(&self, version: Option<&String>, mark: &Mark) -> Option<Response> {
        let request = self.request(Method::GET, version).header(ACCEPT, EVENT_STREAM_MIME_TYPE);
        let request =
            mark.event.iter().fold(request, |request, event| request.header(HEADER_LAST_EVENT_ID, event));
        request.send().await.ok().filter(|response| response.status().is_success() && is_stream(response))
    }

    /// Follows what a server of the earlier protocol says outside of any request, if it offers that.
    pub async fn listen(self: Arc<Self>, link: Weak<Link>, version: Option<String>) {
        let mut mark = Mark::default();
        while let Some(response) = self.open_stream(version.as_ref(), &mark).await {
            read_events(response, &link, None, &mut mark).await;
            tokio::time::sleep(mark.pause.unwrap_or(PAUSE)).await;
        }
    }

    pub async fn end_session(self: Arc<Self>, version: Option<String>) {
        if self.session.get().is_some() {
            let _ = self.request(Method::DELETE, version.as_ref()).timeout(PAUSE).send().await;
        }
    }
}

async fn read_events(response: Response, link: &Weak<Link>, related: Option<u64>, mark: &mut Mark) {
    let unread = AtomicUsize::new(0);
    let bytes = response.bytes_stream().map(|chunk| {
        let fits = |length: usize| unread.fetch_add(length, Ordering::Relaxed) <= MAX_MESSAGE_BYTES;
        chunk.ok().filter(|chunk| fits(chunk.len())).ok_or(io::Error::other("cut off"))
    });
    let mut events = std::pin::pin!(SseStream::from_bytes_stream(bytes));
    while let Some(Ok(event)) = events.next().await {
        unread.store(0, Ordering::Relaxed);
        mark.event = event.id.or(mark.event.take());
        mark.pause = event.retry.map(Duration::from_millis).or(mark.pause);
        if let Some((message, link)) =
            event.data.and_then(|data| Message::parse(data.as_bytes()).ok()).zip(link.upgrade())
        {
            link.receive(message, related);
        }
    }
}
