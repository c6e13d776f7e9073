//! What a response means, worked out from serde_json's reading of it.

use kubeloop_core::{ObjectKey, ResourceVersion, Summary};
use serde_json::Value;

pub(super) struct Model {
    pub(super) keep_managed_fields: bool,
}

#[derive(Debug)]
pub(super) enum Expected {
    Object(Box<ExpectedObject>),
    Bookmark(ResourceVersion, bool),
    End(Option<ResourceVersion>, Option<String>),
    Failure,
}

#[derive(Debug)]
pub(super) struct ExpectedObject {
    pub(super) event: String,
    pub(super) value: Value,
    pub(super) summary: Summary,
    pub(super) owner: Option<String>,
    pub(super) controller_name: Option<String>,
    /// Whether the labels and owners have the right types. If not, decoding may fail.
    pub(super) is_well_typed: bool,
}

impl Model {
    /// Every step of a list, unless it must fail.
    pub(super) fn list(&self, list: &Value) -> Option<Vec<Expected>> {
        let items = elements(list.get("items")?)?;
        let mut steps = Vec::from_iter(items.iter().map(|item| self.object("", item)));
        let (version, token) = position(&list["metadata"])?;
        let given = |text: &&str| !text.is_empty();
        let (version, token) = (Some(version).filter(given), Some(token).filter(given));
        steps.push(Expected::End(version.map(Into::into), token.map(Into::into)));
        steps.iter().all(|step| !matches!(step, Expected::Failure)).then_some(steps)
    }

    pub(super) fn event(&self, event: &Value) -> Expected {
        let metadata = &event["object"]["metadata"];
        match (event["type"].as_str(), position(metadata)) {
            (Some(name @ ("ADDED" | "MODIFIED" | "DELETED")), _) => {
                self.object(name, &event["object"])
            }
            (Some("BOOKMARK"), Some((version, _))) if !version.is_empty() => {
                let is_end = metadata["annotations"]["k8s.io/initial-events-end"] == "true";
                Expected::Bookmark(version.into(), is_end)
            }
            _ => Expected::Failure,
        }
    }

    pub(super) fn object(&self, event: &str, object: &Value) -> Expected {
        let metadata = &object["metadata"];
        let identity =
            ["name", "namespace", "uid", "resourceVersion"].map(|it| text(&metadata[it]));
        let [Some(name), Some(namespace), Some(uid), Some(version)] = identity else {
            return Expected::Failure;
        };
        if name.is_empty() {
            return Expected::Failure;
        }
        let labels = members(&metadata["labels"], text);
        let owners = elements(&metadata["ownerReferences"]).filter(|owners| {
            owners.iter().all(|owner| {
                let flag = &owner["controller"];
                owner.is_object()
                    && text(&owner["uid"]).is_some()
                    && text(&owner["name"]).is_some()
                    && (flag.is_null() || flag.is_boolean())
            })
        });
        let is_well_typed = labels.is_some() && owners.is_some();
        let owners = owners.unwrap_or_default();
        let owner = owners.iter().find(|owner| owner["controller"] == true).or(owners.first());
        let key = ObjectKey::new(Some(namespace), name);
        Expected::Object(Box::new(ExpectedObject {
            event: event.into(),
            controller_name: owner
                .filter(|owner| owner["controller"] == true)
                .and_then(|owner| owner["name"].as_str().filter(|name| !name.is_empty()))
                .map(str::to_owned),
            value: self.trimmed(object.clone()),
            summary: Summary::new(key, uid, version.into(), labels.into_iter().flatten().collect()),
            owner: owner.and_then(|owner| text(&owner["uid"])).map(Into::into),
            is_well_typed,
        }))
    }

    /// Whether the part of an object at `path` always reaches the decoder.
    pub(super) fn keeps(&self, path: &[String]) -> bool {
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["apiVersion" | "kind", ..] => false,
            ["metadata", "managedFields", ..] => self.keep_managed_fields,
            _ => true,
        }
    }

    fn trimmed(&self, mut object: Value) -> Value {
        let is_given = |member: &str| text(&object[member]).is_some_and(|it| !it.is_empty());
        if !is_given("apiVersion") || !is_given("kind") || object["kind"] == "PartialObjectMetadata"
        {
            (object["apiVersion"], object["kind"]) = ("v1".into(), "Thing".into());
        }
        if let (Some(metadata), false) =
            (object["metadata"].as_object_mut(), self.keep_managed_fields)
        {
            metadata.remove("managedFields");
        }
        object
    }
}

/// The resourceVersion and continue token of a list or a bookmark.
fn position(metadata: &Value) -> Option<(&str, &str)> {
    members(metadata, Some)?;
    members(&metadata["annotations"], Value::as_str)?;
    Some((text(&metadata["resourceVersion"])?, text(&metadata["continue"])?))
}

// These three take `null` for empty, and give `None` for a value of another type.

fn text(value: &Value) -> Option<&str> {
    if value.is_null() { Some("") } else { value.as_str() }
}

fn elements(value: &Value) -> Option<&[Value]> {
    if value.is_null() { Some(&[]) } else { value.as_array().map(Vec::as_slice) }
}

fn members<'a, T>(map: &'a Value, read: fn(&'a Value) -> Option<T>) -> Option<Vec<(&'a str, T)>> {
    if map.is_null() {
        return Some(Vec::new());
    }
    map.as_object()?.iter().map(|(key, value)| Some((key.as_str(), read(value)?))).collect()
}
