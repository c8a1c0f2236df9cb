//! The course of the whole task: completing, leaving its flow, stopping and ending.

use super::{Driver, Errand, Order, Pace};
use crate::json::unless_null;
use crate::ladder::{Failure, Role, Route, Routing, Situation, TaskFailure};
use crate::task::{Course, Phase, StepId};
use crate::{CaseKind, Cause, Ending, Event, Fault, FaultKind, Json, StepPath, Subject};

impl Driver {
    pub(super) fn advance_task(&mut self) {
        self.withdraw_task_cases_if_moot();
        let (task, driving) = (&self.task, self.pace == Pace::Driving);
        let nothing_in_flight = task.index.in_flight.is_empty();
        match (task.stop_case.or(task.task_case), &task.stopped, task.course) {
            (Some(case), ..) if driving => self.announce(case),
            (Some(_), ..) => {}
            (None, Some(reason), _) if nothing_in_flight => {
                self.open_task_case(Subject::Stop, CaseKind::Stopped, reason.clone())
            }
            (None, Some(_), _) | (.., Course::Ended(_)) => {}
            (.., Course::Leaving(Cause::Abandoned | Cause::Autonomy)) => self.end(None),
            _ if !driving => {}
            (.., Course::Forward) => match self.run.as_ref().and_then(|run| run.output.clone()) {
                Some(output) => self.complete(output),
                None => self.park_if_stuck(),
            },
            (.., Course::Leaving(cause)) => self.route_task(cause),
            (.., Course::Unwinding) => {
                if self.unwind("") {
                    self.end(None);
                }
            }
        }
    }

    fn complete(&mut self, output: Json) {
        let steps = &self.task.steps;
        let matters = |&&id: &&StepId| {
            steps[id].role() != Role::Notice
                && (self.is_claimed(id) || steps[id].in_doubt() || steps[id].phase == Phase::InFlight)
        };
        let left = self.task.index.unfinished.iter().find(matters);
        match left {
            Some(&id) => {
                let reason = format!("the flow returned without waiting for {}", steps[id].path);
                self.leave_flow(Cause::Halted, reason, None);
            }
            None => self.end(Some(output)),
        }
    }

    /// Ends the task, once no call is in flight. Only a flow that returned has an output.
    fn end(&mut self, output: Option<Json>) {
        if self.abandon_children() && self.task.index.in_flight.is_empty() {
            let ending = match output {
                Some(_) => Ending::Completed,
                None if self.task.called_off => Ending::Cancelled,
                None => Ending::Failed,
            };
            self.record_at(None, Event::TaskEnded { ending, output: unless_null(output) });
        }
    }

    pub(super) fn flow_failed(&mut self, cause: Cause, reason: &str, origin: Option<StepPath>) {
        let steps = &self.task.steps;
        let origin = origin.and_then(|path| self.task.find(path.as_str()));
        // A flow that turns a step's error into its own has still failed at that step.
        let last = steps
            .iter()
            .rposition(|step| step.role() == Role::Step)
            .filter(|&id| steps[id].phase == Phase::Failed);
        let failed =
            origin.filter(|&id| steps[id].phase == Phase::Failed).or(last.filter(|_| cause == Cause::Failed));
        self.leave_flow(cause, Fault::new(FaultKind::Rejected, reason).error, failed.or(origin));
    }

    pub(super) fn leave_flow(&mut self, cause: Cause, reason: String, blamed: Option<StepId>) {
        if self.pace == Pace::Rehearsing {
            return self.rehearsed_flow_left(cause, &reason, blamed);
        }
        if !matches!(cause, Cause::Cancelled | Cause::Recalled) {
            self.notice_idle(self.task.progressed);
        }
        self.record_at(blamed.map(|id| self.task.steps[id].path.clone()), Event::FlowLeft { cause, reason });
        self.cue_flow();
    }

    pub(super) fn stop(&mut self, reason: String) {
        // A stop that is already there gives way, so that its case shows the latest reason.
        if let Some(case) = self.task.stop_case {
            self.withdraw(case, "the task was stopped again");
        }
        self.record_at(None, Event::TaskStopped { reason });
        self.cue_flow();
    }

    fn route_task(&mut self, cause: Cause) {
        let task = &self.task;
        let may_unwind = !matches!(cause, Cause::Mismatch | Cause::Halted);
        let accounted = task.index.in_flight.is_empty()
            && (!may_unwind || (task.is_accounted("") && self.children_are_still("")));
        if !accounted || self.errands.contains_key(&None) {
            return;
        }
        let halted = task.awaiting_person_in("");
        let situation =
            Situation::Task(TaskFailure { cause, irreversible: task.irreversible_in(""), halted });
        let failure = Failure { step: task.blamed.map(|id| task.steps[id].path.clone()), situation };
        self.notice_idle(self.task.progressed);
        self.send(None, Errand::Delegated, |ticket| Order::Route(ticket, Box::new(failure)));
    }

    pub(super) fn task_routed(&mut self, routing: Routing) {
        let reason = format!("{}; {}", self.task.reason.as_deref().unwrap_or_default(), routing.reason);
        let route = routing.route;
        self.record_at(
            self.task.blamed.map(|id| self.task.steps[id].path.clone()),
            Event::FailureRouted(routing),
        );
        if let Route::Escalate(kind @ (CaseKind::Failure | CaseKind::Mismatch)) = route {
            self.open_task_case(Subject::Task, kind, reason);
        }
    }
}
