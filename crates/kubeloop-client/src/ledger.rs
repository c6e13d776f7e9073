//! What this client has written, kept until every watch of the kind has seen it.
//!
//! Nothing here waits for a particular event. An [`Expectation`] is compared with a watch's state,
//! so it does not matter whether the event came before the write's response, or a relist skipped it.

mod expectation;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

pub(crate) use expectation::{Effect, Expectation, Progress, is_older};
use kubeloop_core::{GroupVersionKind, ObjectKey, ResourceVersion, Summary};
use kubeloop_informer::Monitor;
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

/// The most objects of one kind that are remembered.
pub(crate) const CAPACITY: usize = 4096;
/// How long a write is remembered in any case, for watches that the client has not come across yet.
const MIN_AGE: Duration = Duration::from_secs(60);
/// How long a write is remembered if some watch never shows it.
const MAX_AGE: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Ledger {
    state: Mutex<State>,
    /// Notified whenever a write ends.
    ended: Notify,
}

#[derive(Default)]
struct State {
    /// By group and kind: the versions of a kind are views of the same objects.
    kinds: HashMap<(String, String), Writes>,
    clock: Tick,
    next_sweep: Option<Instant>,
}

/// Orders the starts and ends of writes, and the starts of reads among them.
pub(crate) type Tick = u64;

pub(crate) type Expectations = Vec<(ObjectKey, Arc<Expectation>)>;

/// The writes to one kind.
#[derive(Default)]
struct Writes {
    /// `None` for a write to any number of objects.
    in_flight: BTreeMap<Tick, Option<ObjectKey>>,
    by_key: HashMap<ObjectKey, Arc<Expectation>>,
    /// The keys of `by_key`, by the tick of each.
    order: BTreeMap<Tick, ObjectKey>,
    /// Stands for all the expectations that were pushed out before every watch had seen them.
    overflow: Option<Arc<Expectation>>,
    /// The informers that might be read from.
    readers: Vec<Monitor>,
}

/// The objects that a read is about.
#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    Key(&'a ObjectKey),
    /// One namespace, or everything.
    Namespace(Option<&'a str>),
}

impl Span<'_> {
    fn contains(self, key: &ObjectKey) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Namespace(own) => own.is_none() || own == key.namespace(),
        }
    }
}

/// A write in flight. If it is dropped before [`end`](Self::end), its outcome counts as unknown.
pub(crate) struct InFlight<'a> {
    ledger: &'a Ledger,
    gvk: &'a GroupVersionKind,
    began: Tick,
    effect: Effect,
}

impl Ledger {
    /// Registers a write that is about to be sent. A name still to be generated is empty in `key`,
    /// so that the write concerns lists and no get. Without a key it concerns every read.
    pub(crate) fn begin<'a>(
        &'a self,
        gvk: &'a GroupVersionKind,
        key: Option<&ObjectKey>,
        readers: Vec<Monitor>,
    ) -> InFlight<'a> {
        let mut state = self.lock();
        let began = state.tick();
        let writes = state.writes(gvk);
        writes.in_flight.insert(began, key.cloned());
        readers.into_iter().for_each(|reader| writes.add_reader(reader));
        InFlight { ledger: self, gvk, began, effect: Effect::Unknown }
    }

    pub(crate) fn now(&self) -> Tick {
        self.state.lock().clock
    }

    /// Waits for the writes to `span` that are in flight now, but for no later ones.
    pub(crate) async fn wait_for_writes(&self, reader: Monitor, span: Span<'_>) {
        let gvk = reader.gvk().clone();
        let start = {
            let mut state = self.lock();
            state.writes(&gvk).add_reader(reader);
            state.clock
        };
        loop {
            let ended = self.ended.notified();
            let concerns =
                |key: &Option<ObjectKey>| key.as_ref().is_none_or(|it| span.contains(it));
            let earlier = |of: &Writes| of.in_flight.range(..=start).any(|it| concerns(it.1));
            if !earlier(self.lock().writes(&gvk)) {
                return;
            }
            ended.await;
        }
    }

    /// The expectations on `span` that `keep` picks, and the one that stands for forgotten writes.
    pub(crate) fn expectations(
        &self,
        gvk: &GroupVersionKind,
        span: Span<'_>,
        keep: impl Fn(&ObjectKey, &Expectation) -> bool,
    ) -> (Expectations, Option<Arc<Expectation>>) {
        let mut state = self.lock();
        let writes = state.writes(gvk);
        let pick = |(key, expected): (&ObjectKey, &Arc<Expectation>)| {
            (span.contains(key) && keep(key, expected)).then(|| (key.clone(), expected.clone()))
        };
        let found = match span {
            Span::Key(key) => writes.by_key.get_key_value(key).and_then(pick).into_iter().collect(),
            Span::Namespace(_) => writes.by_key.iter().filter_map(pick).collect(),
        };
        (found, writes.overflow.clone())
    }

    /// Takes in what the server said of one object, in a read that began at `start`. An expectation
    /// that it contradicts is dropped: the server was restored from a backup, or kept the object.
    pub(crate) fn saw_object(&self, gvk: &GroupVersionKind, start: Tick, object: &Summary) {
        let mut state = self.lock();
        let writes = state.writes(gvk);
        let wrong = |it: &Arc<Expectation>| it.tick <= start && it.outdates(object);
        if writes.by_key.get(object.key()).is_some_and(wrong) {
            writes.remove(object.key());
        }
    }

    /// Likewise for the version of a list, which no earlier write can be ahead of.
    pub(crate) fn saw_list(&self, gvk: &GroupVersionKind, start: Tick, version: &ResourceVersion) {
        let mut state = self.lock();
        let writes = state.writes(gvk);
        let wrong = |it: &Expectation| it.tick <= start && it.is_ahead_of(version);
        writes.overflow.take_if(|expected| wrong(expected));
        writes.retain(|_, expected, _| !wrong(expected));
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        let sizes = |it: &Writes| it.order.len().max(it.by_key.len()) + it.in_flight.len();
        self.lock().kinds.values().map(sizes).sum()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.next_sweep.is_none_or(|due| due <= now) {
            state.next_sweep = Some(now + SWEEP_INTERVAL);
            state.kinds.retain(|_, writes| writes.sweep());
        }
        state
    }
}

