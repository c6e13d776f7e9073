use std::task::{Context, Poll};

use foldhash::HashSet;
use kubeloop_store::{Batch, Ended, EntryChange, Store, SubscribeOptions, Subscription};

use crate::{Key, Value, registry::AnyStore, task::Arrivals};

/// A subscription that is read a round at a time, and that starts over if it falls too far behind.
pub(crate) struct Cursor<K, V> {
    subscription: Subscription<K, V>,
    options: SubscribeOptions,
    /// What is left of this round's changes.
    batch: Option<Batch<K, V>>,
    synced: bool,
    /// Changes were lost, and the batch that follows the loss has not come yet.
    lost: bool,
}

/// How a batch relates to those before it.
#[derive(PartialEq)]
pub(crate) enum Continuity {
    Unbroken,
    /// Changes were lost. If the cursor replays, this batch has everything that the store holds.
    Restarted,
}

impl<K: Key, V: Value> Cursor<K, V> {
    pub(crate) fn new(store: &Store<K, V>, options: SubscribeOptions) -> Self {
        let subscription = store.subscribe_with(options.clone());
        Self { subscription, options, batch: None, synced: false, lost: false }
    }

    pub(crate) fn store(&self) -> &Store<K, V> {
        self.subscription.store()
    }

    pub(crate) fn any_store(&self) -> Box<dyn AnyStore> {
        Box::new(self.store().clone())
    }

    /// Whether the batches taken so far reach the store's first complete state.
    pub(crate) fn is_synced(&self) -> bool {
        self.synced
    }

    /// How many changes wait for the next round.
    pub(crate) fn backlog(&self) -> usize {
        self.subscription.backlog()
    }

    /// Whether changes were lost, and the batch that makes up for them has yet to be taken.
    pub(crate) fn is_lost(&self) -> bool {
        self.lost
    }

    pub(crate) fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) -> Continuity {
        while let Poll::Ready(taken) = self.subscription.poll_batch(cx) {
            if let Some(continuity) = self.accept(taken, arrivals) {
                return continuity;
            }
        }
        Continuity::Unbroken
    }

    /// Takes from all of `cursors` at one instant, except for any that is left [lost](Self::is_lost).
    pub(crate) fn take_all(
        cursors: &mut [Self],
        cx: &mut Context<'_>,
        arrivals: &mut Arrivals,
    ) -> Vec<Continuity> {
        let taken =
            Subscription::poll_batches(cursors.iter_mut().map(|it| &mut it.subscription), cx);
        let accept = |(cursor, taken): (&mut Self, _)| {
            let Poll::Ready(taken) = taken else { return Continuity::Unbroken };
            cursor.accept(taken, arrivals).unwrap_or_else(|| {
                // So that another round follows at once, to poll the new subscription.
                arrivals.changes = true;
                Continuity::Unbroken
            })
        };
        cursors.iter_mut().zip(taken).map(accept).collect()
    }

    /// `None` if it had to subscribe again.
    fn accept(
        &mut self,
        taken: Result<Batch<K, V>, Ended>,
        arrivals: &mut Arrivals,
    ) -> Option<Continuity> {
        match taken {
            Ok(batch) => {
                self.synced = batch.is_synced();
                self.batch = Some(batch);
                arrivals.changes = true;
                if std::mem::take(&mut self.lost) {
                    return Some(Continuity::Restarted);
                }
            }
            // A store can itself end for this reason, and then there is nothing to go back to.
            Err(reason @ Ended::Lagged { .. })
                if self.store().end_reason().as_ref() != Some(&reason) =>
            {
                let store = self.store().name();
                tracing::warn!(store, %reason, "a collection is reading its source afresh");
                self.subscription = self.store().subscribe_with(self.options.clone());
                self.lost = true;
                return None;
            }
            Err(reason) => _ = arrivals.ended.get_or_insert(reason),
        }
        Some(Continuity::Unbroken)
    }

    pub(crate) fn next(&mut self) -> Option<EntryChange<K, V>> {
        let Some(mut change) = self.batch.as_mut()?.next_undecoded() else {
            self.batch = None;
            return None;
        };
        // What was derived came from the stored value, whatever a delete gives as the final one.
        if let Some(stored) = change.superseded.take() {
            change.old = Some(stored);
        }
        Some(change)
    }

    /// Drops what is left of this round's changes.
    pub(crate) fn skip(&mut self) {
        self.batch = None;
    }

    /// After a restart, those of the `known` keys whose deletion was lost.
    pub(crate) fn vanished<'a>(&self, known: impl Iterator<Item = &'a K>) -> Vec<K> {
        let present: HashSet<_> =
            self.batch.iter().flat_map(Batch::entries).map(|(key, ..)| key).collect();
        known.filter(|key| !present.contains(key)).cloned().collect()
    }
}
