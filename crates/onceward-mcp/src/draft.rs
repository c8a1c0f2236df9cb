//! Drafting a file's `tools` from what its servers say of them.

use futures_util::future::join_all;
use indexmap::IndexMap;
use onceward::Json;
use onceward_flow::ToolFile;
use rmcp::model::ToolAnnotations;

use crate::server::{Server, Servers};
use crate::tool::digest;
use crate::wire::{Hello, Object};

/// A file's `tools`, with an entry for each tool that its servers have.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draft {
    /// The entries, as JSON with one on each line.
    pub tools: String,
    /// The tools that had no entry.
    pub added: Vec<String>,
    /// The tools whose entry was written for another definition. It is kept, with today's pinned.
    pub changed: Vec<String>,
    /// Why any server could not be asked. Its entries are kept.
    pub problems: Vec<String>,
}

/// Hints are only as good as their server, so no write is drafted to run unasked.
fn entry(definition: &Object) -> Object {
    let hints: ToolAnnotations = definition.get("annotations").unwrap_or_default();
    if hints.read_only_hint == Some(true) {
        return Object::default().with("effect", "read");
    }
    let effect = if hints.idempotent_hint == Some(true) { "idempotent" } else { "once" };
    Object::default().with("effect", effect).with("approval", "required")
}

/// Asks the file's servers for their tools.
pub async fn draft(file: &ToolFile, servers: &Servers) -> Draft {
    servers.serve_for(file.path().into());
    let mut draft =
        Draft { tools: String::new(), added: Vec::new(), changed: Vec::new(), problems: Vec::new() };
    let mut entries: IndexMap<String, Object> = match file.entries().decode() {
        Ok(entries) => entries,
        Err(error) => {
            draft.problems.push(format!("`tools` cannot be decoded, and is kept as it is: {error}"));
            return Draft { tools: file.entries().to_string(), ..draft };
        }
    };
    let ask = async |(name, settings): &(String, Result<_, String>)| {
        let settings =
            settings.clone().map_err(|why| format!("the server {name} is not available: {why}"))?;
        let server = Server::new(servers, settings, Hello::of_a_full_client(), None);
        server.link().await.map_err(|(_, why)| why)?;
        let tools = server.present_tools().await;
        Ok((name.clone(), tools.ok_or_else(|| format!("the server {name} does not list its tools"))?))
    };
    for asked in join_all(file.servers().iter().map(ask)).await {
        let Ok((server, catalog)) = asked.map_err(|problem: String| draft.problems.push(problem)) else {
            continue;
        };
        for definition in catalog.pages.iter().flat_map(|(_, items)| items) {
            let (tool, pin) = (definition.text("name").unwrap_or_default(), digest(definition));
            let is_bare = file.servers().len() == 1 && entries.contains_key(&tool);
            let key = if is_bare { tool } else { format!("{server}.{tool}") };
            match entries.get(&key).map(|entry| entry.text("definition")) {
                None => draft.added.push(key.clone()),
                Some(Some(pinned)) if pinned != pin => draft.changed.push(key.clone()),
                Some(_) => {}
            }
            entries.entry(key).or_insert_with(|| entry(definition)).set("definition", pin);
        }
    }
    let line = |(key, entry): (&String, &Object)| {
        format!("\n    {}: {}", Json::from(serde_json::json!(key)), entry.json())
    };
    draft.tools = format!("{{{}\n  }}", entries.iter().map(line).collect::<Vec<_>>().join(","));
    draft
}

impl Draft {
    /// A JSON file's text with these entries as its `tools`, and all else as it was written.
    ///
    /// # Errors
    /// If the text is no JSON object.
    pub fn put_into(&self, text: &str) -> Result<String, serde_json::Error> {
        let mut parts: IndexMap<String, &serde_json::value::RawValue> = serde_json::from_str(text)?;
        parts.insert("tools".into(), serde_json::from_str(&self.tools)?);
        serde_json::to_string_pretty(&parts).map(|text| text + "\n")
    }
}
