//! Reading a gateway's file: `tools`, beside the `mcpServers` that they belong to.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onceward::Json;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::action::{self, Role};
use super::node::{Node, Shape};
use super::servers;
use super::values::Values;
use crate::error::{Problem, suggest};
use crate::model::{ActionModel, Model, RetrySetting, ServerSource};

const REPEAT_WINDOW: Duration = Duration::from_secs(120);
/// What a step's path keeps for itself.
const RESERVED: &AsciiSet = &CONTROLS.add(b'/').add(b'#').add(b'[').add(b']').add(b'%');
/// The keys of a flow file that make sense for a gateway's task.
const OF_TASK: [&str; 6] =
    ["resume_within", "decide_within", "autonomy", "secrets", "plain_variables", "on_case"];

/// What a gateway needs besides its flow.
#[derive(Debug)]
pub(crate) struct Tools {
    pub repeat_window: Duration,
    /// By action: the pinned definition, and its own repeat window.
    pub entries: BTreeMap<String, (Option<String>, Option<Duration>)>,
    /// What stands for a tool with no entry.
    pub unlisted: ActionModel,
    /// `tools`, in the order of the file.
    pub written: Json,
    /// The file without its servers' settings, which may hold secrets.
    pub pinned: String,
}

pub(crate) fn action_name(server: &str, tool: &str) -> String {
    utf8_percent_encode(&format!("{server}.{tool}"), RESERVED).to_string()
}

/// `node` as indented JSON with sorted keys. A number stays as it is typed, since the text is read as YAML again.
fn format_node(node: &Node, depth: usize) -> String {
    match &node.shape {
        Shape::Scalar(value) => value.to_string(),
        Shape::Number { source, .. } => source.clone(),
        Shape::List(items) => {
            indent_lines("[", items.iter().map(|item| format_node(item, depth + 1)), "]", depth)
        }
        Shape::Map(entries) => {
            format_entries(entries.iter().map(|(key, _, value)| (key.as_str(), value)).collect(), depth)
        }
    }
}

fn format_entries(entries: BTreeMap<&str, &Node>, depth: usize) -> String {
    let lines =
        entries.iter().map(|(key, value)| format!("{}: {}", json!(key), format_node(value, depth + 1)));
    indent_lines("{", lines, "}", depth)
}

fn indent_lines(open: &str, lines: impl Iterator<Item = String>, close: &str, depth: usize) -> String {
    let line_break = format!("\n{}", "  ".repeat(depth));
    let lines: Vec<String> = lines.map(|line| format!("{line_break}  {line}")).collect();
    [open, &lines.join(","), if lines.is_empty() { "" } else { &line_break }, close].concat()
}

pub(crate) fn load(file: &Path, text: &str) -> Result<(Model, Tools), Problem> {
    let root = Node::parse(text)?;
    let (fields, servers) = (root.any_fields("the file")?, servers::in_root(&root)?);
    let all = fields.get("servers").or(fields.get("mcpServers")).map(Node::entries).transpose()?;
    let names: Vec<&str> = all.unwrap_or_default().iter().map(|(name, ..)| name.as_str()).collect();
    let (mut values, mut actions, mut entries) = (Values::new()?, BTreeMap::new(), BTreeMap::new());
    values.servers = Some(names.iter().map(|&name| name.into()).collect());
    for (key, line, node) in fields.optional("tools", Node::entries)?.unwrap_or_default() {
        let split =
            names.iter().filter_map(|server| Some((*server, key.strip_prefix(server)?.strip_prefix('.')?)));
        let (server, tool) = match (split.max_by_key(|(server, _)| server.len()), names.as_slice()) {
            (Some(found), _) => found,
            (None, [only]) => (*only, key.as_str()),
            (None, _) => {
                let hint = suggest(key.split('.').next().unwrap_or_default(), names.iter().copied());
                return Err(Problem::new(
                    *line,
                    format!("`{key}` does not start with a server's name and a dot{hint}"),
                ));
            }
        };
        values.own_tool = Some((server.into(), tool.into()));
        let model = action::read(&mut values, node, Role::Tool, RetrySetting::default())?;
        let (own, name) = (node.any_fields("a tool")?, action_name(server, tool));
        onceward::check_name(&name).map_err(|error| Problem::new(*line, error.to_string()))?;
        let entry = (own.optional("definition", Node::text)?, own.optional("repeat_window", Node::duration)?);
        if entries.insert(name.clone(), entry).is_some() {
            return Err(Problem::new(*line, format!("the tool {name} has two entries")));
        }
        actions.extend(servers.contains_key(server).then(|| (name, Arc::new(model))));
    }
    values.own_tool = Some(Default::default());
    let unlisted = action::read(&mut values, &Node::parse("{}")?, Role::Tool, RetrySetting::default())?;
    values.own_tool = None;

    let blank =
        |name: &&str| (name.to_string(), json!({ "command": "", "disabled": !servers.contains_key(*name) }));
    let blank_servers = Node::parse(&names.iter().map(blank).collect::<Value>().to_string())?;
    let kept = ["tools"].iter().chain(&OF_TASK).filter_map(|&key| Some((key, fields.get(key)?)));
    let pinned = format_entries(kept.chain([("mcpServers", &blank_servers)]).collect(), 0);
    let tools = Tools {
        repeat_window: fields.optional("repeat_window", Node::duration)?.unwrap_or(REPEAT_WINDOW),
        entries,
        unlisted,
        written: Json::from_text(&fields.get("tools").map_or("{}".into(), Node::json_text)),
        pinned,
    };
    let on_case = super::on_case(&mut values, fields)?;
    let model = super::without_steps(
        &file.display().to_string(),
        crate::GATEWAY_FLOW.into(),
        fields,
        values,
        actions,
        on_case,
    )?;
    Ok((
        Model {
            servers: ServerSource::File(file.into()),
            gateway_to: Some(servers.into_keys().collect()),
            ..model
        },
        tools,
    ))
}
