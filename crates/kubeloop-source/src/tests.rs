/// Runs each function as a test on a paused clock, and again on several threads. It must need no
/// timer, and must not count on the source standing still between two of its statements.
macro_rules! on_both_runtimes {
    ($($test:ident),+) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn paused() { super::$test().await }
            #[tokio::test(flavor = "multi_thread", worker_threads = 3)]
            async fn threaded() { super::$test().await }
        }
    )+};
}

mod costs;
mod details;
mod enqueue;
mod gaps;
mod kind;
mod kind_store;
mod others;
mod predicates;
mod views;

use std::{
    any::Any,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::{ObjectMeta, ResourceExt};
use kubeloop_cache::{Acquired, Cache, Error, Request};
use kubeloop_core::{GroupVersionKind, KindOf, ObjectKey, ResourceInfo, Summary};
use kubeloop_informer::Informer;
use kubeloop_store::{Access, Changes, Entry, Event, Record, Store, Writer};
use kubeloop_workqueue::{
    Key, LOW_PRIORITY as LOW, Queue, Running, Source, SourceState, Started, async_trait, start,
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use crate::*;

const LIMIT: Duration = Duration::from_secs(120);

fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

fn is_threaded() -> bool {
    Handle::current().metrics().num_workers() > 1
}

/// Lets everything happen that needs no timer.
async fn settle() {
    if !is_threaded() {
        return sleep(Duration::from_millis(1)).await;
    }
    // A worker's count is odd while it is parked. All must stay so while the queue is seen empty.
    let (runtime, deadline) = (Handle::current().metrics(), Instant::now() + LIMIT);
    let counts = || (0..runtime.num_workers()).map(|n| runtime.worker_park_unpark_count(n));
    loop {
        let parked = Vec::from_iter(counts().filter(|count| count % 2 == 1));
        if runtime.global_queue_depth() == 0
            && parked.len() == runtime.num_workers()
            && counts().eq(parked)
        {
            return;
        }
        assert!(Instant::now() < deadline, "the runtime never became idle");
        std::thread::yield_now();
    }
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::namespaced("ns", name)
}

/// Version 1 of an object whose UID is its name.
fn object(name: &str) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        namespace: Some("ns".into()),
        uid: Some(name.into()),
        resource_version: Some("1".into()),
        generation: Some(1),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, ..ConfigMap::default() }
}

/// An object whose label `to` names another.
fn pointer(name: &str, to: &str) -> ConfigMap {
    let mut object = object(name);
    object.labels_mut().insert("to".into(), to.into());
    object
}

fn target(object: &ConfigMap) -> Option<ObjectKey> {
    object.labels().get("to").map(|name| key(name))
}

/// Empties the queue, and gives each key with its priority, sorted.
async fn drain<K: Key + Ord>(queue: &Queue<K>) -> Vec<(K, i32)> {
    settle().await;
    let claims = std::iter::from_fn(|| queue.try_next());
    let mut keys: Vec<_> = claims.map(|claim| (claim.key().clone(), claim.priority())).collect();
    keys.sort();
    keys
}

#[track_caller]
fn assert_keys(found: Vec<(ObjectKey, i32)>, expected: &[(&str, i32)]) {
    assert_eq!(found, Vec::from_iter(expected.iter().map(|(name, level)| (key(name), *level))));
}

async fn synced<K: Key>(source: impl Source<K>) -> (Queue<K>, Running) {
    let queue = Queue::new();
    let running = start(source, &queue);
    let outcome = running.wait_synced(LIMIT).await;
    assert!(matches!(outcome, Started::Synced), "{outcome:?}");
    (queue, running)
}

/// A cache of ConfigMaps, whose entries are packed as an informer's are.
struct Fake {
    view: Mutex<(Writer<ObjectKey, ConfigMap>, Store<ObjectKey, ConfigMap>)>,
    /// What every request fails with.
    error: Mutex<Option<Error>>,
    requests: Mutex<Vec<Instant>>,
    decodes: Arc<AtomicUsize>,
}

