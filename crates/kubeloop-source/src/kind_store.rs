use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use kubeloop_cache::Cache;
use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_store::{
    Batch, Changes, Ended, EntryChange, Pace, Store, Subscription, WeakStore, Writer, discard,
};
use kubeloop_workqueue::{BoxError, Feed, Queue, Running, Source, SourceStatus, async_trait};

use crate::{Enqueue, IfMissing, Kind, follow::uid, kind::Replacing};

/// A store of one kind that follows whichever informer a cache has for it, as a [`Kind`] source does.
/// Derive collections from this: an informer's own store ends when the cache's route changes.
///
/// If the cache takes the informer back, or stops it, the store keeps its contents until another
/// informer has synced, and then changes to that one's in one step. An object that both have is
/// updated, and one that is gone or has another UID is a delete whose final state is unknown.
///
/// It shares the informer's entries and decodes nothing. It runs for as long as anyone holds it, its
/// store or a subscription. Cheap to clone.
pub struct KindStore<T> {
    store: Store<ObjectKey, T>,
    running: Arc<Running>,
}

/// Configures a [`KindStore`].
#[must_use = "finish with `start`"]
pub struct KindStoreBuilder<T>(Kind<T, ()>);

impl<T: Object> KindStore<T> {
    /// Configures one that gets `kind` from `cache`.
    pub fn builder(cache: impl Cache, kind: KindOf<T>) -> KindStoreBuilder<T> {
        KindStoreBuilder(Kind::new(cache, kind, Enqueue::with(|_, _| {})))
    }

    /// The objects. They are a moment behind the informer's.
    pub fn store(&self) -> Store<ObjectKey, T> {
        self.store.clone()
    }

    /// Its condition, which is `Retrying` while the watch fails or it waits for another informer.
    pub fn status(&self) -> SourceStatus {
        self.running.status()
    }
}

impl<T: Object> KindStoreBuilder<T> {
    /// With [`IfMissing::Empty`], the store is synced and empty while the kind's CRD is not installed.
    /// Otherwise it stays unsynced.
    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self(self.0.if_missing(if_missing))
    }

    /// See [`Kind::poll_interval`].
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self(self.0.poll_interval(poll_interval))
    }

    /// See [`Kind::backlog_bytes`].
    pub fn backlog_bytes(self, bytes: usize) -> Self {
        Self(self.0.backlog_bytes(bytes))
    }

    /// Asks the cache for the informer in the background, and returns at once.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> KindStore<T> {
        let (writer, store) = Store::new(&self.0.kind().to_string());
        // It runs as a source for the sake of the status, and adds no key.
        let origin = Followed::<T>::default();
        let followed = origin.subscribe();
        let followed = move || followed.borrow().as_ref().and_then(WeakStore::upgrade);
        let copied = followed.clone();
        writer.limit_scope(move |key| followed().is_some_and(|it| it.is_out_of_scope(key)));
        writer.await_keys(move |key| copied().is_some_and(|it| it.entry(key).is_some()));
        let copier = Copier { kind: self.0, writer, origin };
        let running = Arc::new(kubeloop_workqueue::start(copier, &Queue::new()));
        let owner = running.clone();
        tokio::spawn(async move { owner.ended().await });
        KindStore { store, running }
    }
}

struct Copier<T> {
    kind: Kind<T, ()>,
    writer: Writer<ObjectKey, T>,
    origin: Followed<T>,
}

/// The store that is being copied, if its namespaces come and go.
type Followed<T> = tokio::sync::watch::Sender<Option<WeakStore<ObjectKey, T>>>;

#[async_trait]
impl<T: Object> Source<()> for Copier<T> {
    async fn run(&self, feed: Feed<()>) -> Result<(), BoxError> {
        tokio::select! {
            biased;
            () = self.writer.unused() => Ok(()),
            () = self.follow_informers(&feed) => Ok(()),
        }
    }

    fn name(&self) -> String {
        format!("kind store: {}", self.kind.kind())
    }
}

