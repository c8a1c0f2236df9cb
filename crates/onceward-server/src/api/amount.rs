//! A grant's limit, converted from its decimal text without rounding.

use onceward::{Grant, Json};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::problem::Problem;

/// The text of a JSON number. An `f64` has fewer digits than a count of millionths.
pub(super) struct Amount(Json);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Json::deserialize(deserializer)?;
        let is_number = value.as_str().starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if is_number { Ok(Self(value)) } else { Err(Error::custom("expected a number")) }
    }
}

impl Amount {
    pub fn to_millionths(&self) -> Result<u64, Problem> {
        Grant::parse_limit(self.0.as_str()).map_err(Problem::invalid)
    }
}
