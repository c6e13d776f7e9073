//! What this client has written, kept until every watch of the kind has seen it.
//!
//! Nothing here waits for a particular event. An [`Expectation`] is compared with a watch's state,
//! so it does not matter whether the event came before the write's response, or a relist skipped it.

mod expectation;
mod table;
pub(crate) mod unnamed;
mod writes;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

pub(crate) use expectation::{Effect, Expectation, Progress, is_older};
use kubeloop_core::{GroupVersionKind, Object, ObjectKey, ResourceVersion, Summary};
use kubeloop_informer::{Informer, Monitor};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
#[cfg(test)]
pub(crate) use writes::CAPACITY;
use writes::Writes;

use crate::Unsent;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Ledger {
    /// Locked for writing only to add a kind and to sweep.
    kinds: RwLock<Kinds>,
    /// A write moves it under its kind's lock.
    clock: AtomicU64,
}

#[derive(Default)]
struct Kinds {
    /// By group and kind: the versions of a kind are views of the same objects.
    by_group: BTreeMap<String, BTreeMap<String, Arc<Kind>>>,
    next_sweep: Option<Instant>,
}

#[derive(Default)]
struct Kind {
    writes: Mutex<Writes>,
    /// Notified whenever a write ends.
    ended: Notify,
}

/// Orders the starts and ends of writes, and the starts of reads among them.
pub(crate) type Tick = u64;

pub(crate) type Expectations = Vec<(ObjectKey, Arc<Expectation>)>;

/// The objects that a read is about.
#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    Key(&'a ObjectKey),
    /// One namespace, or everything.
    Namespace(Option<&'a str>),
}

impl Span<'_> {
    pub(crate) fn contains(self, key: &ObjectKey) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Namespace(own) => own.is_none() || own == key.namespace(),
        }
    }
}

/// A write in flight. If it is dropped before [`end`](Self::end), its outcome counts as unknown.
pub(crate) struct InFlight<'a> {
    ledger: &'a Ledger,
    kind: Arc<Kind>,
    began: Tick,
    effect: Effect,
    unsent: Unsent,
}

/// A cached read's view of the writes to its kind.
pub(crate) struct Reading {
    kind: Arc<Kind>,
    start: Tick,
}

impl Ledger {
    /// Registers a write that is about to be sent. A name still to be generated takes an
    /// [`unnamed`] key. Without a key the write concerns every read.
    pub(crate) fn begin(
        &self,
        gvk: &GroupVersionKind,
        key: Option<&ObjectKey>,
        readers: Vec<Monitor>,
    ) -> InFlight<'_> {
        let kind = self.kind(gvk);
        let mut writes = kind.writes.lock();
        let began = self.tick();
        writes.in_flight.insert(began, key.cloned());
        readers.into_iter().for_each(|reader| writes.add_reader(reader));
        drop(writes);
        InFlight { ledger: self, kind, began, effect: Effect::Unknown, unsent: Unsent::default() }
    }

    pub(crate) fn now(&self) -> Tick {
        self.clock.load(SeqCst)
    }

    /// Begins a read from `informer`, for which writes are remembered from now on.
    pub(crate) fn read_from<T: Object>(&self, informer: &Informer<T>) -> Reading {
        let kind = self.kind(informer.gvk());
        let mut writes = kind.writes.lock();
        if !writes.readers.iter().any(|reader| reader.is_of(informer)) {
            writes.add_reader(informer.monitor());
        }
        drop(writes);
        Reading { kind, start: self.now() }
    }

    /// The expectation on `key`, and the one that stands for forgotten writes.
    pub(crate) fn expectation(
        &self,
        gvk: &GroupVersionKind,
        key: &ObjectKey,
    ) -> (Option<Arc<Expectation>>, Option<Arc<Expectation>>) {
        self.kind(gvk).writes.lock().expectation(key)
    }

    /// Takes in what the server said of one object, in a read that began at `start`. An expectation
    /// that it contradicts is dropped: the server was restored from a backup, or kept the object.
    pub(crate) fn saw_object(&self, gvk: &GroupVersionKind, start: Tick, object: &Summary) {
        let kind = self.kind(gvk);
        let table = &mut kind.writes.lock().table;
        if table.get(object.key()).is_some_and(|it| it.tick <= start && it.outdates(object)) {
            table.remove(object.key());
        }
    }

    /// Likewise for the version of a list, which no earlier write can be ahead of.
    pub(crate) fn saw_list(&self, gvk: &GroupVersionKind, start: Tick, version: &ResourceVersion) {
        let kind = self.kind(gvk);
        let mut writes = kind.writes.lock();
        writes.overflow.take_if(|it| it.tick <= start && it.is_ahead_of(version));
        let wrong = writes.table.ahead_of(None, version).filter(|(_, it)| it.tick <= start);
        for key in Vec::from_iter(wrong.map(|(key, _)| key.clone())) {
            writes.table.remove(&key);
        }
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        self.sweep();
        self.all().iter().map(|kind| kind.writes.lock().len()).sum()
    }

    fn tick(&self) -> Tick {
        self.clock.fetch_add(1, SeqCst) + 1
    }

    fn kind(&self, gvk: &GroupVersionKind) -> Arc<Kind> {
        let kinds = self.kinds.read();
        let found = kinds.by_group.get(&gvk.group).and_then(|group| group.get(&gvk.kind));
        if let Some(found) = found.filter(|_| !kinds.is_sweep_due()) {
            return found.clone();
        }
        drop(kinds);
        self.sweep();
        let mut kinds = self.kinds.write();
        let group = kinds.by_group.entry(gvk.group.clone()).or_default();
        group.entry(gvk.kind.clone()).or_default().clone()
    }

    fn all(&self) -> Vec<Arc<Kind>> {
        self.kinds.read().by_group.values().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Forgets what is no longer needed, if that is due. It holds up one kind at a time.
    fn sweep(&self) {
        {
            let mut kinds = self.kinds.write();
            if !kinds.is_sweep_due() {
                return;
            }
            kinds.next_sweep = Some(Instant::now() + SWEEP_INTERVAL);
        }
        self.all().into_iter().for_each(|kind| kind.writes.lock().sweep());
        self.kinds.write().by_group.retain(|_, group| {
            group.retain(|_, kind| {
                Arc::get_mut(kind).is_none_or(|it| it.writes.get_mut().is_used())
            });
            !group.is_empty()
        });
    }
}

