//! Reading expressions and templates, and noting what they read.

use std::collections::{BTreeMap, BTreeSet};

use onceward::Json;
use serde_json::Value;

use super::node::{Node, Shape};
use crate::error::{Problem, suggest};
use crate::expr::{Engine, Expr};
use crate::model::{RetrySetting, Transport};
use crate::template::{Piece, Template, Text};

const MAX_ATTEMPTS: u32 = 10_000;

/// What expressions in some place may read.
#[derive(Clone, Copy)]
pub(super) struct Sees<'a> {
    pub names: &'a [&'a str],
    pub variables: bool,
}

/// How a template's values are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Json,
    /// As in a query or a form, where a number stays as it is typed.
    Text,
}

/// One thing that an expression reads: `steps.draft.text` is `draft.text` below `steps`.
pub(super) struct Read {
    pub root: String,
    pub below: Option<String>,
    pub line: u64,
    pub guarded: bool,
}

impl Read {
    /// The first name below the root.
    pub fn field(&self) -> Option<&str> {
        self.below.as_deref()?.split('.').next()
    }
}

pub(super) struct Values {
    pub engine: Engine,
    /// Each environment variable of the file, with the line that first names it.
    pub all_variables: BTreeMap<String, u64>,
    /// What was read since this was last taken.
    pub reads: Vec<Read>,
    pub sent_variables: BTreeSet<String>,
    pub sent_expressions: Vec<Expr>,
    /// The MCP servers' names, unless they are in another file.
    pub servers: Option<Vec<String>>,
    /// The server and the tool whose entry is being read.
    pub own_tool: Option<(String, String)>,
    /// Whether an action may say nothing of how it is carried out.
    pub is_open: bool,
}

impl Values {
    pub fn new() -> Result<Self, Problem> {
        Ok(Self {
            engine: Engine::new()?,
            all_variables: BTreeMap::new(),
            reads: Vec::new(),
            sent_variables: BTreeSet::new(),
            sent_expressions: Vec::new(),
            servers: Some(Vec::new()),
            own_tool: None,
            is_open: false,
        })
    }

    /// Notes the variables that `transport` sends.
    pub fn note_sent_variables(&mut self, transport: &Transport) {
        for piece in transport.list_sent_pieces() {
            self.sent_variables.extend(piece.list_variables().into_iter().cloned());
            if let Piece::Expr(expr) = piece
                && expr.reads.is_empty()
                && !expr.variables.is_empty()
                && self.sent_expressions.iter().all(|known| known.source != expr.source)
            {
                self.sent_expressions.push(expr.clone());
            }
        }
    }

    fn note_variable(&mut self, name: &str, line: u64, sees: Sees<'_>) -> Result<(), Problem> {
        if !sees.variables {
            let cause = format!(
                "`${{{name}}}` would be stored here: only actions and `context` read the environment (`$${{` is the text `${{`)"
            );
            return Err(Problem::new(line, cause));
        }
        self.all_variables.entry(name.into()).or_insert(line);
        Ok(())
    }

    fn note(&mut self, expr: &Expr, sees: Sees<'_>) -> Result<(), Problem> {
        for path in &expr.reads {
            let (root, below) = path
                .split_once('.')
                .map_or((path.as_str(), None), |(root, below)| (root, Some(below.to_owned())));
            if !sees.names.contains(&root) {
                return Err(Problem::new(
                    expr.line,
                    format!("`{root}` is not known here{}", suggest(root, sees.names.iter().copied())),
                ));
            }
            self.reads.push(Read { root: root.into(), below, line: expr.line, guarded: expr.guarded });
        }
        expr.variables.iter().try_for_each(|name| self.note_variable(name, expr.line, sees))
    }

    /// A bare expression. Braces around the whole of it can mean nothing else, so they are let pass.
    pub fn expr(&mut self, node: &Node, sees: Sees<'_>) -> Result<Expr, Problem> {
        let source = if let Shape::List(_) = node.shape { node.json_text() } else { node.text()? };
        let bare =
            source.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(&source);
        if matches!(node.shape, Shape::List(_)) && source.contains("{{") {
            return node.wrong(
                "a list here is taken as it stands; write one expression, such as \"[input.a, input.b]\"",
            );
        }
        let expr = self.engine.compile(bare, node.line)?;
        self.note(&expr, sees).map(|()| expr)
    }

    pub fn text(&mut self, node: &Node, sees: Sees<'_>) -> Result<Text, Problem> {
        let text = Text::compile(&mut self.engine, &node.text()?, node.line)?;
        for piece in &text.pieces {
            match piece {
                Piece::Text(_) => {}
                Piece::Variable(name) => self.note_variable(name, node.line, sees)?,
                Piece::Expr(expr) => self.note(expr, sees)?,
            }
        }
        Ok(text)
    }

    pub fn texts(&mut self, node: Option<&Node>, sees: Sees<'_>) -> Result<Vec<(String, Text)>, Problem> {
        let entries = node.map(Node::entries).transpose()?.unwrap_or_default();
        entries.iter().map(|(key, _, value)| Ok((key.clone(), self.text(value, sees)?))).collect()
    }

    pub fn template(&mut self, node: &Node, sees: Sees<'_>) -> Result<Template, Problem> {
        self.read_template(node, sees, Encoding::Json)
    }

    fn read_template(
        &mut self,
        node: &Node,
        sees: Sees<'_>,
        encoding: Encoding,
    ) -> Result<Template, Problem> {
        Ok(match &node.shape {
            Shape::Scalar(Value::String(_)) => Template::Text(self.text(node, sees)?),
            Shape::Number { source, .. } if encoding == Encoding::Text => {
                Template::Fixed(Value::from(source.as_str()).into())
            }
            Shape::Scalar(_) | Shape::Number { .. } => Template::Fixed(Json::from_text(&node.json_text())),
            Shape::List(items) => Template::List(
                items
                    .iter()
                    .map(|item| self.read_template(item, sees, encoding))
                    .collect::<Result<_, _>>()?,
            ),
            Shape::Map(entries) => {
                if let Some((key, line, _)) = entries.iter().find(|(key, ..)| key.contains("{{")) {
                    return Err(Problem::new(
                        *line,
                        format!("the key `{key}` is not filled in; write the whole map as one expression"),
                    ));
                }
                let entry = |(key, _, value): &(String, u64, Node)| {
                    Ok((key.clone(), self.read_template(value, sees, encoding)?))
                };
                let mut entries: Vec<_> = entries.iter().map(entry).collect::<Result<_, Problem>>()?;
                entries.sort_by(|(left, _), (right, _)| left.cmp(right));
                Template::Map(entries)
            }
        })
    }

    /// A map, or one expression that gives a map.
    pub fn map(&mut self, node: &Node, sees: Sees<'_>, encoding: Encoding) -> Result<Template, Problem> {
        match self.read_template(node, sees, encoding)? {
            Template::Text(text) if matches!(text.pieces.as_slice(), [Piece::Expr(_)]) => {
                Ok(Template::Text(text))
            }
            template => node.entries().map(|_| template),
        }
    }
}

pub(super) fn retry(node: &Node) -> Result<RetrySetting, Problem> {
    let fields = node.fields("`retry`", &[&["attempts", "backoff"]])?;
    Ok(RetrySetting {
        attempts: fields.optional("attempts", |node| node.count(MAX_ATTEMPTS))?,
        backoff: fields.optional("backoff", Node::duration)?,
    })
}
