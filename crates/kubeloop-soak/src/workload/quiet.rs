//! Changes a quiet Report, or what it reads, once in a round. Nothing else can then wake it.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use kube::ResourceExt;
use tokio::time::sleep;

use super::changes;
use crate::{
    check::Reports,
    clock,
    kinds::ReportSpec,
    layout::{self, BUSY_GROUPS, COPIES, GROUP_LABEL},
    run::World,
    tenants::Kind,
};

/// For a run, which a fault may be holding up.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    Get,
    List,
    OnDemand,
}

/// What has been changed in this round, and is now left alone.
#[derive(Default)]
pub(crate) struct Spent {
    /// With their Reports.
    groups: HashSet<usize>,
    pub(super) children: HashSet<String>,
}

/// Changes an object of this kind, or else of any.
pub(crate) async fn change(world: &World, rng: &mut Rng, kind: Option<Kind>) {
    let rng = &mut rng.fork();
    let any = [Kind::Report, Kind::Input, Kind::Output, Kind::Secret][rng.usize(0..4)];
    let Some(report) = spend(world, rng) else { return };
    let made = make(world, rng, kind.unwrap_or(any), report).await.is_ok();
    world.checker.lock().reports.quiet_changes += u64::from(made);
}

/// Picks a Report of a group that is untouched in this round.
fn spend(world: &World, rng: &mut Rng) -> Option<usize> {
    let (objects, spent) = (world.options.objects, &mut world.spent.borrow_mut().groups);
    let groups = BUSY_GROUPS..layout::groups(objects);
    let group = rng.choice(Vec::from_iter(groups.filter(|it| !spent.contains(it))))?;
    spent.insert(group);
    rng.choice(layout::quiet_reports(group, objects))
}

/// Starts a run, and changes what that has read before it ends.
pub(super) async fn change_during_a_run(
    world: &World,
    rng: &mut Rng,
    (report, spec): (usize, ReportSpec),
    read: Read,
) -> Result<()> {
    let (value, lists) = (rng.u32(..), spec.lists || read == Read::List);
    let ([member, _], group) = (layout::member_keys(spec.group), spec.group);
    let (kind, key) = match read {
        Read::Get => (Kind::Input, layout::input_key(group)),
        Read::List => (Kind::Input, member),
        Read::OnDemand => (Kind::Secret, layout::secret_key(group)),
    };
    let is_found = world.tenants.get(kind, &key).await?.is_some_and(|it| {
        read != Read::List || it.labels().get(GROUP_LABEL) == Some(&layout::group_name(group))
    });
    start_slow_run(world, report, ReportSpec { value, lists, secret: true, ..spec }).await?;
    // What the run has not found must appear, or nothing would have changed for it.
    match (kind, is_found) {
        (Kind::Secret, true) => changes::secret(world, rng, group).await,
        (Kind::Secret, false) => changes::put_secret(world, rng, group).await,
        (_, true) => changes::input(world, rng, group, &key).await,
        (_, false) => changes::set_input(world, rng, group, &key, true, true).await,
    }
}

/// Returns once a run has made its reads, and has yet to write.
pub(super) async fn start_slow_run(world: &World, report: usize, spec: ReportSpec) -> Result<()> {
    let began = clock::now();
    changes::put_report(world, report, ReportSpec { work_ms: 700, ..spec }).await?;
    wait_for(world, LONGEST_WAIT, |it| it.working.get(&report) > Some(&began)).await
}

pub(super) async fn wait_for(
    world: &World,
    longest: Duration,
    has_come: impl Fn(&Reports) -> bool,
) -> Result<()> {
    let deadline = clock::now() + longest;
    while !has_come(&world.checker.lock().reports) {
        ensure!(clock::now() < deadline, "the run has not come");
        sleep(POLL).await;
    }
    Ok(())
}

async fn make(world: &World, rng: &mut Rng, kind: Kind, report: usize) -> Result<()> {
    let (spec, choice) = (changes::any_spec(rng, report), rng.u8(0..6));
    let group = spec.group;
    // It keeps its children, since pruning one would bring another run.
    let whole = (report, ReportSpec { copies: COPIES.len(), remote: true, ..spec });
    match (kind, choice) {
        (Kind::Input, 0) => change_during_a_run(world, rng, whole, Read::Get).await,
        (Kind::Input, 1) => change_during_a_run(world, rng, whole, Read::List).await,
        (Kind::Secret, 0) => change_during_a_run(world, rng, whole, Read::OnDemand).await,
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
    let deadline = clock::now() + LONGEST_WAIT;
    while clock::now() < deadline {
        sleep(POLL).await;
        if let Some(child) = world.tenants.get(Kind::Output, &key).await? {
            return changes::delete_output(world, &key, &child).await.map(drop);
        }
    }
    bail!("the child has not come")
}
