//! A YAML or JSON document as a tree that knows its lines.

use std::fmt;
use std::time::Duration;

use json_comments::CommentSettings;
use onceward::{Brief, check_name};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use crate::error::{Problem, suggest};
use crate::json::is_json_number;
use crate::parse_duration;

#[derive(Debug)]
pub(super) struct Node {
    pub line: u64,
    pub shape: Shape,
}

#[derive(Debug)]
pub(super) enum Shape {
    /// A string, a boolean or null.
    Scalar(Value),
    /// A number as it is typed, and as JSON with the same digits.
    Number {
        source: String,
        json: String,
    },
    List(Vec<Node>),
    /// Each key with its line.
    Map(Vec<(String, u64, Node)>),
}

enum Raw {
    Scalar(Value),
    /// In decimal.
    Integer(String),
    /// Only its source text has all of its digits.
    Float,
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

struct RawVisitor;

macro_rules! scalars {
    ($($visit:ident: $kind:ty => $raw:expr),+) => {
        $(fn $visit<E: de::Error>(self, value: $kind) -> Result<Raw, E> {
            Ok($raw(value))
        })+
    };
}

fn create_integer(value: impl ToString) -> Raw {
    Raw::Integer(value.to_string())
}

fn create_scalar(value: impl Into<Value>) -> Raw {
    Raw::Scalar(value.into())
}

/// The YAML float `source` in JSON's grammar. Returns `None` for NaN and infinity.
fn convert_float(source: &str) -> Option<String> {
    let (sign, unsigned) = source.strip_prefix('-').map_or(("", source), |unsigned| ("-", unsigned));
    let digits = unsigned.trim_start_matches('+').replace('_', "");
    let (mantissa, exponent) = digits.split_at(digits.find(['e', 'E']).unwrap_or(digits.len()));
    let [before, after] =
        [mantissa.starts_with('.'), mantissa.ends_with('.')].map(|lacks| if lacks { "0" } else { "" });
    Some(format!("{sign}{before}{mantissa}{after}{exponent}")).filter(|json| is_json_number(json))
}

impl<'de> de::Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(
        visit_bool: bool => create_scalar,
        visit_str: &str => create_scalar,
        visit_i64: i64 => create_integer,
        visit_u64: u64 => create_integer,
        visit_i128: i128 => create_integer,
        visit_u128: u128 => create_integer,
        visit_f64: f64 => |_| Raw::Float
    );

    fn visit_unit<E: de::Error>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Raw, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(RawVisitor)
    }
}

/// Editors allow comments in JSON, which YAML would take for a part of the next key. Nothing, if the text is YAML.
fn json_without_comments(text: &str) -> Option<String> {
    let bare = std::io::read_to_string(CommentSettings::c_style().strip_comments(text.as_bytes())).ok()?;
    bare.trim_start().strip_prefix('{')?.trim_start().starts_with('"').then_some(bare)
}

