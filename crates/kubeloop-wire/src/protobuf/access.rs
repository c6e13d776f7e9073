//! Walks the members of a map and the elements of a list.
//!
//! Only the thin trait methods are generic. The rest is compiled once, not once per Rust type.

use super::{
    de::{Deserializer, Error},
    fields::{Corrupt, Fields, Wire, text},
    table::{Form, Message, Type},
    value::{Lazy, Run, Value},
};
use crate::budget;
use kube_core::TypeMeta;
use serde::de::{DeserializeSeed, Expected, MapAccess, SeqAccess};

pub(super) struct Map<'a> {
    source: Members<'a>,
    key: Deserializer<'a>,
    value: Deserializer<'a>,
    /// How many entries were charged for. `None` in a struct, whose members were paid for with it.
    pub(super) entries: Option<usize>,
}

#[repr(u8)]
enum Members<'a> {
    Object(Object<'a>),
    Entries(Run<'a>),
    Json(Box<(serde_json::map::IntoIter, String)>),
}

struct Object<'a> {
    /// Gives `apiVersion` and `kind`, of which `type_keys` are still to come.
    object_type: Option<&'a TypeMeta>,
    type_keys: u8,
    current: Level<'a>,
    /// The messages that `current` is inlined into, innermost first. Kubernetes nests two deep.
    parents: [Option<Level<'a>>; 2],
}

#[derive(Clone, Copy)]
struct Level<'a> {
    message: &'static Message,
    fields: Fields<'a>,
    /// The set of field numbers that have been returned.
    seen: u64,
}

impl<'a> Map<'a> {
    /// A map at `place` with no members yet. It is filled where it stands, being too large to move.
    #[inline]
    pub(super) fn empty(place: &Deserializer<'a>) -> Self {
        let value = Deserializer::new(place.inner_depth());
        let source = Members::Entries(Run::EMPTY);
        Self { source, key: Deserializer::key(), value, entries: Some(0) }
    }

    /// Walks the value at `place`.
    pub(super) fn enter(
        &mut self,
        place: &mut Deserializer<'a>,
        expected: &dyn Expected,
    ) -> Result<(), Error> {
        match (place.value, &mut self.source) {
            (Lazy::One(Type::Message(id), Wire::Bytes(bytes)), source @ Members::Entries(_))
                if id.form == Form::Object =>
            {
                let message = id.get();
                *source = Members::object(message, bytes, message.object_type.as_deref());
            }
            (Lazy::Map(run), Members::Entries(entries)) => *entries = run,
            _ => *self = Self::of(place.open()?, place, expected)?,
        }
        place.check_depth()
    }

    /// Walks `value`, which was opened at `place`.
    pub(super) fn of(
        value: Value<'a>,
        place: &Deserializer<'a>,
        expected: &dyn Expected,
    ) -> Result<Self, Error> {
        place.check_depth()?;
        let source = match value {
            Value::Object(message, bytes, object_type) => {
                Members::object(message, bytes, object_type)
            }
            Value::Map(run) => Members::Entries(run),
            Value::Absent => Members::Entries(Run::EMPTY),
            Value::JsonMap(map) => Members::Json(Box::new((map.into_iter(), String::new()))),
            _ => return Err(Error::expected(expected)),
        };
        Ok(Self { source, ..Self::empty(place) })
    }

