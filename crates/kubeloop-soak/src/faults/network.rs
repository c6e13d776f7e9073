//! Faults between one replica, usually the leader, and the server.

use fastrand::Rng;
use kubeloop_envtest::proxy::{Cut, Failure, Fault, Proxy, Select};

use super::{Injected, linger, some_time};
use crate::run::World;

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let (spare, other) = (rng.u8(0..4) == 0, rng.usize(..));
    let numbers = world.fleet.numbers();
    let leader = if spare { None } else { world.server.leader().await };
    let Some(proxy) = world.fleet.proxy(leader.unwrap_or(numbers[other % numbers.len()])) else {
        return Ok(None);
    };
    let resource = ["orders", "configmaps", "gadgets"][rng.usize(0..3)];
    let watches = Select::watches().resource(resource);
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
        9..12 => refuse(&proxy, resource, rng).await,
        _ => {
            let writes = Select::writes().resource(["orders", "configmaps"][rng.usize(0..2)]);
            let rule = proxy.inject(&writes, Fault::lose_response().times(rng.usize(1..5)));
            linger(rng, 500..2_000).await;
            ("response to a write lost", rule.hits())
        }
    };
    Ok((hits > 0).then_some(name))
}

async fn refuse(proxy: &Proxy, resource: &str, rng: &mut Rng) -> (&'static str, usize) {
    let (name, failure) = match rng.u8(0..4) {
        0 => ("429", Failure::new(429).retry_after(1)),
        1 => ("500", Failure::new(500)),
        2 => ("504", Failure::new(504)),
        _ => ("504, version too large", Failure::too_large_resource_version()),
    };
    let requests = Select::all().resource(resource);
    let rule = proxy.inject(&requests, Fault::fail(failure));
    proxy.cut_watches(&requests, Cut::Abrupt);
    linger(rng, 500..3_000).await;
    (name, rule.hits())
}
