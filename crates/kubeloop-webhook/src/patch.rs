//! Turns what a mutator did to its type into a JSON Patch for the object as it was sent.
//!
//! Three texts take part: the type encoded `before` and `after` the handler, and the `raw` object.
//! Only what differs between the first two is written, so nothing else of the third is touched.
//! Equal text is never looked into, and so the cost is that of the parts that changed.

mod pairing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::{
    BoxError,
    json::{Json, Members, encode, items, member, members},
};

/// One operation of RFC 6902.
#[derive(Debug, Serialize)]
pub(crate) struct Edit {
    op: &'static str,
    pub(crate) path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
}

pub(crate) fn between(before: &RawValue, after: &RawValue, raw: &str) -> Vec<Edit> {
    let mut edits = Edits(Vec::new());
    edits.value("", before.get(), after.into(), raw);
    edits.0
}

pub(crate) fn apply(edits: &[Edit], raw: &[u8], limit: usize) -> Result<Value, BoxError> {
    let mut object = kubeloop_wire::decode_json(raw, limit)?;
    let patch: json_patch::Patch = serde_json::from_str(encode(&edits).get())?;
    json_patch::patch_unsafe(&mut object, &patch)?;
    Ok(object)
}

struct Edits(Vec<Edit>);

/// An item of a list once it is patched.
#[derive(Clone, Copy)]
enum Slot<'a> {
    New(Json<'a>),
    /// It has this position in the raw list, and these forms before and after, if the type saw it.
    Kept(usize, Option<(Json<'a>, Json<'a>)>),
}

impl Edits {
    fn push(&mut self, op: &'static str, path: String, value: Option<Json>) {
        self.0.push(Edit { op, path, value: value.map(|it| encode(&it)) });
    }

    fn value(&mut self, path: &str, before: &str, after: Json, raw: &str) {
        if before == after.get() {
            return;
        }
        // What the type left out, because it was empty to the type, may still have unknown parts.
        if let (Some(after), Some(raw)) = (members(after.get()), members(raw)) {
            self.object(path, &members(before).unwrap_or_default(), &after, &raw);
        } else if let (Some(after), Some(raw)) = (items(after.get()), items(raw)) {
            self.list(path, &items(before).unwrap_or_default(), &after, &raw);
        } else if after.get() != raw {
            self.push("replace", path.into(), Some(after));
        }
    }

    fn object(&mut self, path: &str, before: &Members, after: &Members, raw: &Members) {
        let gone = before.keys().filter(|name| !after.contains_key(*name));
        for name in after.keys().chain(gone) {
            let (old, new) = (member(before, name), member(after, name));
            if old.map(Json::get) == new.map(Json::get) {
                continue;
            }
            let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
            match (new, member(raw, name)) {
                (Some(new), Some(raw)) => {
                    self.value(&path, old.map_or("null", Json::get), new, raw.get());
                }
                (Some(new), None) => {
                    if let Some(value) = added(old, new) {
                        self.push("add", path, Some((&*value).into()));
                    }
                }
                (None, Some(_)) => self.push("remove", path, None),
                (None, None) => {}
            }
        }
    }

    fn list(&mut self, path: &str, before: &[Json], after: &[Json], raw: &[Json]) {
        let (slots, is_kept) = slots(before, after, raw);
        let kept = slots.iter().filter_map(|slot| match slot {
            Slot::Kept(at, _) => Some(at),
            Slot::New(_) => None,
        });
        if kept.is_sorted() {
            for at in (0..raw.len()).rev().filter(|&at| !is_kept[at]) {
                self.push("remove", format!("{path}/{at}"), None);
            }
            for (at, slot) in slots.iter().enumerate() {
                if let Slot::New(item) = slot {
                    self.push("add", format!("{path}/{at}"), Some(*item));
                }
            }
        } else {
            let reordered = slots.iter().map(|slot| match *slot {
                Slot::New(item) => item,
                Slot::Kept(at, _) => raw[at],
            });
            self.push("replace", path.into(), Some((&*encode(&Vec::from_iter(reordered))).into()));
        }
        for (now, slot) in slots.iter().enumerate() {
            if let Slot::Kept(at, Some((old, new))) = *slot
                && old.get() != new.get()
            {
                self.value(&format!("{path}/{now}"), old.get(), new, raw[at].get());
            }
        }
    }
}

/// The patched list, and whether each raw item is in it.
fn slots<'a>(before: &[Json<'a>], after: &[Json<'a>], raw: &[Json]) -> (Vec<Slot<'a>>, Vec<bool>) {
    let (origins, pairs) = (pairing::origins(raw, before), pairing::pair(before, after));
    let mut removed = origins.clone();
    pairs.iter().flatten().for_each(|&old| removed[old] = None);
    let removed = HashSet::<&str>::from_iter(removed.iter().flatten().map(|&at| raw[at].get()));
    // What the type never saw stays, unless it repeats what was removed from a set.
    let mut is_kept = Vec::from_iter(raw.iter().map(|item| !removed.contains(item.get())));
    origins.iter().flatten().for_each(|&at| is_kept[at] = false);
    let unseen = Vec::from_iter((0..raw.len()).filter(|&at| is_kept[at]));
    let mut unseen = unseen.into_iter().peekable();

    let mut slots = Vec::new();
    for (&item, paired) in after.iter().zip(pairs) {
        let Some((old, at)) = paired.and_then(|old| Some((old, origins[old]?))) else {
            slots.push(Slot::New(item));
            continue;
        };
        while let Some(earlier) = unseen.next_if(|&earlier| earlier < at) {
            slots.push(Slot::Kept(earlier, None));
        }
        is_kept[at] = true;
        slots.push(Slot::Kept(at, Some((before[old], item))));
    }
    slots.extend(unseen.map(|at| Slot::Kept(at, None)));
    (slots, is_kept)
}

/// What to add where the raw object has nothing. An `old` value came from a serde default, which
/// stops applying once the field is there. So what the handler left alone is added too, except for
/// zero values: in a type that has only some fields, those stand for "not set".
fn added(old: Option<Json>, new: Json) -> Option<Box<RawValue>> {
    let Some(old) = old else { return Some(encode(&new)) };
    let (Some(old), Some(new)) = (members(old.get()), members(new.get())) else {
        let is_zero = ["0", "0.0", "false", "\"\"", "[]"].contains(&new.get());
        return (old.get() != new.get() || !is_zero).then(|| encode(&new));
    };
    let parts =
        new.keys().filter_map(|name| Some((name, added(member(&old, name), member(&new, name)?)?)));
    let parts = BTreeMap::from_iter(parts);
    let has_lost_one =
        old.keys().any(|name| member(&old, name).is_some() && member(&new, name).is_none());
    (!parts.is_empty() || has_lost_one).then(|| encode(&parts))
}
