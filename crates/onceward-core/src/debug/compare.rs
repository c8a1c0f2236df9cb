//! Where two logs part.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;

use crate::ladder::Route;
use crate::{Authority, Change, Event, Intent, Json, Record, Seq, Timestamp};

/// The first event in which two logs differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Difference {
    /// Its number.
    pub seq: Seq,
    /// The first log's event, unless that log has ended.
    pub first: Option<String>,
    /// The second log's.
    pub second: Option<String>,
}

/// Compares two logs, leaving aside what differs between any two runs: times, ids, keys and jitter.
pub fn first_difference(first: &[Record], second: &[Record]) -> Option<Difference> {
    let essence =
        |log: &[Record], at: usize| log.get(at).map(|record| (record.step.clone(), essence(&record.event)));
    let at = (0..first.len().max(second.len())).find(|&at| essence(first, at) != essence(second, at))?;
    let [first, second] = [first, second].map(|log| log.get(at).map(ToString::to_string));
    Some(Difference { seq: at as Seq + 1, first, second })
}

fn essence(event: &Event) -> Event {
    let (mut event, never, nobody) = (event.clone(), Timestamp::default(), Uuid::nil());
    match &mut event {
        // Two files may differ and still take the same steps.
        Event::TaskStarted(start) => {
            (start.task, start.nonce, start.definition, start.plan) =
                (nobody.into(), nobody, None, Vec::new())
        }
        Event::StepReached { ask, tentative } => {
            (ask.planned, *tentative) = (None, false);
            if let Intent::Notice { args, case, .. } = &mut ask.intent {
                (*args, *case) = (Json::null(), nobody);
            }
        }
        Event::AuthorityConsumed { authority: Authority::Decision(case) }
        | Event::CaseDecided { case, .. }
        | Event::CaseWithdrawn { case, .. } => *case = nobody,
        Event::ActionAttempted { key, deadline, .. } => (*key, *deadline) = (nobody, never),
        Event::ChildStarted { child, delegations } => (*child, *delegations) = (nobody.into(), Vec::new()),
        Event::SharedChanged { key, old, value } => {
            (*old, *value) = (None, None);
            // Digests are keyed for each store, and a child's id differs between runs.
            if !key.starts_with("pool/") {
                key.truncate(key.find('/').unwrap_or_default());
            }
        }
        Event::SharedRead { values, identity } => (*values, *identity) = (Vec::new(), None),
        Event::ArgumentsDigested { digest } => *digest = nobody,
        Event::AttemptNoted { note } => *note = Json::null(),
        Event::OutcomeUnknown { ended: at, .. }
        | Event::CheckAnswered { asked: at, .. }
        | Event::ClockGapNoticed { until: at }
        | Event::ClockRewound { from: at }
        | Event::IdleNoticed { since: at } => *at = never,
        Event::FailureRouted(routing) => {
            routing.reason.clear();
            if let Route::Retry(at) | Route::Check(at) = &mut routing.route {
                *at = never;
            }
        }
        Event::CaseOpened(case) => {
            case.id = nobody;
            case.changes
                .retain(|change| !matches!(change, Change::Idle { .. } | Change::ClockRewound { .. }));
        }
        _ => {}
    }
    event
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] =
            [&self.first, &self.second].map(|event| event.as_deref().unwrap_or("(the log has ended)"));
        write!(f, "the logs first differ at event {}\n  < {first}\n  > {second}", self.seq)
    }
}
