//! Reads by key, from kubeloop's store and from kube-runtime's with the same Pods.

use std::{hint::black_box, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube_runtime::{
    reflector::{self, ObjectRef},
    watcher::Event,
};
use kubeloop_informer::Informer;
use tokio::time::Instant;

use super::{Figures, connect, figures, median};

const HOT_KEYS: usize = 32;
const HOT_READS: usize = 100_000;
/// The keys are split between this many turns.
const TURNS: usize = 20;

pub(super) async fn run() -> Result<Figures> {
    let informer = Informer::<Pod>::builder(connect::client().await?).start()?;
    informer.wait_synced(Duration::from_secs(120)).await?;
    let ours = informer.store();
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

    let turns = pods.chunks(pods.len().div_ceil(TURNS)).map(|cold| {
        let hot = || cold.iter().take(HOT_KEYS).cycle();
        let cold_get = time(cold.iter(), |(key, ..)| ours.get(key));
        time(hot().take(4 * HOT_KEYS), |(key, ..)| ours.get(key));
        [
            cold_get,
            time(hot().take(HOT_READS), |(key, ..)| ours.get(key)),
            time(hot().take(HOT_READS), |(.., reference)| theirs.get(reference)),
            time(cold.iter(), |(_, pod, _)| Pod::clone(pod)),
            time(hot().take(cold.len()), |(_, pod, _)| Pod::clone(pod)),
        ]
    });
    let turns: Vec<_> = turns.collect();
    let column = |index: usize| median(turns.iter().map(|turn| turn[index]).collect());
    Ok(figures([
        ("cold", column(0)),
        ("hot", column(1)),
        ("kube_runtime", column(2)),
        ("clone_cold", column(3)),
        ("clone_hot", column(4)),
    ]))
}

/// Seconds per item, which include dropping the result.
fn time<I, R>(items: impl Iterator<Item = I>, work: impl Fn(I) -> R) -> f64 {
    let start = Instant::now();
    let count = items.fold(0, |count, item| {
        black_box(work(item));
        count + 1
    });
    start.elapsed().as_secs_f64() / f64::from(count)
}
