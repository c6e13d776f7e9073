//! Keeps one replica from the server for longer than its Lease lasts.

use anyhow::{Context, Result};
use fastrand::Rng;
use kubeloop_envtest::Signal;
use tokio::time::sleep;

use super::some_time;
use crate::{check::Outage, clock, run::World, timing::LEASE_DURATION};

/// This replica is never ended, so that a leak has the whole run to show.
pub(super) const VETERAN: usize = 0;

pub(super) async fn pause(world: &World, number: usize, rng: &mut Rng) -> Result<()> {
    let (from, _unreachable) = (clock::now(), world.disturb(Some(number), false));
    world.fleet.signal(number, Signal::Pause)?;
    outlast_lease(rng).await;
    world.fleet.signal(number, Signal::Resume)?;
    world.checker.lock().outage(number, Outage { from, to: clock::now(), paused: true });
    Ok(())
}

pub(super) async fn cut_off(world: &World, number: usize, rng: &mut Rng) -> Result<()> {
    let (from, _unreachable) = (clock::now(), world.disturb(Some(number), false));
    let proxy = world.fleet.proxy(number).context("no such replica")?;
    proxy.refuse_connections().await?;
    outlast_lease(rng).await;
    proxy.accept_connections().await?;
    world.checker.lock().outage(number, Outage { from, to: clock::now(), paused: false });
    Ok(())
}

async fn outlast_lease(rng: &mut Rng) {
    sleep(LEASE_DURATION + some_time(rng, 1_000..4_000)).await;
}
