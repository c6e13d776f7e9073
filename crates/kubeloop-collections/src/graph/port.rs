//! Where a cursor in a graph gets its changes from.

use std::sync::Arc;

use kubeloop_store::{Batch, Ended, Store, SubscribeOptions};

use super::{Scope, feed::Follower, tap::Tap};
use crate::{Key, Value, cursor::Change};

pub(crate) struct Port<K, V>(Kind<K, V>);

enum Kind<K, V> {
    Source(Tap<K, V>),
    Member {
        follower: Follower<K, V>,
        is_synced: bool,
        /// A view can be revoked while its store goes on, which only a subscription hears of.
        revocation: Option<Tap<K, V>>,
    },
}

impl<K: Key, V: Value> Port<K, V> {
    pub(crate) fn new(scope: &Arc<Scope>, store: &Store<K, V>, options: SubscribeOptions) -> Self {
        let tap = |options| Tap::new(scope.clone(), store, options);
        // For a store that the graph itself writes, and so never falls behind.
        let unlimited = SubscribeOptions::default().replay(false).backlog_limit(usize::MAX);
        Self(match scope.feed(store) {
            None => Kind::Source(tap(options)),
            Some(feed) => Kind::Member {
                follower: Follower::new(feed),
                is_synced: false,
                revocation: (!store.revocations().is_empty()).then(|| tap(unlimited)),
            },
        })
    }

    /// Takes this round's changes. A source's come as a batch, and a member's from
    /// [`next`](Self::next).
    pub(crate) fn take(&mut self) -> Option<Result<Batch<K, V>, Ended>> {
        match &mut self.0 {
            Kind::Source(tap) => tap.take(),
            Kind::Member { follower, is_synced, revocation } => {
                let revoked = revocation.as_mut().and_then(Tap::take).and_then(Result::err);
                let taken = revoked.map_or_else(|| follower.take(), Err);
                if taken.is_err() {
                    *revocation = None;
                    follower.close();
                }
                taken.map(|now| *is_synced = now).err().map(Err)
            }
        }
    }

    pub(crate) fn next(&mut self) -> Option<Change<K, V>> {
        match &mut self.0 {
            Kind::Source(_) => None,
            Kind::Member { follower, .. } => follower.next(),
        }
    }

    /// How many changes a member has beyond its store's contents.
    pub(crate) fn unpublished(&self) -> usize {
        match &self.0 {
            Kind::Source(_) => 0,
            Kind::Member { follower, .. } => follower.len(),
        }
    }

    pub(crate) fn is_member(&self) -> bool {
        matches!(self.0, Kind::Member { .. })
    }

    /// Whether it is a member's, and has reached that member's first complete state.
    pub(crate) fn is_synced_member(&self) -> bool {
        matches!(self.0, Kind::Member { is_synced: true, .. })
    }

    /// Whether what it has given stops short of this round.
    pub(crate) fn is_behind(&self) -> bool {
        match &self.0 {
            Kind::Source(tap) => tap.is_behind(),
            Kind::Member { follower, .. } => follower.is_behind(),
        }
    }

    /// See [`Tap::join_late`].
    pub(crate) fn join_late(&mut self) {
        if let Kind::Source(tap) = &mut self.0 {
            tap.join_late();
        }
    }

    /// Only a source can be fallen behind.
    pub(crate) fn subscribe_again(&mut self, options: SubscribeOptions) {
        if let Kind::Source(tap) = &mut self.0 {
            tap.subscribe_again(options);
        }
    }
}
