//! Standing between the runtime and the world: injecting faults into calls, and keeping the ledger.

use std::future::pending;
use std::sync::Arc;

use onceward::testing::{Intercepted, Outcome, Purpose, Target};
use onceward::{Clock, Effect as Kind, Event, FaultKind, Finding, Json};
use serde_json::{Value, json};

use crate::ledger::Sent;
use crate::stage::{RESTART, Stage, Told};
use crate::{At, Effect, Fault, lock};

const LATE_WITHOUT_CHECK_MS: u64 = 5000;

/// The outputs that an action may give where its code is not run.
pub(crate) type Examples = Arc<dyn Fn(&str) -> Vec<Value> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Interceptor {
    pub stage: Arc<Stage>,
    pub life: u32,
    pub observe: Arc<dyn Fn() -> Json + Send + Sync>,
    /// Set if the world is simulated, and none of the actions' code runs.
    pub examples: Option<Examples>,
}

fn refusal(kind: FaultKind) -> Outcome {
    Outcome::Fault(onceward::testing::Fault::new(kind, "an injected fault"))
}

impl Interceptor {
    pub async fn intercept(self, call: Intercepted) -> Outcome {
        self.stage.if_alive(self.life).await;
        let path = self.path(&call);
        let (fault, sent) = match call.purpose {
            Purpose::Cleanup(_) if self.examples.is_some() => return Outcome::Applied(Json::null()),
            Purpose::Cleanup(_) => return call.proceed().await,
            Purpose::Check => {
                (self.stage.pass_next(|n| At::check(&path, n), Fault::OF_CHECKS.to_vec()), None)
            }
            Purpose::Watch => {
                (self.stage.pass_next(|n| At::watch(&path, n), Fault::OF_WATCHES.to_vec()), None)
            }
            Purpose::Attempt => {
                let (sent, options) = (
                    self.note_sent(&call, &path),
                    if call.terms.is_write() { Fault::OF_WRITES } else { Fault::OF_READS },
                );
                (self.stage.pass(At::attempt(&path, call.call.attempt()), options.to_vec()), Some(sent))
            }
        };
        let outcome = match fault {
            Some(Fault::Transient) => refusal(FaultKind::Transient),
            Some(Fault::Rejected) => refusal(FaultKind::Rejected),
            Some(Fault::Halt) => refusal(FaultKind::Halt),
            Some(Fault::RequestLost) => pending().await,
            Some(Fault::CrashBefore) => self.stage.crash(RESTART).await,
            Some(Fault::LandsLate) => self.land_late(call),
            _ => self.perform(&call, &path, fault == Some(Fault::Drift)).await,
        };
        match (fault, &outcome, sent) {
            (Some(Fault::ReplyLost), ..) => pending().await,
            (Some(Fault::CrashAfter), ..) => self.stage.crash(RESTART).await,
            (Some(Fault::Panic), ..) => std::panic::resume_unwind(Box::new("an injected panic")),
            (_, Outcome::Fault(fault), Some(sent)) if fault.kind != FaultKind::Unknown => {
                lock(&self.stage.scene).ledger.sent[sent].refused = Some(fault.kind);
            }
            _ => {}
        }
        outcome
    }

    fn path(&self, call: &Intercepted) -> String {
        lock(&self.stage.scene).path(call.call.task(), call.call.path().as_str())
    }

    fn note_sent(&self, call: &Intercepted, path: &str) -> usize {
        let mut scene = lock(&self.stage.scene);
        let is_this = |record: &onceward::Record| {
            matches!(record.event, Event::ActionAttempted { attempt, .. } if attempt == call.call.attempt())
                && record.step.as_ref() == Some(call.call.path())
        };
        if !scene.log_of(call.call.task()).is_some_and(|log| log.records.iter().rev().any(is_this)) {
            scene.broken.push(format!("an attempt of {path} left before it was stored"));
        }
        if scene.drifted.get(path).is_some_and(|&(_, approved)| !approved) {
            scene.broken.push(format!(
                "{path} was attempted although its facts had changed, and nobody had approved that"
            ));
        }
        let Intercepted { terms, target, args, .. } = call.clone();
        let (key, at) = (call.call.key().to_string(), self.stage.clock.now());
        scene.ledger.sent.push(Sent { path: path.into(), key, args, at, terms, target, refused: None });
        scene.ledger.sent.len() - 1
    }

