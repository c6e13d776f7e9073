//! The serde `Deserializer`, which accepts what serde_json would accept for the same object.
//!
//! Each method calls only the visitor methods that its hint allows. That keeps the code generated
//! for a large type, such as a Pod, small.
//!
//! Strings, numbers and nested messages are nearly all of an object, so they have short cuts. Every
//! other value goes through [`Lazy::open`], which would give the same result for those too.

use super::{
    access::{Map, Seq},
    fields::{Corrupt, Wire},
    table::{Message, Type},
    value::{Lazy, Value},
};
use crate::{DecodeError, MAX_DEPTH, budget};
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
///
/// It charges the caller's [`budget`].
pub(crate) fn decode<'a, T: Deserialize<'a>>(
    message: &'static Message,
    object_type: Option<&'a TypeMeta>,
    bytes: &'a [u8],
) -> Result<T, DecodeError> {
    let mut root = Deserializer::new(0);
    root.value = Lazy::Root(message, bytes, object_type);
    root.room = size_of::<T>();
    T::deserialize(&mut root).map_err(|e| e.0)
}

/// The place of one value. A map or list refills it for each member, so values are never moved.
pub(super) struct Deserializer<'a> {
    pub(super) value: Lazy<'a>,
    /// What [`Lazy::Json`] stands for.
    json: Option<Box<serde_json::Value>>,
    /// The bytes that were charged for it. A larger struct must be in a `Box`.
    pub(super) room: usize,
    /// How many maps and lists are around the value.
    depth: u8,
    is_key: bool,
    is_element: bool,
}

enum Number {
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl<'a> Deserializer<'a> {
    #[inline]
    pub(super) fn new(depth: u8) -> Self {
        Self { value: Lazy::Absent, json: None, room: 0, depth, is_key: false, is_element: false }
    }

    #[inline]
    pub(super) fn key() -> Self {
        Self { is_key: true, ..Self::new(0) }
    }

    #[inline]
    pub(super) fn element(depth: u8) -> Self {
        Self { is_element: true, ..Self::new(depth) }
    }

    #[cold]
    pub(super) fn set_json(&mut self, json: serde_json::Value) {
        self.value = if json.is_null() { Lazy::Null } else { Lazy::Json };
        self.json = Some(Box::new(json));
    }

    /// The depth of this value's members.
    #[inline]
    pub(super) fn inner_depth(&self) -> u8 {
        self.depth.saturating_add(1)
    }

    #[inline]
    pub(super) fn check_depth(&self) -> Result<(), Error> {
        if usize::from(self.depth) < MAX_DEPTH {
            Ok(())
        } else {
            Err(Error(DecodeError::too_deep()))
        }
    }

    pub(super) fn open(&mut self) -> Result<Value<'a>, Error> {
        match self.value {
            Lazy::Json => Ok(self.json.take().map_or(Value::Null, |json| Value::from(*json))),
            value => value.open(),
        }
    }

    #[inline]
    fn plain_text(&self) -> Option<&'a str> {
        match self.value {
            Lazy::Name(name) => Some(name),
            Lazy::One(Type::String, Wire::Bytes(bytes)) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The value, where a number or a bool is wanted. JSON has those as text when they are keys.
    fn scalar(&mut self) -> Result<Value<'a>, Error> {
        match self.open()? {
            Value::Text(text) if self.is_key => {
                Ok(serde_json::from_str::<serde_json::Value>(&text)
                    .map_or(Value::Null, Value::from))
            }
            value => Ok(value),
        }
    }

    fn number(&mut self, expected: &dyn Expected) -> Result<Number, Error> {
        if let Lazy::One(Type::Int32 | Type::Int64, Wire::Varint(small @ ..=0x7fff_ffff)) =
            self.value
        {
            return Ok(Number::Unsigned(small));
        }
        match self.scalar()? {
            Value::Signed(value) => Ok(Number::Signed(value)),
            Value::Unsigned(value) => Ok(Number::Unsigned(value)),
            Value::Float(value) => Ok(Number::Float(value)),
            _ => Err(Error::expected(expected)),
        }
    }

