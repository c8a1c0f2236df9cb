//! Finding all that an event holds of users' own data.

use crate::{Change, Event, Fault, Finding, Intent, Json, Reading, Terms};

/// A piece of an event that came from a user, a model or a service.
pub enum Content<'a> {
    /// An input, arguments, an output, facts or a signal's data.
    Value(&'a mut Json),
    /// An error, a note, a person's name or a value of the context.
    Text(&'a mut String),
}

type Visit<'v> = &'v mut dyn FnMut(Content<'_>);

fn values<'a>(visit: Visit<'_>, values: impl IntoIterator<Item = &'a mut Json>) {
    values.into_iter().for_each(|value| visit(Content::Value(value)));
}

fn texts<'a>(visit: Visit<'_>, texts: impl IntoIterator<Item = &'a mut String>) {
    texts.into_iter().for_each(|text| visit(Content::Text(text)));
}

impl Event {
    /// Gives `visit` each piece of content. Names of flows, actions, steps, signals and agents are not content.
    pub fn visit_content(&mut self, visit: Visit<'_>) {
        match self {
            Self::TaskStarted(start) => {
                values(visit, [&mut start.input].into_iter().chain(&mut start.definition));
                texts(visit, start.context.values_mut());
            }
            Self::ContextChanged { context } => texts(visit, context.values_mut()),
            Self::GrantIssued(grant) => visit_grant(grant, visit),
            Self::ChildStarted { delegations, .. } => {
                delegations.iter_mut().for_each(|given| visit_grant(&mut given.grant, visit))
            }
            Self::ChildReported(status) => {
                values(visit, &mut status.output);
                texts(visit, &mut status.reason);
            }
            Self::FlowMigrated { definition, by, .. } => {
                values(visit, [definition]);
                texts(visit, [by]);
            }
            Self::StepReached { ask, .. } => visit_intent(&mut ask.intent, visit),
            Self::TermsChanged(terms) => texts(visit, &mut terms.runbook),
            Self::SignalReceived { data: value, .. }
            | Self::AttemptNoted { note: value }
            | Self::FactsRead { facts: Reading::Answer(value) }
            | Self::CheckAnswered { finding: Reading::Answer(Finding::Found(value)), .. } => {
                values(visit, [value])
            }
            Self::StepFailed(Fault { error: text, .. })
            | Self::ActionRefused { fault: Fault { error: text, .. }, .. }
            | Self::OutcomeUnknown { fault: Fault { error: text, .. }, .. }
            | Self::FactsRead { facts: Reading::NoAnswer(Fault { error: text, .. }) }
            | Self::CheckAnswered { finding: Reading::NoAnswer(Fault { error: text, .. }), .. }
            | Self::GrantRevoked { by: text, .. }
            | Self::TaskReopened { by: text }
            | Self::TaskStopped { reason: text }
            | Self::FlowLeft { reason: text, .. } => texts(visit, [text]),
            Self::ActionApplied { output, flaw, .. } => {
                values(visit, output);
                texts(visit, flaw);
            }
            Self::CaseOpened(case) => {
                texts(visit, [&mut case.reason]);
                case.changes.iter_mut().for_each(|change| visit_change(change, visit));
            }
            Self::CaseDecided { verdict, .. } => {
                values(visit, verdict.output.iter_mut().chain(&mut verdict.args));
                texts(visit, [&mut verdict.by].into_iter().chain(&mut verdict.note));
            }
            Self::TaskEnded { output, .. } => values(visit, output),
            Self::AutonomyNarrowed { .. }
            | Self::CallHeld { .. }
            | Self::ClockGapNoticed { .. }
            | Self::ClockRewound { .. }
            | Self::ArgumentsDigested { .. }
            | Self::SecretsDeclared { .. }
            | Self::CallGuarded(_)
            | Self::CallYielded { .. }
            | Self::SharedRead { .. }
            | Self::SharedChanged { .. }
            | Self::TaskContinued {}
            | Self::StepPassed {}
            | Self::StepDropped {}
            | Self::BranchFailed { .. }
            | Self::AuthorityConsumed { .. }
            | Self::ActionAttempted { .. }
            | Self::CheckAnswered { finding: Reading::Answer(Finding::NotFound), .. }
            | Self::FailureRouted(_)
            | Self::Compensated {}
            | Self::CaseWithdrawn { .. }
            | Self::IdleNoticed { .. } => {}
        }
    }
}

fn visit_grant(grant: &mut crate::Grant, visit: Visit<'_>) {
    texts(visit, [&mut grant.by]);
    for condition in &mut grant.conditions {
        if let crate::Condition::OneOf(_, allowed) = condition {
            values(visit, allowed);
        }
    }
}

fn visit_intent(intent: &mut Intent, visit: Visit<'_>) {
    // Terms are shared until they are changed.
    if intent.terms().is_some_and(|terms| terms.runbook.is_some()) {
        texts(visit, intent.terms_mut().and_then(|Terms { runbook, .. }| runbook.as_mut()));
    }
    match intent {
        Intent::Call { args, show, .. } => values(visit, [args].into_iter().chain(show)),
        Intent::Notice { args: value, .. } | Intent::Child { args: value, .. } | Intent::Value { value } => {
            values(visit, [value])
        }
        Intent::Fail { error } | Intent::Halt { error } => texts(visit, [error]),
        Intent::Undo { .. }
        | Intent::Pause
        | Intent::TimedPause { .. }
        | Intent::Mark
        | Intent::Sleep { .. }
        | Intent::Signal { .. }
        | Intent::Subflow
        | Intent::Parallel { .. } => {}
    }
}

fn visit_change(change: &mut Change, visit: Visit<'_>) {
    match change {
        Change::Idle { .. } | Change::ClockRewound { .. } => {}
        Change::Context { was, now, .. } => texts(visit, was.iter_mut().chain(now)),
        Change::Facts { was, now } => values(visit, was.iter_mut().chain([now])),
        Change::Unreadable { error } => texts(visit, [error]),
    }
}
