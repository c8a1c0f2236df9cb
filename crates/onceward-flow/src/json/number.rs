//! Numbers whose digits a MiniJinja number would change.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{DynObject, Object, ObjectRepr};

/// A JSON number kept as its text, such as `1.10`, `1e400` or an integer beyond 128 bits.
#[derive(Debug)]
pub(crate) struct Decimal(Box<str>);

/// The value `0.DIGITS` times ten to the `exponent`. The field order makes the derived order that of magnitudes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Magnitude {
    exponent: i128,
    /// With no leading or trailing zero.
    digits: String,
}

/// Whether `text` is a number in JSON's grammar, of any size.
pub(crate) fn is_json_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && text.ends_with(|c: char| c.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// The value of the JSON number `text`. It is a MiniJinja number only if that is written as `text` again.
pub(crate) fn parse_number(text: &str) -> Value {
    let native = match text {
        "-0" => None,
        _ if let Ok(integer) = text.parse::<i64>() => Some(integer.into()),
        _ if let Ok(integer) = text.parse::<u64>() => Some(integer.into()),
        _ if let Ok(integer) = text.parse::<i128>() => Some(integer.into()),
        _ if let Ok(integer) = text.parse::<u128>() => Some(integer.into()),
        _ if text.contains(['e', 'E']) => None,
        _ => text.parse().ok().filter(|&float| format_float(float).as_deref() == Some(text)).map(Value::from),
    };
    native.unwrap_or_else(|| Value::from_object(Decimal(text.into())))
}

/// The shortest JSON text of `float`, or `None` for NaN and infinity.
fn format_float(float: f64) -> Option<String> {
    serde_json::Number::from_f64(float).map(|number| number.to_string())
}

impl Decimal {
    /// The digits of any number. Returns `None` for NaN, infinity and other types.
    pub fn from_value(value: &Value) -> Option<Self> {
        let text = match value.downcast_object_ref::<Self>() {
            Some(decimal) => decimal.0.clone(),
            None if value.is_integer() => value.to_string().into(),
            None if value.is_number() => format_float(f64::try_from(value.clone()).ok()?)?.into(),
            None => return None,
        };
        Some(Self(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is written with no fraction and no exponent.
    pub fn is_integer(&self) -> bool {
        !self.0.contains(['.', 'e', 'E'])
    }

    /// Returns `None` for zero.
    fn get_magnitude(&self) -> Option<Magnitude> {
        let unsigned = self.0.trim_start_matches('-');
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = [integer, fraction].concat();
        let digits = all_digits.trim_start_matches('0');
        let saturated = if exponent.starts_with('-') { i128::MIN } else { i128::MAX };
        let shift = digits.len() as i128 - fraction.len() as i128;
        (!digits.is_empty()).then(|| Magnitude {
            exponent: exponent.parse().unwrap_or(saturated).saturating_add(shift),
            digits: digits.trim_end_matches('0').into(),
        })
    }

    /// Compares the exact values.
    pub fn compare(&self, other: &Self) -> Ordering {
        let split_sign = |decimal: &Self| {
            let magnitude = decimal.get_magnitude();
            (magnitude.is_none() || !decimal.0.starts_with('-'), magnitude)
        };
        match (split_sign(self), split_sign(other)) {
            ((false, left), (false, right)) => right.cmp(&left),
            (left, right) => left.cmp(&right),
        }
    }

    /// The float whose shortest text has the same value, if there is one.
    pub fn to_float(&self) -> Option<f64> {
        let float = self.0.parse().ok()?;
        Self(format_float(float)?.into()).compare(self).is_eq().then_some(float)
    }

    /// The MiniJinja number of the same value, if there is one. An integer does not become a float.
    pub fn to_native(&self) -> Option<Value> {
        let to_integer = || {
            let Magnitude { exponent, digits } = self.get_magnitude()?;
            let zero_count = u32::try_from(exponent.checked_sub(digits.len() as i128)?).ok()?;
            let integer = digits.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(zero_count)?)?;
            Some(Value::from(if self.0.starts_with('-') { -integer } else { integer }))
        };
        let float = self.to_float().filter(|float| !self.is_integer() || *float == 0.0);
        float.map(Value::from).or_else(to_integer)
    }

    /// A value that is written the same for all spellings of the number.
    pub fn to_canonical(&self) -> Value {
        self.to_native().unwrap_or_else(|| {
            let sign = if self.0.starts_with('-') { "-" } else { "" };
            let format = |Magnitude { exponent, digits }| format!("{sign}0.{digits}e{exponent}");
            Value::from_object(Self(self.get_magnitude().map_or_else(|| "0".into(), format).into()))
        })
    }
}

impl Object for Decimal {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.get_magnitude().is_some()
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        other.downcast_ref().map(|other| self.compare(other))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
