//! Decoding a response's body or a command's standard output. What cannot be decoded never reads as absent.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use encoding_rs::{Encoding, UTF_8};
use mime::Mime;
use minijinja::Value;
use onceward::{Json, MAX_VALUE_BYTES};
use serde::de::IgnoredAny;

use crate::expr::{BINARY_KEY, create_error};
use crate::json::{check_decodable, create_view, is_json_number};

pub(super) fn describe_size_limit() -> String {
    format!("it is over the limit of {} MiB", MAX_VALUE_BYTES >> 20)
}

/// Bytes collected up to the limit for a value, or why they are incomplete.
#[derive(Debug)]
pub(super) struct Buffer(pub Result<Vec<u8>, String>);

impl Default for Buffer {
    fn default() -> Self {
        Self(Ok(Vec::new()))
    }
}

impl Buffer {
    pub fn append(&mut self, chunk: &[u8]) {
        match &mut self.0 {
            Ok(bytes) if bytes.len() + chunk.len() <= MAX_VALUE_BYTES => bytes.extend_from_slice(chunk),
            Ok(_) => self.0 = Err(describe_size_limit()),
            Err(_) => {}
        }
    }
}

/// What a body is.
pub(super) enum Content {
    Json(Json),
    Text(String),
    /// Not text, and not declared to be.
    Binary,
    /// With the cause.
    Undecodable(String),
}

/// What a sender declares about a body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    Html,
    Text,
    Binary,
    Undeclared,
}

pub(super) struct Body {
    pub content: Content,
    pub format: Format,
    /// What `b64encode` reads.
    pub bytes: Value,
}

fn get_format(media_type: &Mime) -> Format {
    match (media_type.type_().as_str(), media_type.subtype().as_str()) {
        (_, "json") => Format::Json,
        _ if media_type.suffix() == Some(mime::JSON) => Format::Json,
        (_, "html" | "xhtml") => Format::Html,
        _ if media_type.suffix() == Some(mime::XML) => Format::Text,
        ("text", _) => Format::Text,
        ("image" | "audio" | "video" | "font", _) | (_, "octet-stream" | "pdf" | "zip" | "gzip") => {
            Format::Binary
        }
        _ => Format::Undeclared,
    }
}

/// Unlike the HTTP client's own `text`, this replaces no invalid byte, and assumes nothing for an unknown `charset`.
fn decode_text(bytes: &[u8], format: Format, charset: Option<&str>) -> Result<String, String> {
    let (encoding, bom_len) = match (Encoding::for_bom(bytes), charset) {
        _ if format == Format::Binary => (UTF_8, 0),
        (Some(marked), _) => marked,
        (None, Some(label)) => {
            (Encoding::for_label(label.as_bytes()).ok_or(format!("its charset `{label}` is not known"))?, 0)
        }
        (None, None) => (UTF_8, 0),
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_len..]);
    text.map(String::from).ok_or(format!("it is not valid {}", encoding.name()))
}

/// Whether `bytes` start as a JSON object or a list of objects or strings does, unlike `[INFO] done`.
fn starts_like_json(bytes: &[u8]) -> bool {
    let mut significant = bytes.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != 0);
    matches!(
        (significant.next(), significant.next()),
        (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{' | b'"'))
    )
}

fn starts_like_html(text: &str) -> bool {
    let start = text.trim_start().as_bytes();
    ["<!doctype html", "<html", "<head>", "<body", "<h1"]
        .iter()
        .any(|tag| start.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes())))
}

