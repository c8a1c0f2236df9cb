//! Asking the person at the client, through elicitation. The model has no part in it.

use std::fmt::Write;

use onceward::{CaseId, CaseKind, CaseView, Decision, Error, Plain};
use serde_json::json;
use uuid::Uuid;

use super::course::Course;
use crate::wire::Object;

const APPROVE: &str = "approve";

fn question(case: &CaseView) -> String {
    let mut text = Plain(&case.reason).to_string();
    case.changes.iter().for_each(|change| write!(text, "\nChanged: {change}").unwrap_or_default());
    let parts = [("Arguments", &case.args), ("Facts", &case.facts)];
    for (label, value) in parts.into_iter().filter_map(|(label, value)| Some((label, value.as_ref()?))) {
        write!(text, "\n{label}: {}", Plain(value.as_str())).unwrap_or_default();
    }
    text
}

impl Course {
    /// The result that has the client ask, and the key of its answer; unless the client cannot, or this is no yes or no.
    pub(super) async fn ask_for_approval(&self, case: CaseId) -> Result<Option<(String, Object)>, Error> {
        let modes: Option<Object> = self.caller.capabilities.get("elicitation");
        if !modes.is_some_and(|modes| modes.0.is_empty() || modes.has("form")) {
            return Ok(None);
        }
        let report = self.tool.gateway.with(&self.subject.task, async |task| task.report().await).await?;
        let is_it =
            |open: &&CaseView| open.id == case && matches!(open.kind, CaseKind::Approval | CaseKind::Resume);
        let Some(open) = report.cases.iter().find(is_it) else { return Ok(None) };
        // Some clients accept a form with no fields by themselves, so there is one, with no default.
        let field = json!({ "type": "boolean", "title": "Approve", "description": "Let this one call run" });
        let schema = json!({ "type": "object", "properties": { APPROVE: field }, "required": [APPROVE] });
        let request = json!({ "method": "elicitation/create", "params": { "message": question(open), "requestedSchema": schema } });
        let key = format!("onceward-{}", Uuid::new_v4().simple());
        let mut result =
            Object::from(json!({ "resultType": "input_required", "inputRequests": { &key: request } }));
        result.0.extend(
            self.params.0.get_key_value("requestState").map(|(key, state)| (key.clone(), state.clone())),
        );
        Ok(Some((key, result)))
    }

    /// Takes the person's answer out of the request. One that is neither yes nor no leaves the case open.
    pub(super) async fn take_approval(&mut self, key: String, case: CaseId) -> Result<(), Error> {
        let answer = self.params.object("inputResponses").object(&key);
        self.params.edit("inputResponses", |answers| drop(answers.take(&key)));
        let decision = match (answer.text("action").as_deref(), answer.object("content").get(APPROVE)) {
            (Some("accept"), Some(true)) => Decision::Approve,
            (Some("accept"), Some(false)) | (Some("decline"), _) => Decision::Deny,
            _ => return Ok(()),
        };
        match self.tool.gateway.decide(case, decision.by("the person at the MCP client")).await {
            // Someone else has answered first, and that stands.
            Err(Error::Refused(_)) => Ok(()),
            decided => decided,
        }
    }
}
