mod keys;
mod owner;

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;
use kube_core::Resource;
use kubeloop_cache::Cache;
use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_store::Index;
use kubeloop_workqueue::{Feed, Key};

pub use self::{keys::Keys, owner::Owners};
use crate::{Change, Held};

/// Picks the keys, of type `K`, that a change to a `T` adds to the queue. Cheap to clone.
///
/// Each key is added at once, and once per change. Initial objects and resyncs get
/// [`LOW_PRIORITY`](kubeloop_workqueue::LOW_PRIORITY).
#[must_use]
pub struct Enqueue<T, K = ObjectKey> {
    begin: Arc<Begin<T, K>>,
    /// Whether an object's keys are known to have its own namespace, or none.
    pub(crate) keeps_namespace: bool,
}

/// Runs at each start of a source, before its first change.
type Begin<T, K> = dyn Fn(Feed<K>) -> BoxFuture<'static, Rule<T, K>> + Send + Sync;

pub(crate) enum Rule<T, K> {
    Now(Arc<Now<T, K>>),
    /// Maps one value.
    Later(Arc<Later<T, K>>),
    /// Goes by the changed object's key alone, and gives each key once.
    Referrers {
        key: fn(&Change<T>) -> ObjectKey,
        find: Arc<Find<K>>,
    },
}

type Now<T, K> = dyn Fn(&Change<T>, &mut Keys<'_, K>) + Send + Sync;
type Later<T, K> = dyn Fn(Arc<T>) -> BoxFuture<'static, Vec<K>> + Send + Sync;
type Find<K> = dyn Fn(ObjectKey) -> BoxFuture<'static, Found<K>> + Send + Sync;
type Found<K> = Box<dyn Iterator<Item = K> + Send>;

impl<T: Send + Sync + 'static, K: Key> Enqueue<T, K> {
    /// The keys that `keys` returns: a `Vec`, an `Option` or any other collection.
    ///
    /// For an update it runs on the old value and then on the new one.
    pub fn map<I>(keys: impl Fn(&T) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        Self::with(move |change, out| change.values().for_each(|value| out.extend(keys(value))))
    }

    /// Like [`map`](Self::map), for a function that waits, as a cached read does.
    ///
    /// The source's later changes wait for it. Stopping the source drops the future.
    pub fn map_async<F, I>(keys: impl Fn(Arc<T>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = I> + Send + 'static,
        I: IntoIterator<Item = K>,
    {
        let later: Arc<Later<T, K>> = Arc::new(move |value| {
            let keys = keys(value);
            Box::pin(async { Vec::from_iter(keys.await) })
        });
        Self::new(Arc::new(move |_| Box::pin(std::future::ready(Rule::Later(later.clone())))))
    }

    /// Lets `handle` see each change and add what it likes, with any delay or priority.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use k8s_openapi::api::core::v1::Pod;
    /// use kubeloop_source::{ChangeType, Enqueue};
    ///
    /// let enqueue = Enqueue::<Pod>::with(|change, keys| match change.change_type() {
    ///     ChangeType::Delete => keys.add(change.key()),
    ///     _ => keys.add_with(change.key(), keys.options().after(Duration::from_secs(1))),
    /// });
    /// ```
    pub fn with(handle: impl Fn(&Change<T>, &mut Keys<'_, K>) + Send + Sync + 'static) -> Self {
        let now: Arc<Now<T, K>> = Arc::new(handle);
        Self::new(Arc::new(move |_| Box::pin(std::future::ready(Rule::Now(now.clone())))))
    }

    fn new(begin: Arc<Begin<T, K>>) -> Self {
        Self { begin, keeps_namespace: false }
    }

    pub(crate) async fn begin(&self, feed: &Feed<K>) -> Rule<T, K> {
        (self.begin)(feed.clone()).await
    }
}

impl<T: Resource + Send + Sync + 'static> Enqueue<T> {
    /// The object's own key. It decodes nothing.
    pub fn object() -> Self {
        Self { keeps_namespace: true, ..Self::with(|change, keys| keys.add(change.key())) }
    }

    /// The object's direct owners of the kind `owner`; for an update, both the old and the new ones.
    ///
    /// A reference matches by group and kind, and its owner need not exist. The key has the object's
    /// namespace if `cache` says that the owner's kind is namespaced. While that kind is not served,
    /// up to 100,000 owners are held back, and added when it is.
    pub fn owner<O>(cache: impl Cache, owner: &KindOf<O>, which: Owners) -> Self {
        let (cache, gvk): (Arc<dyn Cache>, _) = (Arc::new(cache), owner.gvk().clone());
        let begin: Arc<Begin<T, ObjectKey>> =
            Arc::new(move |feed| Box::pin(owner::begin(cache.clone(), gvk.clone(), which, feed)));
        Self { begin, keeps_namespace: true }
    }

    /// Those objects of another source that refer to this one. `keys` gives the keys that one of them
    /// refers to; those of a cluster-scoped kind must have no namespace.
    ///
    /// It is an index on the referring objects, so the cost of a change follows its matches, and the
    /// changed object is not decoded. Changes to one object that have piled up add its referrers once.
    /// The object referred to need not exist yet.
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
    /// use kubeloop_core::{KindOf, ObjectKey};
    /// use kubeloop_source::{Enqueue, Kind};
    ///
    /// # fn example(cache: kubeloop_cache::InformerCache) {
    /// let pods = Kind::new(cache.clone(), KindOf::<Pod>::new(), Enqueue::object());
    /// let users = Enqueue::references(&pods.held(), |pod| {
    ///     Some(ObjectKey::of(pod).sibling(pod.spec.as_ref()?.service_account_name.as_ref()?))
    /// });
    /// let accounts = Kind::new(cache, KindOf::<ServiceAccount>::new(), users);
    /// # }
    /// ```
    pub fn references<P, I>(from: &Held<P>, keys: impl Fn(&P) -> I + Send + Sync + 'static) -> Self
    where
        P: Object,
        I: IntoIterator<Item = ObjectKey>,
    {
        let (from, index) = (from.clone(), Index::new("references", keys));
        let find: Arc<Find<ObjectKey>> = Arc::new(move |key| {
            let (informer, index) = (from.informer(), index.clone());
            Box::pin(async move {
                // Until the other source holds an informer there is nothing to miss: it then adds
                // all its keys.
                let Some(store) = informer.map(|informer| informer.store()) else {
                    return Box::new(std::iter::empty()) as Found<_>;
                };
                store.build_index(&index).await;
                Box::new(store.snapshot_under(&index, &[key]).map(|(key, _)| key))
            })
        });
        Self::new(Arc::new(move |_| {
            Box::pin(std::future::ready(Rule::Referrers { key: Change::key, find: find.clone() }))
        }))
    }
}

impl<T, K> Clone for Enqueue<T, K> {
    fn clone(&self) -> Self {
        Self { begin: self.begin.clone(), keeps_namespace: self.keeps_namespace }
    }
}

impl<T, K> fmt::Debug for Enqueue<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enqueue").finish_non_exhaustive()
    }
}
