//! Objects that cannot be decoded, or that make the reconciler misbehave.

use fastrand::Rng;
use serde_json::json;

use super::{Injected, linger};
use crate::{
    run::World,
    workload::{any_gadget, any_order, edit},
};

pub(super) async fn inject(world: &World, rng: &mut Rng) -> Injected {
    let (orders, gadgets) = (&world.server.orders, &world.server.gadgets);
    let (name, api, object, spec) = match rng.u8(0..4) {
        0 => ("undecodable object", orders, any_order(rng), json!({"value": -1})),
        1 => ("undecodable object", gadgets, any_gadget(rng), json!({"value": -1})),
        2 => ("reconciler panics", orders, any_order(rng), json!({"mischief": "panic"})),
        _ => ("reconciler hangs", orders, any_order(rng), json!({"mischief": "hang"})),
    };
    let is_mischief = spec.get("mischief").is_some();
    let injected = edit(api, &object, json!({ "spec": spec })).await.is_ok();
    if is_mischief {
        linger(rng, 1_000..2_000).await;
        // If this fails, the Order goes on misbehaving once per generation, and still converges.
        _ = edit(api, &object, json!({"spec": {"mischief": ""}})).await;
    }
    Ok(injected.then_some(name))
}