struct Packed {
    summary: Summary,
    value: ConfigMap,
    decodes: Arc<AtomicUsize>,
}

impl Record<ConfigMap> for Packed {
    fn read(self: Arc<Self>, _: Access) -> Arc<ConfigMap> {
        self.decodes.fetch_add(1, Relaxed);
        Arc::new(self.value.clone())
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.summary)
    }
}

impl Fake {
    fn unsynced() -> Arc<Self> {
        Arc::new(Self {
            view: Mutex::new(Store::new("maps")),
            error: Mutex::default(),
            requests: Mutex::default(),
            decodes: Arc::default(),
        })
    }

    fn with(objects: impl IntoIterator<Item = ConfigMap>) -> Arc<Self> {
        let fake = Self::unsynced();
        objects.into_iter().for_each(|object| fake.put(object));
        fake.mark_synced();
        fake
    }

    fn store(&self) -> Store<ObjectKey, ConfigMap> {
        self.view.lock().1.clone()
    }

    fn mark_synced(&self) {
        self.view.lock().0.mark_synced();
    }

    /// Stores the next version of an object.
    fn put(&self, mut value: ConfigMap) {
        let key = ObjectKey::of(&value);
        if let Some(old) = self.store().entry(&key) {
            let old = old.summary::<Summary>().unwrap().resource_version().to_string();
            value.metadata.resource_version = Some((old.parse::<u32>().unwrap() + 1).to_string());
        }
        let packed = Packed { summary: Summary::of(&value), value, decodes: self.decodes.clone() };
        self.apply(|changes| changes.insert(key, Entry::from_record(Arc::new(packed))));
    }

    fn delete(&self, name: &str) {
        self.apply(|changes| changes.remove(key(name)));
    }

    fn resync(&self, name: &str) {
        self.apply(|changes| changes.touch(key(name)));
    }

    fn apply(&self, change: impl FnOnce(&mut Changes<ObjectKey, ConfigMap>)) {
        let mut changes = Changes::new();
        change(&mut changes);
        self.view.lock().0.apply(changes);
    }

    fn fail(&self, error: Option<Error>) {
        *self.error.lock() = error;
    }

    fn source<K: Key>(self: &Arc<Self>, enqueue: Enqueue<ConfigMap, K>) -> Kind<ConfigMap, K> {
        Kind::new(self.clone(), KindOf::new(), enqueue)
    }
}

#[async_trait]
impl Cache for Fake {
    async fn acquire(&self, request: Request) -> Result<Acquired, Error> {
        self.requests.lock().push(Instant::now());
        let resource = self.resolve(request.gvk()).await?;
        Ok(Acquired::new(Informer::from_store(&KindOf::new(), self.store()), resource))
    }

    /// Of all kinds, only Node is cluster-scoped.
    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, Error> {
        match self.error.lock().clone() {
            Some(error) => Err(error),
            None if gvk.kind == "Node" => Ok(ResourceInfo::cluster(gvk.clone(), "nodes")),
            None => Ok(ResourceInfo::namespaced(gvk.clone(), "things")),
        }
    }

    async fn wait_synced(&self, _: Duration) -> Result<(), Error> {
        panic!("a source must wait for its own informer alone")
    }
}

fn other(message: &str) -> Error {
    Error::Other(Arc::new(std::io::Error::other(message)))
}

/// What discovery says of a server that serves nothing.
async fn not_served() -> Error {
    let server = tower::service_fn(async |request: http::Request<_>| {
        let body = match request.uri().path() {
            "/api" => r#"{"kind":"APIVersions","versions":[]}"#,
            _ => r#"{"kind":"APIGroupList","groups":[]}"#,
        };
        let body = kube_client::client::Body::from(body.as_bytes().to_vec());
        Ok::<_, Infallible>(http::Response::new(body))
    });
    let discovery = kubeloop_wire::Discovery::new(kube_client::Client::new(server, "ns"));
    let error = discovery.resolve(KindOf::<ConfigMap>::new().gvk()).await.unwrap_err();
    assert!(error.is_not_served(), "{error}");
    error.into()
}
