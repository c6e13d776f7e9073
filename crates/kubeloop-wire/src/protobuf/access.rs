//! Walks the members of a map and the elements of a list.
//!
//! Only the thin trait methods are generic. The rest is compiled once, not once per Rust type.

use super::{
    de::{Deserializer, Error},
    fields::{Corrupt, Fields, Wire, text},
    table::{Message, Type},
    value::{Lazy, Run, Value},
};
use kube_core::TypeMeta;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess};

pub(super) struct Map<'a> {
    source: Members<'a>,
    /// The value that belongs to the key last returned.
    value: Lazy<'a>,
    /// The key last returned, for an error's path.
    key: &'a [u8],
    depth: u8,
}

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
    /// Walks `value`, or returns `None` if it is not a map.
    pub(super) fn new(value: Value<'a>, depth: u8) -> Option<Self> {
        let source = match value {
            Value::Object(message, bytes, object_type) => Members::Object(Object {
                object_type,
                type_keys: 2,
                current: Level { message, fields: Fields(bytes), seen: 0 },
                parents: [None; 2],
            }),
            Value::Map(run) => Members::Entries(run),
            Value::Absent => Members::Entries(Run::EMPTY),
            Value::JsonMap(map) => Members::Json(Box::new((map.into_iter(), String::new()))),
            _ => return None,
        };
        Some(Self { source, value: Lazy::Absent, key: &[], depth })
    }

    pub(super) fn advance(&mut self) -> Result<Option<Deserializer<'a>>, Error> {
        let key = match &mut self.source {
            Members::Object(object) => {
                let Some((name, value)) = object.next()? else { return Ok(None) };
                (self.key, self.value) = (name.as_bytes(), value);
                Lazy::Name(name)
            }
            Members::Entries(run) => {
                let Some((_, entry)) = run.fields.next()? else { return Ok(None) };
                let [key, value] = Fields(entry.bytes()?).first()?;
                self.key = key.map_or(Ok(&[][..]), Wire::bytes)?;
                self.value = Lazy::One(run.kind, value.unwrap_or_else(|| zero(run.kind)));
                Lazy::One(Type::String, Wire::Bytes(self.key))
            }
            Members::Json(members) => {
                let Some((key, value)) = members.0.next() else { return Ok(None) };
                members.1.clone_from(&key);
                self.value = Lazy::Json(Box::new(value));
                Lazy::Json(Box::new(key.into()))
            }
        };
        Ok(Some(Deserializer::key(key)))
    }

    #[cold]
    fn locate(&self, error: Error) -> Error {
        Error(match &self.source {
            Members::Json(members) => error.0.in_field(&members.1),
            _ => error.0.in_field(&text(self.key)),
        })
    }
}

impl<'a> Object<'a> {
    #[inline]
    fn next(&mut self) -> Result<Option<(&'static str, Lazy<'a>)>, Corrupt> {
        if let (Some(object_type), 1..) = (self.object_type, self.type_keys) {
            self.type_keys -= 1;
            return Ok(Some(match self.type_keys {
                0 => ("kind", Lazy::Name(&object_type.kind)),
                _ => ("apiVersion", Lazy::Name(&object_type.api_version)),
            }));
        }
        loop {
            let level = &mut self.current;
            let before = level.fields;
            let Some((number, wire)) = level.fields.next()? else {
                let nulls = level.message.null_if_absent & !level.seen;
                if let Some(field) = level.message.field(nulls.trailing_zeros()) {
                    level.seen |= 1 << nulls.trailing_zeros();
                    return Ok(Some((field.name, Lazy::Absent)));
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
                let value = Lazy::of_field(field, (number, wire), before, &mut level.fields)?;
                return Ok(Some((field.name, value)));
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

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        match self.advance()? {
            Some(key) => Ok(Some(seed.deserialize(key)?)),
            None => Ok(None),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let value = std::mem::replace(&mut self.value, Lazy::Absent);
        match seed.deserialize(Deserializer::new(value, self.depth)) {
            Err(error) => Err(self.locate(error)),
            value => value,
        }
    }
}

pub(super) struct Seq<'a> {
    source: Elements<'a>,
    /// How many elements have been returned.
    index: usize,
    depth: u8,
}

enum Elements<'a> {
    /// The occurrences to come, and what remains of one that packs several numbers.
    Run(Run<'a>, Fields<'a>),
    Json(std::vec::IntoIter<serde_json::Value>),
}

impl<'a> Seq<'a> {
    /// Walks `value`, or returns `None` if it is not a list.
    pub(super) fn new(value: Value<'a>, depth: u8) -> Option<Self> {
        let source = match value {
            Value::List(run) => Elements::Run(run, Fields::default()),
            Value::Absent => Elements::Run(Run::EMPTY, Fields::default()),
            Value::JsonList(list) => Elements::Json(list.into_iter()),
            _ => return None,
        };
        Some(Self { source, index: 0, depth })
    }

    pub(super) fn advance(&mut self) -> Result<Option<Deserializer<'a>>, Error> {
        let element = match &mut self.source {
            Elements::Json(list) => list.next().map(|json| Lazy::Json(Box::new(json))),
            Elements::Run(run, packed) => loop {
                if !packed.0.is_empty() {
                    break Some(Lazy::One(run.kind, Wire::Varint(packed.varint()?)));
                }
                match (run.kind, run.fields.next()?) {
                    (Type::Bool | Type::Int32 | Type::Int64, Some((_, Wire::Bytes(numbers)))) => {
                        *packed = Fields(numbers);
                    }
                    (kind, next) => break next.map(|(_, wire)| Lazy::One(kind, wire)),
                }
            },
        };
        self.index += 1;
        Ok(element.map(|element| Deserializer::new(element, self.depth)))
    }

    #[cold]
    fn locate(&self, error: Error) -> Error {
        Error(error.0.in_element(self.index - 1))
    }
}

impl<'de> SeqAccess<'de> for Seq<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some(element) = self.advance()? else { return Ok(None) };
        match seed.deserialize(element) {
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
