//! Reads the few fields that are needed from a JSON `metadata`, borrowing where it can.

use super::decode_within;
use crate::{
    DecodeError, MAX_DECODED_BYTES, WatchEvent,
    error::Cause,
    limits::Limits,
    list::ListEnd,
    object::{Meta, Owner},
    watch::INITIAL_EVENTS_END,
};
use serde::Deserialize;
use std::{borrow::Cow, collections::BTreeMap};

/// Only what says which version of which object this is, for when the rest is malformed.
pub(super) fn identity(bytes: &[u8]) -> Option<Meta<'_>> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
    struct Fields<'a> {
        name: Option<Text<'a>>,
        namespace: Option<Text<'a>>,
        uid: Option<Text<'a>>,
        resource_version: Option<Text<'a>>,
    }

    // Unlike `decode_within`, this passes over invalid UTF-8 in the values that it ignores.
    let fields: Fields<'_> = serde_json::from_slice(bytes).ok()?;
    Some(Meta {
        name: text(fields.name),
        namespace: text(fields.namespace),
        uid: text(fields.uid),
        resource_version: text(fields.resource_version),
        ..Meta::default()
    })
}

pub(super) fn of_object(bytes: &[u8], limits: Limits) -> Result<Meta<'_>, DecodeError> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
    struct Fields<'a> {
        name: Option<Text<'a>>,
        namespace: Option<Text<'a>>,
        uid: Option<Text<'a>>,
        resource_version: Option<Text<'a>>,
        labels: Option<BTreeMap<Text<'a>, Option<Text<'a>>>>,
        owner_references: Option<Vec<Reference<'a>>>,
    }

    #[derive(Deserialize)]
    struct Reference<'a> {
        #[serde(borrow)]
        uid: Option<Text<'a>>,
        #[serde(borrow)]
        name: Option<Text<'a>>,
        controller: Option<bool>,
    }

    let fields: Fields<'_> = decode_within(bytes, limits.metadata_bytes())
        .map_err(|error| error.in_field("metadata"))?;
    let labels = fields.labels.into_iter().flatten();
    let mut meta = Meta {
        name: text(fields.name),
        namespace: text(fields.namespace),
        uid: text(fields.uid),
        resource_version: text(fields.resource_version),
        labels: labels.map(|(key, value)| (key.0, text(value))).collect(),
        owner: None,
    };
    for Reference { uid, name, controller } in fields.owner_references.into_iter().flatten() {
        meta.consider_owner(Owner {
            uid: text(uid),
            name: text(name),
            is_controller: controller == Some(true),
        });
    }
    Ok(meta)
}

pub(super) fn of_list(bytes: &[u8]) -> Result<ListEnd, Cause> {
    // serde would take a list's elements for the fields.
    if bytes.starts_with(b"[") {
        return Err(Cause::Malformed("the list's `metadata` is not a map"));
    }
    let Position { resource_version, r#continue, .. } =
        read::<Option<_>>(bytes)?.unwrap_or_default();
    Ok(ListEnd::new(&text(resource_version), &text(r#continue)))
}

pub(super) fn of_bookmark(bytes: &[u8]) -> Result<WatchEvent, Cause> {
    let Position { resource_version, annotations, .. } = read(bytes)?;
    let mut annotations = annotations.into_iter().flatten();
    let is_end = annotations.any(|(key, value)| key.0 == INITIAL_EVENTS_END && value.0 == "true");
    WatchEvent::bookmark(&text(resource_version), is_end)
}

/// The metadata of a list or a bookmark.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "'de: 'a")]
struct Position<'a> {
    resource_version: Option<Text<'a>>,
    r#continue: Option<Text<'a>>,
    annotations: Option<BTreeMap<Text<'a>, Text<'a>>>,
}

/// serde borrows a `Cow` only when it is a field by itself.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn text(text: Option<Text<'_>>) -> Cow<'_, str> {
    text.map(|text| text.0).unwrap_or_default()
}

fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Cause> {
    decode_within(bytes, MAX_DECODED_BYTES)
        .map_err(|error| Cause::Undecodable(error.in_field("metadata")))
}
