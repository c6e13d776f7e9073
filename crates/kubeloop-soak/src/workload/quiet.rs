//! Changes a quiet Report, or what it reads, once in a round. Nothing else can then wake it.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail};
use fastrand::Rng;
use tokio::time::sleep;

use super::changes;
use crate::{
    kinds::ReportSpec,
    layout::{self, BUSY_GROUPS, COPIES},
    run::World,
    tenants::Kind,
};

/// What has been changed in this round, and is now left alone.
#[derive(Default)]
pub(crate) struct Spent {
    /// With their Reports.
    groups: HashSet<usize>,
    pub(super) children: HashSet<String>,
}

/// Changes an object of this kind, or else of any.
pub(crate) async fn change(world: &World, rng: &mut Rng, kind: Option<Kind>) {
    let (rng, objects) = (&mut rng.fork(), world.options.objects);
    let kind =
        kind.unwrap_or([Kind::Report, Kind::Input, Kind::Output, Kind::Secret][rng.usize(0..4)]);
    let groups = BUSY_GROUPS..layout::groups(objects);
    let unspent = Vec::from_iter(groups.filter(|it| !world.spent.borrow().groups.contains(it)));
    let Some(group) = rng.choice(unspent) else { return };
    world.spent.borrow_mut().groups.insert(group);
    let Some(report) = rng.choice(layout::quiet_reports(group, objects)) else { return };
    let made = make(world, rng, kind, group, report).await.is_ok();
    world.checker.lock().reports.quiet_changes += u64::from(made);
}

async fn make(world: &World, rng: &mut Rng, kind: Kind, group: usize, report: usize) -> Result<()> {
    let (spec, choice) = (changes::any_spec(rng, report), rng.u8(0..6));
    if matches!(kind, Kind::Input | Kind::Secret) && choice < 3 {
        // So that the change comes while a run is between its reads and its end.
        changes::put_report(world, report, ReportSpec { work_ms: 300, ..spec }).await?;
        sleep(Duration::from_millis(rng.u64(0..300))).await;
    }
    match (kind, choice) {
        (Kind::Input, _) => changes::any_input(world, rng, group).await,
        (Kind::Secret, _) => changes::secret(world, rng, group).await,
        (Kind::Report, 0) => changes::delete_report(world, report).await,
        (Kind::Report, 1) => changes::note(world, rng, kind, &layout::report_key(report)).await,
        (Kind::Report, _) => changes::put_report(world, report, spec).await,
        (Kind::Output, 0..3) => delete_new_child(world, report, spec).await,
        (Kind::Output, _) => changes::child(world, rng, report).await,
    }
}

/// A child that comes and goes in a gap of the watch has no event.
async fn delete_new_child(world: &World, report: usize, spec: ReportSpec) -> Result<()> {
    changes::put_report(world, report, ReportSpec { copies: COPIES.len(), ..spec }).await?;
    let key = layout::output_key(report, COPIES[COPIES.len() - 1]);
    for _ in 0..10 {
        sleep(Duration::from_millis(100)).await;
        if let Some(child) = world.tenants.get(Kind::Output, &key).await? {
            return changes::delete_output(world, &key, &child).await.map(drop);
        }
    }
    bail!("the child has not come")
}
