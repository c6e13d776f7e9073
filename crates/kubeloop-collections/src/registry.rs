mod outline;

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    sync::{Arc, Weak},
    time::Duration,
};

use kubeloop_store::{Store, WeakStore};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value as Json, json};

pub use self::outline::Outline;
use crate::{
    Key, Value,
    task::{AtWork, Running},
};

/// How long a dump waits for a collection whose function is running.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Describes a set of collections, for debugging. Clones share one set.
///
/// It keeps nothing alive, and a collection leaves it on stopping. A dump holds up each collection
/// while reading it, and takes time in proportion to its size. If a function is running it waits,
/// blocking the thread, for up to a second, and then marks that collection `"busy"`.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    listings: BTreeMap<u64, Listing>,
    /// Stopped collections are forgotten when there are this many listings.
    prune_at: usize,
}

#[derive(Clone)]
struct Listing {
    store: Arc<dyn Fn() -> Option<Box<dyn AnyStore>> + Send + Sync>,
    derived: Option<(&'static str, Weak<Mutex<dyn Inspect>>)>,
    at_work: Option<AtWork>,
    values: Option<Arc<dyn Fn() -> Json + Send + Sync>>,
}

/// A running collection, held for the length of one dump.
struct Live {
    store: Box<dyn AnyStore>,
    listing: Option<Listing>,
    inputs: Vec<u64>,
    fetches: Vec<u64>,
    details: Option<Details>,
    busy: bool,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists any store, such as an informer's. One that a listed collection reads is shown anyway.
    pub fn add<K: Key, V: Value>(&self, store: &Store<K, V>) {
        self.list(store, |_| {});
    }

    /// Lists a store, and lets [`json_with_values`](Self::json_with_values) show its values.
    pub fn allow_values<K: Key, V: Value + Serialize>(&self, store: &Store<K, V>) {
        let weak = store.downgrade();
        self.list(store, |listing| listing.values = Some(Arc::new(move || values_of(&weak))));
    }

    /// Each collection's name, sync state and keys, and each input's outputs and dependencies.
    #[inline]
    pub fn json(&self) -> Json {
        self.dump(false)
    }

    /// Like [`json`](Self::json), with the values of the stores given to
    /// [`allow_values`](Self::allow_values), and the label values in dependencies.
    #[inline]
    pub fn json_with_values(&self) -> Json {
        self.dump(true)
    }

    /// The graph as a Mermaid flowchart, with solid arrows for inputs and dotted ones for fetches.
    #[inline]
    pub fn mermaid(&self) -> String {
        let mut chart = String::from("flowchart LR\n");
        let collections = self.live(LOCK_TIMEOUT, |_| None);
        for (id, live) in &collections {
            let unsynced = if live.store.is_synced() { "" } else { " (unsynced)" };
            _ = writeln!(chart, "    c{id}[\"{}{unsynced}\"]", Escaped(live.store.name()));
        }
        for (id, live) in &collections {
            for (sources, arrow) in [(&live.inputs, "-->"), (&live.fetches, "-.->")] {
                for source in sources {
                    _ = writeln!(chart, "    c{source} {arrow} c{id}");
                }
            }
        }
        chart
    }

    pub(crate) fn add_derived<K: Key, V: Value>(
        &self,
        kind: &'static str,
        store: &Store<K, V>,
        node: &Running<impl Inspect>,
        at_work: &AtWork,
    ) {
        let node = node.downgrade();
        self.list(store, |listing| {
            listing.derived = Some((kind, node));
            listing.at_work = Some(at_work.clone());
        });
    }

    fn list<K: Key, V: Value>(&self, store: &Store<K, V>, edit: impl FnOnce(&mut Listing)) {
        let mut state = self.0.lock();
        if state.listings.len() >= state.prune_at {
            state.listings.retain(|_, listing| (listing.store)().is_some());
            state.prune_at = 2 * state.listings.len() + 16;
        }
        let weak = store.downgrade();
        let upgrade = move || {
            let store = weak.upgrade().filter(|store| store.end_reason().is_none())?;
            Some(Box::new(store) as Box<dyn AnyStore>)
        };
        let listing =
            Listing { store: Arc::new(upgrade), derived: None, at_work: None, values: None };
        edit(state.listings.entry(store.id()).or_insert(listing));
    }

    fn live(
        &self,
        patience: Duration,
        details: impl Fn(&mut dyn Inspect) -> Option<Details>,
    ) -> BTreeMap<u64, Live> {
        let listings = self.0.lock().listings.clone();
        let mut collections = BTreeMap::new();
        let mut sources = Vec::new();
        for (id, listing) in listings {
            let Some(store) = (listing.store)() else { continue };
            let mut live = Live::new(store);
            if let Some(node) = listing.derived.as_ref().and_then(|(_, node)| node.upgrade()) {
                match node.try_lock_for(patience) {
                    Some(mut node) => {
                        let Sources { inputs, fetched } = node.sources();
                        live.inputs = inputs.iter().map(|store| store.id()).collect();
                        live.fetches = fetched.iter().map(|store| store.id()).collect();
                        live.fetches.sort_unstable();
                        live.details = details(&mut *node);
                        sources.extend(inputs.into_iter().chain(fetched));
                    }
                    None => live.busy = true,
                }
            }
            collections.insert(id, Live { listing: Some(listing), ..live });
        }
        for store in sources {
            collections.entry(store.id()).or_insert_with(|| Live::new(store));
        }
        collections
    }

