//! Calls whose client has been asked for input, and is expected to send the call again with it.

use std::sync::Mutex;

use onceward::{CallRef, CaseId, Json};

use super::Tool;
use super::attempt::Attempt;
use crate::lock;
use crate::wire::Object;

/// A client need not come back. Beyond this count the oldest is dropped, and its attempt ends at its deadline.
const MAX_PENDING_ROUNDS: usize = crate::gateway::MAX_REQUESTS;

/// What the next round of a call continues.
pub(super) enum Continuation {
    /// The gateway has asked for this case's approval, under this key.
    Approval(String, CaseId),
    /// The server has asked and its attempt had no effect, so the next round is a new attempt.
    NextAttempt,
    /// The server has asked in the middle of a write. That attempt stays in flight, and only the answer to this
    /// result continues it: any other sending of the call could repeat what the tool has done so far.
    SameAttempt(Box<Attempt>, Object),
}

struct PendingRound {
    /// The tool's scope, and the account.
    tool: (String, String),
    args: Json,
    subject: CallRef,
    continuation: Continuation,
}

#[derive(Default)]
pub(crate) struct PendingRounds(Mutex<Vec<PendingRound>>);

impl PendingRounds {
    pub(super) fn insert(&self, tool: &Tool, args: &Json, subject: CallRef, continuation: Continuation) {
        let mut rounds = lock(&self.0);
        if rounds.len() >= MAX_PENDING_ROUNDS {
            rounds.remove(0);
        }
        let tool = (tool.scope(), tool.account.id.clone());
        rounds.push(PendingRound { tool, args: args.clone(), subject, continuation });
    }

    /// Removes the latest call of `tool` with exactly these `args`.
    pub(super) fn remove(&self, tool: &Tool, args: &Json) -> Option<(CallRef, Continuation)> {
        let mut rounds = lock(&self.0);
        let is_same = |round: &PendingRound| {
            round.tool.1 == tool.account.id && round.tool.0 == tool.scope() && round.args == *args
        };
        let index = rounds.iter().rposition(is_same)?;
        let round = rounds.remove(index);
        Some((round.subject, round.continuation))
    }
}

/// Whether a client with these `capabilities` can continue from the `input_required` `result`.
pub(super) fn can_continue(result: &Object, capabilities: &Object) -> bool {
    let requests = result.object("inputRequests");
    let is_supported = |key: &String| {
        let method = requests.object(key).text("method").unwrap_or_default();
        method.split('/').next().is_some_and(|capability| capabilities.has(capability))
    };
    (result.has("requestState") || !requests.0.is_empty()) && requests.0.keys().all(is_supported)
}

/// Whether `params` have the state of the `input_required` `result`, and an answer to each of its requests.
pub(super) fn is_continuation(params: &Object, result: &Object) -> bool {
    let answers = params.object("inputResponses");
    params.raw("requestState") == result.raw("requestState")
        && result.object("inputRequests").0.keys().all(|key| answers.has(key))
}