fn parse_text(text: String, format: Format) -> Content {
    let trimmed = text.trim();
    // Something like the commit `1234e56` is a number only if it is declared to be.
    let is_ambiguous_number = format != Format::Json
        && is_json_number(trimmed)
        && !trimmed.parse::<serde_json::Number>().is_ok_and(|number| number.to_string() == trimmed);
    if trimmed.is_empty() || is_ambiguous_number {
        return Content::Text(text);
    }
    let error = match serde_json::from_str::<Json>(trimmed.trim_start_matches('\u{feff}')) {
        Ok(json) => {
            return check_decodable(&json).map_or_else(Content::Undecodable, |()| Content::Json(json));
        }
        Err(error) => error,
    };
    let is_truncated = error.is_eof() && trimmed.starts_with(['{', '[']);
    let is_json_lines = || {
        trimmed.lines().all(|line| line.trim().is_empty() || serde_json::from_str::<IgnoredAny>(line).is_ok())
    };
    if format == Format::Json || is_truncated || (starts_like_json(trimmed.as_bytes()) && !is_json_lines()) {
        Content::Undecodable(format!("it is not valid JSON: {error}"))
    } else {
        Content::Text(text)
    }
}

impl Body {
    /// Decodes `buffer` as its `Content-Type` declares.
    pub fn decode(buffer: Buffer, media_type: Option<&Mime>) -> Self {
        let format = media_type.map_or(Format::Undeclared, get_format);
        let bytes = match buffer.0 {
            Ok(bytes) => bytes,
            Err(cause) => return Self::from_content(Content::Undecodable(cause)),
        };
        let charset = media_type.and_then(|media_type| media_type.get_param(mime::CHARSET));
        let content = match decode_text(&bytes, format, charset.map(|charset| charset.as_str())) {
            Ok(text) => parse_text(text, format),
            Err(_) if format == Format::Binary => Content::Binary,
            Err(_) if format == Format::Undeclared && !starts_like_json(&bytes) => Content::Binary,
            Err(cause) => Content::Undecodable(cause),
        };
        Self { content, format, bytes: Value::from_bytes(bytes) }
    }

    /// Makes it undecodable if it is declared as JSON and is empty.
    pub fn refuse_empty_json(self) -> Self {
        if self.format == Format::Json && self.is_blank() {
            Self::from_content(Content::Undecodable("it is declared as JSON and is empty".into()))
        } else {
            self
        }
    }

    /// Whether it has nothing but whitespace.
    pub fn is_blank(&self) -> bool {
        matches!(&self.content, Content::Text(text) if text.trim().is_empty())
    }

    /// Whether it is text that is declared as HTML or starts like it.
    pub fn is_html(&self) -> bool {
        matches!(&self.content, Content::Text(text) if self.format == Format::Html || starts_like_html(text))
    }

    /// Whether it is HTML with a tag. Many services declare a plain `ok` as HTML.
    pub fn has_html_markup(&self) -> bool {
        self.is_html() && matches!(&self.content, Content::Text(text) if text.contains('<'))
    }

    /// A body that is text already.
    pub fn from_text(text: String) -> Self {
        Self { bytes: text.as_str().into(), ..Self::from_content(parse_text(text, Format::Undeclared)) }
    }

    /// A body that has no bytes of its own.
    pub fn from_content(content: Content) -> Self {
        let body = Self { content, format: Format::Undeclared, bytes: Value::UNDEFINED };
        Self { bytes: body.to_value(), ..body }
    }

    /// Why expressions cannot read it, if they cannot.
    pub fn describe_defect(&self) -> Option<String> {
        match &self.content {
            Content::Json(_) | Content::Text(_) => None,
            Content::Binary => {
                Some("the body is binary, so only `response.body | b64encode` reads it".into())
            }
            Content::Undecodable(cause) => Some(format!("the body cannot be decoded: {cause}")),
        }
    }

    /// `response.body`. If there is a defect, every expression that reads it fails, even with `default`.
    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Json(json) => create_view(json),
            Content::Text(text) => text.as_str().into(),
            _ => create_error(self.describe_defect().unwrap_or_default()).into(),
        }
    }

    /// The output of an action that declares none.
    pub fn to_output(&self) -> Value {
        match (&self.content, self.bytes.as_bytes()) {
            (Content::Binary, Some(bytes)) => {
                Value::from_pairs([(BINARY_KEY, BASE64_STANDARD.encode(bytes))])
            }
            _ => self.to_value(),
        }
    }
}
