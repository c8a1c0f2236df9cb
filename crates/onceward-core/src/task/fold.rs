//! Applying one event: the task's own events and the course of its steps.

use super::{Closure, Course, FoldError, GrantState, Phase, Step, StepId, Task};
use crate::guard::{digest_as_format_1, repeat_key};
use crate::ladder::{Role, Route, Routing};
use crate::{Ask, CaseKind, Cause, Event, Fault, FaultKind, Grant, Guard, Intent, Json, Record, StepPath};

/// Steps are large, and costly to move to more room.
const FIRST_STEPS: usize = 7;

pub(super) type Folded = Result<(), &'static str>;

pub(super) fn require(holds: bool, problem: &'static str) -> Folded {
    if holds { Ok(()) } else { Err(problem) }
}

impl Task {
    /// Applies the next event of the log.
    ///
    /// # Errors
    /// If it does not follow from those before it. The task must not be used after that.
    pub fn apply(&mut self, record: &Record) -> Result<(), FoldError> {
        self.apply_event(record).map_err(|problem| FoldError { seq: record.seq, problem })
    }

    fn apply_event(&mut self, record: &Record) -> Folded {
        require(record.seq == self.seq + 1, "it is out of sequence")?;
        (self.seq, self.updated) = (record.seq, record.at);
        let id = match (&record.step, &record.event) {
            (Some(path), Event::StepReached { ask, tentative }) => Some(self.reach(path, ask, *tentative)?),
            (Some(path), _) => Some(self.find(path.as_str()).ok_or("its step was never reached")?),
            (None, _) => None,
        };
        let moved = match (&record.event, id) {
            (Event::CaseOpened(case), _) => self.open_case(case, id)?,
            (Event::CaseDecided { case, verdict }, _) => self.decide(*case, verdict)?,
            (Event::CaseWithdrawn { case, reason }, _) => {
                let closed = self.close_case(*case, format!("was withdrawn: {reason}"))?;
                closed.step.filter(|_| closed.case.subject == crate::Subject::Step)
            }
            (Event::FailureRouted(routing), _) if routing.whole_task => {
                self.route_task(routing).map(|()| None)?
            }
            (Event::FlowLeft { cause, reason }, _) => {
                self.leave_flow(*cause, reason, id);
                None
            }
            (event, Some(id)) => self.apply_to_step(id, event).map(|()| Some(id))?,
            (event, None) => self.apply_to_task(event).map(|()| None)?,
        };
        if let Some(id) = moved.filter(|_| {
            !matches!(
                record.event,
                Event::TermsChanged(_)
                    | Event::ClockGapNoticed { .. }
                    | Event::SharedRead { .. }
                    | Event::SharedChanged { .. }
            )
        }) {
            self.steps[id].touched = (record.seq, record.at);
            if self.steps[id].role() != Role::Notice {
                self.progressed = record.at;
            }
        }
        Ok(())
    }

    fn apply_to_task(&mut self, event: &Event) -> Folded {
        let now = self.updated;
        match event {
            Event::AutonomyNarrowed { autonomy } => self.autonomy = self.autonomy.min(*autonomy),
            Event::ContextChanged { context } => self.context.clone_from(context),
            Event::GrantIssued(grant) => {
                let expires = now.plus(grant.ttl_ms).min(grant.not_after.unwrap_or(crate::Timestamp::MAX));
                self.grants.push(GrantState {
                    grant: Grant::clone(grant),
                    expires,
                    spent: Default::default(),
                    revoked: false,
                });
            }
            Event::GrantRevoked { action, .. } => self.revoke(action),
            Event::SignalReceived { name, data } => {
                self.signals.entry(name.clone()).or_default().push_back((now, data.clone()));
            }
            Event::IdleNoticed { since } => self.idle = Some((*since, now.ms_since(*since))),
            Event::ClockRewound { from } => self.rewind_clock(*from),
            Event::SecretsDeclared { names } => self.declare_secrets(names),
            Event::TaskStopped { reason } => self.stopped = Some(reason.clone()),
            Event::TaskEnded { ending, output } => {
                require(self.index.in_flight.is_empty(), "a task does not end with a call in flight")?;
                (self.course, self.output) = (Course::Ended(*ending), output.clone());
            }
            Event::TaskReopened { .. } => self.reopen()?,
            Event::TaskContinued {} => {
                self.stopped = None;
                self.person_decided();
            }
            Event::FlowMigrated { definition, plan, .. } => self.migrate(definition, plan),
            _ => return Err("it names no step"),
        }
        self.shifted = self.seq;
        Ok(())
    }

    /// What may have had an effect has to be asked for as it was. All else the new definition may change or leave out.
    fn migrate(&mut self, definition: &Json, plan: &[crate::Planned]) {
        (self.start.definition, self.start.plan) = (Some(definition.clone()), plan.into());
        if let Some(blamed) = self.blamed.filter(|_| self.flow_error.is_some()) {
            self.go_back_to(blamed);
        }
        for step in self.steps.iter_mut().filter(|step| step.role() == Role::Step) {
            let may_have_effect = step.is_write()
                && (step.applied.is_some() || step.in_doubt() || step.phase == Phase::InFlight);
            step.optional |= !may_have_effect;
            step.ask.planned = None;
            if step.optional && !step.is_finished() {
                step.touched.0 = self.seq;
            }
        }
        self.go_forward();
        self.left = self.seq;
    }

