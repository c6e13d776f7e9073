//! What this client has written, kept until every watch of the kind has seen it.
//!
//! Nothing here waits for a particular event. A [`Note`] is compared with a watch's state, so it
//! does not matter whether the event came before the write's response, or a relist skipped it.

mod note;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use kubeloop_core::{GroupVersionKind, ObjectKey, ResourceVersion, Summary};
use kubeloop_informer::Monitor;
pub(crate) use note::{Effect, Note, Progress, is_older};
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
    /// Rung whenever a write ends.
    ended: Notify,
}

#[derive(Default)]
struct State {
    /// By group and kind: the versions of a kind are views of the same objects.
    books: HashMap<(String, String), Book>,
    clock: Tick,
    next_sweep: Option<Instant>,
}

/// Orders the starts and ends of writes, and the starts of reads among them.
pub(crate) type Tick = u64;

pub(crate) type Notes = Vec<(ObjectKey, Arc<Note>)>;

#[derive(Default)]
struct Book {
    /// `None` for a write to any number of objects.
    in_flight: BTreeMap<Tick, Option<ObjectKey>>,
    notes: HashMap<ObjectKey, Arc<Note>>,
    /// The keys of `notes`, by the tick of each.
    order: BTreeMap<Tick, ObjectKey>,
    /// Stands for all the notes that were pushed out before every watch had seen them.
    overflow: Option<Arc<Note>>,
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
pub(crate) struct Flight<'a> {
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
    ) -> Flight<'a> {
        let mut state = self.lock();
        let began = state.tick();
        let book = state.book(gvk);
        book.in_flight.insert(began, key.cloned());
        readers.into_iter().for_each(|reader| book.add_reader(reader));
        Flight { ledger: self, gvk, began, effect: Effect::Unknown }
    }

    pub(crate) fn now(&self) -> Tick {
        self.state.lock().clock
    }

    /// Waits for the writes to `span` that are in flight now, but for no later ones.
    pub(crate) async fn landed(&self, reader: Monitor, span: Span<'_>) {
        let gvk = reader.gvk().clone();
        let start = {
            let mut state = self.lock();
            state.book(&gvk).add_reader(reader);
            state.clock
        };
        loop {
            let ended = self.ended.notified();
            let concerns =
                |key: &Option<ObjectKey>| key.as_ref().is_none_or(|it| span.contains(it));
            let earlier = |book: &Book| book.in_flight.range(..=start).any(|it| concerns(it.1));
            if !earlier(self.lock().book(&gvk)) {
                return;
            }
            ended.await;
        }
    }

    /// The notes on `span` that `keep` picks, and the one that stands for forgotten writes.
    pub(crate) fn notes(
        &self,
        gvk: &GroupVersionKind,
        span: Span<'_>,
        keep: impl Fn(&ObjectKey, &Note) -> bool,
    ) -> (Notes, Option<Arc<Note>>) {
        let mut state = self.lock();
        let book = state.book(gvk);
        let pick = |(key, note): (&ObjectKey, &Arc<Note>)| {
            (span.contains(key) && keep(key, note)).then(|| (key.clone(), note.clone()))
        };
        let notes = match span {
            Span::Key(key) => book.notes.get_key_value(key).and_then(pick).into_iter().collect(),
            Span::Namespace(_) => book.notes.iter().filter_map(pick).collect(),
        };
        (notes, book.overflow.clone())
    }

    /// Takes in what the server said of one object, in a read that began at `start`. A note that it
    /// contradicts is dropped: the server has been restored from a backup, or kept the object.
    pub(crate) fn saw_object(&self, gvk: &GroupVersionKind, start: Tick, object: &Summary) {
        let mut state = self.lock();
        let book = state.book(gvk);
        let wrong = |note: &Arc<Note>| note.tick <= start && note.outdates(object);
        if book.notes.get(object.key()).is_some_and(wrong) {
            book.remove(object.key());
        }
    }

    /// Likewise for the version of a list, which no earlier write can be ahead of.
    pub(crate) fn saw_list(&self, gvk: &GroupVersionKind, start: Tick, version: &ResourceVersion) {
        let mut state = self.lock();
        let book = state.book(gvk);
        let wrong = |note: &Note| note.tick <= start && note.is_ahead_of(version);
        book.overflow.take_if(|note| wrong(note));
        book.retain(|_, note, _| !wrong(note));
    }

    #[cfg(test)]
    pub(crate) fn len(&self) -> usize {
        let sizes = |book: &Book| book.order.len().max(book.notes.len()) + book.in_flight.len();
        self.lock().books.values().map(sizes).sum()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.next_sweep.is_none_or(|due| due <= now) {
            state.next_sweep = Some(now + SWEEP_INTERVAL);
            state.books.retain(|_, book| book.sweep());
        }
        state
    }
}

