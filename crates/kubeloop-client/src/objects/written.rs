use std::{fmt, ops::Deref, sync::Arc};

use kube_core::Resource;
use kubeloop_core::AsObject;

/// An object after a write, and what the write came to. It dereferences to the object.
pub struct Written<T> {
    pub(super) object: Arc<T>,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Created,
    Changed,
    Unchanged,
    Unknown,
    Skipped,
    /// A dry run.
    Rehearsed {
        created: bool,
    },
}

impl<T> Written<T> {
    // Hidden: for children, which often need no write.
    #[doc(hidden)]
    pub fn skipped(object: Arc<T>) -> Self {
        Self { object, outcome: Outcome::Skipped }
    }

    /// Whether the write created the object.
    pub fn was_created(&self) -> bool {
        matches!(self.outcome, Outcome::Created | Outcome::Rehearsed { created: true })
    }

    /// Whether nothing needed to change, so that no write was sent.
    pub fn was_skipped(&self) -> bool {
        self.outcome == Outcome::Skipped
    }

    /// Whether the write changed the stored object, if that can be known.
    ///
    /// It is known for a creation, and for a write on condition of a `resourceVersion`, as every
    /// `modify` is. Any other write is known to have changed nothing if it leaves a version that
    /// this client had cached or written before. A new version alone proves nothing, since it may
    /// be someone else's. A dry run that is sent gives `None`.
    pub fn changed(&self) -> Option<bool> {
        match self.outcome {
            Outcome::Created | Outcome::Changed => Some(true),
            Outcome::Unchanged | Outcome::Skipped => Some(false),
            Outcome::Unknown | Outcome::Rehearsed { .. } => None,
        }
    }

    /// The object.
    pub fn into_object(self) -> Arc<T> {
        self.object
    }
}

impl<T> Clone for Written<T> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), outcome: self.outcome }
    }
}

impl<T> Deref for Written<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

impl<T: Resource> AsObject<T> for Written<T> {
    fn as_object(&self) -> &T {
        &self.object
    }
}

impl<T> fmt::Debug for Written<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Written").field(&self.outcome).finish()
    }
}