    /// The request outlives its attempt, and even its host.
    fn land_late(&self, call: Intercepted) -> Outcome {
        let settle_ms = call.terms.check.and_then(|check| check.get_settle_ms());
        let late_ms = settle_ms.map_or(LATE_WITHOUT_CHECK_MS, |settle_ms| settle_ms.saturating_sub(1));
        let (world, lands) = (self.clone(), self.stage.clock.now().plus(late_ms));
        let mut scene = lock(&self.stage.scene);
        scene.lands_by = scene.lands_by.max(lands);
        tokio::spawn(async move {
            world.stage.clock.sleep_until(lands).await;
            world.perform(&call, &world.path(&call), false).await
        });
        refusal(FaultKind::Unknown)
    }

    async fn perform(&self, call: &Intercepted, path: &str, drifts: bool) -> Outcome {
        let is_write = call.purpose == Purpose::Attempt && call.terms.is_write();
        let before = is_write.then(|| (self.observe)());
        let outcome = match &self.examples {
            Some(examples) => Outcome::Applied(self.simulate(call, examples)),
            None => call.proceed().await,
        };
        match (&call.purpose, outcome, before) {
            (Purpose::Watch, Outcome::Applied(facts), _) => {
                Outcome::Applied(self.drift(call, path, facts, drifts))
            }
            (_, outcome, Some(before)) => {
                self.enter(call, path, &outcome, (before, (self.observe)()));
                outcome
            }
            (_, outcome, None) => outcome,
        }
    }

    /// The effect that the service would take this attempt to be a repeat of.
    fn earlier_effect(&self, call: &Intercepted) -> Option<Effect> {
        let (key, now) = (call.call.key().to_string(), self.stage.clock.now());
        let is_known = |effect: &&Effect| match call.purpose {
            Purpose::Attempt => {
                call.terms.effect == Kind::Idempotent && now.ms_since(effect.at) <= call.terms.key_ttl_ms
            }
            _ => true,
        };
        lock(&self.stage.scene)
            .ledger
            .effects
            .iter()
            .rev()
            .filter(|effect| effect.key == key)
            .find(is_known)
            .cloned()
    }

    fn simulate(&self, call: &Intercepted, examples: &Examples) -> Json {
        match (&call.purpose, self.earlier_effect(call)) {
            (Purpose::Check, found) => {
                Json::encode(&found.map_or(Finding::NotFound, |effect| Finding::Found(effect.output)))
                    .unwrap_or_else(|_| Json::null())
            }
            (Purpose::Attempt, Some(earlier)) => earlier.output,
            (Purpose::Attempt, None) if call.target == Target::Action => {
                let examples = examples(&call.terms.action);
                examples.get(self.stage.pick(examples.len())).cloned().unwrap_or_default().into()
            }
            _ => json!({}).into(),
        }
    }

    /// The first reading that a step stores sets what its permission rests on, so only a later one can be a change.
    fn drift(&self, call: &Intercepted, path: &str, facts: Json, drifts: bool) -> Json {
        let mut scene = lock(&self.stage.scene);
        let is_reading = |record: &onceward::Record| {
            matches!(record.event, Event::FactsRead { facts: onceward::testing::Reading::Answer(_) })
                && record.step.as_ref() == Some(call.call.path())
        };
        let is_first = !scene.log_of(call.call.task()).is_some_and(|log| log.records.iter().any(is_reading));
        let (times, approved) = scene.drifted.entry(path.into()).or_insert((0, true));
        if drifts {
            (*times, *approved) = (*times + 1, is_first);
        }
        if *times == 0 { facts } else { json!({ "drifted": *times, "from": facts }).into() }
    }

    /// A write has taken effect if it says so, or if the world has changed whatever it says.
    fn enter(&self, call: &Intercepted, path: &str, outcome: &Outcome, change: (Json, Json)) {
        let is_repeat = self.earlier_effect(call).is_some();
        let (mut scene, has_changed) = (lock(&self.stage.scene), change.0 != change.1);
        let output = match outcome {
            _ if is_repeat && !has_changed => return,
            Outcome::Fault(_) if !has_changed => return,
            Outcome::Fault(_) | Outcome::Flawed { output: None, .. } => Json::null(),
            Outcome::Applied(output) | Outcome::Flawed { output: Some(output), .. } => output.clone(),
        };
        if is_repeat {
            let (before, after) = &change;
            scene.broken.push(format!("{path} claims to be idempotent, but a repeat under its key changed the world from {before} to {after}"));
        }
        let Intercepted { terms, target, args, .. } = call.clone();
        let (key, at, told) =
            (call.call.key().to_string(), self.stage.clock.now(), Told::Effect(scene.ledger.effects.len()));
        scene.ledger.effects.push(Effect { path: path.into(), key, args, output, at, terms, target, change });
        scene.story.push((at, told));
    }
}
