mod cached;
mod edit;
mod effect;
mod finalizer;
mod read;
mod write;

use std::{fmt, sync::Arc};

pub use edit::{Edited, Written};
pub use finalizer::{Cleanup, Lifecycle};
use kubeloop_core::{KindOf, Object, ObjectKey, ResourceInfo};
use kubeloop_informer::Monitor;
use kubeloop_wire::RawObject;
pub use write::Deleted;

use crate::{Client, Error, client::Shared};

/// The objects of one kind, from [`Client::of`]. Cheap to clone.
///
/// A key or an object of a namespaced kind must have a namespace; there is no default. For a
/// cluster-scoped kind the namespace is ignored. Any method can fail in the ways of [`Error`].
pub struct Objects<T> {
    client: Client,
    kind: KindOf<T>,
}

impl<T: Object> Objects<T> {
    pub(crate) fn new(client: Client, kind: KindOf<T>) -> Self {
        Self { client, kind }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.client.shared
    }

    async fn resolve(&self) -> Result<ResourceInfo, Error> {
        Ok(self.shared().discovery.resolve(self.kind.gvk()).await?)
    }

    /// Passes on the outcome of a request, and has discovery refreshed if the kind has gone.
    fn noting_absence<R>(&self, outcome: Result<R, Error>) -> Result<R, Error> {
        if outcome.as_ref().is_err_and(Error::is_not_served) {
            self.shared().discovery.invalidate(self.kind.gvk());
        }
        outcome
    }

    /// The key as the server and the caches have it.
    fn locate(&self, resource: &ResourceInfo, key: &ObjectKey) -> Result<ObjectKey, Error> {
        match (resource.is_namespaced(), key.namespace()) {
            (false, None) => Ok(key.clone()),
            (false, Some(_)) => Ok(ObjectKey::cluster(key.name())),
            (true, Some(namespace)) => self.permit(namespace).map(|()| key.clone()),
            (true, None) => Err(Error::Usage(format!(
                "{} is namespaced, so give {:?} a namespace",
                self.kind,
                key.name()
            ))),
        }
    }

    fn permit(&self, namespace: &str) -> Result<(), Error> {
        let allowed = &self.shared().namespaces;
        if allowed.is_empty() || allowed.contains(namespace) {
            return Ok(());
        }
        Err(self.outside(namespace, None))
    }

    fn outside(&self, namespace: &str, source: Option<kubeloop_wire::Error>) -> Error {
        Error::OutsideNamespaces {
            kind: self.kind.to_string(),
            namespace: namespace.into(),
            source,
        }
    }

    /// The running informers of the kind, of every Rust type.
    fn informers(&self) -> Vec<Monitor> {
        let cache = self.client.cache.as_ref();
        cache.map(|cache| cache.informers(Some(self.kind.gvk()))).unwrap_or_default()
    }

    fn decode(&self, raw: &RawObject) -> Result<T, Error> {
        raw.decode().map_err(|source| Error::Decode {
            kind: self.kind.to_string(),
            key: raw.summary().key().clone(),
            source,
        })
    }
}

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), kind: self.kind.clone() }
    }
}

impl<T> fmt::Debug for Objects<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Objects").field(&self.kind).finish()
    }
}
