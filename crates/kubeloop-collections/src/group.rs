use std::{fmt, mem, ops::ControlFlow, sync::Arc, task::Context};

use foldhash::HashSet;
use kubeloop_store::{Changes, Entry, Index, Writer};
use serde::{Serialize, Serializer};

use crate::{
    Key, Value,
    feed::{Continuity, Feed},
    registry::{Details, Inspect, Sources, key_text},
    task::{Arrivals, Budget, Node},
};

/// The values that an index files under one term, in key order. It is never empty.
///
/// It holds the source's own entries, so packed values stay packed.
pub struct Group<K, V>(Vec<(K, Entry<V>)>);

#[expect(clippy::len_without_is_empty, reason = "a group is never empty")]
impl<K: Key, V: Value> Group<K, V> {
    /// How many members there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The members' keys.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    /// The members, decoded one at a time.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, Arc<V>)> {
        self.0.iter().map(|(key, entry)| (key, entry.value()))
    }

    fn is(&self, members: &[(K, Entry<V>)]) -> bool {
        self.0.len() == members.len()
            && self.0.iter().zip(members).all(|(a, b)| a.0 == b.0 && a.1.ptr_eq(&b.1))
    }
}

impl<K: Key, V: Value> fmt::Debug for Group<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.keys()).finish()
    }
}

/// As the list of its keys.
impl<K: Key, V: Value> Serialize for Group<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.keys().map(key_text))
    }
}

/// Keeps a store of the groups of an index.
pub(crate) struct Grouping<K, V, I> {
    feed: Feed<K, V>,
    index: Index<V, I>,
    /// Changes were lost, so any published group may be wrong.
    restarted: bool,
    dirty: HashSet<I>,
    /// Before sync, `dirty` is rid of its unused terms when it outgrows this.
    prune_at: usize,
    /// What is left of `dirty` while the groups are being read.
    reading: Vec<I>,
    changes: Changes<I, Group<K, V>>,
}

impl<K, V, I> Grouping<K, V, I> {
    pub(crate) fn new(feed: Feed<K, V>, index: Index<V, I>) -> Self {
        let (dirty, reading, changes) = Default::default();
        Self { feed, index, restarted: false, dirty, prune_at: 0, reading, changes }
    }
}

impl<K: Key, V: Value, I: Key> Node for Grouping<K, V, I> {
    type Writers = Writer<I, Group<K, V>>;

    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals) {
        self.restarted = self.feed.take(cx, arrivals) == Continuity::Restarted;
    }

    fn work(&mut self, budget: &mut Budget, writer: &Self::Writers) -> ControlFlow<()> {
        if mem::take(&mut self.restarted) {
            self.dirty.extend(writer.entries().into_iter().map(|(term, _)| term));
        }
        while let Some(change) = self.feed.next() {
            let sides = change.old.iter().chain(&change.new);
            self.dirty.extend(sides.flat_map(|entry| self.index.terms(entry)));
            budget.spend(Budget::HEAVY)?;
        }
        if !self.feed.is_synced() {
            // No group is out yet, so an empty one needs no removal. Sync may never come.
            if self.dirty.len() > self.prune_at {
                self.dirty.retain(|term| self.feed.store().count(&self.index, term) > 0);
                self.prune_at = 2 * self.dirty.len();
            }
            return ControlFlow::Continue(());
        }
        self.reading.extend(mem::take(&mut self.dirty));
        // The source may be ahead of the feed. If so, its later changes bring these terms back.
        while let Some(term) = self.reading.pop() {
            let mut members = self.feed.store().lookup_entries(&self.index, &term);
            members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let cost = Budget::LIGHT * (1 + members.len());
            if members.is_empty() {
                self.changes.remove(term);
            } else if !writer.entry(&term).is_some_and(|group| group.value().is(&members)) {
                self.changes.insert(term, Group(members).into());
            }
            budget.spend(cost)?;
        }
        self.reading = Vec::new();
        writer.apply(mem::take(&mut self.changes));
        writer.mark_synced();
        ControlFlow::Continue(())
    }
}

impl<K: Key, V: Value, I: Key> Inspect for Grouping<K, V, I> {
    fn sources(&mut self) -> Sources {
        Sources { inputs: vec![self.feed.any_store()], fetched: Vec::new() }
    }

    fn details(&mut self, _: bool) -> Details {
        Details::default()
    }
}
