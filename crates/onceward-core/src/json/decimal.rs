//! The exact value of a JSON number.

use std::fmt;

/// A number as `digits` times ten to the `exponent`. Equal numbers have equal fields.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Decimal {
    is_negative: bool,
    /// With no leading or trailing zero. Empty for zero.
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// Returns `None` if `text` is not a number, or its exponent does not fit 64 bits.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let magnitude = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (integer, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let all_digits = [integer, fraction].concat();
        if integer.is_empty() || !all_digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all_digits.trim_end_matches('0');
        if significant.is_empty() {
            return Some(Self::default());
        }
        let shift = i64::try_from(integer.len()).ok()? - i64::try_from(significant.len()).ok()?;
        Some(Self {
            is_negative: magnitude.len() < mantissa.len(),
            digits: significant.trim_start_matches('0').into(),
            exponent: exponent.parse::<i64>().ok()?.checked_add(shift)?,
        })
    }

    pub fn count_significant_digits(&self) -> usize {
        self.digits.len()
    }

    pub fn count_decimal_places(&self) -> u64 {
        self.exponent.min(0).unsigned_abs()
    }

    /// The number times ten to the `scale`, rounded up. Returns `None` if it is negative or too large.
    pub fn scale_up(&self, scale: i64) -> Option<u64> {
        let exponent = self.exponent.checked_add(scale).filter(|_| !self.is_negative)?;
        let dropped_count = usize::try_from(exponent.min(0).unsigned_abs()).ok()?.min(self.digits.len());
        let kept = &self.digits[..self.digits.len() - dropped_count];
        let truncated: u64 = if kept.is_empty() { 0 } else { kept.parse().ok()? };
        let factor = 10u64.checked_pow(u32::try_from(exponent.max(0)).ok()?)?;
        truncated.checked_mul(factor)?.checked_add(u64::from(dropped_count > 0))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}e{}", if self.is_negative { "-" } else { "" }, self.digits, self.exponent)
    }
}
