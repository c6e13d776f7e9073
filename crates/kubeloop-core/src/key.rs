use std::{fmt, sync::Arc};

use kube_core::Resource;

use crate::AsObject;

/// Names one object of a known kind. It prints as `namespace/name`, or `name`, and is cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    text: Arc<str>,
    /// Zero without a namespace. Kept so that a slash inside either part is never a separator.
    name_start: usize,
}

impl ObjectKey {
    /// A key from its parts. An empty namespace counts as none.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        match namespace {
            None | Some("") => Self { text: name.into(), name_start: 0 },
            Some(namespace) => Self {
                text: [namespace, "/", name].concat().into(),
                name_start: namespace.len() + 1,
            },
        }
    }

    /// The key of a namespaced object.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self::new(Some(namespace), name)
    }

    /// The key of a cluster-scoped object.
    pub fn cluster(name: &str) -> Self {
        Self::new(None, name)
    }

    /// The key of `object`. The name is empty if the object has none yet.
    pub fn of<T: Resource>(object: &impl AsObject<T>) -> Self {
        let meta = object.as_object().meta();
        Self::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        self.name_start.checked_sub(1).map(|end| &self.text[..end])
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.text[self.name_start..]
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.text.escape_debug())
    }
}

impl serde::Serialize for ObjectKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_in_a_name_is_not_a_separator() {
        let odd = ObjectKey::cluster("a/b");
        assert_ne!(odd, ObjectKey::namespaced("a", "b"));
        assert_eq!((odd.namespace(), odd.name()), (None, "a/b"));
    }

    #[test]
    fn an_empty_namespace_is_none() {
        assert_eq!(ObjectKey::namespaced("", "n"), ObjectKey::cluster("n"));
        let key = ObjectKey::namespaced("ns", "n").sibling("m");
        assert_eq!((key.namespace(), key.name()), (Some("ns"), "m"));
    }
}
