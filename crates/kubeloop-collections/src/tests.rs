/// Makes two tests of each function that takes a [`Place`]: one outside a graph, and one in a graph.
macro_rules! in_both_places {
    ($($name:ident,)*) => {
        mod alone {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                super::$name(super::Place(None)).await;
            })*
        }

        mod in_a_graph {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                super::$name(super::Place(Some(crate::Graph::new("graph")))).await;
            })*
        }
    };
}

mod combining;
mod costs;
mod deriving;
mod dumps;
mod fetching;
mod graphs;
mod interleavings;
mod lifetimes;
mod nesting;
mod rounds;
mod scopes;
mod statics;
mod tearing;

use std::{
    any::Any,
    collections::BTreeMap,
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use kubeloop_core::{ObjectKey, Summary};
use kubeloop_store::{
    Access, Changes, Ended, Entry, Index, Record, Store, SubscribeOptions, Subscription,
};
use serde_json::{Value as Json, json};

use crate::*;

type Map = BTreeMap<String, String>;

/// Stands for a Pod, a Service or anything else.
#[derive(Clone, Debug, Default, PartialEq)]
struct Item {
    namespace: Option<String>,
    labels: Option<Map>,
    selector: Option<Map>,
    number: u32,
}

impl Labeled for Item {
    fn label_map(&self) -> Option<&Map> {
        self.labels.as_ref()
    }

    fn namespace_name(&self) -> Option<&str> {
        self.namespace.as_deref()
    }
}

/// Parses `a=1,b=2`. The empty string is an absent map.
fn pairs(text: &str) -> Option<Map> {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    (!text.is_empty()).then(|| pairs.map(|(key, value)| (key.into(), value.into())).collect())
}

fn pod(namespace: &str, labels: &str, number: u32) -> Item {
    Item { namespace: Some(namespace.into()), labels: pairs(labels), selector: None, number }
}

fn service(namespace: &str, selector: &str) -> Item {
    Item { selector: pairs(selector), ..pod(namespace, "", 0) }
}

fn selector(item: &Item) -> Option<&Map> {
    item.selector.as_ref()
}

#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn bump(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// The count since the last call.
    fn take(&self) -> usize {
        self.0.swap(0, Ordering::Relaxed)
    }
}

/// An item held as an informer holds an object: with a summary, and decoded on every read.
struct Packed {
    item: Item,
    summary: Summary,
    decodes: Counter,
}

impl Record<Item> for Packed {
    fn read(self: Arc<Self>, _: Access) -> Arc<Item> {
        self.decodes.bump();
        Arc::new(self.item.clone())
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.summary)
    }
}

fn packed<K>(key: K, uid: &str, item: Item, decodes: &Counter) -> Changes<K, Item> {
    let name = ObjectKey::new(item.namespace.as_deref(), "name");
    let summary = Summary::new(name, uid, "1".into(), item.labels.iter().flatten().collect());
    let mut changes = Changes::new();
    let record = Packed { item, summary, decodes: decodes.clone() };
    changes.insert(key, Entry::from_record(Arc::new(record)));
    changes
}

/// Returns once every task is idle, because only then does a paused clock advance.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

fn set_of<K: Key, V: Value>(contents: impl IntoIterator<Item = (K, V)>) -> StaticSet<K, V> {
    let set = StaticSet::new("set");
    contents.into_iter().for_each(|(key, value)| set.insert(key, value));
    set
}

fn contents<K: Key, V: Value + Clone>(store: &Store<K, V>) -> Vec<(K, V)> {
    let entries = store.entries().into_iter().map(|(key, entry)| (key, (*entry.value()).clone()));
    BTreeMap::from_iter(entries).into_iter().collect()
}

/// Starts collections, all in one graph or all outside any.
#[derive(Clone)]
struct Place(Option<Graph>);

impl Place {
    fn collection(&self, name: &str) -> Builder {
        self.0.as_ref().map_or_else(|| collection(name), |graph| graph.collection(name))
    }
}

/// Records a store's changes from the time that everything has settled.
struct Log<K, V>(Subscription<K, V>);

impl<K: Key, V: Value + Debug> Log<K, V> {
    async fn of(store: &Store<K, V>) -> Self {
        settle().await;
        Self(store.subscribe_with(SubscribeOptions::default().replay(false)))
    }

    /// The changes since the last call, as `+key=value`, `~key=value` or `-key`, ordered by key.
    async fn take(&mut self) -> String {
        settle().await;
        let mut events = Vec::from_iter(self.0.try_batch().into_iter().flatten().flatten());
        events.sort_by(|a, b| a.0.cmp(&b.0));
        let lines = events.iter().map(|(key, event)| match (event.before(), event.after()) {
            (None, Some(new)) => format!("+{key:?}={new:?}"),
            (Some(_), Some(new)) => format!("~{key:?}={new:?}"),
            (_, None) => format!("-{key:?}"),
        });
        Vec::from_iter(lines).join(" ").replace('"', "")
    }
}

/// What the registry's dump says of the collection with this name.
fn dumped(registry: &Registry, name: &str) -> Json {
    let dump = registry.json();
    let mut collections = dump["collections"].as_array().unwrap().iter();
    collections.find(|it| it["name"] == name).cloned().unwrap_or_default()
}
