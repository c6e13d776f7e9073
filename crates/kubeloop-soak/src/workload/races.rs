//! Stages the races that faults bring about only by luck. Everything has just converged, so no
//! backlog delays a run, and no relist or new leader makes up for one that is missed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kubeloop_envtest::proxy::{Rule, Select};
use tokio::time::sleep;

use super::{
    changes,
    quiet::{self, Read},
};
use crate::{
    check::Rest,
    clock::{self, Time},
    kinds::ReportSpec,
    layout::{self, BUSY_REPORTS, COPIES},
    run::World,
    tenants::Kind,
    timing::RECONCILE_TIMEOUT,
};

/// For a second run, which the first one's writes may bring.
const ECHO: Duration = Duration::from_millis(300);

/// A Report's number and its spec.
type Report = (usize, ReportSpec);

/// The quiet Reports that are served, in a random order.
struct Candidates(Vec<Report>);

impl Candidates {
    fn new(world: &World, rng: &mut Rng, rest: &Rest) -> Self {
        let absent = world.checker.lock().reports.absences.current();
        let numbers = BUSY_REPORTS..world.options.objects;
        let served = numbers.filter(|&it| Some(layout::namespace(it)) != absent);
        let mut all = Vec::from_iter(served.filter_map(|it| Some((it, *rest.specs.get(&it)?))));
        rng.shuffle(&mut all);
        Self(all)
    }

    /// No two that it returns read the same objects.
    fn take(&mut self, fits: impl Fn(&ReportSpec) -> bool) -> Result<Report> {
        let report = *self.0.iter().find(|it| fits(&it.1)).context("no Report fits")?;
        self.0.retain(|it| it.1.group != report.1.group);
        Ok(report)
    }
}

pub(crate) async fn run(world: &World, rng: &mut Rng, rest: &Rest) {
    let mut candidates = Candidates::new(world, rng, rest);
    let with_room = candidates.take(|it| it.copies < COPIES.len());
    let with_a_copy = candidates.take(|it| it.copies > 0);
    let mut during_a_run = |read| {
        let (report, mut rng) = (candidates.take(|_| true), rng.fork());
        async move { outdate_a_read(world, &mut rng, report?, read).await }
    };
    let (get, list, on_demand) =
        (during_a_run(Read::Get), during_a_run(Read::List), during_a_run(Read::OnDemand));
    let (get, list, on_demand) = tokio::join!(get, list, on_demand);
    let wanted_again = async { want_a_child_again(world, with_a_copy?).await }.await;
    // Last, since a relist wakes each key that is running.
    let in_a_gap = async { lose_a_child_in_a_gap(world, with_room?).await }.await;

    for (name, outcome) in [
        ("a get outdated during its run", get),
        ("a list outdated during its run", list),
        ("a read on demand outdated during its run", on_demand),
        ("a child wanted again before it is pruned", wanted_again),
        ("a child made and deleted in a gap", in_a_gap),
    ] {
        *world.checker.lock().reports.races.entry(name).or_default() += u64::from(outcome.is_ok());
        if let Err(error) = outcome {
            world.log(format_args!("could not stage {name}: {error:#}"));
        }
    }
}

async fn outdate_a_read(world: &World, rng: &mut Rng, report: Report, read: Read) -> Result<()> {
    quiet::change_during_a_run(world, rng, report, read).await?;
    let runs = &world.checker.lock().reports;
    let is_open = runs.finished.get(&report.0) < runs.working.get(&report.0);
    ensure!(is_open, "the run ended before the change");
    Ok(())
}

/// Only the server can tell the run that its spec is outdated.
async fn want_a_child_again(world: &World, (report, spec): Report) -> Result<()> {
    quiet::start_slow_run(world, report, ReportSpec { copies: spec.copies - 1, ..spec }).await?;
    let (_held, began) = (hold(world, &Select::watches().resource("reports")), clock::now());
    changes::put_report(world, report, spec).await?;
    end_of_a_run(world, report, began).await
}

/// No event tells of the child. The rest of the spec stays, so that no other child has one either.
async fn lose_a_child_in_a_gap(world: &World, (report, spec): Report) -> Result<()> {
    let watches = Select::watches().resource("outputs");
    let (_held, began) = (hold(world, &watches), clock::now());
    let grown = ReportSpec { copies: spec.copies + 1, work_ms: 0, ..spec };
    changes::put_report(world, report, grown).await?;
    end_of_a_run(world, report, began).await?;
    sleep(ECHO).await;
    let key = layout::output_key(report, COPIES[spec.copies]);
    let child = world.tenants.get(Kind::Output, &key).await?.context("the child has not come")?;
    changes::delete_output(world, &key, &child).await?;
    let relisted: usize = world.fleet.proxies().iter().map(|it| it.force_relist(&watches)).sum();
    ensure!(relisted > 0, "no watch was open");
    Ok(())
}

async fn end_of_a_run(world: &World, report: usize, after: Time) -> Result<()> {
    quiet::wait_for(world, RECONCILE_TIMEOUT, |it| it.finished.get(&report) > Some(&after)).await
}

fn hold(world: &World, watches: &Select) -> Vec<Rule> {
    world.fleet.proxies().iter().map(|it| it.hold_events(watches)).collect()
}
