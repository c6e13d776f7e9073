//! A private copy of a store that moves only with a graph's rounds, for fetches to read.

use std::{
    ops::ControlFlow,
    sync::Arc,
    task::{Context, Waker},
};

use kubeloop_store::{Changes, Store, Writer};
use parking_lot::Mutex;

use super::{Scope, port::lockstep};
use crate::{
    Key, Value,
    cursor::{Continuity, Cursor, Intake, is_same_view},
    fetch::FEW,
    task::{Arrivals, Budget, publish},
};

/// All that fetch from one store share its mirror, and whichever is first in a round moves it.
pub(crate) struct Mirror<K, V> {
    source: Store<K, V>,
    copy: Store<K, V>,
    state: Mutex<State<K, V>>,
}

struct State<K, V> {
    cursor: Cursor<K, V>,
    changes: Changes<K, V>,
    writer: Writer<K, V>,
    is_synced: bool,
    /// The cursor has taken, and that may not all be in the copy yet.
    is_filling: bool,
}

impl<K: Key, V: Value> Mirror<K, V> {
    /// The mirror of `source`, in the middle of a run. A run cannot give way, so the mirror is left
    /// [behind](Self::is_behind) unless it has little to catch up on.
    pub(crate) fn open(scope: &Scope, source: &Store<K, V>, intake: &Intake) -> Arc<Self> {
        let mut mirrors = scope.mirrors.lock();
        mirrors.retain(|(_, mirror)| mirror.strong_count() > 0);
        let known = (mirrors.iter().filter(|(id, _)| *id == source.id()))
            .filter_map(|(_, mirror)| mirror.upgrade()?.downcast::<Self>().ok())
            .find(|mirror| is_same_view(&mirror.source, source));
        let replayed = if known.is_some() { 0 } else { source.len() };
        let mirror = known.unwrap_or_else(|| {
            let mirror = Arc::new(Self::new(source, intake));
            mirrors.push((source.id(), Arc::<Self>::downgrade(&mirror)));
            mirror
        });
        drop(mirrors);

        let mut arrivals = Arrivals::default();
        mirror.take(&mut arrivals);
        if arrivals.ended.is_some() {
            scope.ask_for_round();
        }
        let mut state = mirror.state.lock();
        if replayed.max(state.cursor.left()) <= FEW {
            while state.catch_up(&mut Budget::full()).is_break() {}
        }
        drop(state);
        mirror
    }

    fn new(source: &Store<K, V>, intake: &Intake) -> Self {
        let (writer, copy) = Store::new(source.name());
        let mut cursor = Cursor::new(source, intake);
        cursor.join_late();
        let changes = Changes::new();
        let state = State { cursor, changes, writer, is_synced: false, is_filling: false };
        Self { source: source.clone(), copy, state: Mutex::new(state) }
    }

    pub(crate) fn source(&self) -> &Store<K, V> {
        &self.source
    }

    /// A cursor over the copy's changes from now on.
    pub(crate) fn cursor(&self) -> Cursor<K, V> {
        Cursor::new(&self.copy, &Intake { options: lockstep(), graph: None })
    }

    pub(crate) fn take(&self, arrivals: &mut Arrivals) {
        let state = &mut *self.state.lock();
        state.is_filling = true;
        let cx = &mut Context::from_waker(Waker::noop());
        if state.cursor.take(cx, arrivals) == Continuity::Restarted {
            let vanished = state.cursor.vanished(self.copy.keys().iter());
            vanished.into_iter().for_each(|key| state.changes.remove(key));
        }
    }

    /// Puts what has been taken into the copy.
    pub(crate) fn catch_up(&self, budget: &mut Budget) -> ControlFlow<()> {
        self.state.lock().catch_up(budget)
    }

    /// Whether the copy stops short of this round.
    pub(crate) fn is_behind(&self) -> bool {
        let state = self.state.lock();
        state.is_filling || state.cursor.is_behind() || state.cursor.has_ended()
    }
}

impl<K: Key, V: Value> State<K, V> {
    fn catch_up(&mut self, budget: &mut Budget) -> ControlFlow<()> {
        while let Some((key, entry)) = self.cursor.next() {
            match entry {
                Some(entry) => self.changes.insert(key, entry),
                None => self.changes.remove(key),
            }
            budget.spend(Budget::LIGHT)?;
        }
        publish(&mut self.changes, &self.writer, budget)?;
        if !self.is_synced && self.cursor.is_synced() {
            self.is_synced = true;
            self.writer.mark_synced();
        }
        self.is_filling = false;
        ControlFlow::Continue(())
    }
}
