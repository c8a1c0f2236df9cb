//! Sending each case to a URL, signed as Standard Webhooks describes, until it is taken.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hmac::{Hmac, KeyInit, Mac};
use onceward::store::Query;
use onceward::{CaseId, DescriptorBudget, Error, Runtime, Standby, Timestamp};
use onceward_http::Clients;
use serde::Serialize;
use sha2::Sha256;
use tokio::sync::Semaphore;
use url::Url;

use crate::api::OpenCase;

const MIN_SECRET_BYTES: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_CONCURRENT_DELIVERIES: usize = 8;
/// How many tasks' cases, with their arguments and inputs, are in memory while the open ones are listed.
const LIST_PAGE_SIZE: usize = 32;

#[derive(Serialize)]
struct Payload {
    #[serde(rename = "type")]
    kind: &'static str,
    timestamp: Timestamp,
    data: OpenCase,
}

/// Tells a URL of each open case, at least once. The header `webhook-id` is the case's id.
pub struct Webhook {
    url: Url,
    key: Hmac<Sha256>,
    clients: Clients,
    places: Semaphore,
}

impl Webhook {
    /// `secret` is `whsec_` and the key in base 64, or else the key itself.
    ///
    /// # Errors
    /// If the URL is none, or the key is shorter than 16 bytes.
    pub fn new(url: &str, secret: &str) -> Result<Self, String> {
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let key = secret
            .trim()
            .strip_prefix("whsec_")
            .map_or(Some(secret.trim().into()), |encoded| BASE64_STANDARD.decode(encoded).ok());
        let key = key
            .filter(|key: &Vec<u8>| key.len() >= MIN_SECRET_BYTES)
            .and_then(|key| Hmac::new_from_slice(&key).ok());
        // Deliveries use the part of the descriptor limit that is left to the host.
        let delivery_count =
            (DescriptorBudget::from_process_limit().http_connections / 4).clamp(1, MAX_CONCURRENT_DELIVERIES);
        Ok(Self {
            url: url.ok_or("the webhook's URL must start with http:// or https://")?,
            key: key.ok_or(format!("the webhook's secret needs at least {MIN_SECRET_BYTES} bytes, plain or as `whsec_` and base 64"))?,
            clients: Clients::default(),
            places: Semaphore::new(delivery_count),
        })
    }

    /// Runs until the runtime is shut down. Cases that were opened while it did not run are sent too.
    pub async fn run(self, runtime: impl Into<Standby>) {
        let runtime = runtime.into();
        loop {
            match self.follow(&runtime).await {
                Error::Closed => return,
                error => tracing::warn!(%error, "the webhook has lost sight of the cases, and looks again"),
            }
            tokio::time::sleep(FIRST_PAUSE).await;
        }
    }

    async fn follow(&self, standby: &Standby) -> Error {
        let follow = async {
            let runtime = standby.runtime().await?;
            let mut events = runtime.events(None).await?;
            let mut new = list_open_cases(&runtime).await?;
            let (mut sending, mut known) = (FuturesUnordered::new(), HashSet::new());
            loop {
                sending.extend(
                    new.drain(..).filter(|case| known.insert(*case)).map(|case| self.deliver(standby, case)),
                );
                tokio::select! {
                    page = events.next() => new.extend(page?.cases.iter().map(|open| open.case.id)),
                    Some(case) = sending.next() => drop(known.remove(&case)),
                }
            }
        };
        let Err::<std::convert::Infallible, Error>(error) = follow.await;
        error
    }

    async fn deliver(&self, standby: &Standby, case: CaseId) -> CaseId {
        let mut pause = FIRST_PAUSE;
        while let Err(why) = self.send(standby, case).await {
            tracing::warn!(%case, "the webhook has not taken a case: {why}");
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        case
    }

    /// Succeeds once the case has been taken, or is no longer open.
    async fn send(
        &self,
        standby: &Standby,
        case: CaseId,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (_place, runtime, id) =
            (self.places.acquire().await?, standby.runtime().await?, case.to_string());
        let handover = match (runtime.note(&id).await?, runtime.case(case).await) {
            (Some(_), _) | (_, Ok(Err(_)) | Err(Error::NoSuchCase(_))) => return Ok(()),
            (None, found) => found??,
        };
        let body = serde_json::to_string(&Payload {
            kind: "case.opened",
            timestamp: handover.case.opened,
            data: handover.into(),
        })?;
        let now = Timestamp::from(SystemTime::now()).as_ms() / 1000;
        let signature = self.key.clone().chain_update(format!("{id}.{now}.{body}")).finalize().into_bytes();
        let request = self
            .clients
            .get(&self.url)?
            .post(self.url.clone())
            .timeout(TIMEOUT)
            .header("content-type", "application/json");
        let request = request.header("webhook-id", &id).header("webhook-timestamp", now);
        let request =
            request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        match request.body(body).send().await.map_err(|error| onceward_http::failure(error).1)?.status() {
            status if status.is_success() => Ok(runtime.note_once(&id, "taken").await.map(drop)?),
            status => Err(format!("HTTP {status}").into()),
        }
    }
}

/// Returns the ids of all open cases, oldest first.
async fn list_open_cases(runtime: &Runtime) -> Result<Vec<CaseId>, Error> {
    let (mut query, mut cases) =
        (Query { has_case: true, limit: LIST_PAGE_SIZE, ..Query::default() }, Vec::new());
    loop {
        let page = runtime.cases(&query).await?;
        cases.extend(page.iter().map(|open| (open.case.opened, open.case.id)));
        // A page can be empty before the end, if its logs are unreadable or its cases have just closed.
        query.after = match page.into_iter().map(|open| open.case.task).max() {
            Some(last_task) => Some(last_task),
            None => runtime.list(&query).await?.into_iter().next().map(|(task, _)| task),
        };
        if query.after.is_none() {
            cases.sort_unstable();
            return Ok(cases.into_iter().map(|(_, case)| case).collect());
        }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").finish_non_exhaustive()
    }
}
