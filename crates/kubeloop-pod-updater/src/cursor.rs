use std::{
    collections::BTreeMap,
    task::{Context, Poll},
};

use kube_core::Resource;
use kubeloop_core::{ObjectKey, Summary};
use kubeloop_store::{Batch, Ended, Entry, EntryChange, Store, Subscription};

use crate::children::Children;

/// A subscription, read one undecoded change at a time.
pub(crate) struct Cursor<T> {
    subscription: Subscription<ObjectKey, T>,
    batch: Option<Batch<ObjectKey, T>>,
    synced: bool,
}

impl<T> Cursor<T> {
    pub(crate) fn new(subscription: Subscription<ObjectKey, T>) -> Self {
        Self { subscription, batch: None, synced: false }
    }

    pub(crate) fn store(&self) -> &Store<ObjectKey, T> {
        self.subscription.store()
    }

    pub(crate) fn next(&mut self) -> Option<EntryChange<ObjectKey, T>> {
        let change = self.batch.as_mut()?.next_undecoded();
        if change.is_none() {
            self.batch = None;
        }
        change
    }
}

/// A [`Cursor`] of any type of object.
pub(crate) trait AnyCursor: Send {
    /// Takes what is waiting. The batch before must have been used up.
    fn poll_take(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ended>>;
    /// Whether the batches taken so far reach the store's first complete state.
    fn is_synced(&self) -> bool;
}

impl<T: Send + Sync + 'static> AnyCursor for Cursor<T> {
    fn poll_take(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Ended>> {
        self.subscription.poll_batch(cx).map_ok(|batch| {
            self.synced = batch.is_synced();
            self.batch = Some(batch);
        })
    }

    fn is_synced(&self) -> bool {
        self.synced
    }
}

/// A cursor over Namespaces or Nodes, in any form.
pub(crate) trait Parents: AnyCursor {
    /// Takes the next change, and gives the Pods to announce for it.
    fn next_announcements(&mut self, children: &Children) -> Option<Vec<ObjectKey>>;
}

impl<T: Resource + Send + Sync + 'static> Parents for Cursor<T> {
    fn next_announcements(&mut self, children: &Children) -> Option<Vec<ObjectKey>> {
        let change = self.next()?;
        // A parent without Pods is not worth decoding.
        let pods = children.of(change.key.name()).filter(|_| match (&change.old, &change.new) {
            (Some(old), Some(new)) => metadata_differs(old, new),
            (_, new) => new.is_some(),
        });
        Some(pods.into_iter().flatten().cloned().collect())
    }
}

fn metadata_differs<T: Resource + 'static>(old: &Entry<T>, new: &Entry<T>) -> bool {
    if old.ptr_eq(new) {
        return false;
    }
    if let Some((old, new)) = old.summary::<Summary>().zip(new.summary::<Summary>())
        && let Some((before, after)) = old.details().zip(new.details())
    {
        return old.labels() != new.labels() || !before.has_same_annotations(after);
    }
    let (old, new) = (old.value(), new.value());
    let (old, new) = (old.meta(), new.meta());
    // An absent map and an empty one are the same.
    let differ = |a: &Option<BTreeMap<_, _>>, b: &Option<BTreeMap<_, _>>| {
        a.iter().flatten().ne(b.iter().flatten())
    };
    differ(&old.labels, &new.labels) || differ(&old.annotations, &new.annotations)
}

/// Whether the entries are known, without decoding, to be versions of one object.
pub(crate) fn is_same_object<T: 'static>(old: &Entry<T>, new: &Entry<T>) -> bool {
    let both = old.summary::<Summary>().zip(new.summary::<Summary>());
    both.is_some_and(|(old, new)| old.uid() == new.uid())
}
