//! Replicas of a sharded operator that come and go.

use fastrand::Rng;

use super::{
    Injected,
    process::{self, VETERAN},
};
use crate::run::World;

const FEWEST: usize = 2;
const MOST: usize = 4;

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let (fleet, numbers) = (&world.fleet, world.fleet.numbers());
    let (choice, pick) = (rng.u8(0..8), rng.usize(..));
    let any = numbers[pick % numbers.len()];
    let mortal = Vec::from_iter(numbers.iter().filter(|&&it| it != VETERAN));
    Ok(Some(match choice {
        0 => {
            process::pause(world, any, rng).await?;
            "member paused past its lease"
        }
        1 => {
            process::cut_off(world, any, rng).await?;
            "member cut off"
        }
        _ if numbers.len() == FEWEST || (choice < 5 && numbers.len() < MOST) => {
            fleet.spawn()?;
            "member joined"
        }
        _ => {
            let number = *mortal[pick % mortal.len()];
            // One that has only just been started has no handler for SIGTERM yet.
            let kill = rng.u8(0..3) == 0 || world.checker.lock().ports(number).is_none();
            fleet.end(number, kill).await?;
            if kill { "member killed" } else { "member left" }
        }
    }))
}
