//! Stands in for the garbage collector, and frees the names that foreign objects hold.

use anyhow::{Result, ensure};
use kube::{Resource, api::DynamicObject};

use super::changes::delete_output;
use crate::{
    layout::{self, PARTS},
    run::World,
    tenants::{Kind, Snapshot, is_foreign, owner_uid},
};

pub(super) async fn one(world: &World, report: usize) -> Result<()> {
    let mut outputs = Vec::new();
    for key in PARTS.map(|part| layout::output_key(report, part)) {
        outputs.extend(world.tenants.get(Kind::Output, &key).await?.map(|it| (key, it)));
    }
    // After its children, so that one whose owner is missing has outlived it.
    let owner = world.tenants.get(Kind::Report, &layout::report_key(report)).await?;
    for (key, output) in outputs {
        remove_if_in_the_way(world, &key, &output, owner.as_ref()).await?;
    }
    Ok(())
}

/// It is part of stopping the faults. Fails if it changed anything.
pub(crate) async fn all(world: &World, snapshot: &Snapshot) -> Result<()> {
    let mut removed = 0;
    for (key, output) in &snapshot.outputs {
        let owner =
            layout::report_of(key).and_then(|it| snapshot.reports.get(&layout::report_key(it)));
        if PARTS.iter().any(|part| key.ends_with(part)) {
            removed += usize::from(remove_if_in_the_way(world, key, output, owner).await?);
        } else if !is_labelled_with(output, owner) {
            // A copy of an earlier Report's child tempts nobody, and holds the name for a new copy.
            delete_output(world, key, output).await?;
            removed += 1;
        }
    }
    ensure!(removed == 0, "{removed} Outputs had to be removed");
    Ok(())
}

fn is_labelled_with(output: &DynamicObject, owner: Option<&DynamicObject>) -> bool {
    owner_uid(output) == owner.and_then(|it| it.meta().uid.as_ref())
}

async fn remove_if_in_the_way(
    world: &World,
    key: &str,
    output: &DynamicObject,
    owner: Option<&DynamicObject>,
) -> Result<bool> {
    let is_child = !is_foreign(output);
    if is_child && is_labelled_with(output, owner) {
        return Ok(false);
    }
    // The finalizer may have deleted it since it was read.
    if delete_output(world, key, output).await? && is_child {
        let mut checker = world.checker.lock();
        let uid = output.meta().uid.as_deref().unwrap_or_default();
        if let Err(error) = checker.reports.deletions.outlived_owner(uid) {
            checker.violated(error.to_string());
        }
    }
    Ok(true)
}
