//! Reads and trims an `ObjectMeta` without the table. These field numbers can never change.

use super::fields::{Corrupt, Fields, Wire, push_varint, text_of};
use crate::{
    WatchEvent,
    error::Cause,
    object::{Meta, Owner},
    watch::INITIAL_EVENTS_END,
};
use kubeloop_core::Details;
use std::{borrow::Cow, ops::Range};

const NAME: u32 = 1;
const NAMESPACE: u32 = 3;
const UID: u32 = 5;
const RESOURCE_VERSION: u32 = 6;
const GENERATION: u32 = 7;
const DELETION_TIMESTAMP: u32 = 9;
const LABELS: u32 = 11;
const ANNOTATIONS: u32 = 12;
const OWNER_REFERENCES: u32 = 13;
const FINALIZERS: u32 = 14;
const MANAGED_FIELDS: u32 = 17;

pub(super) struct Metadata<'a> {
    pub(super) meta: Meta<'a>,
    /// If so, `meta` has none.
    pub(super) has_too_many_labels: bool,
    bytes: &'a [u8],
    /// The part of `bytes` to leave out.
    dropped: Range<usize>,
}

impl<'a> Metadata<'a> {
    pub(super) fn read(
        bytes: &'a [u8],
        keep_managed_fields: bool,
        max_labels: usize,
    ) -> Result<Self, Corrupt> {
        let (mut meta, mut dropped) = (Meta::default(), 0..0);
        let (mut fields, mut start) = (Fields(bytes), 0);
        while let Some((number, value)) = fields.next()? {
            let end = bytes.len() - fields.0.len();
            match number {
                NAME => meta.name = value.text()?,
                NAMESPACE => meta.namespace = value.text()?,
                UID => meta.uid = value.text()?,
                RESOURCE_VERSION => meta.resource_version = value.text()?,
                LABELS if meta.labels.len() > max_labels => {}
                LABELS => meta.labels.push(entry(value)?),
                OWNER_REFERENCES => {
                    let [_, _, name, uid, _, controller] = Fields(value.bytes()?).first()?;
                    let is_controller = controller.is_some_and(|flag| !flag.is_zero());
                    meta.consider_owner(Owner {
                        uid: text_of(uid)?,
                        name: text_of(name)?,
                        is_controller,
                    });
                }
                MANAGED_FIELDS if keep_managed_fields => {}
                MANAGED_FIELDS if dropped.is_empty() => dropped = start..end,
                MANAGED_FIELDS if dropped.end == start => dropped.end = end,
                // The server writes the elements of a list side by side.
                MANAGED_FIELDS => return Err(Corrupt),
                _ => {}
            }
            start = end;
        }
        let has_too_many_labels = meta.labels.len() > max_labels;
        if has_too_many_labels {
            meta.labels = Vec::new();
        }
        Ok(Self { meta, has_too_many_labels, bytes, dropped })
    }

    /// The length of what is kept.
    pub(super) fn len(&self) -> usize {
        self.bytes.len() - self.dropped.len()
    }

    /// Appends what is kept, as field 1 of an object.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.push(1 << 3 | 2);
        push_varint(out, self.len() as u64);
        out.extend_from_slice(&self.bytes[..self.dropped.start]);
        out.extend_from_slice(&self.bytes[self.dropped.end..]);
    }
}

/// What [`Details::of`] would give for a regular object once it was decoded, if that is certain.
pub(crate) fn details(object: &[u8]) -> Option<Details> {
    let mut fields = Fields(Fields(object).next().ok()??.1.bytes().ok()?);
    let (mut details, mut last_key) = (Details::builder(), None);
    while let Some((number, value)) = fields.next().ok()? {
        match number {
            GENERATION if !value.is_zero() => details.generation(value.integer().ok()?),
            DELETION_TIMESTAMP if !value.is_zero() => details.deleting(),
            ANNOTATIONS => {
                let (key, value) = entry(value).ok()?;
                // The server sorts them. Otherwise a key might come twice.
                if last_key.is_some_and(|last| last >= key) {
                    return None;
                }
                details.annotation(&key, &value);
                last_key = Some(key);
            }
            OWNER_REFERENCES => {
                let [kind, _, name, _, api_version, controller] =
                    Fields(value.bytes().ok()?).first().ok()?;
                details.owner(kubeloop_core::Owner {
                    api_version: &text_of(api_version).ok()?,
                    kind: &text_of(kind).ok()?,
                    name: &text_of(name).ok()?,
                    is_controller: controller.is_some_and(|flag| !flag.is_zero()),
                });
            }
            FINALIZERS => details.finalizer(&value.text().ok()?),
            _ => {}
        }
    }
    Some(details.build())
}

/// Reads the object of a bookmark, which is empty but for these two facts.
pub(super) fn bookmark(object: &[u8]) -> Result<WatchEvent, Cause> {
    let [metadata] = Fields(object).first()?;
    let mut fields = Fields(metadata.ok_or(Corrupt)?.bytes()?);
    let (mut version, mut is_end) = (Cow::Borrowed(""), false);
    while let Some((number, value)) = fields.next()? {
        match number {
            RESOURCE_VERSION => version = value.text()?,
            ANNOTATIONS => is_end |= entry(value)? == (INITIAL_EVENTS_END.into(), "true".into()),
            _ => {}
        }
    }
    WatchEvent::bookmark(&version, is_end)
}

fn entry(value: Wire<'_>) -> Result<(Cow<'_, str>, Cow<'_, str>), Corrupt> {
    let [key, value] = Fields(value.bytes()?).first()?;
    Ok((text_of(key)?, text_of(value)?))
}
