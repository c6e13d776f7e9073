//! From a file's documents to objects of one kind.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_store::Entry;
use kubeloop_wire::{DecodeError, Decoder};
use kubeloop_yaml::{Outline, Problem, Text};
use serde_json::Value;

use crate::unknown;

/// As an informer's default.
const MAX_DECODED_BYTES: usize = 128 << 20;

pub(crate) type Objects<T> = BTreeMap<ObjectKey, Found<T>>;

pub(crate) struct Found<T> {
    pub(crate) entry: Entry<T>,
    /// Of its JSON form, so neither layout nor comments count.
    pub(crate) digest: u64,
    pub(crate) line: Option<u64>,
}

pub(crate) struct Wanted<T> {
    pub(crate) kind: KindOf<T>,
    pub(crate) skips_other_kinds: bool,
    pub(crate) allows_unknown_fields: bool,
}

impl<T: Object> Wanted<T> {
    /// All of a file's objects, or its first problem.
    pub(crate) fn objects(
        &self,
        file: &Path,
        text: &Text,
        hasher: &RandomState,
    ) -> Result<Objects<T>, Problem> {
        // `command > file` leaves it so while the command runs, and for good if that fails.
        if text.is_blank() {
            return Err(Problem::new(file, "it is empty; for no objects, remove it or write `[]`"));
        }
        let (documents, mut outlines) = (text.documents()?, text.outlines());
        outlines.resize_with(documents.len(), Outline::default);
        let decoder = Decoder::for_json(self.kind.gvk());
        let mut collector =
            Collector { wanted: self, file, hasher, decoder, found: Objects::new() };
        for (document, outline) in documents.into_iter().zip(&outlines) {
            collector.collect(document, outline, false)?;
        }
        Ok(collector.found)
    }
}

struct Collector<'a, T> {
    wanted: &'a Wanted<T>,
    file: &'a Path,
    hasher: &'a RandomState,
    decoder: Decoder,
    found: Objects<T>,
}

impl<T: Object> Collector<'_, T> {
    /// `is_implied` is for the items of a typed list, which need not repeat their kind.
    fn collect(
        &mut self,
        mut value: Value,
        outline: &Outline,
        is_implied: bool,
    ) -> Result<(), Problem> {
        let gvk = self.wanted.kind.gvk();
        let right_version = gvk.api_version();
        match &mut value {
            Value::Array(values) => {
                return values.drain(..).enumerate().try_for_each(|(index, value)| {
                    self.collect(value, outline.element(index), is_implied)
                });
            }
            Value::Object(fields) if is_implied => {
                fields.entry("apiVersion").or_insert(right_version.as_str().into());
                fields.entry("kind").or_insert(gvk.kind.as_str().into());
            }
            Value::Object(_) => {}
            _ => return Err(self.problem(outline, "", "expected a Kubernetes object")),
        }
        let (Some(version), Some(kind)) = (text(&value["apiVersion"]), text(&value["kind"])) else {
            return Err(self.problem(outline, "", "an object needs an apiVersion and a kind"));
        };
        if (version, kind) == (&right_version, &gvk.kind) {
            return self.add(&value, outline);
        }
        let is_typed_list =
            version == right_version && kind.strip_suffix("List") == Some(&gvk.kind);
        if is_typed_list || kind == "List" {
            return match value.get_mut("items").map(Value::take) {
                Some(Value::Null) => Ok(()),
                Some(items) => self.collect(items, outline.field("items"), is_typed_list),
                None => Err(self.problem(outline, "", "a list needs items")),
            };
        }
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let item_kind = kind.strip_suffix("List").filter(|_| !kind.eq_ignore_ascii_case(&gvk.kind));
        let is_meant =
            group == gvk.group && item_kind.unwrap_or(kind).eq_ignore_ascii_case(&gvk.kind);
        if self.wanted.skips_other_kinds && !is_meant {
            return Ok(());
        }
        let hint = if is_meant { "" } else { "; if that is meant, set `skip_other_kinds`" };
        let cause =
            format!("expected {}, but found `{version:.80} {kind:.80}`{hint}", self.wanted.kind);
        Err(self.problem(outline, if kind == gvk.kind { "apiVersion" } else { "kind" }, &cause))
    }

    fn add(&mut self, value: &Value, outline: &Outline) -> Result<(), Problem> {
        let json = value.to_string();
        let decode = || self.decoder.decode_sized::<T>(json.as_bytes(), MAX_DECODED_BYTES);
        let (object, size) = catch_unwind(AssertUnwindSafe(decode))
            .map_err(|_| self.problem(outline, "", "decoding the object panicked"))?
            .map_err(|error| self.problem(outline, error.path(), &describe(&error)))?;
        let key = ObjectKey::of(&object);
        if key.name().is_empty() {
            return Err(self.problem(outline, "metadata", "an object needs a metadata.name"));
        }
        if !self.wanted.allows_unknown_fields
            && let Some(path) = unknown::first_field::<T>(value)
        {
            let cause =
                format!("{path:.200}: unknown field; if that is meant, set `allow_unknown_fields`");
            return Err(self.problem(outline, &path, &cause));
        }
        let digest = self.hasher.hash_one(value);
        if self.found.get(&key).is_some_and(|earlier| earlier.digest != digest) {
            return Err(self.problem(outline, "", &format!("{key} is defined twice, differently")));
        }
        let entry = Entry::with_weight(object, size.max(json.len()));
        self.found.entry(key).or_insert(Found { entry, digest, line: outline.line("") });
        Ok(())
    }

    fn problem(&self, outline: &Outline, path: &str, cause: &str) -> Problem {
        Problem::new(self.file, cause).at(outline.line(path))
    }
}

fn describe(error: &DecodeError) -> String {
    let mut cause = error.to_string();
    if cause.ends_with("expected a string") {
        cause += "; a number, or a word such as `yes`, needs quotes";
    }
    cause
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
