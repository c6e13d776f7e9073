//! Collections that the program fills itself. They need no task and no runtime.

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use kubeloop_store::{Changes, Store, Writer};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::{Fetch, Key, Value};

/// A collection whose values you set by hand. Clones change the same collection.
///
/// Dropping the last clone leaves a synced store as it is for good, so a table of constants needs
/// no owner. An unsynced store could then never sync, so it ends.
pub struct StaticSet<K, V>(Arc<Inner<K, V>>);

struct Inner<K, V> {
    /// Locked for the whole of an operation that reads before it writes. Taken only on drop.
    writer: Mutex<Option<Writer<K, V>>>,
    store: Store<K, V>,
}

impl<K: Key, V: Value> StaticSet<K, V> {
    /// An empty, synced collection.
    pub fn new(name: &str) -> Self {
        let set = Self::unsynced(name);
        set.mark_synced();
        set
    }

    /// An empty collection that holds back whatever reads it until
    /// [`mark_synced`](Self::mark_synced).
    pub fn unsynced(name: &str) -> Self {
        let (writer, store) = Store::new(name);
        Self(Arc::new(Inner { writer: Mutex::new(Some(writer)), store }))
    }

    /// The collection.
    pub fn store(&self) -> Store<K, V> {
        self.0.store.clone()
    }

    /// Declares the contents complete.
    pub fn mark_synced(&self) {
        self.writer().mark_synced();
    }

    /// Adds or replaces a value. Subscribers are told even if it equals the old one.
    pub fn insert(&self, key: K, value: V) {
        self.writer().insert(key, value);
    }

    /// Like [`insert`](Self::insert), unless the value equals the old one. Says whether it wrote.
    pub fn insert_if_changed(&self, key: K, value: V) -> bool
    where
        V: PartialEq,
    {
        let writer = self.writer();
        let changed = writer.entry(&key).is_none_or(|old| *old.value() != value);
        if changed {
            writer.insert(key, value);
        }
        changed
    }

    /// Removes a value, if it is there.
    pub fn remove(&self, key: K) {
        self.writer().remove(key);
    }

    /// Removes, as one batch, the values that fail `keep`, which must not change this set.
    pub fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool) {
        let writer = self.writer();
        let mut changes = Changes::new();
        for (key, entry) in writer.entries() {
            if !keep(&key, &entry.value()) {
                changes.remove(key);
            }
        }
        writer.apply(changes);
    }

    /// Replaces the contents, and emits the differences as one batch. Of several values for one key
    /// the last is kept.
    pub fn reset(&self, contents: impl IntoIterator<Item = (K, V)>)
    where
        V: PartialEq,
    {
        let mut contents: HashMap<K, V> = contents.into_iter().collect();
        let writer = self.writer();
        let mut changes = Changes::new();
        for (key, old) in writer.entries() {
            match contents.remove(&key) {
                Some(value) if *old.value() == value => {}
                Some(value) => changes.insert(key, value.into()),
                None => changes.remove(key),
            }
        }
        contents.into_iter().for_each(|(key, value)| changes.insert(key, value.into()));
        writer.apply(changes);
    }

    fn writer(&self) -> MappedMutexGuard<'_, Writer<K, V>> {
        MutexGuard::map(self.0.writer.lock(), |writer| writer.as_mut().expect("not dropped yet"))
    }
}

impl<K, V> Drop for Inner<K, V> {
    fn drop(&mut self) {
        if let Some(writer) = self.writer.get_mut().take_if(|_| self.store.is_synced()) {
            writer.leave_open();
        }
    }
}

impl<K, V> Clone for StaticSet<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for StaticSet<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StaticSet").field(&self.0.store).finish()
    }
}

/// A [`StaticSet`] of at most one value, under the key `()`.
pub struct StaticValue<V>(StaticSet<(), V>);

impl<V: Value> StaticValue<V> {
    /// A synced collection that holds `value`.
    pub fn new(name: &str, value: Option<V>) -> Self {
        let this = Self::unsynced(name);
        this.set(value);
        this
    }

    /// An empty collection that holds back whatever reads it until it is first [`set`](Self::set).
    pub fn unsynced(name: &str) -> Self {
        Self(StaticSet::unsynced(name))
    }

    /// The collection.
    pub fn store(&self) -> Store<(), V> {
        self.0.store()
    }

    /// Replaces or removes the value. Subscribers are told even if it equals the old one.
    pub fn set(&self, value: Option<V>) {
        match value {
            Some(value) => self.0.insert((), value),
            None => self.0.remove(()),
        }
        self.0.mark_synced();
    }
}

impl<V> Clone for StaticValue<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for StaticValue<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StaticValue").field(&self.0.0.store).finish()
    }
}

/// Stands for state that is not in a collection, so that functions which read it can be run again.
///
/// In the function, call [`depend`](Self::depend) and then read the state. Elsewhere, change the
/// state and then call [`fire`](Self::fire). In that order no change is missed.
#[derive(Clone, Debug)]
pub struct Trigger(StaticValue<()>);

// `#[inline]`: only a program that has a trigger compiles the collections of `()`.
impl Trigger {
    /// A trigger for state that is ready now.
    #[inline]
    pub fn new(name: &str) -> Self {
        Self(StaticValue::new(name, None))
    }

    /// A trigger that holds back its dependents until it first fires.
    #[inline]
    pub fn unsynced(name: &str) -> Self {
        Self(StaticValue::unsynced(name))
    }

    /// Has this run repeated whenever the trigger fires.
    #[inline]
    pub fn depend(&self, cx: &Fetch) {
        cx.get(&self.0.0.0.store, &());
    }

    /// Repeats every run that depends on the trigger.
    #[inline]
    pub fn fire(&self) {
        self.0.set(Some(()));
    }
}
