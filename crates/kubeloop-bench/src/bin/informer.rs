//! kubeloop's informer, in a program that holds nothing else, because its code counts as memory.

use std::hint::black_box;

use anyhow::Result;
use clap::Parser;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_client::Client;
use kube_core::PartialObjectMeta;
use kubeloop_core::Object;
use kubeloop_harness::{
    probe::{
        self,
        sync::{self, Progress, Set, count_update},
    },
    widgets::Widget,
};
use kubeloop_informer::{Informer, Packing, Settings};
use kubeloop_store::Notice;
use tokio::sync::watch;

#[derive(Parser)]
enum Probe {
    /// Fills a cache, with a subscriber attached
    Sync {
        #[command(flatten)]
        args: sync::Args,
        /// Turns packing off
        #[arg(long)]
        unpacked: bool,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Probe::Sync { args, unpacked } = Probe::parse();
    let packing = if unpacked { Packing::Never } else { Packing::default() };
    let start = match args.set {
        Set::Pods => start::<Pod>,
        Set::Metadata => start::<PartialObjectMeta<Pod>>,
        Set::Widgets => start::<Widget>,
        Set::Secrets => start::<Secret>,
    };
    probe::run(sync::measure(args, move |client, progress| start(client, args, packing, progress)))
        .await
}

fn start<T: Object<DynamicType = ()>>(
    client: Client,
    args: sync::Args,
    packing: Packing,
    progress: watch::Sender<Progress>,
) -> Result<()> {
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
