//! Writing values as JSON with no white space, sorted keys and minimal escapes. Numbers keep their digits.
//!
//! Identities and replayed arguments contain this text, so its format is fixed.

use std::borrow::Cow;
use std::ops::Range;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};
use onceward::{Json, MAX_VALUE_BYTES};
use onceward_core::{Token, TokenKind};

use super::view::View;
use super::{Decimal, MAX_DEPTH, describe_depth_limit};
use crate::expr::{check_valid, create_error};

/// Unlike serializing, this fails for an undefined value, NaN or infinity anywhere inside `value`.
pub(crate) fn to_json(value: &Value) -> Result<Json, Error> {
    let mut output = String::new();
    write_json(value, &mut output).map(|()| Json::from_text(&output))
}

/// `value` as it is interpolated: a string as itself, and any other value as JSON.
pub(crate) fn to_text(value: &Value) -> Result<String, Error> {
    let mut output = String::new();
    match value.as_str() {
        Some(text) => output.push_str(text),
        None => write_json(value, &mut output)?,
    }
    Ok(output)
}

/// `json` in the format of [`to_json`].
pub(crate) fn normalize(json: &Json) -> Result<Json, Error> {
    let mut output = String::with_capacity(json.as_str().len());
    write_document(json, 0, &mut output)?;
    Ok(if output == json.as_str() { json.clone() } else { Json::from_text(&output) })
}

/// Appends `value` to `output`, as [`to_json`] writes it.
pub(crate) fn write_json(value: &Value, output: &mut String) -> Result<(), Error> {
    write_value(value, 0, output)
}

/// Appends `text` to `output` as a JSON string.
pub(crate) fn write_string(text: &str, output: &mut String) {
    output.push_str(&serde_json::to_string(text).unwrap_or_default());
}

fn check_container_depth(depth: usize) -> Result<(), Error> {
    if depth < MAX_DEPTH { Ok(()) } else { Err(create_error(describe_depth_limit())) }
}

fn write_value(value: &Value, depth: usize, output: &mut String) -> Result<(), Error> {
    match value.kind() {
        ValueKind::Invalid => return check_valid(value.clone()).map(drop),
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => output.push_str("null"),
        ValueKind::Bool => output.push_str(if value.is_true() { "true" } else { "false" }),
        _ if let Some(text) = value.as_str() => write_string(text, output),
        _ if let Some(view) = value.downcast_object_ref::<View>() => {
            write_document(&view.to_json(), depth, output)?
        }
        ValueKind::Seq | ValueKind::Iterable => {
            check_container_depth(depth)?;
            output.push('[');
            for element in value.try_iter()? {
                write_value(&element, depth + 1, output)?;
                output.push(',');
            }
            close_container(']', output);
        }
        ValueKind::Map => {
            check_container_depth(depth)?;
            let mut object = ObjectWriter::open(output);
            for key in value.try_iter()?.checked() {
                let key = key?;
                let (name, start) = (key.to_string(), output.len());
                write_string(&name, output);
                output.push(':');
                write_value(&value.get_item(&key)?, depth + 1, output)
                    .map_err(|error| add_field_name(error, &name))?;
                object.end_member(name.into_bytes().into(), start, output);
            }
            object.close(output);
        }
        _ if let Some(number) = Decimal::from_value(value) => output.push_str(number.as_str()),
        ValueKind::Number => return Err(create_error(format!("{value} is not a finite number"))),
        kind => return Err(create_error(format!("a {kind} has no JSON form"))),
    }
    // This also ends an iterator that is lazy and endless.
    if output.len() > MAX_VALUE_BYTES {
        return Err(create_error(format!("its value is over the limit of {} MiB", MAX_VALUE_BYTES >> 20)));
    }
    Ok(())
}

fn add_field_name(error: Error, name: &str) -> Error {
    match error.detail().filter(|detail| !detail.contains(", in the field `")) {
        Some(detail) => create_error(format!("{detail}, in the field `{name}`")),
        None => error,
    }
}

fn write_document(json: &Json, depth: usize, output: &mut String) -> Result<(), Error> {
    let mut tokens = json.iter_tokens();
    tokens.next().map_or(Ok(()), |first| write_tokens(first, &mut tokens, depth, output))
}

/// Writes the value that starts with `first`, and consumes its other `tokens`.
fn write_tokens<'a>(
    first: Token<'a>,
    tokens: &mut impl Iterator<Item = Token<'a>>,
    depth: usize,
    output: &mut String,
) -> Result<(), Error> {
    let is_inside = |token: &Token<'_>| token.kind != TokenKind::Close;
    match first.kind {
        TokenKind::Open if first.text == "[" => {
            check_container_depth(depth)?;
            output.push('[');
            while let Some(token) = tokens.next().filter(is_inside) {
                write_tokens(token, tokens, depth + 1, output)?;
                output.push(',');
            }
            close_container(']', output);
        }
        TokenKind::Open => {
            check_container_depth(depth)?;
            let mut object = ObjectWriter::open(output);
            while let Some(key) = tokens.next().filter(is_inside)
                && let Some(token) = tokens.next()
            {
                let start = output.len();
                write_tokens(key, tokens, depth + 1, output)?;
                output.push(':');
                write_tokens(token, tokens, depth + 1, output)?;
                object.end_member(key.to_bytes(), start, output);
            }
            object.close(output);
        }
        // A string with a lone surrogate has no other spelling, and is copied.
        TokenKind::Key | TokenKind::String
            if first.text.contains('\\')
                && let Ok(text) = str::from_utf8(&first.to_bytes()) =>
        {
            write_string(text, output)
        }
        _ => output.push_str(first.text),
    }
    Ok(())
}

fn close_container(bracket: char, output: &mut String) {
    if output.ends_with(',') {
        output.pop();
    }
    output.push(bracket);
}

/// Sorts the members of an object after they are written.
struct ObjectWriter<'a> {
    start: usize,
    /// Each member's name, and its range in the output, with its comma.
    members: Vec<(Cow<'a, [u8]>, Range<usize>)>,
}

impl<'a> ObjectWriter<'a> {
    fn open(output: &mut String) -> Self {
        output.push('{');
        Self { start: output.len(), members: Vec::new() }
    }

    fn end_member(&mut self, name: Cow<'a, [u8]>, start: usize, output: &mut String) {
        output.push(',');
        self.members.push((name, start..output.len()));
    }

    /// Of two members with one name, the last is kept.
    fn close(mut self, output: &mut String) {
        if !self.members.is_sorted_by(|left, right| left.0 < right.0) {
            self.members.reverse();
            self.members.sort_by(|left, right| left.0.cmp(&right.0));
            self.members.dedup_by(|left, right| left.0 == right.0);
            let sorted: String = self.members.into_iter().map(|(_, range)| &output[range]).collect();
            output.replace_range(self.start.., &sorted);
        }
        close_container('}', output);
    }
}
