//! What came back from a request or a command, and which outcome that is.

use std::time::{Duration, SystemTime};

use minijinja::Value;
use onceward::{ActionError, Brief, FaultKind, Finding, Json};

use super::Attempt;
use super::body::{Body, Content};
use crate::error::Problem;
use crate::expr::{self, BodyUsage, Expr, REFUSED_BODY_USAGE};
use crate::json::{create_view, to_json, to_text};
use crate::model::Rule;
use crate::parse_duration;
use crate::template::Template;

pub(super) struct Response {
    pub body: Body,
    /// What expressions see in `response`, besides `body` and `received`.
    pub fields: Vec<(&'static str, Value)>,
    /// The outcome by the table of defaults; `None` is applied.
    pub by_table: Option<FaultKind>,
    /// Why a write may have taken effect, even if the table or a rule says that it has not.
    pub doubt: Option<&'static str>,
    /// Whether a check's `found` is evaluated on it.
    pub answers_check: bool,
    pub retry_after: Option<Duration>,
    /// Such as `HTTP 404` or `exit 3`.
    pub summary: String,
}

impl Response {
    pub fn get_field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn value(&self) -> Value {
        let received = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let common = [("body", self.body.to_value()), ("received", received.into())];
        Value::from_pairs(self.fields.iter().cloned().chain(common))
    }

    fn get_status(&self) -> Option<i64> {
        self.get_field("status").and_then(Value::as_i64)
    }

    /// Whether its status says that the body is a fragment, or that the result is not ready.
    fn is_incomplete(&self) -> bool {
        matches!(self.get_status(), Some(202 | 206))
    }

    /// The weakest usage of the body that leaves a check with no answer, whatever `found` gives.
    fn get_refused_usage(&self) -> Option<BodyUsage> {
        let (status, is_blank) = (self.get_status(), self.body.is_blank());
        match self.body.content {
            _ if self.is_incomplete() => Some(BodyUsage::Text),
            _ if self.by_table.is_some() || (is_blank && matches!(status, None | Some(204))) => None,
            // Such as a proxy's maintenance page, which is not empty either.
            Content::Text(_) if !is_blank && (status.is_some() || self.body.is_html()) => {
                Some(BodyUsage::Length)
            }
            // Such as a warning before a command's JSON.
            Content::Text(_) => Some(BodyUsage::Json),
            _ => None,
        }
    }
}

impl Attempt<'_> {
    /// The scope in which reading the body with the usage `refused`, or a stronger one, is an error.
    fn restrict_scope(&self, refused: Option<BodyUsage>) -> Value {
        refused.map_or_else(
            || self.scope.clone(),
            |usage| self.scope_with(REFUSED_BODY_USAGE, (usage as usize).into()),
        )
    }

    /// Why `found` not being true on `response` does not show that the write is absent.
    fn describe_missing_proof(&self, response: &Response, found: &Expr) -> Option<String> {
        let reads_body =
            || self.host.model.engine.holds(found, &self.restrict_scope(Some(BodyUsage::Text))).is_err();
        let is_page = response.body.is_html() && response.get_status() != Some(204);
        if response.is_incomplete() {
            Some("the reply is partial or its result is pending".into())
        } else if is_page && (response.by_table.is_none() || reads_body()) {
            Some("an HTML page does not prove that the write is absent".into())
        } else {
            response.body.describe_defect()
        }
    }

    /// The outcome by `outcomes` or else the table, with the rule's `retry_after`. Fails as unknown if it is in doubt.
    pub(super) fn select_outcome(
        &self,
        response: &Response,
        by_table: Option<FaultKind>,
    ) -> Result<(Option<FaultKind>, Option<&Template>), ActionError> {
        let mut verdict = (by_table, None);
        let mut untried: Vec<(&Rule, Problem)> = Vec::new();
        let is_page = response.by_table.is_none() && response.body.has_html_markup();
        let scope = self.restrict_scope(is_page.then_some(BodyUsage::Json));
        for rule in &self.model.outcomes {
            match self.host.model.engine.holds(&rule.when, &scope) {
                Ok(false) => {}
                Ok(true) => {
                    verdict = (rule.is, rule.retry_after.as_ref());
                    break;
                }
                Err(problem) => untried.push((rule, problem)),
            }
        }
        let (kind, _) = verdict;
        // A rule that could not be tried never turns a write that may have happened into one that did
        // not, nor an error that it might have found into a success.
        let may_apply = |kind| matches!(kind, None | Some(FaultKind::Unknown));
        let denies_write = self.is_write() && !may_apply(kind);
        let matters = |(rule, _): &&(&Rule, Problem)| match kind {
            None => rule.is.is_some() && !self.host.model.engine.is_false_anyway(&rule.when, &scope),
            Some(_) => denies_write && may_apply(rule.is),
        };
        let doubt = untried.iter().find(matters).map(|(_, problem)| self.locate(problem.clone()));
        if let Some(doubt) = doubt.as_deref().or(response.doubt.filter(|_| denies_write)) {
            return Err(self.error(FaultKind::Unknown, &format!("{doubt}; {}", self.describe(response))));
        }
        Ok(verdict)
    }

