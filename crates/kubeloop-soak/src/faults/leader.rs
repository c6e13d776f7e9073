//! Faults of the leader's process.

use fastrand::Rng;
use kubeloop_envtest::Signal;
use tokio::time::sleep;

use super::{Injected, some_time};
use crate::{check::Outage, clock, run::World, timing::LEASE_DURATION};

/// This replica is never ended, so that a leak has the whole run to show.
const VETERAN: usize = 0;

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let fleet = &world.fleet;
    let (choice, outage) = (rng.u8(0..6), LEASE_DURATION + some_time(rng, 1_000..4_000));
    let Some(leader) = world.server.leader().await else { return Ok(None) };
    let Some(proxy) = fleet.proxy(leader) else { return Ok(None) };
    let from = clock::now();
    let (name, paused) = match choice {
        0..3 if leader != VETERAN => {
            let kill = choice < 2;
            fleet.end(leader, kill).await?;
            fleet.spawn()?;
            return Ok(Some(if kill { "leader killed" } else { "leader terminated" }));
        }
        0 | 3 | 4 => {
            fleet.signal(leader, Signal::Pause)?;
            sleep(outage).await;
            fleet.signal(leader, Signal::Resume)?;
            ("leader paused past its lease", true)
        }
        _ => {
            proxy.refuse_connections().await?;
            sleep(outage).await;
            proxy.accept_connections().await?;
            ("leader cut off", false)
        }
    };
    world.checker.lock().outage(leader, Outage { from, to: clock::now(), paused });
    Ok(Some(name))
}
