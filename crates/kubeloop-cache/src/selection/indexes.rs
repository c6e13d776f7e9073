//! The indexes behind namespace, label and field conditions. None captures anything, so a store
//! builds each one once.

use std::{
    borrow::Cow,
    hash::{BuildHasher, Hash},
};

use foldhash::quality::FixedState;
use kubeloop_core::{Object, Summary};
use kubeloop_store::{Entry, Index};
use serde::Serialize;
use serde_json::Value;

/// Hashes take less room than text. Candidates are checked afterwards, so a collision is harmless.
pub(super) fn hash(term: impl Hash) -> u64 {
    FixedState::default().hash_one(term)
}

pub(super) fn label_term(key: &str, value: &str) -> u64 {
    hash((key, value))
}

pub(super) fn summary<T: Object>(entry: &Entry<T>) -> Cow<'_, Summary> {
    entry.summary().map_or_else(|| Cow::Owned(Summary::of(&*entry.value())), Cow::Borrowed)
}

pub(super) fn namespace<T: Object>() -> Index<T, u64> {
    Index::of_entries("namespace", |_, entry| summary(entry).key().namespace().map(hash))
}

pub(super) fn labels<T: Object>() -> Index<T, u64> {
    Index::of_entries("labels", |_, entry| {
        Vec::from_iter(summary(entry).labels().iter().map(|(key, value)| label_term(key, value)))
    })
}

pub(super) fn field<T: Object + Serialize>(path: &str) -> Index<T, String> {
    Index::of_entries(path, |path, entry: &Entry<T>| match path {
        "metadata.name" => vec![summary(entry).key().name().to_owned()],
        "metadata.namespace" => vec![summary(entry).key().namespace().unwrap_or("").to_owned()],
        _ => terms(path, &serde_json::to_value(&*entry.value()).unwrap_or_default()),
    })
}

fn terms(path: &str, object: &Value) -> Vec<String> {
    match path.split('.').fold(object, |value, field| &value[field]) {
        Value::Null => vec![String::new(), "false".into()],
        Value::String(text) => vec![text.clone()],
        scalar @ (Value::Bool(_) | Value::Number(_)) => vec![scalar.to_string()],
        Value::Array(_) | Value::Object(_) => Vec::new(),
    }
}