impl<T: Object> Copier<T> {
    async fn follow_informers(&self, feed: &Feed<()>) {
        let (mut pace, mut absent) = (Pace::default(), false);
        loop {
            let informer = self.kind.acquire(feed, absent).await;
            absent = informer.is_none();
            self.writer.set_origin(informer.as_ref().map(|it| it.store().id()));
            let of_set = informer.as_ref().filter(|it| it.namespace_set().is_some());
            self.origin.send_replace(of_set.map(|it| it.store().downgrade()));
            let Some(informer) = informer else {
                tracing::info!(kind = %self.kind.kind(), "the optional kind is not served");
                let mut changes = Changes::new();
                self.remove_all_but(HashSet::new(), &mut changes, &mut pace).await;
                self.apply(changes, &mut pace).await;
                self.mark_synced(feed);
                tokio::time::sleep(self.kind.poll_interval).await;
                continue;
            };
            let mut changes = informer.store().subscribe_with(self.kind.options.clone());
            let reason = match changes.next_batch().await {
                Ok(replay) => {
                    self.enter(replay, &mut pace).await;
                    self.mark_synced(feed);
                    tokio::select! {
                        reason = self.follow(&mut changes, &mut pace) => reason,
                        never = self.kind.relay_health(&informer, feed) => match never {},
                    }
                }
                Err(reason) => reason,
            };
            tracing::info!(kind = %self.kind.kind(), %reason, "asking for another informer");
            feed.retrying(Replacing(reason));
        }
    }

    fn mark_synced(&self, feed: &Feed<()>) {
        feed.mark_synced();
        self.writer.mark_synced();
    }

    /// Changes to what a new subscription to a synced store has begun with.
    async fn enter(&self, mut batch: Batch<ObjectKey, T>, pace: &mut Pace) {
        let (mut changes, mut kept) = (Changes::new(), HashSet::with_capacity(batch.len()));
        let mut next = batch.next_undecoded();
        while let Some(EntryChange { key, new: Some(new), .. }) = next.take_if(|it| it.initial) {
            pace.light_step().await;
            kept.insert(key.clone());
            let old = self.writer.entry(&key);
            if old.as_ref().is_some_and(|old| uid(old) != uid(&new)) {
                changes.remove_missed(key.clone());
            }
            if !old.is_some_and(|old| old.ptr_eq(&new)) {
                changes.insert(key, new);
            }
            next = batch.next_undecoded();
        }
        self.remove_all_but(kept, &mut changes, pace).await;
        next.into_iter().for_each(|change| copy(change, &mut changes));
        self.apply_with(changes, batch, pace).await;
    }

    async fn remove_all_but(
        &self,
        kept: HashSet<ObjectKey>,
        changes: &mut Changes<ObjectKey, T>,
        pace: &mut Pace,
    ) {
        let origin = self.origin.borrow().as_ref().and_then(WeakStore::upgrade);
        for (key, _) in self.writer.snapshot() {
            pace.light_step().await;
            if kept.contains(&key) {
                continue;
            } else if origin.as_ref().is_some_and(|store| store.is_out_of_scope(&key)) {
                changes.remove_out_of_scope(key);
            } else {
                changes.remove_missed(key);
            }
        }
        let len = kept.len();
        discard(kept, len);
    }

    async fn follow(&self, changes: &mut Subscription<ObjectKey, T>, pace: &mut Pace) -> Ended {
        loop {
            match pace.wait(changes.next_batch()).await {
                Ok(batch) => self.apply_with(Changes::new(), batch, pace).await,
                Err(reason) => return reason,
            }
        }
    }

    async fn apply_with(
        &self,
        mut changes: Changes<ObjectKey, T>,
        mut batch: Batch<ObjectKey, T>,
        pace: &mut Pace,
    ) {
        while let Some(change) = batch.next_undecoded() {
            pace.light_step().await;
            copy(change, &mut changes);
        }
        self.apply(changes, pace).await;
    }

    async fn apply(&self, mut changes: Changes<ObjectKey, T>, pace: &mut Pace) {
        self.writer.prepare(&mut changes, pace).await;
        self.writer.apply(changes);
    }
}

/// A resync needs no case of its own: it inserts the entry that is stored.
fn copy<T>(change: EntryChange<ObjectKey, T>, to: &mut Changes<ObjectKey, T>) {
    match (change.old, change.new) {
        (_, Some(new)) => to.insert(change.key, new),
        (Some(last), None) if !change.final_state_unknown => to.remove_as(change.key, last),
        (_, None) if change.out_of_scope => to.remove_out_of_scope(change.key),
        (_, None) => to.remove_missed(change.key),
    }
}

impl<T> Clone for KindStore<T> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), running: self.running.clone() }
    }
}

impl<T> fmt::Debug for KindStore<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KindStore").field("store", &self.store).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for KindStoreBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KindStoreBuilder").field(&self.0).finish()
    }
}
