//! What operators and hosts tell a task (rules 10, 14 and 15). A refused command changes nothing.

use super::Driver;
use crate::json::unless_null;
use crate::task::{Course, Fate};
use crate::{
    Ask, Autonomy, CaseId, CaseKind, Cause, Decision, Event, Grant, HostContext, Json, Outcome, Planned, Seq,
    StepPath, TaskId, Timestamp, Verdict, Wish,
};

/// Something that a task is told from outside its flow.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Command {
    /// Answer a case.
    Decide(CaseId, Verdict),
    /// Reopen a failed task that undid nothing, at its failed step.
    Retry {
        /// Who says so.
        by: String,
    },
    /// Start no more attempts until a person decides.
    Stop {
        /// Who says so.
        by: String,
        /// The `seq` of the report that they saw.
        at: Option<Seq>,
    },
    /// Roll back.
    Cancel {
        /// Who says so.
        by: String,
        /// The `seq` of the report that they saw. If the task has written since, it only stops.
        at: Option<Seq>,
    },
    /// Deliver the signal of this name, with this data.
    Signal(String, Json),
    /// Give permission.
    Grant(Grant),
    /// Take back all grants and approvals for an action.
    Revoke {
        /// The action.
        action: String,
        /// Who says so.
        by: String,
    },
    /// Do no more unasked than this level allows.
    Narrow(Autonomy),
    /// Take these values of the host's context. Keys that are not named keep their values.
    Context(HostContext),
    /// Take the result of an attempt that had been given up.
    LateResult {
        /// The step.
        step: StepPath,
        /// The attempt's number.
        attempt: u32,
        /// How it really ended.
        outcome: Outcome,
    },
    /// In an open task: make this call under this id, unless that is known already.
    Propose(String, Box<Ask>),
    /// In an open task: the call with this id, which was just proposed, minds other tasks' calls.
    Guard(String, crate::Guard),
    /// In an open task: the host would carry out the next attempt of a call.
    Attend {
        /// The call's id.
        call: String,
        /// The [settings](crate::Guard::settings) that it would leave with.
        settings: String,
        /// What names the process that would carry it out.
        carrier: Option<Json>,
        /// Whether the call's end will reach whoever wanted it, unless that is as before.
        heard: Option<bool>,
    },
    /// In an open task: this attempt of the call with this id, which the host carried out, ended so.
    Report(String, u32, Outcome),
    /// Complete an open task with this output.
    Complete(Json),
    /// Do as the task's parent wants.
    Obey(Wish),
    /// Stop, for this reason that is no person's.
    Halt(String),
    /// Run this definition, with this plan, from here on.
    Migrate {
        /// The definition.
        definition: Json,
        /// Its plan.
        plan: Vec<Planned>,
        /// Who says so.
        by: String,
        /// The task's last event when the definition was held against its log.
        at: Seq,
    },
    /// Treat the fields of these names as secret from here on.
    DeclareSecrets(Vec<String>),
}

/// Why a command was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Refusal {
    /// The task has ended.
    #[error("the task has ended")]
    Ended,
    /// The task never had this case.
    #[error("there is no case {0}")]
    NoSuchCase(CaseId),
    /// The case was answered or withdrawn.
    #[error("case {0} is closed: it {1}")]
    CaseClosed(CaseId, String),
    /// The case does not offer this decision.
    #[error("`{decision}` is not on offer for this {kind} case; choose one of {offered}")]
    NotOffered {
        /// What was answered.
        decision: Decision,
        /// The case's kind.
        kind: CaseKind,
        /// What it offers.
        offered: String,
    },
    /// The step's output is read later, and none was given.
    #[error("`applied` needs the output of {0}, because a later step or an undo reads it")]
    OutputNeeded(StepPath),
    /// An output or arguments came with a decision that takes none.
    #[error("{0}")]
    Misplaced(String),
    /// Arguments were edited while an attempt is in doubt.
    #[error("the arguments of {0} cannot change while an attempt is in doubt")]
    Frozen(StepPath),
    /// The task is not a failed one that undid nothing.
    #[error("only a task that has failed, and undid nothing, can be reopened")]
    NotReopenable,
    /// The view named lies in the future.
    #[error("the task has no event {at}; its last is {seq}")]
    NoSuchView {
        /// The view named.
        at: Seq,
        /// The task's last event.
        seq: Seq,
    },
    /// The case's deadline has passed, so it counts as denied.
    #[error("case {0} is past its deadline")]
    TooLate(CaseId),
    /// The task has a flow, which chooses its calls.
    #[error("the task is not an open one")]
    NotOpen,
    /// The id was used for a call with another action or other arguments.
    #[error("the call id {0} was used for another call")]
    OtherCall(String),
    /// The call was proposed under other [settings](crate::Guard::settings), and is in flight under them or not waited for here.
    #[error("the call {0} was proposed under other settings")]
    OtherSettings(String),
    /// No call has this id.
    #[error("there is no call {0}")]
    NoSuchCall(String),
    /// No such attempt was begun under this id.
    #[error("no such attempt was begun under the call id {0}")]
    NotBegun(String),
    /// A call is in flight or in doubt.
    #[error("the outcome of {0} is not known yet")]
    Unsettled(StepPath),
    /// The task is no longer as it was when a new definition was held against its log, or is on its way back.
    #[error("the task has moved on or is rolling back; look at it, and try again")]
    Moved,
    /// The step has no such attempt, or it is still in flight.
    #[error("{0} has no attempt {1} that has ended")]
    NoSuchAttempt(StepPath, u32),
    /// The task is a child, whose failure its parent handles.
    #[error("a child task cannot be reopened; retry its step in the parent task {0}")]
    ChildTask(TaskId),
    /// The edited arguments are `null`.
    #[error("the edited arguments are `null`; give the whole arguments, or none to use those shown")]
    NullArguments,
}

