//! A private copy of a store that moves only with a graph's rounds, for fetches to read.

use std::{
    collections::VecDeque,
    mem,
    ops::ControlFlow,
    sync::Arc,
    task::{Context, Waker},
};

use kubeloop_store::{Changes, Entry, Store, Writer};
use parking_lot::Mutex;
use slab::Slab;

use super::Scope;
use crate::{
    Key, Value,
    cursor::{Continuity, Cursor, Difference, Intake, is_same_view},
    fetch::FEW,
    task::{Arrivals, Budget, publish, release_spare},
};

/// One collection's use of a mirror: the copy to read, and the changes that were made to it.
pub(crate) struct Reflection<K, V> {
    mirror: Arc<Mirror<K, V>>,
    inbox: usize,
    changes: VecDeque<Difference<K, V>>,
    /// As of the last time that it caught up.
    is_synced: bool,
    is_behind: bool,
}

/// All that fetch from one store share its mirror, and whichever is first in a round moves it.
struct Mirror<K, V> {
    source: Store<K, V>,
    copy: Store<K, V>,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    cursor: Cursor<K, V>,
    changes: Changes<K, V>,
    writer: Writer<K, V>,
    inboxes: Slab<VecDeque<Difference<K, V>>>,
    is_synced: bool,
}

impl<K: Key, V: Value> Reflection<K, V> {
    /// Opens one in the middle of a run. A run cannot give way, so it is left
    /// [behind](Self::is_behind) unless the mirror has little to catch up on.
    pub(crate) fn open(scope: &Scope, source: &Store<K, V>, intake: &Intake) -> Self {
        let mut mirrors = scope.mirrors.lock();
        mirrors.retain(|(_, mirror)| mirror.strong_count() > 0);
        let known = (mirrors.iter().filter(|(id, _)| *id == source.id()))
            .filter_map(|(_, mirror)| mirror.upgrade()?.downcast::<Mirror<K, V>>().ok())
            .find(|mirror| is_same_view(&mirror.source, source));
        let replayed = if known.is_some() { 0 } else { source.len() };
        let mirror = known.unwrap_or_else(|| {
            let mirror = Arc::new(Mirror::new(source, intake));
            mirrors.push((source.id(), Arc::<Mirror<K, V>>::downgrade(&mirror)));
            mirror
        });
        drop(mirrors);

        let inbox = mirror.state.lock().inboxes.insert(VecDeque::new());
        let mut this =
            Self { mirror, inbox, changes: VecDeque::new(), is_synced: false, is_behind: true };
        let mut arrivals = Arrivals::default();
        this.take(&mut arrivals);
        let left = this.mirror.state.lock().cursor.left();
        if arrivals.ended.is_some() {
            scope.ask_for_round();
        } else if replayed.max(left) <= FEW {
            while this.catch_up(&mut Budget::full()).is_break() {}
            // Nothing has been read that these could concern.
            this.skip();
        }
        this
    }

    pub(crate) fn source(&self) -> &Store<K, V> {
        &self.mirror.source
    }

    pub(crate) fn copy(&self) -> &Store<K, V> {
        &self.mirror.copy
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Whether the copy stops short of this round.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub(crate) fn take(&self, arrivals: &mut Arrivals) {
        let state = &mut *self.mirror.state.lock();
        let cx = &mut Context::from_waker(Waker::noop());
        if state.cursor.take(cx, arrivals) == Continuity::Restarted {
            let vanished = state.cursor.vanished(self.copy().keys().iter());
            vanished
                .into_iter()
                .for_each(|(key, departure)| state.set(key, None, departure.is_some()));
        }
    }

    /// Puts what has been taken into the copy, unless another collection has.
    pub(crate) fn catch_up(&mut self, budget: &mut Budget) -> ControlFlow<()> {
        let state = &mut *self.mirror.state.lock();
        while let Some((key, entry, departure)) = state.cursor.next() {
            state.set(key, entry, departure.is_some());
            budget.spend(Budget::LIGHT)?;
        }
        publish(&mut state.changes, &state.writer, budget)?;
        state.is_synced = state.cursor.is_synced();
        self.is_synced = state.is_synced;
        self.is_behind = state.cursor.is_behind() || state.cursor.has_ended();
        if self.changes.is_empty() {
            release_spare!(self.changes);
            mem::swap(&mut self.changes, &mut state.inboxes[self.inbox]);
        } else {
            self.changes.append(&mut state.inboxes[self.inbox]);
        }
        ControlFlow::Continue(())
    }

    pub(crate) fn next(&mut self) -> Option<Difference<K, V>> {
        self.changes.pop_front()
    }

    pub(crate) fn skip(&mut self) {
        self.changes = VecDeque::new();
    }
}

impl<K, V> Drop for Reflection<K, V> {
    fn drop(&mut self) {
        self.mirror.state.lock().inboxes.remove(self.inbox);
    }
}

impl<K: Key, V: Value> Mirror<K, V> {
    fn new(source: &Store<K, V>, intake: &Intake) -> Self {
        let (writer, copy) = Store::new(source.name());
        let mut cursor = Cursor::new(source, intake);
        cursor.join_late();
        let (changes, inboxes) = Default::default();
        let state = State { cursor, changes, writer, inboxes, is_synced: false };
        Self { source: source.clone(), copy, state: Mutex::new(state) }
    }
}

impl<K: Key, V: Value> State<K, V> {
    fn set(&mut self, key: K, new: Option<Entry<V>>, has_left: bool) {
        // Until then nothing has been read from the copy.
        if self.is_synced {
            // Also if the key changes twice in a round: this is the only entry that a run has seen.
            let old = self.writer.entry(&key);
            for (_, inbox) in &mut self.inboxes {
                inbox.push_back(Difference {
                    key: key.clone(),
                    old: old.clone(),
                    new: new.clone(),
                    has_left,
                });
            }
        }
        match new {
            Some(entry) => self.changes.insert(key, entry),
            None => self.changes.remove(key),
        }
    }
}