impl Node {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let json = json_without_comments(text);
        let text = json.as_deref().unwrap_or(text);
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            reject_unsupported_tags: true,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            with_snippet: false,
        };
        let raw = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            Problem::new(
                error.location().map_or(1, |location| location.line()),
                error.render_with_formatter(&UserMessageFormatter),
            )
        })?;
        Self::from_raw(raw, text, "")
    }

    /// `field` is the innermost key around `raw`, for errors.
    fn from_raw(raw: Spanned<Raw>, text: &str, field: &str) -> Result<Self, Problem> {
        let (line, span) = (raw.defined.line(), raw.defined.span());
        let range =
            span.byte_offset().zip(span.byte_len()).map(|(at, length)| at as usize..(at + length) as usize);
        let source = range.and_then(|range| text.get(range)).unwrap_or_default();
        let shape = match raw.value {
            Raw::Scalar(value) => Shape::Scalar(value),
            Raw::Integer(json) => Shape::Number { source: source.into(), json },
            Raw::Float => {
                let cause =
                    || format!("`{}` is not a finite number; quote it to make it text", Brief(source));
                let json =
                    convert_float(source).ok_or_else(|| Problem::new(line, cause()).in_field(field))?;
                Shape::Number { source: source.into(), json }
            }
            Raw::List(items) => Shape::List(
                items.into_iter().map(|item| Self::from_raw(item, text, field)).collect::<Result<_, _>>()?,
            ),
            Raw::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    Self::from_raw(value, text, &key.value).map(|node| (key.value, key.defined.line(), node))
                };
                Shape::Map(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { line, shape })
    }

    pub fn wrong<T>(&self, cause: impl Into<String>) -> Result<T, Problem> {
        Err(Problem::new(self.line, cause))
    }

    fn expected<T>(&self, wanted: &str) -> Result<T, Problem> {
        self.wrong(match &self.shape {
            Shape::Scalar(Value::Null) => format!("expected {wanted}, and found nothing"),
            Shape::Scalar(_) | Shape::Number { .. } => {
                format!("expected {wanted}, and found {}", Brief(&self.json_text()))
            }
            Shape::List(_) => format!("expected {wanted}, and found a list"),
            Shape::Map(_) => {
                format!("expected {wanted}, and found a map; text that starts with `{{` needs quotes")
            }
        })
    }

    pub fn text(&self) -> Result<String, Problem> {
        match &self.shape {
            Shape::Scalar(Value::String(text)) | Shape::Number { source: text, .. } => Ok(text.clone()),
            Shape::Scalar(value) if !value.is_null() => Ok(value.to_string()),
            _ => self.expected("text"),
        }
    }

    pub fn name(&self) -> Result<String, Problem> {
        let name = self.text()?;
        check_name(&name).map_or_else(|error| self.wrong(error.to_string()), |()| Ok(name))
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        parse_duration(&self.text()?).or_else(|cause| self.wrong(cause))
    }

    /// A duration within which something has to happen.
    pub fn limit(&self) -> Result<Duration, Problem> {
        self.duration().and_then(|limit| {
            if limit.is_zero() { self.wrong("a time limit must be more than zero") } else { Ok(limit) }
        })
    }

    pub fn count(&self, max: u32) -> Result<u32, Problem> {
        let count =
            self.text().ok().and_then(|text| text.parse().ok()).filter(|count| (1..=max).contains(count));
        count.map_or_else(|| self.expected(&format!("a whole number from 1 to {max}")), Ok)
    }

    pub fn word<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        let word = self.text()?;
        parse(&word).or_else(|cause| self.wrong(format!("`{}` is not known here: {cause}", Brief(&word))))
    }

    pub fn list(&self) -> Result<&[Node], Problem> {
        match &self.shape {
            Shape::List(items) => Ok(items),
            _ => self.expected("a list"),
        }
    }

    pub fn entries(&self) -> Result<&[(String, u64, Node)], Problem> {
        match &self.shape {
            Shape::Map(entries) => Ok(entries),
            _ => self.expected("keys with values"),
        }
    }

    /// A map that may have these keys and no others.
    pub fn fields(&self, what: &'static str, keys: &[&[&str]]) -> Result<Fields<'_>, Problem> {
        let keys = || keys.iter().copied().flatten().copied();
        let entries = self.entries()?;
        match entries.iter().find(|(key, ..)| keys().all(|known| known != key)) {
            Some((key, line, _)) => Err(Problem::new(
                *line,
                format!("{what} has no key `{}`{}", Brief(key), suggest(key, keys())),
            )),
            None => Ok(Fields { what, line: self.line, entries }),
        }
    }

    /// A map that other programs read too, and that may have any keys.
    pub fn any_fields(&self, what: &'static str) -> Result<Fields<'_>, Problem> {
        Ok(Fields { what, line: self.line, entries: self.entries()? })
    }

    /// As JSON, with its keys in the order of the file and its numbers exact.
    pub fn json_text(&self) -> String {
        let entry = |(key, _, value): &(String, u64, Node)| {
            format!("{}:{}", Value::from(key.as_str()), value.json_text())
        };
        match &self.shape {
            Shape::Map(entries) => format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(",")),
            Shape::List(items) => {
                format!("[{}]", items.iter().map(Self::json_text).collect::<Vec<_>>().join(","))
            }
            Shape::Number { json, .. } => json.clone(),
            Shape::Scalar(value) => value.to_string(),
        }
    }

    /// For settings and examples, which are not sent. A number beyond the range of a float is a string.
    pub fn json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::Number { json, .. } => json.parse().unwrap_or_else(|_| json.as_str().into()),
            Shape::List(items) => items.iter().map(Self::json).collect(),
            Shape::Map(entries) => {
                entries.iter().map(|(key, _, value)| (key.clone(), value.json())).collect()
            }
        }
    }
}

/// A map whose keys are known to be allowed.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    what: &'static str,
    pub line: u64,
    entries: &'a [(String, u64, Node)],
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(name, ..)| name == key).map(|(.., node)| node)
    }

    pub fn required(&self, key: &str) -> Result<&'a Node, Problem> {
        self.get(key).ok_or_else(|| Problem::new(self.line, format!("{} needs `{key}`", self.what)))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }

    /// Refuses keys that make no sense beside the others.
    pub fn refuse(&self, keys: &[&str], why: &str) -> Result<(), Problem> {
        let misplaced = self.entries.iter().find(|(key, ..)| keys.contains(&key.as_str()));
        misplaced.map_or(Ok(()), |(key, line, _)| Err(Problem::new(*line, format!("`{key}` {why}"))))
    }
}