impl Kinds {
    fn is_sweep_due(&self) -> bool {
        self.next_sweep.is_none_or(|due| due <= Instant::now())
    }
}

impl Reading {
    /// Waits for the writes to `span` that were in flight when the read began, and returns those
    /// that still are at `deadline`. `None` stands for a write to any number of objects.
    pub(crate) async fn wait_for_writes(
        &self,
        span: Span<'_>,
        deadline: Instant,
    ) -> Vec<Option<ObjectKey>> {
        let earlier = |most: usize| {
            let writes = self.kind.writes.lock();
            let keys = writes.in_flight.range(..=self.start).map(|(_, key)| key);
            let keys = keys.filter(|key| key.as_ref().is_none_or(|key| span.contains(key)));
            Vec::from_iter(keys.take(most).cloned())
        };
        loop {
            let ended = self.kind.ended.notified();
            if earlier(1).is_empty() {
                return Vec::new();
            } else if timeout_at(deadline, ended).await.is_err() {
                return earlier(usize::MAX);
            }
        }
    }

    /// See [`Ledger::expectation`].
    pub(crate) fn expectation(
        &self,
        key: &ObjectKey,
    ) -> (Option<Arc<Expectation>>, Option<Arc<Expectation>>) {
        self.kind.writes.lock().expectation(key)
    }

    /// The expectations in `namespace` that are beyond the version `applied` or of unknown outcome,
    /// of keys that `covers` picks; and the one that stands for forgotten writes.
    pub(crate) fn unreached(
        &self,
        namespace: Option<&str>,
        applied: Option<&ResourceVersion>,
        covers: impl Fn(&ObjectKey) -> bool,
    ) -> (Expectations, Option<Arc<Expectation>>) {
        let mut writes = self.kind.writes.lock();
        let wanted = |key: &ObjectKey| covers(key) && Span::Namespace(namespace).contains(key);
        (writes.table.unreached(namespace, applied, wanted), writes.overflow.clone())
    }

    /// The expectations that have a deletion, of the keys in `found`, which is in key order.
    pub(crate) fn deletions_among<V>(&self, found: &[(ObjectKey, V)]) -> Expectations {
        self.kind.writes.lock().table.deletions_among(found)
    }
}

impl InFlight<'_> {
    pub(crate) fn end(mut self, effect: Effect) {
        self.effect = effect;
    }

    /// Lets whoever holds `request` back say so, since its outcome is then known.
    pub(crate) fn follow(&self, mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
        request.extensions_mut().insert(self.unsent.clone());
        request
    }

    /// Whether the request is known not to have left this process.
    pub(crate) fn is_unsent(&self) -> bool {
        self.unsent.get()
    }

    /// Takes in what a write without a key did to one object.
    pub(crate) fn record(&self, key: &ObjectKey, effect: &Effect) {
        let mut writes = self.kind.writes.lock();
        writes.record(key.clone(), effect, self.began, self.ledger.tick());
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut writes = self.kind.writes.lock();
        let tick = self.ledger.tick();
        let sent_to = writes.in_flight.remove(&self.began).flatten();
        match (&self.effect, sent_to) {
            (Effect::None, _) => {}
            (Effect::Unknown, _) if self.is_unsent() => {}
            (effect @ (Effect::Stored(object) | Effect::Finalized(object)), _) => {
                writes.record(object.key().clone(), effect, self.began, tick);
            }
            (effect, Some(key)) => writes.record(key, effect, self.began, tick),
            (_, None) => writes.forget(&Expectation::new(None, &Effect::Unknown, self.began, tick)),
        }
        drop(writes);
        self.kind.ended.notify_waiters();
    }
}
