//! The output of a collection in a graph: first to the rest of the graph, and then to its store.

use std::{
    collections::{BTreeMap, VecDeque, btree_map},
    mem,
    ops::{Bound, ControlFlow},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kubeloop_store::{Changes, Ended, Entry, Snapshot, Writer};
use parking_lot::Mutex;
use slab::Slab;
use tokio_util::sync::CancellationToken;

use crate::{
    Key, Value,
    absences::Absences,
    cursor::{Change, Update},
    outputs::{Equal, note_difference},
    task::{Budget, release_spare},
};

/// Only the graph's task uses it, so its lock is never contended.
pub(crate) struct Feed<K, V> {
    id: u64,
    unused: CancellationToken,
    is_behind: AtomicBool,
    /// Says which of the removals that are staged or held are departures.
    absences: Absences<K>,
    state: Mutex<State<K, V>>,
}

/// The collection is the store's contents, then `held`, then `staged`.
struct State<K, V> {
    writer: Result<Writer<K, V>, Ended>,
    /// What earlier rounds could not publish. Only the last change of a key is kept. It is ordered
    /// so that a follower can read it a key at a time.
    held: BTreeMap<K, Option<Entry<V>>>,
    staged: Changes<K, V>,
    /// How many of the staged changes have been copied to the inboxes, and how many to `held`.
    passed: usize,
    folded: usize,
    /// What is left of `held` while it is turned into changes for a commit.
    releasing: btree_map::IntoIter<K, Option<Entry<V>>>,
    equal: Equal<V>,
    inboxes: Slab<VecDeque<Update<K, V>>>,
    is_synced: bool,
    is_store_synced: bool,
}

impl<K: Key, V: Value> Feed<K, V> {
    pub(super) fn new(id: u64, writer: Writer<K, V>, absences: Absences<K>) -> Self {
        let unused = writer.unused_token();
        let state = State {
            writer: Ok(writer),
            held: BTreeMap::new(),
            staged: Changes::new(),
            passed: 0,
            folded: 0,
            releasing: btree_map::IntoIter::default(),
            equal: Entry::ptr_eq,
            inboxes: Slab::new(),
            is_synced: false,
            is_store_synced: false,
        };
        Self { id, unused, is_behind: true.into(), absences, state: Mutex::new(state) }
    }

    /// Takes `changes`, and passes them on within the graph. If it breaks off, it is called again.
    pub(crate) fn stage(
        &self,
        changes: &mut Changes<K, V>,
        equal: Equal<V>,
        budget: &mut Budget,
    ) -> ControlFlow<()> {
        let state = &mut *self.state.lock();
        if !changes.is_empty() {
            state.fold(budget)?;
            (state.staged, state.equal) = (mem::take(changes), equal);
        }
        if state.inboxes.is_empty() {
            state.passed = state.staged.len();
        }
        while let Some((key, entry)) = state.staged.get(state.passed) {
            for (_, inbox) in &mut state.inboxes {
                inbox.push_back((key.clone(), entry.cloned()));
            }
            state.passed += 1;
            budget.spend(Budget::LIGHT * state.inboxes.len())?;
        }
        ControlFlow::Continue(())
    }

    pub(crate) fn mark_synced(&self) {
        self.state.lock().is_synced = true;
    }

    /// The entry under `key` before this round.
    pub(crate) fn entry(&self, key: &K) -> Option<Entry<V>> {
        let state = self.state.lock();
        state.held.get(key).cloned().unwrap_or_else(|| state.writer.as_ref().ok()?.entry(key))
    }

    /// Every entry before this round.
    pub(crate) fn entries(&self) -> Vec<(K, Entry<V>)> {
        let state = self.state.lock();
        let published = state.writer.iter().flat_map(Writer::snapshot);
        let kept = published.filter(|(key, _)| !state.held.contains_key(key));
        let held = state.held.iter().filter_map(|(key, it)| Some((key.clone(), it.clone()?)));
        kept.chain(held).collect()
    }

    pub(crate) fn unused(&self) -> CancellationToken {
        self.unused.clone()
    }

    /// What has not been published never will be.
    pub(crate) fn end(&self, reason: Ended) {
        let writer = mem::replace(&mut self.state.lock().writer, Err(reason.clone()));
        writer.into_iter().for_each(|writer| writer.end(reason.clone()));
    }
}

impl<K: Key, V: Value> State<K, V> {
    /// Moves `staged` into `held`.
    fn fold(&mut self, budget: &mut Budget) -> ControlFlow<()> {
        while let Some((key, entry)) = self.staged.get(self.folded) {
            // Nothing is kept of what came and went, since the commit may never come.
            if entry.is_some() || self.writer.as_ref().is_ok_and(|it| it.entry(key).is_some()) {
                self.held.insert(key.clone(), entry.cloned());
            } else {
                self.held.remove(key);
            }
            self.folded += 1;
            budget.spend(Budget::LIGHT)?;
        }
        if self.folded > 0 {
            (self.staged, self.passed, self.folded) = (Changes::new(), 0, 0);
        }
        ControlFlow::Continue(())
    }
}

/// A [`Feed`] with any types of key and value.
pub(crate) trait AnyFeed: Send + Sync {
    fn id(&self) -> u64;
    fn set_behind(&self, is_behind: bool);
    /// Keeps what is staged for a later commit.
    fn hold(&self, budget: &mut Budget) -> ControlFlow<()>;
    /// Does all of a commit that can be done unseen, and says whether there is anything to commit.
    fn prepare(&self, budget: &mut Budget) -> ControlFlow<(), bool>;
    fn commit(&self);
}

impl<K: Key, V: Value> AnyFeed for Feed<K, V> {
    fn id(&self) -> u64 {
        self.id
    }

    fn set_behind(&self, is_behind: bool) {
        self.is_behind.store(is_behind, Relaxed);
    }

    fn hold(&self, budget: &mut Budget) -> ControlFlow<()> {
        self.state.lock().fold(budget)
    }

    fn prepare(&self, budget: &mut Budget) -> ControlFlow<(), bool> {
        let state = &mut *self.state.lock();
        if !state.held.is_empty() || state.folded > 0 {
            state.fold(budget)?;
            state.releasing = mem::take(&mut state.held).into_iter();
        }
        let Ok(writer) = &state.writer else { return ControlFlow::Continue(false) };
        while let Some((key, new)) = state.releasing.next() {
            let (old, staged) = (writer.entry(&key), &mut state.staged);
            note_difference(staged, state.equal, &key, old.as_ref(), new.as_ref(), |changes| {
                if new.is_none() && self.absences.departure(&key).is_some() {
                    changes.remove_out_of_scope(key.clone());
                } else {
                    changes.remove(key.clone());
                }
            });
            if state.releasing.len() == 0 {
                state.releasing = btree_map::IntoIter::default();
            }
            budget.spend(Budget::LIGHT)?;
        }
        while !writer.prepare_some(&mut state.staged) {
            budget.spend(Budget::BULK)?;
        }
        ControlFlow::Continue(!state.staged.is_empty() || !state.is_store_synced)
    }

    fn commit(&self) {
        let state = &mut *self.state.lock();
        let Ok(writer) = &state.writer else { return };
        state.passed = 0;
        writer.apply(mem::take(&mut state.staged));
        if !mem::replace(&mut state.is_store_synced, true) {
            writer.mark_synced();
        }
    }
}

/// Follows a feed, from its whole contents on.
pub(super) struct Follower<K, V> {
    feed: Arc<Feed<K, V>>,
    /// It gets one when it first takes, which is on the task and so never amid a commit.
    inbox: Option<usize>,
    replay: Option<Snapshot<K, V>>,
    unpublished: Option<Unpublished<K>>,
    changes: VecDeque<Update<K, V>>,
}

/// How far a new follower has read a feed's `held`, and then its `staged`.
///
/// They are read in place. They cannot change meanwhile, because a collection deals with all that it
/// has taken before it stages anything, and before another has its turn.
struct Unpublished<K> {
    last_held: Bound<K>,
    read: usize,
    len: usize,
}

impl<K: Key> Unpublished<K> {
    fn next<V: Value>(&mut self, state: &State<K, V>) -> Option<Update<K, V>> {
        debug_assert_eq!(self.len, state.held.len() + state.staged.len());
        let (key, entry) = match self.read.checked_sub(state.held.len()) {
            Some(at) => state.staged.get(at)?,
            None => {
                let rest = (self.last_held.as_ref(), Bound::Unbounded);
                let (key, entry) = state.held.range::<K, _>(rest).next()?;
                self.last_held = Bound::Excluded(key.clone());
                (key, entry.as_ref())
            }
        };
        self.read += 1;
        Some((key.clone(), entry.cloned()))
    }
}

impl<K: Key, V: Value> Follower<K, V> {
    pub(super) fn new(feed: Arc<Feed<K, V>>) -> Self {
        Self { feed, inbox: None, replay: None, unpublished: None, changes: VecDeque::new() }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.feed.is_behind.load(Relaxed)
    }

    /// Takes what has been staged since the last call, and says whether the feed is synced.
    pub(super) fn take(&mut self) -> Result<bool, Ended> {
        let state = &mut *self.feed.state.lock();
        let writer = state.writer.as_ref().map_err(Ended::clone)?;
        match self.inbox.map(|inbox| &mut state.inboxes[inbox]) {
            Some(inbox) if self.changes.is_empty() => {
                release_spare!(self.changes);
                mem::swap(inbox, &mut self.changes);
            }
            Some(inbox) => self.changes.append(inbox),
            None => {
                self.replay = Some(writer.snapshot());
                let len = state.held.len() + state.staged.len();
                self.unpublished = Some(Unpublished { last_held: Bound::Unbounded, read: 0, len });
                self.inbox = Some(state.inboxes.insert(VecDeque::new()));
            }
        }
        Ok(state.is_synced)
    }

    /// Stops following, so that changes do not pile up for it.
    pub(super) fn close(&mut self) {
        *self = Self::new(self.feed.clone());
    }

    /// How many changes [`next`](Self::next) has to give, beyond the store's contents.
    pub(super) fn len(&self) -> usize {
        self.changes.len() + self.unpublished.as_ref().map_or(0, |it| it.len - it.read)
    }

    pub(super) fn next(&mut self) -> Option<Change<K, V>> {
        let (key, entry) = self.next_update()?;
        let departure = if entry.is_none() { self.feed.absences.departure(&key) } else { None };
        Some((key, entry, departure))
    }

    fn next_update(&mut self) -> Option<Update<K, V>> {
        if let Some(replay) = &mut self.replay {
            match replay.next() {
                Some((key, entry)) => return Some((key, Some(entry))),
                None => self.replay = None,
            }
        }
        if let Some(unpublished) = &mut self.unpublished {
            match unpublished.next(&self.feed.state.lock()) {
                Some(change) => return Some(change),
                None => self.unpublished = None,
            }
        }
        self.changes.pop_front()
    }
}

impl<K, V> Drop for Follower<K, V> {
    fn drop(&mut self) {
        if let Some(inbox) = self.inbox {
            self.feed.state.lock().inboxes.remove(inbox);
        }
    }
}

#[cfg(test)]
mod tests {
    use kubeloop_store::Store;

    use super::*;

    #[test]
    fn a_new_follower_copies_what_is_unpublished_only_as_it_is_read() {
        let (writer, store) = Store::new("store");
        let (feed, key) = (Arc::new(Feed::new(store.id(), writer, Absences::new())), Arc::new(()));
        // The second part has the first moved to `held`.
        for part in [0..10, 10..20] {
            let mut changes = Changes::new();
            part.for_each(|n| changes.insert((n, key.clone()), Entry::from(n)));
            while feed.stage(&mut changes, Entry::ptr_eq, &mut Budget::full()).is_break() {}
        }
        let (mut follower, copies) = (Follower::new(feed), Arc::strong_count(&key));
        follower.take().unwrap();
        assert_eq!((follower.len(), Arc::strong_count(&key)), (20, copies));
        let read = std::iter::from_fn(|| follower.next()).map(|((n, _), ..)| n);
        assert_eq!(Vec::from_iter(read), Vec::from_iter(0..20));
    }
}
