//! Values that requests write in a way of their own.

use std::borrow::Cow;
use std::time::Duration;

use onceward_flow::parse_duration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A duration, such as `30s`.
pub(super) struct Span(pub Duration);

/// A whole number within bounds. JSON does not tell `3.0` from `3`.
pub(super) struct Whole<const MIN: u32, const MAX: u32>(pub u32);

pub(super) type Count = Whole<1, { u32::MAX }>;
pub(super) type PageSize = Whole<1, 1000>;

pub(super) fn page_size(limit: Option<PageSize>) -> usize {
    limit.map_or(100, |limit| limit.0 as usize)
}

pub(super) fn seq(at: Option<Count>) -> Option<onceward::Seq> {
    at.map(|at| at.0.into())
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match String::deserialize(from)? {
            text if text == "0" => Err(Error::custom("a duration needs a unit, as in 0s")),
            text => parse_duration(&text).map(Self).map_err(Error::custom),
        }
    }
}

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Whole<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match f64::deserialize(from)? {
            number if number.fract() == 0.0 && (MIN.into()..=MAX.into()).contains(&number) => {
                Ok(Self(number as u32))
            }
            _ => Err(Error::custom(format!("expected a whole number from {MIN} to {MAX}"))),
        }
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^([0-9]{1,9}(ms|s|m|h|d)){1,4}$", "examples": ["30s"] })
    }
}

impl<const MIN: u32, const MAX: u32> JsonSchema for Whole<MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("From{MIN}To{MAX}").into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}
