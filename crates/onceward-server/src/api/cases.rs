//! Listing and answering cases.

use onceward::store::Query;
use onceward::{CaseId, CaseKind, Decision, Handover, Json, Report, TaskId, Timestamp, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::reporting;
use super::values::{PageSize, Span, page_size};
use crate::problem::Problem;
use crate::routes::{Cx, Nothing};

/// A case with all that a person needs to take over.
#[derive(Serialize, JsonSchema)]
pub(crate) struct OpenCase {
    #[serde(flatten)]
    handover: Handover,
    /// Each decision on offer, with what it will do.
    offers: Vec<Offer>,
}

#[derive(Serialize, JsonSchema)]
struct Offer {
    decision: Decision,
    effect: &'static str,
}

impl From<Handover> for OpenCase {
    fn from(handover: Handover) -> Self {
        let offer = |&decision: &Decision| Offer { decision, effect: decision.effect(handover.case.kind) };
        Self { offers: handover.case.decisions.iter().map(offer).collect(), handover }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    kind: Option<CaseKind>,
    flow: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    limit: Option<PageSize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CasePage {
    cases: Vec<OpenCase>,
    /// The `after` of the next page, if there is one.
    next: Option<String>,
}

pub(super) async fn list(cx: Cx, filter: Filter) -> Result<CasePage, Problem> {
    let place = |text: String| {
        let (ms, case) = text.split_once('.')?;
        Some((Timestamp::from_ms(ms.parse().ok()?), case.parse().ok()?))
    };
    let after = filter
        .after
        .map(|text| place(text).ok_or_else(|| Problem::invalid("`after` is not the `next` of a page")))
        .transpose()?;
    let limit = page_size(filter.limit);
    let mut cases = cx
        .runtime
        .oldest_cases(
            &Query { case: filter.kind, flow: filter.flow, limit: limit + 1, ..Query::default() },
            after,
        )
        .await?;
    let has_more = cases.len() > limit;
    cases.truncate(limit);
    let next = cases
        .last()
        .filter(|_| has_more)
        .map(|last| format!("{}.{}", last.case.opened.as_ms(), last.case.id));
    Ok(CasePage { cases: cases.into_iter().map(OpenCase::from).collect(), next })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OfCase {
    case: CaseId,
}

/// One of `open` and `closed`.
#[derive(Serialize, JsonSchema)]
pub(super) struct CaseStanding {
    task: TaskId,
    open: Option<OpenCase>,
    /// Who answered what, or why it was withdrawn.
    closed: Option<String>,
}

pub(super) async fn one(cx: Cx, OfCase { case }: OfCase) -> Result<CaseStanding, Problem> {
    let (task, found) = (cx.runtime.task_of(case).await?.id().clone(), cx.runtime.case(case).await?);
    Ok(CaseStanding { task, closed: found.clone().err(), open: found.ok().map(OpenCase::from) })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Deciding {
    case: CaseId,
    /// How long at most to wait for the task to end or to need someone, such as `30s`.
    wait: Option<Span>,
}

/// Decodes `null` as `Some`, so that it is not mistaken for an omitted field.
fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseAnswer {
    decision: Decision,
    /// With `approve`, or `retry` of a failure: the arguments to use instead, whole. `null` is refused.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "Option<Json>")]
    args: Option<Json>,
    /// With `applied`: the step's output. `null` is refused.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "Option<Json>")]
    output: Option<Json>,
    /// Why, for the log.
    note: Option<String>,
}

fn verdict(cx: &Cx, decision: Decision, note: Option<String>) -> Verdict {
    note.into_iter().fold(decision.by(&cx.bearer.name), Verdict::note)
}

pub(super) async fn decide(cx: Cx, of: Deciding, answer: CaseAnswer) -> Result<Report, Problem> {
    // The log stores `null` as an omitted field, so the step's original value would stay in force.
    for (name, value) in [("args", &answer.args), ("output", &answer.output)] {
        if value.as_ref().is_some_and(|value| value.as_str() == "null") {
            return Err(Problem::invalid(format!("`{name}` is null; give a value, or omit the field")));
        }
    }
    let mut verdict = verdict(&cx, answer.decision, answer.note);
    (verdict.args, verdict.output) = (answer.args, answer.output);
    reporting(&cx, of.wait, cx.runtime.decide(of.case, verdict)).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SameAnswer {
    cases: Vec<CaseId>,
    decision: Decision,
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Taken {
    case: CaseId,
    /// Why the answer was not taken, if it was not.
    refusal: Option<Problem>,
}

pub(super) async fn decide_all(cx: Cx, _: Nothing, answer: SameAnswer) -> Result<Vec<Taken>, Problem> {
    let results = cx.runtime.decide_all(answer.cases, &verdict(&cx, answer.decision, answer.note)).await;
    Ok(results
        .into_iter()
        .map(|(case, result)| Taken { case, refusal: result.err().map(Problem::from) })
        .collect())
}
