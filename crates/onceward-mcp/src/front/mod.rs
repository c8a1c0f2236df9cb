//! The side that clients talk to: one connection, in either protocol.

mod current;
mod earlier;
mod http;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use onceward::Json;
use rmcp::model::ErrorCode;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::current::Current;
use self::earlier::Earlier;
use crate::gateway::{Gateway, MAX_REQUESTS};
use crate::lock;
use crate::session::Session;
use crate::wire::{Aside, BACKLOG, Caller, Hello, Lines, Message, Object, Reply, error, meta, write_lines};

/// The way to a client: for all that it is sent, or for all that belongs to one request.
type Out = mpsc::Sender<Message>;

struct Connection {
    gateway: Gateway,
    earlier: Mutex<Option<Arc<Earlier>>>,
    current: Mutex<Option<Arc<Current>>>,
    /// By the client's id.
    running: Mutex<HashMap<String, CancellationToken>>,
    hung_up: CancellationToken,
}

/// A request that the servers are working on.
struct Work {
    reply: BoxFuture<'static, Reply>,
    asides: mpsc::Receiver<Aside>,
}

enum Progress {
    Aside(Aside),
    Reply(Reply),
}

/// One request of a client's.
struct Asked {
    id: Json,
    method: String,
    params: Object,
    out: Out,
    cancelled: CancellationToken,
    hung_up: CancellationToken,
}

impl Asked {
    fn start(&self, session: &Arc<Session>, capabilities: Object) -> Work {
        let (to_client, asides) = mpsc::channel(BACKLOG);
        let caller = Caller {
            asides: Some(to_client),
            cancelled: self.cancelled.child_token(),
            hung_up: self.hung_up.clone(),
            capabilities,
        };
        Work {
            reply: Box::pin(session.clone().answer(self.method.clone(), self.params.clone(), caller)),
            asides,
        }
    }

    /// Passes on a notice about this request, with the client's own progress token.
    async fn notify(&self, method: String, mut params: Object) {
        if params.has("progressToken") {
            let Some(token) = self.params.object("_meta").take("progressToken") else { return };
            params.set("progressToken", token);
        }
        let _ = self.out.send(Message::notice(method, params)).await;
    }
}

impl Work {
    async fn next(&mut self) -> Progress {
        tokio::select! {
            biased;
            Some(aside) = self.asides.recv() => Progress::Aside(aside),
            reply = &mut self.reply => match self.asides.try_recv() {
                Ok(aside) => {
                    self.reply = Box::pin(std::future::ready(reply));
                    Progress::Aside(aside)
                }
                Err(_) => Progress::Reply(reply),
            },
        }
    }
}

impl Connection {
    fn new(gateway: &Gateway) -> Arc<Self> {
        Arc::new(Self {
            gateway: gateway.clone(),
            earlier: Mutex::default(),
            current: Mutex::default(),
            running: Mutex::default(),
            hung_up: CancellationToken::new(),
        })
    }

    /// Takes a message. All that belongs to a request goes to `out`.
    fn take(self: &Arc<Self>, message: Message, out: &Out) {
        let earlier = lock(&self.earlier).clone();
        let (id, method, params) = match (message, &earlier) {
            (Message::Request { id, method, params }, _) => (id, method, params),
            (Message::Notice { method, params }, _) if method == "notifications/cancelled" => {
                return params
                    .raw("requestId")
                    .and_then(|id| lock(&self.running).remove(id.as_str()))
                    .map_or((), |token| token.cancel());
            }
            (message, Some(earlier)) => return earlier.take(message),
            (_, None) => return,
        };
        let asked = Asked {
            id: id.clone(),
            method,
            params,
            out: out.clone(),
            cancelled: CancellationToken::new(),
            hung_up: self.hung_up.clone(),
        };
        let (connection, out, cancelled) = (self.clone(), out.clone(), asked.cancelled.clone());
        let is_current = asked.params.object("_meta").has(meta::VERSION)
            || (earlier.is_none() && asked.method != "initialize");
        let place = self.gateway.0.requests.clone().try_acquire_owned();
        let reply: BoxFuture<'static, Reply> = match earlier {
            _ if place.is_err() => refuse(format!("more than {MAX_REQUESTS} requests are open")),
            None if asked.method == "ping" && !asked.params.has("_meta") => {
                Box::pin(async { Ok(Object::default()) })
            }
            _ if is_current => match current::hello(&asked.params) {
                Ok(hello) => Box::pin(self.current_for(hello).answer(asked)),
                Err(error) => Box::pin(async { Err(error) }),
            },
            None => Box::pin(
                lock(&self.earlier).insert(Earlier::new(&self.gateway, &asked.params)).clone().answer(asked),
            ),
            Some(earlier) => Box::pin(earlier.answer(asked)),
        };
        lock(&self.running).insert(id.to_string(), cancelled.clone());
        tokio::spawn(async move {
            let reply = tokio::select! {
                biased;
                () = cancelled.cancelled() => None,
                () = out.closed() => None,
                reply = reply => Some(reply),
            };
            lock(&connection.running).remove(id.as_str());
            drop(place);
            if let Some(reply) = reply {
                let _ = out.send(Message::Response { id, reply }).await;
            }
        });
    }

    fn current_for(&self, hello: Hello) -> Arc<Current> {
        lock(&self.current).get_or_insert_with(|| Current::new(&self.gateway, hello)).clone()
    }

    /// The same servers, for a request whose id means nothing beside those of others.
    fn for_one_request(&self) -> Arc<Self> {
        let connection = Self::new(&self.gateway);
        lock(&connection.current).clone_from(&lock(&self.current));
        connection
    }
}

fn refuse(why: String) -> BoxFuture<'static, Reply> {
    Box::pin(async { Err(error(ErrorCode::INVALID_REQUEST, why)) })
}

impl Gateway {
    /// Serves one client on a pair of pipes, such as standard input and output, until its input ends.
    pub async fn serve_stream(&self, input: impl AsyncRead + Unpin, output: impl AsyncWrite + Unpin) {
        let (connection, (out, messages)) = (Connection::new(self), mpsc::channel(BACKLOG));
        let read = async {
            let mut lines = Lines::new(input);
            while let Some(line) = lines.next().await {
                let is_ready = matches!(&line, Ok(Message::Notice { method, .. }) if method == "notifications/initialized");
                match line {
                    Ok(message) => connection.take(message, &out),
                    Err(refusal) => drop(out.send(*refusal).await),
                }
                lock(&connection.earlier)
                    .as_ref()
                    .filter(|_| is_ready)
                    .inspect(|earlier| earlier.listen(out.clone()));
            }
            // A client may close its end as soon as it has asked, so replies are still sent. Nobody may be reading them.
            connection.hung_up.cancel();
            let is_idle = async {
                while !lock(&connection.running).is_empty() || out.capacity() < BACKLOG {
                    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                }
            };
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), is_idle).await;
            tokio::task::yield_now().await;
        };
        tokio::select! {
            biased;
            _ = write_lines(messages, output) => {}
            () = read => {}
        }
    }
}
