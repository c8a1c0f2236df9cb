//! Values with `{{ expressions }}` and `${VARIABLES}` in them. What these give is never looked at again.

use std::collections::BTreeMap;

use minijinja::Value;
use onceward::Json;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::Problem;
use crate::expr::{Engine, Expr, Part, split_variables};
use crate::json::{to_text, write_json, write_string};

/// All but RFC 3986's unreserved characters.
pub(crate) const URL_DATA: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// How many `}}`s are tried as the end of one expression.
const MAX_ENDS: usize = 32;

pub(crate) type Variables = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub(crate) enum Piece {
    Text(String),
    Variable(String),
    Expr(Expr),
}

#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub pieces: Vec<Piece>,
    pub line: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Template {
    Fixed(Json),
    Text(Text),
    List(Vec<Template>),
    /// Sorted by key.
    Map(Vec<(String, Template)>),
}

impl Text {
    pub fn compile(engine: &mut Engine, mut source: &str, line: u64) -> Result<Self, Problem> {
        let mut pieces = Vec::new();
        loop {
            let (text, after) =
                source.split_once("{{").map_or((source, None), |(text, after)| (text, Some(after)));
            pieces.extend(split_variables(text).into_iter().filter_map(|part| match part {
                Part::Text("") => None,
                Part::Text(text) => Some(Piece::Text(text.into())),
                Part::Variable(name) => Some(Piece::Variable(name.into())),
            }));
            let Some(after) = after else { return Ok(Self { pieces, line }) };
            // An expression may have `}}` in it, so it ends at the first one up to which it parses.
            let ends = || {
                after
                    .match_indices('}')
                    .map(|(at, _)| at)
                    .filter(|&at| after[at..].starts_with("}}"))
                    .take(MAX_ENDS)
            };
            let end = ends().find(|&end| engine.parses(&after[..end])).or_else(|| ends().next());
            let end = end.ok_or_else(|| {
                Problem::new(line, "`{{` is never closed; for the text itself, write `{{ '{{' }}`")
            })?;
            pieces.push(Piece::Expr(engine.compile(&after[..end], line)?));
            source = &after[end + 2..];
        }
    }
}

impl Expr {
    /// Whether it ends in `| safe`, which puts it into a URL as it is.
    pub fn is_raw(&self) -> bool {
        self.source.rsplit_once('|').is_some_and(|(_, filter)| filter.trim() == "safe")
    }
}

impl Template {
    /// The pieces of every text in it.
    pub fn list_pieces(&self) -> Vec<&Piece> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(text) => text.pieces.iter().collect(),
            Self::List(items) => items.iter().flat_map(Self::list_pieces).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(_, value)| value.list_pieces()).collect(),
        }
    }
}

impl Piece {
    /// The environment variables that it reads.
    pub fn list_variables(&self) -> Vec<&String> {
        match self {
            Self::Text(_) => Vec::new(),
            Self::Variable(name) => vec![name],
            Self::Expr(expr) => expr.variables.iter().collect(),
        }
    }
}

/// Fills templates in.
#[derive(Clone, Copy)]
pub(crate) struct Filler<'a> {
    pub engine: &'a Engine,
    pub scope: &'a Value,
    pub variables: &'a Variables,
}

impl Filler<'_> {
    pub fn piece(&self, piece: &Piece) -> Result<String, Problem> {
        Ok(match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable(name) => self.variables.get(name).cloned().unwrap_or_default(),
            Piece::Expr(expr) => self.engine.evaluate(expr, self.scope, to_text)?,
        })
    }

    pub fn text(&self, text: &Text) -> Result<String, Problem> {
        text.pieces.iter().map(|piece| self.piece(piece)).collect()
    }

    /// A value that is one whole expression keeps its JSON type.
    pub fn json(&self, template: &Template) -> Result<Json, Problem> {
        let mut output = String::new();
        self.write_template(template, "", &mut output).map(|()| Json::from_text(&output))
    }

    /// `field` is the innermost key around `template`, for errors.
    fn write_template(&self, template: &Template, field: &str, output: &mut String) -> Result<(), Problem> {
        match template {
            Template::Fixed(json) => output.push_str(json.as_str()),
            Template::Text(text) => match text.pieces.as_slice() {
                [Piece::Expr(expr)] => {
                    self.engine.evaluate(expr, self.scope, |value| write_json(value, output))
                }
                _ => self.text(text).map(|text| write_string(&text, output)),
            }
            .map_err(|problem| problem.in_field(field))?,
            Template::List(items) => {
                output.push('[');
                for (index, item) in items.iter().enumerate() {
                    output.extend((index > 0).then_some(','));
                    self.write_template(item, field, output)?;
                }
                output.push(']');
            }
            Template::Map(entries) => {
                output.push('{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    output.extend((index > 0).then_some(','));
                    write_string(key, output);
                    output.push(':');
                    self.write_template(value, key, output)?;
                }
                output.push('}');
            }
        }
        Ok(())
    }

    /// Data is percent-encoded, and may not be what would name another resource in a path.
    pub fn url(&self, text: &Text) -> Result<String, Problem> {
        let mut url = String::new();
        for piece in &text.pieces {
            let Piece::Expr(expr) = piece else {
                url.push_str(&self.piece(piece)?);
                continue;
            };
            let data = self.engine.evaluate(expr, self.scope, |value| {
                if value.is_none() { Ok(String::new()) } else { to_text(value) }
            })?;
            if expr.is_raw() {
                url.push_str(&data);
            } else if !url.contains('?') && matches!(data.as_str(), "" | "." | "..") {
                return Err(Problem::new(
                    text.line,
                    format!("`{}` is `{data}`, which cannot stand in a URL's path", expr.source),
                ));
            } else {
                url.extend(utf8_percent_encode(&data, URL_DATA));
            }
        }
        Ok(url)
    }
}
