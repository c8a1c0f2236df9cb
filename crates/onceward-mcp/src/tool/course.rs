//! Taking a call from its proposal to what the model is told.

use std::time::Duration;

use futures_util::future::BoxFuture;
use onceward::{CallRef, CallResult, Error, Json, Refusal, Yield};
use uuid::Uuid;

use super::attempt::RoundEnd;
use super::rounds::Continuation;
use super::{Tool, words};
use crate::lock;
use crate::wire::{Caller, Object, Reply};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Course {
    pub tool: Tool,
    pub params: Object,
    pub caller: Caller,
    /// The call that answers for the client's: its own, or an identical one.
    pub subject: CallRef,
    /// What the server last said to an attempt that was made here.
    pub reply: Option<Reply>,
    /// Whether an attempt has left from here.
    pub was_sent: bool,
    /// Why the subject is an earlier request's call, if it is.
    gave_way: Option<Yield>,
    /// Whether its client is known to have left.
    is_alone: bool,
    pause: Duration,
}

/// Where a call has come to rest.
enum Rest {
    Result(CallResult),
    /// With what the next round continues. If the call has no attempts left, that is a new call.
    InputRequired(Object, Option<Continuation>),
    Cancelled,
}

impl Course {
    fn new(tool: Tool, params: Object, caller: Caller, subject: CallRef) -> Self {
        let is_alone = caller.asides.is_none();
        Self {
            tool,
            params,
            caller,
            subject,
            reply: None,
            was_sent: false,
            gave_way: None,
            is_alone,
            pause: FIRST_PAUSE,
        }
    }

    pub async fn for_client(tool: Tool, params: Object, args: Json, caller: Caller) -> Reply {
        let mut course = match tool.gateway.task().await {
            Ok(task) => Self::new(
                tool,
                params,
                caller,
                CallRef { task, call: Uuid::new_v4().simple().to_string()[..12].into() },
            ),
            Err(failure) => return Ok(words::store_failure(&failure, false)),
        };
        match course.serve(&args).await {
            Ok(reply) => reply,
            Err(failure) => Ok(words::store_failure(&failure, course.was_sent)),
        }
    }

    async fn serve(&mut self, args: &Json) -> Result<Reply, Error> {
        // A round that brings the input which was asked for is the same call, and no repeat of it.
        let is_round = self.params.has("inputResponses") || self.params.has("requestState");
        let earlier = self.tool.gateway.0.unanswered.remove(&self.tool, args);
        let may_ask = !(is_round && matches!(earlier, Some((_, Continuation::Approval(..)))));
        let continued = match earlier {
            Some((_, Continuation::SameAttempt(attempt, result))) => {
                self.continue_attempt(*attempt, &result).await?
            }
            Some((subject, continuation)) if is_round => {
                self.subject = subject;
                if let Continuation::Approval(key, case) = continuation {
                    self.take_approval(key, case).await?;
                }
                Some(RoundEnd::Reported(self.go_on(Some(true)).await?))
            }
            _ => None,
        };
        let first = match continued {
            Some(end) => end,
            None => RoundEnd::Reported(self.propose(args).await?),
        };
        let rest = match self.resolve_round(first) {
            Rest::Result(result) => self.advance(result).await?,
            rest => rest,
        };
        let (result, continuation) = match rest {
            Rest::Cancelled => return Ok(Ok(words::refusal("Not run: it was cancelled."))),
            Rest::InputRequired(result, Some(continuation)) => (result, continuation),
            Rest::InputRequired(result, None) => return Ok(Ok(result)),
            Rest::Result(CallResult::Waiting { case: Some(case), .. })
                if may_ask && let Some((key, result)) = self.ask_for_approval(case).await? =>
            {
                (result, Continuation::Approval(key, case))
            }
            Rest::Result(result) => return self.tell(result).await,
        };
        self.tool.gateway.0.unanswered.insert(&self.tool, args, self.subject.clone(), continuation);
        Ok(Ok(result))
    }

    fn resolve_round(&self, end: RoundEnd) -> Rest {
        match (end, &self.reply) {
            (RoundEnd::InputRequired(attempt, result), _) => {
                Rest::InputRequired(result.clone(), Some(Continuation::SameAttempt(attempt, result)))
            }
            (RoundEnd::Reported(result), Some(Ok(reply))) if reply.is("resultType", "input_required") => {
                let continuation = (result == CallResult::Again).then_some(Continuation::NextAttempt);
                Rest::InputRequired(reply.clone(), continuation)
            }
            (RoundEnd::Reported(result), _) => Rest::Result(result),
        }
    }

    async fn propose(&mut self, args: &Json) -> Result<CallResult, Error> {
        let (gateway, flow) = (self.tool.gateway.clone(), self.tool.flow());
        loop {
            let (tool, flow, call) = (&self.tool, &flow, &self.subject.call);
            let begin = |task: onceward::Task| async move {
                task.begin_guarded(flow, call, &tool.entry.action, args, tool.guard()).await
            };
            match gateway.with(&self.subject.task, begin).await {
                Err(Error::Refused(Refusal::Ended)) if gateway.outlive(&self.subject.task).await? => {
                    self.subject.task = gateway.task().await?
                }
                result => return result,
            }
        }
    }

