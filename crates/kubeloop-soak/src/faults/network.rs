//! Faults between one replica, usually the leader, and the server.

use std::rc::Rc;

use fastrand::Rng;
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Proxy, Select, Verb};

use super::{Injected, linger, some_time};
use crate::{kinds::NAMESPACE, run::World, tenants::Kind, workload::quiet};

pub(super) async fn inject_for_orders(world: &World, rng: &mut Rng) -> Injected {
    let Some(proxy) = choose(world, rng, false).await else { return Ok(None) };
    let resource = ["orders", "configmaps", "gadgets"][rng.usize(0..3)];
    let written = ["orders", "configmaps"][rng.usize(0..2)];
    inject(&proxy, Select::all().resource(resource), written, rng).await
}

/// Objects of the resource that it hits are changed meanwhile, and then left alone.
pub(super) async fn inject_for_reports(world: &World, rng: &mut Rng) -> Injected {
    let Some(proxy) = choose(world, rng, world.options.sharded).await else { return Ok(None) };
    let kind = [Kind::Report, Kind::Input, Kind::Output, Kind::Secret][rng.usize(0..4)];
    let requests = match rng.u8(0..12) {
        0 => Select::all().resource("namespaces"),
        // The members' view of each other. Renewals are left to the faults of processes.
        1 if world.options.sharded => Select::watches().resource("leases"),
        // The webhooks' Secret has a watch with the default timings.
        _ => Select::all()
            .resource(&kind.resource().plural)
            .when(|it| it.namespace() != Some(NAMESPACE)),
    };
    let (written, mut other) = (["reports", "outputs"][rng.usize(0..2)], rng.fork());
    let changes = async {
        quiet::change(world, &mut other, Some(kind)).await;
        quiet::change(world, &mut other, Some(kind)).await;
    };
    // In this order, so that the fault is in place first.
    tokio::join!(biased; inject(&proxy, requests, written, rng), changes).0
}

async fn choose(world: &World, rng: &mut Rng, any: bool) -> Option<Rc<Proxy>> {
    let (spare, other) = (rng.u8(0..4) == 0, rng.usize(..));
    let leader = if spare || any { None } else { world.server.leader().await };
    let numbers = world.fleet.numbers();
    world.fleet.proxy(leader.unwrap_or(numbers[other % numbers.len()]))
}

async fn inject(proxy: &Proxy, requests: Select, written: &str, rng: &mut Rng) -> Injected {
    let watches =
        requests.clone().when(|it| matches!(it.verb(), Verb::Watch | Verb::StreamingList));
    let cut = |name, how| (name, proxy.cut_watches(&watches, how));
    let (name, hits) = match rng.u8(0..14) {
        0 => cut("watch closed", Cut::Clean),
        1 => cut("watch cut", Cut::Abrupt),
        2 => cut("watch truncated", Cut::Truncated),
        3 => cut("watch silent", Cut::Silent),
        4..7 => {
            let rule = proxy.delay_events(&watches, some_time(rng, 100..2_000));
            linger(rng, 1_000..3_000).await;
            ("watch delayed", rule.hits())
        }
        7 | 8 => {
            // What happens meanwhile reaches the replica only as a difference between two states.
            let _held = proxy.hold_events(&watches);
            linger(rng, 200..2_500).await;
            ("410, with events lost", proxy.force_relist(&watches))
        }
        9..12 => refuse(proxy, requests, rng).await,
        _ => {
            let writes = Select::writes().resource(written);
            let rule = proxy.inject(&writes, Fault::lose_response().times(rng.usize(1..5)));
            linger(rng, 500..2_000).await;
            ("response to a write lost", rule.hits())
        }
    };
    Ok((hits > 0).then_some(name))
}

async fn refuse(proxy: &Proxy, requests: Select, rng: &mut Rng) -> (&'static str, usize) {
    let (name, failure) = match rng.u8(0..4) {
        0 => ("429", Failure::new(429).retry_after(1)),
        1 => ("500", Failure::new(500)),
        2 => ("504", Failure::new(504)),
        _ => ("504, version too large", Failure::too_large_resource_version()),
    };
    let rule = proxy.inject(&requests, Fault::fail(failure));
    proxy.cut_watches(&requests, Cut::Abrupt);
    linger(rng, 500..3_000).await;
    (name, rule.hits())
}
