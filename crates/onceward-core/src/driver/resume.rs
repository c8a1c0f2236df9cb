//! Rule 13: no write into a world that has changed, unasked.

use std::collections::BTreeSet;

use super::attempt::Stage;
use super::{Driver, Errand, Purpose, Ticket};
use crate::ladder::Role;
use crate::task::{Step, StepId};
use crate::{CaseKind, Change, Event, Json, Reading, Timestamp};

impl Driver {
    /// Records a gap if something that could have moved at `due` moves only now.
    pub(super) fn notice_idle(&mut self, due: Timestamp) {
        let since = due.max(self.task.decided);
        if self.task.idle.is_none() && self.now.ms_since(since) > self.task.start.resume_within_ms {
            self.record_at(None, Event::IdleNoticed { since });
        }
    }

    /// Has the step's watch read, if it has one, and says whether the attempt waits for that.
    pub(super) fn read_facts(&mut self, id: StepId) -> bool {
        let step = &self.task.steps[id];
        let Some(retry) = step.terms().and_then(|terms| terms.watch) else { return false };
        let again = watch_tries_again(step).then(|| step.touched.1.plus(retry.delay_ms(step.unanswered, 0)));
        if again.is_none_or(|at| self.is_due(id, at)) {
            self.invoke(id, Purpose::Watch, Errand::Own);
        }
        true
    }

    pub(super) fn watched(&mut self, ticket: Ticket, facts: Reading<Json>) {
        let (true, Some(id)) = (self.redeem(ticket), ticket.step) else { return };
        if matches!(facts, Reading::NoAnswer(_))
            || self.task.steps[id].facts.latest.as_deref() != Some(&facts)
        {
            self.record(id, Event::FactsRead { facts });
        }
        if !watch_tries_again(&self.task.steps[id]) {
            self.gate(id, Stage::Watched);
        }
    }

    /// All that has changed under a step's next attempt.
    pub(super) fn changes(&self, id: StepId) -> Vec<Change> {
        let step = &self.task.steps[id];
        if !step.is_write() || step.role() == Role::Notice {
            return Vec::new();
        }
        let mut changes = Vec::from_iter(self.idle_change());
        changes.append(&mut self.context_changes());
        changes.extend(changed_facts(step));
        changes
    }

    pub(super) fn idle_change(&self) -> Option<Change> {
        let idle = self.task.idle.map(|(since, ms)| Change::Idle { since, ms });
        self.task.rewound_ms.map(|ms| Change::ClockRewound { ms }).or(idle)
    }

    pub(super) fn context_changes(&self) -> Vec<Change> {
        let (was, now) = (&self.task.baseline, &self.task.context);
        if was == now {
            return Vec::new();
        }
        let keys: BTreeSet<&String> =
            was.keys().chain(now.keys()).filter(|&key| was.get(key) != now.get(key)).collect();
        let change = |key: &String| Change::Context {
            key: key.clone(),
            was: was.get(key).cloned(),
            now: now.get(key).cloned(),
        };
        keys.into_iter().map(change).collect()
    }

    pub(super) fn ask_to_resume(&mut self, id: StepId, changes: Vec<Change>) {
        let reason =
            format!("{} does not go on unasked, because things have changed", self.task.steps[id].path);
        self.open_step_case(id, CaseKind::Resume, reason, changes);
    }
}

fn watch_tries_again(step: &Step) -> bool {
    let retry = step.terms().and_then(|terms| terms.watch);
    matches!(step.facts.latest.as_deref(), Some(Reading::NoAnswer(fault)) if !step.facts.waived && step.may_ask_again(fault, retry))
}

/// How the last reading of a step's watch differs from what its permission rests on.
pub(super) fn changed_facts(step: &Step) -> Option<Change> {
    step.terms()?.watch?;
    match step.facts.latest.as_deref()? {
        Reading::Answer(now) if step.facts.baseline.as_ref() == Some(now) => None,
        Reading::Answer(now) => Some(Change::Facts {
            was: crate::json::unless_null(step.facts.baseline.clone()),
            now: now.clone(),
        }),
        Reading::NoAnswer(_) if step.facts.waived => None,
        Reading::NoAnswer(fault) => Some(Change::Unreadable { error: fault.error.clone() }),
    }
}
