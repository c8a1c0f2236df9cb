//! Reading an action, with its undo, check and watch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use onceward::{Approval, Effect, FaultKind};
use reqwest::Method;
use reqwest::header::HeaderName;

use super::node::{Fields, Node};
use super::values::{self, Encoding, Sees, Values};
use crate::error::{Problem, suggest};
use crate::model::{ActionModel, Body, Check, Command, Http, Mcp, RetrySetting, Rule, Transport};
use crate::template::Piece;

const BESIDE_COMMAND: &[&str] = &["cwd", "env", "kill_grace"];
const TRANSPORTS: &[&str] = &["http", "command", "mcp"];
const OF_ACTION: &[&str] = &["key_ttl", "approval", "undo", "check", "watch", "identity"];
const COMMON: &[&str] =
    &["outcomes", "output", "expect", "effect", "timeout", "retry", "agent", "runbook", "examples"];

/// Where an action is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Action,
    /// The entry of an MCP tool.
    Tool,
    Undo,
    Check {
        of_undo: bool,
    },
    Watch,
    OnCase,
}

impl Role {
    fn fields(self, node: &Node) -> Result<Fields<'_>, Problem> {
        let (what, own): (_, &[&str]) = match self {
            Self::Action => ("an action", OF_ACTION),
            Self::Tool => {
                return node.fields("a tool", &[COMMON, OF_ACTION, &["definition", "repeat_window"]]);
            }
            Self::Undo => ("an undo", &["key_ttl", "approval", "check"]),
            Self::Check { .. } => ("a check", &["found", "settle"]),
            Self::Watch => ("a watch", &[]),
            Self::OnCase => ("`on_case`", &["key_ttl", "approval"]),
        };
        node.fields(what, &[TRANSPORTS, COMMON, BESIDE_COMMAND, own])
    }

    fn sees(self) -> &'static [&'static str] {
        match self {
            Self::Undo | Self::Check { of_undo: true } => &["args", "key", "output"],
            Self::OnCase => &["args", "key", "case"],
            _ => &["args", "key"],
        }
    }
}

/// An action, whose `retry` is `inherited` where it has none.
pub(super) fn read(
    values: &mut Values,
    node: &Node,
    role: Role,
    inherited: RetrySetting,
) -> Result<ActionModel, Problem> {
    read_with_found(values, node, role, inherited).map(|(action, _)| action)
}

