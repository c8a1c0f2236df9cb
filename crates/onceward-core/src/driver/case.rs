//! Rules 8 and 14: opening cases, telling of them, and withdrawing those that have become moot.

use super::{Driver, Order};
use crate::task::{Course, Phase, Step, StepId};
use crate::{Ask, Case, CaseId, CaseKind, Cause, Change, Decision, Event, Intent, Json, Subject, Terms};

impl Driver {
    pub(super) fn open_step_case(
        &mut self,
        id: StepId,
        kind: CaseKind,
        reason: String,
        changes: Vec<Change>,
    ) {
        self.open_case(Some(id), Subject::Step, kind, reason, changes);
    }

    pub(super) fn open_task_case(&mut self, subject: Subject, kind: CaseKind, reason: String) {
        let blamed = self.task.blamed.filter(|_| subject == Subject::Task);
        self.open_case(blamed, subject, kind, reason, Vec::new());
    }

    fn open_case(
        &mut self,
        step: Option<StepId>,
        subject: Subject,
        kind: CaseKind,
        reason: String,
        changes: Vec<Change>,
    ) {
        let id = self.task.derive("\ncase", " ", self.task.seq + 1);
        let case =
            Case { id, kind, subject, reason, changes, decisions: self.decisions(step, subject, kind) };
        self.record_at(step.map(|id| self.task.steps[id].path.clone()), Event::CaseOpened(Box::new(case)));
    }

    fn decisions(&self, id: Option<StepId>, subject: Subject, kind: CaseKind) -> Vec<Decision> {
        use Decision::{Abandon, Applied, Approve, Deny, NotApplied, Recheck, Retry, Rollback, Skip};
        let step = id.map(|id| &self.task.steps[id]);
        let failed = step.filter(|step| subject == Subject::Step || step.phase == Phase::Failed);
        let subflow = id.and_then(|id| self.task.undid_subflow(id)).map(|id| &self.task.steps[id]);
        // A write that was applied, though flawed, is never tried again.
        let is_applied = failed.is_some_and(|step| step.applied.is_some());
        // Nor is a sub-flow run again, or passed over, while a part of it stands.
        let stands_in = |subflow: &Step| {
            self.task.steps.iter().any(|step| {
                (step.stands() || step.is_irreversible()) && step.path.is_within(subflow.path.as_str())
            })
        };
        let may_go_on = !is_applied && !subflow.is_some_and(stands_in);
        let offers: &[(Decision, bool)] = match kind {
            CaseKind::Approval | CaseKind::Pause | CaseKind::Resume => &[(Approve, true), (Deny, true)],
            CaseKind::UnknownOutcome => &[
                (Applied, true),
                (NotApplied, true),
                (Recheck, step.is_some_and(has_check)),
                (Retry, true),
                (Abandon, true),
            ],
            CaseKind::Failure => &[
                (Retry, may_go_on),
                (Applied, failed.is_some() && subflow.is_none()),
                (Skip, may_go_on && subflow.or(failed).is_some_and(|step| step.ask.handling.skippable)),
                (Rollback, true),
                (Abandon, true),
            ],
            CaseKind::UndoFailed => &[(Retry, !is_applied), (Applied, true), (Abandon, true)],
            CaseKind::Stopped => &[(Approve, true), (Rollback, true), (Abandon, true)],
            CaseKind::Mismatch => &[(Retry, true), (Rollback, true), (Abandon, true)],
        };
        offers.iter().filter(|(_, offered)| *offered).map(|&(decision, _)| decision).collect()
    }

    /// A step whose case is withdrawn is as it was before, so the case opens again if it is needed again.
    pub(super) fn withdraw_if_moot(&mut self, id: StepId) {
        let step = &self.task.steps[id];
        let Some(open) = step.case.and_then(|case| self.task.cases.get(&case)) else { return };
        let (case, kind) = (&open.case, open.case.kind);
        let settles_doubt = kind == CaseKind::UnknownOutcome || matches!(step.phase, Phase::Checking(_));
        let only_context = case.changes.iter().all(|change| matches!(change, Change::Context { .. }));
        let reason = if matches!(self.task.course, Course::Ended(_) | Course::Leaving(Cause::Abandoned)) {
            "the task ends here"
        } else if step.touched.0 > open.opened.0 {
            "more is now known of its step"
        } else if !settles_doubt && self.task.hold(id).is_some() {
            "its step is not going on for now"
        } else if kind == CaseKind::Approval && self.authority(id).is_ok() {
            "its step now has authority"
        } else if kind == CaseKind::Resume && only_context && self.context_changes().is_empty() {
            "the context is as permission expects"
        } else if kind == CaseKind::UnknownOutcome
            && has_check(step)
            && !case.decisions.contains(&Decision::Recheck)
        {
            "its action now has a check"
        } else {
            return;
        };
        self.withdraw(case.id, reason);
    }

    /// Withdraws the cases that a command has made moot, so that a next command cannot answer them.
    pub fn withdraw_moot_cases(&mut self) {
        self.task.index.unfinished.clone().iter().for_each(|&id| self.withdraw_if_moot(id));
        self.withdraw_task_cases_if_moot();
    }

    pub(super) fn withdraw_task_cases_if_moot(&mut self) {
        if let Some(case) = self.task.stop_case.filter(|_| self.task.stopped.is_none()) {
            self.withdraw(case, "the task is no longer stopped");
        }
        let Some(open) = self.task.task_case.and_then(|case| self.task.cases.get(&case)) else { return };
        if self.task.stopped.is_some() || self.task.left > open.opened.0 {
            self.withdraw(open.case.id, "the task has taken another course");
        }
    }

    pub(super) fn withdraw(&mut self, case: CaseId, reason: &str) {
        let Some(open) = self.task.cases.get(&case) else { return };
        self.dirty.extend(self.task.find(open.notice_path().as_str()));
        let path = open.step.map(|id| self.task.steps[id].path.clone());
        self.record_at(path, Event::CaseWithdrawn { case, reason: reason.into() });
    }

    /// A case with a deadline is denied when that passes.
    pub(super) fn await_decision(&mut self, id: StepId, case: CaseId) {
        match self.task.cases.get(&case).and_then(|open| self.task.deadline(open)) {
            Some(deadline) if self.is_due(id, deadline) => {
                let verdict = Box::new(Decision::Deny.by("the deadline").note("nobody answered in time"));
                self.record(id, Event::CaseDecided { case, verdict });
            }
            _ => self.announce(case),
        }
    }

    /// The host hears of each open case once in a driver's life.
    pub(super) fn announce(&mut self, case: CaseId) {
        if self.announces && self.announced.insert(case) {
            self.announcing.insert(case);
            self.batch.orders.push(Order::Announce(case));
        }
    }

    /// Telling someone is a write like any other, so it is a logged step and is never repeated on a guess.
    pub(super) fn announced(&mut self, case: CaseId, notice: Option<(Terms, Json)>) {
        self.announcing.remove(&case);
        let (Some(open), Some((terms, args))) = (self.task.cases.get(&case), notice) else { return };
        let path = open.notice_path();
        if self.task.find(path.as_str()).is_none() {
            let terms = Terms { needs_grant: false, undo: false, check: None, watch: None, ..terms };
            let ask = Box::new(Ask::from(Intent::Notice { terms: terms.into(), args, case }));
            self.record_at(Some(path), Event::StepReached { ask, tentative: false });
        }
    }
}

fn has_check(step: &Step) -> bool {
    step.terms().is_some_and(|terms| terms.check.is_some())
}
