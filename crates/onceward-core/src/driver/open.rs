//! Open tasks, which have no flow: their host, or a model, proposes calls one at a time.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Driver, Pace, Refusal};
use crate::ladder::Role;
use crate::task::{Course, Phase, StepId};
use crate::{
    Ask, Brief, CallRef, CaseId, CaseKind, Ending, Event, Fault, FaultKind, Guard, Json, Outcome, StepPath,
    Timestamp, Yield,
};

/// Where a proposed call stands. It displays as a short text that a model can act on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallResult {
    /// It was applied, with this output.
    Done(Json),
    /// It had no effect, for this reason.
    Failed(String),
    /// It was not made and never will be, because the outcome of this other call of its action was unknown.
    Held(String),
    /// It may or may not have taken effect. Ask again under the same id to learn which.
    Unknown(Option<CaseId>),
    /// It has not ended, and needs a person, or the host's brakes off. Ask again under the same id.
    Waiting {
        /// The case that it waits on, if any.
        case: Option<CaseId>,
        /// Why.
        reason: String,
    },
    /// It has been begun, and its report has not come. Ask again under the same id.
    Running,
    /// Its next attempt is to be begun, under the same id.
    Again,
    /// It is guarded, and gives way to another call.
    Yields {
        /// The other.
        to: CallRef,
        /// What it has to do with this one.
        why: Yield,
    },
    /// Its attempt is on stable storage, and the host is to carry it out and report. No other caller is told so.
    Begun {
        /// The idempotency key.
        key: Uuid,
        /// The attempt's number.
        attempt: u32,
        /// The arguments, as a person may have edited them.
        args: Json,
        /// With no report by then, the outcome is unknown.
        deadline: Timestamp,
    },
}

impl fmt::Display for CallResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done(output) => output.fmt(f),
            Self::Failed(error) => write!(f, "Failed, with no effect: {error}"),
            Self::Held(other) => {
                write!(f, "Not run: the earlier call {other} may already have taken effect. Do not try again or work around it; tell the user that it is being looked into.")
            }
            Self::Unknown(_) => f.write_str("Outcome unknown: this may or may not have taken effect. Do not repeat it; tell the user that it is being looked into."),
            Self::Waiting { reason, .. } => write!(f, "Not finished: {reason}. Do not call it anew; tell the user that it is waiting."),
            Self::Running | Self::Again => f.write_str("Not finished: it is under way. Do not call it anew."),
Self::Yields { to, why } => write!(f, "Not run: {}.", why.describe(to)),
Self::Begun { key, .. } => write!(f, "Begun under key {key}."),
        }
    }
}

impl Driver {
    pub(super) fn propose(&mut self, call: &str, ask: Ask) -> Result<(), Refusal> {
        let action =
            ask.intent.terms().filter(|_| self.task.start.open).ok_or(Refusal::NotOpen)?.action.clone();
        let external = ask.handling.external;
        if let Some(&id) = self.task.calls.get(call) {
            let logged = &self.task.steps[id];
            if !logged.is_asked_again(&ask.intent) || logged.ask.handling.external != external {
                return Err(Refusal::OtherCall(call.into()));
            }
            self.refresh_terms(id, ask.intent.terms());
        } else if self.task.course == Course::Forward {
            let path = StepPath::default().child(&format!("{action}#{call}"));
            self.record_at(Some(path), Event::StepReached { ask: Box::new(ask), tentative: false });
        } else {
            return Err(Refusal::Ended);
        }
        if let Some(&id) = self.task.calls.get(call).filter(|_| external) {
            self.beginning.insert(id, false);
            self.dirty.insert(id);
        }
        Ok(())
    }

    /// The step of the call with this id.
    fn call(&self, call: &str) -> Result<StepId, Refusal> {
        self.task.calls.get(call).copied().ok_or_else(|| Refusal::NoSuchCall(call.into()))
    }

