use std::{
    borrow::Borrow,
    collections::BTreeMap,
    fmt,
    hash::Hash,
    sync::{Arc, Weak, atomic::Ordering::Acquire},
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::{MappedRwLockReadGuard, RwLockReadGuard};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Access, Ended, Entry, Index, Key, Snapshot, SubscribeOptions, Subscription, Writer,
    index::{AnyTable, Table},
    shared::{Data, Phase, Shared},
};

/// A handle for reading a store. Cheap to clone; every clone keeps the producer alive.
///
/// Reads never wait for the store to sync, and a store that has ended keeps its last state.
pub struct Store<K, V>(pub(crate) Arc<View<K, V>>);

pub(crate) struct View<K, V> {
    pub(crate) shared: Arc<Shared<K, V>>,
    /// Tells the writer when the last view is gone.
    in_use: Arc<DropGuard>,
    pub(crate) revocations: Vec<CancellationToken>,
    metadata: BTreeMap<String, String>,
    backlog_bytes: Option<usize>,
}

impl<K: Key, V: Send + Sync + 'static> Store<K, V> {
    /// An empty, unsynced store and its writer. The name is for logs and dumps.
    pub fn new(name: &str) -> (Writer<K, V>, Self) {
        let shared = Arc::new(Shared::new(name));
        let unused = CancellationToken::new();
        let in_use = Arc::new(unused.clone().drop_guard());
        let (revocations, metadata, backlog_bytes) = Default::default();
        let view = View { shared: shared.clone(), in_use, revocations, metadata, backlog_bytes };
        (Writer { shared, unused, ends_on_drop: true }, Self(Arc::new(view)))
    }

    /// Whether the lack of a value under `key` says nothing, because the store does not watch there:
    /// as for a namespace that has left an informer's set, or has yet to be listed, and for what a
    /// collection had derived from that namespace.
    pub fn is_out_of_scope(&self, key: &K) -> bool {
        let Shared { is_outside, is_coming, .. } = &*self.0.shared;
        is_outside.get().is_some_and(|is_outside| is_outside(key))
            || is_coming.get().is_some_and(|is_coming| self.entry(key).is_none() && is_coming(key))
    }

    /// The test that [`Writer::limit_scope`] was given.
    // Hidden: for stores that are made from this one, under the same keys.
    #[doc(hidden)]
    pub fn scope(&self) -> Option<Arc<crate::shared::KeyTest<K>>> {
        self.0.shared.is_outside.get().cloned()
    }

    /// Whether any key can be [out of scope](Self::is_out_of_scope).
    // Hidden: so that the layers above spend nothing on a store that has no scope.
    #[doc(hidden)]
    pub fn has_scope(&self) -> bool {
        self.0.shared.is_outside.get().is_some() || self.0.shared.is_coming.get().is_some()
    }

    /// The value under `key`.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        self.entry(key).map(|entry| entry.read(Access::Point))
    }

    /// The entry under `key`, not decoded.
    pub fn entry<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.0.shared.data.read().rows.get(key).map(|(_, row)| row.entry.clone())
    }

    /// Every key, in no particular order.
    pub fn keys(&self) -> Vec<K> {
        self.0.shared.data.read().rows.collect(|row| row.key.clone())
    }

    /// Every value, in no particular order. This decodes them all; [`entries`](Self::entries) lets
    /// you go one at a time.
    pub fn values(&self) -> Vec<Arc<V>> {
        let entries = self.0.shared.data.read().rows.collect(|row| row.entry.clone());
        entries.into_iter().map(|entry| entry.read(Access::Scan)).collect()
    }

    /// An atomic snapshot of every key and entry, in no particular order and not decoded.
    pub fn entries(&self) -> Vec<(K, Entry<V>)> {
        self.0.shared.entries()
    }

    /// The keys and values that `index` files under `term`, in no particular order.
    pub fn lookup<I, Q>(&self, index: &Index<V, I>, term: &Q) -> Vec<(K, Arc<V>)>
    where
        I: Key + Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        let found = self.lookup_entries(index, term);
        found.into_iter().map(|(key, entry)| (key, entry.read(Access::Scan))).collect()
    }

    /// Like [`lookup`](Self::lookup), without decoding the values.
    pub fn lookup_entries<I, Q>(&self, index: &Index<V, I>, term: &Q) -> Vec<(K, Entry<V>)>
    where
        I: Key + Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        self.with_table(index, |table, data| {
            let rows =
                table.filing.slots(term).map(|slot| data.rows.at(slot).expect("it is filed"));
            rows.map(|row| (row.key.clone(), row.entry.clone())).collect()
        })
    }

    /// How many values `index` files under `term`. The cost does not depend on the answer.
    pub fn count<I, Q>(&self, index: &Index<V, I>, term: &Q) -> usize
    where
        I: Key + Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        self.with_table(index, |table, _| table.filing.slots(term).len())
    }

    fn with_table<I: Key, R>(
        &self,
        index: &Index<V, I>,
        read: impl FnOnce(&Table<V, I>, &Data<K, V>) -> R,
    ) -> R {
        loop {
            let data = self.0.shared.data.read();
            if let Some(table) = Table::find(&data.tables, index).filter(|it| it.is_built()) {
                return read(table, &data);
            }
            drop(data);
            self.build_at_once(index);
        }
    }

    /// Subscribes. The current contents arrive first, as initial adds.
    pub fn subscribe(&self) -> Subscription<K, V> {
        self.subscribe_with(SubscribeOptions::default())
    }

    /// Subscribes without a replay, or with another backlog limit.
    pub fn subscribe_with(&self, options: SubscribeOptions) -> Subscription<K, V> {
        Subscription::open(self.clone(), options.or_backlog_bytes(self.0.backlog_bytes))
    }
}

