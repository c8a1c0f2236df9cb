//! The HTTP headers that repeat parts of a request in the current protocol.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use onceward::Json;
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_METHOD, HEADER_MCP_NAME, HEADER_MCP_PARAM_PREFIX,
};
pub(crate) use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID,
    JSON_MIME_TYPE,
};
use serde_json::Value;

use super::Object;

/// Each header that a request has to bear, with its value before encoding. `tool` is the definition of the one it calls.
pub(crate) fn mirrored(method: &str, params: &Object, tool: Option<&Object>) -> Vec<(String, String)> {
    let name = match method {
        "tools/call" | "prompts/get" => params.text("name"),
        "resources/read" => params.text("uri"),
        _ => None,
    };
    let mut headers = vec![(HEADER_MCP_METHOD.into(), method.into())];
    headers.extend(name.map(|name| (HEADER_MCP_NAME.into(), name)));
    let schema = tool
        .and_then(|tool| tool.raw("inputSchema"))
        .filter(|schema| schema.as_str().contains("x-mcp-header"));
    if let Some(schema) = schema.and_then(|schema| schema.decode().ok()) {
        of_arguments(&schema, params.raw("arguments"), &mut headers);
    }
    headers
}

fn of_arguments(schema: &Value, value: Option<&Json>, headers: &mut Vec<(String, String)>) {
    let Some(value) = value else { return };
    if let Some(name) = schema["x-mcp-header"].as_str() {
        let text = value.decode().unwrap_or_else(|_| value.to_string());
        headers.push((format!("{HEADER_MCP_PARAM_PREFIX}{name}"), text));
    }
    if let Some(properties) = schema["properties"].as_object()
        && let Ok(object) = value.decode::<Object>()
    {
        properties.iter().for_each(|(key, schema)| of_arguments(schema, object.raw(key), headers));
    }
}

fn inside_markers(text: &str) -> Option<&str> {
    text.strip_prefix(BASE64_HEADER_PREFIX)?.strip_suffix(BASE64_HEADER_SUFFIX)
}

pub(crate) fn encode(text: String) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if is_plain && inside_markers(&text).is_none() {
        return text;
    }
    format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(text))
}

pub(crate) fn decode(header: &str) -> Option<String> {
    inside_markers(header)
        .map_or(Some(header.into()), |inside| String::from_utf8(BASE64_STANDARD.decode(inside).ok()?).ok())
}
