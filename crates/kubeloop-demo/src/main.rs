//! Starts a control plane, runs the examples `webapp` and `admission` on it, and checks each thing
//! that it says they do.

mod children;
mod cluster;
mod example;
mod failures;
mod takeover;
mod webhook;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::{cluster::Cluster, example::Example};

/// Shows two operators at work on a real control plane.
#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Args {
    /// Stay up afterwards, with the debug page, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    println!("Starting etcd, kube-apiserver and the webapp operator");
    let cluster = Cluster::start().await?;
    let crd = example::output("webapp", &["--print-crd"])?;
    cluster.plane.install_crds([serde_json::from_slice::<cluster::Crd>(&crd)?]).await?;

    let mut operator = Example::start("webapp", &cluster, &[])?;
    children::show(&cluster, &mut operator).await?;
    operator.stop().await?;
    let admission = webhook::show(&cluster).await?;
    let mut operator = takeover::show(&cluster).await?;
    failures::show(&cluster, &mut operator).await?;

    if args.keep {
        println!("\nEverything stays up until Ctrl-C. See what the operator is doing, and why:\n");
        println!("  http://{}/", operator.page().addr());
        println!("\nThe Secret of cart and checkout changes every few seconds.");
        println!("\nOr, in another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.plane.kubeconfig().display());
        println!("  {} get webapps,deployments", cluster.plane.kubectl()?.display());
        tokio::select! {
            signal = tokio::signal::ctrl_c() => signal?,
            result = keep_changing_secret(&cluster) => result?,
        }
    }
    operator.stop().await?;
    admission.stop().await?;
    println!("\nBoth operators stopped cleanly.");
    Ok(())
}

/// Returns only with an error.
async fn keep_changing_secret(cluster: &Cluster) -> Result<()> {
    for round in 0_u64.. {
        cluster.apply_secret(&round.to_string()).await?;
        tokio::time::sleep(Duration::from_secs(4)).await;
    }
    Ok(())
}
