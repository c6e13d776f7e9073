use std::{borrow::Borrow, fmt, hash::Hash, sync::Arc};

use parking_lot::RwLockUpgradableReadGuard;
use tokio_util::sync::CancellationToken;

use crate::{
    Ended, Entry, Key, Pace, Snapshot, commit::Prepared, discard, notice::Removal, pace::MANY,
    shared::Shared,
};

/// So few changes are not worth preparing.
const UNPREPARED: usize = 16;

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
    pub fn apply(&self, mut changes: Changes<K, V>) {
        if changes.is_empty() {
            return;
        }
        let data = self.shared.data.upgradable_read();
        if self.shared.phase.borrow().ended.is_some() {
            return;
        }
        changes.finish_preparing(&data.tables);

        let mut data = RwLockUpgradableReadGuard::upgrade(data);
        let leftovers = changes.commit(&mut data, self.shared.audience());
        self.shared.count_write(leftovers.delivery().has_departure);
        let mut backlogs = Vec::new();
        if leftovers.delivery().len > 0 {
            let (delivery, stored) = (leftovers.delivery(), &data.rows);
            self.shared.mailboxes.lock().retain(|it| it.deliver(delivery, stored, &mut backlogs));
        }
        let len = leftovers.len(data.rows.len());
        drop(data);
        discard(leftovers, len);
    }

    /// The entry under `key`.
    pub fn entry<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.shared.data.read().rows.get(key).map(|(_, row)| row.entry.clone())
    }

    /// Every key and entry, in no particular order.
    pub fn entries(&self) -> Vec<(K, Entry<V>)> {
        self.shared.entries()
    }
}

// Hidden: for informers and collections, whose writes can be as big as a store.
#[doc(hidden)]
impl<K: Key, V: Send + Sync + 'static> Writer<K, V> {
    /// Does in steps most of the work of applying `changes` to this store, which does not change yet.
    /// Another write before they are applied wastes all but that of the index functions.
    pub async fn prepare(&self, changes: &mut Changes<K, V>, pace: &mut Pace) {
        while !self.prepare_some(changes) {
            pace.long_step().await;
        }
    }

    /// Takes one short step of [`prepare`](Self::prepare), and says whether it was the last.
    pub fn prepare_some(&self, changes: &mut Changes<K, V>) -> bool {
        changes.len() <= UNPREPARED
            || ((changes.len() < MANY || changes.draft_some(&self.shared))
                && changes.index_some(&self.shared)
                && changes.refile_some(&self.shared))
    }

    /// Decides [`Store::is_out_of_scope`](crate::Store::is_out_of_scope). The test must hold for a key
    /// before that is removed as out of scope. Only the first call counts.
    pub fn limit_scope(&self, is_outside: impl Fn(&K) -> bool + Send + Sync + 'static) {
        self.shared.is_outside.get_or_init(|| Arc::new(is_outside));
    }

    /// Also counts a key as out of scope while this store lacks it and `is_coming` holds: a copy has
    /// yet to get a namespace that has just been listed, or a collection has dropped what left. Only
    /// the first call counts.
    pub fn await_keys(&self, is_coming: impl Fn(&K) -> bool + Send + Sync + 'static) {
        self.shared.is_coming.get_or_init(|| Box::new(is_coming));
    }

    /// Every entry.
    pub fn snapshot(&self) -> Snapshot<K, V> {
        self.shared.snapshot()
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

    /// Says which store, by ID, this one now copies.
    // Hidden: as for `Store::origin`.
    #[doc(hidden)]
    pub fn set_origin(&self, origin: Option<u64>) {
        *self.shared.origin.lock() = origin;
    }

    /// Gives up the writer without ending the store, whose contents are now right for good.
    pub fn leave_open(mut self) {
        self.ends_on_drop = false;
    }

    /// Waits until every handle and subscription has been dropped: the producer's cue to stop.
    pub async fn unused(&self) {
        self.unused.cancelled().await;
    }

    /// A token that is cancelled when [`unused`](Self::unused) would return.
    // Hidden: a graph of collections waits for many writers while it uses them.
    #[doc(hidden)]
    pub fn unused_token(&self) -> CancellationToken {
        self.unused.child_token()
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
pub struct Changes<K, V> {
    pub(crate) ops: Vec<(K, Op<V>)>,
    pub(crate) prepared: Prepared<K, V>,
}

pub(crate) enum Op<V> {
    // Unless `initial` says otherwise, an add is initial until the store has synced.
    Insert { entry: Entry<V>, quiet: bool, initial: Option<bool> },
    Remove { last: Option<Entry<V>>, why: Removal },
    Touch,
}

impl<V> Clone for Op<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Insert { entry, quiet, initial } => {
                Self::Insert { entry: entry.clone(), quiet: *quiet, initial: *initial }
            }
            Self::Remove { last, why } => Self::Remove { last: last.clone(), why: *why },
            Self::Touch => Self::Touch,
        }
    }
}

