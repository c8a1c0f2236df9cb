//! What happens when each step of a flow fails, worked out before anything runs.

use std::fmt;

use humantime::format_duration;
use onceward::{Approval, Autonomy, Effect, OnFailure, Plain};
use serde::Serialize;

use crate::model::{ActionModel, Model};

/// How a flow bears failure. It displays as text.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Review {
    /// The flow's name.
    pub flow: String,
    /// Its calls, in the order of the file.
    pub steps: Vec<StepReview>,
    /// The most autonomy that all of its steps can bear.
    pub autonomy: Autonomy,
    /// What would let it bear more.
    pub advice: Vec<String>,
}

/// The five questions about one call.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepReview {
    /// The step's name.
    pub step: String,
    /// Its name after those of its sub-flows.
    pub path: String,
    /// What it does to the world.
    pub effect: Effect,
    /// Whether it needs a grant.
    pub needs_grant: bool,
    /// Whether its state can be found out after any failure, without a person.
    pub state_known: bool,
    /// Whether it can be repeated after an unknown outcome.
    pub retry_safe: bool,
    /// Whether what it does can be undone, or needs no undoing.
    pub can_undo: bool,
    /// The grounds for those three answers, in their order.
    pub because: [String; 3],
    /// Who takes over when it finally fails.
    pub takes_over: String,
    /// What the user is told.
    pub user_is_told: String,
    /// `autonomous` if its state is known and it can be undone, `confirm` if one of the two, else `prepare`.
    pub autonomy: Autonomy,
}

pub(crate) fn review(model: &Model) -> Review {
    let (mut steps, mut advice) = (Vec::<StepReview>::new(), Vec::new());
    let mut irreversible = None;
    let of_steps = model
        .calls()
        .filter_map(|call| Some((&call.action, &call.name, call.route, &model.plan.get(call.planned)?.path)));
    let proposed =
        model.actions.keys().filter(|_| model.is_open).map(|name| (name, name, OnFailure::Skip, name));
    for (name, step, route, path) in of_steps.chain(proposed) {
        let Some(action) = model.actions.get(name) else { continue };
        let step = review_step(model, (step, route), action, path.clone(), irreversible.as_deref());

        let checks = [("check", Some(action)), ("undo's check", action.undo.as_ref())];
        for (part, checked) in checks {
            if checked.and_then(|checked| checked.check.as_ref()).is_some_and(|check| check.settle.is_none())
            {
                advice.push(format!("{name}: its {part} has no `settle`, so \"not found\" opens a case; declare one that covers the longest time in flight plus the read lag"));
            }
        }
        if !step.state_known && action.check.is_none() {
            advice.push(format!("{name}: add a `check`, or `effect: idempotent` if the service honours keys, so that a lost reply needs no person"));
        }
        if !step.can_undo && !step.needs_grant {
            advice.push(format!("{name}: it cannot be undone and needs no approval"));
        }
        if let Some(earlier) = irreversible.as_ref().filter(|_| action.undo.is_some()) {
            advice.push(format!("{name}: it comes after {earlier}, which cannot be undone; before it, a failure here would roll back by itself"));
        }
        if !step.can_undo && !model.is_open {
            irreversible.get_or_insert_with(|| step.path.clone());
        }
        steps.push(step);
    }
    if model.on_case.is_none() && steps.iter().any(|step| step.effect != Effect::Read) {
        advice.push("add `on_case`, so that someone hears of a case without looking for it".into());
    }
    let mut said = std::collections::HashSet::new();
    advice.retain(|line| said.insert(line.clone()));
    Review {
        flow: model.name.clone(),
        autonomy: steps.iter().map(|step| step.autonomy).min().unwrap_or_default(),
        steps,
        advice,
    }
}

fn review_step(
    model: &Model,
    (step, route): (&str, OnFailure),
    action: &ActionModel,
    path: String,
    irreversible: Option<&str>,
) -> StepReview {
    let ttl = format_duration(action.key_ttl);
    let harmless = || (true, "it changes nothing".to_owned());
    let (state_known, known) = match (action.effect, action.check.as_ref().map(|check| check.settle)) {
        (Effect::Read, _) => harmless(),
        (_, Some(Some(settle))) => {
            (true, format!("its check is asked, and \"not found\" counts after {}", format_duration(settle)))
        }
        (Effect::Idempotent, _) => (true, format!("it is repeated under its key, for up to {ttl}")),
        (Effect::Once, Some(None)) => {
            (false, "its check can confirm it, but has no `settle`, so \"not found\" opens a case".into())
        }
        (Effect::Once, None) => (false, "after a timeout or a crash a person has to find out".into()),
    };
    let (retry_safe, safe) = match action.effect {
        Effect::Read => harmless(),
        Effect::Idempotent => (true, format!("the service keeps its key for {ttl}")),
        Effect::Once => (false, "it is tried again only when it certainly had no effect".into()),
    };
    let (can_undo, undone) = match (action.effect, &action.undo) {
        (Effect::Read, _) => harmless(),
        (_, Some(_)) => (true, "it has an undo".into()),
        (_, None) => (false, "it has no undo".into()),
    };
    let person =
        action.runbook.as_ref().map_or("a person".into(), |runbook| format!("a person (runbook: {runbook})"));
    let takes_over = match (route, irreversible) {
        _ if model.is_open => "the task's host, which gets the error".into(),
        (OnFailure::Skip, _) => "nobody: the flow goes on without it".into(),
        (OnFailure::Escalate, _) => format!("{person}, with nothing undone"),
        (OnFailure::RollbackSubflow, _) => format!("{person}, once its sub-flow is undone"),
        (OnFailure::Rollback, Some(earlier)) => {
            format!("{person}, if {earlier} stands, which cannot be undone")
        }
        (OnFailure::Rollback, None) => "the runtime, which undoes the earlier steps".into(),
    };
    let how = if model.on_case.is_some() {
        "`on_case` tells someone of each case"
    } else {
        "cases wait in `onceward cases`"
    };
    StepReview {
        step: step.into(),
        path,
        effect: action.effect,
        needs_grant: action.approval.map_or(!can_undo, |approval| approval == Approval::Required),
        state_known,
        retry_safe,
        can_undo,
        because: [known, safe, undone],
        takes_over,
        user_is_told: format!(
            "the report lists it as failed{}; {how}",
            if action.effect == Effect::Read { "" } else { " or unknown" }
        ),
        autonomy: match (state_known, can_undo) {
            (true, true) => Autonomy::Autonomous,
            (false, false) => Autonomy::Prepare,
            _ => Autonomy::Confirm,
        },
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "flow {} is valid, and can bear autonomy `{}`", Plain(&self.flow), self.autonomy)?;
        for step in &self.steps {
            let grant = if step.needs_grant { ", needs a grant" } else { "" };
            write!(f, "\n\n{} ({}{grant}): bears `{}`", Plain(&step.path), step.effect, step.autonomy)?;
            let answers = [
                ("state known", step.state_known),
                ("retry safe", step.retry_safe),
                ("can be undone", step.can_undo),
            ];
            for ((question, answer), because) in answers.into_iter().zip(&step.because) {
                write!(f, "\n  {question:<14} {}: {because}", if answer { "yes" } else { "no" })?;
            }
            write!(
                f,
                "\n  {:<14} {}\n  {:<14} {}",
                "takes over",
                Plain(&step.takes_over),
                "user is told",
                step.user_is_told
            )?;
        }
        if !self.advice.is_empty() {
            f.write_str("\n\nadvice")?;
        }
        self.advice.iter().try_for_each(|line| write!(f, "\n  {}", Plain(line)))
    }
}