// Hidden: for the layers above, which go through a store in steps.
#[doc(hidden)]
impl<K: Key, V: Send + Sync + 'static> Store<K, V> {
    /// Every entry.
    pub fn snapshot(&self) -> Snapshot<K, V> {
        self.0.shared.snapshot()
    }

    /// The entries that `index` files under any of `terms`, each once.
    pub fn snapshot_under<I: Key>(&self, index: &Index<V, I>, terms: &[I]) -> Snapshot<K, V> {
        self.with_table(index, |table, data| {
            let mut slots = Vec::from_iter(terms.iter().flat_map(|term| table.filing.slots(term)));
            if terms.len() > 1 {
                slots.sort_unstable();
                slots.dedup();
            }
            Snapshot::of(&data.rows, slots)
        })
    }

    /// Whether `index` files `entry` under `term`. Its function runs only if `entry` is no longer
    /// what is stored under `key`.
    pub fn is_filed<I: Key>(
        &self,
        index: &Index<V, I>,
        term: &I,
        key: &K,
        entry: &Entry<V>,
    ) -> bool {
        let filed = self.with_table(index, |table, data| {
            let (slot, _) = data.rows.get(key).filter(|(_, row)| row.entry.ptr_eq(entry))?;
            Some(table.filing.terms(slot).contains(term))
        });
        filed.unwrap_or_else(|| index.terms(entry).contains(term))
    }
}

// Hidden: for a collection's fetches, which read a store that is ahead of their subscription.
#[doc(hidden)]
impl<K, V> Store<K, V> {
    /// How many writes there have been. Each is counted before it can be read.
    pub fn writes(&self) -> u64 {
        self.0.shared.writes.load(Acquire)
    }

    /// How many of those removed something as out of scope.
    pub fn departures(&self) -> u64 {
        self.0.shared.departures.load(Acquire)
    }
}

