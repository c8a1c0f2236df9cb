//! MiniJinja's operators, filters and tests, extended to [`Decimal`]. A comparison is exact. Arithmetic on a
//! number that would be rounded first is an error, except in `round` and `float`, which ask for it.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters, tests};
use onceward::Brief;

use super::create_error;
use crate::json::{Decimal, parse_number};

pub(super) const OPERATOR_FILTER: &str = "__operator";
pub(super) const LITERAL_FILTER: &str = "__literal";
pub(super) const SUBSCRIPT_FILTER: &str = "__subscript";
/// The symbol of unary minus.
pub(super) const NEGATION: &str = "negate";

const COMPARISONS: [&str; 8] = ["==", "!=", "<", "<=", ">", ">=", "in", "not in"];
const ARITHMETIC: [&str; 7] = ["+", "-", "*", "/", "//", "%", "**"];
/// From here on, a float cannot hold every integer.
const MAX_EXACT_FLOAT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// A container whose values are converted as they are read.
struct Converted {
    container: Value,
    convert: fn(Value) -> Value,
}

impl Converted {
    fn wrap(value: Value, convert: fn(Value) -> Value) -> Value {
        if is_container(&value) { Value::from_object(Self { container: value, convert }) } else { value }
    }
}

impl Object for Converted {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.container.as_object().map_or(ObjectRepr::Plain, |object| object.repr())
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.container.as_object()?.get_value(key).map(self.convert)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.container.as_object().and_then(|object| object.try_iter()) {
            Some(keys) if self.repr() == ObjectRepr::Map => Enumerator::Iter(keys),
            Some(elements) => Enumerator::Iter(Box::new(elements.map(self.convert))),
            None => Enumerator::NonEnumerable,
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.container.len()
    }
}

impl fmt::Debug for Converted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.container.fmt(f)
    }
}

fn is_container(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map)
}

fn as_decimal(value: &Value) -> Option<&Decimal> {
    value.downcast_object_ref()
}

fn is_number(value: &Value) -> bool {
    value.is_number() || as_decimal(value).is_some()
}

/// `value` with each number in it as a [`Decimal`], so that MiniJinja compares them with each other.
fn to_comparable(value: Value) -> Value {
    Decimal::from_value(&value).map_or_else(|| Converted::wrap(value, to_comparable), Value::from_object)
}

/// The inverse of [`to_comparable`].
fn from_comparable(value: Value) -> Value {
    match (as_decimal(&value), value.downcast_object_ref::<Converted>()) {
        (Some(decimal), _) => parse_number(decimal.as_str()),
        (_, Some(converted)) => converted.container.clone(),
        _ => Converted::wrap(value, from_comparable),
    }
}

/// `value` with one spelling for each number in it: `1.10` becomes `1.1`.
pub(crate) fn canonicalize_numbers(value: Value) -> Value {
    as_decimal(&value)
        .map(Decimal::to_canonical)
        .unwrap_or_else(|| Converted::wrap(value, canonicalize_numbers))
}

fn create_rounding_error(number: &Value) -> Error {
    create_error(format!("arithmetic would round the number {}", Brief(&number.to_string())))
}

/// `value` as an operand of arithmetic.
fn to_native(value: &Value) -> Result<Value, Error> {
    match as_decimal(value) {
        Some(decimal) => decimal.to_native().ok_or_else(|| create_rounding_error(value)),
        None => Ok(value.clone()),
    }
}

/// As [`to_native`], for each number inside `value`. Reading one that does not fit is an error.
fn to_native_recursively(value: Value) -> Value {
    to_native(&value).map_or_else(Value::from, |value| Converted::wrap(value, to_native_recursively))
}

fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok())?
}

fn is_inexact_as_float(value: &Value) -> bool {
    value.is_integer() && Decimal::from_value(value).is_some_and(|integer| integer.to_float().is_none())
}

fn check_finite(value: Value) -> Result<Value, Error> {
    match as_float(&value) {
        Some(float) if !float.is_finite() => Err(create_error(format!("{value} is not a finite number"))),
        _ => Ok(value),
    }
}

