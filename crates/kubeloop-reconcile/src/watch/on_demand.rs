//! A kind of which only the metadata is watched. Whole objects are fetched when they are read.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use kubeloop_cache::Variant;
use kubeloop_client::{Client, Error, Fetched};
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey};
use kubeloop_informer::{Scope, Transform};
use kubeloop_source::Metadata;

use super::{AnyWatch, Watch};
use crate::tracker::Version;

type Found = Result<Option<Arc<dyn Any + Send + Sync>>, Error>;

pub(crate) struct OnDemand {
    watch: Arc<Watch<Metadata>>,
    object_type: TypeId,
    /// A pointer, so that only a program which reads on demand compiles it.
    get: for<'a> fn(&'a Self, &'a Client, ObjectKey, AsksServer<'a>) -> Fetched<'a>,
}

/// Called if the object is not in memory.
type AsksServer<'a> = Box<dyn Fn() + Send + Sync + 'a>;

impl OnDemand {
    pub(crate) fn new<T: Object>(watch: Arc<Watch<Metadata>>) -> Self {
        Self {
            watch,
            object_type: TypeId::of::<T>(),
            get: |this, client, key, asks_server| {
                Box::pin(async move { this.get_as::<T>(client, &key, asks_server).await })
            },
        }
    }

    /// `kubectl apply` keeps a whole Secret in an annotation.
    pub(crate) fn variant() -> Variant {
        let transform = Transform::metadata(|metadata| metadata.annotations = None);
        Variant { name: "on demand".into(), scope: Scope::new().transform(transform) }
    }

    pub(crate) fn gvk(&self) -> &GroupVersionKind {
        self.watch.gvk()
    }

    pub(crate) fn holds(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        self.object_type == object_type && self.watch.gvk() == gvk
    }

    /// `client` must track no reads.
    pub(crate) fn get<'a>(
        &'a self,
        client: &'a Client,
        key: ObjectKey,
        asks_server: AsksServer<'a>,
    ) -> Fetched<'a> {
        (self.get)(self, client, key, asks_server)
    }

    async fn get_as<T: Object>(
        &self,
        client: &Client,
        key: &ObjectKey,
        asks_server: AsksServer<'_>,
    ) -> Found {
        let fetch = || {
            asks_server();
            fetch::<T>(client.live(), self.watch.gvk().clone(), key.clone())
        };
        let is_located = |is_namespaced| is_namespaced == key.namespace().is_some();
        let informer = self.watch.informer().filter(|informer| {
            self.watch.resource().is_some_and(|it| is_located(it.is_namespaced()))
                && informer.watches().iter().any(|watch| watch.covers(key) && !watch.is_unlisted())
        });
        let Some(informer) = informer else { return fetch().await };
        let Some(metadata) = client.get_from(&informer, key).await? else {
            return if self.watch.sees(key, None).is_ok() { Ok(None) } else { fetch().await };
        };
        let version = Version::of_meta(&metadata.metadata);
        let body = self.watch.hub.tracker.lock().body(&self.watch.target(key), version);
        body.get_or_try_init(fetch).await.cloned()
    }
}

fn fetch<T: Object>(client: Client, gvk: GroupVersionKind, key: ObjectKey) -> Fetched<'static> {
    Box::pin(async move {
        let found = client.of(&KindOf::<T>::dynamic(gvk)).get(&key).await?;
        Ok(found.map(|object| object as _))
    })
}
