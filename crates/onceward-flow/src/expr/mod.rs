//! MiniJinja expressions: checked when a file is read, and evaluated on JSON.

mod body_usage;
mod numeric;
mod rewrite;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use minijinja::value::ValueKind;
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};
use onceward::Json;

pub(crate) use self::body_usage::{BodyUsage, REFUSED_BODY_USAGE};
pub(crate) use self::numeric::canonicalize_numbers;
use crate::error::Problem;
use crate::json;

const MAX_EXPRESSION_BYTES: usize = 2048;
/// Instructions for one evaluation.
const FUEL: u64 = 1_000_000;
/// The variable through which an expression sees what its `${NAME}`s stand for.
pub(crate) const VARIABLES: &str = "__variables";
/// The variable that `response.body | b64encode` reads: the body before it is decoded as text.
pub(crate) const BODY_BYTES: &str = "__body_bytes";
/// The one key of the object that stands for a binary body in an output.
pub(crate) const BINARY_KEY: &str = "$base64";

/// An expression that is compiled into an [`Engine`].
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    template: String,
    pub source: String,
    pub line: u64,
    /// What it reads, as dotted paths such as `steps.draft.text`.
    pub reads: BTreeSet<String>,
    /// The environment variables that it names.
    pub variables: BTreeSet<String>,
    /// Whether it may do without some of what it reads.
    pub guarded: bool,
    /// Whether all that it reads is one path with a `default` or a test for being defined.
    allows_missing: bool,
}

/// The compiled expressions of one file.
#[derive(Debug)]
pub(crate) struct Engine {
    env: Environment<'static>,
    /// The same, where what is missing is just false and unequal to anything.
    lenient: OnceLock<Environment<'static>>,
    count: usize,
}

pub(crate) fn create_error(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Returns the error that `value` holds, if it is an invalid value.
pub(crate) fn check_valid(value: Value) -> Result<Value, minijinja::Error> {
    match value.kind() {
        // MiniJinja exposes the error only through a checked iterator.
        ValueKind::Invalid => Value::from(vec![value]).try_iter()?.checked().next().unwrap_or(Ok(().into())),
        _ => Ok(value),
    }
}

fn parse_json(text: &str) -> Result<Value, minijinja::Error> {
    let json: Json = serde_json::from_str(text).map_err(create_error)?;
    json::check_decodable(&json).map(|()| json::create_view(&json)).map_err(create_error)
}

fn encode_base64(value: &Value) -> Result<Value, minijinja::Error> {
    let binary = value.get_attr(BINARY_KEY)?;
    match value.as_bytes() {
        Some(bytes) => Ok(BASE64_STANDARD.encode(bytes).into()),
        None if binary.as_str().is_some() && value.len() == Some(1) => Ok(binary),
        None => {
            Err(create_error(format!("`b64encode` takes a string or a binary body, not a {}", value.kind())))
        }
    }
}

impl Engine {
    pub fn new() -> Result<Self, Problem> {
        let mut env = Environment::new();
        env.set_undefined_behavior(UndefinedBehavior::Strict);
        env.set_fuel(Some(FUEL));
        env.add_filter("fromjson", parse_json);
        env.add_filter("tojson", |value: &Value| json::to_json(value).map(|json| Value::from(json.as_str())));
        env.add_filter("b64encode", encode_base64);
        env.add_filter(body_usage::BODY_USAGE_FILTER, body_usage::check_body_usage);
        numeric::register(&mut env).map_err(|error| Problem::new(1, describe(&error)))?;
        Ok(Self { env, lenient: OnceLock::new(), count: 0 })
    }

    pub fn parses(&self, source: &str) -> bool {
        source.len() <= MAX_EXPRESSION_BYTES && self.env.compile_expression(&lex(source).code).is_ok()
    }

    pub fn compile(&mut self, source: &str, line: u64) -> Result<Expr, Problem> {
        if source.len() > MAX_EXPRESSION_BYTES {
            return Err(Problem::new(
                line,
                format!("an expression is over the limit of {MAX_EXPRESSION_BYTES} bytes"),
            ));
        }
        let (Lexed { code, words, variables }, source) = (lex(source), source.trim());
        let wrong = |error: minijinja::Error| {
            Problem::new(line, format!("`{source}` is no expression: {}", describe(&error)))
        };
        let (rewritten, sliced_values) = rewrite::rewrite_expression(&code).map_err(wrong)?;
        let mut reads = BTreeSet::new();
        // `undeclared_variables` skips the value that a slice is taken from.
        for part in sliced_values.iter().chain([&code]) {
            reads.extend(self.env.compile_expression(part).map_err(wrong)?.undeclared_variables(true));
        }
        reads.retain(|path| {
            path.split('.').next() != Some(VARIABLES) && self.env.globals().all(|(name, _)| name != path)
        });
        // MiniJinja looks a filter or a test up only when it runs, which could be after an effect.
        let words: Vec<&str> = words.iter().map(String::as_str).filter(|word| *word != "not").collect();
        for pair in words.windows(2).filter(|pair| matches!(pair[0], "|" | "is")) {
            let tried = self
                .env
                .compile_expression_owned(format!("none {} {}", pair[0], pair[1]))
                .and_then(|probe| probe.eval(()));
            if tried
                .is_err_and(|error| matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest))
            {
                return Err(Problem::new(line, format!("there is no filter or test `{}`", pair[1])));
            }
        }
        let guarded =
            words.iter().any(|word| matches!(*word, "default" | "d" | "defined" | "undefined" | "if" | "in"));
        let allows_missing = reads.len() == 1
            && matches!(words[..], [_, "|", "default" | "d", ..] | [_, "is", "defined" | "undefined"]);
        self.count += 1;
        let template = self.count.to_string();
        self.env
            .add_template_owned(template.clone(), format!("{{% set value = ({rewritten}) %}}"))
            .map_err(wrong)?;
        Ok(Expr { template, source: source.into(), line, reads, variables, guarded, allows_missing })
    }

    fn run<T>(
        &self,
        expr: &Expr,
        scope: &Value,
        leniently: bool,
        take: impl FnOnce(Value) -> Result<T, minijinja::Error>,
    ) -> Result<T, Problem> {
        let lenient = || {
            let mut env = self.env.clone();
            env.set_undefined_behavior(UndefinedBehavior::Chainable);
            env
        };
        let env =
            if leniently || expr.allows_missing { self.lenient.get_or_init(lenient) } else { &self.env };
        let result = env.get_template(&expr.template).and_then(|template| {
            let value = template.render_captured(scope.clone())?.state().lookup("value").unwrap_or_default();
            let value = check_valid(value)?;
            if value.is_undefined() && !leniently {
                Err(ErrorKind::UndefinedError.into())
            } else {
                take(value)
            }
        });
        result.map_err(|error| {
            Problem::new(expr.line, format!("`{}` cannot be worked out: {}", expr.source, describe(&error)))
        })
    }

    /// Evaluates `expr`, and passes its value to `consume`, whose error is reported as that of `expr`.
    pub fn evaluate<T>(
        &self,
        expr: &Expr,
        scope: &Value,
        consume: impl FnOnce(&Value) -> Result<T, minijinja::Error>,
    ) -> Result<T, Problem> {
        self.run(expr, scope, false, |value| consume(&value))
    }

    pub fn holds(&self, expr: &Expr, scope: &Value) -> Result<bool, Problem> {
        self.run(expr, scope, false, |value| Ok(value.is_true()))
    }

    /// Whether a condition is false, even if it reads values that are not there.
    pub fn is_false_anyway(&self, expr: &Expr, scope: &Value) -> bool {
        matches!(self.run(expr, scope, true, |value| Ok(value.is_true())), Ok(false))
    }
}