// Hidden: for graphs of collections, which read many stores as of one instant.
#[doc(hidden)]
impl<K, V> Store<K, V> {
    /// Holds off writes until the guard is dropped, and gives a number that any write, or sync, changes.
    /// Meanwhile this thread must not read or subscribe to the store. Pause several in order of ID.
    pub fn pause(&self) -> (Paused<'_>, u32) {
        let data = self.0.shared.data.read();
        let version = data.rows.version() << 1 | u32::from(self.is_synced());
        (Paused { _data: RwLockReadGuard::map(data, |_| &()) }, version)
    }

    /// The tokens given to [`until`](Self::until).
    pub fn revocations(&self) -> &[CancellationToken] {
        &self.0.revocations
    }
}

/// Keeps a store from being written.
#[derive(Debug)]
pub struct Paused<'a> {
    _data: MappedRwLockReadGuard<'a, ()>,
}

impl<K, V> Store<K, V> {
    /// The ID of the store that it copies, if it does.
    // Hidden: for a manager's snapshot, which shows what feeds what.
    #[doc(hidden)]
    pub fn origin(&self) -> Option<u64> {
        *self.0.shared.origin.lock()
    }

    /// The name given at construction.
    pub fn name(&self) -> &str {
        &self.0.shared.name
    }

    /// A number that no other store in this process has. Views of one store share it.
    pub fn id(&self) -> u64 {
        self.0.shared.id
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.0.shared.data.read().rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many subscriptions are open.
    pub fn subscriptions(&self) -> usize {
        self.0.shared.mailboxes.lock().len()
    }

    /// How many changes are waiting for the subscriber that is furthest behind.
    pub fn backlog(&self) -> usize {
        self.0.shared.mailboxes.lock().iter().map(|mailbox| mailbox.backlog()).max().unwrap_or(0)
    }

    /// Whether a subscriber has changes waiting, or is still working on a batch.
    // Hidden: for the test kit, which must know when an operator is idle.
    #[doc(hidden)]
    pub fn is_delivering(&self) -> bool {
        self.0.shared.mailboxes.lock().iter().any(|mailbox| mailbox.is_delivering())
    }

    /// Whether the store has held a complete state. This never reverts.
    pub fn is_synced(&self) -> bool {
        self.0.shared.phase.borrow().synced
    }

    /// Waits until [`is_synced`](Self::is_synced).
    ///
    /// # Errors
    /// If the store ends, or this view is revoked, first.
    pub async fn synced(&self) -> Result<(), Ended> {
        if self.is_synced() {
            return Ok(());
        }
        let mut phase = self.0.shared.phase.subscribe();
        let synced = async { phase.wait_for(|phase| phase.synced).await.is_ok() };
        tokio::select! {
            true = synced => Ok(()),
            reason = self.ended() => if self.is_synced() { Ok(()) } else { Err(reason) },
        }
    }

    /// Why this handle no longer follows changes, if it does not.
    pub fn end_reason(&self) -> Option<Ended> {
        if self.is_revoked() {
            return Some(Ended::Revoked);
        }
        self.0.shared.phase.borrow().ended.clone()
    }

    /// Waits until the store ends or this view is revoked.
    pub async fn ended(&self) -> Ended {
        let mut revocations: FuturesUnordered<_> =
            self.0.revocations.iter().map(CancellationToken::cancelled).collect();
        tokio::select! {
            biased;
            Some(()) = revocations.next() => Ended::Revoked,
            reason = wait_for_end(self.0.shared.phase.subscribe()) => reason,
        }
    }

    /// A view of the same store whose subscriptions end with [`Ended::Revoked`] when `revoked` is
    /// cancelled. Other handles are not affected, and the view can still be read.
    #[must_use]
    pub fn until(&self, revoked: CancellationToken) -> Self {
        self.view(|view| view.revocations.push(revoked))
    }

    /// A view of the same store that carries a note of your own, such as the cluster that it is from.
    /// Whatever is made from the view keeps its notes: clones, views, weak handles and subscriptions.
    /// Other handles are not affected, so a shared store can be given notes too.
    #[must_use]
    pub fn with_note(&self, key: &str, value: &str) -> Self {
        self.view(|view| _ = view.metadata.insert(key.into(), value.into()))
    }

    /// The notes given with [`with_note`](Self::with_note).
    pub fn notes(&self) -> &BTreeMap<String, String> {
        &self.0.metadata
    }

    /// A view of the same store whose subscriptions have these
    /// [`backlog_bytes`](SubscribeOptions::backlog_bytes), unless they set their own. Give it to
    /// something that subscribes for you, such as a Pod updater or `Controller::for_store`.
    #[must_use]
    pub fn with_backlog_bytes(&self, bytes: usize) -> Self {
        self.view(|view| view.backlog_bytes = Some(bytes))
    }

    fn view(&self, edit: impl FnOnce(&mut View<K, V>)) -> Self {
        let mut view = View {
            shared: self.0.shared.clone(),
            in_use: self.0.in_use.clone(),
            revocations: self.0.revocations.clone(),
            metadata: self.0.metadata.clone(),
            backlog_bytes: self.0.backlog_bytes,
        };
        edit(&mut view);
        Self(Arc::new(view))
    }

    /// A handle that keeps neither the producer nor the contents alive.
    pub fn downgrade(&self) -> WeakStore<K, V> {
        let View { shared, in_use, revocations, metadata, backlog_bytes } = &*self.0;
        WeakStore {
            shared: Arc::downgrade(shared),
            in_use: Arc::downgrade(in_use),
            revocations: revocations.clone(),
            metadata: metadata.clone(),
            backlog_bytes: *backlog_bytes,
            phase: shared.phase.subscribe(),
        }
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.revocations.iter().any(CancellationToken::is_cancelled)
    }
}

async fn wait_for_end(mut phase: watch::Receiver<Phase>) -> Ended {
    let phase = phase.wait_for(|phase| phase.ended.is_some()).await;
    phase.ok().and_then(|phase| phase.ended.clone()).unwrap_or(Ended::Stopped)
}

impl<K, V> Clone for Store<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Store<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Store");
        debug.field("name", &self.name()).field("len", &self.len());
        debug.field("synced", &self.is_synced()).finish()
    }
}

