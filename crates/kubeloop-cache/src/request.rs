//! What passes through [`Cache::acquire`](crate::Cache::acquire), with the object type erased.

use std::{
    any::{Any, TypeId, type_name},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use kubeloop_core::{GroupVersionKind, KindOf, Object, ResourceInfo, describe_kind};
use kubeloop_informer::{Informer, Monitor, Scope, Share, SyncError};
use tokio_util::sync::CancellationToken;

use crate::{Error, config::Builder};

/// What an informer is wanted for, which decides whether it starts and how long it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// To follow changes. It starts if need be, and runs as long as someone holds it.
    Watch,
    /// To read from it now and probably again. It starts if need be, and runs until it is removed.
    /// A strict cache treats this as `Peek`, unless a sharded controller watches a share of the kind.
    Read,
    /// To use it only if it is already running; otherwise [`Error::NotCached`].
    Peek,
}

/// A request for the informer of one kind and Rust type.
#[derive(Clone)]
pub struct Request {
    kind: Arc<dyn AnyKind>,
    intent: Intent,
    variant: Option<Arc<Variant>>,
    share: Option<Share>,
    /// Whether an informer of any share will do, if there is no whole one.
    takes_any_share: bool,
}

/// A further informer of a kind and type, beside the one that everybody shares.
// Hidden: for the watches of children and of kinds that are read on demand.
#[doc(hidden)]
#[derive(Debug)]
pub struct Variant {
    /// Requests share an informer if they have the same.
    pub name: String,
    /// What it sets goes before the cache's configuration.
    pub scope: Scope,
}

pub(crate) trait AnyKind: Any + Send + Sync {
    fn gvk(&self) -> &GroupVersionKind;
    fn object_type(&self) -> TypeId;
    fn start(
        &self,
        config: &Builder,
        resource: ResourceInfo,
        variant: Option<&Variant>,
        share: Option<Share>,
    ) -> Result<Acquired, Error>;
    fn upgrade(&self, monitor: &Monitor, resource: &ResourceInfo) -> Option<Acquired>;
}

impl<T: Object> AnyKind for KindOf<T> {
    fn gvk(&self) -> &GroupVersionKind {
        KindOf::gvk(self)
    }

    fn object_type(&self) -> TypeId {
        TypeId::of::<T>()
    }

    fn start(
        &self,
        config: &Builder,
        resource: ResourceInfo,
        variant: Option<&Variant>,
        share: Option<Share>,
    ) -> Result<Acquired, Error> {
        let (name, scope) = variant.map(|it| (it.name.clone(), it.scope.clone())).unzip();
        let builder = config.informer(self, &resource, &scope.unwrap_or_default())?;
        Ok(Acquired::new(builder.variant(name).share(share).start()?, resource))
    }

    fn upgrade(&self, monitor: &Monitor, resource: &ResourceInfo) -> Option<Acquired> {
        Some(Acquired::new(monitor.upgrade::<T>()?, resource.clone()))
    }
}

impl Request {
    /// A request for an informer of `T`.
    pub fn new<T: Object>(kind: &KindOf<T>, intent: Intent) -> Self {
        Self {
            kind: Arc::new(kind.clone()),
            intent,
            variant: None,
            share: None,
            takes_any_share: false,
        }
    }

    /// The kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        self.kind.gvk()
    }

    /// Whether it asks for objects of type `T`.
    pub fn is<T: Object>(&self) -> bool {
        self.kind.object_type() == TypeId::of::<T>()
    }

    /// What the informer is wanted for.
    pub fn intent(&self) -> Intent {
        self.intent
    }

    /// The same request with another intent.
    #[must_use]
    pub fn with_intent(self, intent: Intent) -> Self {
        Self { intent, ..self }
    }

    /// The same request for a variant. A cache of another make may answer with its usual informer.
    // Hidden: as for `Variant`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_variant(self, variant: Arc<Variant>) -> Self {
        Self { variant: Some(variant), ..self }
    }

    /// The same request for an informer of just one share. A cache of another make may answer with its
    /// usual informer.
    // Hidden: as for `Share`.
    #[doc(hidden)]
    #[must_use]
    pub fn with_share(self, share: Share) -> Self {
        Self { share: Some(share), ..self }
    }

    /// Takes a running informer of any share, if there is no whole one.
    // Hidden: only the client can ask the server for the rest.
    #[doc(hidden)]
    #[must_use]
    pub fn or_any_share(self) -> Self {
        Self { takes_any_share: true, ..self }
    }

    pub(crate) fn share(&self) -> Option<&Share> {
        self.share.as_ref()
    }

    pub(crate) fn takes(&self, share: Option<&Share>) -> bool {
        self.takes_any_share || self.share() == share
    }

    pub(crate) fn variant(&self) -> Option<&Variant> {
        self.variant.as_deref()
    }

    /// The error for a cache that has no informer for this request and will not start one.
    pub fn not_cached(&self) -> Error {
        Error::NotCached { kind: describe_kind(self.gvk()) }
    }

    pub(crate) fn kind(&self) -> &Arc<dyn AnyKind> {
        &self.kind
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("gvk", self.gvk()).field("intent", &self.intent).finish()
    }
}

/// The answer to a [`Request`]: an informer, which it keeps running, and how its kind is served.
#[derive(Clone)]
pub struct Acquired {
    informer: Arc<dyn AnyInformer>,
    resource: ResourceInfo,
}

trait AnyInformer: Any + Send + Sync {
    fn monitor(&self) -> Monitor;
    fn until(&self, revoked: CancellationToken) -> Arc<dyn AnyInformer>;
    fn wait_synced(&self, limit: Duration) -> BoxFuture<'_, Result<(), SyncError>>;
}

impl<T: Object> AnyInformer for Informer<T> {
    fn monitor(&self) -> Monitor {
        Informer::monitor(self)
    }

    fn until(&self, revoked: CancellationToken) -> Arc<dyn AnyInformer> {
        Arc::new(Informer::until(self, revoked))
    }

    fn wait_synced(&self, limit: Duration) -> BoxFuture<'_, Result<(), SyncError>> {
        Box::pin(Informer::wait_synced(self, limit))
    }
}

impl Acquired {
    /// Wraps an informer.
    pub fn new<T: Object>(informer: Informer<T>, resource: ResourceInfo) -> Self {
        Self { informer: Arc::new(informer), resource }
    }

    /// Makes subscriptions through this answer end when `revoked` is cancelled.
    #[must_use]
    pub fn until(self, revoked: CancellationToken) -> Self {
        Self { informer: self.informer.until(revoked), ..self }
    }

    /// How the kind is served.
    pub fn resource(&self) -> &ResourceInfo {
        &self.resource
    }

    /// The informer.
    ///
    /// # Errors
    /// If it holds another type than `T`.
    pub fn informer<T: Object>(&self) -> Result<Informer<T>, Error> {
        (&*self.informer as &dyn Any).downcast_ref().cloned().ok_or_else(|| Error::WrongType {
            expected: type_name::<T>(),
            found: self.monitor().type_name(),
        })
    }

    /// The informer, whatever its type.
    // Hidden: a sharded manager tells it of claims.
    #[doc(hidden)]
    pub fn monitor(&self) -> Monitor {
        self.informer.monitor()
    }

    pub(crate) async fn wait_synced(&self, limit: Duration) -> Result<(), Error> {
        Ok(self.informer.wait_synced(limit).await?)
    }
}

impl fmt::Debug for Acquired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Acquired").field(&self.monitor()).finish()
    }
}
