//! What a graph's handles, its task and its collections share.

use std::{
    any::Any,
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use kubeloop_store::{Store, Writer};
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, error::SendError, unbounded_channel};

use super::{Feed, Member, rounds, tap::Taps};
use crate::{Key, Value, absences::Absences, task::AtWork};

type Erased = Weak<dyn Any + Send + Sync>;

pub(crate) struct Scope {
    pub(super) name: Box<str>,
    /// Write-locked for a commit.
    pub(super) gate: RwLock<()>,
    pub(super) taps: Taps,
    pub(crate) at_work: AtWork,
    /// Each with the ID of the store that it copies.
    pub(super) mirrors: Mutex<Vec<(u64, Erased)>>,
    /// By the IDs of their stores.
    feeds: Mutex<HashMap<u64, Erased>>,
    /// Hands new collections to the task, if there is one.
    task: Mutex<Option<UnboundedSender<Member>>>,
    /// Another round is due even if nothing changes. Only the task uses it, so it wakes nobody.
    again: AtomicBool,
}

impl Scope {
    pub(super) fn new(name: &str) -> Self {
        let (gate, taps, at_work, mirrors, feeds, task, again) = Default::default();
        Self { name: name.into(), gate, taps, at_work, mirrors, feeds, task, again }
    }

    /// Makes `writer`'s store one of the graph's.
    pub(crate) fn add_feed<K: Key, V: Value>(
        &self,
        id: u64,
        writer: Writer<K, V>,
        absences: Absences<K>,
    ) -> Arc<Feed<K, V>> {
        let feed = Arc::new(Feed::new(id, writer, absences));
        self.feeds.lock().insert(id, Arc::<Feed<K, V>>::downgrade(&feed));
        feed
    }

    /// `None` if `store` is a source.
    pub(super) fn feed<K: Key, V: Value>(&self, store: &Store<K, V>) -> Option<Arc<Feed<K, V>>> {
        let feed = self.feeds.lock().get(&store.id())?.upgrade()?;
        feed.downcast().ok()
    }

    pub(super) fn remove_feed(&self, id: u64) {
        self.feeds.lock().remove(&id);
    }

    /// Starts the task if need be.
    #[inline]
    pub(crate) fn admit(self: &Arc<Self>, mut member: Member) {
        self.at_work.set(true);
        let mut task = self.task.lock();
        if let Some(sender) = &*task {
            // It fails if the runtime that had the task is gone.
            let Err(SendError(refused)) = sender.send(member) else { return };
            member = refused;
        }
        let (sender, newcomers) = unbounded_channel();
        _ = sender.send(member);
        *task = Some(sender);
        drop(task);
        tokio::spawn(rounds::run(self.clone(), newcomers));
    }

    /// Whether the task may finish. If so, the next collection starts another.
    pub(super) fn dismiss(&self, newcomers: &UnboundedReceiver<Member>) -> bool {
        self.task.lock().take_if(|_| newcomers.is_empty()).is_some()
    }

    pub(super) fn ask_for_round(&self) {
        self.again.store(true, Relaxed);
    }

    pub(super) fn is_round_due(&self) -> bool {
        self.again.load(Relaxed)
    }

    pub(super) fn begin_round(&self) {
        self.again.store(false, Relaxed);
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
