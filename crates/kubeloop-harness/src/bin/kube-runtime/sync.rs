//! A reflector, with a subscriber attached.

use std::{fmt::Debug, hint::black_box};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_client::{Api, Client, Resource};
use kube_core::PartialObjectMeta;
use kube_runtime::{WatchStreamExt, reflector, watcher};
use kubeloop_harness::{
    probe::{
        Figures,
        sync::{self, Progress, Set, count_update},
    },
    widgets::Widget,
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub(super) async fn run(args: sync::Args) -> Result<Figures> {
    let start = match args.set {
        Set::Pods => start::<Pod>,
        Set::Metadata => start::<PartialObjectMeta<Pod>>,
        Set::Widgets => start::<Widget>,
        Set::Secrets => start::<Secret>,
    };
    sync::measure(args, |client, progress| {
        start(client, args.updates, progress);
        Ok(())
    })
    .await
}

/// With a streaming list and without `managedFields`, neither of which is its default.
fn start<T>(client: Client, mut updates_left: usize, progress: watch::Sender<Progress>)
where
    T: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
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
