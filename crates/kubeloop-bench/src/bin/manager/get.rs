//! Reads by key: from kubeloop's store and its client, and from kube-runtime's store.

use std::hint::black_box;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube_runtime::{
    reflector::{self, ObjectRef},
    watcher::Event,
};
use kubeloop::prelude::*;
use kubeloop_harness::{
    connect,
    probe::{Figures, PROBE_TIMEOUT, figures, median},
};
use tokio::time::Instant;

const HOT_KEYS: usize = 32;
const HOT_READS: usize = 100_000;
const HOT_CLIENT_READS: usize = 2_000;
const COLD_READS: usize = 250;
/// Each turn has keys of its own, and each figure is the median of the turns.
const TURNS: usize = 20;

pub(super) async fn run() -> Result<Figures> {
    let manager = Manager::builder("get", connect::client().await?).build()?;
    let informer = manager.cache().informer(&KindOf::<Pod>::new()).await?;
    informer.wait_synced(PROBE_TIMEOUT).await?;
    let (ours, client) = (informer.store(), manager.client());
    let mut keys = ours.keys();
    keys.sort();
    let (theirs, mut writer) = reflector::store();
    let mut pods = Vec::new();
    for key in keys {
        let pod = ours.get(&key).context("a Pod has gone")?;
        writer.apply_watcher_event(&Event::Apply(Pod::clone(&pod)));
        let reference = ObjectRef::from_obj(&*pod);
        pods.push((key, theirs.get(&reference).context("a Pod was not stored")?, reference));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut pods);

    let mut turns = Vec::new();
    for turn in pods.chunks(2 * COLD_READS).take(TURNS) {
        let (cold, for_client) = turn.split_at(turn.len() / 2);
        let hot = || cold.iter().take(HOT_KEYS).cycle();
        let cold_get = time(cold.iter(), |(key, ..)| ours.get(key));
        time(hot().take(4 * HOT_KEYS), |(key, ..)| ours.get(key));

        // Only the client reads these keys, so it alone can have made them hot.
        let keys = Vec::from_iter(for_client.iter().map(|(key, ..)| key));
        let hot_keys = keys[..HOT_KEYS.min(keys.len())].repeat(HOT_CLIENT_READS / HOT_KEYS);
        let client_cold = time_client(&client, &keys).await?;
        time_client(&client, &hot_keys[..hot_keys.len().min(4 * HOT_KEYS)]).await?;
        let client_hot = time_client(&client, &hot_keys).await?;

        turns.push([
            cold_get,
            time(hot().take(HOT_READS), |(key, ..)| ours.get(key)),
            time(hot().take(HOT_READS), |(.., reference)| theirs.get(reference)),
            time(cold.iter(), |(_, pod, _)| Pod::clone(pod)),
            client_cold,
            client_hot,
        ]);
    }
    let column = |index: usize| median(turns.iter().map(|turn| turn[index]).collect());
    Ok(figures([
        ("cold", column(0)),
        ("hot", column(1)),
        ("kube_runtime", column(2)),
        ("clone_cold", column(3)),
        ("client_cold", column(4)),
        ("client_hot", column(5)),
    ]))
}

/// Seconds per item, which include dropping the result.
pub(super) fn time<I, R>(items: impl Iterator<Item = I>, work: impl Fn(I) -> R) -> f64 {
    let start = Instant::now();
    let count = items.fold(0, |count, item| {
        black_box(work(item));
        count + 1
    });
    start.elapsed().as_secs_f64() / f64::from(count)
}

/// Seconds per key. A replay server has no single Pods, so a read that asks it fails.
async fn time_client(client: &Client, keys: &[&ObjectKey]) -> Result<f64> {
    let start = Instant::now();
    for key in keys {
        black_box(client.get::<Pod>(key).await?.context("the client did not use the cache")?);
    }
    Ok(start.elapsed().as_secs_f64() / keys.len() as f64)
}
