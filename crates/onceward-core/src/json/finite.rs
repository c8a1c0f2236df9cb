//! Finding NaN and infinity in a value, since serde_json writes them as `null`.

use std::fmt;

use serde::ser::{self, Serialize};

/// Fails with the field's path if `value` contains a float that is not finite.
pub(super) fn check_finite<T: Serialize + ?Sized>(value: &T) -> Result<(), serde_json::Error> {
    let Err(error) = serde_path_to_error::serialize(value, FiniteCheck) else { return Ok(()) };
    let location = match error.path().iter().next() {
        Some(_) => format!("the field `{}`", error.path()),
        None => "the value".into(),
    };
    match error.into_inner() {
        CheckError::NotFinite(number) => {
            Err(ser::Error::custom(format!("{location} is {number}, which JSON cannot represent")))
        }
        // The value has serialized once already, so it is one that cannot do so twice.
        CheckError::Custom => Ok(()),
    }
}

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error("{0} is not finite")]
    NotFinite(f64),
    #[error("the value did not serialize")]
    Custom,
}

impl ser::Error for CheckError {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Custom
    }
}

/// A serializer that writes nothing.
struct FiniteCheck;

type Checked<T = ()> = Result<T, CheckError>;

macro_rules! accept_scalars {
    ($($method:ident($($type:ty),*))*) => {
        $(fn $method(self, $(_: $type),*) -> Checked { Ok(()) })*
    };
}

macro_rules! check_wrapped_values {
    ($($method:ident($($type:ty),*))*) => {
        $(fn $method<T: Serialize + ?Sized>(self, $(_: $type,)* value: &T) -> Checked { value.serialize(self) })*
    };
}

macro_rules! enter_compounds {
    ($($compound:ident $method:ident($($type:ty),*))*) => {
        $(type $compound = Self;
        fn $method(self, $(_: $type),*) -> Checked<Self> { Ok(self) })*
    };
}

macro_rules! check_elements {
    ($($compound:ident { $($method:ident($($type:ty)?))* })*) => {
        $(impl ser::$compound for FiniteCheck {
            type Ok = ();
            type Error = CheckError;
            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $type,)? value: &T) -> Checked { value.serialize(Self) })*
            fn end(self) -> Checked { Ok(()) }
        })*
    };
}

type Name = &'static str;

impl ser::Serializer for FiniteCheck {
    type Ok = ();
    type Error = CheckError;

    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Checked {
        if number.is_finite() { Ok(()) } else { Err(CheckError::NotFinite(number)) }
    }

    accept_scalars! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_none() serialize_unit() serialize_unit_struct(Name) serialize_unit_variant(Name, u32, Name)
    }

    check_wrapped_values! {
        serialize_some() serialize_newtype_struct(Name) serialize_newtype_variant(Name, u32, Name)
    }

    enter_compounds! {
        SerializeSeq serialize_seq(Option<usize>)
        SerializeTuple serialize_tuple(usize)
        SerializeTupleStruct serialize_tuple_struct(Name, usize)
        SerializeTupleVariant serialize_tuple_variant(Name, u32, Name, usize)
        SerializeMap serialize_map(Option<usize>)
        SerializeStruct serialize_struct(Name, usize)
        SerializeStructVariant serialize_struct_variant(Name, u32, Name, usize)
    }
}

check_elements! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