    fn revoke(&mut self, action: &str) {
        for state in self.grants.iter_mut().filter(|state| state.grant.action == action) {
            state.revoked = true;
        }
        for &id in self.index.unfinished.iter() {
            if self.steps[id].role() == Role::Step
                && self.steps[id].terms().is_some_and(|t| t.action == action)
            {
                (self.steps[id].approval, self.steps[id].licensed) = (None, false);
            }
        }
    }

    fn reach(&mut self, path: &StepPath, ask: &Ask, tentative: bool) -> Result<StepId, &'static str> {
        let args = match &ask.intent {
            Intent::Call { args, .. } | Intent::Notice { args, .. } | Intent::Child { args, .. } => {
                Some(args.clone())
            }
            Intent::Undo { .. } => Some(self.undo_args(path).ok_or("it undoes nothing that stands")?),
            _ => None,
        };
        let id = self.steps.len();
        let room = if id == 0 { FIRST_STEPS } else { 1 };
        self.index.by_path.reserve(room);
        require(self.index.by_path.insert(path.clone(), id).is_none(), "its step was reached before")?;
        let mut step = Step::new(path.clone(), ask.clone(), args, (self.seq, self.updated), tentative);
        match &ask.intent {
            Intent::Mark | Intent::Subflow | Intent::Parallel { .. } => step.phase = Phase::Done,
            Intent::Value { value } => (step.phase, step.output) = (Phase::Done, Some(value.clone())),
            Intent::Fail { error } => step.trouble(Fault::new(FaultKind::Rejected, error)),
            Intent::Halt { error } => step.trouble(Fault::new(FaultKind::Halt, error)),
            _ => {}
        }
        if step.role() == Role::Step {
            self.leave_subflows_in(path.parent());
        }
        if ask.intent == Intent::Subflow {
            self.inside.insert(path.clone());
        }
        if let Some(call) = path.call().filter(|_| self.start.open && step.role() == Role::Step) {
            self.calls.insert(call.into(), id);
        }
        self.steps.reserve(room);
        self.steps.push(step);
        self.change(id, |_| ());
        Ok(id)
    }

    /// An undo sees the step's arguments and its output.
    fn undo_args(&self, path: &StepPath) -> Option<Json> {
        let step = &self.steps[self.find(path.undoes()?)?];
        let args = step.args.as_ref().filter(|_| step.stands())?;
        let lost = step.output.is_none() && step.fault.is_some();
        Some(Json::from_text(&match step.output.as_ref().map_or("null", Json::as_str) {
            _ if lost => format!(r#"{{"args":{args}}}"#),
            output => format!(r#"{{"args":{args},"output":{output}}}"#),
        }))
    }

    fn apply_to_step(&mut self, id: StepId, event: &Event) -> Folded {
        let path = &self.steps[id].path;
        match event {
            Event::StepReached { .. } => {}
            Event::TermsChanged(terms) => self.change(id, |step| {
                step.ask.intent.terms_mut().map(|old| old.clone_from(terms)).ok_or("its step has no action")
            })?,
            Event::StepPassed {} if self.steps[id].ask.intent == Intent::Subflow => {
                self.leave_subflow(&path.clone());
            }
            Event::StepPassed {} => {
                let output = match self.steps[id].ask.intent {
                    Intent::Sleep { .. } => None,
                    Intent::Signal { .. } => {
                        let queue = self.signals.get_mut(path.name());
                        Some(queue.and_then(|queue| queue.pop_front()).ok_or("its signal never came")?.1)
                    }
                    _ => return Err("its step does not wait"),
                };
                self.change(id, |step| (step.phase, step.output) = (Phase::Done, output));
            }
            Event::StepFailed(fault) => self.change(id, |step| step.trouble(fault.clone())),
            Event::StepDropped {} => self.change(id, |step| step.phase = Phase::Dropped),
            Event::BranchFailed { origin } => {
                self.closed.insert(path.clone(), Closure::BranchFailed);
                if let Some(origin) = origin.as_ref().and_then(|origin| self.find(origin.as_str())) {
                    self.steps[origin].ended_branch = true;
                }
                self.shifted = self.seq;
            }
            Event::CallHeld { behind } => self.change(id, |step| {
                (step.phase, step.fault) =
                    (Phase::Dropped, Some(Fault::new(FaultKind::Transient, behind.as_str()).into()));
            }),
            Event::ArgumentsDigested { digest } => {
                let step = &mut self.steps[id];
                step.guard_digest = Some(*digest);
                step.repeat_key =
                    step.guard.as_ref().map(|guard| repeat_key(&guard.tool, &guard.account, digest));
            }
            Event::CallGuarded(guard) => {
                let step = &mut self.steps[id];
                if let Some(args) = step.get_args_to_match(guard) {
                    let digest = step.guard_digest.unwrap_or_else(|| digest_as_format_1(args));
                    step.repeat_key = Some(repeat_key(&guard.tool, &guard.account, digest));
                }
                if step.guard.as_ref().is_some_and(|earlier| earlier.settings != guard.settings) {
                    (step.approval, step.authority) = (None, None);
                }
                step.guard = Some(Guard::clone(guard).into());
                self.has_guards = true;
            }
            Event::CallYielded { to, why } => self.change(id, |step| {
                (step.phase, step.fault) =
                    (Phase::Dropped, Some(Fault::new(FaultKind::Transient, why.describe(to)).into()));
                step.yielded = Some(Box::new((to.clone(), *why)));
            }),
            Event::SharedRead { values, identity } => {
                values.iter().for_each(|(key, value)| self.share(key, value.as_ref()));
                self.steps[id].identity.clone_from(identity);
            }
            Event::SharedChanged { key, value, .. } => self.share(key, value.as_ref()),
            Event::ChildStarted { child, delegations } => self.start_child(id, child, delegations)?,
            Event::ChildReported(status) => self.hear_child(id, status)?,
            Event::Compensated {} => {
                require(self.steps[id].stands(), "it undoes nothing that stands")?;
                self.change(id, |step| step.undone = true);
            }
            Event::FailureRouted(routing) => self.route_step(id, routing.route)?,
            _ => self.apply_to_attempt(id, event)?,
        }
        Ok(())
    }

    fn share(&mut self, key: &str, value: Option<&String>) {
        match value {
            Some(value) => self.shared.insert(key.into(), value.clone()),
            None => self.shared.remove(key),
        };
    }

    fn route_step(&mut self, id: StepId, route: Route) -> Folded {
        require(
            !self.steps[id].is_finished() && self.steps[id].phase != Phase::InFlight,
            "its step is not failing",
        )?;
        let phase = match route {
            Route::Retry(at) => Phase::Ready(at),
            Route::Check(at) => Phase::Checking(at),
            Route::Fail => Phase::Failed,
            Route::Skip => Phase::Skipped,
            Route::Escalate(_) => Phase::Troubled,
            Route::Rollback => return Err("only a whole task is rolled back"),
            Route::RollbackSubflow => {
                let scope =
                    self.steps[id].ask.handling.subflow.clone().ok_or("its step is in no sub-flow")?;
                self.closed.insert(scope, Closure::Unwinding(id));
                self.shifted = self.seq;
                Phase::Unwinding
            }
        };
        self.change(id, |step| step.phase = phase);
        Ok(())
    }

    fn route_task(&mut self, routing: &Routing) -> Folded {
        require(matches!(self.course, Course::Leaving(_)), "the task has not left its flow")?;
        match routing.route {
            Route::Rollback => self.course = Course::Unwinding,
            // A cancel that cannot undo everything comes to a stop, from which the task can also go on.
            Route::Escalate(CaseKind::Stopped) => {
                self.stopped =
                    Some(format!("{}, but {}", self.reason.as_deref().unwrap_or_default(), routing.reason));
                self.go_forward();
            }
            Route::Escalate(_) => {}
            _ => return Err("a whole task cannot take that route"),
        }
        self.shifted = self.seq;
        Ok(())
    }

    pub(super) fn leave_flow(&mut self, cause: Cause, reason: &str, blamed: Option<StepId>) {
        self.called_off |= matches!(cause, Cause::Cancelled | Cause::Autonomy | Cause::Recalled);
        self.recalled |= cause == Cause::Recalled;
        self.flow_error =
            self.flow_error.or(Some(cause).filter(|cause| matches!(cause, Cause::Failed | Cause::Halted)));
        if matches!(cause, Cause::Cancelled | Cause::Rollback | Cause::Abandoned | Cause::Recalled) {
            self.stopped = None;
            self.person_decided();
        }
        let rolling_back =
            matches!(self.course, Course::Unwinding | Course::Leaving(Cause::Rollback | Cause::Recalled));
        if !(rolling_back && cause == Cause::Cancelled) {
            (self.course, self.reason, self.blamed) =
                (Course::Leaving(cause), Some(reason.to_owned()), blamed);
        }
        for &id in self.index.unfinished.iter() {
            self.steps[id].licensed = false;
        }
        (self.left, self.shifted, self.progressed) = (self.seq, self.seq, self.updated);
    }

    pub(super) fn go_forward(&mut self) {
        (self.course, self.reason, self.blamed, self.called_off) = (Course::Forward, None, None, false);
        (self.flow_error, self.flow_epoch) = (None, self.flow_epoch + 1);
    }

    pub(super) fn person_decided(&mut self) {
        (self.idle, self.rewound_ms) = (None, None);
        (self.decided, self.progressed) = (self.updated, self.updated);
    }
}