    fn boolean(&mut self, expected: &dyn Expected) -> Result<bool, Error> {
        if let Lazy::One(Type::Bool, Wire::Varint(value)) = self.value {
            return Ok(value != 0);
        }
        match self.scalar()? {
            Value::Bool(value) => Ok(value),
            _ => Err(Error::expected(expected)),
        }
    }

    /// The one-member map in which serde_json hands a `RawValue` its text.
    fn raw_value(&mut self) -> Result<Map<'a>, Error> {
        let text = serde_json::Value::deserialize(self)?.to_string();
        let members = serde_json::Map::from_iter([(RAW_VALUE.to_owned(), text.into())]);
        Map::of(Value::JsonMap(Box::new(members)), &Self::new(0), &"JSON")
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Some(text) = self.plain_text() {
            return visitor.visit_borrowed_str(text);
        }
        match self.open()? {
            Value::Null | Value::Absent => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Signed(value) => visitor.visit_i64(value),
            Value::Unsigned(value) => visitor.visit_u64(value),
            Value::Float(value) => visitor.visit_f64(value),
            Value::Text(Cow::Borrowed(text)) => visitor.visit_borrowed_str(text),
            Value::Text(Cow::Owned(text)) => visitor.visit_string(text),
            Value::Time(time) => visitor.visit_str(time.as_str()),
            list @ (Value::List(_) | Value::JsonList(_)) => {
                let mut seq = Seq::of(list, self, &visitor)?;
                visitor.visit_seq(&mut seq)
            }
            map @ (Value::Map(_) | Value::Object(..) | Value::JsonMap(_)) => {
                Error::charge(if self.is_element { budget::UNSEEN_STRUCT } else { 0 })?;
                let mut map = Map::of(map, self, &visitor)?;
                visitor.visit_map(&mut map)
            }
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.number(&visitor)? {
            Number::Signed(value) => visitor.visit_i64(value),
            Number::Unsigned(value) => visitor.visit_u64(value),
            Number::Float(value) => visitor.visit_f64(value),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = self.boolean(&visitor)?;
        visitor.visit_bool(value)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.plain_text() {
            Some(text) => visitor.visit_str(text),
            None => visit_other_text(self, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == RAW_VALUE {
            return visitor.visit_map(&mut self.raw_value()?);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut seq = Seq::empty(self);
        seq.enter(self, &visitor)?;
        visitor.visit_seq(&mut seq)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        let mut seq = Seq::of(self.open()?, self, &visitor)?;
        let tuple = visitor.visit_seq(&mut seq)?;
        if seq.advance()? { Err(Error::expected(&"fewer elements")) } else { Ok(tuple) }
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
        let mut map = Map::empty(self);
        map.enter(self, &visitor)?;
        visitor.visit_map(&mut map)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if size_of::<V::Value>() > self.room {
            Error::charge(size_of::<V::Value>())?;
        }
        let mut map = Map::empty(self);
        map.enter(self, &visitor)?;
        map.entries = None;
        visitor.visit_map(&mut map)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.open()? {
            Value::Text(text) => visitor.visit_enum(StrDeserializer::new(&text)),
            Value::Time(time) => visitor.visit_enum(StrDeserializer::new(time.as_str())),
            other => {
                let mut map = Map::of(other, self, &visitor)?;
                let variant = visitor.visit_enum(MapAccessDeserializer::new(&mut map))?;
                if map.advance()? { Err(Error::expected(&"only one member")) } else { Ok(variant) }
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
    forward! { deserialize_any:
        deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(&'static str)
    }
}

#[inline(never)]
fn visit_other_text<'de, V: Visitor<'de>>(
    place: &mut Deserializer<'de>,
    visitor: V,
) -> Result<V::Value, Error> {
    let value = place.open()?;
    let text = match &value {
        Value::Text(text) => text,
        Value::Time(time) => time.as_str(),
        _ => return Err(Error::expected(&visitor)),
    };
    visitor.visit_str(text)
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

    #[inline]
    pub(super) fn charge(bytes: usize) -> Result<(), Self> {
        if budget::charge(bytes) { Ok(()) } else { Err(Self::new(format_args!("over budget"))) }
    }

    pub(super) fn expected(expected: &dyn Expected) -> Self {
        Self::new(format_args!("expected {expected}"))
    }
}

impl From<Corrupt> for Error {
    #[cold]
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
