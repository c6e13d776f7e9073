//! What an edit changed in an object's JSON form, and the patch that stores it.
//!
//! A Rust type is not the stored object. It drops the fields that it does not know, so only what
//! changed may be sent. It also shows defaults that the server does not hold, and writes `null`
//! both for an absent field and for a real null.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use kubeloop_core::Object;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Patch;

/// With more fields than this, reading the stored object is cheaper than testing each for a default.
const MAX_PROBES: usize = 32;

type Path = Vec<String>;

/// The fields to set, and with `None` those to remove. A list is one field.
pub(crate) struct Changes {
    fields: Vec<(Path, Option<Value>)>,
    old: Value,
    new: Value,
    /// Reads a JSON form as the Rust type, and writes it again.
    through_type: fn(&Value) -> Option<Value>,
}

impl Changes {
    /// Replaces the finalizers.
    pub(crate) fn finalizers<'a>(all: impl Iterator<Item = &'a str>) -> Self {
        let path = vec!["metadata".into(), "finalizers".into()];
        Self {
            fields: vec![(path, Some(all.collect()))],
            old: Value::Null,
            new: Value::Null,
            through_type: |_| None,
        }
    }

    /// From one JSON form of a `T` to another, in the top-level field `only` if that is given.
    pub(crate) fn between<T: Object + Serialize>(
        old: Value,
        new: Value,
        only: Option<&str>,
    ) -> Option<Self> {
        let mut fields = difference(&old, &new);
        fields.retain(|(path, _)| only.is_none_or(|only| path[0] == only));
        let mut changes = Self { fields, old, new, through_type: through::<T> };
        if changes.has_null() {
            changes.drop_implied_nulls();
        }
        (!changes.fields.is_empty()).then_some(changes)
    }

    /// A null that the type writes again after it is left out only says that the field is absent.
    fn drop_implied_nulls(&mut self) {
        let mut bare = self.new.clone();
        remove_nulls(&mut bare, &self.new);
        let Some(implied) = (self.through_type)(&bare) else { return };
        for (path, value) in &mut self.fields {
            let Some(implied) = at(&implied, path) else { continue };
            value.take_if(|value| value.is_null() && implied.is_null());
            value.iter_mut().for_each(|value| remove_nulls(value, implied));
        }
    }

    /// Makes each null mean that the field is absent, for a kind that has no use for nulls.
    pub(crate) fn remove_nulls(&mut self) {
        for (_, value) in &mut self.fields {
            value.take_if(|value| value.is_null());
            value.iter_mut().for_each(|value| remove_nulls(value, &value.clone()));
        }
        let old = |path| at(&self.old, path).filter(|old| !old.is_null());
        self.fields =
            Vec::from_iter(self.fields.iter().filter(|it| old(&it.0) != it.1.as_ref()).cloned());
    }

    /// A hash of each change that sets a null.
    pub(crate) fn nulls(&self, subresource: Option<&str>) -> impl Iterator<Item = u64> {
        let with_nulls =
            self.fields.iter().filter(|(_, value)| value.as_ref().is_some_and(has_null));
        with_nulls.map(move |field| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((subresource, field))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether it sets a null, which a merge patch cannot do.
    pub(crate) fn has_null(&self) -> bool {
        self.fields.iter().any(|(_, value)| value.as_ref().is_some_and(has_null))
    }

    /// The top-level fields that it changes something in, metadata apart.
    fn sections(&self) -> BTreeSet<&str> {
        let all = self.fields.iter().map(|(path, _)| path[0].as_str());
        all.filter(|section| *section != "metadata").collect()
    }

    /// The fields of the old object, in those sections, that the patch would not set.
    fn unsent(&self) -> Vec<Path> {
        let mut all = Vec::new();
        for section in self.sections() {
            collect_paths(&self.old[section], &mut vec![section.to_owned()], &mut all);
        }
        let sent = BTreeSet::from_iter(self.fields.iter().map(|(path, _)| path));
        all.retain(|path| !sent.contains(path));
        all
    }

    /// Whether anything beside the changes could be a default.
    pub(crate) fn has_neighbours(&self) -> bool {
        !self.unsent().is_empty()
    }

    /// Whether the type would show one of those fields even if the server did not hold it.
    pub(crate) fn may_hide_defaults(&self) -> bool {
        let unsent = self.unsent();
        unsent.len() > MAX_PROBES
            || unsent.iter().any(|path| {
                let mut without = self.old.clone();
                put(&mut without, path, None);
                (self.through_type)(&without).is_some_and(|it| at(&it, path) == at(&self.old, path))
            })
    }

    /// Adds the defaults that the type shows, in the changed sections, and `stored` lacks.
    pub(crate) fn add_defaults(&mut self, stored: &Value) {
        if !self.shows_more_than(stored) {
            return;
        }
        let Some(shown) = (self.through_type)(stored) else { return };
        let (mut defaults, sections) = (difference(stored, &shown), self.sections());
        defaults.retain(|(path, value)| {
            sections.contains(path[0].as_str())
                && at(stored, path).is_none()
                && value.as_ref().is_some_and(|it| !it.is_null() && at(&self.new, path) == Some(it))
        });
        self.fields.extend(defaults);
    }

    /// Whether the changed sections have a value that is neither stored nor about to be sent.
    fn shows_more_than(&self, stored: &Value) -> bool {
        let sent = BTreeSet::from_iter(self.fields.iter().map(|(path, _)| path));
        let sections = self.sections();
        difference(stored, &self.new).iter().any(|(path, value)| {
            sections.contains(path[0].as_str())
                && at(stored, path).is_none()
                && value.as_ref().is_some_and(|it| !it.is_null())
                && !sent.contains(path)
        })
    }

    /// A patch on condition of `version`. It must not [have a null](Self::has_null).
    pub(crate) fn into_patch(self, version: Option<&str>) -> Patch {
        let mut patch = json!({});
        for (path, value) in self.fields {
            put(&mut patch, &path, Some(value.unwrap_or_default()));
        }
        patch["metadata"]["resourceVersion"] = json!(version);
        Patch::merge(patch)
    }

    /// A patch for exactly the object `stored`, or `None` if that has these changes already.
    pub(crate) fn into_patch_for(self, stored: &Value) -> Option<Patch> {
        let mut target = stored.clone();
        for (path, value) in &self.fields {
            put(&mut target, path, value.clone());
        }
        let version = stored["metadata"]["resourceVersion"].as_str();
        if target == *stored {
            return None;
        } else if !self.has_null() {
            return Some(self.into_patch(version));
        }
        // Whole top-level fields, which exist or not whatever the rest holds.
        target["metadata"]["resourceVersion"] = json!(version);
        let sections = BTreeSet::from_iter(self.fields.iter().map(|(path, _)| path[0].as_str()));
        let operations = sections.into_iter().filter_map(|section| {
            let path = format!("/{}", section.replace('~', "~0").replace('/', "~1"));
            match target.get(section) {
                Some(value) => Some(json!({ "op": "add", "path": path, "value": value })),
                None => stored.get(section).map(|_| json!({ "op": "remove", "path": path })),
            }
        });
        // Unlike a failed `test`, an old version here is a conflict.
        let condition =
            json!({ "op": "add", "path": "/metadata/resourceVersion", "value": version });
        Some(Patch::json(operations.chain([condition]).collect()))
    }
}

fn through<T: Object + Serialize>(value: &Value) -> Option<Value> {
    // As text, since `T` has its decoder for that compiled already.
    serde_json::to_value(serde_json::from_str::<T>(&value.to_string()).ok()?).ok()
}

fn difference(old: &Value, new: &Value) -> Vec<(Path, Option<Value>)> {
    fn walk(
        old: Option<&Value>,
        new: &Value,
        path: &mut Path,
        all: &mut Vec<(Path, Option<Value>)>,
    ) {
        let old_fields = old.and_then(Value::as_object);
        let Some(fields) = new.as_object().filter(|it| old_fields.is_some() || !it.is_empty())
        else {
            return all.extend((old != Some(new)).then(|| (path.clone(), Some(new.clone()))));
        };
        for name in
            old_fields.into_iter().flat_map(Map::keys).filter(|it| !fields.contains_key(*it))
        {
            all.push(([&path[..], std::slice::from_ref(name)].concat(), None));
        }
        for (name, value) in fields {
            let before = old_fields.and_then(|old| old.get(name));
            if before != Some(value) {
                path.push(name.clone());
                walk(before, value, path, all);
                path.pop();
            }
        }
    }
    let mut all = Vec::new();
    walk(Some(old), new, &mut Path::new(), &mut all);
    all
}

fn at<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, name| value.get(name))
}

