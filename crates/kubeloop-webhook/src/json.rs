//! Looks one level into JSON text that is known to be valid, and leaves the rest as it is.
//!
//! A patch looks into each changed part of three texts, once for every level above it. serde would
//! check the text again each time.

use std::{borrow::Cow, collections::BTreeMap, iter};

use serde::{Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

/// The text of one value.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a str);

pub(crate) type Members<'a> = BTreeMap<Cow<'a, str>, Json<'a>>;

impl<'a> Json<'a> {
    pub(crate) fn get(self) -> &'a str {
        self.0
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

/// `None` unless it is an object.
pub(crate) fn members(json: &str) -> Option<Members<'_>> {
    Some(entries(json)?.collect())
}

/// `None` unless it is a list.
pub(crate) fn items(json: &str) -> Option<Vec<Json<'_>>> {
    Some(values(json.strip_prefix('[')?).collect())
}

/// The member, unless it is absent or null. Rust types write `None` as either.
pub(crate) fn member<'a>(members: &Members<'a>, name: &str) -> Option<Json<'a>> {
    members.get(name).copied().filter(|value| value.get() != "null")
}

/// The object with null for its `metadata.managedFields`.
pub(crate) fn without_managed_fields(object: &str) -> Cow<'_, str> {
    let find = |json, wanted| Some(entries(json)?.find(|(name, _)| name == wanted)?.1.0);
    let Some(fields) = find(object, "metadata").and_then(|it| find(it, "managedFields")) else {
        return object.into();
    };
    let start = fields.as_ptr().addr() - object.as_ptr().addr();
    [&object[..start], "null", &object[start + fields.len()..]].concat().into()
}

/// For the crate's own values, all of which have strings as keys.
pub(crate) fn encode(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("the value is plain JSON")
}

fn entries(json: &str) -> Option<impl Iterator<Item = (Cow<'_, str>, Json<'_>)>> {
    let mut values = values(json.strip_prefix('{')?);
    Some(iter::from_fn(move || {
        let (Json(quoted), value) = (values.next()?, values.next()?);
        let plain = quoted.get(1..quoted.len() - 1)?;
        // Half of a surrogate pair is valid JSON and no valid string. No Rust type has such a field.
        let unescaped = plain.contains('\\').then(|| serde_json::from_str::<String>(quoted).ok());
        Some((unescaped.flatten().map_or(plain.into(), Cow::Owned), value))
    }))
}

/// The values, keys among them, up to the bracket that closes `rest`.
fn values(mut rest: &str) -> impl Iterator<Item = Json<'_>> {
    iter::from_fn(move || {
        let start = rest.bytes().position(|byte| !matches!(byte, 0..=b' ' | b',' | b':'))?;
        let end = start + length(&rest.as_bytes()[start..])?;
        let value = Json(rest.get(start..end)?);
        rest = &rest[end..];
        Some(value)
    })
}

/// That of the value at the start; `None` at a closing bracket.
fn length(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b'}' | b']' => return None,
        b'{' | b'[' | b'"' => {}
        _ => return text.iter().position(|byte| matches!(byte, 0..=b' ' | b',' | b'}' | b']')),
    }
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match text.get(at)? {
            b'"' => at = closing_quote(text, at + 1)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

fn closing_quote(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn it_cuts_where_serde_would_however_the_text_is_spaced_and_escaped() {
        let odd = "é\"}],:\\";
        let list = json!([-1.5e30, null, odd, "", [], {}, [[odd], { odd: true }]]);
        let object = json!({ odd: list, "": { "a": "\\" }, "z": 0 });
        for text in [object.to_string(), format!("{object:#}").replace('\n', "\r\n\t")] {
            let found = members(&text).unwrap();
            assert_eq!(json!(found), object);
            assert_eq!(json!(items(found[odd].get())), list);
        }
        assert!(members("[]").is_none() && items("{}").is_none());

        let text =
            r#"{"spec":{"managedFields":1},"metadata":{"managedFields":[{"a":"]"}],"name":"a"}}"#;
        let expected = json!({ "spec": { "managedFields": 1 }, "metadata": { "managedFields": null, "name": "a" } });
        assert_eq!(without_managed_fields(text).parse::<Value>().unwrap(), expected);
    }
}
