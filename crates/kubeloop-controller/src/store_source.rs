use std::convert::Infallible;

use foldhash::HashSet;
use kubeloop_store::{Batch, Ended, Pace, Store, SubscribeOptions, Subscription};
use kubeloop_workqueue::{
    AddOptions, BoxError, Feed, Key, LOW_PRIORITY, Source, Trigger, async_trait,
};
use tokio::sync::{Mutex, watch};

use crate::store_runs::StoreRuns;

/// Enqueues the key of every change to a store, decoding nothing.
pub(crate) struct StoreSource<K, V> {
    store: Store<K, V>,
    /// Open from construction and between runs, so that a deletion then is still reconciled.
    cursor: Mutex<Cursor<K, V>>,
    replays: Replays,
}

/// Asks a [`StoreSource`] to enqueue every key, in steps. One that has yet to sync does so anyway.
pub(crate) type Replays = watch::Sender<Option<Trigger>>;

/// A run can be dropped at any `await`, so all that it has yet to deal with is kept here.
struct Cursor<K, V> {
    changes: Subscription<K, V>,
    /// What is left of the changes last taken.
    batch: Option<Batch<K, V>>,
    /// The keys whose deletion has yet to be enqueued, in case the backlog that holds it is discarded.
    present: HashSet<K>,
    /// The keys at the time of subscribing, on their way into `present`.
    found: Vec<K>,
    /// A backlog was discarded, so `present` may have keys that are gone.
    has_lagged: bool,
    runs: Option<StoreRuns<K>>,
    pace: Pace,
}

impl<K: Key, V: Send + Sync + 'static> StoreSource<K, V> {
    pub(crate) fn new(store: Store<K, V>, replays: Replays, runs: Option<StoreRuns<K>>) -> Self {
        Self { cursor: Mutex::new(Cursor::open(&store, runs)), store, replays }
    }

    /// Feeds the initial keys and then every change, until the subscription ends.
    async fn follow(&self, cursor: &mut Cursor<K, V>, feed: &Feed<K>) -> Result<Infallible, Ended> {
        cursor.note_found().await;
        cursor.enqueue_batch(feed).await;
        while !self.store.is_synced() {
            cursor.take_batch().await?;
            cursor.enqueue_batch(feed).await;
        }
        match cursor.changes.try_batch() {
            Some(Ok(batch)) => cursor.batch = Some(batch),
            Some(Err(lagged @ Ended::Lagged { .. })) => return Err(lagged),
            // A store that ended after it synced still has its contents reconciled.
            Some(Err(_)) | None => {}
        }
        cursor.enqueue_batch(feed).await;
        cursor.enqueue_lost_deletions(feed).await;
        let initial = AddOptions::new().priority(LOW_PRIORITY);
        let replayed = initial.clone().unless_retrying();
        feed.report_gap(None);
        let (mut gaps, mut replays) = (feed.gaps(), self.replays.subscribe());
        cursor.enqueue_all(feed, &initial).await;
        feed.mark_synced();
        loop {
            let mut taken = Ok(());
            tokio::select! {
                outcome = cursor.take_batch() => taken = outcome,
                Ok(()) = replays.changed() => replays.mark_changed(),
                _ = gaps.next() => cursor.enqueue_all(feed, &replayed).await,
            }
            // Also if the store has just ended.
            let asked = Some(replays.borrow_and_update())
                .filter(|it| it.has_changed())
                .and_then(|it| it.clone());
            if let Some(trigger) = asked {
                cursor.enqueue_all(feed, &initial.clone().trigger(trigger)).await;
            }
            taken?;
            cursor.enqueue_batch(feed).await;
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Cursor<K, V> {
    fn open(store: &Store<K, V>, runs: Option<StoreRuns<K>>) -> Self {
        // In this order, a key that changes in between is in the subscription.
        let changes =
            store.subscribe_with(SubscribeOptions::recovering().keys_only().replay(false));
        let (batch, present, has_lagged, pace) = Default::default();
        Self { changes, batch, present, found: store.keys(), has_lagged, runs, pace }
    }

    fn reopen(&mut self) {
        let present = std::mem::take(&mut self.present);
        *self = Self {
            present,
            has_lagged: true,
            ..Self::open(self.changes.store(), self.runs.clone())
        };
    }

    async fn note_found(&mut self) {
        self.present.reserve(self.found.len().saturating_sub(self.present.len()));
        while let Some(key) = self.found.pop() {
            self.present.insert(key);
            self.pace.light_step().await;
        }
        self.found = Vec::new();
    }

    async fn take_batch(&mut self) -> Result<(), Ended> {
        self.batch = Some(self.pace.wait(self.changes.next_batch()).await?);
        Ok(())
    }

    async fn enqueue_batch(&mut self, feed: &Feed<K>) {
        let store = self.changes.store();
        // At once, since a table that grows moves all its keys in one step.
        self.present.reserve(store.len().saturating_sub(self.present.len()));
        while let Some((key, is_routine)) = self.batch.as_mut().and_then(Batch::next_key) {
            if store.entry(&key).is_none() {
                self.present.remove(&key);
                self.runs.iter().for_each(|runs| runs.cancel_if_left(store, &key));
            } else if !self.present.contains(&key) {
                self.present.insert(key.clone());
            }
            let priority = if is_routine { LOW_PRIORITY } else { 0 };
            feed.add_with(key, AddOptions::new().priority(priority));
            self.pace.light_step().await;
        }
        self.batch = None;
        if self.present.capacity() > 256 && self.present.len() < self.present.capacity() / 8 {
            self.present.shrink_to(self.present.len() * 2);
        }
    }

    async fn enqueue_lost_deletions(&mut self, feed: &Feed<K>) {
        if !self.has_lagged {
            return;
        }
        let mut gone = Vec::new();
        for key in &self.present {
            gone.extend(self.changes.store().entry(key).is_none().then(|| key.clone()));
            self.pace.light_step().await;
        }
        for key in gone {
            self.present.remove(&key);
            self.runs.iter().for_each(|runs| runs.cancel_if_left(self.changes.store(), &key));
            feed.add(key);
            self.pace.light_step().await;
        }
        self.has_lagged = false;
    }

    async fn enqueue_all(&mut self, feed: &Feed<K>, options: &AddOptions) {
        for key in &self.present {
            feed.add_with(key.clone(), options.clone());
            self.pace.light_step().await;
        }
    }
}

#[async_trait]
impl<K: Key, V: Send + Sync + 'static> Source<K> for StoreSource<K, V> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        feed.follows(self.store.id());
        let mut cursor = self.cursor.lock().await;
        loop {
            let Err(reason) = self.follow(&mut cursor, &feed).await;
            if !matches!(reason, Ended::Lagged { .. }) {
                return Err(reason.into());
            }
            tracing::warn!(store = self.store.name(), %reason, "enqueueing every key");
            cursor.reopen();
        }
    }

    fn name(&self) -> String {
        format!("store source: {}", self.store.name())
    }
}
