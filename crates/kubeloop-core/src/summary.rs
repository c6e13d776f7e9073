use std::sync::Arc;

use kube_core::Resource;

use crate::{Labels, ObjectKey, ResourceVersion};

/// What is known about one version of an object without decoding it. Cheap to clone.
///
/// Every entry of an informer's store carries one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    key: ObjectKey,
    uid: Arc<str>,
    resource_version: ResourceVersion,
    labels: Labels,
}

impl Summary {
    /// A summary from its parts.
    pub fn new(
        key: ObjectKey,
        uid: &str,
        resource_version: ResourceVersion,
        labels: Labels,
    ) -> Self {
        Self { key, uid: uid.into(), resource_version, labels }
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
    // Hidden: for the informer, which shares equal labels and takes them from a transform.
    #[doc(hidden)]
    pub fn with_labels(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    /// The namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The UID, which tells apart objects that have had the same name.
    pub fn uid(&self) -> &str {
        &self.uid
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
