//! The life of a cache: its first list, a stream of updates, a relist. `go/sync.go` does the same.

use std::{fmt::Debug, hint::black_box};

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_client::{Api, Client};
use kube_core::PartialObjectMeta;
use kube_runtime::{WatchStreamExt, reflector, watcher};
use kubeloop_bench::process;
use kubeloop_core::Object;
use kubeloop_informer::{Informer, Packing, Settings};
use kubeloop_store::Notice;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Figures, Library, SETTLE, Stopwatch, connect, figures};
use crate::data::widgets::Widget;

#[derive(clap::Args)]
pub(crate) struct Args {
    library: Library,
    set: Set,
    /// Stops as soon as the cache has synced
    #[arg(long)]
    brief: bool,
    /// Then asks a replay server for this many updates
    #[arg(long, default_value_t = 0)]
    updates: usize,
    /// Then makes the watch expire
    #[arg(long)]
    relist: bool,
    /// Turns kubeloop's packing off
    #[arg(long)]
    unpacked: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Set {
    Pods,
    Metadata,
    Widgets,
    Secrets,
}

trait Kind: Object<DynamicType = ()> + Clone + Debug {}

impl<T: Object<DynamicType = ()> + Clone + Debug> Kind for T {}

#[derive(Default)]
struct Progress {
    /// How many lists have been stored.
    lists: usize,
    objects: usize,
    /// Whether the subscriber has had the first list.
    delivered: bool,
    /// Whether it has had all of the updates.
    updated: bool,
}

pub(super) async fn run(args: Args) -> Result<Figures> {
    match args.set {
        Set::Pods => measure::<Pod>(args).await,
        Set::Metadata => measure::<PartialObjectMeta<Pod>>(args).await,
        Set::Widgets => measure::<Widget>(args).await,
        Set::Secrets => measure::<Secret>(args).await,
    }
}

async fn measure<T: Kind>(args: Args) -> Result<Figures> {
    let expire = CancellationToken::new();
    let client = connect::expiring(expire.clone()).await?;
    let (sender, mut progress) = watch::channel(Progress::default());
    let before = process::rss()?;

    let stopwatch = Stopwatch::start()?;
    match args.library {
        Library::Kubeloop => kubeloop::<T>(client.clone(), &args, sender)?,
        Library::KubeRuntime => kube_runtime::<T>(client.clone(), args.updates, sender),
    }
    let objects = progress.wait_for(|it| it.lists > 0).await?.objects;
    let (wall, cpu) = stopwatch.read()?;
    ensure!(objects > 0, "the cache is empty");
    if args.brief {
        return Ok(figures([("objects", objects as f64), ("wall", wall), ("cpu", cpu)]));
    }
    progress.wait_for(|it| it.delivered).await?;
    let (delivered_wall, delivered_cpu) = stopwatch.read()?;
    sleep(SETTLE).await;
    let steady = process::rss()?;
    let mut out = figures([
        ("objects", objects as f64),
        ("wall", wall),
        ("cpu", cpu),
        ("delivered_wall", delivered_wall),
        ("delivered_cpu", delivered_cpu),
        ("peak", process::peak_rss()? as f64),
        ("steady", steady as f64),
        ("grown", steady.saturating_sub(before) as f64),
    ]);

    if args.updates > 0 {
        let stopwatch = Stopwatch::start()?;
        connect::ask_for_updates(&client, args.updates).await?;
        progress.wait_for(|it| it.updated).await?;
        let ((wall, cpu), count) = (stopwatch.read()?, args.updates as f64);
        out.extend(figures([
            ("update_rate", count / wall),
            ("update_cpu", cpu / count),
            ("update_peak", process::peak_rss()? as f64),
        ]));
    }
    if args.relist {
        process::reset_peak()?;
        expire.cancel();
        progress.wait_for(|it| it.lists > 1).await?;
        sleep(SETTLE).await;
        out.insert("relist_peak".into(), process::peak_rss()? as f64);
    }
    Ok(out)
}

fn kubeloop<T: Kind>(client: Client, args: &Args, progress: watch::Sender<Progress>) -> Result<()> {
    let packing = if args.unpacked { Packing::Never } else { Packing::default() };
    let settings = Settings::default().packing(packing);
    let informer = Informer::<T>::builder(client).settings(settings).start()?;
    let (mut notices, mut updates_left) = (informer.store().subscribe(), args.updates);
    let subscriber = progress.clone();
    tokio::spawn(async move {
        while let Some(notice) = notices.next().await {
            match black_box(notice) {
                Notice::Synced => subscriber.send_modify(|it| it.delivered = true),
                Notice::Change(_, event) if event.before().is_some() => {
                    count_update(&mut updates_left, &subscriber);
                }
                _ => {}
            }
        }
    });
    let lists = 1 + u64::from(args.relist);
    tokio::spawn(async move {
        for list in 1..=lists {
            informer.watches()[0].wait_for(|status| status.lists() >= list).await;
            progress
                .send_modify(|it| (it.lists, it.objects) = (it.lists + 1, informer.store().len()));
        }
    });
    Ok(())
}

/// With a streaming list and without `managedFields`, neither of which is its default.
fn kube_runtime<T: Kind>(
    client: Client,
    mut updates_left: usize,
    progress: watch::Sender<Progress>,
) {
    let (store, writer) = reflector::store();
    let events = watcher(Api::<T>::all(client), watcher::Config::default().streaming_lists());
    let events = events.modify(|object| object.meta_mut().managed_fields = None);
    let mut events = events.default_backoff().reflect(writer).boxed();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match black_box(event) {
                Ok(watcher::Event::InitDone) => progress.send_modify(|it| {
                    (it.lists, it.objects, it.delivered) = (it.lists + 1, store.len(), true);
                }),
                Ok(watcher::Event::Apply(_)) => count_update(&mut updates_left, &progress),
                _ => {}
            }
        }
    });
}

fn count_update(left: &mut usize, progress: &watch::Sender<Progress>) {
    *left = left.saturating_sub(1);
    if *left == 0 {
        progress.send_modify(|it| it.updated = true);
    }
}
