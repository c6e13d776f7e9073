//! Journals the stores, a collection derived from them, and the process's own size.

use std::{convert::Infallible, fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{cache::Cache, collections::collection, core::Object, prelude::*};
use tokio::time::{interval, sleep};

use super::reconcile::gadget_key;
use crate::{
    journal::{Contents, Entry, Level, State, StoreName},
    kinds::{Gadget, Input, NAMESPACE, OWNER_LABEL, Order},
};

const PERIOD: Duration = Duration::from_millis(250);
/// While a store has no events.
const TICKS_PER_READ: u64 = 16;

pub(super) async fn stores(cache: Arc<dyn Cache>) -> Infallible {
    let (orders, gadgets, children) =
        tokio::join!(store::<Order>(&cache), store::<Gadget>(&cache), store::<ConfigMap>(&cache));
    let fetched = (gadgets.clone(), children.clone());
    let summaries = collection("summaries").map(&orders, move |cx, _, order| {
        let gadget = cx.get(&fetched.0, &gadget_key(order));
        let size = gadget.map_or("none".into(), |gadget| gadget.spec.value.to_string());
        let children = cx.all(&fetched.1).labels([(OWNER_LABEL, order.uid()?)]).keys();
        Some(format!("{size} {}", Vec::from_iter(children.iter().map(ObjectKey::name)).join(",")))
    });
    tokio::join!(
        follow(StoreName::Orders, orders, State::of),
        follow(StoreName::Gadgets, gadgets, State::of),
        follow(StoreName::Children, children, State::of),
        async { follow(StoreName::Inputs, store::<Input>(&cache).await, State::of).await },
        follow(StoreName::Summaries, summaries, |text: &String| State::Summary(text.clone())),
    );
    std::future::pending().await
}

async fn store<T: Object<DynamicType = ()>>(cache: &Arc<dyn Cache>) -> Store<ObjectKey, T> {
    loop {
        match cache.informer(&KindOf::new()).await {
            Ok(informer) => return informer.store(),
            Err(_) => sleep(PERIOD).await,
        }
    }
}

async fn follow<V: Send + Sync + 'static>(
    name: StoreName,
    store: Store<ObjectKey, V>,
    state: impl Fn(&V) -> State,
) {
    let (mut notices, mut ticks, mut last) = (store.subscribe(), interval(PERIOD), None);
    // Reading a whole store is costly, and its contents matter only at rest.
    let mut quiet_ticks = 0;
    loop {
        tokio::select! {
            notice = notices.next() => match notice.inspect(|_| quiet_ticks = 0) {
                Some(Notice::Change(key, event)) if event.is_out_of_scope() && name == StoreName::Inputs => {
                    Entry::OutOfScope { key: text(&key) }.record();
                }
                Some(Notice::Change(key, event)) => {
                    let [old, new] = [event.before(), event.after()].map(|it| it.map(|it| state(it)));
                    Entry::Change { store: name, name: text(&key), old, new }.record();
                }
                Some(_) => {}
                None => return,
            },
            _ = ticks.tick(), if store.is_synced() => {
                quiet_ticks += 1;
                if quiet_ticks % TICKS_PER_READ != 3 {
                    continue;
                }
                let entries = store.entries().into_iter();
                let contents: Contents =
                    entries.map(|(key, entry)| (text(&key), state(&entry.value()))).collect();
                if last.replace(contents.clone()).as_ref() != Some(&contents) {
                    Entry::Contents { store: name, contents }.record();
                }
            }
        }
    }
}

fn text(key: &ObjectKey) -> String {
    if key.namespace() == Some(NAMESPACE) { key.name().into() } else { key.to_string() }
}

pub(super) async fn levels() -> Result<()> {
    loop {
        let status = fs::read_to_string("/proc/self/status")?;
        let heap =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        let files =
            fs::read_dir("/proc/self/fd")?.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        Entry::Level(Level {
            heap_kib: heap.context("no RssAnon in /proc/self/status")?.trim().parse()?,
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            sockets: files.filter(|file| file.to_string_lossy().starts_with("socket:")).count(),
        })
        .record();
        sleep(PERIOD).await;
    }
}
