//! Calling one tool of an MCP server, and what its reply says about the effect.

use minijinja::Value;
use onceward::{ActionError, FaultKind, Json};

use super::body::{Body, Content};
use super::response::Response;
use super::{Attempt, EncodedInputs, Host};
use crate::error::Problem;
use crate::expr::{check_valid, create_error, describe};
use crate::json::{check_decodable, create_view, decode_members, is_object};
use crate::mcp::{McpServer, ToolReply};
use crate::model::{ActionModel, Mcp};

/// The errors that only the transport produces, before any tool runs: a bad header and an unsupported version.
/// The SDKs let a tool raise any other code, or pass one on from a request of its own, and they use -32602 for an
/// invalid result.
const TRANSPORT_ERRORS: [i64; 2] = [-32020, -32022];

/// The member `name` of `value`, which is undefined if there is none.
fn get_member(value: &Value, name: &str) -> Value {
    value.get_attr(name).unwrap_or_default()
}

fn is_absent(value: &Value) -> bool {
    value.is_undefined() || value.is_none()
}

/// The text parts of `result`, and the message of `error`, one on each line.
fn join_texts(result: &Value, error: &Value) -> Result<String, minijinja::Error> {
    let parts = check_valid(get_member(result, "content"))?;
    let texts = parts.try_iter()?.map(|part| get_member(&part, "text")).chain([get_member(error, "message")]);
    let texts: Vec<Value> =
        texts.filter(|text| !is_absent(text)).map(check_valid).collect::<Result<_, _>>()?;
    Ok(texts.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n"))
}

/// The structured content of `result`, or else its `text`.
fn decode_body(result: &Json, text: &Result<String, String>) -> Body {
    let members = decode_members(result.as_str()).map_err(|error| error.to_string());
    let structured = members.map(|members| Some(Json::from_text(members.get("structuredContent")?.get())));
    match (structured.transpose(), text) {
        (Some(json), _) => Body::from_content(
            json.and_then(|json| check_decodable(&json).map(|()| json))
                .map_or_else(Content::Undecodable, Content::Json),
        ),
        (None, Ok(text)) => Body::from_text(text.clone()),
        (None, Err(cause)) => Body::from_content(Content::Undecodable(cause.clone())),
    }
}

/// The attempt that a gateway has made itself, with its response in scope.
fn receive_reply<'a>(
    host: &'a Host,
    model: &'a ActionModel,
    server: &McpServer,
    (key, args): (&str, Json),
    reply: &ToolReply,
) -> Result<(Attempt<'a>, Response), ActionError> {
    // The call may have been sent, so a failure to prepare its evaluation proves nothing.
    let mut attempt =
        Attempt::new(host, model, key, args, EncodedInputs::default()).map_err(ActionError::unknown)?;
    let response = attempt.tool_response(server, reply).map(|response| attempt.see(response))?;
    Ok((attempt, response))
}

/// The outcome of a call that a gateway has made itself.
pub(crate) fn judge_tool(
    host: &Host,
    model: &ActionModel,
    server: &McpServer,
    call: (&str, Json),
    reply: &ToolReply,
) -> Result<Json, ActionError> {
    let (attempt, response) = receive_reply(host, model, server, call, reply)?;
    attempt.judge(&response, response.by_table)?;
    attempt.keep(&response, || response.get_field("result").cloned().unwrap_or_default())
}

/// The kind of that outcome, where `None` is applied.
pub(crate) fn classify_tool(
    host: &Host,
    model: &ActionModel,
    server: &McpServer,
    call: (&str, Json),
    reply: &ToolReply,
) -> Result<Option<FaultKind>, ActionError> {
    let (attempt, response) = receive_reply(host, model, server, call, reply)?;
    attempt.select_outcome(&response, response.by_table).map(|(kind, _)| kind)
}

impl Attempt<'_> {
    pub(super) async fn call_tool(&mut self, mcp: &Mcp) -> Result<Response, ActionError> {
        let prepared = (|| {
            let arguments = mcp
                .arguments
                .as_ref()
                .map_or_else(|| Ok(self.args.clone()), |own| self.filler().json(own))?;
            if !is_object(&arguments) {
                return Err(Problem::new(mcp.line, "a tool's arguments must be keys with values"));
            }
            Ok((self.host.mcp_client(mcp)?, self.host.server(mcp)?, arguments))
        })();
        let (client, server, arguments) = prepared.map_err(|problem| self.not_sent(problem))?;
        let reply = client.call(server.clone(), mcp.tool.clone(), arguments).await;
        self.tool_response(&server, &reply)
    }

    fn tool_response(&mut self, server: &McpServer, reply: &ToolReply) -> Result<Response, ActionError> {
        self.extra_secrets.merge(&server.get_secrets());
        let (result, error, result_json) = match reply {
            ToolReply::Result(result) => (create_view(result), Value::from(()), result.clone()),
            ToolReply::Error(error) => (Value::from(()), create_view(error), Json::from_text("{}")),
            ToolReply::Fault(kind, why) => return Err(self.error(*kind, why)),
        };
        let result =
            check_valid(result).map_err(|error| self.error(FaultKind::Unknown, &describe(&error)))?;
        let text = join_texts(&result, &error).map_err(|error| describe(&error));
        let (error_flag, result_type) = (get_member(&result, "isError"), get_member(&result, "resultType"));
        let is_error = !error.is_none() || !(is_absent(&error_flag) || error_flag == Value::from(false));
        let is_refusal =
            get_member(&error, "code").as_i64().is_some_and(|code| TRANSPORT_ERRORS.contains(&code));
        let (by_table, summary) = match result_type.as_str() {
            _ if is_error && (is_refusal || !self.is_write()) => {
                (Some(FaultKind::Rejected), "the tool refused")
            }
            _ if is_error => (Some(FaultKind::Unknown), "the tool reported an error"),
            kind if kind == Some("complete") || is_absent(&result_type) => (None, "the tool answered"),
            // Nothing in the protocol keeps a tool from taking effect before it asks.
            Some("input_required") => {
                let kind = if self.is_write() { FaultKind::Unknown } else { FaultKind::Halt };
                (Some(kind), "the tool asks for input, which only a client can give")
            }
            _ => (Some(FaultKind::Unknown), "the tool has not finished"),
        };
        Ok(Response {
            body: decode_body(&result_json, &text),
            fields: vec![
                ("text", text.map_or_else(|cause| create_error(cause).into(), Value::from)),
                ("is_error", is_error.into()),
                ("result", result),
                ("error", error),
            ],
            by_table,
            doubt: None,
            answers_check: false,
            retry_after: None,
            summary: summary.into(),
        })
    }
}
