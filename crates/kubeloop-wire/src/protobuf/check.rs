//! Finds what the decoder would drop: fields that the table lacks.
//!
//! A zero counts too. A newer server sends one for every new field that is not a pointer, and those
//! would be safe to drop, but on the wire they look just like a pointer that was set to `false`.

use super::{
    fields::{Fields, Wire},
    table::{Form, Message, Shape, Type},
};
use crate::MAX_DEPTH;

/// A level of JSON is at most this many levels of protobuf, so anything deeper cannot be decoded.
const MAX_NESTING: usize = 3 * MAX_DEPTH;

/// The tag that starts a CBOR document, which a server may store in place of embedded JSON.
const CBOR: &[u8] = &[0xd9, 0xd9, 0xf7];

/// The message and number of the first field that only JSON can deliver.
///
/// A corrupt or too deep part is passed over, so that it fails only the decoding of this object.
pub(super) fn first_unknown(
    message: &'static Message,
    bytes: &[u8],
) -> Option<(&'static str, u32)> {
    search(message, bytes, MAX_NESTING)
}

fn search(message: &'static Message, bytes: &[u8], levels: usize) -> Option<(&'static str, u32)> {
    let levels = levels.checked_sub(1)?;
    let mut fields = Fields(bytes);
    while let Ok(Some((number, value))) = fields.next() {
        let Some(field) = message.field(number) else { return Some((message.name, number)) };
        let Wire::Bytes(mut bytes @ [_, ..]) = value else { continue };
        match field.kind {
            Type::Message(inner) => {
                if field.shape == Shape::Map {
                    let Ok([_, Some(Wire::Bytes(value))]) = Fields(bytes).first() else { continue };
                    bytes = value;
                }
                if let unknown @ Some(_) = search(inner.get(), bytes, levels) {
                    return unknown;
                }
            }
            Type::Bytes if message.form == Form::Json && bytes.starts_with(CBOR) => {
                return Some((message.name, number));
            }
            _ => {}
        }
    }
    None
}