    pub(super) fn guard(&mut self, call: &str, guard: Guard) -> Result<(), Refusal> {
        let id = self.call(call)?;
        if let Some(args) = self.task.steps[id].get_args_to_match(&guard) {
            self.record(id, Event::ArgumentsDigested { digest: args.digest(self.digest_key) });
        }
        if self.task.steps[id].guard.is_none() {
            self.record(id, Event::CallGuarded(Box::new(guard)));
        }
        Ok(())
    }

    pub(super) fn attend(
        &mut self,
        call: &str,
        (carrier, settings): (Option<Json>, String),
        heard: Option<bool>,
    ) -> Result<(), Refusal> {
        let id = self.call(call)?;
        if !self.task.steps[id].ask.handling.external {
            return Err(Refusal::OtherCall(call.into()));
        }
        if !self.may_carry(id, settings, heard == Some(true)) {
            let has_ended = self.task.steps[id].is_finished();
            return if has_ended { Ok(()) } else { Err(Refusal::OtherSettings(call.into())) };
        }
        self.beginning.entry(id).or_insert(false);
        // The first who waits is the one who is told to carry it out.
        if let Some(carrier) = carrier {
            self.carriers.entry(id).or_insert(carrier);
        }
        self.dirty.insert(id);
        heard.into_iter().for_each(|heard| self.set_heard(id, heard));
        Ok(())
    }

    /// A model cannot pass off a new decision as a retry. The hold is final: were the call made once the
    /// doubt is settled as applied, that would be the very repeat that it prevents.
    pub(super) fn holds_behind_doubt(&mut self, id: StepId) -> bool {
        let (steps, index) = (&self.task.steps, &self.task.index);
        if !self.task.start.open || steps[id].in_doubt() || steps[id].guard.is_some() {
            return false;
        }
        let is_same = |&&other: &&StepId| {
            other != id && steps[other].is_flow_write() && steps[other].path.name() == steps[id].path.name()
        };
        let other = index.in_doubt.iter().chain(index.in_flight.iter()).find(is_same);
        let behind = other.map(|&other| steps[other].path.clone());
        behind.map(|behind| self.record(id, Event::CallHeld { behind })).is_some()
    }

    /// The host's own attempt has until its deadline, whatever becomes of this process.
    pub(super) fn await_report(&mut self, id: StepId) {
        let deadline = self.task.steps[id].attempts.last().map_or(self.now, |last| last.ended);
        if self.is_due(id, deadline) {
            self.give_up_on_report(id, "the host reported nothing by the deadline");
        }
    }

    /// Stops waiting for the attempts whose own process, by the note that it left, `is_gone`.
    pub fn give_up_on_orphans(&mut self, now: Timestamp, is_gone: impl Fn(&Json) -> bool) {
        self.set_time(now);
        for id in if self.pace == Pace::Driving { self.task.orphans(is_gone) } else { Vec::new() } {
            self.give_up_on_report(id, "its process died during the attempt");
        }
    }

    /// What that process started may still be running, so the attempt lasts until its deadline.
    fn give_up_on_report(&mut self, id: StepId, why: &str) {
        let attempts = &self.task.steps[id].attempts;
        let attempt = u32::try_from(attempts.len()).unwrap_or(u32::MAX);
        let ended = attempts.last().map_or(self.now, |last| last.ended);
        self.record(id, Event::OutcomeUnknown { attempt, fault: Fault::new(FaultKind::Unknown, why), ended });
        self.set_heard(id, false);
    }

    pub(super) fn take_report(&mut self, call: &str, attempt: u32, outcome: Outcome) -> Result<(), Refusal> {
        let id = self.task.calls.get(call).copied().filter(|&id| self.task.steps[id].ask.handling.external);
        let id = id.ok_or_else(|| Refusal::NotBegun(call.into()))?;
        let step = &self.task.steps[id];
        if step.phase == Phase::InFlight && step.attempts.len() == attempt as usize {
            self.end_attempt(id, attempt, outcome);
        } else if !self.late_result(id, attempt, outcome) {
            return Err(Refusal::NotBegun(call.into()));
        }
        Ok(())
    }