impl Verdict {
    /// Checks the edited arguments. Do so before serializing a verdict, since JSON writes `null` and none alike.
    ///
    /// # Errors
    /// If they are `null`.
    pub fn check_args(&self) -> Result<(), Refusal> {
        if self.args == Some(Json::null()) { Err(Refusal::NullArguments) } else { Ok(()) }
    }
}

impl Driver {
    /// Takes a command. Call [`advance`](Self::advance) next.
    ///
    /// # Errors
    /// If it does not fit the task as it is now.
    pub fn command(&mut self, now: Timestamp, command: Command) -> Result<(), Refusal> {
        self.set_time(now);
        let task = &self.task;
        let ended = matches!(task.course, Course::Ended(_) | Course::Leaving(Cause::Abandoned));
        match command {
            Command::Decide(case, verdict) => self.decide(case, verdict)?,
            Command::Retry { by } if task.offers_reopening() => {
                self.record_at(None, Event::TaskReopened { by })
            }
            Command::Retry { .. } if let Some(parent) = &task.start.parent => {
                return Err(Refusal::ChildTask(parent.clone()));
            }
            Command::Retry { .. } => return Err(Refusal::NotReopenable),
            Command::LateResult { step, attempt, outcome } => {
                if !task.find(step.as_str()).is_some_and(|id| self.late_result(id, attempt, outcome)) {
                    return Err(Refusal::NoSuchAttempt(step, attempt));
                }
            }
            Command::Narrow(autonomy) if autonomy < task.autonomy && !ended => {
                self.record_at(None, Event::AutonomyNarrowed { autonomy });
            }
            Command::Context(values)
                if !task.is_finished() && values.iter().any(|(k, v)| task.context.get(k) != Some(v)) =>
            {
                let context = task.context.clone().into_iter().chain(values).collect();
                self.record_at(None, Event::ContextChanged { context });
            }
            Command::Halt(reason) if task.stopped.is_none() && !ended => self.stop(reason),
            Command::Narrow(_) | Command::Context(_) | Command::Halt(_) => {}
            Command::DeclareSecrets(names) => {
                let names = task.find_new_secrets(&names);
                if !names.is_empty() {
                    self.record_at(None, Event::SecretsDeclared { names });
                }
            }
            Command::Propose(call, ask) => self.propose(&call, *ask)?,
            Command::Guard(call, guard) => self.guard(&call, guard)?,
            Command::Attend { call, carrier, settings, heard } => {
                self.attend(&call, (carrier, settings), heard)?
            }
            Command::Report(call, attempt, outcome) => self.take_report(&call, attempt, outcome)?,
            Command::Complete(output) => self.close(output)?,
            Command::Obey(wish) => self.obey(wish),
            Command::Grant(grant) if !ended || task.may_reopen() => {
                self.record_at(None, Event::GrantIssued(Box::new(grant)))
            }
            Command::Revoke { action, by } if !ended || task.may_reopen() => {
                self.record_at(None, Event::GrantRevoked { action, by });
            }
            Command::Grant(_) | Command::Revoke { .. } => return Err(Refusal::Ended),
            _ if ended => return Err(Refusal::Ended),
            Command::Stop { at: Some(at), .. } | Command::Cancel { at: Some(at), .. } if at > task.seq => {
                return Err(Refusal::NoSuchView { at, seq: task.seq });
            }
            Command::Stop { .. } if task.stopped.is_some() => {}
            Command::Stop { by, .. } => self.stop(format!("{by} stopped the task")),
            Command::Cancel { by, at } => match at.and_then(|at| self.written_since(at)) {
                Some(step) => {
                    self.stop(format!("{by} cancelled the task without having seen {step}, so it only stops"))
                }
                None => self.leave_flow(Cause::Cancelled, format!("{by} cancelled the task"), None),
            },
            Command::Migrate { at, .. }
                if at != task.seq || task.called_off || task.course == Course::Unwinding =>
            {
                return Err(Refusal::Moved);
            }
            Command::Migrate { definition, plan, by, .. } => {
                self.record_at(None, Event::FlowMigrated { definition, plan, by })
            }
            Command::Signal(name, data) => self.record_at(None, Event::SignalReceived { name, data }),
        }
        Ok(())
    }