    pub(super) async fn go_on(&self, heard: Option<bool>) -> Result<CallResult, Error> {
        let (CallRef { task, call }, settings) = (&self.subject, &self.tool.account.settings);
        self.tool.gateway.with(task, |task| async move { task.go_on(call, settings, heard).await }).await
    }

    /// Goes on with another request's call, and says whether this one's client waits for it, or has just left.
    async fn listen(&mut self) -> Result<CallResult, Error> {
        let is_there = self.caller.is_there();
        let was_alone = std::mem::replace(&mut self.is_alone, !is_there);
        self.go_on((is_there || !was_alone).then_some(is_there)).await
    }

    pub(super) async fn look_at(&self, CallRef { task, call }: &CallRef) -> Result<CallResult, Error> {
        self.tool.gateway.with(task, |task| async move { task.call_result(call).await }).await
    }

    async fn wait(&mut self) {
        let pause = std::mem::replace(&mut self.pause, FIRST_PAUSE);
        self.pause = (pause * 2).min(LONGEST_PAUSE);
        let _ = tokio::time::timeout(pause, self.tool.gateway.0.attempt_ended.notified()).await;
    }

    /// Carries the subject's attempts out, and waits for other calls, for as long as that needs nobody.
    async fn advance(&mut self, mut result: CallResult) -> Result<Rest, Error> {
        loop {
            result = match result {
                CallResult::Begun { key, attempt, args, deadline } => {
                    let end = self.attempt(key, attempt, args, deadline).await?;
                    match self.resolve_round(end) {
                        Rest::Result(result) => result,
                        rest => return Ok(rest),
                    }
                }
                CallResult::Yields { to, why: why @ (Yield::Repeat | Yield::Unheard) } => {
                    (self.subject, self.gave_way) = (to, Some(why));
                    self.listen().await?
                }
                CallResult::Again | CallResult::Running | CallResult::Yields { why: Yield::Busy, .. }
                    if self.caller.cancelled.is_cancelled() =>
                {
                    return Ok(Rest::Cancelled);
                }
                CallResult::Again => self.go_on(None).await?,
                CallResult::Running => {
                    // It is under way for an earlier request, whose client may leave only now.
                    self.gave_way.get_or_insert(Yield::Repeat);
                    self.wait().await;
                    self.listen().await?
                }
                CallResult::Yields { to, why: Yield::Busy } => {
                    // Asking is also how the other's task learns that its process has died.
                    if self.look_at(&to).await? == CallResult::Running {
                        self.wait().await;
                    }
                    self.go_on(None).await?
                }
                rest => return Ok(Rest::Result(rest)),
            }
        }
    }

    async fn tell(&mut self, result: CallResult) -> Result<Reply, Error> {
        let reply = self.reply.take();
        Ok(match result {
            CallResult::Done(output) => {
                let is_own_result = !self.tool.entry.maps_output && words::as_result(&output).is_some();
                let output = self.tool.server.settings.decode_output(&output, is_own_result);
                match reply.filter(|_| !self.tool.entry.maps_output) {
                    // An error is the output only where `outcomes` counts it as applied; otherwise a check has settled it.
                    Some(Ok(own)) if own.get("isError") != Some(true) || own.json() == output => Ok(own),
                    own => Ok(words::output(&self.tool, &output, self.gave_way.filter(|_| own.is_none()))),
                }
            }
            CallResult::Failed(why) => match reply {
                Some(Ok(own)) => Ok(own.with("isError", true)),
                own => own.unwrap_or_else(|| Ok(words::refusal(CallResult::Failed(why).to_string()))),
            },
            CallResult::Yields { to, .. } => {
                let text = words::held(&to, &self.look_at(&to).await?);
                self.follow(to).await?;
                Ok(words::refusal(text))
            }
            open => {
                self.follow(self.subject.clone()).await?;
                words::unfinished(&open, reply)
            }
        })
    }

    /// Stays with a call that its client has left, so that it runs as soon as a person lets it.
    fn follow(&self, subject: CallRef) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let mut course = Self::new(self.tool.clone(), Object::default(), Caller::default(), subject);
            let mut result = match course.go_on(Some(false)).await {
                // It must not leave with these credentials.
                Err(Error::Refused(Refusal::OtherSettings(_))) => return Ok(()),
                result => result?,
            };
            let is_new = lock(&self.tool.gateway.0.followed).insert(course.subject.clone());
            tokio::spawn(async move {
                while let Ok(Rest::Result(CallResult::Waiting { .. } | CallResult::Unknown(_))) =
                    course.advance(result).await
                    && is_new
                {
                    tokio::time::sleep(LONGEST_PAUSE / 2).await;
                    let Ok(next) = course.go_on(None).await else { break };
                    result = next;
                }
                lock(&course.tool.gateway.0.followed)
                    .retain(|followed| !is_new || *followed != course.subject);
            });
            Ok(())
        })
    }
}
