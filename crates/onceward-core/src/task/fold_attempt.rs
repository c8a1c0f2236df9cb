//! Applying the events of an attempt: its authority, its outcome, and what is learnt of it later.

use super::fold::{Folded, require};
use super::{Attempt, Fate, Phase, Step, StepId, Task};
use crate::grant::Spent;
use crate::{Authority, Event, Fault, FaultKind, Finding, Json, Reading, Seq, Timestamp};

impl Task {
    pub(super) fn apply_to_attempt(&mut self, id: StepId, event: &Event) -> Folded {
        require(self.steps[id].terms().is_some(), "its step has no action")?;
        let (seq, now, context_epoch) = (self.seq, self.updated, self.context_epoch);
        if let Event::AuthorityConsumed { authority: Authority::Grant(number) } = event {
            let state = self.grants.get_mut(*number).ok_or("its grant was never given")?;
            require(state.spent.uses < state.grant.uses, "its grant is spent")?;
            let cost = self.steps[id].args.as_ref().and_then(|args| state.grant.cost(args));
            state.spent = state.spent.plus(cost.unwrap_or(Spent { uses: 1, millionths: 0 }));
        }
        self.change(id, |step| match event {
            Event::AuthorityConsumed { authority } => step.consume(*authority),
            Event::ActionAttempted { attempt, key, deadline } => {
                require(matches!(step.phase, Phase::Ready(_)), "its step is not ready for an attempt")?;
                require(*attempt as usize == step.attempts.len() + 1, "its attempt is out of sequence")?;
                let (key, started, ended, fate) = (*key, now, *deadline, Fate::InFlight);
                step.begin(Attempt {
                    seq,
                    key,
                    started,
                    ended,
                    observed: now,
                    is_age_unknown: false,
                    fate,
                    ruled: false,
                    fault: None,
                    note: None,
                    context_epoch,
                });
                Ok(())
            }
            Event::AttemptNoted { note } => step
                .attempts
                .last_mut()
                .map(|attempt| attempt.note = Some(note.clone()))
                .ok_or("no attempt was made"),
            Event::ActionApplied { attempt, output, flaw } => {
                step.end(*attempt, Fate::Applied, now)?;
                step.apply_effect(seq, *attempt, output.as_ref(), flaw.as_deref());
                Ok(())
            }
            Event::ActionRefused { attempt, fault } => step.fail(*attempt, Fate::Refused, fault, now),
            Event::OutcomeUnknown { attempt, fault, ended } => {
                step.fail(*attempt, Fate::InDoubt, fault, *ended)?;
                step.attempts[*attempt as usize - 1].observed = now;
                Ok(())
            }
            Event::ClockGapNoticed { until } => {
                step.discount_clock_gap(*until);
                Ok(())
            }
            Event::CheckAnswered { asked, finding } => step.checked(seq, *asked, finding, context_epoch),
            Event::FactsRead { facts } => {
                step.read_facts(facts);
                Ok(())
            }
            _ => Err("it is not about a step"),
        })
    }
}

impl Step {
    fn consume(&mut self, authority: Authority) -> Folded {
        if let Authority::Decision(case) = authority {
            let approval = self.approval.as_mut().filter(|approval| approval.case == case && !approval.spent);
            approval.ok_or("its approval was never given, or is spent")?.spent = true;
        }
        self.authority = Some(authority);
        Ok(())
    }

    fn begin(&mut self, attempt: Attempt) {
        self.attempts.push(attempt);
        (self.phase, self.fault, self.licensed) = (Phase::InFlight, None, false);
        (self.facts.waived, self.unanswered, self.checked, self.check_spent) = (false, 0, false, None);
    }

