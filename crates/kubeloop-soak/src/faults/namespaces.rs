//! Takes the label off one namespace after another, and puts it back the next time. So a namespace
//! can be out while everything else converges.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::Injected;
use crate::{clock, layout, run::World};

/// For a control plane that is restarting.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub(super) async fn inject(world: &World, _: &mut Rng) -> Injected {
    let absent = world.checker.lock().reports.absences.end(clock::now());
    if let Some(namespace) = absent {
        label(world, namespace, true).await?;
        return Ok(Some("namespace joined"));
    }
    // In turn, so that no replica can still be catching up with the same namespace's last absence.
    let namespace = layout::namespace(world.checker.lock().reports.absences.count());
    world.checker.lock().reports.absences.begin(namespace);
    label(world, namespace, false).await?;
    world.checker.lock().reports.absences.acknowledge(clock::now());
    Ok(Some("namespace left"))
}

async fn label(world: &World, namespace: &str, is_served: bool) -> Result<()> {
    let start = Instant::now();
    loop {
        match world.tenants.label(namespace, is_served).await {
            Err(_) if start.elapsed() < LONGEST_WAIT => sleep(Duration::from_millis(250)).await,
            outcome => return outcome,
        }
    }
}
