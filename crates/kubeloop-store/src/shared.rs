//! What a writer and its readers share.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{Ended, Entry, Key, index::AnyTable, mailbox::Mailbox};

/// Lock order: `data`, then `mailboxes`, then a mailbox or `phase`.
pub(crate) struct Shared<K, V> {
    pub(crate) id: u64,
    pub(crate) name: Box<str>,
    /// Whoever changes it takes the upgradable lock first and runs index functions under that,
    /// so that readers wait only for the change itself.
    pub(crate) data: RwLock<Data<K, V>>,
    /// A change is delivered before `data` is unlocked, and a mailbox is added while `data` is
    /// read-locked. That is what makes a snapshot and its stream atomic.
    pub(crate) mailboxes: Mutex<Vec<Arc<Mailbox<K, V>>>>,
    /// Changes only while `data` is write-locked.
    pub(crate) phase: watch::Sender<Phase>,
}

pub(crate) struct Data<K, V> {
    pub(crate) entries: HashMap<K, Entry<V>>,
    pub(crate) tables: Vec<Box<dyn AnyTable<K, V>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Phase {
    pub(crate) synced: bool,
    pub(crate) ended: Option<Ended>,
}

impl<K, V> Shared<K, V> {
    pub(crate) fn new(name: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            data: RwLock::new(Data { entries: HashMap::default(), tables: Vec::new() }),
            mailboxes: Mutex::default(),
            phase: watch::Sender::default(),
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

impl<K: Key, V> Shared<K, V> {
    pub(crate) fn entries(&self) -> Vec<(K, Entry<V>)> {
        self.data.read().entries.iter().map(|(key, entry)| (key.clone(), entry.clone())).collect()
    }
}

/// Shrinks a map that has lost most of its contents.
pub(crate) fn release_spare<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 256 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}