fn read_with_found(
    values: &mut Values,
    node: &Node,
    role: Role,
    inherited: RetrySetting,
) -> Result<(ActionModel, Option<crate::expr::Expr>), Problem> {
    let fields = role.fields(node)?;
    let only_reads = matches!(role, Role::Check { .. } | Role::Watch);
    let effect = fields.optional("effect", |node| node.word(str::parse))?.unwrap_or(if only_reads {
        Effect::Read
    } else {
        Effect::Once
    });
    match effect {
        Effect::Read => fields.refuse(
            &["undo", "check", "watch", "key_ttl", "identity"],
            "is for writes, and this is a read",
        )?,
        _ if only_reads => fields.refuse(&["effect"], "can only be `read` here")?,
        Effect::Once => fields.refuse(&["key_ttl"], "goes with `effect: idempotent`")?,
        Effect::Idempotent => {}
    }
    let approval = fields.optional("approval", |node| {
        node.word(|word| match word {
            "required" if matches!(role, Role::Action | Role::Tool) => Ok(Approval::Required),
            "none" => Ok(Approval::None),
            _ if matches!(role, Role::Action | Role::Tool) => Err("expected required or none".into()),
            _ => Err("this never needs a grant".into()),
        })
    })?;

    let (before, after) = (role.sees(), [role.sees(), &["response"]].concat());
    let (before, with_output) =
        (Sees { names: before, variables: true }, [after.as_slice(), &["output"]].concat());
    let after = Sees { names: &after, ..before };
    let transport = transport(values, fields, role, before)?;
    values.note_sent_variables(&transport);
    let identity =
        fields.optional("identity", |node| values.text(node, Sees { names: &["args"], variables: false }))?;
    if let Some(text) =
        identity.as_ref().filter(|text| !text.pieces.iter().any(|piece| matches!(piece, Piece::Expr(_))))
    {
        return Err(Problem::new(
            text.line,
            "an identity needs an expression in braces, such as \"{{ args.order }}\"",
        ));
    }
    let needs = values.reads.iter().filter(|read| read.root == "args" && !read.guarded);
    let mut needs_args: BTreeSet<String> = needs.filter_map(|read| read.field().map(str::to_owned)).collect();
    let rules = fields.optional("outcomes", Node::list)?.unwrap_or_default();
    let outcomes = rules.iter().map(|node| rule(values, node, after)).collect::<Result<_, _>>()?;
    let output = fields.optional("output", |node| values.template(node, after))?;
    let found = matches!(role, Role::Check { .. })
        .then(|| values.expr(fields.required("found")?, after))
        .transpose()?;
    let mut reads_output = values.reads.iter().any(|read| read.root == "output");
    let expect =
        fields.optional("expect", |node| values.expr(node, Sees { names: &with_output, ..before }))?;
    values.reads.clear();

    let retry = fields.optional("retry", values::retry)?.unwrap_or_default().or(inherited);
    let undo = fields.optional("undo", |node| read(values, node, Role::Undo, retry).map(Arc::new))?;
    let watch = fields.optional("watch", |node| read(values, node, Role::Watch, retry).map(Arc::new))?;
    let check = fields.optional("check", |node| {
        let role = Role::Check { of_undo: role == Role::Undo };
        let (read, found) = read_with_found(values, node, role, retry)?;
        let settle = role.fields(node)?.optional("settle", Node::duration)?;
        Ok(found.map(|found| Check { read: Arc::new(read), found, settle }))
    })?;
    let check = check.flatten();
    for part in undo.iter().chain(&watch).chain(check.iter().map(|check| &check.read)) {
        needs_args.extend(part.needs_args.iter().cloned());
        reads_output |= part.reads_output;
    }
    let action = ActionModel {
        transport,
        outcomes,
        output,
        expect,
        effect,
        key_ttl: fields.optional("key_ttl", Node::limit)?.unwrap_or(Duration::from_secs(24 * 3600)),
        approval,
        identity,
        undo,
        check,
        watch,
        timeout: fields.optional("timeout", Node::limit)?,
        retry,
        agent: fields.optional("agent", Node::text)?,
        runbook: fields.optional("runbook", Node::text)?,
        examples: fields
            .optional("examples", Node::list)?
            .unwrap_or_default()
            .iter()
            .map(Node::json)
            .collect(),
        reads_output,
        needs_args,
    };
    Ok((action, found))
}

fn transport(
    values: &mut Values,
    fields: Fields<'_>,
    role: Role,
    sees: Sees<'_>,
) -> Result<Transport, Problem> {
    if let (Role::Tool, Some((server, tool))) = (role, values.own_tool.clone()) {
        return Ok(Transport::Mcp(Mcp { server, tool, arguments: None, line: fields.line }));
    }
    if fields.get("command").is_none() {
        fields.refuse(BESIDE_COMMAND, "goes with `command`")?;
    }
    if let Some(node) = fields.get("http") {
        fields.refuse(&["command", "mcp"], "cannot stand beside `http`")?;
        return http(values, node, sees).map(Transport::Http);
    }
    if let Some(node) = fields.get("mcp") {
        fields.refuse(&["command"], "cannot stand beside `mcp`")?;
        return mcp(values, node, sees).map(Transport::Mcp);
    }
    let Some(node) = fields.get("command") else {
        if values.is_open && role == Role::Action {
            fields.refuse(&["outcomes", "output", "expect"], "goes with `http`, `command` or `mcp`")?;
            return Ok(Transport::External);
        }
        return Err(Problem::new(fields.line, "an action needs `http` or `command` or `mcp`"));
    };
    let argv = node.list().ok().filter(|argv| !argv.is_empty());
    let argv = argv.map_or_else(
        || node.wrong("`command` is a list of a program and its arguments, run with no shell"),
        Ok,
    )?;
    Ok(Transport::Command(Command {
        argv: argv.iter().map(|word| values.text(word, sees)).collect::<Result<_, _>>()?,
        cwd: fields.optional("cwd", |node| values.text(node, sees))?,
        env: values.texts(fields.get("env"), sees)?,
        kill_grace: fields.optional("kill_grace", Node::duration)?.unwrap_or(Duration::from_secs(10)),
    }))
}

