use std::hash::{Hash, Hasher};

use k8s_openapi::api::core::v1::ObjectReference;
use kubeloop_core::{LabelFilter, is_namespace_name};

use crate::text::truncate;

/// The server's limit on a reason, an action and a reporting instance, in bytes.
pub(super) const MAX_WORD: usize = 128;
const MAX_NOTE: usize = 1024;

/// An Event for [`Recorder::record`](crate::Recorder::record).
///
/// `Resource::object_ref` gives the reference to an object, typed or dynamic.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewEvent {
    pub(super) topic: Topic,
    pub(super) note: String,
}

/// What repeats have in common, the note apart.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Topic {
    pub(super) regarding: ObjectReference,
    pub(super) related: Option<ObjectReference>,
    pub(super) type_: &'static str,
    pub(super) reason: String,
    pub(super) action: String,
}

impl Hash for Topic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for it in [&self.regarding].into_iter().chain(&self.related) {
            (&it.kind, &it.namespace, &it.name, &it.uid, &it.field_path).hash(state);
        }
        (self.type_, &self.reason, &self.action).hash(state);
    }
}

impl NewEvent {
    /// Something that went as it should. `reason` is one CamelCase word, cut to 128 bytes.
    pub fn normal(regarding: ObjectReference, reason: &str) -> Self {
        Self::new("Normal", regarding, reason)
    }

    /// Something that went wrong. `reason` is one CamelCase word, cut to 128 bytes.
    pub fn warning(regarding: ObjectReference, reason: &str) -> Self {
        Self::new("Warning", regarding, reason)
    }

    fn new(type_: &'static str, regarding: ObjectReference, reason: &str) -> Self {
        let (regarding, reason) = (any_version(regarding), word(reason));
        let topic = Topic { regarding, related: None, type_, action: reason.clone(), reason };
        Self { topic, note: String::new() }
    }

    /// Sets the explanation for people, cut to 1,024 bytes.
    pub fn note(self, note: impl AsRef<str>) -> Self {
        Self { note: truncate(note.as_ref(), MAX_NOTE), ..self }
    }

    /// Sets what was done or tried, cut to 128 bytes. By default it is the reason.
    pub fn action(mut self, action: &str) -> Self {
        self.topic.action = word(action);
        self
    }

    /// Names a second object that had a part in it.
    pub fn related(mut self, related: ObjectReference) -> Self {
        self.topic.related = Some(any_version(related));
        self
    }

    pub(super) fn namespace(&self) -> &str {
        self.topic.regarding.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or("default")
    }

    /// A name for the Event that no other has, led by its object's name where the server allows.
    pub(super) fn fresh_name(&self) -> String {
        let unique = format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let object = self.topic.regarding.name.as_deref().unwrap_or_default();
        let name = format!("{object}.{unique}");
        if name.len() <= 253 && name.split('.').all(is_namespace_name) { name } else { unique }
    }
}

/// A repeat is a repeat even if the object has changed in between.
fn any_version(reference: ObjectReference) -> ObjectReference {
    ObjectReference { resource_version: None, ..reference }
}

/// The server refuses an empty one.
fn word(text: &str) -> String {
    truncate(if text.is_empty() { "Unknown" } else { text }, MAX_WORD)
}

/// The server holds a reporting controller to the rules for a label's key.
pub(super) fn qualified_name(name: &str) -> String {
    if LabelFilter::equal(name, "").is_ok() {
        return name.into();
    }
    let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    match plain.take(63).collect::<String>().trim_matches('-') {
        "" => "controller".into(),
        name => name.into(),
    }
}