fn prepare_comparison(symbol: &str, left: &Value, right: &Value) -> (Value, Value) {
    let is_comparable = |value: &Value| is_number(value) || is_container(value);
    let needs_conversion = match right.kind() {
        ValueKind::Map if symbol.ends_with("in") => return (to_subscript(left), right.clone()),
        _ if left.is_integer() && right.is_integer() => false,
        _ => is_comparable(left) && is_comparable(right),
    };
    match (left.clone(), right.clone()) {
        (left, right) if needs_conversion => (to_comparable(left), to_comparable(right)),
        operands => operands,
    }
}

fn to_subscript(value: &Value) -> Value {
    as_decimal(value).map_or_else(|| value.clone(), Decimal::to_canonical)
}

/// Runs MiniJinja's own operator, which it exposes only through templates.
fn evaluate_operator(state: &State, symbol: &str, (left, right): (Value, Value)) -> Result<Value, Error> {
    let operands = Value::from_pairs([("left", left), ("right", right)]);
    let result = state.env().get_template(symbol)?.render_captured(operands)?.state().lookup("value");
    Ok(result.unwrap_or_default())
}

fn apply_operator(state: &State, left: &Value, symbol: &str, right: &Value) -> Result<Value, Error> {
    if COMPARISONS.contains(&symbol) {
        return evaluate_operator(state, symbol, prepare_comparison(symbol, left, right));
    }
    let operands = (to_native(left)?, to_native(right)?);
    let result = check_finite(evaluate_operator(state, symbol, operands.clone())?)?;
    // Scaling a 64-bit integer down, as in `nanoseconds / 1e9`, loses only what the quotient has no digits for.
    let is_rounded = |float: f64, operand: &Value| {
        let fits_64_bits = operand.as_i64().is_some() || u64::try_from(operand.clone()).is_ok();
        let is_scaled_down = fits_64_bits && matches!(symbol, "*" | "/") && float.abs() < MAX_EXACT_FLOAT;
        !is_scaled_down && is_inexact_as_float(operand)
    };
    let rounded = as_float(&result)
        .and_then(|float| [operands.0, operands.1].into_iter().find(|operand| is_rounded(float, operand)));
    rounded.map_or(Ok(result), |operand| Err(create_rounding_error(&operand)))
}

/// A filter or test that runs `adapter` with MiniJinja's `builtin` and the arguments.
fn adapt(
    builtin: Value,
    adapter: fn(&mut State, &Value, Vec<Value>) -> Result<Value, Error>,
) -> impl Fn(&mut State, Rest<ValueOrKwargs>) -> Result<Value, Error> {
    move |state, arguments| adapter(state, &builtin, arguments.into_values())
}

fn call_with_native(state: &mut State, builtin: &Value, arguments: Vec<Value>) -> Result<Value, Error> {
    let arguments: Vec<Value> = arguments.iter().map(to_native).collect::<Result<_, _>>()?;
    check_finite(builtin.call(state, &arguments)?)
}

fn call_with_comparable(
    state: &mut State,
    builtin: &Value,
    mut arguments: Vec<Value>,
) -> Result<Value, Error> {
    arguments.iter_mut().take(1).for_each(|input| *input = to_comparable(input.clone()));
    let result = builtin.call(state, &arguments)?;
    Ok(from_comparable(result))
}

fn call_int(state: &mut State, builtin: &Value, arguments: Vec<Value>) -> Result<Value, Error> {
    let input = arguments.first().cloned().unwrap_or_default();
    let result = call_with_native(state, builtin, arguments)?;
    // The builtin saturates what does not fit 128 bits.
    let is_saturated = matches!(i128::try_from(result.clone()), Ok(i128::MIN | i128::MAX));
    if is_saturated && !input.is_integer() { Err(create_rounding_error(&input)) } else { Ok(result) }
}

fn to_nearest_float(value: &Value) -> Option<f64> {
    as_decimal(value)?.as_str().parse().ok()
}

fn call_float(state: &mut State, builtin: &Value, arguments: Vec<Value>) -> Result<Value, Error> {
    match arguments.first().and_then(to_nearest_float) {
        Some(float) => check_finite(float.into()),
        None => call_with_native(state, builtin, arguments),
    }
}

/// Rounds through the nearest float, provided that a float holds the digits that the precision keeps.
fn call_round(state: &mut State, builtin: &Value, mut arguments: Vec<Value>) -> Result<Value, Error> {
    let precision = arguments.get(1).and_then(|precision| i32::try_from(precision.clone()).ok()).unwrap_or(0);
    if let Some(input) = arguments.first_mut()
        && to_native(input).is_err()
        && let Some(float) = to_nearest_float(input)
        && float.abs() * 10f64.powi(precision) < MAX_EXACT_FLOAT
    {
        *input = float.into();
    }
    call_with_native(state, builtin, arguments)
}

