//! What a server has, and whom it lets in.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use onceward::{DescriptorBudget, Flow, Standby};
use onceward_flow::FlowFiles;
use onceward_http::{Token, is_from_another_site};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::health::HealthCheck;
use crate::installed::InstalledFlows;
use crate::problem::Problem;
use crate::routes::Routes;
use crate::{api, console};

/// How long a long poll or an event stream waits for a permit.
const LONG_REQUEST_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a token allows. An operator may do all that an agent may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Agent,
    Operator,
}

/// Whose a token is.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct Bearer {
    /// The name that the log records.
    pub name: String,
    pub role: Role,
}

/// The API and the console for one runtime. Nobody is let in until it has a token.
#[must_use]
pub struct Server {
    pub(crate) runtime: Standby,
    pub(crate) flows: InstalledFlows,
    pub(crate) files: Option<FlowFiles>,
    pub(crate) metrics: Option<Box<dyn Fn() -> String + Send + Sync>>,
    pub(crate) health: HealthCheck,
    /// Long polls and event streams leave a quarter of the connections to short requests.
    long_requests: Arc<Semaphore>,
    tokens: Vec<(Token, Bearer)>,
}

impl Server {
    /// A server with no flows and no tokens.
    pub fn new(runtime: impl Into<Standby>) -> Self {
        let connection_count = DescriptorBudget::from_process_limit().http_connections;
        Self {
            runtime: runtime.into(),
            flows: InstalledFlows::default(),
            files: None,
            metrics: None,
            health: HealthCheck::default(),
            long_requests: Arc::new(Semaphore::new(connection_count * 3 / 4)),
            tokens: Vec::new(),
        }
    }

    /// Installs a flow that the runtime has, so that requests can start it by name.
    pub fn flow<I: DeserializeOwned + 'static, O>(mut self, flow: &Flow<I, O>) -> Self {
        self.flows.install_flow(flow.untyped(), None);
        self
    }

    /// As [`flow`](Self::flow), for a flow that was read from the file at `path`. Agents then also reach the tasks
    /// that other programs, such as `onceward run`, started from any version of that file.
    pub fn flow_from_file<I: DeserializeOwned + 'static, O>(
        mut self,
        flow: &Flow<I, O>,
        path: impl Into<PathBuf>,
    ) -> Self {
        self.flows.install_flow(flow.untyped(), Some(path.into()));
        self
    }

    /// Lets operators send flow files to be run, and so run any command on this machine. The runtime needs their loader.
    pub fn flow_files(mut self, files: FlowFiles) -> Self {
        self.files = Some(files);
        self
    }

    /// Lets a person in, who may do anything. The log records their name.
    pub fn operator(mut self, name: impl Into<String>, token: Token) -> Self {
        self.tokens.push((token, Bearer { name: name.into(), role: Role::Operator }));
        self
    }

    /// Lets an agent in, who may start installed flows and propose calls to their tasks, and never grant, decide or supply a flow.
    pub fn agent(mut self, token: Token) -> Self {
        self.tokens.push((token, Bearer { name: "agent".into(), role: Role::Agent }));
        self
    }

    /// Says how to get the text of `/metrics` from the host's recorder.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.metrics = Some(Box::new(render));
        self
    }

    /// The routes, to be passed to [`serve`](crate::serve). The console finds the API beside itself, wherever they are mounted.
    pub fn router(self) -> Router {
        let mut routes = Routes::default();
        api::add(&mut routes);
        console::add(routes.finish()).with_state(Arc::new(self))
    }

    /// Returns `None` if long polls and event streams hold all their connections for the whole queue timeout.
    pub(crate) async fn acquire_long_request_permit(&self) -> Option<OwnedSemaphorePermit> {
        let acquire = self.long_requests.clone().acquire_owned();
        tokio::time::timeout(LONG_REQUEST_QUEUE_TIMEOUT, acquire).await.ok()?.ok()
    }

    pub(crate) fn admit(&self, headers: &HeaderMap, needed: Role) -> Result<Bearer, Problem> {
        if is_from_another_site(headers) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "another_site",
                "another site's page may not use this API",
            ));
        }
        // A token that was given to both counts as the agent's.
        let bearers = self.tokens.iter().filter(|(token, _)| token.is_in(headers)).map(|(_, bearer)| bearer);
        match bearers.min_by_key(|bearer| bearer.role) {
            None => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "no_token",
                "the header `Authorization: Bearer TOKEN` is missing or wrong",
            )),
            Some(bearer) => bearer.needs(needed).map(|()| bearer.clone()),
        }
    }
}

impl Bearer {
    pub fn needs(&self, role: Role) -> Result<(), Problem> {
        let refusal =
            || Problem::new(StatusCode::FORBIDDEN, "operators_only", "only an operator's token may do this");
        if self.role >= role { Ok(()) } else { Err(refusal()) }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("flows", &self.flows.list_names()).finish_non_exhaustive()
    }
}
