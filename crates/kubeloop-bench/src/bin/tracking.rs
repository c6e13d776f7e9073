//! What tracked reads cost: memory for each dependency, and CPU for each change as primaries multiply.
//!
//! The stores are in memory, so no server has a part in the figures.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_core::ObjectMeta;
use kubeloop::{
    cache::{self, Acquired, Cache, Request, async_trait},
    controller::{Controller, Error},
    core::{LabelFilter, ResourceInfo},
    prelude::*,
    reconcile::Builder,
    store::Writer,
};
use kubeloop_harness::process;

const SIZES: [usize; 2] = [10_000, 100_000];
/// Each primary depends on this many Secrets of its own.
const READS: usize = 4;
const CHANGES: usize = 10_000;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, Debug)]
enum Read {
    Get,
    List,
}

struct Stores(Informer<ConfigMap>, Informer<Secret>);

#[async_trait]
impl Cache for Stores {
    async fn acquire(&self, request: Request) -> Result<Acquired, cache::Error> {
        let resource = self.resolve(request.gvk()).await?;
        Ok(match request.is::<Secret>() {
            true => Acquired::new(self.1.clone(), resource),
            false => Acquired::new(self.0.clone(), resource),
        })
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<ResourceInfo, cache::Error> {
        Ok(ResourceInfo::namespaced(gvk.clone(), &format!("{}s", gvk.kind.to_lowercase())))
    }
}

#[derive(Default)]
struct Counts {
    reads: AtomicUsize,
    reconciles: AtomicUsize,
}

struct Rig {
    controller: Controller<ObjectKey>,
    counts: Arc<Counts>,
    secrets: Writer<ObjectKey, Secret>,
    _primaries: Writer<ObjectKey, ConfigMap>,
    size: usize,
    version: usize,
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::namespaced("production", name)
}

fn metadata(name: &str, version: usize) -> ObjectMeta {
    ObjectMeta {
        namespace: Some("production".into()),
        name: Some(name.into()),
        uid: Some(name.into()),
        resource_version: Some(version.to_string()),
        labels: Some([("name".into(), name.into())].into()),
        ..ObjectMeta::default()
    }
}

async fn reconcile(
    name: String,
    client: Client,
    read: Read,
    counts: Arc<Counts>,
) -> Result<Action, Error> {
    for n in 0..counts.reads.load(Relaxed) {
        let name = format!("{name}-{n}");
        let found = match read {
            Read::Get => client.get::<Secret>(&key(&name)).await?.iter().count(),
            Read::List => {
                let selection = Selection::<Secret>::new().namespace("production");
                client.list(&selection.labels(LabelFilter::equal("name", &name)?)).await?.len()
            }
        };
        assert_eq!(found, 1);
    }
    counts.reconciles.fetch_add(1, Relaxed);
    Ok(Action::done())
}

impl Rig {
    /// Once it has run, every primary has been reconciled and has read nothing.
    async fn new(size: usize, read: Read) -> Result<Self> {
        let ((primaries, primary_store), (secrets, secret_store)) =
            (Store::new("a"), Store::new("b"));
        for name in (0..size).map(|n| format!("application-{n}")) {
            primaries.insert(
                key(&name),
                ConfigMap { metadata: metadata(&name, 1), ..Default::default() },
            );
            for name in (0..READS).map(|n| format!("{name}-{n}")) {
                secrets.insert(
                    key(&name),
                    Secret { metadata: metadata(&name, 1), ..Default::default() },
                );
            }
        }
        primaries.mark_synced();
        secrets.mark_synced();
        // The store's own indexes are not the tracker's cost.
        drop(
            Selection::new()
                .namespace("production")
                .labels("name=x".parse()?)
                .select(&secret_store),
        );
        let stores = Stores(
            Informer::from_store(&KindOf::new(), primary_store),
            Informer::from_store(&KindOf::new(), secret_store),
        );
        let server = tower::service_fn(async |_| -> Result<http::Response<String>, Infallible> {
            panic!("a read went to the server")
        });
        let client =
            Client::builder("bench", kube_client::Client::new(server, "default")).build()?;
        let counts = Arc::new(Counts::default());
        let shared = counts.clone();
        let controller = Builder::new("bench", client, stores, KindOf::<ConfigMap>::new())
            .reads(KindOf::<Secret>::new())
            .reconcile_with(move |it, client| {
                reconcile(it.name_any(), client, read, shared.clone())
            });
        controller.start().await?;
        let rig = Self { controller, counts, secrets, _primaries: primaries, size, version: 1 };
        rig.reconciled(size).await;
        Ok(rig)
    }

    async fn reconciled(&self, count: usize) {
        while self.counts.reconciles.load(Relaxed) < count {
            tokio::task::yield_now().await;
        }
        assert_eq!(self.counts.reconciles.swap(0, Relaxed), count);
    }

    async fn start_reading(&self) {
        self.counts.reads.store(READS, Relaxed);
        (0..self.size)
            .for_each(|n| self.controller.handle().enqueue(key(&format!("application-{n}"))));
        self.reconciled(self.size).await;
    }

    /// The CPU time for each change, with the reconcile that it triggers.
    async fn change(&mut self) -> Result<Duration> {
        self.version += 1;
        let start = process::cpu()?;
        for n in 0..CHANGES {
            let name = format!("application-{}-0", n * (self.size / CHANGES));
            let secret = Secret { metadata: metadata(&name, self.version), ..Default::default() };
            self.secrets.insert(key(&name), secret);
            self.reconciled(1).await;
        }
        Ok((process::cpu()? - start) / CHANGES as u32)
    }
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("| Read | Primaries | Bytes for each dependency | µs for each change (quartiles) |");
    println!("|---|--:|--:|--:|");
    for read in [Read::Get, Read::List] {
        let mut rigs = Vec::new();
        for size in SIZES {
            let rig = runtime.block_on(Rig::new(size, read))?;
            let grown = allocation_counter::measure(|| runtime.block_on(rig.start_reading()));
            rigs.push((rig, grown.bytes_current / (size * READS) as i64, Vec::new()));
        }
        for _ in 0..ROUNDS {
            for (rig, _, times) in &mut rigs {
                times.push(runtime.block_on(rig.change())?.as_secs_f64() * 1e6);
            }
        }
        for (rig, bytes, mut times) in rigs {
            times.sort_by(f64::total_cmp);
            let [low, median, high] = [1, 2, 3].map(|quarter| times[ROUNDS * quarter / 4]);
            println!("| {read:?} | {} | {bytes} | {median:.1} ({low:.1}–{high:.1}) |", rig.size);
        }
    }
    Ok(())
}
