//! Stands between serde_json and a Rust type, and charges the [`budget`] for lists and maps.

use crate::budget;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use std::fmt;

/// A deserializer, a visitor or an enum's access, for the value at a place.
pub(super) struct Metered<T>(T, Place);

#[derive(Clone, Copy)]
struct Place {
    /// The bytes that were charged for it. A larger struct must be in a `Box`.
    room: usize,
    in_list: bool,
    asked: Asked,
}

/// What the Rust type asked for.
#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Struct,
    Any,
    Other,
}

impl Place {
    const fn of<T>(in_list: bool) -> Self {
        Self { room: size_of::<T>(), in_list, asked: Asked::Other }
    }

    const fn asking(self, asked: Asked) -> Self {
        Self { asked, ..self }
    }
}

impl<D> Metered<D> {
    /// For a whole `T`.
    pub(super) fn root<T>(deserializer: D) -> Self {
        Self(deserializer, Place::of::<T>(false))
    }
}

#[inline]
fn charge<E: Error>(bytes: usize) -> Result<(), E> {
    if bytes == 0 || budget::charge(bytes) { Ok(()) } else { Err(E::custom("over budget")) }
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(visitor)
        }
    )*};
}

macro_rules! containers {
    ($($asked:ident $method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error>
        where
            V: Visitor<'de>,
        {
            self.0.$method($($name,)* Metered(visitor, self.1.asking(Asked::$asked)))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Metered<D> {
    type Error = D::Error;

    scalars! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_unit
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_bytes deserialize_byte_buf
        deserialize_identifier deserialize_ignored_any
    }
    containers! {
        Any deserialize_any()
        Struct deserialize_struct(name: &'static str, fields: &'static [&'static str])
        Other deserialize_option()
        Other deserialize_seq()
        Other deserialize_map()
        Other deserialize_tuple(length: usize)
        Other deserialize_tuple_struct(name: &'static str, length: usize)
        Other deserialize_unit_struct(name: &'static str)
        Other deserialize_newtype_struct(name: &'static str)
        Other deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

macro_rules! visits {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Metered<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    // All that serde_json finds where it is not asked for a scalar.
    visits! {
        visit_none() visit_unit() visit_bool(value: bool)
        visit_i64(value: i64) visit_u64(value: u64) visit_f64(value: f64)
        visit_i128(value: i128) visit_u128(value: u128)
        visit_str(value: &str) visit_borrowed_str(value: &'de str) visit_string(value: String)
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Metered(from, self.1))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Metered(from, self.1))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        charge(size_of::<V::Value>().saturating_sub(self.1.room))?;
        self.0.visit_seq(Members { access, index: 0, is_struct: self.1.asked == Asked::Struct })
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let Place { room, in_list, asked } = self.1;
        let unseen = if in_list && asked == Asked::Any { budget::UNSEEN_STRUCT } else { 0 };
        charge(size_of::<V::Value>().saturating_sub(room) + unseen)?;
        self.0.visit_map(Members { access, index: 0, is_struct: asked == Asked::Struct })
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Metered(access, self.1))
    }
}

/// The access to a list or a map.
struct Members<A> {
    access: A,
    index: usize,
    /// A struct's members were paid for with it.
    is_struct: bool,
}

/// A member that costs this much, if it turns out to be there.
struct Member<S> {
    seed: S,
    cost: usize,
    place: Place,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Member<S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        charge(self.cost)?;
        self.seed.deserialize(Metered(from, self.place))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Members<A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let size = size_of::<S::Value>();
        let cost = if self.is_struct { 0 } else { budget::element(self.index, size, false) };
        self.index += 1;
        self.access.next_element_seed(Member { seed, cost, place: Place::of::<S::Value>(true) })
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.access.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let size = size_of::<S::Value>();
        // What is ignored has no size, and takes no place.
        let cost = if self.is_struct || size == 0 { 0 } else { budget::entry(self.index, size) };
        self.index += usize::from(cost > 0);
        self.access.next_value_seed(Member { seed, cost, place: Place::of::<S::Value>(false) })
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Metered<A> {
    type Error = A::Error;
    type Variant = Metered<A::Variant>;

    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.0.variant_seed(seed).map(|(name, variant)| (name, Metered(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Metered<A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Member { seed, cost: 0, place: Place::of::<S::Value>(false) })
    }

    containers! {
        Struct tuple_variant(length: usize)
        Struct struct_variant(fields: &'static [&'static str])
    }
}
