//! Single changes to Reports and the objects around them. Each tells the checker what it sets out
//! to do before it sends anything.

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt, api::DynamicObject};
use serde_json::json;

use crate::{
    clock,
    journal::version,
    kinds::ReportSpec,
    layout::{self, BUSY_GROUPS, BUSY_REPORTS, FOREIGN_LABEL, GROUP_LABEL, NOTE, PARTS, TENANTS},
    run::World,
    tenants::{Kind, is_foreign},
};

pub(crate) async fn populate(world: &World) -> Result<()> {
    let (objects, mut rng) = (world.options.objects, Rng::with_seed(world.options.seed));
    for group in 0..layout::groups(objects) {
        for key in layout::member_keys(group).into_iter().chain([layout::input_key(group)]) {
            input(world, &mut rng, group, &key).await?;
        }
        secret(world, &mut rng, group).await?;
    }
    let specs = (0..objects).map(|report| {
        (report, ReportSpec { copies: rng.usize(0..2), work_ms: 0, ..any_spec(&mut rng, report) })
    });
    let puts = stream::iter(specs).map(|(report, spec)| put_report(world, report, spec));
    puts.buffer_unordered(8).try_collect().await
}

/// With at most two copies.
pub(super) fn any_spec(rng: &mut Rng, report: usize) -> ReportSpec {
    let is_busy = report < BUSY_REPORTS;
    let group = match is_busy {
        true => (report + TENANTS.len() * rng.usize(0..2)) % BUSY_GROUPS,
        false => layout::quiet_group(report),
    };
    // Long enough for a slot or a namespace to leave in the middle.
    let is_slow = is_busy && rng.u8(0..3) == 0;
    ReportSpec {
        value: rng.u32(..),
        copies: rng.usize(0..3),
        group,
        // A relist wakes every key that lists, so most must not.
        lists: rng.u8(0..3) == 0,
        secret: rng.bool(),
        remote: rng.u8(0..4) == 0,
        work_ms: if is_slow { rng.u64(500..2_500) } else { 0 },
    }
}

pub(super) async fn put_report(world: &World, report: usize, spec: ReportSpec) -> Result<()> {
    let write = world.checker.lock().reports.deletions.specs.send(report, Some(spec), clock::now());
    world.tenants.put(Kind::Report, &layout::report_key(report), json!({ "spec": spec })).await?;
    world.checker.lock().reports.deletions.specs.acknowledge(&report, write, clock::now());
    Ok(())
}

pub(super) async fn delete_report(world: &World, report: usize) -> Result<()> {
    let key = layout::report_key(report);
    let uid = world.tenants.get(Kind::Report, &key).await?.and_then(|it| it.uid());
    let uid = uid.context("no such Report")?;
    world.checker.lock().reports.deletions.deleting_owner(report, uid.clone(), clock::now());
    world.tenants.delete(Kind::Report, &key, Some(uid)).await.map(drop)
}

/// Changes an object in a way that affects no child.
pub(super) async fn note(world: &World, rng: &mut Rng, kind: Kind, key: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {NOTE: rng.u32(..).to_string()}}});
    world.tenants.edit(kind, key, patch).await.map(drop)
}

/// Writes or deletes one of a group's Inputs, or takes a member out of the list.
pub(super) async fn input(world: &World, rng: &mut Rng, group: usize, key: &str) -> Result<()> {
    let (exists, is_listed) = (rng.u8(0..4) > 0, rng.u8(0..3) > 0);
    set_input(world, rng, group, key, exists, is_listed).await
}

/// Only a member can be listed.
pub(super) async fn set_input(
    world: &World,
    rng: &mut Rng,
    group: usize,
    key: &str,
    exists: bool,
    is_listed: bool,
) -> Result<()> {
    let is_member = key != layout::input_key(group);
    let is_listed = is_member && is_listed;
    let is_found = (exists && (is_listed || !is_member)).then_some(());
    let write =
        world.checker.lock().reports.deletions.inputs.send(key.into(), is_found, clock::now());
    if exists {
        let label = if is_listed { layout::group_name(group) } else { "none".into() };
        let metadata =
            json!({"labels": {GROUP_LABEL: label}, "annotations": {NOTE: rng.u32(..).to_string()}});
        // Often the same as before, so that only the journal shows whether a run saw it.
        let object = json!({"metadata": metadata, "spec": {"value": rng.u8(0..2)}});
        world.tenants.put(Kind::Input, key, object).await?;
    } else {
        world.tenants.delete(Kind::Input, key, None).await?;
    }
    world.checker.lock().reports.deletions.inputs.acknowledge(&key.into(), write, clock::now());
    Ok(())
}

