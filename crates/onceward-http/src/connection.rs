//! Serving one HTTP connection, and closing it when its peer makes no progress.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::Instant;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Replaces each of the timeouts above while the listener is saturated.
const SATURATED_TIMEOUT: Duration = Duration::from_secs(1);
const MIN_HEADER_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// The state of a listener, which its connections share.
#[derive(Clone, Copy)]
pub(crate) enum Load {
    Normal,
    /// A connection has had to wait for a permit, and the backlog has not been empty since.
    Saturated {
        /// Halves each time it expires, so that a backlog of silent connections drains quickly. A real client
        /// behind them has sent its header by the time that it is accepted.
        header_timeout: Duration,
    },
}

/// Each method returns whether it changed the value, as `watch::Sender::send_if_modified` requires.
impl Load {
    pub fn mark_saturated(&mut self) -> bool {
        let was_normal = matches!(self, Self::Normal);
        if was_normal {
            *self = Self::Saturated { header_timeout: SATURATED_TIMEOUT };
        }
        was_normal
    }

    pub fn clear_saturation(&mut self) -> bool {
        !matches!(std::mem::replace(self, Self::Normal), Self::Normal)
    }

    fn halve_header_timeout(&mut self) -> bool {
        let Self::Saturated { header_timeout } = self else { return false };
        let halved = (*header_timeout / 2).max(MIN_HEADER_TIMEOUT);
        std::mem::replace(header_timeout, halved) != halved
    }
}

struct Activity {
    has_received_request: bool,
    open_request_count: usize,
    is_write_blocked: bool,
    /// Reads do not count: a header that arrives byte by byte must not extend its timeout.
    last_progress: Instant,
}

impl Activity {
    /// Returns `None` while the server, and not the peer, has to act next.
    fn get_deadline(&self, load: Load) -> Option<Instant> {
        let timeout = match load {
            _ if self.open_request_count > 0 && !self.is_write_blocked => return None,
            Load::Saturated { header_timeout } if !self.has_received_request => header_timeout,
            Load::Saturated { .. } => SATURATED_TIMEOUT,
            Load::Normal if !self.has_received_request => HEADER_TIMEOUT,
            Load::Normal if self.is_write_blocked => WRITE_TIMEOUT,
            Load::Normal => IDLE_TIMEOUT,
        };
        Some(self.last_progress + timeout)
    }
}

fn lock_activity(activity: &Mutex<Activity>) -> MutexGuard<'_, Activity> {
    activity.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts a request as open until its response body is dropped.
struct RequestGuard(Arc<Mutex<Activity>>);

impl RequestGuard {
    fn new(shared: &Arc<Mutex<Activity>>) -> Self {
        let mut activity = lock_activity(shared);
        activity.has_received_request = true;
        activity.open_request_count += 1;
        Self(shared.clone())
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        let mut activity = lock_activity(&self.0);
        activity.open_request_count -= 1;
        activity.last_progress = Instant::now();
    }
}

/// A socket that records the progress of its writes. It owns the permit, since an upgrade moves it out of hyper.
struct MonitoredStream {
    stream: TcpStream,
    activity: Arc<Mutex<Activity>>,
    _permit: OwnedSemaphorePermit,
}

impl AsyncRead for MonitoredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for MonitoredStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        let mut activity = lock_activity(&self.activity);
        let was_blocked = std::mem::replace(&mut activity.is_write_blocked, result.is_pending());
        if result.is_ready() || !was_blocked {
            activity.last_progress = Instant::now();
        }
        result
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

async fn wait_for_timeout(activity: &Mutex<Activity>, mut load: watch::Receiver<Load>) {
    loop {
        let current_load = *load.borrow_and_update();
        let (deadline, now) = (lock_activity(activity).get_deadline(current_load), Instant::now());
        if deadline.is_some_and(|deadline| deadline <= now) {
            return;
        }
        // Progress sets no deadline that is earlier than `SATURATED_TIMEOUT` from now, so it need not wake this loop.
        let latest_check = now + SATURATED_TIMEOUT;
        let next_check = deadline.map_or(latest_check, |deadline| deadline.min(latest_check));
        let _ = tokio::time::timeout_at(next_check, load.changed()).await;
    }
}

pub(crate) async fn serve_connection(
    stream: TcpStream,
    permit: OwnedSemaphorePermit,
    app: Router,
    load: watch::Sender<Load>,
) {
    let _ = stream.set_nodelay(true);
    let activity = Arc::new(Mutex::new(Activity {
        has_received_request: false,
        open_request_count: 0,
        is_write_blocked: false,
        last_progress: Instant::now(),
    }));
    let (app, load) = (TowerToHyperService::new(app), &load);
    let service = service_fn(|request| {
        let (guard, response) = (RequestGuard::new(&activity), app.call(request));
        async move {
            let mut response = response.await?;
            // Announcing the close frees the permit without a race against the client's next request.
            if matches!(*load.borrow(), Load::Saturated { .. }) {
                response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            // The closure makes the body own `guard`. Unlike `map_frame`, `map_err` keeps the size hint.
            let hold_guard = move |error| {
                let _guard = &guard;
                error
            };
            Ok::<_, Infallible>(response.map(|body| body.map_err(hold_guard)))
        }
    });
    let stream = TokioIo::new(MonitoredStream { stream, activity: activity.clone(), _permit: permit });
    let connection =
        http1::Builder::new().max_header_size(MAX_HEADER_BYTES).serve_connection(stream, service);
    tokio::select! {
        // A request that has arrived is read before its timeout is tested.
        biased;
        _ = connection.with_upgrades() => {}
        () = wait_for_timeout(&activity, load.subscribe()) => {
            if !lock_activity(&activity).has_received_request {
                load.send_if_modified(Load::halve_header_timeout);
            }
        }
    }
}