fn call_sum(state: &mut State, builtin: &Value, mut arguments: Vec<Value>) -> Result<Value, Error> {
    arguments.iter_mut().take(1).for_each(|input| *input = to_native_recursively(input.clone()));
    let sum = call_with_native(state, builtin, arguments)?;
    let is_rounded = as_float(&sum).is_some_and(|float| float.abs() >= MAX_EXACT_FLOAT);
    if is_rounded { Err(create_error("the sum is too large for a float to be exact")) } else { Ok(sum) }
}

/// `%s` takes a [`Decimal`] as it is written; the numeric conversions need a MiniJinja number.
fn call_format(state: &mut State, builtin: &Value, arguments: Vec<Value>) -> Result<Value, Error> {
    builtin.call(state, &arguments).or_else(|_| call_with_native(state, builtin, arguments))
}

pub(super) fn register(env: &mut Environment<'static>) -> Result<(), Error> {
    for symbol in COMPARISONS.into_iter().chain(ARITHMETIC) {
        env.add_template_owned(symbol, format!("{{% set value = (left {symbol} right) %}}"))?;
    }
    env.add_template(NEGATION, "{% set value = -left %}")?;
    env.add_filter(OPERATOR_FILTER, apply_operator);
    env.add_filter(LITERAL_FILTER, |text: &str| parse_number(text));
    env.add_filter(SUBSCRIPT_FILTER, to_subscript);

    env.add_filter("abs", adapt(Value::from_function(filters::abs), call_with_native));
    env.add_filter("round", adapt(Value::from_function(filters::round), call_round));
    env.add_filter("int", adapt(Value::from_function(filters::int), call_int));
    env.add_filter("float", adapt(Value::from_function(filters::float), call_float));
    env.add_filter("sum", adapt(Value::from_function(filters::sum), call_sum));
    env.add_filter("format", adapt(Value::from_function(filters::format), call_format));
    for (name, builtin) in [
        ("min", Value::from_function(filters::min)),
        ("max", Value::from_function(filters::max)),
        ("sort", Value::from_function(filters::sort)),
        ("unique", Value::from_function(filters::unique)),
        ("groupby", Value::from_function(filters::groupby)),
        ("dictsort", Value::from_function(filters::dictsort)),
    ] {
        env.add_filter(name, adapt(builtin, call_with_comparable));
    }
    register_tests(env);
    Ok(())
}

fn register_tests(env: &mut Environment<'static>) {
    type Comparison = fn(&Value, &Value) -> bool;
    let comparisons: [(&[&'static str], Comparison); 6] = [
        (&["==", "eq", "equalto"], tests::is_eq),
        (&["!=", "ne"], tests::is_ne),
        (&["<", "lt", "lessthan"], tests::is_lt),
        (&["<=", "le"], tests::is_le),
        (&[">", "gt", "greaterthan"], tests::is_gt),
        (&[">=", "ge"], tests::is_ge),
    ];
    for (names, compare) in comparisons {
        for name in names {
            env.add_test(*name, move |left: &Value, right: &Value| {
                let (left, right) = prepare_comparison(names[0], left, right);
                compare(&left, &right)
            });
        }
    }
    env.add_test("in", |state: &State, left: &Value, right: &Value| {
        let (left, right) = prepare_comparison("in", left, right);
        tests::is_in(state, &left, &right)
    });
    let is_integer = |value: &Value| as_decimal(value).map_or(value.is_integer(), Decimal::is_integer);
    env.add_test("integer", is_integer);
    env.add_test("int", is_integer);
    env.add_test("float", move |value: &Value| is_number(value) && !is_integer(value));
    env.add_test("number", |value: &Value| tests::is_number(value) || is_number(value));
    env.add_test("odd", |value: &Value| to_native(value).map(tests::is_odd));
    env.add_test("even", |value: &Value| to_native(value).map(tests::is_even));
    env.add_test("divisibleby", |state: &State, value: &Value, divisor: &Value| {
        Ok(is_number(value) && !apply_operator(state, value, "%", divisor)?.is_true())
    });
}
