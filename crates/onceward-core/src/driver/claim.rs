//! Matching a run of the flow with the steps in its log.

use super::{Answer, Cue, Driver, FlowInput, Pace};
use crate::few::FewMap;
use crate::json::unless_null;
use crate::ladder::Role;
use crate::task::{Closure, Course, Phase, StepId};
use crate::{Ask, Brief, Cause, Event, Intent, Json, StepPath, Terms};

/// How often a run of the flow has asked for each step.
#[derive(Debug, Default)]
pub(super) struct Occurrences(FewMap<StepPath, u32>);

impl Occurrences {
    /// Counts one more ask, and gives its path.
    pub fn next_path(&mut self, scope: &StepPath, name: &str, intent: &Intent) -> StepPath {
        let base = scope.child(if let Intent::Parallel { .. } = intent { "[parallel]" } else { name });
        let count = self.0.get(&base).map_or(1, |count| count + 1);
        let path = base.occurrence(count);
        self.0.insert(base, count);
        path
    }
}

/// How far one run of the flow has come.
#[derive(Debug, Default)]
pub(super) struct Run {
    number: u32,
    epoch: u32,
    /// How many branches are working, rather than waiting for an answer.
    pub running: usize,
    occurrences: Occurrences,
    /// For each step that the log had when the run began, whether the run has asked for it.
    claimed: Vec<bool>,
    /// How many of those it still has to ask for.
    unclaimed: usize,
    waiting: FewMap<StepId, u64>,
    /// New writes, which are not even logged while earlier steps are unclaimed.
    deferred: Vec<(u64, StepPath, Box<Ask>)>,
    /// A write that is held up so.
    held: Option<StepPath>,
    pub output: Option<Json>,
}

impl Driver {
    /// Starts, restarts or drops the flow, as the task's state calls for.
    pub(super) fn cue_flow(&mut self) {
        let task = &self.task;
        let goes_forward =
            self.pace == Pace::Driving && task.course == Course::Forward && task.stopped.is_none();
        if task.start.open || (!goes_forward && self.pace != Pace::Rehearsing) {
            self.batch.cues.extend(self.run.take().map(|_| Cue::Drop));
        } else if self.run.as_ref().is_none_or(|run| run.epoch != task.flow_epoch) {
            self.runs += 1;
            let unclaimed =
                task.steps.iter().filter(|step| step.role() == Role::Step && !step.optional).count();
            let (number, epoch, claimed) = (self.runs, task.flow_epoch, vec![false; task.steps.len()]);
            self.run = Some(Run { number, epoch, running: 1, claimed, unclaimed, ..Run::default() });
            self.batch.cues.push(Cue::Run(number));
        }
    }

    pub(super) fn hear_flow(&mut self, number: u32, input: FlowInput) {
        self.cue_flow();
        let Some(run) = self.run.as_mut().filter(|run| run.number == number) else { return };
        match input {
            FlowInput::Ask { request, scope, name, ask } => {
                run.running = run.running.saturating_sub(1);
                self.claim(request, &scope, &name, ask);
            }
            FlowInput::SubflowEnded(path) if self.task.inside.contains(&path) => {
                self.record_from_flow(path, Event::StepPassed {});
            }
            FlowInput::SubflowEnded(_) => {}
            FlowInput::BranchEnded { parallel, failed, origin, last } => {
                run.running = run.running.saturating_sub(usize::from(!last));
                let step = origin.as_ref().and_then(|path| self.task.find(path.as_str()));
                let is_news = step.is_some_and(|id| !self.task.steps[id].ended_branch);
                if failed && (is_news || !self.task.closed.contains_key(&parallel)) {
                    self.record_from_flow(parallel, Event::BranchFailed { origin });
                }
            }
            FlowInput::Returned(_) if run.unclaimed > 0 => self.mismatch_unclaimed("the flow now returns"),
            FlowInput::Left { cause: Cause::Failed, reason, .. } if run.unclaimed > 0 => {
                self.mismatch_unclaimed(&format!("the flow now fails ({})", Brief(&reason)));
            }
            FlowInput::Returned(output) => (run.running, run.output) = (0, Some(output)),
            FlowInput::Left { cause, reason, origin } => self.flow_failed(cause, &reason, origin),
        }
    }

    fn claim(&mut self, request: u64, scope: &StepPath, name: &str, mut ask: Box<Ask>) {
        if let Intent::Call { show, .. } = &mut ask.intent {
            *show = unless_null(show.take());
        }
        while let Some(run) = &mut self.run {
            let path = run.occurrences.next_path(scope, name, &ask.intent);
            let Some(id) = self.task.find(path.as_str()) else { return self.admit(request, path, ask) };
            let step = &self.task.steps[id];
            let repeats = step.is_asked_again(&ask.intent);
            if !repeats && !step.optional {
                let change = self.task.describe_intent_change(&step.ask.intent, &ask.intent);
                return self.leave_flow(Cause::Mismatch, format!("{path} {change}"), Some(id));
            }
            if let Some(claimed @ false) = run.claimed.get_mut(id) {
                *claimed = true;
                run.unclaimed -= usize::from(!step.optional);
            }
            if repeats && self.task.closed.get(&path) != Some(&Closure::Redone) {
                run.waiting.insert(id, request);
                self.dirty.insert(id);
                self.compare_recovery(id, &ask);
                self.refresh_terms(id, ask.intent.terms());
                return self.release_writes();
            }
            self.release_writes();
        }
    }

