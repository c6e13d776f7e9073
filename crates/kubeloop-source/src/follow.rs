//! Follows one store after another without losing a change in between.

use std::mem;

use foldhash::HashMap;
use kubeloop_core::Summary;
use kubeloop_store::{Batch, Ended, Entry, EntryChange, Store, Subscription};
use kubeloop_workqueue::Key;

use crate::{Change, Keys, dispatch::Dispatch};

/// Adds keys for a store's own key.
pub(crate) type ByKey<S, K> = dyn Fn(&S, &mut Keys<'_, K>) + Send + Sync;

pub(crate) struct Follower<'a, S, T, K> {
    dispatch: Dispatch<'a, T, K>,
    by_key: Option<&'a ByKey<S, K>>,
    /// The view that has been announced. The store cannot stand in for it: that runs ahead, and has
    /// forgotten what was deleted after a subscription ended.
    seen: HashMap<S, Entry<T>>,
}

impl<'a, S: Key, T: Send + Sync + 'static, K: Key> Follower<'a, S, T, K> {
    pub(crate) fn new(dispatch: Dispatch<'a, T, K>, by_key: Option<&'a ByKey<S, K>>) -> Self {
        Self { dispatch, by_key, seen: HashMap::default() }
    }

    /// Counts what `store` now holds as part of the old view, because it may have been read.
    pub(crate) fn remember(&mut self, store: &Store<S, T>) {
        for (key, entry) in store.entries() {
            self.seen.entry(key).or_insert(entry);
        }
    }

    /// Announces how a new subscription to a synced store differs from the old view, and each of its
    /// objects as initial.
    pub(crate) async fn enter(&mut self, changes: &mut Subscription<S, T>) -> Result<(), Ended> {
        let mut batch = changes.next_batch().await?;
        let mut old_view = mem::take(&mut self.seen);
        let mut next = batch.next_undecoded();
        while let Some(replayed) = next.take_if(|change| change.initial) {
            if let Some((old, new)) = old_view.remove(&replayed.key).zip(replayed.new.clone()) {
                let is_same = uid(&old) == uid(&new);
                let change =
                    if is_same { Change::update(old, new) } else { Change::delete(old, true) };
                self.send(&replayed.key, change).await;
            }
            self.apply(replayed).await;
            next = batch.next_undecoded();
        }
        self.delete(old_view).await;
        if let Some(change) = next {
            self.apply(change).await;
        }
        self.drain(batch).await;
        Ok(())
    }

    /// Announces that the old view is gone, with nothing in its place.
    pub(crate) async fn clear(&mut self) {
        let old_view = mem::take(&mut self.seen);
        self.delete(old_view).await;
    }

    /// Announces every further change.
    pub(crate) async fn follow(&mut self, changes: &mut Subscription<S, T>) -> Ended {
        loop {
            match changes.next_batch().await {
                Ok(batch) => self.drain(batch).await,
                Err(reason) => return reason,
            }
            if self.seen.capacity() > 256 && self.seen.len() < self.seen.capacity() / 8 {
                self.seen.shrink_to(self.seen.len() * 2);
            }
        }
    }

    async fn drain(&mut self, mut batch: Batch<S, T>) {
        while let Some(change) = batch.next_undecoded() {
            self.apply(change).await;
        }
    }

    async fn apply(&mut self, change: EntryChange<S, T>) {
        let EntryChange { key, old, new, initial, final_state_unknown, .. } = change;
        match &new {
            Some(new) => self.seen.insert(key.clone(), new.clone()),
            None => self.seen.remove(&key),
        };
        let change = match (old, new) {
            (None, Some(new)) => Change::add(new, initial),
            (Some(old), Some(new)) => Change::update(old, new),
            (Some(old), None) => Change::delete(old, final_state_unknown),
            (None, None) => return,
        };
        self.send(&key, change).await;
    }

    async fn delete(&self, view: HashMap<S, Entry<T>>) {
        for (key, old) in view {
            self.send(&key, Change::delete(old, true)).await;
        }
    }

    async fn send(&self, key: &S, change: Change<T>) {
        let by_key = |keys: &mut Keys<'_, K>| self.by_key.iter().for_each(|add| add(key, keys));
        self.dispatch.send(change, by_key).await;
    }
}

fn uid<T: 'static>(entry: &Entry<T>) -> Option<&str> {
    entry.summary().map(Summary::uid)
}
