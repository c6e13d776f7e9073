//! Faults of the leader's process.

use fastrand::Rng;

use super::{
    Injected,
    process::{self, VETERAN},
};
use crate::run::World;

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let (fleet, choice) = (&world.fleet, rng.u8(0..6));
    let leader = world.server.leader().await.filter(|it| fleet.numbers().contains(it));
    let Some(leader) = leader else { return Ok(None) };
    Ok(Some(match choice {
        0..3 if leader != VETERAN => {
            let kill = choice < 2;
            fleet.end(leader, kill).await?;
            fleet.spawn()?;
            if kill { "leader killed" } else { "leader terminated" }
        }
        0 | 3 | 4 => {
            process::pause(world, leader, rng).await?;
            "leader paused past its lease"
        }
        _ => {
            process::cut_off(world, leader, rng).await?;
            "leader cut off"
        }
    }))
}