    /// Logs a step that the flow reaches for the first time.
    fn admit(&mut self, request: u64, path: StepPath, ask: Box<Ask>) {
        let Some(run) = &mut self.run else { return };
        let tentative = run.unclaimed > 0;
        if matches!(self.task.closure_around(&path), Some(Closure::BranchFailed)) {
            run.running += 1;
            self.batch.cues.push(Cue::Answer { request, path, answer: Answer::Dropped });
        } else if tentative && ask.intent.terms().is_some_and(Terms::is_write) {
            run.held.get_or_insert_with(|| path.clone());
            run.deferred.push((request, path, ask));
        } else {
            run.waiting.insert(self.task.steps.len(), request);
            self.record_from_flow(path, Event::StepReached { ask, tentative });
        }
    }

    fn release_writes(&mut self) {
        let Some(run) = self.run.as_mut().filter(|run| run.unclaimed == 0 && run.held.is_some()) else {
            return;
        };
        run.held = None;
        for (request, path, ask) in std::mem::take(&mut run.deferred) {
            self.admit(request, path, ask);
        }
        self.stir();
    }

    /// Rule 1: an unfinished step takes today's terms, but once attempted never weaker ones.
    pub(super) fn refresh_terms(&mut self, id: StepId, today: Option<&Terms>) {
        let step = &self.task.steps[id];
        let (Some(today), Some(logged), false) = (today, step.terms(), step.is_finished()) else { return };
        let terms =
            if step.attempts.is_empty() { today.clone() } else { today.clone().no_weaker_than(logged) };
        if terms != *logged {
            self.record(id, Event::TermsChanged(Box::new(terms)));
        }
    }

    /// Whether today's code stands behind a step. One that it has not asked for makes no attempt.
    pub(super) fn is_claimed(&self, id: StepId) -> bool {
        let step = &self.task.steps[id];
        match &self.run {
            _ if step.ask.handling.external => {
                self.beginning.get(&id) == Some(&false) && !self.busy.contains_key(&id)
            }
            _ if step.role() != Role::Step || self.task.start.open => true,
            Some(run) => run.waiting.contains_key(&id),
            None => step.licensed,
        }
    }

    /// Holds a write back while the flow has yet to ask for steps that are in the log.
    pub(super) fn holds_for_claims(&mut self, id: StepId) -> bool {
        let run = self.run.as_mut().filter(|run| run.unclaimed > 0);
        run.map(|run| run.held.get_or_insert_with(|| self.task.steps[id].path.clone())).is_some()
    }

    /// Parks the task if a write is held up by steps that the flow will now never ask for.
    pub(super) fn park_if_stuck(&mut self) {
        let stuck = self.run.as_ref().filter(|run| run.running == 0 && self.errands.is_empty());
        if let Some(write) = stuck.and_then(|run| run.held.as_ref()) {
            self.mismatch_unclaimed(&format!("the flow now goes on to write at {write}"));
        }
    }

    pub(super) fn first_unclaimed(&self) -> Option<StepId> {
        let mut steps = self.task.steps.iter().zip(&self.run.as_ref()?.claimed);
        steps.position(|(step, &claimed)| !claimed && !step.optional && step.role() == Role::Step)
    }

    fn mismatch_unclaimed(&mut self, what: &str) {
        let left = self.first_unclaimed();
        let path = left.map(|id| self.task.steps[id].path.as_str()).unwrap_or_default();
        self.leave_flow(
            Cause::Mismatch,
            format!("{what} without asking for {path}, which is in the log"),
            left,
        );
    }

    /// Gives a finished step's result to the branch that waits for it.
    pub(super) fn answer(&mut self, id: StepId) {
        let Some(run) = &mut self.run else { return };
        let Some(request) = run.waiting.remove(&id) else { return };
        let step = &self.task.steps[id];
        let answer = match (step.phase, step.fault.as_deref()) {
            _ if self.task.closed.get(&step.path) == Some(&Closure::Skipped) => Answer::Skipped,
            (Phase::Done, _) => Answer::Done(step.output.clone()),
            (Phase::Skipped, _) => Answer::Skipped,
            (Phase::Failed, Some(fault)) => Answer::Failed(fault.clone()),
            _ => Answer::Dropped,
        };
        run.running += if let Intent::Parallel { branches } = step.ask.intent { branches.max(1) } else { 1 };
        self.batch.cues.push(Cue::Answer { request, path: step.path.clone(), answer });
    }
}
