//! JSON-RPC.

use onceward::{Json, MAX_VALUE_BYTES};
use rmcp::model::{ErrorCode, ErrorData};
use serde::Serialize;

use super::Object;

pub(crate) const MAX_MESSAGE_BYTES: usize = MAX_VALUE_BYTES;

/// A result, or an error.
pub(crate) type Reply = Result<Object, Object>;

#[derive(Debug)]
pub(crate) enum Message {
    Request { id: Json, method: String, params: Object },
    Notice { method: String, params: Object },
    Response { id: Json, reply: Reply },
}

pub(crate) fn error(code: ErrorCode, message: impl Into<String>) -> Object {
    serde_json::json!(ErrorData::new(code, message.into(), None)).into()
}

#[derive(Default, Serialize)]
struct Frame<'a> {
    jsonrpc: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Object>,
}

impl Message {
    pub fn notice(method: impl Into<String>, params: Object) -> Self {
        Self::Notice { method: method.into(), params }
    }

    /// The response to something that is no message.
    pub fn refusal(code: ErrorCode, why: impl Into<String>) -> Box<Self> {
        Box::new(Self::Response { id: Json::null(), reply: Err(error(code, why)) })
    }

    /// The message in these bytes, or else the response that says why there is none.
    pub fn parse(bytes: &[u8]) -> Result<Self, Box<Self>> {
        Self::from_frame(serde_json::from_slice(bytes).map_err(|problem| Self::unreadable(&problem))?)
    }

    pub(super) fn unreadable(problem: &serde_json::Error) -> Box<Self> {
        match problem.is_data() {
            true => Self::refusal(
                ErrorCode::INVALID_REQUEST,
                "a message is one JSON object; batches are not supported",
            ),
            false => Self::refusal(ErrorCode::PARSE_ERROR, format!("this is not JSON: {problem}")),
        }
    }

    pub(super) fn from_frame(frame: Object) -> Result<Self, Box<Self>> {
        let params = frame.raw("params").map_or(Ok(Object::default()), Json::decode);
        // A `result` beside an `error` that cannot be decoded is no success.
        let reply =
            if frame.has("error") { frame.get("error").map(Err) } else { frame.get("result").map(Ok) };
        let id = frame.raw("id").cloned();
        match (id, frame.text("method"), params, reply) {
            (Some(id), Some(method), Ok(params), _) => Ok(Self::Request { id, method, params }),
            (None, Some(method), Ok(params), _) => Ok(Self::Notice { method, params }),
            (id, None, _, Some(reply)) => Ok(Self::Response { id: id.unwrap_or_else(Json::null), reply }),
            (id, ..) => {
                let why = "a message has a `method` with an object of `params`, a `result` or an `error`";
                let reply = Err(error(ErrorCode::INVALID_REQUEST, why));
                Err(Box::new(Self::Response { id: id.unwrap_or_else(Json::null), reply }))
            }
        }
    }

    /// One line, without its end.
    pub fn encode(&self) -> String {
        let frame = Frame { jsonrpc: "2.0", ..Frame::default() };
        let frame = match self {
            Self::Request { id, method, params } => {
                Frame { id: Some(id), method: Some(method), params: Some(params), ..frame }
            }
            Self::Notice { method, params } => Frame { method: Some(method), params: Some(params), ..frame },
            Self::Response { id, reply } => {
                Frame { id: Some(id), result: reply.as_ref().ok(), error: reply.as_ref().err(), ..frame }
            }
        };
        serde_json::to_string(&frame).unwrap_or_default()
    }
}