    /// Moves to the next member, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool, Corrupt> {
        match &mut self.source {
            Members::Object(object) => {
                let Some(name) = object.next(&mut self.value.value)? else { return Ok(false) };
                self.key.value = Lazy::Name(name);
                Ok(true)
            }
            _ => self.advance_in_map(),
        }
    }

    #[inline(never)]
    fn advance_in_map(&mut self) -> Result<bool, Corrupt> {
        match &mut self.source {
            Members::Object(_) => return Ok(false),
            Members::Entries(run) => {
                let Some((_, entry)) = run.fields.next()? else { return Ok(false) };
                let (mut fields, mut key) = (Fields(entry.bytes()?), Wire::Bytes(&[]));
                self.value.value = Lazy::One(run.kind, zero(run.kind));
                while let Some((number, wire)) = fields.next()? {
                    match number {
                        1 => key = wire,
                        2 => self.value.value = Lazy::One(run.kind, wire),
                        _ => {}
                    }
                }
                self.key.value = Lazy::One(Type::String, Wire::Bytes(key.bytes()?));
            }
            Members::Json(members) => {
                let Some((key, value)) = members.0.next() else { return Ok(false) };
                members.1.clone_from(&key);
                self.key.set_json(key.into());
                self.value.set_json(value);
            }
        }
        Ok(true)
    }

    #[cold]
    fn locate(&self, error: &mut Error) {
        let key = match (&self.source, self.key.value) {
            (Members::Json(members), _) => members.1.as_bytes(),
            (_, Lazy::Name(name)) => name.as_bytes(),
            (_, Lazy::One(_, Wire::Bytes(key))) => key,
            _ => &[],
        };
        error.0 = error.0.clone().in_field(&text(key));
    }
}

impl<'a> Members<'a> {
    #[inline]
    fn object(message: &'static Message, bytes: &'a [u8], kind: Option<&'a TypeMeta>) -> Self {
        let current = Level { message, fields: Fields(bytes), seen: 0 };
        Self::Object(Object { object_type: kind, type_keys: 2, current, parents: [None; 2] })
    }
}

impl<'a> Object<'a> {
    /// Returns the next member's name, and puts its value in `value`.
    #[inline]
    fn next(&mut self, value: &mut Lazy<'a>) -> Result<Option<&'static str>, Corrupt> {
        if let (Some(object_type), 1..) = (self.object_type, self.type_keys) {
            self.type_keys -= 1;
            let (name, text) = match self.type_keys {
                0 => ("kind", &object_type.kind),
                _ => ("apiVersion", &object_type.api_version),
            };
            *value = Lazy::Name(text);
            return Ok(Some(name));
        }
        loop {
            let level = &mut self.current;
            let before = level.fields;
            let Some((number, wire)) = level.fields.next()? else {
                let nulls = level.message.null_if_absent & !level.seen;
                if let Some(field) = level.message.field(nulls.trailing_zeros()) {
                    level.seen |= 1 << nulls.trailing_zeros();
                    *value = Lazy::Absent;
                    return Ok(Some(field.name));
                }
                let [Some(parent), grandparent] = self.parents else { return Ok(None) };
                (self.current, self.parents) = (parent, [grandparent, None]);
                continue;
            };
            // An object with an unknown field was refused when it was cut out. This is a `Status`.
            let Some(field) = level.message.field(number) else { continue };
            // The server writes each field once, and a second value would overwrite the first.
            if level.seen & 1 << number != 0 {
                return Err(Corrupt);
            }
            level.seen |= 1 << number;
            if field.omit_zero && wire.is_zero() {
                continue;
            }
            if !field.name.is_empty() {
                *value = Lazy::of_field(field, (number, wire), before, &mut level.fields)?;
                return Ok(Some(field.name));
            }
            let (Type::Message(inlined), [parent, None]) = (field.kind, self.parents) else {
                return Err(Corrupt);
            };
            self.parents = [Some(*level), parent];
            self.current = Level { message: inlined.get(), fields: Fields(wire.bytes()?), seen: 0 };
        }
    }
}

impl<'de> MapAccess<'de> for Map<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.advance()? { seed.deserialize(&mut self.key).map(Some) } else { Ok(None) }
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        self.value.room = size_of::<V::Value>();
        if let (Some(entries), 1..) = (&mut self.entries, self.value.room) {
            Error::charge(budget::entry(*entries, self.value.room))?;
            *entries += 1;
        }
        // Not `map_err`, which would copy the value: a `PodSpec` is over a kilobyte.
        let mut value = seed.deserialize(&mut self.value);
        if let Err(error) = &mut value {
            self.locate(error);
        }
        value
    }
}

