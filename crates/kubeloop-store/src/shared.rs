//! What a writer and its readers share.

use std::{
    mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{
    Ended, Entry, Key, Snapshot, commit::Audience, discard, index::AnyTable, mailbox::Mailbox,
    rows::Rows,
};

/// Lock order: `data`, then `mailboxes`, then a mailbox or `phase`.
pub(crate) struct Shared<K, V> {
    pub(crate) id: u64,
    pub(crate) name: Box<str>,
    /// A write takes the upgradable lock first and runs any remaining index functions under that,
    /// so that readers wait only for the change itself.
    pub(crate) data: RwLock<Data<K, V>>,
    /// A change is delivered before `data` is unlocked, and a mailbox is added while `data` is
    /// read-locked. That is what makes a snapshot and its stream atomic.
    pub(crate) mailboxes: Mutex<Vec<Arc<Mailbox<K, V>>>>,
    /// Changes only while `data` is write-locked.
    pub(crate) phase: watch::Sender<Phase>,
    /// The ID of the store that this is a copy of at the moment.
    pub(crate) origin: Mutex<Option<u64>>,
    /// Set if it holds only part of what there is, and that part can change.
    pub(crate) is_outside: OnceLock<Arc<KeyTest<K>>>,
    /// Set if it is a copy of such a store, and so lacks for a moment what that has gained.
    pub(crate) is_coming: OnceLock<Box<KeyTest<K>>>,
    /// How many writes there have been, and how many of them removed something as out of scope.
    /// They change only while `data` is write-locked.
    pub(crate) writes: AtomicU64,
    pub(crate) departures: AtomicU64,
    /// Made where the types are known to be `Send`, which `Drop` cannot ask for.
    discard: fn(Data<K, V>, usize),
}

pub(crate) type KeyTest<K> = dyn Fn(&K) -> bool + Send + Sync;

pub(crate) struct Data<K, V> {
    pub(crate) rows: Rows<K, V>,
    pub(crate) tables: Vec<Box<dyn AnyTable<V>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Phase {
    pub(crate) synced: bool,
    pub(crate) ended: Option<Ended>,
}

/// A number that nothing else in this process has.
pub(crate) fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

impl<K, V> Shared<K, V> {
    /// It gains nobody, and does not sync, while `data` is write-locked.
    pub(crate) fn audience(&self) -> Audience {
        let is_synced = self.phase.borrow().synced;
        Audience { is_empty: self.mailboxes.lock().is_empty(), is_synced }
    }

    /// `data` must be write-locked.
    pub(crate) fn count_write(&self, has_departure: bool) {
        self.writes.store(self.writes.load(Ordering::Relaxed) + 1, Ordering::Release);
        if has_departure {
            self.departures.fetch_add(1, Ordering::Release);
        }
    }

    pub(crate) fn end(&self, reason: Ended) {
        let _data = self.data.write();
        let first = self.phase.send_if_modified(|phase| {
            let first = phase.ended.is_none();
            phase.ended.get_or_insert_with(|| reason.clone());
            first
        });
        if first {
            self.mailboxes.lock().drain(..).for_each(|mailbox| mailbox.end(reason.clone()));
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Shared<K, V> {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            id: next_id(),
            is_outside: OnceLock::new(),
            is_coming: OnceLock::new(),
            writes: AtomicU64::new(0),
            departures: AtomicU64::new(0),
            name: name.into(),
            data: RwLock::new(Data { rows: Rows::default(), tables: Vec::new() }),
            mailboxes: Mutex::default(),
            phase: watch::Sender::default(),
            origin: Mutex::default(),
            discard,
        }
    }

    pub(crate) fn entries(&self) -> Vec<(K, Entry<V>)> {
        self.data.read().rows.collect(|row| (row.key.clone(), row.entry.clone()))
    }

    pub(crate) fn snapshot(&self) -> Snapshot<K, V> {
        Snapshot::all(&self.data.read().rows)
    }
}

impl<K, V> Drop for Shared<K, V> {
    fn drop(&mut self) {
        let Data { rows, tables } = self.data.get_mut();
        let len = rows.len();
        (self.discard)(Data { rows: mem::take(rows), tables: mem::take(tables) }, len);
    }
}
