//! Changes the first few Reports, and what they read, all the time.

use anyhow::Result;
use fastrand::Rng;

use super::{changes, tidy};
use crate::{
    layout::{self, BUSY_GROUPS, BUSY_REPORTS},
    run::World,
    tenants::Kind,
};

pub(super) async fn step(world: &World, rng: &mut Rng) -> Result<()> {
    let (report, group) = (rng.usize(0..BUSY_REPORTS), rng.usize(0..BUSY_GROUPS));
    let spec = changes::any_spec(rng, report);
    match rng.u8(0..20) {
        0..6 => changes::put_report(world, report, spec).await,
        6 => changes::delete_report(world, report).await,
        7 => {
            // Its children are left, and belong to an earlier Report of the same name.
            changes::delete_report(world, report).await?;
            changes::put_report(world, report, spec).await
        }
        8 => changes::note(world, rng, Kind::Report, &layout::report_key(report)).await,
        9..12 => changes::any_input(world, rng, group).await,
        12 => changes::secret(world, rng, group).await,
        13..17 => changes::child(world, rng, report).await,
        _ => tidy::one(world, report).await,
    }
}