impl Flight<'_> {
    pub(crate) fn end(mut self, effect: Effect) {
        self.effect = effect;
    }

    /// Takes in what a write without a key did to one object.
    pub(crate) fn record(&self, key: &ObjectKey, effect: &Effect) {
        let mut state = self.ledger.lock();
        let tick = state.tick();
        state.book(self.gvk).record(key.clone(), effect, self.began, tick);
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        let mut state = self.ledger.lock();
        let tick = state.tick();
        let book = state.book(self.gvk);
        let sent_to = book.in_flight.remove(&self.began).flatten();
        match (&self.effect, sent_to) {
            (Effect::None, _) => {}
            (effect @ (Effect::Stored(object) | Effect::Finalized(object)), _) => {
                book.record(object.key().clone(), effect, self.began, tick);
            }
            (effect, Some(key)) => book.record(key, effect, self.began, tick),
            (_, None) => book.forget(&Note::new(None, &Effect::Unknown, self.began, tick)),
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

    fn book(&mut self, gvk: &GroupVersionKind) -> &mut Book {
        self.books.entry((gvk.group.clone(), gvk.kind.clone())).or_default()
    }
}

impl Book {
    fn add_reader(&mut self, reader: Monitor) {
        if !self.readers.contains(&reader) {
            self.readers.retain(Monitor::is_running);
            self.readers.push(reader);
        }
    }

    fn record(&mut self, key: ObjectKey, effect: &Effect, began: Tick, tick: Tick) {
        let note = Note::new(self.remove(&key).as_deref(), effect, began, tick);
        self.order.insert(note.tick, key.clone());
        self.notes.insert(key, Arc::new(note));
        if self.notes.len() > CAPACITY
            && let Some((_, key)) = self.order.pop_first()
            && let Some(oldest) = self.notes.remove(&key)
            && !oldest.is_seen_by(&self.readers, &key)
        {
            self.forget(&oldest);
        }
    }

    /// Keeps what `note` demands, but not of which object.
    fn forget(&mut self, note: &Note) {
        self.overflow = Some(Arc::new(note.merged_into(self.overflow.as_deref())));
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Note>> {
        self.notes.remove(key).inspect(|note| _ = self.order.remove(&note.tick))
    }

    fn retain(&mut self, keep: impl Fn(&ObjectKey, &Note, &[Monitor]) -> bool) {
        self.notes.retain(|key, note| {
            let kept = keep(key, note, &self.readers);
            if !kept {
                self.order.remove(&note.tick);
            }
            kept
        });
    }

    /// Forgets what is no longer needed, and says whether anything is left.
    fn sweep(&mut self) -> bool {
        self.readers.retain(Monitor::is_running);
        self.overflow.take_if(|note| note.at.elapsed() >= MAX_AGE);
        self.retain(|key, note, readers| {
            let age = note.at.elapsed();
            age < MIN_AGE || (age < MAX_AGE && !note.is_seen_by(readers, key))
        });
        self.overflow.is_some()
            || !(self.notes.is_empty() && self.in_flight.is_empty() && self.readers.is_empty())
    }
}
