//! Running one piece of the user's code, with its time limit, and catching its panics.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, select};
use onceward_core::driver::{Input, Invocation, Purpose, Target, Ticket};
use onceward_core::{Fault, FaultKind, Json, Outcome, Reading, Terms, Timestamp};
use tracing::Instrument;

use super::Client;
use crate::action::{Code, Handler};
use crate::descriptors::DescriptorPermit;
use crate::flow::{Program, panic_message};
use crate::testing::Intercepted;
use crate::{Call, telemetry};

const CLEANUP_TIMEOUT_MS: u64 = 60_000;

/// A timeout and its grace, in milliseconds.
type Limits = (u64, u64);

fn fault(kind: FaultKind, error: impl AsRef<str>) -> Outcome {
    Outcome::Fault(Fault::new(kind, error))
}

/// Carries out the invocation, on the host's runtime, and tells the task how it ended.
///
/// Unless it has a `permit` or its step was admitted, it first waits for its file descriptors.
pub(super) async fn run(
    client: Arc<Client>,
    ticket: Ticket,
    invocation: Invocation,
    mut permit: Option<DescriptorPermit>,
) {
    if permit.is_none() && !invocation.is_admitted {
        permit = client.descriptors.acquire(count_descriptors(&client.program, &invocation)).await;
    }
    let Invocation { purpose, path, attempt, terms, .. } = &invocation;
    let span = tracing::info_span!(parent: &client.span, "call", otel.name = terms.action, otel.status_code = tracing::field::Empty, task = %client.task, step = %path, subflow = path.subflow(), agent = terms.agent.as_deref(), attempt, part = telemetry::part(purpose));
    let began = client.clock.now();
    let outcome = AssertUnwindSafe(in_time(&client, ticket, &invocation, began))
        .catch_unwind()
        .instrument(span.clone())
        .await
        .unwrap_or_else(|panic| fault(FaultKind::Unknown, panic_message(&*panic)));
    drop(permit);
    let shown = |text| if client.has_secrets { "left out, since the task has secrets" } else { text };
    span.in_scope(|| match &outcome {
        Outcome::Applied(_) => tracing::debug!("applied"),
        Outcome::Flawed { flaw, .. } => tracing::warn!(flaw = shown(flaw), "applied, with a flaw"),
        Outcome::Fault(fault) => {
            tracing::warn!(outcome = %fault.kind, error = shown(&fault.error), "not applied, or not known to be");
            span.record("otel.status_code", "ERROR");
        }
    });
    let code = code(&client.program, &invocation);
    code.inspect(|code| code.times.record(&terms.action, purpose, client.clock.now().ms_since(began)));
    let has_cleanup = || code.is_some_and(|code| code.cleanup.is_some());
    client.post(match outcome {
        Outcome::Fault(fault)
            if fault.kind == FaultKind::Unknown && *purpose == Purpose::Attempt && has_cleanup() =>
        {
            Input::GaveUp(ticket, fault)
        }
        outcome => input(purpose, ticket, outcome),
    });
}

async fn in_time(client: &Arc<Client>, ticket: Ticket, invocation: &Invocation, now: Timestamp) -> Outcome {
    let (work, over) = match begin(client, ticket, invocation, now) {
        Ok(begun) => begun,
        Err(outcome) => return outcome,
    };
    let limit = pin!(async {
        let sleep = {
            let _inside = client.timers.enter();
            client.clock.sleep_until(over)
        };
        sleep.await;
    });
    match select(work, limit).await {
        Either::Left((outcome, _)) => outcome,
        // The action's future is dropped here, so the attempt is over before anyone hears so.
        Either::Right(_) => fault(FaultKind::Unknown, "it timed out"),
    }
}

