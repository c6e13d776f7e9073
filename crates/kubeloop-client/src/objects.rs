mod address;
mod behind;
mod cached;
mod cached_list;
mod delete;
mod edit;
mod effect;
mod evict;
mod finalizer;
mod hidden;
mod live;
mod read;
mod selectable;
mod send;
mod subresource;
mod write;
mod written;

use std::{fmt, sync::Arc};

pub(crate) use behind::Stalls;
pub use delete::Deleted;
pub use edit::{Edited, is_built_in};
pub use evict::Evicted;
pub use finalizer::{Cleanup, Lifecycle};
pub(crate) use hidden::HiddenChildren;
use kubeloop_core::{GroupVersionKind, KindOf, Object};
use kubeloop_informer::Monitor;
use kubeloop_wire::{RawObject, Response};
pub(crate) use selectable::Selectable;
use serde::de::DeserializeOwned;
pub use subresource::Subresource;
pub use written::Written;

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

    /// The running informers of the kind, of every Rust type.
    fn informers(&self) -> Vec<Monitor> {
        self.informers_of(self.kind.gvk())
    }

    fn informers_of(&self, gvk: &GroupVersionKind) -> Vec<Monitor> {
        self.client.cache.as_ref().map(|cache| cache.informers(Some(gvk))).unwrap_or_default()
    }

    /// An object from the server has its `managedFields` if one from the cache would.
    fn keeps_managed_fields(&self) -> bool {
        self.client.cache.as_ref().is_some_and(|cache| cache.keeps_managed_fields(self.kind.gvk()))
    }

    fn raw_in(&self, response: &Response) -> Result<RawObject, Error> {
        let (keep, limit) =
            (self.keeps_managed_fields(), self.shared().transport.max_decoded_bytes);
        Ok(RawObject::from_json_with(self.kind.gvk(), response.bytes(), keep, limit)?)
    }

    fn decode(&self, raw: &RawObject) -> Result<T, Error> {
        self.decode_as(raw)
    }

    fn decode_as<R: DeserializeOwned>(&self, raw: &RawObject) -> Result<R, Error> {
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
