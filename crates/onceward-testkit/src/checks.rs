//! What must hold of any run. These judge by the ledger and by what the test itself allowed, and share no code with the runtime.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use onceward::testing::Target;
use onceward::{
    Autonomy, CaseKind, Decision, Effect as Kind, Entry, FaultKind, Grant, Report, State, Timestamp,
};

use crate::ledger::Sent;
use crate::stage::Scene;
use crate::{Effect, Ledger};

/// What the test's operator and person have allowed.
#[derive(Debug, Default)]
pub(crate) struct Allowed {
    pub grants: Vec<(Timestamp, Grant)>,
    /// Each decision given, with its case's kind, its step's path, and how many attempts had been sent by then.
    pub decisions: Vec<(CaseKind, Decision, String, usize)>,
    /// Whether the flow's code has been replaced.
    pub deployed: bool,
}

impl Allowed {
    fn count(&self, path: &str, counts: impl Fn(CaseKind, Decision) -> bool) -> usize {
        self.decisions
            .iter()
            .filter(|(kind, decision, step, _)| step == path && counts(*kind, *decision))
            .count()
    }

    fn repeats(&self, path: &str) -> usize {
        self.count(path, |kind, decision| (kind, decision) == (CaseKind::UnknownOutcome, Decision::Retry))
    }

    /// Whether a person allowed the step an attempt at one of these points among the attempts sent.
    fn approved(&self, path: &str, between: RangeInclusive<usize>) -> bool {
        self.decisions.iter().any(|(kind, decision, step, at)| {
            let allows = matches!(
                (kind, decision),
                (CaseKind::Approval | CaseKind::Resume, Decision::Approve)
                    | (CaseKind::UnknownOutcome, Decision::Retry)
            );
            allows && step == path && between.contains(at)
        })
    }

    fn by_hand(&self, path: &str) -> bool {
        self.count(path, |kind, decision| kind != CaseKind::UnknownOutcome && decision == Decision::Applied)
            > 0
    }
}

type Checked = Result<(), String>;

fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

pub(crate) fn check(scene: &Scene, allowed: &Allowed, report: &Report) -> Checked {
    let ledger = &scene.ledger;
    no_write_repeats(ledger, allowed)?;
    no_grant_is_overspent(ledger, allowed, report.autonomy)?;
    undos_are_orderly(ledger, allowed)?;
    report_matches(scene, allowed, report)?;
    let mismatch = report.cases.iter().find(|case| case.kind == CaseKind::Mismatch && !allowed.deployed);
    mismatch.map_or(Ok(()), |case| Err(format!("the flow is not deterministic: {}", case.reason)))?;
    let can_go_on = report.ended
        || !report.cases.is_empty()
        || !report.waiting.is_empty()
        || !report.running.is_empty()
        || report.state == State::NotStarted;
    ensure(can_go_on, || "the task has not ended, and waits for nothing".into())
}

fn no_write_repeats(ledger: &Ledger, allowed: &Allowed) -> Checked {
    let mut counts = std::collections::BTreeMap::new();
    ledger.effects.iter().for_each(|effect| *counts.entry(&effect.path).or_insert(0) += 1);
    counts.into_iter().try_for_each(|(path, count)| {
        ensure(count <= 1 + allowed.repeats(path), || format!("{path} took effect {count} times"))
    })
}

/// Each attempt that is no technical retry needs an approval of its own, or a use of a grant that is still valid.
fn no_grant_is_overspent(ledger: &Ledger, allowed: &Allowed, autonomy: Autonomy) -> Checked {
    let needs_grant = |sent: &Sent| {
        sent.target == Target::Action
            && (sent.terms.needs_grant || (sent.terms.is_write() && autonomy < Autonomy::Autonomous))
    };
    let is_valid = |(given, grant): &(Timestamp, Grant), sent: &Sent| {
        grant.action == sent.terms.action && (*given..given.plus(grant.ttl_ms)).contains(&sent.at)
    };
    let mut left: Vec<u32> = allowed.grants.iter().map(|(_, grant)| grant.uses).collect();
    let mut earlier = std::collections::HashMap::<&str, (&Sent, usize)>::new();
    for (at, sent) in ledger.sent.iter().enumerate().filter(|(_, sent)| needs_grant(sent)) {
        let (last, since) =
            earlier.insert(&sent.path, (sent, at + 1)).map_or((None, 0), |(last, since)| (Some(last), since));
        let is_technical = last.is_some_and(|last| {
            last.refused == Some(FaultKind::Transient)
                || (sent.terms.effect != Kind::Once && last.key == sent.key)
        });
        if is_technical {
            let is_covered = allowed.approved(&sent.path, 0..=at)
                || allowed.grants.iter().any(|grant| is_valid(grant, sent));
            ensure(is_covered, || format!("{} was retried after its grant had expired", sent.path))?;
        } else if !allowed.approved(&sent.path, since..=at) {
            let usable = allowed
                .grants
                .iter()
                .zip(&mut left)
                .filter(|(grant, left)| **left > 0 && is_valid(grant, sent));
            let (_, left) = usable
                .min_by_key(|((given, grant), _)| given.plus(grant.ttl_ms))
                .ok_or_else(|| format!("{} was attempted with no authority left", sent.path))?;
            *left -= 1;
        }
    }
    Ok(())
}

