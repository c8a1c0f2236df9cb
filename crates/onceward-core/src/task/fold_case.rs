//! Applying the events of a case, and what each decision does.

use super::fold::{Folded, require};
use super::{Approval, Closure, Course, OpenCase, Phase, StepId, Task};
use crate::{
    Case, CaseId, CaseKind, Cause, Change, Decision, Ending, Fault, FaultKind, Intent, Json, Subject, Verdict,
};

type Moved = Result<Option<StepId>, &'static str>;

impl Task {
    pub(super) fn open_case(&mut self, case: &Case, step: Option<StepId>) -> Moved {
        let slot = self.case_slot(case.subject, step).ok_or("its case names no step")?;
        require(slot.replace(case.id).is_none(), "another case is open there")?;
        let open = OpenCase { case: case.clone(), step, opened: (self.seq, self.updated) };
        require(self.cases.insert(case.id, open).is_none(), "its case is open already")?;
        Ok(step.filter(|_| case.subject == Subject::Step))
    }

    pub(super) fn close_case(&mut self, id: CaseId, how: String) -> Result<OpenCase, &'static str> {
        let open = self.cases.remove(&id).ok_or("its case is not open")?;
        if let Some(slot) = self.case_slot(open.case.subject, open.step) {
            *slot = None;
        }
        self.closed_cases.insert(id, how);
        Ok(open)
    }

    pub(super) fn decide(&mut self, id: CaseId, verdict: &Verdict) -> Moved {
        let Verdict { decision, by, .. } = verdict;
        let OpenCase { case, step, .. } =
            self.close_case(id, format!("was answered `{decision}` by {by}"))?;
        require(case.decisions.contains(decision), "its decision was not on offer")?;
        self.shifted = self.seq;
        if *decision != Decision::Deny {
            self.person_decided();
        }
        match (decision, case.subject, step) {
            (Decision::Rollback | Decision::Abandon, subject, _) => {
                self.called_off |=
                    subject == Subject::Stop && !matches!(self.course, Course::Ended(Ending::Failed));
                let cause = if *decision == Decision::Rollback { Cause::Rollback } else { Cause::Abandoned };
                self.leave_flow(
                    cause,
                    &format!("{by} chose `{decision}`: {}", case.reason),
                    step.or(self.blamed),
                );
                return Ok(None);
            }
            (_, Subject::Stop, _) => self.stopped = None,
            (_, Subject::Task, step) => self.return_to_flow(step, verdict)?,
            (_, Subject::Step, Some(step)) => self.decide_step(step, Some(&case), verdict)?,
            (_, Subject::Step, None) => return Err("its case names no step"),
        }
        Ok(step)
    }

    pub(super) fn reopen(&mut self) -> Folded {
        require(self.may_reopen(), "only a failed task that undid nothing is reopened")?;
        self.person_decided();
        self.return_to_flow(self.blamed, &Decision::Retry.into())
    }

    /// Rule 8: a failed task that undid nothing can be reopened.
    pub(crate) fn may_reopen(&self) -> bool {
        self.course == Course::Ended(Ending::Failed)
            && self.is_finished()
            && !self.may_stand()
            && !self.steps.iter().any(|step| step.undone)
    }

    /// A child's failure has gone to its parent, which would not know of what the child wrote afterwards.
    pub(crate) fn offers_reopening(&self) -> bool {
        self.may_reopen() && self.start.parent.is_none()
    }

    /// Whether any effect stands, or may.
    pub(crate) fn may_stand(&self) -> bool {
        let open = self
            .index
            .in_doubt
            .iter()
            .chain(self.index.in_flight.iter())
            .any(|&id| self.steps[id].is_flow_write());
        open || !self.index.undoable.is_empty() || !self.index.irreversible.is_empty()
    }

    /// After a mismatch the flow simply runs again: no step is renewed, and none becomes optional.
    fn return_to_flow(&mut self, blamed: Option<StepId>, verdict: &Verdict) -> Folded {
        let has_failed = self.flow_error.is_some();
        self.go_forward();
        let Some(id) = blamed else { return Ok(()) };
        let step = &self.steps[id];
        let is_at_fault = match step.phase {
            Phase::Failed => has_failed,
            phase => matches!(phase, Phase::Troubled | Phase::Unwinding) && !step.in_doubt(),
        };
        let (is_at_fault, path) = (is_at_fault && step.applied.is_none(), step.path.clone());
        if has_failed {
            self.go_back_to(id);
        }
        if is_at_fault {
            self.decide_step(id, None, verdict)?;
        }
        // A failure that ended another branch would at once stop this one again.
        for other in (0..self.steps.len()).filter(|_| has_failed && verdict.decision == Decision::Retry) {
            let step = &self.steps[other];
            if step.ended_branch
                && step.phase == Phase::Failed
                && step.path.runs_beside(&path)
                && !step.optional
            {
                self.go_back_to(other);
                self.decide_step(other, None, &Decision::Retry.into())?;
            }
        }
        Ok(())
    }

    fn decide_step(&mut self, id: StepId, case: Option<&Case>, verdict: &Verdict) -> Folded {
        let (seq, now) = (self.seq, self.updated);
        let kind = case.map_or(CaseKind::Failure, |case| case.kind);
        if kind == CaseKind::Failure && self.decide_subflow(id, verdict.decision) {
            return Ok(());
        }
        if let (Some(case), Decision::Approve) = (case, verdict.decision) {
            let before = self.baseline.clone();
            case.accept_context(&mut self.baseline);
            self.context_epoch += u32::from(before != self.baseline);
        }
        let lapses = now.plus(self.start.resume_within_ms);
        let approval = case.map(|case| Approval { case: case.id, lapses, spent: false });
        let rejection = |what: &str| {
            let note = verdict.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
            Fault::new(FaultKind::Rejected, format!("{what} by {}{note}", verdict.by))
        };
        self.change(id, |step| {
            let edited = verdict.args.as_ref().filter(|args| step.args.as_ref() != Some(args));
            require(
                edited.is_none() || !step.in_doubt(),
                "arguments are frozen while an attempt is in doubt",
            )?;
            let mut new_key = edited.is_some();
            step.args = edited.cloned().or(step.args.take());
            match (kind, verdict.decision) {
                (CaseKind::Pause, Decision::Approve) => step.phase = Phase::Done,
                (_, Decision::Approve) => {
                    (step.approval, step.authority) = (approval, None);
                    for change in case.iter().flat_map(|case| &case.changes) {
                        match change {
                            Change::Facts { now, .. } => step.facts.baseline = Some(now.clone()),
                            Change::Unreadable { .. } => step.facts.waived = true,
                            _ => {}
                        }
                    }
                }
                (_, Decision::Deny) => {
                    if matches!(step.phase, Phase::Checking(_)) {
                        step.check_spent = Some("its check may not run under the changed context");
                    }
                    (step.approval, step.authority, step.licensed) = (None, None, false);
                    step.trouble(rejection("denied"));
                }
                (_, Decision::Applied) => step.found(seq, verdict.output.clone(), true),
                (_, Decision::NotApplied) => {
                    step.clear_doubts(true);
                    step.trouble(rejection("ruled not applied"));
                }
                (_, Decision::Recheck) => {
                    (step.checked, step.check_spent, step.unanswered) = (false, None, 0);
                    let has_check = step.terms().is_some_and(|terms| terms.check.is_some());
                    step.phase = if has_check { Phase::Checking(now) } else { Phase::Troubled };
                }
                (_, Decision::Skip) => step.phase = Phase::Skipped,
                (CaseKind::UnknownOutcome, Decision::Retry) => {
                    (step.approval, step.authority, step.licensed) = (approval, None, true);
                    (step.phase, step.budget_from, step.unanswered) =
                        (Phase::Ready(now), step.attempts.len(), 0);
                }
                (_, Decision::Retry) => match step.ask.intent {
                    Intent::Fail { .. } => step.phase = Phase::Troubled,
                    Intent::Halt { .. } => {
                        (step.phase, step.fault, step.output) =
                            (Phase::Done, None, Some(Json::from_text("true")));
                    }
                    _ => {
                        new_key |= step.fault.take().is_some_and(|fault| fault.kind == FaultKind::Rejected);
                        (step.approval, step.authority, step.unanswered) = (None, None, 0);
                        (step.phase, step.budget_from) = (Phase::Ready(now), step.attempts.len());
                    }
                },
                (_, Decision::Rollback | Decision::Abandon) => {
                    return Err("its decision is not about one step");
                }
            }
            // Rule 4: a service keeps its answer under the old key.
            step.key_generation += u32::from(new_key && !step.attempts.is_empty());
            Ok(())
        })
    }

    /// Ends the rollback of a step's sub-flow. If that undid anything, the decision is about the whole
    /// sub-flow, since its later steps cannot go on without the earlier ones.
    fn decide_subflow(&mut self, id: StepId, decision: Decision) -> bool {
        let undone = self.undid_subflow(id);
        self.closed.retain(|_, closure| *closure != Closure::Unwinding(id));
        let Some(subflow) = undone else { return false };
        let scope = self.steps[subflow].path.clone();
        for step in self.steps.iter_mut().filter(|step| step.path.is_within(scope.as_str())) {
            step.optional = true;
        }
        self.change(id, |step| step.phase = Phase::Failed);
        self.leave_subflow(&scope);
        self.closed
            .insert(scope, if decision == Decision::Skip { Closure::Skipped } else { Closure::Redone });
        self.flow_epoch += 1;
        true
    }
}
