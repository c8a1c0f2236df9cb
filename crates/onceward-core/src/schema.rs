//! The JSON schemas of the types whose form is written by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Json, StepPath, TaskId, Timestamp};

macro_rules! schemas {
    ($($name:ident: $schema:tt,)+) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

schemas! {
    Json: {},
    StepPath: { "type": "string" },
    TaskId: { "type": "string", "minLength": 1, "maxLength": 200 },
    Timestamp: { "type": "string", "format": "date-time" },
}
