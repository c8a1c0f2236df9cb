//! Reading `mcpServers`. It is shared with MCP clients, so keys that only they know are let pass.

use std::collections::BTreeMap;

use super::node::Node;
use crate::error::Problem;
use crate::mcp::{McpServer, Reach};

pub(crate) type Servers = BTreeMap<String, McpServer>;

/// The servers of a file that an MCP client could read too.
pub(crate) fn read_file(text: &str) -> Result<Servers, Problem> {
    in_root(&Node::parse(text)?)
}

pub(super) fn in_root(root: &Node) -> Result<Servers, Problem> {
    let fields = root.any_fields("the file")?;
    fields.get("servers").map_or_else(|| fields.required("mcpServers"), Ok).and_then(read)
}

pub(super) fn read(node: &Node) -> Result<Servers, Problem> {
    let mut servers = Servers::new();
    for (name, _, node) in node.entries()? {
        let fields = node.any_fields("an MCP server")?;
        let texts = |key| {
            let entries = fields.optional(key, Node::entries)?.unwrap_or_default();
            entries
                .iter()
                .map(|(name, _, value)| Ok((name.clone(), value.text()?)))
                .collect::<Result<_, Problem>>()
        };
        if fields.get("disabled").is_some_and(|disabled| disabled.json() == true) {
            continue;
        }
        if let Some(kind) = fields.get("type").filter(|kind| kind.json() == "sse") {
            return kind.wrong(
                "the old `sse` transport is not supported; give the server's streamable HTTP endpoint",
            );
        }
        let reach = match (
            fields.get("command"),
            ["url", "serverUrl", "httpUrl"].iter().find_map(|key| fields.get(key)),
        ) {
            (Some(command), None) => {
                let args = fields.optional("args", Node::list)?.unwrap_or_default();
                Reach::Stdio {
                    argv: [command].into_iter().chain(args).map(Node::text).collect::<Result<_, _>>()?,
                    env: texts("env")?,
                    cwd: fields.optional("cwd", Node::text)?.unwrap_or_default().into(),
                }
            }
            (None, Some(url)) => Reach::Http { url: url.text()?, headers: texts("headers")? },
            _ => return node.wrong(format!("the server `{name}` needs either `command` or `url`")),
        };
        servers.insert(name.clone(), McpServer { name: name.clone(), reach, secrets: Vec::new() });
    }
    Ok(servers)
}
