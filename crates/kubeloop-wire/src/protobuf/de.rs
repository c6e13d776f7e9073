//! The serde `Deserializer`, which accepts what serde_json would accept for the same object.
//!
//! Each method calls only the visitor methods that its hint allows. That keeps the code generated
//! for a large type, such as a Pod, small.

use super::{
    access::{Map, Seq},
    fields::Corrupt,
    table::Message,
    value::{Lazy, Value},
};
use crate::{DecodeError, MAX_DEPTH};
use kube_core::TypeMeta;
use serde::{
    Deserialize,
    de::{
        self, Expected, Unexpected, Visitor,
        value::{MapAccessDeserializer, StrDeserializer},
    },
};
use std::{borrow::Cow, fmt};

/// The name by which a `serde_json::value::RawValue` asks for JSON text.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// Decodes `bytes` as `message`. An `object_type` becomes its `apiVersion` and `kind`.
pub(crate) fn decode<'a, T: Deserialize<'a>>(
    message: &'static Message,
    object_type: Option<&'a TypeMeta>,
    bytes: &'a [u8],
) -> Result<T, DecodeError> {
    T::deserialize(Deserializer::new(Lazy::Root(message, bytes, object_type), 0)).map_err(|e| e.0)
}

pub(super) struct Deserializer<'a> {
    value: Lazy<'a>,
    /// How many maps and lists are around the value.
    depth: u8,
    is_key: bool,
}

impl<'a> Deserializer<'a> {
    #[inline]
    pub(super) fn new(value: Lazy<'a>, depth: u8) -> Self {
        Self { value, depth, is_key: false }
    }

    #[inline]
    pub(super) fn key(value: Lazy<'a>) -> Self {
        Self { value, depth: 0, is_key: true }
    }

    /// The value, where a number or a bool is wanted. JSON has those as text when they are keys.
    fn scalar(self) -> Result<Value<'a>, Error> {
        match self.value.open()? {
            Value::Text(text) if self.is_key => {
                Ok(serde_json::from_str::<serde_json::Value>(&text)
                    .map_or(Value::Null, Value::from))
            }
            value => Ok(value),
        }
    }

    /// The one-member map in which serde_json hands a `RawValue` its text.
    fn raw_value(self) -> Result<Map<'a>, Error> {
        let text = serde_json::Value::deserialize(self)?.to_string();
        let map = serde_json::Map::from_iter([(RAW_VALUE.to_owned(), text.into())]);
        map_of(Value::JsonMap(Box::new(map)), 0, &"JSON")
    }
}

fn deeper(depth: u8) -> Result<u8, Error> {
    if usize::from(depth) < MAX_DEPTH { Ok(depth + 1) } else { Err(Error(DecodeError::too_deep())) }
}

fn map_of<'a>(value: Value<'a>, depth: u8, expected: &dyn Expected) -> Result<Map<'a>, Error> {
    Map::new(value, deeper(depth)?).ok_or_else(|| Error::expected(expected))
}

fn seq_of<'a>(value: Value<'a>, depth: u8, expected: &dyn Expected) -> Result<Seq<'a>, Error> {
    Seq::new(value, deeper(depth)?).ok_or_else(|| Error::expected(expected))
}

macro_rules! forward {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value.open()? {
            Value::Null | Value::Absent => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Signed(value) => visitor.visit_i64(value),
            Value::Unsigned(value) => visitor.visit_u64(value),
            Value::Float(value) => visitor.visit_f64(value),
            Value::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
            Value::Text(Cow::Owned(text)) => visitor.visit_string(text),
            Value::Time(time) => visitor.visit_str(time.as_str()),
            list @ (Value::List(_) | Value::JsonList(_)) => {
                let seq = seq_of(list, self.depth, &visitor)?;
                visitor.visit_seq(seq)
            }
            map @ (Value::Map(_) | Value::Object(..) | Value::JsonMap(_)) => {
                let map = map_of(map, self.depth, &visitor)?;
                visitor.visit_map(map)
            }
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar()? {
            Value::Signed(value) => visitor.visit_i64(value),
            Value::Unsigned(value) => visitor.visit_u64(value),
            Value::Float(value) => visitor.visit_f64(value),
            _ => Err(Error::expected(&visitor)),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar()? {
            Value::Bool(value) => visitor.visit_bool(value),
            _ => Err(Error::expected(&visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Lazy::Name(name) = self.value {
            return visitor.visit_str(name);
        }
        match self.value.open()? {
            Value::Text(text) => visitor.visit_str(&text),
            Value::Time(time) => visitor.visit_str(time.as_str()),
            _ => Err(Error::expected(&visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == RAW_VALUE {
            return visitor.visit_map(self.raw_value()?);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let seq = seq_of(self.value.open()?, self.depth, &visitor)?;
        visitor.visit_seq(seq)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        let mut seq = seq_of(self.value.open()?, self.depth, &visitor)?;
        let tuple = visitor.visit_seq(&mut seq)?;
        seq.advance()?.map_or(Ok(tuple), |_| Err(Error::expected(&"fewer elements")))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let map = map_of(self.value.open()?, self.depth, &visitor)?;
        visitor.visit_map(map)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value.open()? {
            Value::Text(text) => visitor.visit_enum(StrDeserializer::new(&text)),
            other => {
                let mut map = map_of(other, self.depth, &visitor)?;
                let variant = visitor.visit_enum(MapAccessDeserializer::new(&mut map))?;
                map.advance()?.map_or(Ok(variant), |_| Err(Error::expected(&"only one member")))
            }
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward! { deserialize_f64:
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32()
    }
    forward! { deserialize_str: deserialize_char() deserialize_string() deserialize_identifier() }
    forward! { deserialize_map: deserialize_struct(&'static str, &'static [&'static str]) }
    forward! { deserialize_any:
        deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(&'static str)
    }
}

/// Takes nothing from the input into its message, and words it as the JSON decoder does.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct Error(pub(super) DecodeError);

impl Error {
    #[cold]
    fn new(problem: fmt::Arguments<'_>) -> Self {
        Self(DecodeError::new(&problem.to_string()))
    }

    fn expected(expected: &dyn Expected) -> Self {
        Self::new(format_args!("expected {expected}"))
    }
}

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Self::new(format_args!("the protobuf is corrupt"))
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(DecodeError::new(DecodeError::REFUSED))
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn invalid_length(_: usize, expected: &dyn Expected) -> Self {
        Self::expected(expected)
    }

    fn unknown_variant(_: &str, variants: &'static [&'static str]) -> Self {
        Self::new(format_args!("expected one of `{}`", variants.join("`, `")))
    }

    fn unknown_field(field: &str, _: &'static [&'static str]) -> Self {
        Self(DecodeError::new("unknown field").in_field(field))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format_args!("missing field `{field}`"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format_args!("duplicate field `{field}`"))
    }
}
