use std::convert::Infallible;

use kubeloop_store::{Batch, Ended, Store, SubscribeOptions, Subscription};
use kubeloop_workqueue::{AddOptions, BoxError, Feed, Key, LOW_PRIORITY, Source, async_trait};
use tokio::sync::Mutex;

/// Enqueues the key of every change to a store, decoding nothing.
pub(crate) struct StoreSource<K, V> {
    store: Store<K, V>,
    /// Open from construction and between runs, so that a deletion then is still reconciled.
    changes: Mutex<Subscription<K, V>>,
}

impl<K: Key, V: Send + Sync + 'static> StoreSource<K, V> {
    pub(crate) fn new(store: Store<K, V>) -> Self {
        Self { changes: Mutex::new(subscribe(&store)), store }
    }

    /// Feeds the initial keys and then every change, until the subscription ends.
    async fn follow(
        &self,
        changes: &mut Subscription<K, V>,
        feed: &Feed<K>,
    ) -> Result<Infallible, Ended> {
        let priority = |initial| AddOptions::new().priority(if initial { LOW_PRIORITY } else { 0 });
        let add_initial = |batch: &Batch<K, V>| {
            // A batch does not say which adds came before sync, so all that arrive along with it count as initial.
            batch.entries().for_each(|(key, before, _)| {
                feed.add_with(key.clone(), priority(before.is_none()))
            });
        };
        while !self.store.is_synced() {
            add_initial(&changes.next_batch().await?);
        }
        if let Some(Ok(batch)) = changes.try_batch() {
            add_initial(&batch);
        }
        self.store.keys().into_iter().for_each(|key| feed.add_with(key, priority(true)));
        feed.mark_synced();
        loop {
            changes.next_batch().await?.entries().for_each(|(key, ..)| feed.add(key.clone()));
        }
    }
}

fn subscribe<K: Key, V: Send + Sync + 'static>(store: &Store<K, V>) -> Subscription<K, V> {
    store.subscribe_with(SubscribeOptions::default().replay(false))
}

#[async_trait]
impl<K: Key, V: Send + Sync + 'static> Source<K> for StoreSource<K, V> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let mut changes = self.changes.lock().await;
        loop {
            let Err(reason) = self.follow(&mut changes, &feed).await;
            match reason {
                Ended::Lagged { .. } => {
                    tracing::warn!(store = self.store.name(), %reason, "enqueueing every key; deletions may be missed");
                    *changes = subscribe(&self.store);
                }
                _ => return Err(reason.into()),
            }
        }
    }

    fn name(&self) -> String {
        format!("store source: {}", self.store.name())
    }
}
