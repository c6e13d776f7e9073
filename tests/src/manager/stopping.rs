//! Stopping while requests are throttled, slow or lost.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kubeloop::{controller::Error, prelude::*};
use kubeloop_envtest::proxy::{Failure, Fault, Select, Verb};
use serde_json::json;

use super::{Rig, Running, Seen};
use crate::support::eventually;

/// Stops a leader once its reconcile's `request` has met `fault`. Says whether it released the Lease.
/// A stop that takes the whole grace period is an error.
async fn releases<F: Future<Output = Result<(), Error>> + Send + 'static>(
    select: Select,
    fault: Fault,
    request: fn(Client, ObjectKey) -> F,
) -> bool {
    let rig = Rig::new().await;
    rig.env.put_config_map("work", "1").await;
    let namespace = rig.env.namespace.clone();
    let builder = rig.builder().leader_election("lease").elector(|elector| {
        let elector = elector.namespace(namespace).lease_duration(Duration::from_secs(600));
        elector.renew_deadline(Duration::from_secs(300))
    });
    let manager = builder.grace_period(Duration::from_secs(20)).build().unwrap();
    let client = manager.client();
    let controller = manager.controller::<ConfigMap>().reconcile_key(move |key, _| {
        let request = request(client.clone(), key);
        async { request.await.map(|()| Action::done()) }
    });
    manager.add(controller).unwrap();
    let _rule = rig.proxy.inject(&select, fault);
    let running = Running::new(&manager);
    eventually("the request", async || !rig.proxy.requests(&select).is_empty()).await;
    running.stop().await;
    let lease = rig.env.api::<Lease>().get("lease").await.unwrap();
    lease.spec.unwrap().holder_identity.unwrap().is_empty()
}

async fn write(client: Client, key: ObjectKey) -> Result<(), Error> {
    client.patch::<ConfigMap>(&key, Patch::merge(json!({"data": {"value": "2"}}))).await?;
    Ok(())
}

async fn get(client: Client, key: ObjectKey) -> Result<(), Error> {
    client.live().get::<ConfigMap>(&key).await?;
    Ok(())
}

async fn list(client: Client, _: ObjectKey) -> Result<(), Error> {
    client.list::<Lease>(&Selection::new()).await?;
    Ok(())
}

async fn record(client: Client, key: ObjectKey) -> Result<(), Error> {
    let object = client.get::<ConfigMap>(&key).await?.ok_or("no object")?;
    client.recorder().normal(&*object, "Seen", "seen");
    client.recorder().flush().await;
    Ok(())
}

fn writes() -> Select {
    Select::writes().resource("configmaps")
}

fn throttled(seconds: u32) -> Fault {
    Fault::fail(Failure::new(429).retry_after(seconds))
}

#[tokio::test(flavor = "multi_thread")]
async fn throttling_holds_up_neither_the_stop_nor_the_release() {
    let released = tokio::join!(
        releases(writes(), throttled(1), write),
        releases(writes(), throttled(4), write),
        releases(writes(), throttled(50), write),
        releases(Select::lists().resource("leases"), throttled(50), list),
        releases(Select::writes().resource("events"), throttled(9), record),
    );
    assert_eq!(released, (true, true, true, true, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_an_unanswered_read_or_event() {
    let released = tokio::join!(
        releases(Select::verb(Verb::Get).resource("configmaps"), Fault::silence(), get),
        releases(Select::lists().resource("leases"), Fault::silence(), list),
        releases(Select::writes().resource("events"), Fault::silence(), record),
    );
    assert_eq!(released, (true, true, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_of_unknown_outcome_holds_back_the_release() {
    let released = tokio::join!(
        releases(writes(), Fault::silence(), write),
        releases(writes(), Fault::lose_response().times(1), write),
        releases(writes(), Fault::fail(Failure::new(504)), write),
        releases(writes(), Fault::fail(Failure::new(403)), write),
    );
    assert_eq!(released, (false, false, false, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lease_is_written_under_the_managers_name() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    let namespace = rig.env.namespace.clone();
    let builder = Manager::builder("a name & more", rig.proxy.client()).leader_election("lease");
    let manager = builder.elector(|elector| elector.namespace(namespace)).build().unwrap();
    let log = seen.clone();
    let task = Task::new("task", async move |_| {
        log.note("leading".into());
        Ok(())
    });
    manager.add(task).unwrap();
    let running = Running::new(&manager);
    seen.until("leading").await;
    running.stop().await;
    let lease = rig.env.api::<Lease>().get("lease").await.unwrap();
    let managers = Vec::from_iter(lease.managed_fields().iter().map(|it| it.manager.as_deref()));
    assert_eq!(managers, [Some("a name & more")]);
}
