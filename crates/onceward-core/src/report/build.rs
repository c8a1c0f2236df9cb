//! Making a report from a task's state.

use super::{AttemptView, CaseView, Entry, GrantView, Next, Report, State, View, Wait};
use crate::ladder::Role;
use crate::task::{Attempt, Course, Fate, OpenCase, Phase, SMALL_BYTES, Step};
use crate::{CaseKind, FaultKind, Intent, Json, Subject, Task};

impl Task {
    /// The task's report.
    pub fn report(&self, view: View) -> Report {
        let mut cases: Vec<&OpenCase> = self.cases.values().collect();
        cases.sort_by_key(|open| open.opened.0);
        let ended = matches!(self.course, Course::Ended(_));
        let mut flags: Vec<String> =
            self.inside.iter().filter(|_| !ended).map(|path| format!("{}_pending", path.name())).collect();
        flags.sort();
        flags.dedup();
        let mut report = Report {
            task: self.id().clone(),
            flow: self.start.flow.clone(),
            state: State::NotStarted,
            ended: self.is_finished(),
            seq: self.seq,
            flags,
            reason: self.stopped.clone().or_else(|| self.reason.clone()),
            braked: false,
            done: Vec::with_capacity(self.steps.len()),
            undone: Vec::new(),
            failed: Vec::new(),
            unknown: Vec::new(),
            not_run: Vec::new(),
            running: Vec::new(),
            waiting: Vec::new(),
            to_do: Vec::new(),
            milestones: Vec::new(),
            child_ids: self.children.clone(),
            children: Vec::new(),
            cases: cases.into_iter().map(|open| self.case_view(open)).collect(),
            next: Vec::new(),
            grants: Vec::new(),
            autonomy: self.autonomy,
            context: self.context.clone(),
            input: self.start.input.clone(),
            output: self.output.clone(),
            started: self.started,
            updated: self.updated,
        };
        report.grants.extend(self.grants.iter().map(|state| {
            GrantView {
                action: state.grant.action.clone(),
                by: state.grant.by.clone(),
                uses: state.grant.uses,
                left: state.grant.uses.saturating_sub(state.spent.uses),
                budget_left: state
                    .grant
                    .budget
                    .as_ref()
                    .map(|budget| budget.millionths.saturating_sub(state.spent.millionths) as f64 / 1e6),
                shared: state.grant.pool.as_ref().map(|pool| pool.name.clone()),
                expires: state.expires,
                revoked: state.revoked,
            }
        }));
        for (id, step) in self.steps.iter().enumerate().filter(|(_, step)| step.role() != Role::Notice) {
            self.list(step, view, &mut report);
            let goes_on = step.case.is_none() && !ended && (self.hold(id).is_none() || step.in_doubt());
            report.waiting.extend(wait(step).filter(|_| goes_on));
        }
        self.list_plan(&mut report);
        report.state = self.state(view);
        report.next = self.next(view, &report);
        report
    }

    fn list(&self, step: &Step, view: View, report: &mut Report) {
        let is_call = step.ask.intent.args().is_some();
        if step.child.is_some() && !step.undone && matches!(step.phase, Phase::Ready(_) | Phase::Dropped) {
            return report.running.push(entry(step));
        }
        // The host's own attempt has until its deadline, whoever holds the store.
        let view = if step.ask.handling.external { View::Live } else { view };
        let in_flight = step.phase == Phase::InFlight;
        if in_flight && view != View::Stored {
            report.running.push(entry(step));
        }
        if let Some(doubt) = step.doubts().next_back() {
            let error = doubt.fault.as_ref().map(|fault| fault.error.clone());
            report.unknown.push(Entry { error, ..entry(step) });
        } else if in_flight && step.is_write() && view != View::Live {
            report.unknown.push(Entry { error: Some("no outcome is recorded".into()), ..entry(step) });
        }
        let has_failed = match (step.phase, &step.fault) {
            (Phase::Failed | Phase::Skipped | Phase::Unwinding, _) => true,
            (Phase::Troubled | Phase::Dropped | Phase::Done, Some(fault)) => {
                step.case.is_some()
                    || self.blamed.is_some_and(|id| self.steps[id].path == step.path)
                    || matches!(fault.kind, FaultKind::Rejected | FaultKind::Halt)
            }
            _ => false,
        };
        let undoes = step.path.undoes().and_then(|path| self.find(path)).map(|id| &self.steps[id]);
        if let Some(target) = undoes.filter(|target| target.undone) {
            report.undone.push(entry(target));
        } else if step.applied.is_some() && step.terms().is_some() {
            report.done.extend((is_call && !step.undone).then(|| entry(step)));
        } else if step.in_doubt() || (in_flight && (step.is_write() || view != View::Stored)) {
            // Listed above.
        } else if has_failed {
            report.failed.push(entry(step));
        } else if is_call {
            report.not_run.push(self.pending_entry(step, entry(step)));
        } else if step.phase == Phase::Done
            && matches!(step.ask.intent, Intent::Mark | Intent::Pause | Intent::TimedPause { .. })
        {
            report.milestones.push(step.path.name().to_owned());
        }
    }

