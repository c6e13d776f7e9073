//! Looks one level into JSON text, and leaves the rest as it is.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

pub(crate) type Members<'a> = BTreeMap<String, &'a RawValue>;

/// `None` unless it is an object.
pub(crate) fn members(json: &str) -> Option<Members<'_>> {
    json.starts_with('{').then(|| serde_json::from_str(json).ok())?
}

/// `None` unless it is a list.
pub(crate) fn items(json: &str) -> Option<Vec<&RawValue>> {
    json.starts_with('[').then(|| serde_json::from_str(json).ok())?
}

/// The member, unless it is absent or null. Rust types write `None` as either.
pub(crate) fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a RawValue> {
    members.get(name).copied().filter(|value| value.get() != "null")
}

/// For the crate's own values, all of which have strings as keys.
pub(crate) fn encode(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("the value is plain JSON")
}
