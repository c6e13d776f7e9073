//! Where a collection's changes go.

use std::{ops::ControlFlow, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use kubeloop_store::{Changes, Ended, Entry, Writer};

use crate::{
    Key, Value,
    graph::{AnyFeed, Feed},
    outputs::Equal,
    task::{Budget, publish},
};

pub(crate) enum Outlet<K, V> {
    /// Straight into its store.
    Direct(Writer<K, V>),
    /// To its graph, which publishes them at the end of the round.
    Staged(Arc<Feed<K, V>>),
}

impl<K: Key, V: Value> Outlet<K, V> {
    /// Takes `changes`. If it breaks off, it is called again. `equal` says which updates are no news.
    pub(crate) fn publish(
        &self,
        changes: &mut Changes<K, V>,
        equal: Equal<V>,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        match self {
            Self::Direct(writer) => publish(changes, writer, budget),
            Self::Staged(feed) => feed.stage(changes, equal, budget),
        }
    }

    /// The entry under `key` before this round.
    pub(crate) fn entry(&self, key: &K) -> Option<Entry<V>> {
        match self {
            Self::Direct(writer) => writer.entry(key),
            Self::Staged(feed) => feed.entry(key),
        }
    }

    /// Every entry before this round.
    pub(crate) fn entries(&self) -> Vec<(K, Entry<V>)> {
        match self {
            Self::Direct(writer) => writer.entries(),
            Self::Staged(feed) => feed.entries(),
        }
    }
}

/// The outlets of the one or two stores that a collection feeds.
pub(crate) trait Writers: Send + Sync + 'static {
    fn mark_synced(&self);
    fn unused(&self) -> BoxFuture<'static, ()>;
    fn end(self, reason: Ended);
    /// Empty outside a graph.
    fn feeds(&self) -> Vec<Arc<dyn AnyFeed>>;
}

impl<K: Key, V: Value> Writers for Outlet<K, V> {
    fn mark_synced(&self) {
        match self {
            Self::Direct(writer) => writer.mark_synced(),
            Self::Staged(feed) => feed.mark_synced(),
        }
    }

    fn unused(&self) -> BoxFuture<'static, ()> {
        let token = match self {
            Self::Direct(writer) => writer.unused_token(),
            Self::Staged(feed) => feed.unused(),
        };
        token.cancelled_owned().boxed()
    }

    fn end(self, reason: Ended) {
        match self {
            Self::Direct(writer) => writer.end(reason),
            Self::Staged(feed) => feed.end(reason),
        }
    }

    fn feeds(&self) -> Vec<Arc<dyn AnyFeed>> {
        match self {
            Self::Direct(_) => Vec::new(),
            Self::Staged(feed) => vec![feed.clone()],
        }
    }
}

impl<A: Writers, B: Writers> Writers for (A, B) {
    fn mark_synced(&self) {
        self.0.mark_synced();
        self.1.mark_synced();
    }

    fn unused(&self) -> BoxFuture<'static, ()> {
        let second = self.1.unused();
        self.0.unused().then(|()| second).boxed()
    }

    fn end(self, reason: Ended) {
        self.0.end(reason.clone());
        self.1.end(reason);
    }

    fn feeds(&self) -> Vec<Arc<dyn AnyFeed>> {
        [self.0.feeds(), self.1.feeds()].concat()
    }
}
