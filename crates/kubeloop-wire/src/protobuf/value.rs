//! Turns one protobuf value into the JSON value that the server would have sent.

use super::{
    de::Error,
    fields::{Corrupt, Fields, Wire},
    table::{Field, Form, Message, Shape, Type},
};
use crate::json;
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, civil};
use kube_core::TypeMeta;
use serde_json::Value as Json;
use std::borrow::Cow;

/// A value that nothing has been spent on yet, since the Rust type may ignore it.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Lazy<'a> {
    /// A field that is not on the wire and that JSON has as `null`.
    Absent,
    Name(&'a str),
    One(Type, Wire<'a>),
    List(Run<'a>),
    Map(Run<'a>),
    /// A whole object, and its `apiVersion` and `kind`.
    Root(&'static Message, &'a [u8], Option<&'a TypeMeta>),
    /// A part of some JSON text that was embedded in the protobuf. Its place holds it.
    Json,
    /// Such a part that is `null`.
    Null,
}

/// The consecutive occurrences of one repeated field.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) kind: Type,
    pub(super) fields: Fields<'a>,
    pub(super) count: u32,
}

/// A JSON value whose children are still lazy.
pub(super) enum Value<'a> {
    Null,
    /// `null`, unless the Rust type wants a list or map: the wire cannot tell nil from empty.
    Absent,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(Cow<'a, str>),
    Time(Timestamp),
    List(Run<'a>),
    Map(Run<'a>),
    Object(&'static Message, &'a [u8], Option<&'a TypeMeta>),
    JsonList(Vec<Json>),
    JsonMap(Box<serde_json::Map<String, Json>>),
}

impl<'a> Lazy<'a> {
    /// The value of `field`, whose first occurrence, `first`, took `fields` on from `before`.
    #[inline]
    pub(super) fn of_field(
        field: &Field,
        (number, first): (u32, Wire<'a>),
        before: Fields<'a>,
        fields: &mut Fields<'a>,
    ) -> Result<Self, Corrupt> {
        if field.shape == Shape::One {
            return Ok(Self::One(field.kind, first));
        }
        let count = fields.skip_run(number)?;
        let run = Run { kind: field.kind, fields: Fields(fields.since(before)), count };
        Ok(if field.shape == Shape::List { Self::List(run) } else { Self::Map(run) })
    }

    /// Whether [`Self::open`] would give `null`, which is cheaper to learn than the value.
    #[inline]
    pub(super) fn is_null(&self) -> bool {
        match self {
            Self::Absent | Self::Null => true,
            Self::One(Type::Message(id), Wire::Bytes(bytes)) => match id.form {
                Form::Object | Form::IntOrString => false,
                Form::Time | Form::MicroTime | Form::Choice => bytes.is_empty(),
                Form::Json => matches!(embedded_json(bytes).map(<[u8]>::trim_ascii), Ok(b"null")),
            },
            _ => false,
        }
    }

    pub(super) fn open(self) -> Result<Value<'a>, Error> {
        Ok(match self {
            Self::Absent => Value::Absent,
            Self::Name(name) => Value::Text(name.into()),
            Self::List(run) => Value::List(run),
            Self::Map(run) => Value::Map(run),
            Self::Root(message, bytes, object_type) => Value::Object(message, bytes, object_type),
            Self::Json | Self::Null => Value::Null,
            Self::One(Type::String, wire) => Value::Text(wire.text()?),
            Self::One(Type::Bytes, wire) => Value::Text(STANDARD.encode(wire.bytes()?).into()),
            Self::One(Type::Bool, wire) => Value::Bool(wire.integer()? != 0),
            Self::One(Type::Int32, wire) => integer((wire.integer()? as i32).into()),
            Self::One(Type::Int64, wire) => integer(wire.integer()?),
            Self::One(Type::Double, Wire::Fixed64(bits)) => double(f64::from_bits(bits))?,
            Self::One(Type::Double, _) => return Err(Corrupt.into()),
            Self::One(Type::Message(id), wire) => return open_message(id.get(), wire.bytes()?),
        })
    }
}

fn open_message<'a>(message: &'static Message, bytes: &'a [u8]) -> Result<Value<'a>, Error> {
    let number = |wire: Option<Wire<'_>>| wire.map_or(Ok(0), Wire::integer);
    match message.form {
        Form::Object => Ok(Value::Object(message, bytes, message.object_type.as_deref())),
        // The Unix epoch is not empty: it has two explicit zeros.
        Form::Time | Form::MicroTime if bytes.is_empty() => Ok(Value::Null),
        Form::Time | Form::MicroTime => {
            let [seconds, nanos] = Fields(bytes).first()?;
            let micros = (message.form == Form::MicroTime).then_some(number(nanos)? / 1000);
            Ok(Value::Time(Timestamp::new(number(seconds)?, micros)?))
        }
        Form::IntOrString => {
            let [choice, int, string] = Fields(bytes).first()?;
            match number(choice)? {
                0 => Lazy::One(Type::Int32, int.unwrap_or(Wire::Varint(0))).open(),
                1 => Lazy::One(Type::String, string.unwrap_or(Wire::Bytes(&[]))).open(),
                _ => Err(Corrupt.into()),
            }
        }
        Form::Json => json::parse::<Json>(embedded_json(bytes)?).map(Value::from).map_err(Error),
        Form::Choice => {
            let (mut fields, mut chosen) = (Fields(bytes), Lazy::Absent);
            loop {
                let before = fields;
                let Some(first) = fields.next()? else { return chosen.open() };
                if let Some(field) = message.field(first.0) {
                    chosen = Lazy::of_field(field, first, before, &mut fields)?;
                }
            }
        }
    }
}

fn embedded_json(message: &[u8]) -> Result<&[u8], Corrupt> {
    match Fields(message).first()? {
        [None | Some(Wire::Bytes([]))] => Ok(b"null"),
        [Some(text)] => text.bytes(),
    }
}

/// serde_json presents a number as unsigned whenever it can.
fn integer<'a>(value: i64) -> Value<'a> {
    u64::try_from(value).map_or(Value::Signed(value), Value::Unsigned)
}

/// Go writes a whole number without a fraction, in its shortest digits, and JSON readers then take
/// it for an integer. It refuses to write one that is not finite.
fn double<'a>(value: f64) -> Result<Value<'a>, Corrupt> {
    if !value.is_finite() {
        return Err(Corrupt);
    }
    let digits = value.to_string();
    let whole = digits.parse().map(Value::Unsigned).or_else(|_| digits.parse().map(Value::Signed));
    Ok(whole.unwrap_or(Value::Float(value)))
}

impl From<Json> for Value<'_> {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => (number.as_u64().map(Self::Unsigned))
                .or_else(|| number.as_i64().map(Self::Signed))
                .or_else(|| number.as_f64().map(Self::Float))
                .unwrap_or(Self::Null),
            Json::String(text) => Self::Text(text.into()),
            Json::Array(list) => Self::JsonList(list),
            Json::Object(map) => Self::JsonMap(Box::new(map)),
        }
    }
}

/// RFC 3339 text in UTC, made without allocating.
pub(super) struct Timestamp {
    text: [u8; 27],
    length: u8,
}

impl Timestamp {
    fn new(seconds: i64, micros: Option<i64>) -> Result<Self, Corrupt> {
        const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
        let time = EPOCH.checked_add(SignedDuration::from_secs(seconds)).map_err(|_| Corrupt)?;
        let year = u32::try_from(time.year()).map_err(|_| Corrupt)?;
        let fraction = u32::try_from(micros.unwrap_or(0)).ok().filter(|it| *it < 1_000_000);
        let fraction = fraction.ok_or(Corrupt)?;
        let mut text = *b"0000-00-00T00:00:00.000000Z";
        let mut put = |at: usize, pair: u32| {
            text[at] += (pair / 10) as u8;
            text[at + 1] += (pair % 10) as u8;
        };
        put(0, year / 100);
        put(2, year % 100);
        let parts = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
        for (index, part) in parts.into_iter().enumerate() {
            put(5 + 3 * index, part.cast_unsigned().into());
        }
        put(20, fraction / 10_000);
        put(22, fraction / 100 % 100);
        put(24, fraction % 100);
        let length = if micros.is_some() { 27 } else { 20 };
        text[usize::from(length) - 1] = b'Z';
        Ok(Self { text, length })
    }

    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.text[..self.length.into()]).unwrap_or_default()
    }
}
