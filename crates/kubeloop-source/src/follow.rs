//! Follows one store after another without losing a change in between.

mod view;

use std::{hash::BuildHasher, mem};

use foldhash::quality::FixedState;
use futures::future::OptionFuture;
use kubeloop_core::Summary;
use kubeloop_store::{Batch, Ended, Entry, EntryChange, Index, Store, Subscription};
use kubeloop_workqueue::{Gap, Gaps, Key};
use view::View;

use crate::{Change, Keys, dispatch::Dispatch};

/// How many objects are announced again before fresh changes get their turn.
const REPLAY_STEP: usize = 16;

/// Adds keys for a store's own key.
pub(crate) type ByKey<S, K> = dyn Fn(&S, &mut Keys<'_, K>) + Send + Sync;

pub(crate) struct Follower<'a, S, T, K> {
    dispatch: Dispatch<'a, T, K>,
    by_key: Option<&'a ByKey<S, K>>,
    /// The view that has been announced. The store cannot stand in for it: that runs ahead, and has
    /// forgotten what was deleted after a subscription ended.
    seen: View<S, Entry<T>>,
    /// `None` if the source does not replay.
    gaps: Option<Gaps>,
    /// The keys that are still to be announced again after a gap.
    replay: Vec<S>,
}

impl<'a, S: Key, T: Send + Sync + 'static, K: Key> Follower<'a, S, T, K> {
    pub(crate) fn new(dispatch: Dispatch<'a, T, K>, by_key: Option<&'a ByKey<S, K>>) -> Self {
        Self { dispatch, by_key, seen: View::default(), gaps: None, replay: Vec::new() }
    }

    /// Counts what `store` now holds as part of the old view, because it may have been read.
    pub(crate) async fn remember(&mut self, store: &Store<S, T>) {
        for (key, entry) in store.snapshot() {
            self.dispatch.pace.light_step().await;
            if self.seen.get(&key).is_none() {
                self.seen.insert(key, entry);
            }
        }
    }

    /// Announces how a new subscription to a synced store differs from the old view, and each of its
    /// objects as initial. The time before counts as a gap, which the other sources hear of.
    pub(crate) async fn enter(&mut self, changes: &mut Subscription<S, T>) -> Result<(), Ended> {
        // One that has a forbidden namespace has not synced, and may have nothing to say.
        let mut batch = match changes.store().is_synced() {
            true => Some(changes.next_batch().await?),
            false => changes.try_batch().transpose()?,
        };
        (self.gaps, self.replay) = (self.dispatch.start_view(), Vec::new());
        self.dispatch.start_batch();
        let mut old_view = mem::take(&mut self.seen);
        // At once, since a table that grows moves all its keys in one step.
        self.seen.reserve(changes.store().len());
        let mut next = batch.as_mut().and_then(Batch::next_undecoded);
        while let Some(replayed) = next.take_if(|change| change.initial) {
            if let Some((old, new)) = old_view.remove(&replayed.key).zip(replayed.new.clone()) {
                let is_same = uid(&old) == uid(&new);
                let change = if is_same {
                    Change::between_views(old, new)
                } else {
                    Change::delete(old, true)
                };
                self.send(&replayed.key, change).await;
            }
            self.apply(replayed).await;
            next = batch.as_mut().and_then(Batch::next_undecoded);
        }
        self.delete(old_view, Some(changes.store())).await;
        if let Some(change) = next {
            self.apply(change).await;
        }
        if let Some(batch) = batch {
            self.drain(batch).await;
        }
        Ok(())
    }

    /// Announces that the old view is gone, with nothing in its place.
    pub(crate) async fn clear(&mut self) {
        (self.gaps, self.replay) = (self.dispatch.start_view(), Vec::new());
        self.dispatch.start_batch();
        let old_view = mem::take(&mut self.seen);
        self.delete(old_view, None).await;
    }

    /// Announces every further change, and after a gap the objects that it concerns.
    pub(crate) async fn follow(&mut self, changes: &mut Subscription<S, T>) -> Ended {
        loop {
            // A gap waits for the replay before it, so that a run of gaps cannot starve any key.
            let batch = if self.replay.is_empty() {
                tokio::select! {
                    batch = self.dispatch.pace.wait(changes.next_batch()) => Some(batch),
                    Some(gap) = OptionFuture::from(self.gaps.as_mut().map(Gaps::next)) => {
                        self.plan_replay(&gap, changes.store()).await;
                        None
                    }
                }
            } else {
                self.replay_some(changes.store()).await;
                changes.try_batch()
            };
            match batch {
                Some(Ok(batch)) => self.drain(batch).await,
                Some(Err(reason)) => return reason,
                None => {}
            }
            self.seen.shrink();
        }
    }

    async fn plan_replay(&mut self, gap: &Gap, store: &Store<S, T>) {
        let namespaces = gap.parts().filter(|_| self.dispatch.keeps_namespace());
        let terms = namespaces.map(|all| Vec::from_iter(all.map(Some).chain([None]).map(hash)));
        let Some(terms) = terms else {
            for key in self.seen.keys() {
                self.dispatch.pace.light_step().await;
                self.replay.push(key.clone());
            }
            return;
        };
        // What the store has that `seen` lacks, or the reverse, is about to be announced anyway.
        let index = Index::of_entries("gap namespace", |_, entry| [hash(namespace(entry))]);
        store.build_index(&index).await;
        for (key, entry) in store.snapshot_under(&index, &terms) {
            self.dispatch.pace.light_step().await;
            self.replay.extend(gap.concerns(namespace(&entry)).then_some(key));
        }
    }

    async fn replay_some(&mut self, store: &Store<S, T>) {
        self.dispatch.start_batch();
        for key in self.replay.split_off(self.replay.len().saturating_sub(REPLAY_STEP)) {
            // A leave is a gap, which may be heard of before its removals.
            if let Some(entry) = self.seen.get(&key).filter(|_| !store.is_out_of_scope(&key)) {
                let by_key = |keys: &mut Keys<'_, K>| {
                    keys.is_replay = true;
                    self.by_key.iter().for_each(|add| add(&key, keys));
                };
                self.dispatch.send(&key, Change::add(entry.clone(), true), by_key).await;
            }
        }
        if self.replay.is_empty() {
            self.replay = Vec::new();
        }
    }

    async fn drain(&mut self, mut batch: Batch<S, T>) {
        self.dispatch.start_batch();
        while let Some(change) = batch.next_undecoded() {
            self.apply(change).await;
        }
    }

    async fn apply(&mut self, change: EntryChange<S, T>) {
        let EntryChange { key, old, new, initial, final_state_unknown, out_of_scope, .. } = change;
        match &new {
            Some(new) => self.seen.insert(key.clone(), new.clone()),
            None => _ = self.seen.remove(&key),
        }
        let change = match (old, new) {
            (None, Some(new)) => Change::add(new, initial),
            (Some(old), Some(new)) => Change::update(old, new),
            (Some(old), None) if out_of_scope => Change::out_of_scope(old),
            (Some(old), None) => Change::delete(old, final_state_unknown),
            (None, None) => return,
        };
        self.send(&key, change).await;
    }

    async fn delete(&mut self, view: View<S, Entry<T>>, now: Option<&Store<S, T>>) {
        for (key, old) in view.into_pairs() {
            let has_left = now.is_some_and(|store| store.is_out_of_scope(&key));
            let change =
                if has_left { Change::out_of_scope(old) } else { Change::delete(old, true) };
            self.send(&key, change).await;
        }
    }

    async fn send(&mut self, key: &S, change: Change<T>) {
        let by_key = |keys: &mut Keys<'_, K>| self.by_key.iter().for_each(|add| add(key, keys));
        self.dispatch.send(key, change, by_key).await;
    }
}

fn namespace<T: 'static>(entry: &Entry<T>) -> Option<&str> {
    entry.summary::<Summary>()?.key().namespace()
}

fn hash(namespace: Option<&str>) -> u64 {
    FixedState::default().hash_one(namespace)
}

pub(crate) fn uid<T: 'static>(entry: &Entry<T>) -> Option<&str> {
    entry.summary().map(Summary::uid)
}
