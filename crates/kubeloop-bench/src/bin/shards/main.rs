//! What sharding saves and costs, with replicas as separate processes and the default timings.

mod fleet;
mod load;
mod pauses;
mod replica;

use std::{collections::BTreeMap, ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::TryStreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, ResourceExt, api::WatchEvent};
use kubeloop_envtest::ControlPlane;
use kubeloop_harness::webapps;

use crate::{fleet::Fleet, load::Load};

/// WebApps that are reconciled before anything is measured, to fill connection pools and the like.
const WARM_UP: usize = 100;
const AT_REST: Duration = Duration::from_secs(20);
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);

#[derive(Parser)]
struct Args {
    /// How many WebApps the replicas reconcile
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    webapps: u32,
    /// Be one of the replicas, in this namespace
    #[arg(long, hide = true)]
    replica: Option<String>,
}

/// What the WebApps cost the replica that they cost most.
struct Cost {
    objects: usize,
    bytes: u64,
    cpu: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { webapps, replica } = Args::parse();
    if let Some(namespace) = replica {
        return replica::run(&namespace).await;
    }
    let apps = WARM_UP..WARM_UP + webapps as usize;
    let plane = ControlPlane::builder().start_timeout(Duration::from_secs(600)).start().await?;
    plane.install_crds([webapps::definition()?]).await?;

    let load = Load::new(plane.client(), "one").await?;
    let one = cost(&mut Fleet::start(&plane, "one", 1).await?, &load, apps.clone()).await?;
    let load = Load::new(plane.client(), "four").await?;
    let mut fleet = Fleet::start(&plane, "four", 4).await?;
    let four = cost(&mut fleet, &load, apps.clone()).await?;

    println!(
        "| With {webapps} WebApps | One replica | The highest of four | Ratio |\n|---|---|---|---|"
    );
    let row = |name, digits, figure: fn(&Cost) -> f64| {
        let (one, four) = (figure(&one), figure(&four));
        println!("| {name} | {one:.digits$} | {four:.digits$} | {:.2} |", four / one);
    };
    row("Objects stored", 0, |it| it.objects as f64);
    row("Growth of resident memory, MiB", 1, |it| it.bytes as f64 / f64::from(1 << 20));
    row("CPU to create and change each, s", 2, |it| it.cpu.as_secs_f64());

    let (members, others) = lease_writes(Api::namespaced(plane.client(), "four")).await?;
    println!("\n| Measure | Result |\n|---|---|");
    println!(
        "| Lease writes at rest, for each of four replicas and renewal period | {:.2} |",
        members / 4.0
    );
    println!("| Other Lease writes for each period, the leader's included | {others:.2} |");

    load.create_probes().await?;
    fleet.pauses.all_have_run().await?;
    let before = holders(&mut fleet, &load, apps.clone()).await?;
    fleet.add()?;
    let joins = fleet.longest_pause().await?;
    let after = holders(&mut fleet, &load, apps.clone()).await?;
    let moved = before.iter().zip(&after).filter(|(a, b)| a != b).count();
    println!(
        "| Keys that move when a fifth replica joins | {:.3} |",
        moved as f64 / apps.len() as f64
    );
    println!("| Longest pause for a key when it joins | {joins:.2?} |");
    fleet.remove(false).await?;
    println!("| When one of five leaves | {:.2?} |", fleet.longest_pause().await?);
    fleet.remove(true).await?;
    println!("| When one of four is killed | {:.2?} |", fleet.longest_pause().await?);
    println!("\nEach pause includes the {:?} between a key's runs.", replica::PROBE_INTERVAL);
    Ok(())
}

async fn cost(fleet: &mut Fleet, load: &Load, apps: Range<usize>) -> Result<Cost> {
    load.apply(0..WARM_UP, 1).await?;
    let before = fleet.until_reconciled(WARM_UP).await?;
    load.apply(apps.clone(), 1).await?;
    fleet.until_reconciled(WARM_UP + apps.len()).await?;
    load.apply(apps.clone(), 2).await?;
    let after = fleet.until_reconciled(WARM_UP + 2 * apps.len()).await?;
    let pairs = || before.iter().zip(&after);
    Ok(Cost {
        objects: pairs().map(|(a, b)| b.objects.saturating_sub(a.objects)).max().unwrap_or(0),
        bytes: pairs().map(|(a, b)| b.rss.saturating_sub(a.rss)).max().unwrap_or(0),
        cpu: pairs().map(|(a, b)| b.cpu - a.cpu).max().unwrap_or_default(),
    })
}

/// For each WebApp, the place of its replica in the fleet.
async fn holders(fleet: &mut Fleet, load: &Load, apps: Range<usize>) -> Result<Vec<usize>> {
    let slots = Vec::from_iter(fleet.reports().await?.iter().map(replica::Report::slots));
    let holder = |app| slots.iter().position(|it| it.contains(load.slot_of_app(app)));
    apps.map(|app| holder(app).context("a slot has no holder")).collect()
}

/// In each renewal period: those of members' Leases, and of any other.
async fn lease_writes(leases: Api<Lease>) -> Result<(f64, f64)> {
    let version = leases.list(&Default::default()).await?.metadata.resource_version;
    let events = leases.watch(&Default::default(), &version.unwrap_or_default()).await?;
    let mut counts = BTreeMap::from([(true, 0.0), (false, 0.0)]);
    let count = events.try_for_each(|event| {
        if let WatchEvent::Added(it) | WatchEvent::Modified(it) | WatchEvent::Deleted(it) = event {
            *counts.entry(it.labels().contains_key("kubeloop/shard-member")).or_default() += 1.0;
        }
        std::future::ready(Ok(()))
    });
    ensure!(tokio::time::timeout(AT_REST, count).await.is_err(), "the watch of Leases ended early");
    let periods = AT_REST.div_duration_f64(RENEWAL_PERIOD);
    Ok((counts[&true] / periods, counts[&false] / periods))
}
