//! What each field of each built-in message is in JSON. The format is described in `table.txt`.

use kube_core::{GroupVersionKind, TypeMeta};
use std::{collections::HashMap, fmt, sync::LazyLock};

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    Table::parse(include_str!("table.txt")).expect("the generated table is well-formed")
});

/// The fields, all times, that k8s-openapi refuses to do without. It has a default for any other.
const REQUIRED: [(&str, &str); 2] =
    [("meta.v1.Condition", "lastTransitionTime"), ("events.v1.EventSeries", "lastObservedTime")];

struct Table {
    messages: Vec<Message>,
    status: MessageId,
    metadata_only: MessageId,
}

/// The message of a built-in kind.
pub(crate) fn kind(gvk: &GroupVersionKind) -> Option<&'static Message> {
    let api_version = gvk.api_version();
    let is_wanted = |found: &TypeMeta| found.api_version == api_version && found.kind == gvk.kind;
    TABLE.messages.iter().find(|message| message.object_type.as_deref().is_some_and(is_wanted))
}

#[cfg(test)]
pub(crate) fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    let types = TABLE.messages.iter().filter_map(|message| message.object_type.as_deref());
    types.map(|found| (&*found.api_version, &*found.kind))
}

pub(crate) fn metadata_only() -> &'static Message {
    TABLE.metadata_only.get()
}

pub(super) fn status() -> &'static Message {
    TABLE.status.get()
}

pub(crate) struct Message {
    pub(crate) name: &'static str,
    pub(crate) form: Form,
    /// Set if the message is a kind. The server's JSON names the type even where one is nested in
    /// another, as the claims in a StatefulSet are.
    pub(crate) object_type: Option<Box<TypeMeta>>,
    /// Indexed by field number, which is below 64.
    pub(crate) fields: Box<[Option<Field>]>,
    /// The set of field numbers that are `null` in JSON when the wire lacks them.
    pub(crate) null_if_absent: u64,
    /// The set of field numbers that are [`REQUIRED`].
    pub(super) required: u64,
}

/// What a message is in JSON.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Object,
    Time,
    MicroTime,
    IntOrString,
    /// Field 1 holds JSON text.
    Json,
    /// The value of the last field that is present.
    Choice,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    /// Empty if the members of this message are inlined into its parent.
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    /// The type of the value, or of each element.
    pub(crate) kind: Type,
    pub(crate) omit_zero: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    One,
    List,
    Map,
}

#[derive(Clone, Copy)]
pub(crate) enum Type {
    String,
    Bytes,
    Bool,
    Int32,
    Int64,
    Double,
    Message(MessageId),
}

#[derive(Clone, Copy)]
pub(crate) struct MessageId {
    index: u16,
    /// The message's own, repeated so that the commonest question needs no look-up.
    pub(super) form: Form,
}

impl MessageId {
    #[inline]
    pub(crate) fn get(self) -> &'static Message {
        &TABLE.messages[usize::from(self.index)]
    }
}

impl Message {
    #[inline]
    pub(super) fn field(&self, number: u32) -> Option<&Field> {
        self.fields.get(number as usize)?.as_ref()
    }
}

impl Field {
    /// As the one choice of a `Quantity` is.
    pub(super) fn is_one_string(&self) -> bool {
        self.shape == Shape::One && matches!(self.kind, Type::String)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Messages by package and name.
type Ids = HashMap<(&'static str, &'static str), MessageId>;

impl Table {
    fn parse(text: &'static str) -> Option<Self> {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let (kinds, messages): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("kind "));
        let ids = (0..).zip(&messages).map(|(index, line)| {
            let mut words = line.split(' ');
            let form = parse_form(words.next()?)?;
            Some((words.next()?.rsplit_once('.')?, MessageId { index, form }))
        });
        let ids: Ids = ids.collect::<Option<_>>()?;
        let id = |name: &'static str| ids.get(&name.rsplit_once('.')?).copied();
        let messages = messages.iter().map(|line| parse_message(line, &ids));
        let mut messages: Vec<_> = messages.collect::<Option<_>>()?;
        for line in kinds {
            let mut words = line.split(' ').skip(1);
            let found = TypeMeta { api_version: words.next()?.into(), kind: words.next()?.into() };
            messages[usize::from(id(words.next()?)?.index)].object_type = Some(Box::new(found));
        }
        Some(Self {
            messages,
            status: id("meta.v1.Status")?,
            metadata_only: id("meta.v1.PartialObjectMetadata")?,
        })
    }
}

fn parse_form(word: &str) -> Option<Form> {
    Some(match word {
        "object" => Form::Object,
        "time" => Form::Time,
        "micro-time" => Form::MicroTime,
        "int-or-string" => Form::IntOrString,
        "json" => Form::Json,
        "choice" => Form::Choice,
        _ => return None,
    })
}

fn parse_message(line: &'static str, ids: &Ids) -> Option<Message> {
    let mut words = line.split(' ');
    let form = parse_form(words.next()?)?;
    let name = words.next()?;
    let package = name.rsplit_once('.')?.0;
    let is_required = |field| REQUIRED.contains(&(name, field));
    let (mut fields, mut null_if_absent, mut required) = (Vec::new(), 0, 0);
    for word in words {
        let mut parts = word.split(':');
        let (number, name, kind) = (parts.next()?, parts.next()?, parts.next()?);
        let number = number.parse().ok().filter(|number| (fields.len()..64).contains(number))?;
        null_if_absent |= u64::from(kind.ends_with('!')) << number;
        required |= u64::from(is_required(name)) << number;
        let shape = match kind.get(..2) {
            Some("[]") => Shape::List,
            Some("{}") => Shape::Map,
            _ => Shape::One,
        };
        let omit_zero = kind.ends_with('?');
        let kind = match kind.trim_matches(['[', ']', '{', '}', '?', '!']) {
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "bool" => Type::Bool,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "double" => Type::Double,
            other => Type::Message(*ids.get(&other.rsplit_once('.').unwrap_or((package, other)))?),
        };
        fields.resize(number, None);
        fields.push(Some(Field { name, shape, kind, omit_zero }));
    }
    Some(Message { name, form, object_type: None, fields: fields.into(), null_if_absent, required })
}
