//! What the latest runs of each key did, within a limit in bytes.

mod journal;
mod pulse;
mod standing;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kubeloop_workqueue::Causes;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::pulse::Pulse;
pub use self::{
    journal::{Journal, Role, Step, Steps},
    pulse::Beat,
    standing::KeyStanding,
};

const RUNS_PER_KEY: usize = 8;
const MAX_NAME_BYTES: usize = 512;
const MAX_ERROR_BYTES: usize = 4096;
/// What an allocator may add to a block, and a tree's half-empty nodes to a key.
const BLOCK_OVERHEAD: usize = 24;
const KEY_OVERHEAD: usize = 384;

/// Shared by any number of controllers. Clones share one history.
#[derive(Clone)]
pub struct History {
    limit: usize,
    state: Arc<Mutex<State>>,
}

/// A controller's name, and a key as text.
type Id = (Arc<str>, Arc<str>);

#[derive(Default)]
struct State {
    keys: BTreeMap<Id, Entry>,
    /// Apart, so that a stream of good runs does not push out the error that someone will look for.
    good: Shelf,
    failing: Shelf,
    stamps: u64,
}

#[derive(Default)]
struct Shelf {
    /// The key that ran longest ago first.
    order: BTreeMap<u64, Id>,
    bytes: usize,
}

#[derive(Default)]
struct Entry {
    /// The latest first.
    runs: Vec<Arc<Record>>,
    bytes: usize,
    stamp: u64,
}

/// One run.
#[derive(Debug)]
pub struct Record {
    pub id: u64,
    pub attempt: u32,
    pub started: Instant,
    pub took: Duration,
    /// `None` while it runs.
    pub ending: Option<Ending>,
    pub error: Option<String>,
    pub wakes: Box<[Wake]>,
    pub more_wakes: u32,
    pub steps: Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    RequeueAfter,
    Requeue,
    Conflict,
    Failed,
    Panicked,
    Terminal,
}

/// One of the adds that a run served.
#[derive(Clone, Debug)]
pub struct Wake {
    pub trigger: String,
    pub event: Option<&'static str>,
    pub object: Option<String>,
    pub version: Option<String>,
}

impl History {
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Arc::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes()
    }

    /// The latest first.
    pub fn runs(&self, controller: &str, key: &str) -> Vec<Arc<Record>> {
        let id = (controller.into(), key.into());
        self.state.lock().keys.get(&id).map(|entry| entry.runs.clone()).unwrap_or_default()
    }

    /// The keys that have a run, in order. It takes the lock for a few at a time.
    pub fn keys(&self, controller: &str) -> Vec<Arc<str>> {
        let mut found = Vec::new();
        let mut from = Bound::Included((Arc::from(controller), Arc::from("")));
        loop {
            let step = {
                let state = self.state.lock();
                let rest = state.keys.range((from, Bound::Unbounded)).map(|(id, _)| id);
                Vec::from_iter(rest.take_while(|id| &*id.0 == controller).take(512).cloned())
            };
            let Some(last) = step.last() else { return found };
            from = Bound::Excluded(last.clone());
            found.extend(step.into_iter().map(|(_, key)| key));
        }
    }

    pub(crate) fn add(&self, controller: &Arc<str>, key: &str, record: Record) {
        let (id, record) = ((controller.clone(), Arc::from(key)), Arc::new(record));
        let mut state = self.state.lock();
        let (id, mut entry) = state.remove(&id).unwrap_or((id, Entry::default()));
        entry.runs.truncate(RUNS_PER_KEY - 1);
        entry.runs.reserve_exact(1);
        entry.runs.insert(0, record);
        entry.bytes =
            KEY_OVERHEAD + key.len() + entry.runs.iter().map(|it| it.bytes()).sum::<usize>();
        state.insert(id, entry);
        while state.bytes() > self.limit {
            let takes_failing = state.failing.bytes > self.limit / 2;
            let shelf = if takes_failing { &state.failing } else { &state.good };
            let Some(oldest) = shelf.order.values().next().cloned() else { break };
            state.remove(&oldest);
        }
    }
}

impl State {
    fn bytes(&self) -> usize {
        self.good.bytes + self.failing.bytes
    }

    fn shelf(&mut self, entry: &Entry) -> &mut Shelf {
        if entry.runs[0].error.is_some() { &mut self.failing } else { &mut self.good }
    }

    fn insert(&mut self, id: Id, mut entry: Entry) {
        self.stamps += 1;
        entry.stamp = self.stamps;
        let shelf = self.shelf(&entry);
        shelf.order.insert(entry.stamp, id.clone());
        shelf.bytes += entry.bytes;
        self.keys.insert(id, entry);
    }

    fn remove(&mut self, id: &Id) -> Option<(Id, Entry)> {
        let (id, entry) = self.keys.remove_entry(id)?;
        let shelf = self.shelf(&entry);
        shelf.order.remove(&entry.stamp);
        shelf.bytes -= entry.bytes;
        Some((id, entry))
    }
}

impl Record {
    /// At least what it has on the heap.
    fn bytes(&self) -> usize {
        let wakes = self.wakes.iter().map(|it| {
            size_of::<Wake>()
                + text_bytes([Some(&it.trigger), it.object.as_ref(), it.version.as_ref()])
        });
        let steps = self.steps.kept.iter().map(|it| {
            size_of::<Step>() + text_bytes([Some(&it.kind), Some(&it.name), it.version.as_ref()])
        });
        let own = size_of::<Self>() + 4 * BLOCK_OVERHEAD + text_bytes([self.error.as_ref()]);
        own + wakes.chain(steps).sum::<usize>()
    }
}

fn text_bytes<const N: usize>(texts: [Option<&String>; N]) -> usize {
    texts.into_iter().flatten().map(|text| text.capacity() + BLOCK_OVERHEAD).sum()
}

impl Wake {
    /// Copies, so that a record keeps nothing alive that it does not count.
    fn all(causes: &Causes) -> Box<[Self]> {
        let wakes = causes.first.iter().map(|trigger| {
            let cause = trigger.as_ref().and_then(|it| it.cause());
            Self {
                trigger: name(trigger.as_ref().map_or("enqueue", |it| it.as_str())),
                event: cause.map(|it| it.event),
                object: cause.and_then(|it| it.object.as_ref()).map(name),
                version: cause.and_then(|it| it.version.as_ref()).map(name),
            }
        });
        wakes.collect()
    }
}

/// A key, a kind or a version as the history has it.
pub fn name(text: impl fmt::Display) -> String {
    clipped(text, MAX_NAME_BYTES)
}

/// An error as the history has it.
pub fn message(text: impl fmt::Display) -> String {
    clipped(text, MAX_ERROR_BYTES)
}

fn clipped(value: impl fmt::Display, limit: usize) -> String {
    let mut text = String::new();
    // A `Display` that fails has still said something.
    _ = write!(text, "{value}");
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text.shrink_to_fit();
    text
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").field("limit", &self.limit).finish_non_exhaustive()
    }
}
