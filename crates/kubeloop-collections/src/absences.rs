//! Tells an output that has left the scope from one that is deleted.
//!
//! A removal carries its [`Departure`], if it has one, from an input to the outputs that go with it.
//! An output's key says nothing of a namespace, so its store remembers the keys that went that way.

use std::{
    collections::BTreeMap,
    hash::Hash,
    ops::Bound,
    sync::{
        Arc, Once, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use foldhash::HashMap;
use kubeloop_store::{Changes, Entry, Store, WeakStore, Writer};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Key, Value};

/// Past this many absent keys, a store forgets those older than [`MIN_AGE`].
const MAX_KEYS: usize = 10_000;

/// A forgotten key looks deleted. So however many leave at once, each is kept until the store's
/// readers have had ample time to handle its removal.
const MIN_AGE: Duration = Duration::from_secs(60 * 60);

/// Says which keys are [out of scope](Store::is_out_of_scope).
pub(crate) type Outside<K> = Arc<dyn Fn(&K) -> bool + Send + Sync>;

/// Something went out of scope, and may still exist.
#[derive(Clone)]
pub(crate) struct Departure(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Departure {
    /// One of which nobody can say that it has turned into a deletion.
    const OPEN_ENDED: Self = Self(None);

    /// Whether what left may still exist.
    fn lasts(&self) -> bool {
        self.0.as_ref().is_none_or(|may_exist| may_exist())
    }
}

/// Makes the departures of one store's keys. They do not keep the store alive.
pub(crate) struct Departures<K, V> {
    store: Arc<WeakStore<K, V>>,
    has_scope: bool,
}

impl<K: Key, V: Value> Departures<K, V> {
    pub(crate) fn new(store: &Store<K, V>) -> Self {
        Self { store: Arc::new(store.downgrade()), has_scope: store.has_scope() }
    }

    /// For a key that was removed as out of scope.
    pub(crate) fn of(&self, key: &K) -> Departure {
        if self.has_scope { self.until_deleted(key) } else { Departure::OPEN_ENDED }
    }

    /// One that lasts while the store has `key`, or does not watch it.
    pub(crate) fn until_deleted(&self, key: &K) -> Departure {
        let (store, key) = (self.store.clone(), key.clone());
        Departure(Some(Arc::new(move || {
            // It is back in its store before its outputs are back in theirs.
            store.upgrade().is_none_or(|it| it.is_out_of_scope(&key) || it.entry(&key).is_some())
        })))
    }
}

/// The departures that concern each key, until it is known whether its output goes.
pub(crate) struct Leaving<K>(Option<HashMap<K, Departure>>);

impl<K: Eq + Hash> Leaving<K> {
    pub(crate) fn note(&mut self, key: K, departure: Departure) {
        self.0.get_or_insert_default().insert(key, departure);
    }

    pub(crate) fn take(&mut self, key: &K) -> Option<Departure> {
        let departure = self.0.as_mut()?.remove(key);
        self.0.take_if(|rest| rest.is_empty());
        departure
    }
}

impl<K> Default for Leaving<K> {
    fn default() -> Self {
        Self(None)
    }
}

/// The keys of one store whose last removal was a departure. Clones share them.
///
/// A key counts as out of scope only while the store lacks it.
pub(crate) struct Absences<K>(Arc<Shared<K>>);

struct Shared<K> {
    /// Spares a deletion the lock, until something has left.
    is_used: AtomicBool,
    /// A departure is never asked under this lock, since it reads other stores.
    state: Mutex<State<K>>,
    store_name: OnceLock<String>,
    limit_warning: Once,
}

struct State<K> {
    /// Each with the time that it left.
    keys: BTreeMap<K, (Departure, Instant)>,
    /// Those that have been given again. The store lacks them until that is published, so they are
    /// kept, but not counted towards the limit: there are no more of them than it has keys.
    returned: BTreeMap<K, Departure>,
    /// Where the search for departures that are over goes on.
    sweep_from: Bound<K>,
}

impl<K: Key> Absences<K> {
    pub(crate) fn new() -> Self {
        let (keys, returned) = Default::default();
        let state = Mutex::new(State { keys, returned, sweep_from: Bound::Unbounded });
        let (store_name, limit_warning) = (OnceLock::new(), Once::new());
        Self(Arc::new(Shared { is_used: false.into(), state, store_name, limit_warning }))
    }

    /// Makes `writer`'s store say that these keys are out of scope.
    pub(crate) fn show_in<V: Value>(&self, writer: &Writer<K, V>, name: &str) {
        self.0.store_name.get_or_init(|| name.into());
        let this = self.clone();
        writer.await_keys(move |key| this.departure(key).is_some_and(|it| it.lasts()));
    }

    /// Adds an insertion or an update.
    pub(crate) fn insert<V>(&self, changes: &mut Changes<K, V>, key: K, entry: Entry<V>) {
        self.note_return(&key);
        changes.insert(key, entry);
    }

    pub(crate) fn note_return(&self, key: &K) {
        if self.0.is_used.load(SeqCst) {
            let mut state = self.0.state.lock();
            if let Some((key, (departure, _))) = state.keys.remove_entry(key) {
                state.returned.insert(key, departure);
            }
        }
    }

    /// Adds the removal of a key that the store has, or will have by then.
    pub(crate) fn remove<V>(
        &self,
        changes: &mut Changes<K, V>,
        key: K,
        departure: Option<Departure>,
    ) {
        let Some(departure) = departure else {
            if self.0.is_used.load(SeqCst) {
                let mut state = self.0.state.lock();
                state.keys.remove(&key);
                state.returned.remove(&key);
            }
            return changes.remove(key);
        };
        self.sweep_some();
        self.0.is_used.store(true, SeqCst);
        let mut state = self.0.state.lock();
        state.returned.remove(&key);
        state.keys.insert(key.clone(), (departure, Instant::now()));
        changes.remove_out_of_scope(key);
    }

    /// What caused the last removal of `key`, unless that was a deletion.
    pub(crate) fn departure(&self, key: &K) -> Option<Departure> {
        let state = self.0.is_used.load(SeqCst).then(|| self.0.state.lock())?;
        state.keys.get(key).map(|it| &it.0).or_else(|| state.returned.get(key)).cloned()
    }

    /// Looks at two keys for each that is added, so that neither those that were deleted while away
    /// nor those that never return can pile up.
    fn sweep_some(&self) {
        let mut state = self.0.state.lock();
        let rest = state.keys.range((state.sweep_from.as_ref(), Bound::Unbounded));
        let next = Vec::from_iter(rest.take(2).map(|(key, it)| (key.clone(), it.clone())));
        state.sweep_from =
            next.get(1).map_or(Bound::Unbounded, |(key, _)| Bound::Excluded(key.clone()));
        let is_full = state.keys.len() >= MAX_KEYS;
        drop(state);
        for (key, (departure, since)) in &next {
            if departure.lasts() {
                if !is_full || since.elapsed() < MIN_AGE {
                    continue;
                }
                self.warn_of_limit();
            }
            self.0.state.lock().keys.remove(key);
        }
    }

    fn warn_of_limit(&self) {
        self.0.limit_warning.call_once(|| {
            tracing::warn!(
                store = self.0.store_name.get(),
                "{MAX_KEYS} keys have left this store's scope, so it forgets some that left over an \
                 hour ago; those now look deleted to whoever asks for them"
            );
        });
    }
}

impl<K> Clone for Absences<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_were_deleted_while_away_do_not_pile_up() {
        let (absences, mut changes) = (Absences::new(), Changes::<u32, ()>::new());
        let over = Departure(Some(Arc::new(|| false)));
        (0..10).for_each(|key| absences.remove(&mut changes, key, Some(Departure::OPEN_ENDED)));
        (10..1000).for_each(|key| absences.remove(&mut changes, key, Some(over.clone())));
        assert!(absences.0.state.lock().keys.len() < 30);
        assert!((0..10).all(|key| absences.departure(&key).is_some()));
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_never_return_are_forgotten_but_only_when_many_and_old() {
        let (absences, mut changes) = (Absences::new(), Changes::<usize, ()>::new());
        let mut leave = |keys: std::ops::Range<usize>| {
            for key in keys.clone() {
                absences.remove(&mut changes, key, Some(Departure::OPEN_ENDED));
            }
            assert!(keys.into_iter().all(|key| absences.departure(&key).is_some()));
            absences.0.state.lock().keys.len()
        };
        leave(0..100);
        tokio::time::advance(MIN_AGE).await;
        assert_eq!(leave(100..MAX_KEYS), MAX_KEYS);

        let handover = 2 * MAX_KEYS;
        for round in 1..=5 {
            tokio::time::advance(MIN_AGE).await;
            let kept = leave(round * handover..(round + 1) * handover);
            assert!(kept <= 2 * handover, "{kept} keys after round {round}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn keys_that_have_returned_push_out_none_that_are_away() {
        let (absences, mut changes) = (Absences::new(), Changes::<usize, ()>::new());
        for key in 0..2 * MAX_KEYS {
            absences.remove(&mut changes, key, Some(Departure::OPEN_ENDED));
            if key >= 5 {
                absences.insert(&mut changes, key, ().into());
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert!((0..2 * MAX_KEYS).all(|key| absences.departure(&key).is_some()));

        (5..2 * MAX_KEYS).for_each(|key| absences.remove(&mut changes, key, None));
        let state = absences.0.state.lock();
        assert_eq!((state.keys.len(), state.returned.len()), (5, 0));
    }
}
