//! What the gateway itself says to the model.

use onceward::{CallRef, CallResult, CaseId, Error, Json, Yield};
use serde_json::json;

use super::Tool;
use crate::gateway::Gateway;
use crate::wire::{Object, Reply};

/// The one tool that the gateway adds. It only looks.
pub(crate) const REPORT: &str = "onceward_report";

const REPEAT: &str = "Onceward: an identical call was made a moment ago, so this one was not sent, and the result above is \
    that call's. If it really is to be done a second time, call again and a person will be asked.";
const UNHEARD: &str = "Onceward: this is the result of the identical call from earlier, which has run once.";

pub(crate) fn report_definition() -> Object {
    let description = "Reports which of your tool calls are done, undone, failed, of unknown outcome or waiting for a person.";
    let annotations = json!({ "readOnlyHint": true, "openWorldHint": false });
    json!({ "name": REPORT, "description": description, "inputSchema": { "type": "object", "properties": {} }, "annotations": annotations }).into()
}

pub(crate) async fn report(gateway: &Gateway) -> Object {
    let report = async { gateway.with(&gateway.task().await?, async |task| task.report().await).await };
    report.await.map_or_else(
        |failure| refusal(failure.to_string()),
        |report| adding(Object::default(), report.to_string()),
    )
}

fn adding(result: Object, text: impl Into<String>) -> Object {
    let mut content: Vec<Json> = result.get("content").unwrap_or_default();
    content.push(json!({ "type": "text", "text": text.into() }).into());
    result.with("content", content)
}

pub(super) fn refusal(text: impl Into<String>) -> Object {
    adding(Object::default(), text).with("isError", true)
}

pub(crate) fn unknown(tool: &str) -> Object {
    refusal(format!("Unknown tool: {tool}"))
}

pub(super) fn store_failure(failure: &Error, was_sent: bool) -> Object {
    match was_sent {
        true => refusal(format!(
            "The call was sent, and how it ended could not be recorded: {failure}. Do not repeat it."
        )),
        false => refusal(format!("Not run: {failure}.")),
    }
}

/// `output`, if it has the shape of a tool's result.
pub(super) fn as_result(output: &Json) -> Option<Object> {
    output.decode::<Object>().ok().filter(|whole| whole.get::<Vec<Object>>("content").is_some())
}

/// A recorded output as a result. It is one already, unless an entry, a check or a person has supplied it.
pub(super) fn output(tool: &Tool, output: &Json, gave_way: Option<Yield>) -> Object {
    let result = as_result(output).unwrap_or_else(|| {
        let shown = output.decode().unwrap_or_else(|_| output.to_string());
        let said = if tool.entry.maps_output {
            shown
        } else {
            format!("It was applied. The server's own reply was lost; what is known of it: {shown}")
        };
        // A client checks a success against the tool's output schema, which this need not fit.
        adding(Object::default(), said).with("isError", tool.definition.has("outputSchema"))
    });
    match gave_way {
        Some(Yield::Unheard) => adding(result, UNHEARD),
        Some(_) => adding(result, REPEAT),
        None => result,
    }
}

fn for_a_person(case: Option<&CaseId>) -> String {
    let named = |case| {
        format!(
            " This is case {case}. Only a person may answer it: they run `onceward cases`, and then `onceward decide {case} DECISION`."
        )
    };
    case.map(named).unwrap_or_default()
}

pub(super) fn held(behind: &CallRef, result: &CallResult) -> String {
    let way_out = match result {
        CallResult::Unknown(case) | CallResult::Waiting { case, .. } => for_a_person(case.as_ref()),
        CallResult::Again => format!(
            " A person has allowed it another try, which is made when its own account asks for it again. \
             To give it up instead, they run `onceward stop {}`, and answer `abandon` to the case.",
            behind.task
        ),
        _ => String::new(),
    };
    format!(
        "Not run, but held: the outcome of an earlier call of this tool ({behind}) is unknown, so it may already have taken effect. \
         Do not try again or work around it; tell the user.{way_out}"
    )
}

/// A call that is in doubt or waits for a person, with whatever the server said to it.
pub(super) fn unfinished(result: &CallResult, own: Option<Reply>) -> Reply {
    let text = match result {
        CallResult::Unknown(case) => format!(
            "Outcome unknown: this may or may not have taken effect, so it is not sent again, and this tool is held until that is settled. \
             Do not work around it; tell the user.{}",
            for_a_person(case.as_ref())
        ),
        CallResult::Waiting { case, reason } => format!(
            "Not finished: {reason}. Tell the user.{} Afterwards, make the same call again to get its result; it will not run twice.",
            for_a_person(case.as_ref())
        ),
        other => other.to_string(),
    };
    match own {
        Some(Ok(result)) => Ok(adding(result, text).with("isError", true)),
        Some(Err(error)) => {
            let message = format!("{}\n{text}", error.text("message").unwrap_or_default());
            Err(error.with("message", message))
        }
        None => Ok(refusal(text)),
    }
}
