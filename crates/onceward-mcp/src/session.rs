//! One client's view of all servers as one.

use std::sync::Arc;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use tokio::sync::mpsc;

use crate::gateway::Gateway;
use crate::server::{Catalog, KINDS, Kind, PROMPTS, RESOURCES, Server, TEMPLATES, TOOLS};
use crate::tool::{self, Tool};
use crate::wire::{Aside, Caller, Fault, Hello, Message, Object, Reply, error, without_tasks};

/// Between a server's name and a name of its own that another has too.
const PREFIX_END: &str = "__";

pub(crate) struct Session {
    gateway: Gateway,
    pub hello: Hello,
    pub servers: Vec<Arc<Server>>,
}

fn invalid(why: impl Into<String>) -> Object {
    error(ErrorCode::INVALID_PARAMS, why)
}

fn flatten(reply: Result<Reply, Fault>) -> Reply {
    reply.unwrap_or_else(|(_, why)| Err(error(ErrorCode::INTERNAL_ERROR, why)))
}

/// Clients take only letters, digits, `_` and `-` in a tool's name.
fn prefix(server: &Server) -> String {
    server.settings.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_") + PREFIX_END
}

/// Adds what `more` offers to `all`.
fn merge(all: &mut Object, more: Object) {
    for (key, value) in more.0 {
        match (all.get::<Object>(&key), value.decode()) {
            (Some(mut own), Ok(more)) => {
                merge(&mut own, more);
                all.set(&key, own);
            }
            _ if all.get(&key) == Some(true) => {}
            _ => all.set(&key, value),
        }
    }
}

impl Session {
    pub fn new(gateway: &Gateway, hello: Hello, asides: &mpsc::Sender<Aside>) -> Arc<Self> {
        let reachable = gateway.0.file.servers().iter().filter_map(|(_, settings)| settings.as_ref().ok());
        let servers = reachable.map(|settings| {
            Server::new(&gateway.0.servers, settings.clone(), hello.clone(), Some(asides.clone()))
        });
        Arc::new(Self { gateway: gateway.clone(), servers: servers.collect(), hello })
    }

    /// The capabilities and instructions of the servers that are there.
    pub async fn about(&self) -> Object {
        let (mut capabilities, mut instructions) = (Object::default(), Vec::new());
        for about in join_all(self.servers.iter().map(Server::link))
            .await
            .into_iter()
            .flatten()
            .map(|link| link.about())
        {
            merge(&mut capabilities, without_tasks(about.object("capabilities")));
            instructions.extend(about.text("instructions"));
        }
        // A server that starts late brings its tools then.
        capabilities.edit("tools", |tools| tools.set("listChanged", true));
        let about = Object::default().with("capabilities", capabilities);
        if instructions.is_empty() { about } else { about.with("instructions", instructions.join("\n\n")) }
    }

    async fn catalogs(&self, kind: Kind, anew: Option<&Object>) -> Vec<Arc<Catalog>> {
        join_all(self.servers.iter().map(|server| server.catalog(kind, anew))).await
    }

    /// Each page has that page of every server, since many clients ask for no second one.
    async fn list(&self, kind: Kind, params: Object) -> Reply {
        let cursor = params
            .raw("cursor")
            .map(|cursor| cursor.decode::<String>().ok().and_then(|page| page.parse().ok()));
        let number = cursor.unwrap_or(Some(0)).ok_or_else(|| invalid("this is no cursor"))?;
        let catalogs = self.catalogs(kind, (!params.has("cursor")).then_some(&params)).await;
        let (mut result, mut items) = (Object::default(), Vec::new());
        for (server, (page, own)) in self
            .servers
            .iter()
            .zip(&catalogs)
            .filter_map(|(server, catalog)| Some((server, catalog.pages.get(number)?)))
        {
            let ttl = result.get::<u64>("ttlMs").into_iter().chain(page.get("ttlMs")).min();
            let is_private = result.is("cacheScope", "private");
            result.0.extend(page.0.clone());
            ttl.into_iter().for_each(|ttl| result.set("ttlMs", ttl));
            is_private.then(|| result.set("cacheScope", "private"));
            items.extend(own.iter().map(|item| {
                match item.text("name").filter(|name| clashes(kind, name, &catalogs)) {
                    Some(name) => Arc::new(Object::clone(item).with("name", prefix(server) + &name)),
                    None => item.clone(),
                }
            }));
        }
        items.extend((kind == TOOLS && number == 0).then(|| Arc::new(tool::report_definition())));
        if catalogs.iter().any(|catalog| catalog.pages.len().saturating_sub(1) > number) {
            result.set("nextCursor", (number + 1).to_string());
        }
        Ok(result.with(kind.field, items))
    }