    /// A write that stands, or may, and that a report as of `at` did not show so.
    fn written_since(&self, at: Seq) -> Option<StepPath> {
        let open = |attempt: &crate::task::Attempt| matches!(attempt.fate, Fate::InFlight | Fate::InDoubt);
        let mut writes = self.task.steps.iter().filter(|step| step.is_flow_write() && !step.undone);
        let unseen = writes
            .find(|step| step.applied > Some(at) || step.attempts.iter().any(|a| a.seq > at && open(a)));
        unseen.map(|step| step.path.clone())
    }

    fn decide(&mut self, id: CaseId, mut verdict: Verdict) -> Result<(), Refusal> {
        let Some(open) = self.task.cases.get(&id) else {
            let closed = self.task.closed_cases.get(&id);
            return Err(closed.map_or(Refusal::NoSuchCase(id), |how| Refusal::CaseClosed(id, how.clone())));
        };
        verdict.check_args()?;
        let (kind, decision) = (open.case.kind, verdict.decision);
        if self.task.deadline(open).is_some_and(|deadline| self.now >= deadline) {
            return Err(Refusal::TooLate(id));
        }
        let offered = self.task.offers(open);
        if !offered.contains(&decision) {
            let offered: Vec<&str> = offered.iter().map(|decision| decision.as_str()).collect();
            return Err(Refusal::NotOffered { decision, kind, offered: offered.join(", ") });
        }
        let step = open.step.map(|id| &self.task.steps[id]);
        if verdict.output.is_some() && decision != Decision::Applied {
            return Err(Refusal::Misplaced("an output goes only with `applied`".into()));
        }
        if let Some(step) =
            step.filter(|step| step.ask.handling.needs_output && decision == Decision::Applied)
            && verdict.output.is_none()
            && step.output.is_none()
        {
            return Err(Refusal::OutputNeeded(step.path.clone()));
        }
        if let Some(args) = &verdict.args {
            let edits = matches!(
                (kind, decision),
                (CaseKind::Approval | CaseKind::Resume, Decision::Approve)
                    | (CaseKind::Failure, Decision::Retry)
            );
            let redoes_subflow = open.step.and_then(|id| self.task.undid_subflow(id)).is_some();
            match step.filter(|step| matches!(step.ask.intent, crate::Intent::Call { .. })) {
                Some(step) if step.in_doubt() && step.args.as_ref() != Some(args) => {
                    return Err(Refusal::Frozen(step.path.clone()));
                }
                Some(step) if edits && !redoes_subflow && step.applied.is_none() => {}
                _ => {
                    return Err(Refusal::Misplaced(
                        "arguments go only with `approve` of a call, or `retry` of a failed one".into(),
                    ));
                }
            }
        }
        if verdict.output == Some(Json::null()) && step.is_some_and(|step| step.output.is_some()) {
            return Err(Refusal::Misplaced(
                "the output is `null`, which cannot replace the one that the step has".into(),
            ));
        }
        verdict.output = unless_null(verdict.output);
        let path = step.map(|step| step.path.clone());
        self.record_at(path, Event::CaseDecided { case: id, verdict: Box::new(verdict) });
        Ok(())
    }
}