    /// The error of a response that does not count as applied.
    pub(super) fn judge(&self, response: &Response, by_table: Option<FaultKind>) -> Result<(), ActionError> {
        let (Some(kind), retry_after) = self.select_outcome(response, by_table)? else { return Ok(()) };
        // A hint that cannot be evaluated leaves the delay to `Retry-After` or the backoff.
        let declared = retry_after.and_then(|hint| self.filler().json(hint).ok()).and_then(|hint| {
            let hint = hint.as_str().trim_matches('"');
            let seconds = hint
                .trim()
                .parse()
                .ok()
                .and_then(|seconds: f64| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
            seconds.or_else(|| parse_duration(hint).ok())
        });
        let error = self.error(kind, &self.describe(response));
        Err(declared.or(response.retry_after).into_iter().fold(error, ActionError::retry_after))
    }

    /// The answer of a check whose `response` has passed [`judge`](Self::judge).
    pub(super) fn evaluate_found(
        &self,
        response: &Response,
        found: &Expr,
    ) -> Result<Finding<Json>, ActionError> {
        let no_answer =
            |kind, cause: String| self.error(kind, &format!("{cause}; {}", self.describe(response)));
        let refused = response.get_refused_usage();
        let is_found = self.host.model.engine.holds(found, &self.restrict_scope(refused));
        match (is_found, self.describe_missing_proof(response, found)) {
            (Ok(true), _) => self.keep(response, || response.body.to_output()).map(Finding::Found),
            (_, Some(cause)) => Err(no_answer(FaultKind::Transient, cause)),
            (Ok(false), None) => Ok(Finding::NotFound),
            (Err(problem), None) if refused.is_some() => {
                Err(no_answer(FaultKind::Transient, self.locate(problem)))
            }
            (Err(problem), None) => Err(self.error(FaultKind::Halt, &self.locate(problem))),
        }
    }

    /// What to keep of a response that was applied, by default `get_default`. Nothing that goes wrong here undoes that.
    pub(super) fn keep(
        &self,
        response: &Response,
        get_default: impl FnOnce() -> Value,
    ) -> Result<Json, ActionError> {
        let flawed = |output: Option<&Json>, flaw: String| match output {
            _ if !self.is_write() => self.error(FaultKind::Transient, &flaw),
            Some(output) => ActionError::applied_but(output, self.get_secrets().mask_error(&flaw)),
            None => ActionError::applied_without_output(self.get_secrets().mask_error(&flaw)),
        };
        let output = match &self.model.output {
            Some(output) => self.filler().json(output).map_err(|problem| self.locate(problem)),
            None => to_json(&get_default()).map_err(|error| expr::describe(&error)),
        };
        let output = output.map_err(|cause| {
            let flaw = format!("{cause}; {}", self.describe(response));
            // A lost output opens no case if no step reads it, but `expect` is a condition that must be shown to hold.
            flawed(self.model.expect.as_ref().map(|_| Json::null()).as_ref(), flaw)
        })?;
        let unmet = self.model.expect.as_ref().and_then(|expect| {
            match self.host.model.engine.holds(expect, &self.scope_with("output", create_view(&output))) {
                Ok(true) => None,
                Ok(false) => Some(format!("its output is not as expected: `{}` is false", expect.source)),
                Err(problem) => Some(self.locate(problem)),
            }
        });
        let output = self.get_secrets().encode(output);
        unmet.map_or_else(|| Ok(()), |flaw| Err(flawed(Some(&output), flaw)))?;
        Ok(output)
    }

    /// Secrets go before the text is cut, so that no half of one is left.
    fn describe(&self, response: &Response) -> String {
        let stderr =
            response.get_field("stderr").and_then(Value::as_str).filter(|text| !text.trim().is_empty());
        let body = || to_text(&response.body.to_value()).unwrap_or_default();
        let said = self.get_secrets().mask_error(stderr.map_or_else(body, str::to_owned).trim());
        // A program says last what matters most.
        let said = if stderr.is_some() {
            &said[said.ceil_char_boundary(said.len().saturating_sub(300))..]
        } else {
            &said
        };
        if said.is_empty() {
            response.summary.clone()
        } else {
            format!("{}: {}", response.summary, Brief(said))
        }
    }
}
