//! A grant as a request writes it.

use std::collections::BTreeMap;

use onceward::{Budget, Condition, Grant, Json};
use schemars::JsonSchema;
use serde::Deserialize;

use super::amount::Amount;
use super::values::{Count, Span};
use crate::problem::Problem;

/// A grant.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewGrant {
    action: String,
    /// By default 1.
    uses: Option<Count>,
    /// By default `24h`.
    ttl: Option<Span>,
    /// Only with arguments that have these fields with these values.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    args: Option<BTreeMap<String, Json>>,
    /// Only where each of these arguments is a number up to this.
    #[schemars(with = "Option<BTreeMap<String, f64>>")]
    at_most: Option<BTreeMap<String, Amount>>,
    /// Only until this argument has added up to this.
    budget: Option<NewBudget>,
    /// Counts uses and budget together with all tasks' grants of this name.
    shared: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewBudget {
    field: String,
    #[schemars(with = "f64")]
    total: Amount,
}

impl NewGrant {
    pub fn by(self, name: &str) -> Result<Grant, Problem> {
        let mut grant = Grant::new(self.action).by(name).uses(self.uses.map_or(1, |uses| uses.0));
        grant = self.ttl.map(|span| span.0).into_iter().fold(grant, Grant::ttl);
        for (field, value) in self.args.into_iter().flatten() {
            grant.conditions.push(Condition::OneOf(field, vec![value]));
        }
        for (field, limit) in self.at_most.into_iter().flatten() {
            grant.conditions.push(Condition::AtMost(field, limit.to_millionths()?));
        }
        if let Some(NewBudget { field, total }) = self.budget {
            grant.budget = Some(Budget { field, millionths: total.to_millionths()? });
        }
        Ok(self.shared.into_iter().fold(grant, Grant::shared))
    }
}
