use std::{fmt, sync::Arc};

use foldhash::HashSet;
use kube_core::Resource;

use crate::{Details, Labels, ObjectKey, ResourceVersion, uid::Uid};

/// What is known about one version of an object without decoding it. Cheap to clone.
///
/// Every entry of an informer's store carries one.
#[derive(Clone)]
pub struct Summary {
    key: ObjectKey,
    uid: Uid,
    resource_version: ResourceVersion,
    labels: Labels,
    /// Only an informer's summaries have them, so they do not count when two are compared.
    details: Option<Details>,
}

impl Summary {
    /// A summary from its parts.
    pub fn new(
        key: ObjectKey,
        uid: &str,
        resource_version: ResourceVersion,
        labels: Labels,
    ) -> Self {
        Self { key, uid: Uid::new(uid), resource_version, labels, details: None }
    }

    /// The summary of a decoded object. Absent fields are empty.
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::new(
            ObjectKey::of(object),
            meta.uid.as_deref().unwrap_or_default(),
            meta.resource_version.as_deref().unwrap_or_default().into(),
            meta.labels.iter().flatten().collect(),
        )
    }

    /// Replaces the labels.
    #[must_use]
    // Hidden: for the informer, which takes them from a transform.
    #[doc(hidden)]
    pub fn with_labels(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    /// Adds the details.
    #[must_use]
    // Hidden for the reason that `Details` is.
    #[doc(hidden)]
    pub fn with_details(self, details: Details) -> Self {
        Self { details: Some(details), ..self }
    }

    /// The details, if they are known.
    // Hidden for the reason that `Details` is.
    #[doc(hidden)]
    pub fn details(&self) -> Option<&Details> {
        self.details.as_ref()
    }

    /// Roughly how many bytes it points to.
    // Hidden: for the informer, which weighs its entries.
    #[doc(hidden)]
    pub fn heap_bytes(&self) -> usize {
        let details = self.details.as_ref().map_or(0, |details| details.items.len());
        self.key.name().len() + self.uid.heap_bytes() + self.labels.0.len() + details
    }

    /// The namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The UID, which tells apart objects that have had the same name.
    pub fn uid(&self) -> &str {
        self.uid.as_str()
    }

    /// The version of the object.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.resource_version
    }

    /// The labels.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }
}

impl PartialEq for Summary {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.uid, &self.resource_version, &self.labels)
            == (&other.key, &other.uid, &other.resource_version, &other.labels)
    }
}

impl Eq for Summary {}

impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Summary")
            .field("key", &self.key)
            .field("uid", &self.uid())
            .field("resource_version", &self.resource_version)
            .field("labels", &self.labels)
            .finish()
    }
}

/// Lets summaries with equal labels or details, as siblings have, hold one copy of them.
// Hidden: for the informer.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct SharedParts {
    texts: HashSet<Arc<str>>,
    /// The bytes that may be added before those that no summary holds any more are cleared out.
    allowance: usize,
}

impl SharedParts {
    pub fn share(&mut self, summary: &mut Summary) {
        self.share_text(&mut summary.labels.0);
        summary.details.iter_mut().for_each(|details| self.share_text(&mut details.items));
    }

    fn share_text(&mut self, text: &mut Arc<str>) {
        let weight = |text: &Arc<str>| text.len() + 64;
        if let Some(known) = self.texts.get(text) {
            return text.clone_from(known);
        }
        if self.allowance < weight(text) {
            self.texts.retain(|text| Arc::strong_count(text) > 1);
            self.allowance = self.texts.iter().map(weight).sum::<usize>() / 2 + (16 << 10);
            self.texts.shrink_to(self.texts.len() * 2);
        }
        self.allowance = self.allowance.saturating_sub(weight(text));
        self.texts.insert(text.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_parts_are_held_once_and_unused_ones_are_let_go() {
        let mut parts = SharedParts::default();
        let mut summary = |label: u32| {
            let labels = Labels::from_iter([("n", label.to_string())]);
            let plain = Summary::new(ObjectKey::cluster("a"), "", "1".into(), labels);
            let mut summary = plain.clone().with_details(Details::builder().build());
            parts.share(&mut summary);
            assert_eq!(summary, plain);
            summary
        };
        let first = summary(0);
        (1..10_000).for_each(|label| drop(summary(label)));
        let second = summary(0);
        assert!(Arc::ptr_eq(&first.labels.0, &second.labels.0));
        assert!(Arc::ptr_eq(&first.details.unwrap().items, &second.details.unwrap().items));
        assert!(parts.texts.len() < 300);
    }
}