pub(super) async fn any_input(world: &World, rng: &mut Rng, group: usize) -> Result<()> {
    let [first, second] = layout::member_keys(group);
    let keys = [layout::input_key(group), layout::input_key(group), first, second];
    let key = &keys[rng.usize(0..keys.len())];
    input(world, rng, group, key).await
}

pub(super) async fn secret(world: &World, rng: &mut Rng, group: usize) -> Result<()> {
    if rng.u8(0..5) == 0 {
        return world
            .tenants
            .delete(Kind::Secret, &layout::secret_key(group), None)
            .await
            .map(drop);
    }
    put_secret(world, rng, group).await
}

pub(super) async fn put_secret(world: &World, rng: &mut Rng, group: usize) -> Result<()> {
    let key = layout::secret_key(group);
    let value = ByteString(vec![rng.u8(..); rng.usize(1..20)]);
    world.tenants.put(Kind::Secret, &key, json!({"data": {"value": value}})).await
}

/// Does something to one of a Report's children, or puts a foreign object beside it or in its place.
pub(super) async fn child(world: &World, rng: &mut Rng, report: usize) -> Result<()> {
    let part = PARTS[rng.usize(0..PARTS.len())];
    let key = layout::output_key(report, part);
    // The library stops repairing a child after five times in a minute.
    if !world.spent.borrow_mut().children.insert(key.clone()) {
        return Ok(());
    }
    let Some(child) = world.tenants.get(Kind::Output, &key).await? else {
        let object = json!({"metadata": {"labels": {FOREIGN_LABEL: "true"}}, "spec": {"sum": 0}});
        return protect(world, &key, world.tenants.post(Kind::Output, &key, object).await?);
    };
    let others = json!([{"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "other", "controller": true}]);
    match rng.u8(0..7) {
        _ if is_foreign(&child) => Ok(()),
        0 => delete_output(world, &key, &child).await.map(drop),
        1 => world.tenants.edit(Kind::Output, &key, json!({"spec": {"sum": 0}})).await.map(drop),
        2 => note(world, rng, Kind::Output, &key).await,
        3 => {
            // It keeps every other mark.
            let labels = json!({FOREIGN_LABEL: "true"});
            let metadata = json!({"uid": child.uid(), "labels": labels, "ownerReferences": others});
            protect(
                world,
                &key,
                world.tenants.edit(Kind::Output, &key, json!({ "metadata": metadata })).await?,
            )
        }
        copy => {
            // As a controller does that passes on labels and annotations.
            let key = format!("{key}-like{copy}");
            let mut metadata =
                json!({"labels": child.labels(), "annotations": child.annotations()});
            metadata["labels"][FOREIGN_LABEL] = json!("true");
            metadata["ownerReferences"] = match copy {
                4 => json!([]),
                5 => json!(child.meta().owner_references),
                _ => others,
            };
            let object = json!({"metadata": metadata, "spec": {"sum": 0}});
            protect(world, &key, world.tenants.post(Kind::Output, &key, object).await?)
        }
    }
}

fn protect(world: &World, key: &str, foreign: DynamicObject) -> Result<()> {
    let uid = foreign.uid().context("no UID")?;
    world.checker.lock().reports.deletions.made_foreign(
        key.into(),
        uid,
        version(&foreign),
        clock::now(),
    );
    Ok(())
}

/// Says whether it was still there.
pub(super) async fn delete_output(
    world: &World,
    key: &str,
    output: &DynamicObject,
) -> Result<bool> {
    let uid = output.uid().context("no UID")?;
    {
        let mut checker = world.checker.lock();
        if let Err(error) = checker.reports.deletions.deleting(&uid, version(output), clock::now())
        {
            checker.violated(error.to_string());
        }
    }
    world.tenants.delete(Kind::Output, key, Some(uid)).await
}
