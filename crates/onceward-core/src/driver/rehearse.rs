//! Running today's flow code against a log's recorded outcomes, with no effect on anything.

use serde::Serialize;

use super::{Driver, EarlierHost, Pace};
use crate::task::{Course, Phase, StepId};
use crate::{Ask, Cause, Ending, Json, Seq, StepPath, Task, TaskId};

/// Where a flow's code parts from a task's log.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[error("task {task} diverges at event {seq}: {problem}")]
#[non_exhaustive]
pub struct Divergence {
    /// The task.
    pub task: TaskId,
    /// The event that the code does not lead to.
    pub seq: Seq,
    /// Its step, if it has one.
    pub step: Option<StepPath>,
    /// How the code differs.
    pub problem: String,
}

/// What a rehearsal holds the flow against.
#[derive(Debug)]
pub(super) struct Rehearsal {
    seq: Seq,
    steps: usize,
    /// How the logged flow ended, if it did.
    end: Option<Result<Json, Cause>>,
    found: Option<Divergence>,
}

impl Driver {
    /// A driver that only runs the flow, answers it from the log, and keeps the first difference.
    pub fn rehearse(task: Task) -> Self {
        let end = match task.course {
            Course::Ended(Ending::Completed) => Some(Ok(task.output.clone().unwrap_or_else(Json::null))),
            Course::Forward => None,
            _ => task.flow_error.map(Err),
        };
        let rehearsal = Rehearsal { seq: task.seq, steps: task.steps.len(), end, found: None };
        Self {
            pace: Pace::Rehearsing,
            rehearsal: Some(Box::new(rehearsal)),
            ..Self::resume(task, EarlierHost::Gone)
        }
    }

    /// As [`rehearse`](Self::rehearse), for a definition that the task is to be migrated to.
    ///
    /// # Errors
    /// If the task cannot be migrated at all.
    pub fn rehearse_migration(task: Task, definition: Json) -> Result<Self, super::Refusal> {
        let (at, now, mut driver) = (task.seq, task.updated, Self::resume(task, EarlierHost::Gone));
        driver
            .command(now, super::Command::Migrate { definition, plan: Vec::new(), by: String::new(), at })?;
        Ok(Self::rehearse(driver.task))
    }

    /// The rehearsal's result, once its flow is no longer running.
    pub fn divergence(mut self) -> Option<Divergence> {
        if let Some(id) = self.first_unclaimed() {
            self.diverge(Some(id), format!("the flow no longer asks for {}", self.task.steps[id].path));
        }
        let rehearsal = self.rehearsal.as_ref()?;
        let now = self.run.as_ref().and_then(|run| run.output.clone());
        let problem = match (&rehearsal.end, self.task.steps.get(rehearsal.steps), now) {
            (None, ..) => None,
            (Some(_), Some(new), _) => Some(format!("the flow now goes on to {}", new.path)),
            (Some(Ok(was)), _, Some(now)) if *was != now => {
                let [was, now] = [was, &now].map(|output| self.task.show_value(output));
                Some(format!("the flow gave {was}, and now gives {now}"))
            }
            (Some(Err(_)), _, Some(_)) => Some("the flow failed, and now completes".into()),
            _ => None,
        };
        problem.into_iter().for_each(|problem| self.diverge(None, problem));
        self.rehearsal?.found
    }

    pub(super) fn diverge(&mut self, step: Option<StepId>, problem: String) {
        let Some(rehearsal) = &mut self.rehearsal else { return };
        let step = step.map(|id| &self.task.steps[id]);
        let seq = step.map_or(rehearsal.seq, |step| step.reached.0.min(rehearsal.seq));
        let found = Divergence {
            task: self.task.id().clone(),
            seq,
            step: step.map(|step| step.path.clone()),
            problem,
        };
        rehearsal.found.get_or_insert(found);
    }

    /// The flow has returned an error, or does not fit.
    pub(super) fn rehearsed_flow_left(&mut self, cause: Cause, reason: &str, step: Option<StepId>) {
        let is_expected = match self.rehearsal.as_ref().and_then(|rehearsal| rehearsal.end.as_ref()) {
            Some(end) => *end == Err(cause),
            None => cause == Cause::Failed,
        };
        if cause == Cause::Mismatch {
            self.diverge(step, reason.into());
        } else if !is_expected {
            self.diverge(step, format!("the flow now ends with an error: {reason}"));
        }
        self.run.iter_mut().for_each(|run| run.running = 0);
    }

    /// In a task that has ended, a failure that would now take another route is a difference too.
    pub(super) fn compare_recovery(&mut self, id: StepId, today: &Ask) {
        let step = &self.task.steps[id];
        if self.rehearsal.is_none() || !matches!(self.task.course, Course::Ended(_)) {
            return;
        }
        let recovery = |ask: &Ask| ask.intent.terms().map(|terms| (terms.effect, terms.check.is_some()));
        let was_unknown = step.attempts.iter().any(|attempt| {
            attempt.fault.as_ref().is_some_and(|fault| fault.kind == crate::FaultKind::Unknown)
        });
        let (was, now) = (step.ask.handling.on_failure, today.handling.on_failure);
        if matches!(step.phase, Phase::Failed | Phase::Skipped | Phase::Troubled) && was != now {
            self.diverge(
                Some(id),
                format!("the failure of {} went to `{was}`, and now goes to `{now}`", step.path),
            );
        } else if was_unknown && recovery(&step.ask) != recovery(today) {
            self.diverge(
                Some(id),
                format!("the unknown outcome of {} now meets another effect or check", step.path),
            );
        }
    }
}
