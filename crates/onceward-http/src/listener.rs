//! Accepting HTTP connections within the process's descriptor budget.

use std::sync::Arc;

use axum::Router;
use axum::serve::Listener;
use futures_util::FutureExt;
use onceward::DescriptorBudget;
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::coop::unconstrained;

use crate::connection::{Load, serve_connection};

/// With tokio's default of 128, the kernel drops the connection attempts of a larger burst.
const LISTEN_BACKLOG: i32 = 4096;

/// Serves `app` over HTTP/1.1 until this future is dropped. Use it instead of `axum::serve`, with which idle
/// connections can take the file descriptors that the store and the actions need.
///
/// At most [`DescriptorBudget::http_connections`] connections are open, and further ones wait in the listen
/// backlog. A connection is closed if its first request header takes over 10 seconds, if it is idle for 30 seconds
/// after a response, or if it reads nothing of a response for 60 seconds. While connections wait in the backlog,
/// each of these timeouts is at most 1 second. A running handler and a stream that is being read have no timeout.
pub async fn serve(mut listener: TcpListener, app: Router) -> ! {
    // On a socket that is already listening this only resizes the backlog, and serving does not depend on it.
    let _ = SockRef::from(&listener).listen(LISTEN_BACKLOG);
    // One descriptor is for the accepted connection that waits for a permit.
    let permit_count = (DescriptorBudget::from_process_limit().http_connections - 1).max(1);
    let (permits, load) = (Arc::new(Semaphore::new(permit_count)), watch::Sender::new(Load::Normal));
    loop {
        // `Listener::accept` retries after an error such as EMFILE, with a delay.
        let (stream, _) = match unconstrained(Listener::accept(&mut listener)).now_or_never() {
            Some(queued) => queued,
            None => {
                load.send_if_modified(Load::clear_saturation);
                Listener::accept(&mut listener).await
            }
        };
        if permits.available_permits() == 0 {
            load.send_if_modified(Load::mark_saturated);
        }
        if let Ok(permit) = permits.clone().acquire_owned().await {
            tokio::spawn(serve_connection(stream, permit, app.clone(), load.clone()));
        }
    }
}
