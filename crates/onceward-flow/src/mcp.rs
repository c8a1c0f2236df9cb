//! MCP servers as a file names them, and the way to their tools.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use onceward::{FaultKind, Json};
use serde_json::json;
use uuid::Uuid;

use crate::secrets::{
    MIN_SUBSTRING_BYTES, Secret, Secrets, Sensitivity, has_marker, is_in_origin, list_inherited_secrets,
    sounds_secret,
};

/// Calls tools for `mcp` actions. The crate `onceward-mcp` has one.
pub trait McpClient: Send + Sync + 'static {
    /// Sends the call once. Dropping the future cancels it.
    fn call(&self, server: McpServer, tool: String, arguments: Json) -> BoxFuture<'static, ToolReply>;
}

/// What came of a `tools/call`.
#[derive(Clone, Debug)]
pub enum ToolReply {
    /// The JSON-RPC result.
    Result(Json),
    /// The JSON-RPC error.
    Error(Json),
    /// Neither came, for this reason.
    Fault(FaultKind, String),
}

/// One entry of `mcpServers`.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct McpServer {
    /// Its name.
    pub name: String,
    /// How it is reached.
    pub reach: Reach,
    /// What it is given that is masked. Empty until it is filled.
    pub(crate) secrets: Vec<Secret>,
}

