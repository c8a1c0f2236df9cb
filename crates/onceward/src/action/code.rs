//! An action with its types erased.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward_core::{CheckTerms, Json, Outcome, Retry, Terms, millis};

use super::{Approval, Call};
use crate::telemetry::CallTimes;

pub(crate) type Handler = Arc<dyn Fn(Call, Json) -> BoxFuture<'static, Outcome> + Send + Sync>;
pub(crate) type Identify = Arc<dyn Fn(&Json) -> Result<String, String> + Send + Sync>;
pub(crate) type Validator = fn(&Json) -> Result<(), serde_json::Error>;

#[derive(Clone)]
pub struct Code {
    /// What is declared outright.
    pub(crate) declared: Terms,
    /// That, with what follows from the fields below. All its steps share them.
    pub(crate) terms: Arc<Terms>,
    pub(crate) approval: Option<Approval>,
    pub(crate) retry: Option<Retry>,
    pub(crate) handler: Handler,
    pub(crate) undo: Option<Arc<Code>>,
    pub(crate) check: Option<(Duration, Arc<Code>)>,
    pub(crate) watch: Option<Arc<Code>>,
    pub(crate) cleanup: Option<Handler>,
    pub(crate) identity: Option<Identify>,
    /// The most file descriptors that one invocation holds.
    pub(crate) descriptor_count: u32,
    pub(crate) has_output: bool,
    /// Whether its output's type has a value for a step that was skipped.
    pub(crate) takes_null: bool,
    /// Whether only an open task's host carries it out.
    pub(crate) is_external: bool,
    pub(crate) takes_args: Validator,
    pub(crate) takes_output: Validator,
    pub(crate) times: CallTimes,
}

impl Code {
    pub(crate) fn name(&self) -> &str {
        &self.declared.action
    }

    /// The most file descriptors that it, its undo, its check or its watch holds.
    pub(crate) fn count_descriptors(&self) -> u32 {
        let parts = self.undo.iter().chain(&self.watch).chain(self.check.iter().map(|(_, check)| check));
        parts.map(|part| part.count_descriptors()).fold(self.descriptor_count, u32::max)
    }

    pub(super) fn work_out_terms(&self) -> Terms {
        let retry = self.retry.unwrap_or_default();
        let needs_grant = match self.approval {
            Some(approval) => approval == Approval::Required,
            None => self.declared.is_write() && self.undo.is_none(),
        };
        let check = self.check.as_ref();
        Terms {
            needs_grant,
            retry,
            undo: self.undo.is_some(),
            identity: self.identity.is_some(),
            check: check.map(|(settle, check)| CheckTerms {
                settle_ms: millis(*settle),
                retry: check.retry.unwrap_or(retry),
            }),
            watch: self.watch.as_ref().map(|watch| watch.retry.unwrap_or(retry)),
            ..self.declared.clone()
        }
    }

    /// The terms of the undo, which are the action's own where it gives none.
    pub(crate) fn undo_terms(&self) -> Option<Terms> {
        let undo = self.undo.as_ref()?;
        let Terms { agent, runbook, .. } = self.declared.clone();
        let terms = Terms::clone(&undo.terms);
        let retry = undo.retry.or(self.retry).unwrap_or_default();
        Some(Terms { retry, agent: terms.agent.or(agent), runbook: terms.runbook.or(runbook), ..terms })
    }
}