fn undos_are_orderly(ledger: &Ledger, allowed: &Allowed) -> Checked {
    let mut standing: Vec<&Effect> = Vec::new();
    // Whether all that happened since each of those has been taken back, so that the world can be compared.
    let mut comparable_from = 0;
    for effect in &ledger.effects {
        let Some(path) = effect.path.strip_suffix("[undo]") else {
            standing.push(effect);
            continue;
        };
        let Some(at) = standing.iter().rposition(|done| done.path == path) else {
            ensure(allowed.by_hand(path) || allowed.repeats(&effect.path) > 0, || {
                format!("{path} was undone, and had not taken effect")
            })?;
            comparable_from = standing.len();
            continue;
        };
        let is_in_order = |newer: &Effect| {
            !newer.terms.undo
                || newer.path.contains("[parallel]")
                || allowed.repeats(&newer.path) > 0
                || allowed.by_hand(&format!("{}[undo]", newer.path))
        };
        let skipped = standing[at + 1..].iter().find(|newer| !is_in_order(newer));
        skipped.map_or(Ok(()), |newer| Err(format!("{path} was undone before the newer {}", newer.path)))?;
        let (undone, (_, now)) = (standing.remove(at), &effect.change);
        if at == standing.len() && at >= comparable_from {
            ensure(undone.change.0 == *now, || {
                format!(
                    "the undo of {path} does not restore the world: it was {}, and is {now}",
                    undone.change.0
                )
            })?;
        } else {
            comparable_from = standing.len();
        }
    }
    Ok(())
}

/// The paths of the writes in one list of a report, and of its children's.
fn writes(scene: &Scene, report: &Report, list: fn(&Report) -> &[Entry]) -> BTreeSet<String> {
    let own = list(report)
        .iter()
        .filter(|entry| entry.write && entry.child.is_none())
        .map(|entry| scene.path(&report.task, &entry.place.path));
    own.chain(report.children.iter().flat_map(|child| writes(scene, child, list))).collect()
}

fn report_matches(scene: &Scene, allowed: &Allowed, report: &Report) -> Checked {
    let lists: [fn(&Report) -> &[Entry]; 4] =
        [|report| &report.done, |report| &report.undone, |report| &report.unknown, |report| &report.running];
    let (ledger, [done, undone, unknown, running]) =
        (&scene.ledger, lists.map(|list| writes(scene, report, list)));
    let happened: BTreeSet<&str> = ledger.effects.iter().map(|effect| effect.path.as_str()).collect();
    let has_happened = |path: &str| happened.contains(path) || allowed.by_hand(path);
    for path in done.iter().chain(&undone) {
        ensure(has_happened(path), || format!("the report has {path} as done, and it never took effect"))?;
    }
    for path in &undone {
        ensure(has_happened(&format!("{path}[undo]")), || {
            format!("the report has {path} as undone, and it stands")
        })?;
    }
    for Effect { path, target, .. } in ledger.effects.iter().filter(|effect| effect.target != Target::Notice)
    {
        let is_listed = match path.strip_suffix("[undo]") {
            Some(step) => undone.contains(step),
            None => done.contains(path) || undone.contains(path),
        };
        ensure(is_listed || unknown.contains(path) || running.contains(path), || {
            format!("{path} took effect, and the report does not say that it may have")
        })?;
        if *target == Target::Action && matches!(report.state, State::Failed | State::Cancelled) {
            let stands = ledger.stands(path) && !allowed.by_hand(&format!("{path}[undo]"));
            ensure(!stands, || format!("the report says `{}`, and {path} stands", report.state))?;
        }
    }
    Ok(())
}