/// How an MCP server is reached.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Reach {
    /// As a program, on its standard input and output.
    Stdio {
        /// The program and its arguments.
        argv: Vec<String>,
        /// What is added to its environment.
        env: BTreeMap<String, String>,
        /// Where it runs.
        cwd: PathBuf,
    },
    /// By streamable HTTP.
    Http {
        /// Its endpoint.
        url: String,
        /// What each request bears.
        headers: BTreeMap<String, String>,
    },
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Fills in `${NAME}`, `${env:NAME}` and `${NAME:-default}`, as MCP clients write them. `read` gets each name, with
/// the texts before and after it.
fn expand(
    template: &str,
    mut read: impl FnMut(&str, &str, &str) -> Option<String>,
) -> Result<String, String> {
    let (mut filled, mut text) = (String::new(), template);
    while let Some((before, (inside, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
        let name = name.trim_start_matches("env:");
        let prefix = &template[..template.len() - text.len() + before.len()];
        let value = read(name, prefix, after).or(default.map(str::to_owned));
        filled.extend([before, &value.ok_or_else(|| format!("the environment variable {name} is not set"))?]);
        text = after;
    }
    Ok(filled + text)
}

/// A word without its secret, if it is a URL with a password, `--token=SECRET` or `Authorization: SECRET`.
fn without_secret(word: &str) -> String {
    match (word.split_once(['=', ':']), url::Url::parse(word)) {
        (_, Ok(mut url)) if url.password().is_some() => {
            url.set_password(None).map_or(String::new(), |()| url.into())
        }
        (Some((name, _)), _) if sounds_secret(name) => name.into(),
        _ => word.into(),
    }
}

impl McpServer {
    /// The server with its variables filled in, and its folder made absolute.
    pub(crate) fn filled(
        &self,
        folder: &Path,
        plain: &BTreeSet<String>,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let (mut server, mut secrets) = (self.clone(), Vec::new());
        let mut fill = |text: &mut String, is_address: fn(&str, &str) -> bool| {
            let read_and_classify = |name: &str, before: &str, after: &str| {
                let sensitivity =
                    if is_address(before, after) { Sensitivity::Address } else { Sensitivity::Secret };
                read(name).inspect(|value| secrets.push(Secret::from_variable(name, value, sensitivity)))
            };
            expand(text, read_and_classify).map(|filled| *text = filled)
        };
        match &mut server.reach {
            Reach::Stdio { argv, env, cwd } => {
                let mut own = cwd.to_string_lossy().into_owned();
                argv.iter_mut().take(1).chain([&mut own]).try_for_each(|path| fill(path, |_, _| true))?;
                argv.iter_mut()
                    .skip(1)
                    .chain(env.values_mut())
                    .try_for_each(|text| fill(text, |_, _| false))?;
                *cwd = folder.join(own);
                secrets.extend(list_inherited_secrets([], plain));
            }
            Reach::Http { url, headers } => {
                headers.values_mut().try_for_each(|text| fill(text, |_, _| false))?;
                fill(url, is_in_origin)?;
            }
        }
        secrets.extend(self.list_literal_secrets());
        secrets.retain(|secret| !plain.contains(&secret.name));
        Ok(Self { secrets, ..server })
    }

    /// The secrets that are written in the unfilled entry itself, as is usual in an MCP client's configuration.
    fn list_literal_secrets(&self) -> Vec<Secret> {
        let mut secrets = Vec::new();
        let mut add = |name: &str, value: &str, sensitivity| {
            let secret = Secret::from_variable(name, value, sensitivity);
            secrets
                .extend((!value.contains("${")).then(|| Secret { namespace: self.name.clone(), ..secret }));
        };
        let (Reach::Stdio { env: entries, .. } | Reach::Http { headers: entries, .. }) = &self.reach;
        for (name, value) in entries {
            // A short literal, such as `true` or `debug`, is a setting unless its name says otherwise.
            let is_long = value.len() >= MIN_SUBSTRING_BYTES;
            add(name, value, if is_long { Sensitivity::Secret } else { Sensitivity::Inherited });
        }
        match &self.reach {
            Reach::Http { url, .. } => add("url", url, Sensitivity::Address),
            Reach::Stdio { argv, .. } => {
                for (index, (previous, word)) in argv.iter().zip(argv.iter().skip(1)).enumerate() {
                    let option = previous.strip_prefix('-').filter(|option| !option.contains('='));
                    let named = word
                        .split_once(['=', ':'])
                        .into_iter()
                        .chain(option.map(|name| (name, word.as_str())));
                    match named.into_iter().find(|(name, _)| sounds_secret(name)) {
                        Some((name, value)) => add(name.trim_start_matches('-'), value, Sensitivity::Secret),
                        None => add(&format!("argument{index}"), word, Sensitivity::Inherited),
                    }
                }
            }
        }
        secrets
    }

    /// The same for two entries that reach the same world, whatever their names and credentials.
    pub fn identity(&self) -> String {
        let is_public = |(name, _): &(&String, &String)| !sounds_secret(name);
        let parts: Vec<String> = match &self.reach {
            Reach::Stdio { argv, env, cwd } => {
                let is_relative = |word: &str| matches!(word.split('/').next(), Some("." | ".."));
                let words = argv.iter().map(|word| match is_relative(word) && cwd.is_absolute() {
                    true => cwd.join(word).components().collect::<PathBuf>().display().to_string(),
                    false => word.clone(),
                });
                let after_secret_option = |at: usize| {
                    let option = at.checked_sub(1).and_then(|before| argv[before].strip_prefix('-'));
                    option.is_some_and(|option| !option.contains('=') && sounds_secret(option))
                };
                let words = words.enumerate().filter(|(at, _)| !after_secret_option(*at));
                words
                    .map(|(_, word)| without_secret(&word))
                    .chain(
                        env.iter()
                            .filter(is_public)
                            .map(|(name, value)| format!("{name}={}", without_secret(value))),
                    )
                    .collect()
            }
            Reach::Http { url, .. } => {
                let is_public =
                    |part: &&str| part.split_once('=').is_none_or(|(name, _)| !sounds_secret(name));
                url.split(['?', '&']).filter(is_public).map(without_secret).collect()
            }
        };
        Uuid::new_v5(&Uuid::nil(), parts.join("\0").as_bytes()).simple().to_string()
    }

    /// All that it has besides its name and its file's `folder`, which says nothing about the server. This has its secrets in it.
    pub fn settings(&self, folder: &Path) -> String {
        let all = match &self.reach {
            Reach::Stdio { argv, env, cwd } => {
                json!([argv, env, cwd.strip_prefix(folder).unwrap_or(cwd).to_string_lossy()])
            }
            Reach::Http { url, headers } => json!([url, headers]),
        };
        format!("{}{all}", self.identity())
    }

    /// Text that came from the server, with the secrets that it was given replaced by their names.
    pub fn hide_secrets(&self, text: &str) -> String {
        self.get_secrets().mask_error(text)
    }

    /// A stored `output` as a client is shown it. If it `is_own_result`, it has this server's secrets in it, as the
    /// server sent them. Any other secret is `${NAME}`.
    pub fn decode_output(&self, output: &Json, is_own_result: bool) -> Json {
        if !has_marker(output) {
            return output.clone();
        }
        let decoded = if is_own_result { self.get_secrets() } else { Secrets::default() }.decode(output);
        decoded.secrets.retain_unresolved().mask(decoded.json)
    }

    pub(crate) fn get_secrets(&self) -> Secrets {
        self.secrets.iter().cloned().collect()
    }
}
