//! Tells a reconcile's tracker what its client reads and writes.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
};

use futures::future::BoxFuture;
use kube_core::ObjectMeta;
use kubeloop_cache::Conditions;
use kubeloop_core::{GroupVersionKind, ObjectKey, ResourceVersion, Summary};

use crate::{Client, Error};

/// An object of the Rust type that was asked for, or `None` if it does not exist.
// Hidden: as for `Observer`.
#[doc(hidden)]
pub type Fetched<'a> = BoxFuture<'a, Result<Option<Arc<dyn Any + Send + Sync>>, Error>>;

/// A read is announced before it looks at any store or asks the server, so that no change can fall
/// between the two.
// Hidden: the seam between the client and `kubeloop-reconcile`.
#[doc(hidden)]
pub trait Observer: Any + fmt::Debug + Send + Sync {
    fn will_get(&self, gvk: &GroupVersionKind, key: &ObjectKey);

    /// Not called if the read fails.
    fn got(&self, gvk: &GroupVersionKind, key: &ObjectKey, found: Option<&ObjectMeta>);

    /// In place of `got`, if the answer is `None` because an optional kind is not served.
    fn got_unserved(&self, gvk: &GroupVersionKind, key: &ObjectKey);

    /// Takes over a get that need not be live, if it holds such objects itself.
    fn fetch<'a>(
        &'a self,
        gvk: &GroupVersionKind,
        object_type: TypeId,
        key: &'a ObjectKey,
    ) -> Option<Fetched<'a>>;

    /// Whether a kind that the server does not serve is to be read as empty.
    fn is_missing_optional(&self, _gvk: &GroupVersionKind) -> bool {
        false
    }

    /// `selection` is the `Selection<T>` that has these conditions.
    fn will_list(&self, gvk: &GroupVersionKind, conditions: &Conditions<'_>, selection: &dyn Any);

    /// The read of this key, or without one the latest list, goes to the server.
    fn asks_server(&self, gvk: &GroupVersionKind, key: Option<&ObjectKey>, reason: &'static str);

    /// A write has left this version of an object.
    fn wrote(&self, gvk: &GroupVersionKind, write: &Stored<'_>);
}

/// A write that has succeeded.
// Hidden: as for `Observer`.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub object: &'a Summary,
    pub is_creation: bool,
    /// The version that the object had to have.
    pub precondition: Option<&'a ResourceVersion>,
    pub subresource: Option<&'a str>,
    /// The server's answer, as JSON.
    pub response: &'a [u8],
}

impl fmt::Debug for Stored<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stored").field(self.object.key()).finish()
    }
}

impl Client {
    /// This client, with reads that do not subscribe: in a reconcile that tracks its reads, a later
    /// change to what they return does not run it again. Elsewhere it makes no difference.
    #[must_use]
    pub fn untracked(&self) -> Self {
        self.with(|options| options.tracks_reads = false)
    }

    // Hidden: as for `Observer`.
    #[doc(hidden)]
    #[must_use]
    pub fn observed_by(&self, observer: Arc<dyn Observer>) -> Self {
        self.with(|options| (options.observer, options.tracks_reads) = (Some(observer), true))
    }

    // Hidden: as for `Observer`.
    #[doc(hidden)]
    pub fn observer(&self) -> Option<&Arc<dyn Observer>> {
        self.options.observer.as_ref()
    }

    // Hidden: children must not remember a rehearsal as if it had been stored.
    #[doc(hidden)]
    pub fn is_dry_run(&self) -> bool {
        self.options.dry_run
    }

    // Hidden: children are marked with it, and take over the fields that it has set.
    #[doc(hidden)]
    pub fn field_manager(&self) -> &str {
        &self.options.field_manager
    }

    // Hidden: children are pruned in whichever version their kind is served.
    #[doc(hidden)]
    pub fn discovery(&self) -> &kubeloop_wire::Discovery {
        &self.shared.discovery
    }

    pub(crate) fn read_observer(&self) -> Option<&dyn Observer> {
        self.options.observer.as_deref().filter(|_| self.options.tracks_reads)
    }
}
