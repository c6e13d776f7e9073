//! Sharded and unsharded replicas in one rolling update.

use kubeloop::manager::Error;
use kubeloop_envtest::{
    Permission, User,
    proxy::{Failure, Fault, Select},
};

use super::{super::until_ready, *};

const COUNT: usize = 20;

fn unsharded(env: &Env, client: kube::Client) -> Builder {
    sharded(env, client).sharding(false).leader_election("test")
}

/// Grants what such a manager declares, though not by name.
async fn grant(user: &User, builder: Builder) {
    let manager = builder.build().unwrap();
    manager.add(Work::default().controller(&manager, "")).unwrap();
    for declared in manager.declarations() {
        let (plural, verbs) =
            (declared.resource().unwrap().plural(), Vec::from_iter(declared.verbs()));
        let permission = Permission::new(&declared.gvk().group, plural, &verbs);
        let namespaces = declared.namespaces().unwrap();
        user.grant(namespaces.map(|it| permission.clone().namespace(it))).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn turning_sharding_on_and_off_never_overlaps() {
    let (env, work) = (group("key").await, Work::default());
    create(&env, "long", COUNT).await;
    let user = shared_plane().add_user(&unique("operator"), []).await.unwrap();
    grant(&user, unsharded(&env, user.client())).await;
    let old_proxy = user.proxy().unwrap();
    let old = work.start(unsharded(&env, old_proxy.client()));
    work.until_all_run_on(&old, COUNT).await;
    assert!(old_proxy.forbidden_requests().is_empty());

    grant(&user, sharded(&env, user.client())).await;
    // This one never leads, so that an unsharded replica can win while it has slots.
    let proxy = user.proxy().unwrap();
    let _loses = proxy.inject(&Select::writes().name("test"), Fault::fail(Failure::new(409)));
    let [first, second] = [user.client(), proxy.client()].map(|it| work.start(sharded(&env, it)));
    for it in [&first, &second] {
        until_problem(&it.manager, "an unsharded replica").await;
        until_ready(&it.manager).await;
    }
    work.until_all_run_on(&old, COUNT).await;
    old.running.stop().await;
    work.until_divided(&env, &[&first, &second], COUNT).await;

    let new = work.start(unsharded(&env, user.client()));
    first.running.stop().await;
    work.until_all_run_on(&new, COUNT).await;
    until_problem(&second.manager, "an unsharded replica").await;
    second.running.stop().await;
    new.running.stop().await;
    assert_eq!(work.running(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsharded_leader_that_may_not_recall_waits_out_the_members_once() {
    let (env, work) = (group("key").await, Work::default());
    create(&env, "long", COUNT).await;
    let proxy = shared_plane().proxy().unwrap();
    let leader = work.start(sharded(&env, env.client.clone()));
    work.until_divided(&env, &[&leader], COUNT).await;
    let member = work.start(sharded(&env, proxy.client()));
    work.until_divided(&env, &[&leader, &member], COUNT).await;
    let user = shared_plane().add_user(&unique("operator"), []).await.unwrap();
    grant(&user, unsharded(&env, user.client())).await;

    // As when the Role is replaced before the Pods are.
    let _revoked = proxy.inject(&Select::all().resource("leases"), Fault::fail(Failure::new(403)));
    let new = work.start(unsharded(&env, user.client()));
    leader.running.stop().await;
    work.until_all_run_on(&new, COUNT).await;
    assert!(matches!(member.running.ended().await, Err(Error::Shard(_))));

    new.running.stop().await;
    let began = tokio::time::Instant::now();
    let next = work.start(unsharded(&env, user.client()));
    work.until_all_run_on(&next, COUNT).await;
    assert!(began.elapsed() < LEASE_DURATION);
    next.running.stop().await;
}
