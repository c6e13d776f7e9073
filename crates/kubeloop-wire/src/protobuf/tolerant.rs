//! Which Rust types decode every object that the [`check`](super::check) calls regular.
//!
//! A type must be one whose `Deserialize` is known to look at nothing but the shape of a value. It
//! may still be of another kind, or of another Kubernetes version than the table, so it must also
//! decode specimens of the table's message.

use super::{
    check::MAX_SECONDS,
    fields::push_varint,
    table::{Form, Message, Shape, Type},
};
use std::any::type_name;

/// If the compiler ever names them otherwise, objects are merely decoded, and a test fails.
pub(crate) fn is_known<T>() -> bool {
    is_dynamic::<T>() || type_name::<T>().starts_with("k8s_openapi::")
}

/// Whether `T` has a shape for the metadata alone.
pub(crate) fn is_dynamic<T>() -> bool {
    let name = type_name::<T>();
    name == type_name::<kube_core::DynamicObject>()
        || name.starts_with("kube_core::metadata::PartialObjectMeta")
}

/// A regular object with every field, and one with every struct and as little as possible in it.
pub(crate) fn specimens(message: &'static Message) -> [Vec<u8>; 2] {
    [specimen(message, &mut |_| true), specimen(message, &mut |is_struct| is_struct)]
}

/// A regular object with the hardest values that its fields may have.
///
/// `wants` is told whether an optional field holds a struct, and says whether to include it.
pub(crate) fn specimen(message: &'static Message, wants: &mut dyn FnMut(bool) -> bool) -> Vec<u8> {
    write(message, wants, &mut Vec::new())
}

fn write(
    message: &'static Message,
    wants: &mut dyn FnMut(bool) -> bool,
    around: &mut Vec<&'static str>,
) -> Vec<u8> {
    let mut out = Vec::new();
    // A schema contains schemas.
    if around.iter().filter(|name| **name == message.name).count() == 2 {
        return out;
    }
    around.push(message.name);
    for (number, field) in (0..).zip(&message.fields) {
        let Some(field) = field else { continue };
        let is_struct = matches!(field.kind, Type::Message(inner) if inner.form == Form::Object);
        if message.required & 1 << number == 0 && !wants(is_struct) {
            continue;
        }
        let Some(value) = value(field.kind, wants, around) else { continue };
        if field.shape == Shape::Map {
            let entry = [Value::Bytes(b"key".into()).field(1), value.field(2)].concat();
            out.extend(Value::Bytes(entry).field(number));
        } else {
            out.extend(value.field(number));
        }
    }
    around.pop();
    out
}

/// `None` if no value of this type is regular, other than `null`.
fn value(
    kind: Type,
    wants: &mut dyn FnMut(bool) -> bool,
    around: &mut Vec<&'static str>,
) -> Option<Value> {
    // Neither base64, a time nor a number.
    let text = || Value::Bytes(b"?".into());
    Some(match kind {
        Type::String | Type::Bytes => text(),
        Type::Bool => Value::Varint(1),
        Type::Int32 => Value::Varint(i64::from(i32::MIN).cast_unsigned()),
        Type::Int64 => Value::Varint(i64::MIN.cast_unsigned()),
        Type::Double => return None,
        Type::Message(inner) => Value::Bytes(match inner.form {
            Form::Object => write(inner.get(), wants, around),
            Form::Time | Form::MicroTime => {
                [Value::Varint(MAX_SECONDS).field(1), Value::Varint(999_999_999).field(2)].concat()
            }
            Form::IntOrString => [Value::Varint(1).field(1), text().field(3)].concat(),
            Form::Choice if inner.get().field(1)?.is_one_string() => text().field(1),
            Form::Choice | Form::Json => return None,
        }),
    })
}

enum Value {
    Varint(u64),
    Bytes(Vec<u8>),
}

impl Value {
    fn field(self, number: u64) -> Vec<u8> {
        let (wire_type, varint, bytes) = match self {
            Self::Varint(value) => (0, value, Vec::new()),
            Self::Bytes(bytes) => (2, bytes.len() as u64, bytes),
        };
        let mut out = Vec::new();
        push_varint(&mut out, number << 3 | wire_type);
        push_varint(&mut out, varint);
        out.extend(bytes);
        out
    }
}
