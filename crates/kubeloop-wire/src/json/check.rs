//! Whether a JSON object is certain to decode as a type that has a shape for its metadata alone.
//!
//! The metadata is decoded. The rest is parsed as strictly as for a `serde_json::Value`, but nothing
//! is built from it.

use super::parse;
use crate::budget;
use kube_core::ObjectMeta;
use kubeloop_core::Details;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use std::fmt;

/// No value outside the metadata is charged more than this when it is decoded.
const MAX_VALUE_BYTES: usize = 2 << 10;
/// Nor is the object's own struct charged more than this.
const MAX_ROOT_BYTES: usize = 16 << 10;

/// The object's details, if it decodes within `limit` as a `DynamicObject` or a `PartialObjectMeta`.
pub(crate) fn vouch(bytes: &[u8], limit: usize) -> Option<Details> {
    let checked = budget::within(limit, bytes.len() + MAX_ROOT_BYTES, || parse::<Root>(bytes));
    checked.ok()?.0.0
}

struct Root(Option<Details>);

/// A key that stands for nothing but itself.
struct Key {
    is_metadata: bool,
}

/// Any value.
struct Any;

impl<'de> Deserialize<'de> for Root {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(None))
    }
}

impl<'de> Visitor<'de> for Root {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Key { is_metadata }) = map.next_key()? {
            if !is_metadata {
                map.next_value::<Any>()?;
            } else if self.0.replace(Details::of(&map.next_value::<ObjectMeta>()?)).is_some() {
                return Err(Error::duplicate_field("metadata"));
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_str(Self { is_metadata: false })
    }
}

impl Visitor<'_> for Key {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self, E> {
        // To a `serde_json::Value`, these mean that the map is not a map.
        if key.starts_with("$serde_json") {
            return Err(E::custom("reserved"));
        }
        Ok(Self { is_metadata: key == "metadata" })
    }
}

impl<'de> Deserialize<'de> for Any {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !budget::charge(MAX_VALUE_BYTES) {
            return Err(Error::custom("over budget"));
        }
        // Not `IgnoredAny`, for which serde_json checks neither escapes, numbers nor depth.
        from.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?))*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Any {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        while map.next_entry::<Key, Self>()?.is_some() {}
        Ok(self)
    }
}