    #[inline]
    fn dump(&self, values: bool) -> Json {
        let collections = self.live(LOCK_TIMEOUT, |node| Some(node.details(values))).into_values();
        json!({ "collections": Vec::from_iter(collections.map(|live| live.into_json(values))) })
    }
}

impl Live {
    fn new(store: Box<dyn AnyStore>) -> Self {
        let (inputs, fetches) = Default::default();
        Self { store, listing: None, inputs, fetches, details: None, busy: false }
    }

    #[inline]
    fn into_json(self, values: bool) -> Json {
        let Self { store, listing, inputs, fetches, details, busy } = self;
        let (derived, read_values) = listing.map(|it| (it.derived, it.values)).unwrap_or_default();
        let mut json = json!({
            "id": store.id(),
            "name": store.name(),
            "kind": derived.map_or("store", |(kind, _)| kind),
            "synced": store.is_synced(),
            "keys": sorted(store.keys()),
        });
        if let Some(Details { mut runs, duplicates, index_entries }) = details {
            runs.sort_unstable_by(|a, b| a.input.cmp(&b.input));
            runs.iter_mut().for_each(|run| run.outputs.sort_unstable());
            json["inputs"] = json!(inputs);
            json["fetches"] = json!(fetches);
            json["runs"] = json!(runs);
            json["duplicates"] = json!(sorted(duplicates));
            json["reverseIndexEntries"] = json!(index_entries);
        }
        if busy {
            json["busy"] = json!(true);
        }
        if let Some(read) = read_values.filter(|_| values) {
            json["values"] = read();
        }
        json
    }
}

fn values_of<K: Key, V: Value + Serialize>(store: &WeakStore<K, V>) -> Json {
    let entries = store.upgrade().map(|store| store.entries()).unwrap_or_default();
    let values = entries.into_iter().map(|(key, entry)| {
        let value = serde_json::to_value(&*entry.value());
        (key_text(&key), value.unwrap_or_else(|error| json!({ "error": error.to_string() })))
    });
    Json::Object(values.collect())
}

#[inline]
fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort_unstable();
    texts
}

/// A key as dumps show it: its `Debug` form, without the quotes around a plain string.
pub(crate) fn key_text(key: &impl fmt::Debug) -> String {
    let text = format!("{key:?}");
    match text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(inner) if !inner.contains('"') => inner.to_owned(),
        _ => text,
    }
}

/// Text for a Mermaid label, in which nothing can be taken for syntax or markup.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c.is_alphanumeric() || " -./".contains(c) {
            true => f.write_char(c),
            false => write!(f, "#{};", u32::from(c)),
        })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

/// What a dump asks of a derived collection.
pub(crate) trait Inspect: Send + 'static {
    fn sources(&mut self) -> Sources;
    fn details(&mut self, values: bool) -> Details;
}

/// `None` is one that has stopped since the dump began.
impl<N: Inspect> Inspect for Option<N> {
    fn sources(&mut self) -> Sources {
        self.as_mut().map(N::sources).unwrap_or_default()
    }

    fn details(&mut self, values: bool) -> Details {
        self.as_mut().map(|node| node.details(values)).unwrap_or_default()
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    pub(crate) inputs: Vec<Box<dyn AnyStore>>,
    pub(crate) fetched: Vec<Box<dyn AnyStore>>,
}

#[derive(Default)]
pub(crate) struct Details {
    pub(crate) runs: Vec<RunReport>,
    pub(crate) duplicates: Vec<String>,
    pub(crate) index_entries: usize,
}

/// The latest run for one input.
#[derive(Serialize)]
pub(crate) struct RunReport {
    pub(crate) input: String,
    pub(crate) outcome: Outcome,
    pub(crate) outputs: Vec<String>,
    pub(crate) dependencies: Vec<Json>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    /// For a store that it reads to sync.
    Waiting,
    Done,
    Discarded,
    Panicked,
}

/// A store with any types of key and value.
pub(crate) trait AnyStore {
    fn id(&self) -> u64;
    fn name(&self) -> &str;
    fn is_synced(&self) -> bool;
    fn is_delivering(&self) -> bool;
    fn len(&self) -> usize;
    fn origin(&self) -> Option<u64>;
    fn keys(&self) -> Vec<String>;
}

impl<K: Key, V: Value> AnyStore for Store<K, V> {
    fn id(&self) -> u64 {
        Store::id(self)
    }

    fn name(&self) -> &str {
        Store::name(self)
    }

    fn is_synced(&self) -> bool {
        Store::is_synced(self)
    }

    fn is_delivering(&self) -> bool {
        Store::is_delivering(self)
    }

    fn origin(&self) -> Option<u64> {
        Store::origin(self)
    }

    fn len(&self) -> usize {
        Store::len(self)
    }

    fn keys(&self) -> Vec<String> {
        Store::keys(self).iter().map(key_text).collect()
    }
}
