//! Keeps a set equal to a store, or to the Namespaces that a selector picks.

use std::sync::{Arc, OnceLock, Weak};

use kube_client::Client;
use kube_core::{DynamicObject, PartialObjectMeta};
use kubeloop_core::{GroupVersionKind, KindOf, LabelFilter, ObjectKey, is_namespace_name};
use kubeloop_store::{Ended, Key, Store, SubscribeOptions};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Inner, NamespaceSet};
use crate::{Informer, Monitor, Settings};

type Start = Box<dyn FnOnce(&NamespaceSet) + Send>;

#[derive(Default)]
pub(super) struct Feed {
    /// Here until an informer first uses the set, so that a standby or an offline manager sends nothing.
    start: Mutex<Option<Start>>,
    task: OnceLock<AbortOnDropHandle<()>>,
    selector: OnceLock<Monitor>,
}

impl NamespaceSet {
    /// The Namespaces that have these labels. One that is terminating stays until it is gone.
    ///
    /// It needs `list` and `watch` on Namespaces, and begins to watch them when a cache first uses it.
    #[inline] // So that only a program that calls it compiles this informer.
    pub fn selected(client: Client, labels: LabelFilter) -> Self {
        Self::selected_with(client, labels, Settings::default())
    }

    /// Like `selected`. The settings must have been validated before a cache uses the set.
    // Hidden: for a manager, which passes on those of its cache.
    #[doc(hidden)]
    #[inline]
    pub fn selected_with(client: Client, labels: LabelFilter, settings: Settings) -> Self {
        Self::fed_by(move |set| {
            let gvk = GroupVersionKind::gvk("", "v1", "Namespace");
            let kind = KindOf::<PartialObjectMeta<DynamicObject>>::dynamic(gvk);
            let informer = Informer::builder_for(client, kind).labels(labels).settings(settings);
            let informer = informer.start().expect("the settings are valid");
            set.0.feed.selector.get_or_init(|| informer.monitor());
            set.follow(informer.store(), |key: &ObjectKey| key.name().into());
        })
    }

    /// The namespaces that `name` makes of a store's keys, from when a cache first uses the set.
    ///
    /// Nothing syncs until the store has, so the store must not come from a cache that uses this
    /// set, unless its kind is cluster-scoped. A name that no namespace can have is logged and
    /// skipped. If the store ends, the set stays as it is.
    pub fn from_store<K: Key, V: Send + Sync + 'static>(
        store: Store<K, V>,
        name: impl Fn(&K) -> String + Send + Sync + 'static,
    ) -> Self {
        Self::fed_by(move |set| set.follow(store, name))
    }

    /// The informer behind [`selected`](Self::selected), once it has started.
    // Hidden: for a manager, which shows and stops it, and for sources, which report its failures.
    #[doc(hidden)]
    pub fn selector(&self) -> Option<Monitor> {
        self.0.feed.selector.get().cloned()
    }

    pub(crate) fn start(&self) {
        // Under the lock, so that a second caller finds the selector.
        let mut start = self.0.feed.start.lock();
        if let Some(start) = start.take() {
            start(self);
        }
    }

    fn fed_by(start: impl FnOnce(&Self) + Send + 'static) -> Self {
        Self::unsynced(Feed { start: Mutex::new(Some(Box::new(start))), ..Feed::default() })
    }

    fn follow<K: Key, V: Send + Sync + 'static>(
        &self,
        store: Store<K, V>,
        name: impl Fn(&K) -> String + Send + Sync + 'static,
    ) {
        let task = tokio::spawn(follow(Arc::downgrade(&self.0), store, name));
        self.0.feed.task.get_or_init(|| AbortOnDropHandle::new(task));
    }
}

async fn follow<K: Key, V: Send + Sync + 'static>(
    set: Weak<Inner>,
    store: Store<K, V>,
    name: impl Fn(&K) -> String,
) {
    // A change is only the cue to read the store, so a discarded backlog loses nothing.
    let subscribe =
        || store.subscribe_with(SubscribeOptions::recovering().keys_only().replay(false));
    let (mut changes, mut skipped) = (subscribe(), Default::default());
    let mut next = store.synced().await;
    if next.is_ok() && store.is_empty() {
        tracing::info!(store = store.name(), "the set has no namespace yet, so none is watched");
    }
    while matches!(next, Ok(()) | Err(Ended::Lagged { .. })) {
        if next.is_err() {
            changes = subscribe();
        }
        let (names, invalid) = store.keys().iter().map(&name).partition(|it| is_namespace_name(it));
        for name in std::collections::BTreeSet::difference(&invalid, &skipped) {
            tracing::warn!(store = store.name(), name, "skipping a key that is no namespace name");
        }
        skipped = invalid;
        match set.upgrade() {
            Some(set) => NamespaceSet(set).replace(names),
            None => return,
        }
        next = changes.next_batch().await.map(drop);
    }
    // A selector's informer ends only when it is told to.
    if set.upgrade().is_some_and(|set| set.feed.selector.get().is_none()) {
        tracing::warn!(
            store = store.name(),
            "the store has ended, so the namespaces no longer change"
        );
    }
}
