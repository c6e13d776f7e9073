//! A test's objects, without what differs from one run to the next.

use std::collections::{BTreeMap, BTreeSet};

use kubeloop_core::ResourceInfo;
use serde_json::Value;

use crate::{DelayedKey, admin::text};

pub(super) const MAX_LINES: usize = 10;
const MASKED: &[&str] = &[
    ".metadata.generation",
    ".metadata.managedFields",
    ".metadata.resourceVersion",
    ".spec.clusterIP",
    ".spec.clusterIPs",
    ".spec.healthCheckNodePort",
];

/// By each object's kind and name, its values by their paths.
pub(super) struct Snapshot(BTreeMap<String, Fields>);

type Fields = BTreeMap<String, String>;

impl Snapshot {
    pub(super) fn new(
        objects: Vec<(ResourceInfo, Value)>,
        namespace: &str,
        masks: &[String],
    ) -> Self {
        // Labels, annotations and statuses repeat these, so they are replaced wherever they occur.
        let (mut names, mut versions) = (Vec::new(), BTreeMap::new());
        let mut ids = Vec::new();
        for (resource, object) in &objects {
            let metadata = &object["metadata"];
            let name = text(&metadata["name"]);
            let generated = metadata["generateName"].as_str().map(|prefix| format!("{prefix}*"));
            let id = format!("{resource} {}", generated.as_deref().unwrap_or(name));
            names.push((text(&metadata["uid"]), format!("<UID of {id}>")));
            names.extend(generated.map(|it| (name, it)));
            versions.insert(text(&metadata["resourceVersion"]), format!("<version of {id}>"));
            ids.push(id);
        }
        names.push((namespace, "<namespace>".into()));
        let rename = |text: &str| {
            names.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
        };

        let mut by_id = BTreeMap::<String, Vec<Fields>>::new();
        for ((_, object), id) in objects.iter().zip(ids) {
            let mut fields = Fields::new();
            visit(object, String::new(), &mut |path, value| {
                let path = without_uids(&rename(&path));
                let mut masks = MASKED.iter().copied().chain(masks.iter().map(|it| &**it));
                if masks.any(|mask| is_below(&path, mask)) || path.ends_with(".nodePort") {
                    return;
                }
                let shown = match value.as_str() {
                    Some(text) if text.parse::<jiff::Timestamp>().is_ok() => "<time>".into(),
                    Some(text) => match versions.get(text) {
                        Some(version) if path.to_lowercase().contains("version") => version.clone(),
                        _ => format!("{:?}", without_uids(&rename(text))),
                    },
                    None if path.ends_with(".observedGeneration") => {
                        let is_current = *value == object["metadata"]["generation"];
                        if is_current { "<current>" } else { "<old>" }.into()
                    }
                    None => value.to_string(),
                };
                fields.insert(path, shown);
            });
            by_id.entry(rename(&id)).or_default().push(fields);
        }
        let numbered = by_id.into_iter().flat_map(|(id, mut all)| {
            all.sort();
            let name = move |n| if n == 1 { id.clone() } else { format!("{id} (number {n})") };
            all.into_iter().zip(1..).map(move |(fields, n)| (name(n), fields))
        });
        Self(numbered.collect())
    }

    /// Adds the keys that still fail, so that one which should not is a difference too.
    pub(super) fn with_retries(mut self, delayed: &[DelayedKey], namespace: &str) -> Self {
        for DelayedKey { controller, key, .. } in delayed.iter().filter(|it| it.is_retry) {
            let key = key.replace(namespace, "…");
            self.0.insert(
                format!("an endless retry of {key} by the controller {controller}"),
                Fields::new(),
            );
        }
        self
    }

    /// The fields that differ, in objects that both have.
    pub(super) fn differing_paths<'a>(&'a self, other: &'a Self) -> Vec<&'a String> {
        let both = self.0.iter().filter_map(|(id, clean)| Some((clean, other.0.get(id)?)));
        both.flat_map(|(clean, other)| differing(clean, other)).collect()
    }

