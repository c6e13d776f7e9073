use std::{fmt, sync::Arc};

use kubeloop_handler::Event;

use crate::{
    Access, Entry,
    backlog::{Backlog, Sides},
};

/// One item of a [`Subscription`](crate::Subscription).
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice<K, V> {
    /// The value under this key changed.
    Change(K, Event<V>),
    /// Everything up to the store's first complete state has been delivered. Comes at most once.
    Synced,
    /// Nothing more will come.
    Ended(Ended),
}

/// Why a store or a subscription will report no more changes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ended {
    /// The producer stopped. The store keeps its last state.
    #[error("the store's producer has stopped")]
    Stopped,
    /// Whoever handed out this view took it back, as a cache does when a route changes.
    /// Ask for the store again.
    #[error("this view of the store was revoked")]
    Revoked,
    /// The subscriber fell too far behind, and its backlog was discarded. Subscribe again.
    #[error("the subscriber fell more than {limit} changes behind")]
    #[non_exhaustive]
    Lagged {
        /// The backlog limit that it passed. If that was the one in bytes, how many changes fitted.
        limit: usize,
    },
    /// The subscriber's handler panicked.
    #[error("the subscriber's handler panicked")]
    Panicked,
    /// Collections of a graph read each other. The text names them in turn, as in `a -> b -> a`.
    #[error("collections read each other in a cycle: {0}")]
    Cycle(Arc<str>),
}

/// A change as it waits in a backlog, not yet decoded.
pub(crate) enum Delta<V> {
    Add { new: Entry<V>, initial: bool },
    Update { old: Entry<V>, new: Entry<V> },
    Delete { old: Entry<V>, stored: Entry<V>, why: Removal },
}

/// Why an entry was removed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    Deleted,
    Missed,
    OutOfScope,
}

impl<V: 'static> Delta<V> {
    pub(crate) fn decode(self) -> Event<V> {
        let read = |entry: Entry<V>| entry.read(Access::Scan);
        match self {
            Self::Add { new, initial: false } => Event::add(read(new)),
            Self::Add { new, initial: true } => Event::initial_add(read(new)),
            Self::Update { old, new } => Event::update(read(old), read(new)),
            Self::Delete { old, why: Removal::Deleted, .. } => Event::delete(read(old)),
            Self::Delete { old, why: Removal::Missed, .. } => Event::missed_delete(read(old)),
            Self::Delete { old, why: Removal::OutOfScope, .. } => Event::out_of_scope(read(old)),
        }
    }
}

impl<V> Delta<V> {
    pub(crate) fn sides<'a, K>(&'a self, key: &'a K) -> Sides<'a, K, V> {
        match self {
            Self::Add { new, .. } => (key, None, Some(new)),
            Self::Update { old, new } => (key, Some(old), Some(new)),
            Self::Delete { old, .. } => (key, Some(old), None),
        }
    }

    /// Whether it is an initial add or a resync.
    pub(crate) fn is_routine(&self) -> bool {
        match self {
            Self::Add { initial, .. } => *initial,
            Self::Update { old, new } => old.ptr_eq(new),
            Self::Delete { .. } => false,
        }
    }
}

impl<V> Clone for Delta<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Add { new, initial } => Self::Add { new: new.clone(), initial: *initial },
            Self::Update { old, new } => Self::Update { old: old.clone(), new: new.clone() },
            Self::Delete { old, stored, why } => {
                Self::Delete { old: old.clone(), stored: stored.clone(), why: *why }
            }
        }
    }
}

/// Every change that was waiting for a subscriber, in order. Each is decoded as it is iterated.
///
/// What one [`Writer::apply`](crate::Writer::apply) did is never split between batches, unless a
/// [`batch_limit`](crate::SubscribeOptions::batch_limit) is set.
pub struct Batch<K, V> {
    pub(crate) changes: Backlog<K, V>,
    pub(crate) synced: bool,
}

impl<K, V> Batch<K, V> {
    /// Whether the subscriber is synced once it has handled this batch. The batch that first says
    /// so may be empty.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// The remaining changes without decoding them: each key, with its entry before and after.
    pub fn entries(&self) -> impl Iterator<Item = (&K, Option<&Entry<V>>, Option<&Entry<V>>)> {
        self.changes.iter()
    }

    /// Takes the next change's key, and whether that is only an initial add or a resync.
    // Hidden for the reason that `SubscribeOptions::keys_only` is.
    #[doc(hidden)]
    pub fn next_key(&mut self) -> Option<(K, bool)> {
        self.changes.pop_key()
    }

    /// Takes the next change without decoding it.
    pub fn next_undecoded(&mut self) -> Option<EntryChange<K, V>> {
        let (key, delta) = self.changes.pop(&mut Vec::new())?;
        let initial = matches!(delta, Delta::Add { initial: true, .. });
        let out_of_scope = matches!(delta, Delta::Delete { why: Removal::OutOfScope, .. });
        let (old, new, superseded, final_state_unknown) = match delta {
            Delta::Add { new, .. } => (None, Some(new), None, false),
            Delta::Update { old, new } => (Some(old), Some(new), None, false),
            Delta::Delete { old, stored, why } => {
                let superseded = (!stored.ptr_eq(&old)).then_some(stored);
                (Some(old), None, superseded, why != Removal::Deleted)
            }
        };
        Some(EntryChange { key, old, new, superseded, initial, final_state_unknown, out_of_scope })
    }
}

/// One change of a [`Batch`], not decoded.
#[derive(Debug)]
#[non_exhaustive]
pub struct EntryChange<K, V> {
    /// The key that changed.
    pub key: K,
    /// The entry before; `None` for an add.
    pub old: Option<Entry<V>>,
    /// The entry after; `None` for a delete.
    pub new: Option<Entry<V>>,
    /// If this is a delete whose `old` is a final value that was never stored (see
    /// [`Changes::remove_as`](crate::Changes::remove_as)), the entry that readers saw until then.
    pub superseded: Option<Entry<V>>,
    /// Whether this adds part of the state found at the start.
    pub initial: bool,
    /// Whether this is a delete that was noticed only afterwards.
    pub final_state_unknown: bool,
    /// Whether this removes a value that is no longer watched, and may still exist.
    pub out_of_scope: bool,
}

impl<K, V: 'static> Iterator for Batch<K, V> {
    type Item = (K, Event<V>);

    fn next(&mut self) -> Option<Self::Item> {
        self.changes.pop(&mut Vec::new()).map(|(key, delta)| (key, delta.decode()))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.changes.len(), Some(self.changes.len()))
    }
}

impl<K, V: 'static> ExactSizeIterator for Batch<K, V> {}

impl<K, V> fmt::Debug for Batch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Batch");
        debug.field("len", &self.changes.len()).field("synced", &self.synced).finish()
    }
}
