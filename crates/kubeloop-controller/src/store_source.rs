use std::{convert::Infallible, mem};

use foldhash::HashSet;
use kubeloop_store::{Batch, Ended, EntryChange, Store, SubscribeOptions, Subscription};
use kubeloop_workqueue::{AddOptions, BoxError, Feed, Key, LOW_PRIORITY, Source, async_trait};
use tokio::sync::Mutex;

/// Enqueues the key of every change to a store, decoding nothing.
pub(crate) struct StoreSource<K, V> {
    store: Store<K, V>,
    /// Open from construction and between runs, so that a deletion then is still reconciled.
    cursor: Mutex<Cursor<K, V>>,
}

struct Cursor<K, V> {
    changes: Subscription<K, V>,
    /// The keys whose deletion has yet to be enqueued, in case the backlog that holds it is discarded.
    present: HashSet<K>,
}

impl<K: Key, V: Send + Sync + 'static> StoreSource<K, V> {
    pub(crate) fn new(store: Store<K, V>) -> Self {
        Self { cursor: Mutex::new(Cursor::open(&store)), store }
    }

    /// Feeds the initial keys and then every change, until the subscription ends.
    async fn follow(&self, cursor: &mut Cursor<K, V>, feed: &Feed<K>) -> Result<Infallible, Ended> {
        while !self.store.is_synced() {
            let batch = cursor.changes.next_batch().await?;
            cursor.enqueue(batch, feed);
        }
        match cursor.changes.try_batch() {
            Some(Ok(batch)) => cursor.enqueue(batch, feed),
            Some(Err(lagged @ Ended::Lagged { .. })) => return Err(lagged),
            // A store that ended after it synced still has its contents reconciled.
            Some(Err(_)) | None => {}
        }
        let initial = AddOptions::new().priority(LOW_PRIORITY);
        let replayed = initial.clone().unless_retrying();
        let add_all = |keys: &HashSet<K>, options: &AddOptions| {
            keys.iter().for_each(|key| feed.add_with(key.clone(), options.clone()));
        };
        feed.report_gap(None);
        let mut gaps = feed.gaps();
        add_all(&cursor.present, &initial);
        feed.mark_synced();
        loop {
            tokio::select! {
                batch = cursor.changes.next_batch() => cursor.enqueue(batch?, feed),
                _ = gaps.next() => add_all(&cursor.present, &replayed),
            }
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Cursor<K, V> {
    fn open(store: &Store<K, V>) -> Self {
        // In this order, a key that changes in between is in the subscription.
        let changes = store.subscribe_with(SubscribeOptions::default().replay(false));
        Self { changes, present: store.keys().into_iter().collect() }
    }

    fn enqueue(&mut self, mut batch: Batch<K, V>, feed: &Feed<K>) {
        while let Some(EntryChange { key, old, new, initial, .. }) = batch.next_undecoded() {
            match (&old, &new) {
                (None, _) => self.present.insert(key.clone()),
                (_, None) => self.present.remove(&key),
                _ => false,
            };
            let is_resync = old.zip(new).is_some_and(|(old, new)| old.ptr_eq(&new));
            let priority = if initial || is_resync { LOW_PRIORITY } else { 0 };
            feed.add_with(key, AddOptions::new().priority(priority));
        }
        if self.present.capacity() > 256 && self.present.len() < self.present.capacity() / 8 {
            self.present.shrink_to(self.present.len() * 2);
        }
    }
}

#[async_trait]
impl<K: Key, V: Send + Sync + 'static> Source<K> for StoreSource<K, V> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let mut cursor = self.cursor.lock().await;
        loop {
            let Err(reason) = self.follow(&mut cursor, &feed).await;
            if !matches!(reason, Ended::Lagged { .. }) {
                return Err(reason.into());
            }
            tracing::warn!(store = self.store.name(), %reason, "enqueueing every key");
            let before = mem::replace(&mut *cursor, Cursor::open(&self.store)).present;
            before.difference(&cursor.present).for_each(|deleted| feed.add(deleted.clone()));
        }
    }

    fn name(&self) -> String {
        format!("store source: {}", self.store.name())
    }
}
