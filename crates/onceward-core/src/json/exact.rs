//! Decoding that fails where serde_json would round a number.
//!
//! A type that takes any JSON, such as `serde_json::Value`, gets every number beyond 64 bits as an `f64`.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use super::decimal::Decimal;
use super::token::{TokenKind, tokenize};
use crate::Brief;

/// Any `f64` prints in this many significant digits, so a number with more did not come from one.
const F64_DIGITS: usize = 17;

/// The numbers of a text that an `f64` does not hold, by the bits of the nearest one.
type InexactNumbers<'a> = BTreeMap<u64, &'a str>;

pub(super) fn decode_exact<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    let numbers = find_inexact_numbers(text);
    if numbers.is_empty() {
        return serde_json::from_str(text);
    }
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value = T::deserialize(Exact(&mut deserializer, &numbers))?;
    deserializer.end().map(|()| value)
}

/// Whether `number` is the nearest `f64` as serde_json prints it, or as printed with its own count of significant digits.
fn is_f64_spelling(number: &str) -> bool {
    let (Some(decimal), Ok(float)) = (Decimal::parse(number), number.parse::<f64>()) else { return false };
    let precision = decimal.count_significant_digits().saturating_sub(1);
    let is_spelt_as = |text: String| Decimal::parse(&text).as_ref() == Some(&decimal);
    is_spelt_as(serde_json::Value::from(float).to_string())
        || (precision < F64_DIGITS && is_spelt_as(format!("{float:.precision$e}")))
}

fn find_inexact_numbers(text: &str) -> InexactNumbers<'_> {
    let is_inexact = |number: &&str| match number.contains(['.', 'e', 'E']) {
        true => !is_f64_spelling(number),
        false => number.parse::<i64>().is_err() && number.parse::<u64>().is_err(),
    };
    tokenize(text)
        .filter(|token| token.kind == TokenKind::Number)
        .map(|token| token.text)
        .filter(|number| number.len() > f64::DIGITS as usize || number.contains(['e', 'E']))
        .filter(is_inexact)
        .filter_map(|number| Some((number.parse::<f64>().ok()?.to_bits(), number)))
        .collect()
}

/// Wraps each participant of a deserialization, so that `visit_f64` is intercepted at any depth.
struct Exact<'a, T>(T, &'a InexactNumbers<'a>);

macro_rules! wrap_visitors {
    ($($method:ident($($name:ident: $type:ty),*))*) => {
        $(fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($name,)* Exact(visitor, self.1))
        })*
    };
}

macro_rules! forward_scalars {
    ($($method:ident($($name:ident: $type:ty)?))*) => {
        $(fn $method<E: de::Error>(self, $($name: $type)?) -> Result<V::Value, E> { self.0.$method($($name)?) })*
    };
}

macro_rules! wrap_accesses {
    ($($method:ident($access:ident))*) => {
        $(fn $method<A: $access<'de>>(self, access: A) -> Result<V::Value, A::Error> {
            self.0.$method(Exact(access, self.1))
        })*
    };
}

type Name = &'static str;

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Exact<'_, D> {
    type Error = D::Error;

    // A type that asks for a float has chosen its precision.
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_f32(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_f64(visitor)
    }

    wrap_visitors! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_bytes() deserialize_byte_buf() deserialize_option() deserialize_unit()
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_seq() deserialize_map()
        deserialize_unit_struct(name: Name) deserialize_newtype_struct(name: Name)
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: Name, length: usize)
        deserialize_struct(name: Name, fields: &'static [Name]) deserialize_enum(name: Name, variants: &'static [Name])
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Exact<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<V::Value, E> {
        let Some(text) = self.1.get(&number.to_bits()) else { return self.0.visit_f64(number) };
        Err(E::custom(format!(
            "the number {} would be rounded; send it as a string, or decode it as `u128`, `i128`, `f64` or `Json`",
            Brief(text)
        )))
    }

    forward_scalars! {
        visit_i64(value: i64) visit_i128(value: i128) visit_u64(value: u64) visit_u128(value: u128)
        visit_bool(value: bool) visit_str(value: &str) visit_borrowed_str(value: &'de str) visit_string(value: String)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8]) visit_none() visit_unit()
    }

    wrap_accesses! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_seq(SeqAccess) visit_map(MapAccess) visit_enum(EnumAccess)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Exact<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Exact(deserializer, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Exact<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Exact(seed, self.1))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Exact<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Exact(seed, self.1))
    }
}

impl<'de, 'a, A: EnumAccess<'de>> EnumAccess<'de> for Exact<'a, A> {
    type Error = A::Error;
    type Variant = Exact<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, Exact(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Exact<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Exact(seed, self.1))
    }

    wrap_visitors! { tuple_variant(length: usize) struct_variant(fields: &'static [Name]) }
}
