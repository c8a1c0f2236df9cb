//! JSON text as expressions read and write it. Nothing here builds a tree or rounds a number.

mod number;
mod view;
mod write;

use onceward::Json;
use onceward_core::TokenKind;

pub(crate) use self::number::{Decimal, is_json_number, parse_number};
pub(crate) use self::view::{create_view, decode_members};
pub(crate) use self::write::{normalize, to_json, to_text, write_json, write_string};

/// The deepest nesting that `serde_json` decodes, so that every value that a flow stores can be read by a host.
const MAX_DEPTH: usize = 127;

/// Fails if a part of `json` cannot be decoded: it is nested too deep, or a string has a lone surrogate.
pub(crate) fn check_decodable(json: &Json) -> Result<(), String> {
    check_depth(json)?;
    let has_surrogate = json.as_str().contains("\\u")
        && json.iter_tokens().any(|token| str::from_utf8(&token.to_bytes()).is_err());
    if has_surrogate { Err(LONE_SURROGATE.into()) } else { Ok(()) }
}

const LONE_SURROGATE: &str = "a JSON string has a lone surrogate";

fn check_depth(json: &Json) -> Result<(), String> {
    let text = json.as_str();
    let can_exceed_limit = text.bytes().filter(|byte| matches!(byte, b'[' | b'{')).nth(MAX_DEPTH).is_some();
    let mut depth = 0usize;
    let exceeds_limit = can_exceed_limit
        && json.iter_tokens().any(|token| {
            match token.kind {
                TokenKind::Open => depth += 1,
                TokenKind::Close => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth > MAX_DEPTH
        });
    if exceeds_limit { Err(describe_depth_limit()) } else { Ok(()) }
}

fn describe_depth_limit() -> String {
    format!("the JSON is nested more than {MAX_DEPTH} levels deep")
}

/// Whether `json` is an object.
pub(crate) fn is_object(json: &Json) -> bool {
    json.as_str().trim_start().starts_with('{')
}
