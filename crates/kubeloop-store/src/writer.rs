use std::{borrow::Borrow, fmt, hash::Hash, sync::Arc};

use parking_lot::RwLockUpgradableReadGuard;
use tokio_util::sync::CancellationToken;

use crate::{
    Ended, Entry, Key,
    index::Indexed,
    notice::Delta,
    shared::{Data, Shared, release_spare},
};

/// The producer's end of a [`Store`](crate::Store). Dropping it ends the store with
/// [`Ended::Stopped`].
///
/// Writing never waits for a subscriber.
pub struct Writer<K, V> {
    pub(crate) shared: Arc<Shared<K, V>>,
    pub(crate) unused: CancellationToken,
    pub(crate) ends_on_drop: bool,
}

impl<K: Key, V: Send + Sync + 'static> Writer<K, V> {
    /// Adds or replaces one value. Subscribers are told even if it equals the old one.
    pub fn insert(&self, key: K, value: V) {
        let mut changes = Changes::new();
        changes.insert(key, Entry::from(value));
        self.apply(changes);
    }

    /// Removes one value, if it is there.
    pub fn remove(&self, key: K) {
        let mut changes = Changes::new();
        changes.remove(key);
        self.apply(changes);
    }

    /// Makes all the changes, in order, as one step: no reader sees only some of them.
    /// Does nothing once the store has ended.
    pub fn apply(&self, changes: Changes<K, V>) {
        if changes.is_empty() {
            return;
        }
        let data = self.shared.data.upgradable_read();
        let phase = self.shared.phase.borrow().clone();
        if phase.ended.is_some() {
            return;
        }
        let mut prepared = Vec::new();
        for (_, op) in &changes.0 {
            if let Op::Insert { entry, .. } = op {
                let indexed = Indexed::new(entry);
                prepared.extend(data.tables.iter().map(|table| table.prepare(&indexed)));
            }
        }
        let mut prepared = prepared.into_iter();

        // What the store lets go of ends up in these, to be dropped with the lock released.
        let mut deltas = Vec::with_capacity(changes.len());
        let mut displaced = Vec::new();
        let mut discarded = Vec::new();
        let abandoned: Vec<_>;

        let mut data = RwLockUpgradableReadGuard::upgrade(data);
        let Data { entries, tables } = &mut *data;
        if entries.is_empty() {
            entries.reserve(changes.len());
        }
        for (key, op) in changes.0 {
            let delta = match op {
                Op::Insert { entry: new, quiet } => {
                    for (table, terms) in tables.iter_mut().zip(&mut prepared) {
                        table.file(&key, terms);
                    }
                    match entries.insert(key.clone(), new.clone()) {
                        None => Delta::Add { new, initial: !phase.synced },
                        Some(old) if !quiet => Delta::Update { old, new },
                        Some(old) => {
                            displaced.push(old);
                            continue;
                        }
                    }
                }
                Op::Remove { last, missed } => {
                    let Some(stored) = entries.remove(&key) else {
                        displaced.extend(last);
                        continue;
                    };
                    tables.iter_mut().for_each(|table| table.unfile(&key));
                    Delta::Delete { old: last.unwrap_or_else(|| stored.clone()), stored, missed }
                }
                Op::Touch => match entries.get(&key) {
                    Some(entry) => Delta::Update { old: entry.clone(), new: entry.clone() },
                    None => continue,
                },
            };
            deltas.push((key, delta));
        }
        release_spare(entries);
        abandoned = tables.extract_if(.., |table| table.is_abandoned()).collect();
        if !deltas.is_empty() {
            self.shared.mailboxes.lock().retain(|mailbox| mailbox.deliver(&deltas, &mut discarded));
        }
        drop(data);
        drop(abandoned);
    }

    /// The entry under `key`.
    pub fn entry<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.shared.data.read().entries.get(key).cloned()
    }

    /// Every key and entry, in no particular order.
    pub fn entries(&self) -> Vec<(K, Entry<V>)> {
        self.shared.entries()
    }
}

impl<K, V> Writer<K, V> {
    /// Declares that the store now holds its first complete state. Adds before this are flagged as
    /// initial. It cannot be undone, and repeating it does nothing.
    pub fn mark_synced(&self) {
        let _data = self.shared.data.write();
        let first = self.shared.phase.send_if_modified(|phase| {
            phase.ended.is_none() && !std::mem::replace(&mut phase.synced, true)
        });
        if first {
            self.shared.mailboxes.lock().iter().for_each(|mailbox| mailbox.mark_synced());
        }
    }

    /// Ends the store. Subscribers get what is waiting for them, and then `reason`.
    pub fn end(self, reason: Ended) {
        self.shared.end(reason);
    }

    /// Gives up the writer without ending the store, whose contents are now right for good.
    pub fn leave_open(mut self) {
        self.ends_on_drop = false;
    }

    /// Waits until every handle and subscription has been dropped: the producer's cue to stop.
    pub async fn unused(&self) {
        self.unused.cancelled().await;
    }
}

impl<K, V> Drop for Writer<K, V> {
    fn drop(&mut self) {
        if self.ends_on_drop {
            self.shared.end(Ended::Stopped);
        }
    }
}

impl<K, V> fmt::Debug for Writer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Writer").field(&self.shared.name).finish()
    }
}

/// Changes that [`Writer::apply`] makes as one step. Removing or touching an absent key does nothing.
#[must_use = "changes do nothing until they are applied"]
pub struct Changes<K, V>(Vec<(K, Op<V>)>);

enum Op<V> {
    Insert { entry: Entry<V>, quiet: bool },
    Remove { last: Option<Entry<V>>, missed: bool },
    Touch,
}

impl<K, V> Changes<K, V> {
    /// No changes yet.
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, entry: Entry<V>) {
        self.0.push((key, Op::Insert { entry, quiet: false }));
    }

    /// Like [`insert`](Self::insert), but a replacement is not announced. An add still is.
    pub fn insert_quietly(&mut self, key: K, entry: Entry<V>) {
        self.0.push((key, Op::Insert { entry, quiet: true }));
    }

    /// Removes an entry, and announces the value that was stored.
    pub fn remove(&mut self, key: K) {
        self.0.push((key, Op::Remove { last: None, missed: false }));
    }

    /// Removes an entry, and announces `last` as its final value.
    pub fn remove_as(&mut self, key: K, last: Entry<V>) {
        self.0.push((key, Op::Remove { last: Some(last), missed: false }));
    }

    /// Removes an entry, and announces that its final state is unknown.
    pub fn remove_missed(&mut self, key: K) {
        self.0.push((key, Op::Remove { last: None, missed: true }));
    }

    /// Announces an update from the stored value to itself, as a resync does.
    pub fn touch(&mut self, key: K) {
        self.0.push((key, Op::Touch));
    }

    /// How many changes there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K, V> Default for Changes<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> fmt::Debug for Changes<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("len", &self.len()).finish()
    }
}
