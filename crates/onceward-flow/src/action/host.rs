//! Where a flow file's actions run: its environment, its folder and its HTTP clients.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use onceward::{Effect, HostContext};
use onceward_http::Clients;
use uuid::Uuid;

use super::http::parse_url;
use super::process::is_exhaustion;
use crate::MAX_FILE_BYTES;
use crate::error::Problem;
use crate::expr::VARIABLES;
use crate::files::{decode_file, read_bytes};
use crate::load::servers::{self, Servers};
use crate::mcp::{McpClient, McpServer};
use crate::model::{ActionModel, Mcp, Model, ServerSource, Transport};
use crate::secrets::{Secret, Secrets, Sensitivity, list_inherited_secrets};
use crate::template::{Filler, Piece, Variables};

pub(crate) struct Host {
    pub model: Arc<Model>,
    /// Where commands run, whichever folder a later `resume` is typed in.
    pub folder: PathBuf,
    pub overrides: Variables,
    /// Whether a value of `context` that has a secret in it is stored as a digest.
    pub digests_context: bool,
    pub clients: Arc<Clients>,
    pub mcp: Option<Arc<dyn McpClient>>,
    /// The file of MCP servers as last read, with its time and size then.
    pub servers: Mutex<Option<(Stamp, Arc<Servers>)>>,
}

type Stamp = Option<(SystemTime, u64)>;

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("model", &self.model).finish_non_exhaustive()
    }
}

impl Host {
    /// Reads the flow's environment variables, now.
    pub fn variables(&self) -> Result<Variables, Problem> {
        let read =
            |name: &String| match self.overrides.get(name).cloned().map_or_else(|| std::env::var(name), Ok) {
                Ok(value) => Ok((name.clone(), value)),
                Err(error) => {
                    let why = if error == std::env::VarError::NotPresent {
                        "is not set"
                    } else {
                        "is not valid text"
                    };
                    let line = self.model.variables.get(name).copied().unwrap_or_default();
                    Err(Problem::new(line, format!("the environment variable {name} {why}")))
                }
            };
        self.model.variables.keys().map(read).collect()
    }

    fn read_variable(&self, name: &str) -> Option<String> {
        self.overrides.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    fn classify_variable(&self, name: &str, value: &str) -> Option<Secret> {
        let is_sent = self.model.sent_variables.contains(name);
        let sensitivity = if is_sent { Sensitivity::Secret } else { Sensitivity::Address };
        (!self.model.plain_variables.contains(name)).then(|| Secret::from_variable(name, value, sensitivity))
    }

    /// The flow's `variables` that are not plain, and what the flow sends after computing it from those.
    pub fn list_secrets(&self, variables: &Variables) -> Vec<Secret> {
        let named = variables.iter().filter_map(|(name, value)| self.classify_variable(name, value));
        named.chain(self.list_derived_secrets(variables, &self.model.plain_variables)).collect()
    }

    /// An expression that fails is in no request, so it has no value to mask.
    fn list_derived_secrets(&self, variables: &Variables, plain: &BTreeSet<String>) -> Vec<Secret> {
        let derive = |expr: &crate::expr::Expr| {
            let scope = minijinja::Value::from_pairs([(VARIABLES, variables.clone())]);
            let source_digest = Uuid::new_v5(&Uuid::nil(), expr.source.as_bytes());
            Some(Secret {
                namespace: format!("{:08x}", source_digest.as_fields().0),
                name: expr.variables.difference(plain).next()?.clone(),
                value: self.model.engine.evaluate(expr, &scope, crate::json::to_text).ok()?,
                sensitivity: Sensitivity::Secret,
            })
        };
        self.model.sent_expressions.iter().filter_map(derive).collect()
    }

    /// Every secret that a stored value can refer to. A variable that is not set or a server that cannot be read is
    /// left out, so that a reference to it is reported as unresolved.
    pub fn list_resolvable_secrets(&self) -> Secrets {
        let read = |name: &String| Some((name.clone(), self.read_variable(name)?));
        let variables: Variables = self.model.variables.keys().filter_map(read).collect();
        let mut secrets = Vec::from_iter(
            variables.iter().map(|(name, value)| Secret::from_variable(name, value, Sensitivity::Secret)),
        );
        secrets.extend(self.list_derived_secrets(&variables, &self.model.plain_variables));
        secrets.extend(list_inherited_secrets(self.overrides.clone(), &BTreeSet::new()));
        let mut secrets = Secrets::from_iter(secrets);
        for server in self.servers().iter().flat_map(|servers| servers.values()) {
            self.fill(server).into_iter().for_each(|server| secrets.merge(&server.get_secrets()));
        }
        secrets
    }

    pub fn mcp_client(&self, mcp: &Mcp) -> Result<Arc<dyn McpClient>, Problem> {
        self.mcp.clone().ok_or_else(|| {
            Problem::new(mcp.line, "this program cannot call MCP tools: it needs `FlowFiles::mcp`")
        })
    }

    fn servers(&self) -> Result<Arc<Servers>, Problem> {
        let path = match &self.model.servers {
            ServerSource::Inline(servers) => return Ok(servers.clone()),
            ServerSource::File(path) => self.folder.join(path),
        };
        let stamp = path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
        let mut kept = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, servers)) = kept.as_ref().filter(|(then, _)| *then == stamp) {
            return Ok(servers.clone());
        }
        let bytes = read_bytes(&path, MAX_FILE_BYTES);
        let is_transient = bytes.as_ref().is_err_and(is_exhaustion);
        let read = decode_file(&path, bytes, MAX_FILE_BYTES).and_then(|text| {
            servers::read_file(&text).map_err(|problem| problem.in_file(&path.display().to_string()))
        });
        let servers = read.map_err(|error| Problem { is_transient, ..Problem::new(0, error.to_string()) })?;
        Ok(kept.insert((stamp, Arc::new(servers))).1.clone())
    }

    pub fn server(&self, mcp: &Mcp) -> Result<McpServer, Problem> {
        let servers = self.servers().map_err(|problem| Problem { line: mcp.line, ..problem })?;
        let server =
            servers.get(&mcp.server).ok_or_else(|| format!("there is no MCP server `{}`", mcp.server));
        server.and_then(|server| self.fill(server)).map_err(|cause| Problem::new(mcp.line, cause))
    }

    /// A server with today's environment filled in.
    pub fn fill(&self, server: &McpServer) -> Result<McpServer, String> {
        server.filled(&self.folder, &self.model.plain_variables, |name| self.read_variable(name))
    }

    /// The flow's `context`, and where its writes go. Fails if any variable is not set or any URL is not one.
    pub fn context(&self) -> Result<HostContext, Problem> {
        let variables = self.variables()?;
        let scope = minijinja::Value::from_pairs([(VARIABLES, variables.clone())]);
        let filler = Filler { engine: &self.model.engine, scope: &scope, variables: &variables };
        let mut context = HostContext::new();
        for (key, value) in &self.model.context {
            let is_secret = |name: &String| {
                let secret = variables.get(name).and_then(|value| self.classify_variable(name, value));
                secret.is_some_and(|secret| secret.has_secret_part())
            };
            let needs_digest = self.digests_context
                && !key.starts_with("secret.")
                && value.pieces.iter().flat_map(Piece::list_variables).any(is_secret);
            context.insert(
                if needs_digest { format!("secret.{key}") } else { key.clone() },
                filler.text(value)?,
            );
        }
        // A gateway's task is also driven by commands that lack its variables, so those are not filled in.
        if let Some(names) = &self.model.gateway_to
            && let Ok(servers) = self.servers()
        {
            context.extend(
                names
                    .iter()
                    .filter_map(|name| Some((format!("server.{name}"), servers.get(name)?.identity()))),
            );
        }
        for (name, action) in &self.model.actions {
            origins(
                self,
                filler,
                format!("origin.{name}"),
                action,
                action.effect != Effect::Read,
                &mut context,
            )?;
        }
        self.model
            .on_case
            .iter()
            .try_for_each(|action| origins(self, filler, String::new(), action, false, &mut context))?;
        Ok(context)
    }
}

