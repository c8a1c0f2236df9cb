//! Clients that send a request once: no redirect is followed, and nothing is retried.

use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use onceward_core::FaultKind;
use reqwest::Client;
use url::{Origin, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A request on a connection that the server has closed looks as if it may have been sent, so idle
/// ones are dropped well before servers tend to.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many origins have idle connections at a time. The pool has a limit only for each origin.
const MAX_POOLED_ORIGINS: usize = 4;
/// How long after its last request an origin's idle connections count as closed.
const POOLED_ORIGIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Idle connections take one descriptor for this many that requests may hold.
const DESCRIPTORS_PER_IDLE_CONNECTION: usize = 6;

/// Clients are made when first needed, so that plain HTTP works on a machine with no certificates.
///
/// By default each of four origins keeps one idle connection.
#[derive(Debug, Default)]
pub struct Clients {
    descriptor_count: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// By whether they use TLS, whether they keep idle connections, and whether they decompress.
    clients: [[[Option<Client>; 2]; 2]; 2],
    /// Each with the time of its last request.
    pooled_origins: Vec<(Origin, Instant)>,
}

impl State {
    /// Returns whether `origin` may keep idle connections.
    fn admit_to_pool(&mut self, origin: Origin) -> bool {
        self.pooled_origins
            .retain(|(other, used)| *other != origin && used.elapsed() < POOLED_ORIGIN_TIMEOUT);
        let has_capacity = self.pooled_origins.len() < MAX_POOLED_ORIGINS;
        self.pooled_origins.extend(has_capacity.then(|| (origin, Instant::now())));
        has_capacity
    }
}

impl Clients {
    /// Clients whose requests may hold `descriptor_count` descriptors. Idle connections take up to a sixth more.
    pub fn new(descriptor_count: usize) -> Self {
        Self { descriptor_count, state: Mutex::default() }
    }

    /// The client for a URL.
    ///
    /// # Errors
    /// If none can be made, as when no descriptor is free to read certificates. The next call tries again.
    pub fn get(&self, url: &Url) -> Result<Client, String> {
        self.get_or_build(url, true)
    }

    /// The client for a URL that sends no `Accept-Encoding` and returns bodies in their content coding.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub fn get_without_decompression(&self, url: &Url) -> Result<Client, String> {
        self.get_or_build(url, false)
    }

    fn get_or_build(&self, url: &Url, decompresses: bool) -> Result<Client, String> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let (tls, is_pooled) = (url.scheme() == "https", state.admit_to_pool(url.origin()));
        let slot = &mut state.clients[usize::from(tls)][usize::from(is_pooled)][usize::from(decompresses)];
        if let Some(client) = slot {
            return Ok(client.clone());
        }
        let max_idle = (self.descriptor_count / DESCRIPTORS_PER_IDLE_CONNECTION / MAX_POOLED_ORIGINS).max(1);
        let builder = if tls { Client::builder() } else { Client::builder().tls_certs_only([]) };
        let builder = if decompresses { builder } else { builder.no_decompression() };
        let client = builder
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(if is_pooled { max_idle } else { 0 })
            .user_agent(concat!("onceward/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| format!("no HTTP client can be made: {}", root_cause(&error)))?;
        Ok(slot.insert(client).clone())
    }
}

/// The innermost cause of an error, which names no URL.
fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// What a failed request says about its effect, and that in words. Only two kinds are certain to have sent nothing.
pub fn failure(error: reqwest::Error) -> (FaultKind, String) {
    let (kind, what) = match error.is_connect() {
        true => (FaultKind::Transient, "could not connect"),
        false if error.is_builder() => (FaultKind::Halt, "could not be sent"),
        false => (FaultKind::Unknown, "the connection broke"),
    };
    (kind, format!("{what}: {}", root_cause(&error.without_url())))
}

/// What a status says about the effect; nothing is applied.
pub fn by_status(status: u16) -> Option<FaultKind> {
    match status {
        200..=299 => None,
        // A timeout layer sends 408, and a proxy 460 or 499, while the handler is still running.
        408 | 460 | 499 => Some(FaultKind::Unknown),
        425 | 429 => Some(FaultKind::Transient),
        401 | 403 => Some(FaultKind::Halt),
        400..=499 => Some(FaultKind::Rejected),
        _ => Some(FaultKind::Unknown),
    }
}