pub(crate) fn describe(error: &minijinja::Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::UndefinedError, _) => "it reads a value that is not there".into(),
        (_, Some(detail)) => detail.into(),
        (kind, None) => kind.to_string(),
    }
}

/// A stretch of text, or the name in a `${NAME}`.
pub(crate) enum Part<'a> {
    Text(&'a str),
    Variable(&'a str),
}

/// Splits text at its `${NAME}`s. `$${` is the text `${`, and so is a `${` that no plain name follows.
pub(crate) fn split_variables(mut text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        let length = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
        let (name, rest) = after.split_at(length);
        text = match (before.strip_suffix('$'), rest.strip_prefix('}')) {
            (None, Some(rest)) if name.starts_with(|c: char| !c.is_ascii_digit()) => {
                parts.extend([Part::Text(before), Part::Variable(name)]);
                rest
            }
            (escaped, _) => {
                parts.extend([Part::Text(escaped.unwrap_or(before)), Part::Text("${")]);
                after
            }
        };
    }
    parts.push(Part::Text(text));
    parts
}

struct Lexed {
    /// The expression, with each `${NAME}` turned into a look-up, so that a variable's value is never parsed.
    code: String,
    /// The names and `|`s outside string literals.
    words: Vec<String>,
    variables: BTreeSet<String>,
}

fn lex(source: &str) -> Lexed {
    let mut lexed = Lexed { code: String::new(), words: Vec::new(), variables: BTreeSet::new() };
    let mut rest = source;
    while !rest.is_empty() {
        let quote = rest.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut escaped = false;
        let end = match quote {
            None => rest.find(['"', '\'']),
            Some(quote) => rest[1..]
                .find(|c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == quote
                    }
                })
                .map(|at| at + 2),
        };
        let (stretch, after) = rest.split_at(end.unwrap_or(rest.len()));
        let parts = split_variables(stretch);
        let joins = quote.filter(|_| parts.iter().any(|part| matches!(part, Part::Variable(_))));
        lexed.code.extend(joins.map(|_| '('));
        for part in parts {
            match (part, quote) {
                (Part::Text(text), _) => lexed.code.push_str(text),
                (Part::Variable(name), quote) => {
                    let look_up = format!("{VARIABLES}.{name}");
                    lexed.code.push_str(
                        &quote.map_or(look_up.clone(), |quote| format!("{quote} ~ {look_up} ~ {quote}")),
                    );
                    lexed.variables.insert(name.into());
                }
            }
        }
        lexed.code.extend(joins.map(|_| ')'));
        if quote.is_none() {
            let spaced = stretch.replace('|', " | ");
            let words = spaced.split(|c: char| !c.is_alphanumeric() && !matches!(c, '_' | '|' | '.'));
            lexed.words.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
        }
        rest = after;
    }
    lexed
}