    /// The server that has the tool or prompt which the client knows by this name, and its definition there.
    pub async fn find(&self, kind: Kind, name: &str) -> Result<(Arc<Server>, Arc<Object>), Object> {
        for anew in [None, Some(&Object::default())] {
            let catalogs = self.catalogs(kind, anew).await;
            let is_plain = !clashes(kind, name, &catalogs);
            let owner = |own_name: &dyn Fn(&Server) -> Option<String>| {
                let mut all = self.servers.iter().zip(&catalogs);
                all.find_map(|(server, catalog)| {
                    Some((server.clone(), catalog.by_key.get(&own_name(server)?)?.clone()))
                })
            };
            let found = owner(&|_| is_plain.then(|| name.into()))
                .or_else(|| owner(&|server| name.strip_prefix(&prefix(server)).map(str::to_owned)));
            if let Some(found) = found {
                return Ok(found);
            }
        }
        Err(invalid(format!("Unknown {}: {name}", kind.field.trim_end_matches('s'))))
    }

    /// The servers that may have a resource, the likeliest first.
    async fn owners(&self, uri: &str) -> Vec<Arc<Server>> {
        let mut owners = self.servers.clone();
        if owners.len() > 1 {
            let (listed, templates) =
                tokio::join!(self.catalogs(RESOURCES, None), self.catalogs(TEMPLATES, None));
            let fits =
                |template: &String| template.split('{').next().is_some_and(|start| uri.starts_with(start));
            let rank =
                |at: usize| (!listed[at].by_key.contains_key(uri), !templates[at].by_key.keys().any(fits));
            let has_any = |at: &usize| {
                owners[*at]
                    .connected()
                    .is_none_or(|link| link.about().object("capabilities").has("resources"))
            };
            let mut order: Vec<usize> = (0..owners.len()).filter(has_any).collect();
            order.sort_by_key(|&at| rank(at));
            owners = order.into_iter().map(|at| owners[at].clone()).collect();
        }
        owners
    }

    pub async fn subscribe(&self, params: Object) -> Reply {
        let owners = self.owners(&params.text("uri").unwrap_or_default()).await;
        first_taker(owners, |server| {
            let params = params.clone();
            async move { server.subscribe(params).await }
        })
        .await
    }

    /// Answers any request that is the same in both protocols.
    pub async fn answer(self: Arc<Self>, method: String, mut params: Object, caller: Caller) -> Reply {
        if let Some(kind) = KINDS.into_iter().find(|kind| kind.method == method) {
            return self.list(kind, params).await;
        }
        let (name, about) = (params.text("name").unwrap_or_default(), params.object("ref"));
        let servers = match method.as_str() {
            "tools/call" if name == tool::REPORT => return Ok(tool::report(&self.gateway).await),
            "tools/call" => {
                // As the official servers do, so that the model hears of its mistake.
                let Ok((server, definition)) = self.find(TOOLS, &name).await else {
                    return Ok(tool::unknown(&name));
                };
                return Tool::call(
                    &self.gateway,
                    server,
                    &definition.text("name").unwrap_or_default(),
                    params,
                    caller,
                )
                .await;
            }
            "prompts/get" => {
                let (server, prompt) = self.find(PROMPTS, &name).await?;
                params.set("name", prompt.raw("name"));
                vec![server]
            }
            "completion/complete" if let Some(name) = about.text("name") => {
                let (server, prompt) = self.find(PROMPTS, &name).await?;
                params.set("ref", about.with("name", prompt.raw("name")));
                vec![server]
            }
            _ if let Some(uri) = params.text("uri").or(about.text("uri")) => self.owners(&uri).await,
            _ => self.servers.clone(),
        };
        let (method, params, caller) = (&method, &params, &caller);
        first_taker(
            servers,
            |server| async move { server.request(method, params.clone(), caller, None).await },
        )
        .await
    }

    /// Passes a notice of the client's on.
    pub fn tell(&self, method: &str, params: &Object) {
        let links = self.servers.iter().filter_map(|server| server.connected());
        links
            .filter(|link| !link.is_current())
            .for_each(|link| link.tell(Message::notice(method, params.clone())));
    }
}

fn clashes(kind: Kind, name: &str, catalogs: &[Arc<Catalog>]) -> bool {
    let owners = catalogs.iter().filter(|catalog| kind.key == "name" && catalog.by_key.contains_key(name));
    owners.count() + usize::from(kind == TOOLS && name == tool::REPORT) > 1
}

/// Asks each server in turn, until one does more than turn the request away. If none does, the first error counts.
async fn first_taker<F: Future<Output = Result<Reply, Fault>>>(
    servers: Vec<Arc<Server>>,
    ask: impl Fn(Arc<Server>) -> F,
) -> Reply {
    let turned_away = [ErrorCode::METHOD_NOT_FOUND, ErrorCode::INVALID_PARAMS, ErrorCode::RESOURCE_NOT_FOUND];
    let mut first = None;
    for server in servers {
        match ask(server).await {
            Ok(Err(error)) if error.get("code").is_some_and(|code| turned_away.contains(&code)) => {
                first = first.or(Some(Err(error)))
            }
            Err(fault) if fault.0 != onceward::FaultKind::Unknown => {
                first = first.or(Some(flatten(Err(fault))))
            }
            reply => return flatten(reply),
        }
    }
    first.unwrap_or_else(|| Err(error(ErrorCode::METHOD_NOT_FOUND, "Method not found")))
}
