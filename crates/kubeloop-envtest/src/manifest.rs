//! Objects to install, from values or from files as people and their tools save them.

use std::path::{Path, PathBuf};

use kubeloop_yaml::{Text, files};
use serde_json::Value;

use crate::api::text;

#[derive(Clone)]
pub(crate) struct Manifest {
    /// Untyped, so that a misspelt field reaches the server and is refused instead of being dropped.
    pub(crate) object: Value,
    pub(crate) file: Option<PathBuf>,
}

/// What to look for in files. All of it is in version `v1`.
pub(crate) struct Wanted {
    pub(crate) group: &'static str,
    pub(crate) kinds: &'static [&'static str],
    /// Other kinds of the group, which are skipped rather than taken for misspellings.
    pub(crate) other_kinds: &'static [&'static str],
}

impl Manifest {
    /// Drops what a server added, so that the output of `kubectl get` can be installed elsewhere.
    pub(crate) fn new(mut object: Value, file: Option<PathBuf>) -> Self {
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            for field in [
                "creationTimestamp",
                "generation",
                "managedFields",
                "resourceVersion",
                "selfLink",
                "uid",
            ] {
                metadata.remove(field);
            }
        }
        Self { object, file }
    }

    pub(crate) fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub(crate) fn kind(&self) -> &str {
        text(&self.object["kind"])
    }

    pub(crate) fn describe(&self) -> String {
        let kind = self.kind().replace("CustomResourceDefinition", "CRD");
        let origin = self.file.as_ref().map(|file| format!(" from {}", file.display()));
        format!("the {kind} {}{}", self.name(), origin.unwrap_or_default())
    }
}

/// The error has the file or folder at fault, and its problem.
pub(crate) fn read(path: &Path, wanted: &Wanted) -> Result<Vec<Manifest>, (PathBuf, String)> {
    let files = files(path).map_err(|problem| (path.into(), problem.cause().to_owned()))?;
    let mut all = Vec::<Manifest>::new();
    for file in files {
        for object in objects(&file, wanted).map_err(|problem| (file.clone(), problem))? {
            let new = Manifest::new(object, Some(file.clone()));
            match all.iter().find(|it| (it.kind(), it.name()) == (new.kind(), new.name())) {
                None => all.push(new),
                Some(earlier) if earlier.object == new.object => {}
                Some(earlier) => {
                    return Err((file, format!("it contradicts {}", earlier.describe())));
                }
            }
        }
    }
    if all.is_empty() {
        let hint = if path.is_dir() {
            " in its .yaml, .yml and .json files; subfolders are not read"
        } else {
            ""
        };
        return Err((path.into(), format!("found no {}{hint}", wanted.kinds.join(" or "))));
    }
    Ok(all)
}

fn objects(file: &Path, wanted: &Wanted) -> Result<Vec<Value>, String> {
    let documents = Text::read(file).and_then(|text| text.documents());
    let mut found = Vec::new();
    for document in documents.map_err(|problem| problem.cause().to_owned())? {
        collect(document, None, wanted, &mut found)?;
    }
    Ok(found)
}

/// `implied` is the kind of the items of a typed list, which need not repeat it.
fn collect(
    mut value: Value,
    implied: Option<&str>,
    wanted: &Wanted,
    found: &mut Vec<Value>,
) -> Result<(), String> {
    if let Value::Array(values) = value {
        return values.into_iter().try_for_each(|value| collect(value, implied, wanted, found));
    }
    let (Wanted { group, kinds, other_kinds }, right) = (wanted, format!("{}/v1", wanted.group));
    if let (Some(kind), Some(fields)) = (implied, value.as_object_mut()) {
        fields.entry("apiVersion").or_insert(right.as_str().into());
        fields.entry("kind").or_insert(kind.into());
    }
    let (api_version, kind) = (text(&value["apiVersion"]), text(&value["kind"]));
    if let Some(item_kind) = kind.strip_suffix("List") {
        let implied = kinds.iter().copied().find(|&kind| kind == item_kind);
        return collect(value["items"].take(), implied, wanted, found);
    }
    // Either half is enough to mean one, so that a typo in the other is reported.
    let is_meant = kinds.iter().any(|it| it.eq_ignore_ascii_case(kind))
        || api_version.starts_with(&format!("{group}/")) && !other_kinds.contains(&kind);
    if !is_meant {
        return Ok(());
    }
    let (name, right_kinds) = (text(&value["metadata"]["name"]), kinds.join(" or "));
    if name.is_empty() {
        return Err(format!("a {right_kinds} has no metadata.name"));
    }
    if api_version != right || !kinds.contains(&kind) {
        return Err(format!(
            "{name} has apiVersion {api_version:?} and kind {kind:?}, but needs {right} and {right_kinds}"
        ));
    }
    found.push(value);
    Ok(())
}