    fn next(&self, view: View, report: &Report) -> Vec<Next> {
        let decide = |case: &CaseView| {
            let id = case.id;
            case.decisions.clone().into_iter().map(move |decision| Next::Decide { case: id, decision })
        };
        let mut next: Vec<Next> = report.cases.iter().flat_map(decide).collect();
        let signals = report.waiting.iter().filter(|wait| wait.kind == "signal");
        next.extend(signals.map(|wait| Next::Signal { name: wait.place.step.to_string() }));
        let has_timer = report.waiting.iter().any(|wait| wait.until.is_some());
        let has_work = next.is_empty()
            || has_timer
            || !self.index.in_flight.is_empty()
            || self.signals.values().any(|queue| !queue.is_empty());
        if view != View::Live
            && has_work
            && !(self.start.open && self.index.unfinished.is_empty())
            && !self.is_finished()
        {
            next.push(Next::Resume);
        }
        if self.offers_reopening() {
            next.push(Next::Retry);
        }
        if self.course == Course::Forward && self.stopped.is_none() {
            next.push(Next::Cancel);
        }
        next
    }

    fn case_view(&self, open: &OpenCase) -> CaseView {
        let (case, step) = (&open.case, open.step.map(|id| &self.steps[id]));
        let terms = step.and_then(Step::terms);
        let lists_standing = case.subject != Subject::Step || case.kind == CaseKind::UndoFailed;
        let standing = self
            .steps
            .iter()
            .take_while(|_| lists_standing)
            .filter(|step| step.stands() || step.is_irreversible());
        CaseView {
            id: case.id,
            kind: case.kind,
            task: self.id().clone(),
            place: step.map(|step| (&step.path).into()),
            opened: open.opened.1,
            deadline: self.deadline(open),
            reason: case.reason.clone(),
            args: step.and_then(|step| step.args.clone()),
            show: step.and_then(|step| match &step.ask.intent {
                Intent::Call { show, .. } => show.clone(),
                _ => None,
            }),
            facts: step.and_then(|step| step.facts.baseline.clone()),
            changes: case.changes.clone(),
            error: step.and_then(Step::error).map(str::to_owned),
            agent: terms.and_then(|terms| terms.agent.clone()),
            runbook: terms.and_then(|terms| terms.runbook.clone()),
            history: step.iter().flat_map(|step| &step.attempts).map(attempt_view).collect(),
            standing: standing.map(|step| step.path.to_string()).collect(),
            needs_output: step.is_some_and(|step| step.ask.handling.needs_output && step.output.is_none()),
            notice_error: self
                .find(open.notice_path().as_str())
                .and_then(|id| self.steps[id].error())
                .map(str::to_owned),
            decisions: self.offers(open),
        }
    }
}

fn entry(step: &Step) -> Entry {
    let shown = |value: &Option<Json>| value.clone().filter(|json| json.as_str().len() <= SMALL_BYTES);
    let is_held = step.phase == Phase::Dropped
        && step.attempts.is_empty()
        && step.yielded.is_none()
        && step.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::Transient);
    let doubled = step.is_doubled().then_some("it has taken effect more than once");
    Entry {
        place: (&step.path).into(),
        write: step.is_write(),
        action: step.terms().map(|terms| terms.action.as_str().into()),
        agent: step.terms().and_then(|terms| terms.agent.clone()),
        args: shown(&step.args),
        output: shown(&step.output),
        started: Some(step.reached.1),
        updated: Some(step.touched.1),
        attempts: step.attempts.len(),
        error: doubled
            .or(step.error())
            .map(|error| if is_held { format!("held behind {error}") } else { error.into() }),
        child: step.child.as_ref().map(|child| child.task.clone()),
        skipped: step.phase == Phase::Skipped,
    }
}

fn attempt_view(attempt: &Attempt) -> AttemptView {
    let outcome = match (attempt.fate, &attempt.fault) {
        (Fate::InFlight, _) => "in_flight",
        (Fate::Applied, _) => "applied",
        (Fate::Absent, _) => "not_applied",
        (Fate::Refused | Fate::InDoubt, fault) => {
            fault.as_ref().map_or("unknown", |fault| fault.kind.as_str())
        }
    };
    AttemptView {
        at: attempt.started,
        key: attempt.key,
        outcome,
        error: attempt.fault.clone().map(|fault| fault.error),
    }
}

fn wait(step: &Step) -> Option<Wait> {
    let (kind, until) = match (step.phase, &step.ask.intent) {
        (Phase::Ready(_), Intent::Signal { .. } | Intent::Sleep { .. }) => {
            (step.ask.intent.kind(), step.wait_ends())
        }
        (Phase::Ready(at), _) if at > step.touched.1 => ("retry", Some(at)),
        (Phase::Checking(at), _) => ("check", Some(at)),
        _ => return None,
    };
    Some(Wait { place: (&step.path).into(), kind, until })
}
