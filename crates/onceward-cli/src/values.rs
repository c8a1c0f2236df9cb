//! Parsing the values of options.

use std::net::SocketAddr;
use std::path::Path;

use onceward::{Grant, Json, MAX_VALUE_BYTES};
use onceward_flow::read_text;

/// The value keeps its text, so its numbers are exact.
pub fn json(text: &str) -> Result<Json, String> {
    let from_file =
        text.strip_prefix('@').map(|path| read_text(Path::new(path), MAX_VALUE_BYTES)).transpose();
    let from_file = from_file.map_err(|error| error.to_string())?;
    serde_json::from_str(from_file.as_deref().unwrap_or(text))
        .map(|value: Json| value.to_compact())
        .map_err(|error| format!("it is not JSON: {error}"))
}

pub fn object(text: &str) -> Result<Json, String> {
    Some(json(text)?)
        .filter(|value| value.as_str().starts_with('{'))
        .ok_or_else(|| "it must be a JSON object".into())
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}

pub fn uses(text: &str) -> Result<u32, String> {
    text.parse().ok().filter(|&uses| uses > 0).ok_or_else(|| "the uses must be a whole number from 1".into())
}

pub fn grant(text: &str) -> Result<(String, u32), String> {
    let (action, count) = text.rsplit_once('=').unwrap_or((text, "1"));
    Ok((action.into(), uses(count)?))
}

pub fn amount(text: &str) -> Result<(String, f64), String> {
    let (field, number) = pair(text)?;
    let millionths = Grant::parse_limit(&number)?;
    let limit =
        number.parse::<f64>().ok().filter(|limit| Grant::parse_limit(&limit.to_string()) == Ok(millionths));
    Ok((field, limit.ok_or_else(|| format!("the amount {number} has too many digits; give at most 15"))?))
}

/// A port alone is one on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.parse::<u16>().is_ok() {
        format!("127.0.0.1:{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    text.parse().map_err(|_| "write it as ADDRESS:PORT, such as 127.0.0.1:7420".into())
}