    pub(super) fn close(&mut self, output: Json) -> Result<(), Refusal> {
        let task = &self.task;
        let busy = task
            .index
            .in_flight
            .iter()
            .chain(task.index.in_doubt.iter())
            .find(|&&id| task.steps[id].role() == Role::Step);
        match busy {
            _ if !task.start.open => Err(Refusal::NotOpen),
            _ if task.course != Course::Forward || task.stopped.is_some() => Err(Refusal::Ended),
            Some(&id) => Err(Refusal::Unsettled(task.steps[id].path.clone())),
            None => {
                self.record_at(
                    None,
                    Event::TaskEnded {
                        ending: Ending::Completed,
                        output: crate::json::unless_null(Some(output)),
                    },
                );
                Ok(())
            }
        }
    }

    /// Where a proposed call stands, unless it is worth waiting for. `begins` says that the caller would carry it out.
    pub fn call_result(&mut self, call: &str, begins: bool) -> Option<Result<CallResult, Refusal>> {
        self.call(call).map(|id| self.step_result(id, begins)).transpose()
    }

    fn step_result(&mut self, id: StepId, begins: bool) -> Option<CallResult> {
        let (task, step) = (&self.task, &self.task.steps[id]);
        let waiting = |case, reason: &str| CallResult::Waiting { case, reason: Brief(reason).to_string() };
        let case = step.case.and_then(|case| task.cases.get(&case)).map(|open| &open.case);
        let result = match (step.phase, case, step.attempts.last().zip(step.args.clone())) {
            (Phase::InFlight, _, Some((last, args))) if begins && self.beginning.get(&id) == Some(&true) => {
                CallResult::Begun {
                    key: last.key,
                    attempt: u32::try_from(step.attempts.len()).ok()?,
                    args,
                    deadline: last.ended,
                }
            }
            (Phase::InFlight, ..) if step.ask.handling.external => CallResult::Running,
            (Phase::Done, ..) if step.undone => CallResult::Failed("it was undone".into()),
            (Phase::Done, ..) => CallResult::Done(step.output.clone().unwrap_or_else(Json::null)),
            _ if let Some((to, why)) = step.yielded.as_deref() => {
                CallResult::Yields { to: to.clone(), why: *why }
            }
            _ if begins && let Some(to) = self.busy.get(&id) => {
                CallResult::Yields { to: to.clone(), why: Yield::Busy }
            }
            (Phase::Dropped, ..) => CallResult::Held(step.error().unwrap_or_default().into()),
            (Phase::Failed | Phase::Skipped, ..) => {
                CallResult::Failed(step.error().unwrap_or_default().into())
            }
            (_, Some(case), _) if case.kind == CaseKind::UnknownOutcome => CallResult::Unknown(Some(case.id)),
            (_, Some(case), _) => waiting(
                Some(case.id),
                &format!("a person has been asked ({})", step.error().unwrap_or(&case.reason)),
            ),
            (Phase::Checking(at), ..) if at > self.now.plus(super::wait::PATIENCE_MS / 6) => {
                CallResult::Unknown(None)
            }
            _ if self.errands.contains_key(&Some(id)) => return None,
            _ if task.hold(id).is_some() && step.in_doubt() => CallResult::Unknown(None),
            _ if matches!(task.course, Course::Ended(_)) => CallResult::Failed("the task has ended".into()),
            _ if task.hold(id).is_some() => waiting(
                task.stop_case,
                task.stopped.as_deref().or(task.reason.as_deref()).unwrap_or_default(),
            ),
            _ if self.is_braked(id) || self.pace != Pace::Driving => {
                waiting(None, "the host has stopped this action for now")
            }
            (Phase::Ready(_), ..) if step.ask.handling.external && !begins => CallResult::Again,
            _ => return None,
        };
        if begins {
            self.beginning.remove(&id);
            self.carriers.remove(&id);
            self.busy.remove(&id);
        }
        Some(result)
    }
}
