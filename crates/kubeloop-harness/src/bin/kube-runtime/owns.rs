//! A controller for ReplicaSets that owns Pods.

use std::{
    future::ready,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube_client::{Api, Client};
use kube_core::PartialObjectMeta;
use kube_runtime::{Controller, WatchStreamExt, controller, watcher};
use kubeloop_harness::probe::owns::Progress;

pub(super) async fn queue(client: Client, progress: Arc<Progress>) -> Result<usize> {
    let config = watcher::Config::default().streaming_lists();
    let listed = Arc::new(AtomicUsize::new(0));
    // The stream that `Controller::owns` makes, which does not say when its list has ended.
    let pods = watcher(Api::<PartialObjectMeta<Pod>>::all(client.clone()), config.clone());
    let pods = pods.inspect_ok({
        let (progress, listed) = (progress.clone(), listed.clone());
        move |event| match event {
            watcher::Event::InitApply(_) => _ = listed.fetch_add(1, Relaxed),
            watcher::Event::InitDone => _ = progress.queued.set(()),
            _ => {}
        }
    });
    let results = Controller::new(Api::<ReplicaSet>::all(client), config)
        .owns_stream(pods.touched_objects())
        .with_config(controller::Config::default().concurrency(16))
        .run(
            |set, progress| {
                progress.reconciled(&set);
                ready(io::Result::Ok(controller::Action::await_change()))
            },
            |_, _, _| controller::Action::await_change(),
            progress.clone(),
        );
    tokio::spawn(results.count());
    progress.queued.wait().await;
    Ok(listed.load(Relaxed))
}