impl<K, V> Changes<K, V> {
    /// No changes yet.
    pub fn new() -> Self {
        Self { ops: Vec::new(), prepared: Prepared::new() }
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, entry: Entry<V>) {
        self.ops.push((key, Op::Insert { entry, quiet: false, initial: None }));
    }

    /// Like [`insert`](Self::insert), but a replacement is not announced. An add still is.
    pub fn insert_quietly(&mut self, key: K, entry: Entry<V>) {
        self.ops.push((key, Op::Insert { entry, quiet: true, initial: None }));
    }

    /// Like [`insert`](Self::insert), but an add is flagged as initial even after the store has synced.
    // Hidden: for the first list of a part that joins a store late.
    #[doc(hidden)]
    pub fn insert_initial(&mut self, key: K, entry: Entry<V>) {
        self.ops.push((key, Op::Insert { entry, quiet: false, initial: Some(true) }));
    }

    /// Like [`insert`](Self::insert), but an add is not flagged as initial even before the store has synced.
    // Hidden: for a part that has been listed, in a store that waits for another.
    #[doc(hidden)]
    pub fn insert_live(&mut self, key: K, entry: Entry<V>) {
        self.ops.push((key, Op::Insert { entry, quiet: false, initial: Some(false) }));
    }

    /// Removes an entry, and announces the value that was stored.
    pub fn remove(&mut self, key: K) {
        self.ops.push((key, Op::Remove { last: None, why: Removal::Deleted }));
    }

    /// Removes an entry, and announces `last` as its final value.
    pub fn remove_as(&mut self, key: K, last: Entry<V>) {
        self.ops.push((key, Op::Remove { last: Some(last), why: Removal::Deleted }));
    }

    /// Removes an entry, and announces that its final state is unknown.
    pub fn remove_missed(&mut self, key: K) {
        self.ops.push((key, Op::Remove { last: None, why: Removal::Missed }));
    }

    /// Removes an entry, and announces that it is no longer watched, and may still exist.
    pub fn remove_out_of_scope(&mut self, key: K) {
        self.ops.push((key, Op::Remove { last: None, why: Removal::OutOfScope }));
    }

    /// Announces an update from the stored value to itself, as a resync does.
    pub fn touch(&mut self, key: K) {
        self.ops.push((key, Op::Touch));
    }

    /// The key of the change at position `at`, and its entry if it is an insert.
    // Hidden: a graph of collections passes changes on before it applies them.
    #[doc(hidden)]
    pub fn get(&self, at: usize) -> Option<(&K, Option<&Entry<V>>)> {
        self.ops.get(at).map(|(key, op)| match op {
            Op::Insert { entry, .. } => (key, Some(entry)),
            Op::Remove { .. } | Op::Touch => (key, None),
        })
    }

    /// How many changes there are.
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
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