/// Sets or removes a field as a merge patch would: it makes the maps on the way, and an empty map
/// leaves a map as it is.
fn put(target: &mut Value, path: &[String], value: Option<Value>) {
    let Some((name, rest)) = path.split_first() else { return };
    if !target.is_object() {
        *target = json!({});
    }
    match value {
        value if !rest.is_empty() => put(&mut target[name], rest, value),
        Some(Value::Object(empty)) if empty.is_empty() && target[name].is_object() => {}
        Some(value) => target[name] = value,
        None => _ = target.as_object_mut().map(|fields| fields.remove(name)),
    }
}

fn collect_paths(value: &Value, path: &mut Path, all: &mut Vec<Path>) {
    if !value.is_null() {
        all.push(path.clone());
    }
    for (name, value) in value.as_object().into_iter().flatten() {
        path.push(name.clone());
        collect_paths(value, path, all);
        path.pop();
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(fields) => fields.values().any(has_null),
        other => other.is_null(),
    }
}

/// Removes the fields that are null in both `value` and `like`.
fn remove_nulls(value: &mut Value, like: &Value) {
    match value {
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(place, item)| remove_nulls(item, &like[place]));
        }
        Value::Object(fields) => fields.retain(|name, value| {
            remove_nulls(value, &like[name]);
            !(value.is_null() && like.get(name).is_some_and(Value::is_null))
        }),
        _ => {}
    }
}