/// A check's origin counts too: "not found" from another server proves nothing.
fn origins(
    host: &Host,
    filler: Filler<'_>,
    key: String,
    action: &ActionModel,
    counts: bool,
    context: &mut HostContext,
) -> Result<(), Problem> {
    if let Transport::Mcp(mcp) = &action.transport
        && host.model.gateway_to.is_none()
        && let Entry::Vacant(place) = context.entry(format!("server.{}", mcp.server))
    {
        place.insert(host.mcp_client(mcp).and_then(|_| host.server(mcp))?.identity());
    }
    if let Transport::Http(http) = &action.transport {
        let fixed = |piece: &Piece| match piece {
            Piece::Expr(expr) if !expr.reads.is_empty() => None,
            fixed => Some(filler.piece(fixed)),
        };
        let fixed: Vec<String> = http.url.pieces.iter().map_while(fixed).collect::<Result<_, _>>()?;
        // Where data completes the origin, that data is in the log already.
        let (is_whole, start) = (fixed.len() == http.url.pieces.len(), fixed.concat());
        let has_path = start.split_once("://").map_or(start.as_str(), |(_, rest)| rest).contains('/');
        match parse_url(&start, http.url.line) {
            Ok(url) => context.extend(counts.then(|| (key.clone(), url.origin().ascii_serialization()))),
            Err(problem) if is_whole || has_path => return Err(problem),
            Err(_) => {}
        }
    }
    let check = action.check.as_ref().map(|check| &check.read);
    for (part, action, counts) in [
        ("undo", action.undo.as_ref(), counts),
        ("check", check, counts),
        ("watch", action.watch.as_ref(), false),
    ] {
        let Some(action) = action else { continue };
        // A gateway's entry may have another account's key by the time that these run.
        if let Transport::Mcp(mcp) = &action.transport
            && host.model.gateway_to.is_some()
            && let Ok(server) = host.server(mcp)
        {
            context.insert(format!("secret.{}", mcp.server), server.settings(&host.folder));
        }
        origins(host, filler, format!("{key}.{part}"), action, counts, context)?;
    }
    Ok(())
}
