//! Two sharded replicas divide the WebApps, and one takes over the keys of the other.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    cluster::Cluster,
    example::{DebugPage, Example},
};

/// Enough that each replica has some, however the slots are divided.
const APPS: usize = 24;

/// Returns the replica that is left.
pub(crate) async fn show(cluster: &Cluster) -> Result<Example> {
    println!("\n6. Run webapp as two replicas with --shard; a new group first waits for 15 s");
    let start = || Example::start("webapp", cluster, &["--shard"]);
    let (mut first, second) = (start()?, start()?);
    let divided = async |page: &DebugPage| {
        let held = [slots(page).await?, slots(second.page()).await?];
        ensure!(held == [128, 128], "they hold {held:?} slots");
        Ok("each holds 128 of the 256 slots".into())
    };
    first.expect(divided).await?;

    let names = Vec::from_iter((0..APPS).map(|number| format!("site-{number}")));
    let set_image = async |image: &str| {
        for name in &names {
            cluster.apply_app(name, &json!({"image": image, "replicas": 1})).await?;
        }
        anyhow::Ok(())
    };
    let check_all = async || {
        for name in &names {
            cluster.up_to_date(name).await?;
        }
        anyhow::Ok(())
    };
    set_image("nginx:1.27").await?;
    let shared = async |page: &DebugPage| {
        check_all().await?;
        let (ours, theirs) = (sites(page).await?, sites(second.page()).await?);
        ensure!(ours.is_disjoint(&theirs), "both have reconciled the same WebApp");
        ensure!(!ours.is_empty() && !theirs.is_empty(), "one has reconciled nothing");
        Ok(format!(
            "of {APPS} new WebApps, one reconciled {} and the other {}",
            ours.len(),
            theirs.len()
        ))
    };
    first.expect(shared).await?;

    println!("\n7. Kill one replica, and edit all {APPS}; its Lease lasts for 15 s");
    drop(second);
    set_image("nginx:1.28").await?;
    let taken_over = async |page: &DebugPage| {
        let held = slots(page).await?;
        ensure!(held == 256, "it holds {held} slots");
        check_all().await?;
        Ok(format!("the other holds all {held} slots, and every Deployment is up to date"))
    };
    first.expect(taken_over).await?;
    Ok(first)
}

async fn slots(page: &DebugPage) -> Result<u64> {
    page.state("").await?["shard"]["slots"].as_u64().context("the replica is not sharded")
}

/// Those that this replica has reconciled.
async fn sites(page: &DebugPage) -> Result<BTreeSet<String>> {
    let state = page.state("q=site-").await?;
    let keys = state["keys"].as_array().into_iter().flatten();
    Ok(keys.filter_map(|it| it["key"].as_str().map(String::from)).collect())
}