impl InFlight<'_> {
    pub(crate) fn end(mut self, effect: Effect) {
        self.effect = effect;
    }

    /// Takes in what a write without a key did to one object.
    pub(crate) fn record(&self, key: &ObjectKey, effect: &Effect) {
        let mut state = self.ledger.lock();
        let tick = state.tick();
        state.writes(self.gvk).record(key.clone(), effect, self.began, tick);
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut state = self.ledger.lock();
        let tick = state.tick();
        let writes = state.writes(self.gvk);
        let sent_to = writes.in_flight.remove(&self.began).flatten();
        match (&self.effect, sent_to) {
            (Effect::None, _) => {}
            (effect @ (Effect::Stored(object) | Effect::Finalized(object)), _) => {
                writes.record(object.key().clone(), effect, self.began, tick);
            }
            (effect, Some(key)) => writes.record(key, effect, self.began, tick),
            (_, None) => writes.forget(&Expectation::new(None, &Effect::Unknown, self.began, tick)),
        }
        drop(state);
        self.ledger.ended.notify_waiters();
    }
}

impl State {
    fn tick(&mut self) -> Tick {
        self.clock += 1;
        self.clock
    }

    fn writes(&mut self, gvk: &GroupVersionKind) -> &mut Writes {
        self.kinds.entry((gvk.group.clone(), gvk.kind.clone())).or_default()
    }
}

impl Writes {
    fn add_reader(&mut self, reader: Monitor) {
        if !self.readers.contains(&reader) {
            self.readers.retain(Monitor::is_running);
            self.readers.push(reader);
        }
    }

    fn record(&mut self, key: ObjectKey, effect: &Effect, began: Tick, tick: Tick) {
        let expected = Expectation::new(self.remove(&key).as_deref(), effect, began, tick);
        self.order.insert(expected.tick, key.clone());
        self.by_key.insert(key, Arc::new(expected));
        if self.by_key.len() > CAPACITY
            && let Some((_, key)) = self.order.pop_first()
            && let Some(oldest) = self.by_key.remove(&key)
            && !oldest.is_seen_by(&self.readers, &key)
        {
            self.forget(&oldest);
        }
    }

    /// Keeps what `expected` demands, but not of which object.
    fn forget(&mut self, expected: &Expectation) {
        self.overflow = Some(Arc::new(expected.merged_into(self.overflow.as_deref())));
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Expectation>> {
        self.by_key.remove(key).inspect(|expected| _ = self.order.remove(&expected.tick))
    }

    fn retain(&mut self, keep: impl Fn(&ObjectKey, &Expectation, &[Monitor]) -> bool) {
        self.by_key.retain(|key, expected| {
            let kept = keep(key, expected, &self.readers);
            if !kept {
                self.order.remove(&expected.tick);
            }
            kept
        });
    }

    /// Forgets what is no longer needed, and says whether anything is left.
    fn sweep(&mut self) -> bool {
        self.readers.retain(Monitor::is_running);
        self.overflow.take_if(|expected| expected.at.elapsed() >= MAX_AGE);
        self.retain(|key, expected, readers| {
            let age = expected.at.elapsed();
            age < MIN_AGE || (age < MAX_AGE && !expected.is_seen_by(readers, key))
        });
        self.overflow.is_some()
            || !(self.by_key.is_empty() && self.in_flight.is_empty() && self.readers.is_empty())
    }
}
