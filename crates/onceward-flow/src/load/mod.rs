//! Reading a flow file. All that can be found wrong before a task starts is found here.

mod action;
mod node;
pub(crate) mod servers;
mod steps;
pub(crate) mod tools;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use onceward::check_name;

use self::action::Role;
use self::node::{Fields, Node, Shape};
use self::steps::{Around, Steps};
use self::values::{Sees, Values};
use crate::error::{Problem, suggest};
use crate::input::{Field, InputRules, TYPES};
use crate::model::{ActionModel, Model, RetrySetting, ServerSource};

const KEYS: &[&str] = &[
    "name",
    "actions",
    "steps",
    "input",
    "output",
    "context",
    "resume_within",
    "autonomy",
    "on_case",
    "decide_within",
    "secrets",
    "plain_variables",
    "mcpServers",
    "open",
];

pub(crate) fn load(file: &str, text: &str) -> Result<Model, Problem> {
    let root = Node::parse(text)?;
    let fields = root.fields("a flow", &[KEYS])?;
    let name = fields.required("name")?.name()?;
    let mut values = Values::new()?;
    let context = values.texts(fields.get("context"), Sees { names: &[], variables: true })?;
    let servers = match fields.get("mcpServers") {
        Some(path @ Node { shape: Shape::Scalar(..), .. }) => ServerSource::File(path.text()?.into()),
        inline => ServerSource::Inline(Arc::new(inline.map(servers::read).transpose()?.unwrap_or_default())),
    };
    values.servers =
        if let ServerSource::Inline(all) = &servers { Some(all.keys().cloned().collect()) } else { None };
    let is_open = |node: &Node| node.word(|word| word.parse().map_err(|_| "expected true or false".into()));
    values.is_open = fields.optional("open", is_open)?.unwrap_or_default();

    let mut actions = BTreeMap::new();
    for (name, line, node) in fields.required("actions")?.entries()? {
        check_name(name).map_err(|error| Problem::new(*line, error.to_string()))?;
        actions.insert(
            name.clone(),
            Arc::new(action::read(&mut values, node, Role::Action, RetrySetting::default())?),
        );
    }
    let on_case = on_case(&mut values, fields)?;
    if values.is_open {
        fields.refuse(&["steps", "output"], "has no place in an open flow, whose host proposes each call")?;
        return Ok(Model {
            context,
            servers,
            ..without_steps(file, name, fields, values, actions, on_case)?
        });
    }

    let mut reader = Steps {
        values: &mut values,
        actions: &actions,
        input: InputRules { declared: fields.optional("input", input_fields)?, used: BTreeSet::new() },
        plan: Vec::new(),
        outputs_read: Some(BTreeSet::new()),
        earlier: BTreeSet::new(),
        ahead: Vec::new(),
        shapes: BTreeSet::new(),
        beside: Vec::new(),
    };
    let steps = reader.list(fields.required("steps")?, &Around::default())?;
    if steps.is_empty() {
        return fields.required("steps")?.wrong("a flow needs at least one step");
    }
    let output = fields.optional("output", |node| {
        reader.value(&Around::default(), |values, sees| values.template(node, sees))
    })?;
    let plan = reader.take_plan();
    let Steps { input, outputs_read, shapes, .. } = reader;
    let rest = without_steps(file, name, fields, values, actions, on_case)?;
    Ok(Model { input, output, context, steps, plan, outputs_read, shapes, servers, is_open: false, ..rest })
}

fn on_case(values: &mut Values, fields: Fields<'_>) -> Result<Option<ActionModel>, Problem> {
    fields.optional("on_case", |node| action::read(values, node, Role::OnCase, RetrySetting::default()))
}

fn without_steps(
    file: &str,
    name: String,
    fields: Fields<'_>,
    values: Values,
    actions: BTreeMap<String, Arc<ActionModel>>,
    on_case: Option<ActionModel>,
) -> Result<Model, Problem> {
    let secrets = fields.optional("secrets", Node::list)?.unwrap_or_default();
    let plain_variables = fields.optional("plain_variables", Node::list)?.unwrap_or_default();
    let declared = fields.optional("input", input_fields)?;
    Ok(Model {
        file: file.into(),
        engine: values.engine,
        name,
        input: InputRules { declared, used: BTreeSet::new() },
        output: None,
        context: Vec::new(),
        resume_within: fields.optional("resume_within", Node::limit)?,
        decide_within: fields.optional("decide_within", Node::limit)?,
        secrets: secrets.iter().map(Node::name).collect::<Result<_, _>>()?,
        autonomy: fields.optional("autonomy", |node| node.word(str::parse))?.unwrap_or_default(),
        on_case: on_case.map(Arc::new),
        actions,
        steps: Vec::new(),
        plan: Vec::new(),
        outputs_read: None,
        variables: values.all_variables,
        sent_variables: values.sent_variables,
        sent_expressions: values.sent_expressions,
        plain_variables: plain_variables.iter().map(Node::text).collect::<Result<_, _>>()?,
        shapes: BTreeSet::new(),
        servers: ServerSource::Inline(Arc::default()),
        is_open: true,
        gateway_to: None,
    })
}

fn input_fields(node: &Node) -> Result<BTreeMap<String, Field>, Problem> {
    let field = |node: &Node| {
        let text = node.text()?;
        let name = text.strip_suffix('?').unwrap_or(&text);
        match TYPES.iter().find(|(kind, _)| *kind == name) {
            Some(&kind) => Ok(Field { kind, optional: name != text }),
            None => node.wrong(format!("`{name}` is no type{}", suggest(name, TYPES.map(|(kind, _)| kind)))),
        }
    };
    node.entries()?.iter().map(|(name, _, node)| Ok((name.clone(), field(node)?))).collect()
}
