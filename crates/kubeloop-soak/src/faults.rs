//! The seeded schedule of faults. Its lanes run side by side, so faults of different kinds overlap.

mod cluster;
mod leader;
mod members;
mod namespaces;
mod network;
mod objects;
mod process;

use std::{ops::Range, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{run::World, workload::quiet};

/// The name of a fault that took effect, or `None` if there was nothing for it to hit.
type Injected = Result<Option<&'static str>>;

/// Injects faults until `until`, and returns once the last one is over.
///
/// A new leader or a new holder of a slot runs every key, which would hide a lost wake-up. So a
/// round that `is_mild` has no fault that costs a replica its Lease.
pub(crate) async fn run(world: &World, rng: &mut Rng, until: Instant, is_mild: bool) -> Result<()> {
    let severe_until = if is_mild { Instant::now() } else { until };
    let process_gap = if world.options.sharded { 1_000..8_000 } else { 3_000..20_000 };
    let process = async |world: &World, rng: &mut Rng| {
        if world.options.sharded && rng.u8(0..4) > 0 {
            beside_a_change(world, rng, members::inject).await
        } else {
            beside_a_change(world, rng, leader::inject).await
        }
    };
    let cluster =
        async |world: &World, rng: &mut Rng| beside_a_change(world, rng, cluster::inject).await;
    tokio::try_join!(
        lane(world, rng.fork(), until, 0..1_000, network::inject_for_orders),
        lane(world, rng.fork(), until, 0..2_000, network::inject_for_orders),
        lane(world, rng.fork(), until, 0..1_000, network::inject_for_reports),
        lane(world, rng.fork(), until, 0..2_000, network::inject_for_reports),
        lane(world, rng.fork(), until, 4_000..12_000, namespaces::inject),
        lane(world, rng.fork(), until, 1_000..5_000, objects::inject),
        lane(world, rng.fork(), severe_until, process_gap, process),
        lane(world, rng.fork(), severe_until, 3_000..20_000, cluster),
    )?;
    Ok(())
}

async fn lane(
    world: &World,
    mut rng: Rng,
    until: Instant,
    gap_ms: Range<u64>,
    inject: impl AsyncFn(&World, &mut Rng) -> Injected,
) -> Result<()> {
    loop {
        sleep_until(until.min(Instant::now() + some_time(&mut rng, gap_ms.clone()))).await;
        if Instant::now() >= until {
            return Ok(());
        }
        let began = world.elapsed();
        if let Some(name) = inject(world, &mut rng.fork()).await? {
            world.count_fault(name, began);
        }
    }
}

/// Changes something quiet while the fault lasts.
async fn beside_a_change(
    world: &World,
    rng: &mut Rng,
    inject: impl AsyncFn(&World, &mut Rng) -> Injected,
) -> Injected {
    let mut other = rng.fork();
    let change = async {
        linger(&mut other, 0..3_000).await;
        quiet::change(world, &mut other, None).await;
    };
    tokio::join!(inject(world, rng), change).0
}

fn some_time(rng: &mut Rng, millis: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(millis))
}

async fn linger(rng: &mut Rng, millis: Range<u64>) {
    sleep(some_time(rng, millis)).await;
}