/// A [`Store`] handle that keeps nothing alive.
pub struct WeakStore<K, V> {
    shared: Weak<Shared<K, V>>,
    in_use: Weak<DropGuard>,
    revocations: Vec<CancellationToken>,
    metadata: BTreeMap<String, String>,
    backlog_bytes: Option<usize>,
    phase: watch::Receiver<Phase>,
}

impl<K, V> WeakStore<K, V> {
    /// A full handle, unless the last one has been dropped.
    pub fn upgrade(&self) -> Option<Store<K, V>> {
        let (shared, in_use) = (self.shared.upgrade()?, self.in_use.upgrade()?);
        let (revocations, metadata) = (self.revocations.clone(), self.metadata.clone());
        let backlog_bytes = self.backlog_bytes;
        Some(Store(Arc::new(View { shared, in_use, revocations, metadata, backlog_bytes })))
    }

    /// Whether the producer has ended the store, or nothing is left of it.
    pub fn has_ended(&self) -> bool {
        self.shared.strong_count() == 0 || self.phase.borrow().ended.is_some()
    }

    /// Waits until the producer has ended the store. Use it to await the stop that dropping the
    /// last handle begins.
    pub async fn ended(&self) -> Ended {
        wait_for_end(self.phase.clone()).await
    }
}

impl<K, V> Clone for WeakStore<K, V> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            in_use: self.in_use.clone(),
            revocations: self.revocations.clone(),
            metadata: self.metadata.clone(),
            backlog_bytes: self.backlog_bytes,
            phase: self.phase.clone(),
        }
    }
}

impl<K, V> fmt::Debug for WeakStore<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakStore").finish_non_exhaustive()
    }
}