    /// The lines in which `other` differs from this. They show none of a Secret's values.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let mut lines = Vec::new();
        for id in BTreeSet::from_iter(self.0.keys().chain(other.0.keys())) {
            let (Some(clean), Some(other)) = (self.0.get(id), other.0.get(id)) else {
                lines.push(format!(
                    "{id} {}",
                    if self.0.contains_key(id) { "is missing" } else { "should not exist" }
                ));
                continue;
            };
            for path in differing(clean, other) {
                // `kubectl apply` repeats the data in an annotation.
                let is_secret = id.starts_with("secrets ")
                    && [".data", ".metadata.annotations"].iter().any(|it| is_below(path, it));
                let [expected, found] = [clean, other].map(|it| match it.get(path) {
                    None => "unset",
                    Some(_) if is_secret => "set",
                    Some(value) => value,
                });
                lines.push(if expected == found {
                    format!("{id}: {path} has another value")
                } else {
                    format!("{id}: {path} is {found:.200}, not {expected:.200}")
                });
            }
        }
        let more =
            (lines.len() > MAX_LINES).then(|| format!("and {} more", lines.len() - MAX_LINES));
        let lines = lines.into_iter().take(MAX_LINES).chain(more).map(|line| format!("\n  {line}"));
        Some(String::from_iter(lines)).filter(|text| !text.is_empty())
    }
}

fn differing<'a>(clean: &'a Fields, other: &'a Fields) -> BTreeSet<&'a String> {
    clean.keys().chain(other.keys()).filter(|it| clean.get(*it) != other.get(*it)).collect()
}

/// Calls `each` for every scalar. An empty list counts as absent, as null does; an empty map can mean something.
fn visit(value: &Value, path: String, each: &mut impl FnMut(String, &Value)) {
    match value {
        Value::Null => {}
        Value::Object(fields) if fields.is_empty() => each(path, value),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| visit(it, format!("{path}.{name}"), each))
        }
        Value::Array(items) => {
            for (item, at) in items.iter().zip(0..) {
                // Conditions are in the order in which they were first set.
                let place = item["type"].as_str().filter(|_| path.ends_with(".conditions"));
                visit(item, format!("{path}[{}]", place.map_or(format!("{at}"), Into::into)), each);
            }
        }
        scalar => each(path, scalar),
    }
}

fn is_below(path: &str, mask: &str) -> bool {
    path.strip_prefix(mask).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Those that are left belong to objects that are gone, or are elsewhere.
fn without_uids(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        let is_uid = rest.get(..36).is_some_and(|it| uuid::Uuid::try_parse(it).is_ok());
        let (shown, length) =
            if is_uid { ("<UID>", 36) } else { (&rest[..first.len_utf8()], first.len_utf8()) };
        plain += shown;
        rest = &rest[length..];
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::{super::attempt::Attempt, *};

    #[test]
    fn masks_are_advised_only_for_the_step_that_is_shown() {
        let [clean, other] = ["1", "2"].map(|value| {
            let snapshot = |path: &str| {
                Some(Snapshot([("x".into(), [(path.into(), value.into())].into())].into()))
            };
            Attempt { snapshots: vec![snapshot(".a"), snapshot(".b")], ..Attempt::default() }
        });
        assert_eq!(Vec::from_iter(clean.differing_paths(&other)), [".a"]);
    }

    #[test]
    fn a_difference_shows_values_unless_they_are_a_secrets() {
        let difference = |id: &str, found: Option<&str>| {
            let [clean, other] = [Some("one"), found].map(|value| {
                let fields = Fields::from_iter(value.map(|it| (".data.a".into(), it.into())));
                Snapshot([(id.into(), fields)].into())
            });
            assert_eq!(clean.differing_paths(&other), [".data.a"]);
            clean.difference(&other).unwrap().trim().to_owned()
        };
        assert_eq!(
            difference("configmaps x", Some("two")),
            "configmaps x: .data.a is two, not one"
        );
        assert_eq!(difference("secrets x", Some("two")), "secrets x: .data.a has another value");
        assert_eq!(difference("secrets x", None), "secrets x: .data.a is unset, not set");
    }
}
