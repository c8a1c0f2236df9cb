//! What an expression assumes of `response.body`. MiniJinja iterates over a string and finds no field in it, so a
//! condition that is written for JSON would otherwise have a result on any text.

use minijinja::machinery::ast::Expr;
use minijinja::{Error, State, Value};

use super::create_error;

/// The filter that each read of `response.body` goes through, with its [`BodyUsage`].
pub(super) const BODY_USAGE_FILTER: &str = "__body_usage";
/// The variable that holds the lowest [`BodyUsage`] that is an error. If it is not set, none is.
pub(crate) const REFUSED_BODY_USAGE: &str = "__refused_body_usage";

/// How an expression reads the body, from the weakest assumption to the strongest.
#[derive(Clone, Copy)]
pub(crate) enum BodyUsage {
    Text,
    /// Its length or truth value, which both text and a list have.
    Length,
    /// As a list, an object or another JSON value.
    Json,
}

impl BodyUsage {
    /// The usage of the input of the filter or test `name`.
    pub(super) fn from_function(name: &str) -> Self {
        match name {
            "capitalize" | "endingwith" | "float" | "fromjson" | "in" | "int" | "lines" | "lower"
            | "replace" | "split" | "startingwith" | "string" | "title" | "tojson" | "trim" | "upper"
            | "urlencode" => Self::Text,
            "bool" | "count" | "defined" | "length" | "undefined" => Self::Length,
            _ => Self::Json,
        }
    }

    /// The usage of a value that is compared with `other`.
    pub(super) fn from_comparison(other: &Expr<'_>) -> Self {
        match other {
            Expr::List(_) | Expr::Map(_) => Self::Json,
            Expr::Const(constant) if constant.value.as_str().is_none() => Self::Json,
            _ => Self::Text,
        }
    }
}

pub(super) fn check_body_usage(state: &State, body: Value, usage: usize) -> Result<Value, Error> {
    match state.lookup(REFUSED_BODY_USAGE).and_then(|refused| refused.as_usize()) {
        Some(refused) if usage >= refused => Err(create_error("the body is not the JSON that it reads")),
        _ => Ok(body),
    }
}