    fn end(&mut self, number: u32, fate: Fate, ended: Timestamp) -> Result<&mut Attempt, &'static str> {
        let attempt =
            self.attempts.get_mut((number as usize).wrapping_sub(1)).ok_or("its attempt was never made")?;
        require(fate != Fate::InDoubt || attempt.fate == Fate::InFlight, "its attempt has ended already")?;
        (attempt.fate, attempt.ruled, attempt.ended) = (fate, false, ended);
        Ok(attempt)
    }

    /// Whether the step may take its course from what its attempts now say.
    fn is_open_to_news(&self) -> bool {
        !self.is_finished() && self.attempts.last().is_some_and(|last| last.fate != Fate::InFlight)
    }

    fn apply_effect(&mut self, seq: Seq, number: u32, output: Option<&Json>, flaw: Option<&str>) {
        if self.applied.is_none() {
            (self.applied, self.output) = (Some(seq), output.cloned());
        }
        self.absorb_doubts(number as usize - 1);
        if self.is_open_to_news() {
            match flaw {
                Some(flaw) => self.trouble(Fault::new(FaultKind::Halt, flaw)),
                None => (self.phase, self.fault) = (Phase::Done, None),
            }
        }
    }

    /// An idempotent service has made one effect of all attempts that it could tell were the same.
    fn absorb_doubts(&mut self, applied: usize) {
        let Some(ttl_ms) = self.terms().filter(|_| self.is_idempotent()).map(|terms| terms.key_ttl_ms) else {
            return;
        };
        let Attempt { started, context_epoch, .. } = self.attempts[applied];
        for other in &mut self.attempts {
            let same_to_service = other.context_epoch == context_epoch
                && !other.is_age_unknown
                && started.ms_since(other.started) <= ttl_ms;
            if other.fate == Fate::InDoubt && same_to_service {
                other.fate = Fate::Absent;
            }
        }
    }

    fn fail(&mut self, number: u32, fate: Fate, fault: &Fault, ended: Timestamp) -> Folded {
        let was_in_flight = self.phase == Phase::InFlight && number as usize == self.attempts.len();
        let was_applied =
            self.attempts.get((number as usize).wrapping_sub(1)).is_some_and(|a| a.fate == Fate::Applied);
        self.end(number, fate, ended)?.fault = Some(fault.clone().into());
        if was_applied && self.attempts.iter().all(|attempt| attempt.fate != Fate::Applied) {
            (self.applied, self.fault) = (None, Some(fault.clone().into()));
        }
        if !self.is_open_to_news() {
            return Ok(());
        }
        if self.applied.is_some() {
            if was_in_flight {
                (self.phase, self.fault) = (Phase::Done, None);
            }
        } else if was_in_flight || self.fault.as_ref().is_some_and(|known| known.kind == FaultKind::Unknown) {
            self.trouble(fault.clone());
        }
        Ok(())
    }

    /// Rule 6: what an answer of the check proves.
    fn checked(
        &mut self,
        seq: Seq,
        asked: Timestamp,
        finding: &Reading<Finding<Json>>,
        context_epoch: u32,
    ) -> Folded {
        require(matches!(self.phase, Phase::Checking(_)), "its step was not being checked")?;
        (self.phase, self.checked) = (Phase::Troubled, true);
        match finding {
            Reading::Answer(Finding::Found(output)) => self.found(seq, Some(output.clone()), false),
            Reading::Answer(Finding::NotFound)
                if self.doubts().any(|doubt| doubt.context_epoch != context_epoch) =>
            {
                self.check_spent =
                    Some("its check finds nothing, but under another context than the attempt's");
            }
            Reading::Answer(Finding::NotFound) if self.get_settle_ms().is_none() => {
                self.check_spent = Some(
                    "its check finds nothing so far, but declares no `settle`, so the write may still appear",
                );
            }
            Reading::Answer(Finding::NotFound) if self.settled_at() == Timestamp::MAX => {
                self.check_spent = Some("its check finds nothing so far, but its work may still be running");
            }
            Reading::Answer(Finding::NotFound) if asked >= self.settled_at() => self.clear_doubts(false),
            Reading::Answer(Finding::NotFound) => self.unanswered = 0,
            Reading::NoAnswer(fault) => {
                self.unanswered += 1;
                if !self
                    .may_ask_again(fault, self.terms().and_then(|terms| terms.check).map(|check| check.retry))
                {
                    self.check_spent = Some("its check gives no answer");
                }
            }
        }
        Ok(())
    }

    /// From when on no request of an attempt in doubt can still land.
    pub(crate) fn settled_at(&self) -> Timestamp {
        let settle_ms = self.get_settle_ms().unwrap_or(0);
        self.doubts().map(|doubt| doubt.ended.plus(settle_ms)).max().unwrap_or_default()
    }

    /// Whether a check or a watch that gave no answer is worth another try.
    pub(crate) fn may_ask_again(&self, fault: &Fault, retry: Option<crate::Retry>) -> bool {
        matches!(fault.kind, FaultKind::Transient | FaultKind::Unknown)
            && retry.is_some_and(|retry| self.unanswered < retry.attempts)
    }

    fn read_facts(&mut self, facts: &Reading<Json>) {
        match facts {
            Reading::Answer(facts) => {
                self.unanswered = 0;
                // Facts that first appear after a person was told that there are none are a change.
                if !self.facts.waived {
                    self.facts.baseline.get_or_insert_with(|| facts.clone());
                }
            }
            Reading::NoAnswer(_) => self.unanswered += 1,
        }
        self.facts.latest = Some(facts.clone().into());
    }
}
