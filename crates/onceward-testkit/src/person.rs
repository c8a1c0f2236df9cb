//! The person, and the sender of signals, of a run that is played to its end.

use onceward::{CaseKind, CaseView, Decision, Verdict};
use serde::Serialize;

use crate::{At, Fault, Run, lock};

/// A flow that asks more often than this is left waiting.
const MAX_QUESTIONS: usize = 200;
const PERSON: &str = "tester";

impl<S: Default + Serialize + Send + 'static> Run<S> {
    pub(crate) fn played(mut self) -> Self {
        // What has been left unanswered: cases by their ids, and waits by their paths.
        let mut left = Vec::new();
        for _ in 0..MAX_QUESTIONS {
            if self.violation_so_far() || !self.take_turn(&mut left) {
                break;
            }
        }
        self.let_writes_land();
        self
    }

    fn violation_so_far(&self) -> bool {
        self.report.is_err() || !lock(&self.stage.scene).broken.is_empty()
    }

    fn let_writes_land(&mut self) -> bool {
        let lands_by = lock(&self.stage.scene).lands_by;
        let is_pending = self.report.is_ok() && lands_by >= self.now();
        if is_pending {
            self.wait_until(lands_by.plus(1));
        }
        is_pending
    }

    /// Answers one case, sends one signal or sits through one wait. Says whether there was any.
    fn take_turn(&mut self, left: &mut Vec<String>) -> bool {
        let Ok(report) = &self.report else { return false };
        let case = report.cases.iter().find(|case| !left.contains(&case.id.to_string())).cloned();
        let signal = report
            .waiting
            .iter()
            .filter(|wait| wait.kind == "signal" && !left.iter().any(|path| wait.place.path == *path))
            .find_map(|wait| {
                let (name, data) = self.test.signals.iter().find(|(name, _)| *name == wait.place.step)?;
                Some((wait.place.path.clone(), name.clone(), data.clone()))
            });
        let timer = report
            .waiting
            .iter()
            .filter_map(|wait| wait.until)
            .chain(report.cases.iter().filter_map(|case| case.deadline))
            .min()
            .filter(|&until| until > self.now());
        let may_cancel = report.next.contains(&onceward::Next::Cancel);
        let (subject, options, truth) = match (&case, &signal, timer) {
            // Nobody can tell the truth about a write that is still on its way.
            (Some(case), ..) if case.kind == CaseKind::UnknownOutcome && self.let_writes_land() => {
                return true;
            }
            (Some(case), ..) => {
                let truth = self.usual_answer(case);
                let lies = [Decision::Applied, Decision::NotApplied];
                let others = case.decisions.iter().filter(|&other| {
                    !lies.contains(other) && truth.as_ref().is_none_or(|usual| usual.decision != *other)
                });
                (
                    case.id.to_string(),
                    others
                        .copied()
                        .map(Fault::Answer)
                        .chain(truth.is_some().then_some(Fault::Silence))
                        .collect(),
                    truth,
                )
            }
            (None, Some((path, ..)), _) => (path.to_string(), vec![Fault::Silence], None),
            (None, None, Some(until)) => {
                self.wait_until(until);
                return true;
            }
            (None, None, None) => return false,
        };
        let options = options.into_iter().chain(may_cancel.then_some(Fault::Cancel)).collect();
        let fault = self.in_time(|stage| stage.pass_next(At::Question, options));
        let result = match (fault, case, signal, truth) {
            (Some(Fault::Cancel), ..) => self.command(async |_, task| task.cancel(PERSON, None).await),
            (Some(Fault::Answer(decision)), Some(case), ..) => self.answer(&case, decision.by(PERSON)),
            (None, Some(case), _, Some(usual)) => self.answer(&case, usual),
            (None, None, Some((_, name, data)), _) => {
                self.command(async |_, task| task.signal(&name, &data).await)
            }
            _ => {
                left.push(subject);
                Ok(())
            }
        };
        if let Err(error) = result {
            self.in_time(|stage| stage.tell(format!("refused: {error}")));
        }
        true
    }

    fn usual_answer(&self, case: &CaseView) -> Option<Verdict> {
        let scene = lock(&self.stage.scene);
        let effect = scene.ledger.effects.iter().rfind(|effect| {
            case.place.as_ref().is_some_and(|place| scene.path(&case.task, &place.path) == effect.path)
        });
        match (case.kind, effect) {
            (CaseKind::Approval | CaseKind::Pause | CaseKind::Resume, _) => {
                Some(Decision::Approve.by(PERSON))
            }
            (CaseKind::UnknownOutcome, Some(effect)) => {
                Some(Decision::Applied.by(PERSON).output(effect.output.clone()))
            }
            (CaseKind::UnknownOutcome, None) => Some(Decision::NotApplied.by(PERSON)),
            _ => None,
        }
    }
}
