//! The seeded schedule of faults. Its lanes run side by side, so faults of different kinds overlap.

mod cluster;
mod leader;
mod network;
mod objects;

use std::{ops::Range, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

use crate::run::World;

/// The name of a fault that took effect, or `None` if there was nothing for it to hit.
type Injected = Result<Option<&'static str>>;

/// Injects faults until `until`, and returns once the last one is over.
pub(crate) async fn run(world: &World, rng: &mut Rng, until: Instant) -> Result<()> {
    tokio::try_join!(
        lane(world, rng.fork(), until, 0..1_000, network::inject),
        lane(world, rng.fork(), until, 0..2_000, network::inject),
        lane(world, rng.fork(), until, 1_000..5_000, objects::inject),
        lane(world, rng.fork(), until, 3_000..20_000, leader::inject),
        lane(world, rng.fork(), until, 3_000..20_000, cluster::inject),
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

fn some_time(rng: &mut Rng, millis: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(millis))
}

async fn linger(rng: &mut Rng, millis: Range<u64>) {
    sleep(some_time(rng, millis)).await;
}
