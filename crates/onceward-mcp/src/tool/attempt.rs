//! Sending one attempt to the server, and reporting how it ended.

use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use onceward::{ActionError, CallRef, CallResult, Error, FaultKind, Json, Timestamp};
use onceward_flow::McpServer;
use uuid::Uuid;

use super::Tool;
use super::course::Course;
use super::rounds::{can_continue, is_continuation};
use crate::server::tool_reply;
use crate::wire::{Caller, Fault, Object, Reply};

/// Under this key of `_meta`, a server that can use the idempotency key finds it.
const KEY: &str = "dev.onceward/idempotencyKey";
/// For how long after giving up a reply is still listened for.
const LATE: Duration = Duration::from_secs(600);

pub(super) struct Attempt {
    tool: Tool,
    of: CallRef,
    number: u32,
    key: Uuid,
    args: Json,
    /// When it began, and how long it may last from then. A step of the wall clock changes neither.
    started: Instant,
    timeout: Duration,
    /// Whether an earlier round of it has reached the tool.
    is_continued: bool,
}

/// How a round of an attempt has ended.
pub(super) enum RoundEnd {
    Reported(CallResult),
    /// The attempt is still in flight, and waits for the client's answer to this result.
    InputRequired(Box<Attempt>, Object),
}

fn as_input_required(reply: &Result<Reply, Fault>) -> Option<&Object> {
    reply.as_ref().ok()?.as_ref().ok().filter(|result| result.is("resultType", "input_required"))
}

impl Attempt {
    /// The server, and the entry's action unless the tool has changed since the entry was written.
    fn get_target(&self) -> (&McpServer, Option<&str>) {
        let Tool { server, entry, has_changed, .. } = &self.tool;
        (&server.settings, (!has_changed).then_some(entry.action.as_str()))
    }

    /// Whether the tool is a read, or its entry's `outcomes` declare `reply` transient.
    fn has_no_effect(&self, reply: &Result<Reply, Fault>) -> bool {
        let (file, call) = (&self.tool.gateway.0.file, (&*self.key.to_string(), &self.args));
        !self.tool.is_write()
            || file.has_outcome(self.get_target(), call, &tool_reply(reply), FaultKind::Transient)
    }

    fn outcome(&self, reply: &Result<Reply, Fault>) -> Result<Json, ActionError> {
        match reply {
            _ if as_input_required(reply).is_some() && self.has_no_effect(reply) => {
                Err(ActionError::transient("the server asks for input").retry_after(Duration::ZERO))
            }
            // That this round was not sent says nothing about the earlier ones.
            Err((_, why)) if self.is_continued => {
                Err(ActionError::unknown(format!("the tool asked for input, and then {why}")))
            }
            // The model is told at once, and may simply read again.
            Err((FaultKind::Unknown, why)) if !self.tool.is_write() => Err(ActionError::rejected(why)),
            _ => self.tool.gateway.0.file.judge(
                self.get_target(),
                &self.key.to_string(),
                &self.args,
                &tool_reply(reply),
            ),
        }
    }

    async fn report(&self, reply: &Result<Reply, Fault>) -> Result<CallResult, Error> {
        let outcome = &self.outcome(reply);
        let finish = |task: onceward::Task| async move {
            task.finish(&self.of.call, self.number, outcome.as_ref().map_err(Clone::clone)).await
        };
        let result = self.tool.gateway.with(&self.of.task, finish).await;
        self.tool.gateway.0.attempt_ended.notify_waiters();
        result
    }
}

impl Course {
    pub(super) async fn attempt(
        &mut self,
        key: Uuid,
        number: u32,
        args: Json,
        deadline: Timestamp,
    ) -> Result<RoundEnd, Error> {
        let (tool, of) = (self.tool.clone(), self.subject.clone());
        let (started, timeout) =
            (Instant::now(), Duration::from_millis(deadline.ms_since(SystemTime::now().into())));
        self.send_round(Attempt { tool, of, number, key, args, started, timeout, is_continued: false }).await
    }

    /// Sends the request as the next round of `attempt`, if that is in flight and the request answers `result`.
    /// Otherwise the outcome of `attempt` is unknown, and this returns `None`.
    pub(super) async fn continue_attempt(
        &mut self,
        attempt: Attempt,
        result: &Object,
    ) -> Result<Option<RoundEnd>, Error> {
        let attempt = Attempt { is_continued: true, ..attempt };
        if self.look_at(&attempt.of).await? != CallResult::Running {
            return Ok(None);
        }
        if !is_continuation(&self.params, result) {
            let unanswered =
                Err((FaultKind::Unknown, "its client sent the call again without the answer".into()));
            return attempt.report(&unanswered).await.map(|_| None);
        }
        self.subject = attempt.of.clone();
        self.send_round(attempt).await.map(Some)
    }

    async fn send_round(&mut self, attempt: Attempt) -> Result<RoundEnd, Error> {
        let left = attempt.timeout.saturating_sub(attempt.started.elapsed());
        if left.is_zero() || self.caller.cancelled.is_cancelled() {
            let not_sent = Err((FaultKind::Rejected, "it was given up before it could be sent".into()));
            return attempt.report(&not_sent).await.map(RoundEnd::Reported);
        }
        let mut params = self
            .params
            .clone()
            .with("name", self.tool.definition.raw("name"))
            .with("arguments", &attempt.args);
        params.take("task");
        params.edit("_meta", |own| own.set(KEY, attempt.key));
        let caller = Caller { cancelled: self.caller.cancelled.child_token(), ..self.caller.clone() };
        let (Tool { server, definition, .. }, cancelled) = (self.tool.clone(), caller.cancelled.clone());
        let mut request =
            Box::pin(async move { server.request("tools/call", params, &caller, Some(&definition)).await });
        let (mut minds_client, mut time_is_up) = (self.tool.is_write(), pin!(tokio::time::sleep(left)));
        self.was_sent = true;
        let why = loop {
            tokio::select! {
                biased;
                // The result is kept for the client's return. If that cannot be noted, the report will fail too.
                () = self.caller.left(), if minds_client => drop(self.go_on(Some(false)).await),
                reply = &mut request => {
                    self.reply = reply.clone().ok();
                    return match as_input_required(&reply).filter(|_| !attempt.has_no_effect(&reply)) {
                        Some(result) if self.caller.is_there() && can_continue(result, &self.caller.capabilities) => {
                            Ok(RoundEnd::InputRequired(Box::new(attempt), result.clone()))
                        }
                        unanswerable => {
                            self.reply.take_if(|_| unanswerable.is_some());
                            attempt.report(&reply).await.map(RoundEnd::Reported)
                        }
                    };
                }
                () = cancelled.cancelled() => break "its client cancelled it",
                () = &mut time_is_up => break "it timed out",
            }
            minds_client = false;
        };
        cancelled.cancel();
        self.reply = None;
        let (late, given_up) =
            (tokio::spawn(tokio::time::timeout(LATE, request)), Err((FaultKind::Unknown, why.into())));
        let result = attempt.report(&given_up).await;
        tokio::spawn(async move {
            // An error that follows a cancellation says nothing of what was done before it.
            if let Ok(Ok(reply @ Ok(Ok(_)))) = late.await
                && attempt.outcome(&reply).is_ok()
            {
                let _ = attempt.report(&reply).await;
            }
        });
        result.map(RoundEnd::Reported)
    }
}
