//! One pass over an object that finds what the decoder would drop, and whether it could fail.
//!
//! It would drop fields that the table lacks. A zero counts too. A newer server sends one for every
//! new field that is not a pointer, and those would be safe to drop, but on the wire they look just
//! like a pointer that was set to `false`.
//!
//! An object is *regular* if it is written as the server writes them, with only values that every
//! [tolerant](super::tolerant) type takes. That errs on the safe side: the others mostly decode too.

use super::{
    fields::{Fields, Wire},
    table::{Field, Form, Message, Shape, Type},
};
use crate::{MAX_DEPTH, error::Cause};

/// A level of JSON is at most this many levels of protobuf, so anything deeper cannot be decoded.
const MAX_NESTING: usize = 3 * MAX_DEPTH;

/// A level of protobuf is at most two levels of JSON, so this many can be decoded.
const REGULAR_NESTING: usize = MAX_DEPTH / 2 - 1;

/// No message, element or entry of a tolerant type is charged more than this when it is decoded.
const MAX_PART_BYTES: usize = 16 << 10;

/// From 1970 to early in the year 9999, near whose end `jiff::Timestamp` stops.
pub(super) const MAX_SECONDS: u64 = 253_380_000_000;

/// The tag that starts a CBOR document, which a server may store in place of embedded JSON.
const CBOR: &[u8] = &[0xd9, 0xd9, 0xf7];

/// If the object is regular, the most that it can take as a tolerant type.
///
/// It fails at the first field that only JSON can deliver. A corrupt or too deep part is passed
/// over, so that it fails only the decoding of this object.
pub(crate) fn check(message: &'static Message, bytes: &[u8]) -> Result<Option<usize>, Cause> {
    let mut walk = Walk { is_regular: true, parts: 1, unknown: None };
    walk.message(message, bytes, 0);
    if let Some((message, number)) = walk.unknown {
        return Err(Cause::UnknownField { message, number });
    }
    let size = walk.parts.saturating_mul(MAX_PART_BYTES).saturating_add(bytes.len());
    Ok(walk.is_regular.then_some(size))
}

struct Walk {
    is_regular: bool,
    /// How many messages, elements and entries there were.
    parts: usize,
    unknown: Option<(&'static str, u32)>,
}

impl Walk {
    fn message(&mut self, message: &'static Message, bytes: &[u8], depth: usize) {
        self.is_regular &= depth < REGULAR_NESTING;
        if depth == MAX_NESTING {
            return;
        }
        let (mut fields, mut last, mut missing) = (Fields(bytes), 0, message.required);
        let mut is_regular = true;
        while let Ok(next) = fields.next() {
            let Some((number, wire)) = next else {
                self.is_regular &= is_regular && missing == 0;
                return;
            };
            let Some(field) = message.field(number) else {
                self.unknown.get_or_insert((message.name, number));
                return;
            };
            is_regular &= if field.shape == Shape::One {
                (number > last) & self.value(field, wire, depth)
            } else {
                (number >= last && !field.omit_zero) & self.member(field, wire, depth)
            };
            last = number;
            if missing != 0 && !wire.is_zero() {
                missing &= !(1 << number);
            }
            if message.form != Form::Object {
                is_regular &= self.special(message, number, field, wire);
            }
        }
        self.is_regular = false;
    }

    /// Whether an element of a list or an entry of a map is regular, apart from messages in it.
    fn member(&mut self, field: &Field, wire: Wire<'_>, depth: usize) -> bool {
        self.parts += 1;
        if field.shape == Shape::List {
            return self.value(field, wire, depth);
        }
        let Ok([key, value]) = wire.bytes().and_then(|entry| Fields(entry).first()) else {
            return false;
        };
        // To a `serde_json::Value`, some keys that start with `$` mean that the map is not a map.
        let is_plain = matches!(key, Some(Wire::Bytes(key)) if !key.starts_with(b"$"));
        value.is_some_and(|value| self.value(field, value, depth)) && is_plain
    }

    /// Whether one value is regular, apart from messages in it.
    #[inline(always)]
    fn value(&mut self, field: &Field, wire: Wire<'_>, depth: usize) -> bool {
        match (field.kind, wire) {
            (Type::String | Type::Bytes, Wire::Bytes(_))
            | (Type::Bool | Type::Int32 | Type::Int64, Wire::Varint(_)) => true,
            (Type::Message(inner), Wire::Bytes(bytes)) => {
                self.parts += 1;
                self.message(inner.get(), bytes, depth + 1);
                // The others are `null` when empty, which only a struct's member may be.
                inner.form == Form::Object || field.shape == Shape::One || !bytes.is_empty()
            }
            _ => false,
        }
    }

    /// Whether a field of a message that is not a JSON map is regular.
    fn special(&mut self, message: &Message, number: u32, field: &Field, wire: Wire<'_>) -> bool {
        match (message.form, number, wire) {
            (Form::Time | Form::MicroTime, 1, Wire::Varint(seconds)) => seconds <= MAX_SECONDS,
            (Form::Time | Form::MicroTime, _, Wire::Varint(nanos)) => nanos < 1_000_000_000,
            (Form::IntOrString, 1, Wire::Varint(choice)) => choice <= 1,
            (Form::IntOrString, ..) => true,
            (Form::Choice, ..) => field.is_one_string(),
            (Form::Json, _, Wire::Bytes(text)) if text.starts_with(CBOR) => {
                self.unknown.get_or_insert((message.name, number));
                false
            }
            _ => false,
        }
    }
}
