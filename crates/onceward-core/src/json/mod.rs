//! JSON kept as text, which is the only form of it that bincode can store.

mod canonical;
mod decimal;
mod exact;
mod finite;
#[cfg(test)]
mod tests;
mod token;

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use self::canonical::canonicalize;
pub(crate) use self::decimal::Decimal;
pub use self::token::{Token, TokenKind};

/// The most that one input, argument, output or signal may take as JSON text.
pub const MAX_VALUE_BYTES: usize = 32 << 20;

/// A JSON value, cheap to clone. It keeps its text, so numbers of any length are exact.
///
/// Two are equal if they differ only in key order or spelling: `1.10` equals `1.1`, and `1.0` equals `1`.
#[derive(Clone)]
pub struct Json(Arc<str>);

impl Json {
    /// `null`.
    pub fn null() -> Self {
        Self("null".into())
    }

    /// Encodes a value.
    ///
    /// # Errors
    /// If it has no JSON form, contains NaN or infinity, or is larger than [`MAX_VALUE_BYTES`].
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, serde_json::Error> {
        let text = serde_json::to_string(value)?;
        if text.len() > MAX_VALUE_BYTES {
            let (size, limit) = (text.len(), MAX_VALUE_BYTES >> 20);
            return Err(ser::Error::custom(format!(
                "a value of {size} bytes is over the limit of {limit} MiB"
            )));
        }
        if text.contains("null") {
            finite::check_finite(value)?;
        }
        Ok(Self::from_text(&text))
    }

    /// Decodes the value.
    ///
    /// # Errors
    /// If it does not have the shape of `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(&self.0)
    }

    /// As [`decode`](Self::decode), but a number is never rounded, unless `T` asks for a float.
    ///
    /// # Errors
    /// If it does not have the shape of `T`, or has an integer beyond 64 bits or a number that is no
    /// spelling of an `f64` where `T` takes any JSON.
    pub fn decode_exact<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        exact::decode_exact(&self.0)
    }

    /// Its tokens, as they were written.
    pub fn iter_tokens(&self) -> impl Iterator<Item = Token<'_>> {
        token::tokenize(&self.0)
    }

    /// The same text without white space between its tokens.
    #[must_use]
    pub fn to_compact(&self) -> Self {
        let (mut compact, mut end) = (String::with_capacity(self.0.len()), 0);
        for token in self.iter_tokens() {
            compact.extend([self.0[end..token.offset].trim(), token.text]);
            end = token.get_end();
        }
        Self(compact.into())
    }

    /// The value at a dotted path, which is empty for the whole value. A name that occurs twice in its object has no
    /// value, since services differ in which one they read.
    pub(crate) fn get_field(&self, path: &str) -> Option<Self> {
        let mut names = path.split('.').filter(|name| !name.is_empty());
        names.try_fold(self.as_str(), token::find_member).map(Self::from_text)
    }

    /// The value as one line of text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes text that is known to be JSON. Its line breaks, which can only be between tokens, become spaces.
    pub fn from_text(text: &str) -> Self {
        let breaks = memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        Self(if breaks { text.replace(['\n', '\r'], " ").into() } else { text.into() })
    }

    /// A digest that is the same for equal values under the same `key`.
    pub(crate) fn digest(&self, key: Uuid) -> Uuid {
        Uuid::new_v5(&key, &self.to_canonical())
    }

    /// Bytes that are the same exactly for equal values.
    pub(crate) fn to_canonical(&self) -> Vec<u8> {
        canonicalize(&self.0)
    }

    /// The text that digests and checksums of format 1 cover. It has sorted keys and rounded numbers.
    pub(crate) fn to_format_1_canonical(&self) -> String {
        self.decode().map_or_else(
            |_| self.to_string(),
            |mut value: Value| {
                value.sort_all_objects();
                value.to_string()
            },
        )
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.to_canonical() == other.to_canonical()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if !to.is_human_readable() {
            return to.serialize_str(&self.0);
        }
        serde_json::from_str::<&RawValue>(&self.0).map_err(ser::Error::custom)?.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            Box::<RawValue>::deserialize(from).map(|raw| Self::from_text(raw.get()))
        } else {
            <&str>::deserialize(from).map(|text| Self(text.into()))
        }
    }
}

/// JSON writes `None` and `Some(null)` alike. So that a log means the same after an export, an
/// optional value in an event is never `Some(null)`.
pub(crate) fn unless_null(value: Option<Json>) -> Option<Json> {
    value.filter(|json| json.as_str().trim() != "null")
}
