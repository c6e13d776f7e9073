//! Self-managed certificates, with no server.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::webhook::{Hook, SelfManaged};
use kubeloop_envtest::proxy::{Failure, Fault, Select};
use tokio::time::Instant;

use super::*;
use crate::support::{Env, eventually, eventually_some, shared_plane};

#[tokio::test]
async fn a_certificate_is_renewed_in_time_and_someone_elses_secret_is_left_alone() {
    let env = Env::new().await;
    let (secrets, name) = (env.api::<Secret>(), "test-webhook-tls");
    let webhooks = Webhooks::builder("test", &env.namespace).build().unwrap();
    let start = |leaf_life| {
        let settings = SelfManaged::new(env.client.clone(), &webhooks);
        let certificates =
            settings.lifetimes(Duration::from_secs(86_400), leaf_life).build().unwrap();
        let kept = certificates.clone();
        (certificates, tokio::spawn(async move { kept.keep_current().await }))
    };
    let next_leaf = async |old: &str| {
        let new = async || Some(entry(&secrets, name, "tls.crt").await).filter(|it| it != old);
        eventually_some("another certificate", new).await
    };
    let (_, short) = start(Duration::from_secs(6));
    let (first, ca) = (next_leaf("").await, entry(&secrets, name, "ca.crt").await);
    next_leaf(&first).await;
    assert_eq!(entry(&secrets, name, "ca.crt").await, ca);
    short.abort();
    _ = short.await;

    let (long, keeper) = start(Duration::from_secs(86_400));
    let is_long = async || {
        blank(&secrets, name, "tls.crt").await;
        next_leaf("").await;
        long.is_usable()
    };
    eventually("a lasting certificate", is_long).await;
    keeper.abort();
    _ = keeper.await;
    let later = json!({ "metadata": { "annotations": { "kubeloop/certificates": r#"{"v":2}"# } }, "data": { "ca.key": null } });
    let before = secrets.patch(name, &Default::default(), &Patch::Merge(later)).await.unwrap();
    let (follower, _keeper) = start(Duration::from_secs(86_400));
    eventually("it to be served", async || follower.is_usable()).await;
    assert_eq!(secrets.get(name).await.unwrap(), before);
}

#[tokio::test]
async fn the_leaf_waits_for_every_bundle_and_a_newcomer_keeps_the_old_ca_trusted() {
    const MARGIN: Duration = Duration::from_secs(1);
    let (env, proxy) = (Env::new().await, shared_plane().proxy().unwrap());
    let (secrets, name) = (env.api::<Secret>(), "test-webhook-tls");
    let unused = Hook::validator(async |_: ConfigMap, _| Ok(()))
        .labels("example.com/never".parse().unwrap());
    let webhooks = Webhooks::builder("test", &env.namespace).hook(unused).build().unwrap();
    install(&env.client, &json!(webhooks.validating_configuration())).await;
    let start = async || {
        let settings = SelfManaged::new(proxy.client(), &webhooks);
        let certificates =
            settings.rotation_delays(MARGIN, Duration::from_secs(3600)).build().unwrap();
        let kept = certificates.clone();
        let keeper = tokio::spawn(async move { kept.keep_current().await });
        eventually("a certificate", async || certificates.is_usable()).await;
        (certificates, keeper)
    };
    let (_, keeper) = start().await;
    let leaf = entry(&secrets, name, "tls.crt").await;

    let injections = Select::writes().resource("validatingwebhookconfigurations");
    let (refusing, began) =
        (proxy.inject(&injections, Fault::fail(Failure::new(500))), Instant::now());
    blank(&secrets, name, "ca.key").await;
    let is_late = |it: &kubeloop_envtest::proxy::Request| it.received() > began + 2 * MARGIN;
    eventually("late attempts", async || proxy.requests(&injections).iter().any(is_late)).await;
    assert_eq!(entry(&secrets, name, "tls.crt").await, leaf);
    drop(refusing);
    eventually("the switch", async || entry(&secrets, name, "tls.crt").await != leaf).await;
    let last = |select| proxy.requests(select).pop().unwrap().received();
    assert!(last(&Select::writes().resource("secrets")) >= last(&injections) + MARGIN);

    keeper.abort();
    _ = keeper.await;
    let before = entry(&secrets, name, "ca.crt").await;
    secrets.delete(name, &Default::default()).await.unwrap();
    let _newcomer = start().await;
    let after = entry(&secrets, name, "ca.crt").await;
    assert!(after.starts_with(&before) && after != before);
}
