//! Permission to write.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Decimal;
use crate::text::words;
use crate::{Brief, CaseId, Json, Timestamp, millis};

/// Permission, given by an operator, for a task to call one action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use]
pub struct Grant {
    /// The action's name.
    pub action: String,
    /// Who gave it.
    pub by: String,
    /// How many attempts it covers, technical retries aside.
    pub uses: u32,
    /// How long it lasts from when it is recorded.
    pub ttl_ms: u64,
    /// When it ends at the latest. A child's share ends with its parent's grant.
    pub not_after: Option<Timestamp>,
    /// What the arguments have to meet.
    pub conditions: Vec<Condition>,
    /// The most that one argument may add up to.
    pub budget: Option<Budget>,
    /// What it has in common with other tasks' grants.
    pub pool: Option<Pool>,
}

/// A condition on one argument. `field` is a dotted path, and is empty for the arguments as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The field has one of these values.
    OneOf(String, Vec<Json>),
    /// The field is a number from 0 up to this many millionths.
    AtMost(String, u64),
}

/// A limit on the sum of one argument over all uses. A use counts whether or not it took effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The argument, as a dotted path. It has to be a number, and not negative.
    pub field: String,
    /// The most in total, in millionths, so that sums are exact.
    pub millionths: u64,
}

/// Limits on what all tasks whose grants name the pool may spend together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// Its name.
    pub name: String,
    /// The uses in total.
    pub uses: u32,
    /// The budget in total.
    pub millionths: Option<u64>,
}

/// What has been spent of a grant or a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spent {
    pub uses: u32,
    pub millionths: u64,
}

impl Spent {
    pub fn plus(self, other: Self) -> Self {
        Self {
            uses: self.uses.saturating_add(other.uses),
            millionths: self.millionths.saturating_add(other.millionths),
        }
    }
}

impl Pool {
    /// The shared key that counts what a pool has spent.
    pub fn key(name: &str) -> String {
        format!("pool/{name}")
    }

    /// What that key holds once the pool is revoked.
    pub const REVOKED: &str = "revoked";
}

/// A limit in millionths, rounded to the nearest. It is 0, which admits nothing but 0, if it is out of range.
fn convert_limit(limit: f64) -> u64 {
    let text = limit.to_string();
    let is_exact = text.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= 6);
    parse_millionths(&if is_exact { text } else { format!("{limit:.6}") }).unwrap_or_default()
}

/// Rounds up, so that no amount over a limit passes as one within it.
fn parse_millionths(number: &str) -> Option<u64> {
    Decimal::parse(number.trim())?.scale_up(6).filter(|&millionths| millionths < 1 << 63)
}

fn amount(args: &Json, path: &str) -> Option<u64> {
    parse_millionths(args.get_field(path)?.as_str())
}

impl Grant {
    /// The limits on amounts that can be kept exactly.
    pub const AMOUNTS: std::ops::Range<f64> = 0.0..1e12;

    /// Converts the text of a limit to millionths, with no rounding.
    ///
    /// # Errors
    /// If it is not a number in [`AMOUNTS`](Self::AMOUNTS) with at most six decimal places.
    pub fn parse_limit(number: &str) -> Result<u64, String> {
        let millionths = Decimal::parse(number).filter(|limit| limit.count_decimal_places() <= 6);
        millionths.and_then(|limit| limit.scale_up(6)).filter(|&limit| limit < 10u64.pow(18)).ok_or_else(
            || {
                format!(
                    "the amount {} must be from 0 to below a trillion, with at most 6 decimal places",
                    Brief(number)
                )
            },
        )
    }

    /// One use of `action`, for 24 hours, with any arguments.
    pub fn new(action: impl Into<String>) -> Self {
        let (action, by, ttl_ms) = (action.into(), "operator".into(), 24 * 3_600_000);
        Self {
            action,
            by,
            uses: 1,
            ttl_ms,
            not_after: None,
            conditions: Vec::new(),
            budget: None,
            pool: None,
        }
    }

    /// Sets how many uses it has.
    pub fn uses(self, uses: u32) -> Self {
        Self { uses, ..self }.repool()
    }

    /// Sets how long it lasts.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: millis(ttl), ..self }
    }

    /// Names who gave it.
    pub fn by(self, name: impl Into<String>) -> Self {
        Self { by: name.into(), ..self }
    }

    /// Limits it to arguments that have these fields with these values, or equal this if it is no object.
    pub fn only(mut self, args: impl Into<Json>) -> Self {
        let args = args.into();
        let fields: BTreeMap<String, Json> = args.decode().unwrap_or_else(|_| [(String::new(), args)].into());
        self.conditions.extend(fields.into_iter().map(|(field, value)| Condition::OneOf(field, vec![value])));
        self
    }

    /// Limits it to arguments whose `field`, a dotted path, has one of these values.
    pub fn one_of(mut self, field: &str, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        self.conditions.push(Condition::OneOf(
            field.into(),
            values.into_iter().map(|value| value.into().into()).collect(),
        ));
        self
    }

    /// Limits it to arguments whose `field` is a number from 0 to `most`.
    pub fn at_most(mut self, field: &str, most: f64) -> Self {
        self.conditions.push(Condition::AtMost(field.into(), convert_limit(most)));
        self
    }

    /// Limits the sum of `field` over all its uses.
    pub fn budget(self, field: &str, total: f64) -> Self {
        Self { budget: Some(Budget { field: field.into(), millionths: convert_limit(total) }), ..self }
            .repool()
    }

    /// Counts its uses and its budget together with those of every grant, in any task, that is shared under this name.
    pub fn shared(self, name: impl Into<String>) -> Self {
        Self { pool: Some(Pool { name: name.into(), uses: 0, millionths: None }), ..self }.repool()
    }

    fn repool(mut self) -> Self {
        if let Some(pool) = &mut self.pool {
            (pool.uses, pool.millionths) = (self.uses, self.budget.as_ref().map(|budget| budget.millionths));
        }
        self
    }

    pub(crate) fn admits(&self, args: &Json) -> bool {
        let holds = |condition: &Condition| match condition {
            Condition::OneOf(path, values) => {
                args.get_field(path).is_some_and(|value| values.contains(&value))
            }
            Condition::AtMost(path, most) => amount(args, path).is_some_and(|amount| amount <= *most),
        };
        self.conditions.iter().all(holds) && self.cost(args).is_some()
    }

    /// What one use with these arguments spends.
    pub(crate) fn cost(&self, args: &Json) -> Option<Spent> {
        Some(Spent {
            uses: 1,
            millionths: self.budget.as_ref().map_or(Some(0), |budget| amount(args, &budget.field))?,
        })
    }
}

/// What an attempt was made under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authority {
    /// One use of the task's grant with this number, counted from 0 in the order given.
    Grant(usize),
    /// A person's decision on this case.
    Decision(CaseId),
}

words! {
    /// How much a task may do unasked. The order is from least to most.
    #[derive(Default, PartialOrd, Ord)]
    Autonomy {
        /// Runs reads, and ends at the first write.
        Answer = "answer",
        /// Also reports the writes for a person to do.
        Guide = "guide",
        /// Also works out the next write's exact arguments.
        Prepare = "prepare",
        /// Needs a grant for every write.
        Confirm = "confirm",
        /// Needs a grant where the action says so, which by default is a write with no undo.
        #[default]
        Autonomous = "autonomous",
    }
}
