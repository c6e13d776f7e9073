//! Changes a quiet Report, or what it reads, once in a round. Nothing else can then wake it.

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail};
use fastrand::Rng;
use kubeloop_envtest::proxy::Select;
use tokio::time::sleep;

use super::changes;
use crate::{
    clock,
    kinds::ReportSpec,
    layout::{self, BUSY_GROUPS, COPIES},
    run::World,
    tenants::Kind,
};

/// How many groups are kept for [`finish`].
const LAST_CHANGES: usize = 4;
/// For a run, which a fault may be holding up.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Read {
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
    let Some(report) = spend(world, rng, LAST_CHANGES) else { return };
    count(world, make(world, rng, kind.unwrap_or(any), report).await);
}

/// Ends a round with the changes that are easiest to miss. Earlier in the round, a later relist or a
/// new leader would nearly always make up for that.
pub(crate) async fn finish(world: &World, rng: &mut Rng) {
    let during_a_run = async |mut rng: Rng, read: Read| {
        let Some(report) = spend(world, &mut rng, 0) else { return };
        count(world, change_during_a_run(world, &mut rng, report, read).await);
    };
    let in_a_gap = async |mut rng: Rng| {
        let Some(report) = spend(world, &mut rng, 0) else { return };
        let (began, watches) = (world.elapsed(), Select::watches().resource("outputs"));
        let numbers = world.fleet.numbers().into_iter();
        let proxies = Vec::from_iter(numbers.filter_map(|it| world.fleet.proxy(it)));
        let _held = Vec::from_iter(proxies.iter().map(|it| it.hold_events(&watches)));
        count(world, delete_new_child(world, report, changes::any_spec(&mut rng, report)).await);
        if proxies.iter().map(|it| it.force_relist(&watches)).sum::<usize>() > 0 {
            world.count_fault("410, with events lost", began);
        }
    };
    tokio::join!(
        during_a_run(rng.fork(), Read::Get),
        during_a_run(rng.fork(), Read::List),
        during_a_run(rng.fork(), Read::OnDemand),
        in_a_gap(rng.fork()),
    );
}

/// Picks a Report of a group that is untouched in this round, unless only `spare` such are left.
fn spend(world: &World, rng: &mut Rng, spare: usize) -> Option<usize> {
    let (objects, spent) = (world.options.objects, &mut world.spent.borrow_mut().groups);
    let groups = BUSY_GROUPS..layout::groups(objects);
    let unspent = Vec::from_iter(groups.filter(|it| !spent.contains(it)));
    let group = *rng.choice(&unspent).filter(|_| unspent.len() > spare)?;
    spent.insert(group);
    rng.choice(layout::quiet_reports(group, objects))
}

fn count(world: &World, outcome: Result<()>) {
    world.checker.lock().reports.quiet_changes += u64::from(outcome.is_ok());
}

/// Starts a run, and changes what that has read before it ends.
async fn change_during_a_run(
    world: &World,
    rng: &mut Rng,
    report: usize,
    read: Read,
) -> Result<()> {
    let (any, began) = (changes::any_spec(rng, report), clock::now());
    // It keeps its children, since pruning one would bring another run.
    let (copies, lists) = (COPIES.len(), read == Read::List);
    let spec = ReportSpec { copies, lists, secret: true, remote: true, work_ms: 700, ..any };
    changes::put_report(world, report, spec).await?;
    let has_read = || world.checker.lock().reports.working.get(&report) > Some(&began);
    while !has_read() && clock::now() < began + LONGEST_WAIT {
        sleep(POLL).await;
    }
    let ([member, _], group) = (layout::member_keys(spec.group), spec.group);
    match read {
        Read::Get => changes::input(world, rng, group, &layout::input_key(group)).await,
        Read::List => changes::input(world, rng, group, &member).await,
        Read::OnDemand => changes::secret(world, rng, group).await,
    }
}

async fn make(world: &World, rng: &mut Rng, kind: Kind, report: usize) -> Result<()> {
    let (spec, choice) = (changes::any_spec(rng, report), rng.u8(0..6));
    let group = spec.group;
    match (kind, choice) {
        (Kind::Input, 0) => change_during_a_run(world, rng, report, Read::Get).await,
        (Kind::Input, 1) => change_during_a_run(world, rng, report, Read::List).await,
        (Kind::Secret, 0) => change_during_a_run(world, rng, report, Read::OnDemand).await,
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
