//! Creates, edits, deletes and recreates objects. A request that fails is simply not repeated.

pub(crate) mod busy;
mod changes;
pub(crate) mod quiet;
pub(crate) mod races;
pub(crate) mod tidy;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub(crate) use self::changes::populate;
use crate::{
    clock,
    kinds::{DOOMED, GROUP},
    run::World,
    server::{Server, Snapshot},
};

const ORDERS: u32 = 24;
const GADGETS: u32 = 5;

pub(crate) async fn run(world: &World, rng: &mut Rng, until: Instant) {
    let (orders, reports) = (rng.fork(), rng.fork());
    tokio::join!(
        repeat(world, orders, until, 160, step),
        repeat(world, reports, until, 300, busy::step)
    );
}

async fn repeat(
    world: &World,
    mut rng: Rng,
    until: Instant,
    longest_gap_ms: u64,
    step: impl AsyncFn(&World, &mut Rng) -> Result<()>,
) {
    while Instant::now() < until {
        // Each step has its own generator, so that its outcome cannot change the steps after it.
        let made = step(world, &mut rng.fork()).await.is_ok();
        world.checker.lock().changes += u64::from(made);
        sleep(Duration::from_millis(rng.u64(0..longest_gap_ms))).await;
    }
}

async fn step(world: &World, rng: &mut Rng) -> Result<()> {
    let Server { orders, gadgets, children, .. } = &world.server;
    let (order, gadget) = (any_order(rng), any_gadget(rng));
    let spec = json!({"value": rng.u16(..), "copies": rng.u8(0..4), "gadget": gadget});
    match rng.u8(0..20) {
        0..8 => put(orders, "Order", &order, spec).await,
        8..10 => delete(world, orders, &order).await,
        10..12 => {
            // Without waiting for the finalizer, so that the name is reused at once.
            edit(orders, &order, json!({"metadata": {"finalizers": null}})).await?;
            delete(world, orders, &order).await?;
            put(orders, "Order", &order, spec).await
        }
        12..15 => put(gadgets, "Gadget", &gadget, json!({"value": rng.u16(..)})).await,
        15 => delete(world, gadgets, &gadget).await,
        tampering => {
            let all = children.list_metadata(&Default::default()).await?.items;
            let Some(child) = rng.choice(&all) else { return Ok(()) };
            match tampering {
                16 | 17 => delete(world, children, &child.name_any()).await,
                _ => edit(children, &child.name_any(), json!({"data": {"value": "wrong"}})).await,
            }
        }
    }
}

pub(crate) fn any_order(rng: &mut Rng) -> String {
    format!("order-{}", rng.u32(0..ORDERS))
}

pub(crate) fn any_gadget(rng: &mut Rng) -> String {
    format!("gadget-{}", rng.u32(0..GADGETS))
}

pub(crate) async fn create_doomed(server: &Server) -> Result<()> {
    put(&server.orders, "Order", DOOMED, json!({})).await
}

/// Makes every object decodable again, which is part of stopping the faults.
pub(crate) async fn repair(server: &Server, snapshot: &Snapshot) -> Result<()> {
    for (api, objects) in [(&server.orders, &snapshot.orders), (&server.gadgets, &snapshot.gadgets)]
    {
        for object in objects.iter().filter(|it| it.data["spec"]["value"] == -1) {
            edit(api, &object.name_any(), json!({"spec": {"value": 1}})).await?;
        }
    }
    Ok(())
}

pub(crate) async fn edit(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<()> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

async fn put(api: &Api<DynamicObject>, kind: &str, name: &str, spec: Value) -> Result<()> {
    let object = json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec});
    api.patch(name, &PatchParams::apply("workload").force(), &Patch::Apply(object)).await?;
    Ok(())
}

async fn delete(world: &World, api: &Api<DynamicObject>, name: &str) -> Result<()> {
    let uid = api.get_metadata(name).await?.uid().unwrap_or_default();
    world.checker.lock().deleting(uid, clock::now());
    api.delete(name, &DeleteParams::default()).await?;
    Ok(())
}