pub(super) struct Seq<'a> {
    source: Elements<'a>,
    element: Deserializer<'a>,
    /// How many elements have been returned.
    index: usize,
}

enum Elements<'a> {
    /// The occurrences to come, and what remains of one that packs several numbers.
    Run(Run<'a>, Fields<'a>),
    Json(std::vec::IntoIter<serde_json::Value>),
}

/// The methods are those of [`Map`].
impl<'a> Seq<'a> {
    #[inline]
    pub(super) fn empty(place: &Deserializer<'a>) -> Self {
        let source = Elements::Run(Run::EMPTY, Fields::default());
        Self { source, element: Deserializer::element(place.inner_depth()), index: 0 }
    }

    pub(super) fn enter(
        &mut self,
        place: &mut Deserializer<'a>,
        expected: &dyn Expected,
    ) -> Result<(), Error> {
        match (place.value, &mut self.source) {
            (Lazy::List(run), Elements::Run(elements, _)) => *elements = run,
            _ => *self = Self::of(place.open()?, place, expected)?,
        }
        place.check_depth()
    }

    pub(super) fn of(
        value: Value<'a>,
        place: &Deserializer<'a>,
        expected: &dyn Expected,
    ) -> Result<Self, Error> {
        place.check_depth()?;
        let source = match value {
            Value::List(run) => Elements::Run(run, Fields::default()),
            Value::Absent => Elements::Run(Run::EMPTY, Fields::default()),
            Value::JsonList(list) => Elements::Json(list.into_iter()),
            _ => return Err(Error::expected(expected)),
        };
        Ok(Self { source, ..Self::empty(place) })
    }

    pub(super) fn advance(&mut self) -> Result<bool, Corrupt> {
        match &mut self.source {
            Elements::Json(list) => {
                let Some(json) = list.next() else { return Ok(false) };
                self.element.set_json(json);
            }
            Elements::Run(run, packed) => {
                let wire = loop {
                    if !packed.0.is_empty() {
                        break Wire::Varint(packed.varint()?);
                    }
                    let Some((_, wire)) = run.fields.next()? else { return Ok(false) };
                    match (run.kind, wire) {
                        (Type::Bool | Type::Int32 | Type::Int64, Wire::Bytes(numbers)) => {
                            *packed = Fields(numbers);
                        }
                        _ => break wire,
                    }
                };
                self.element.value = Lazy::One(run.kind, wire);
            }
        }
        self.index += 1;
        Ok(true)
    }

    #[cold]
    fn locate(&self, error: Error) -> Error {
        Error(error.0.in_element(self.index - 1))
    }
}

impl<'de> SeqAccess<'de> for Seq<'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        if !self.advance()? {
            return Ok(None);
        }
        self.element.room = size_of::<T::Value>();
        Error::charge(budget::element(self.index - 1, self.element.room, true))?;
        match seed.deserialize(&mut self.element) {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(self.locate(error)),
        }
    }

    /// Lets a `Vec` be allocated at its final size, which for large elements saves much memory.
    fn size_hint(&self) -> Option<usize> {
        Some(match &self.source {
            Elements::Run(run, _) => (run.count as usize).saturating_sub(self.index),
            Elements::Json(list) => list.len(),
        })
    }
}

impl Run<'_> {
    const EMPTY: Self = Self { kind: Type::String, fields: Fields(&[]), count: 0 };
}

/// The value of a map entry that has none.
fn zero(kind: Type) -> Wire<'static> {
    match kind {
        Type::Bool | Type::Int32 | Type::Int64 => Wire::Varint(0),
        Type::Double => Wire::Fixed64(0),
        Type::String | Type::Bytes | Type::Message(_) => Wire::Bytes(&[]),
    }
}