/// The user's future and when it is over at the latest; or else the outcome.
fn begin(
    client: &Arc<Client>,
    ticket: Ticket,
    invocation: &Invocation,
    now: Timestamp,
) -> Result<(BoxFuture<'static, Outcome>, Timestamp), Outcome> {
    let (handler, limits) = find(client, invocation)?;
    let own_limits =
        limits.map(|(timeout_ms, grace_ms)| (now.plus(timeout_ms), now.plus(timeout_ms).plus(grace_ms)));
    let (times_out, over) = own_limits.unwrap_or(invocation.times_out);
    // A host that was frozen may come here long after another has taken over.
    if now >= times_out {
        return Err(fault(FaultKind::Transient, "its time ran out before it could be sent"));
    }
    let call = Call {
        path: invocation.path.clone(),
        attempt: invocation.attempt,
        key: invocation.key,
        key_is_reused: invocation.key_is_reused,
        timeout: Duration::from_millis(times_out.ms_since(now)),
        client: client.clone(),
        ticket,
    };
    let args = match &invocation.purpose {
        Purpose::Cleanup(note) => note.clone().unwrap_or_else(Json::null),
        _ => invocation.args.clone(),
    };
    let work = match &client.interceptor {
        Some(intercept) => intercept(Intercepted {
            call,
            purpose: invocation.purpose.clone(),
            target: invocation.target,
            terms: Terms::clone(&invocation.terms),
            args,
            handler: handler.clone(),
        }),
        None => handler(call, args),
    };
    Ok((work, over))
}

pub(super) fn count_descriptors(program: &Program, invocation: &Invocation) -> u32 {
    code(program, invocation).map_or(0, |code| code.count_descriptors())
}

fn code<'a>(program: &'a Program, invocation: &Invocation) -> Option<&'a Arc<Code>> {
    let action = program.actions.get(&invocation.terms.action);
    match invocation.target {
        Target::Action => action,
        Target::Undo => action.and_then(|action| action.undo.as_ref()),
        Target::Notice => program.on_case.as_ref(),
    }
}

/// The code to run and, unless it is an attempt, its own limits; or else the outcome.
fn find<'a>(client: &'a Client, invocation: &Invocation) -> Result<(&'a Handler, Option<Limits>), Outcome> {
    let code = code(&client.program, invocation);
    let read =
        |code: &'a Arc<Code>| (&code.handler, Some((code.declared.timeout_ms, code.declared.grace_ms)));
    let found = match invocation.purpose {
        Purpose::Attempt => code.map(|code| (&code.handler, None)),
        Purpose::Check => code.and_then(|code| code.check.as_ref()).map(|(_, check)| read(check)),
        Purpose::Watch => code.and_then(|code| code.watch.as_ref()).map(read),
        Purpose::Cleanup(_) => {
            let cleanup = code.and_then(|code| {
                Some((code.cleanup.as_ref()?, Some((CLEANUP_TIMEOUT_MS, code.declared.grace_ms))))
            });
            return cleanup.ok_or(Outcome::Applied(Json::null()));
        }
    };
    found.ok_or_else(|| fault(FaultKind::Halt, "the program no longer has the code for this"))
}

fn input(purpose: &Purpose, ticket: Ticket, outcome: Outcome) -> Input {
    let read = |outcome| match outcome {
        Outcome::Applied(value) => Ok(value),
        Outcome::Flawed { flaw, .. } => Err(Fault::new(FaultKind::Halt, flaw)),
        Outcome::Fault(fault) => Err(fault),
    };
    match purpose {
        Purpose::Attempt => Input::Attempted(ticket, outcome),
        Purpose::Watch => {
            Input::Watched(ticket, read(outcome).map_or_else(Reading::NoAnswer, Reading::Answer))
        }
        Purpose::Check => {
            let decode =
                |value: Json| value.decode().map_err(|error| Fault::new(FaultKind::Halt, error.to_string()));
            Input::Checked(
                ticket,
                read(outcome).and_then(decode).map_or_else(Reading::NoAnswer, Reading::Answer),
            )
        }
        Purpose::Cleanup(_) => Input::CleanedUp(ticket, read(outcome).map(drop)),
    }
}