fn mcp(values: &mut Values, node: &Node, sees: Sees<'_>) -> Result<Mcp, Problem> {
    let fields = node.fields("`mcp`", &[&["server", "tool", "arguments"]])?;
    let only = values.servers.as_deref().and_then(|all| if let [only] = all { Some(only) } else { None });
    let implied = values
        .own_tool
        .as_ref()
        .map(|(server, _)| server)
        .or(only)
        .filter(|_| fields.get("server").is_none());
    let server = implied.cloned().map_or_else(|| fields.required("server")?.text(), Ok)?;
    if let Some(known) = values.servers.as_ref().filter(|known| !known.contains(&server)) {
        return node.wrong(format!(
            "`mcpServers` has no `{server}`{}",
            suggest(&server, known.iter().map(String::as_str))
        ));
    }
    let arguments = fields.optional("arguments", |node| values.map(node, sees, Encoding::Json))?;
    Ok(Mcp { server, tool: fields.required("tool")?.text()?, arguments, line: node.line })
}

fn http(values: &mut Values, node: &Node, sees: Sees<'_>) -> Result<Http, Problem> {
    let fields = node.fields("`http`", &[&["url", "method", "headers", "query", "json", "form"]])?;
    let url = values.text(fields.required("url")?, sees)?;
    let starts_well = match url.pieces.first() {
        Some(Piece::Text(text)) => {
            ["http://", "https://"].iter().any(|scheme| text.trim_start().to_lowercase().starts_with(scheme))
        }
        Some(Piece::Expr(expr)) => expr.is_raw(),
        first => first.is_some(),
    };
    if !starts_well {
        let cause = "a URL starts with `http://`, `https://`, a `${VARIABLE}`, or an expression that ends in `| safe`";
        return Err(Problem::new(url.line, cause));
    }
    let methods = [
        Method::GET,
        Method::POST,
        Method::PUT,
        Method::PATCH,
        Method::DELETE,
        Method::HEAD,
        Method::OPTIONS,
    ];
    let method = |word: &str| {
        let known = methods.iter().find(|method| method.as_str().eq_ignore_ascii_case(word));
        known.cloned().ok_or_else(|| "expected GET, POST, PUT, PATCH, DELETE, HEAD or OPTIONS".to_owned())
    };
    let method = fields.optional("method", |node| node.word(method))?.unwrap_or(Method::POST);
    let headers = values.texts(fields.get("headers"), sees)?;
    if let Some((name, value)) = headers.iter().find(|(name, _)| HeaderName::try_from(name).is_err()) {
        return Err(Problem::new(value.line, format!("`{name}` cannot be the name of a header")));
    }
    let body = match (fields.get("json"), fields.get("form")) {
        (Some(json), _) => {
            fields.refuse(&["form"], "cannot stand beside `json`")?;
            Body::Json(values.template(json, sees)?)
        }
        (None, Some(form)) => Body::Form(values.map(form, sees, Encoding::Text)?),
        (None, None) if matches!(method, Method::POST | Method::PUT | Method::PATCH) => Body::Args,
        (None, None) => Body::None,
    };
    Ok(Http {
        url,
        method,
        headers,
        query: fields.optional("query", |node| values.map(node, sees, Encoding::Text))?,
        body,
    })
}

fn rule(values: &mut Values, node: &Node, sees: Sees<'_>) -> Result<Rule, Problem> {
    let fields = node.fields("an outcome", &[&["when", "is", "retry_after"]])?;
    let outcome = |word: &str| {
        if word == "applied" {
            Ok(None)
        } else {
            word.parse().map(Some).map_err(|words| format!("{words}, applied"))
        }
    };
    let is = fields.required("is")?.word(outcome)?;
    if is != Some(FaultKind::Transient) {
        fields.refuse(&["retry_after"], "goes with `is: transient`")?;
    }
    if let Some(fixed) =
        fields.get("retry_after").filter(|node| node.json().as_str().is_some_and(|text| !text.contains('{')))
    {
        fixed.duration()?;
    }
    let retry_after = fields.optional("retry_after", |node| values.template(node, sees))?;
    Ok(Rule { when: values.expr(fields.required("when")?, sees)?, is, retry_after })
}
