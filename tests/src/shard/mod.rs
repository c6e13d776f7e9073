//! Sharding against the real server. Exact timing is tested in `kubeloop-shard`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{
    Client,
    api::{Patch, PatchParams},
};
use kubeloop_envtest::{
    Permission,
    proxy::{Fault, Select},
};
use kubeloop_leader::Elector;
use kubeloop_shard::{Blocked, Builder, CancellationToken, Error, Lost, Member, Shard, Slot};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::support::{Env, eventually, eventually_some, shared_plane, unique, within};

const TABLE: &str = "web-slots";

/// A new table waits out one Lease duration, so that is short.
fn member(env: &Env, client: Client) -> Builder {
    Member::builder("web", client)
        .namespace(&env.namespace)
        .lease_duration(Duration::from_secs(7))
        .renew_deadline(Duration::from_secs(6))
        .retry_period(Duration::from_millis(250))
        .settle_period(Duration::from_millis(250))
}

/// How many pieces of work each of 5,000 keys has, and how often one had two.
#[derive(Clone, Default)]
struct Keys(Arc<Mutex<(BTreeMap<u32, u32>, u32)>>);

struct Replica {
    shard: Shard,
    stop: CancellationToken,
    run: JoinHandle<Result<(), Error>>,
}

impl Keys {
    const COUNT: u32 = 5000;

    /// Works on each of its keys until that is revoked.
    fn start(&self, builder: Builder) -> Replica {
        let (member, stop, keys) =
            (builder.build().unwrap(), CancellationToken::new(), self.clone());
        let (shard, worker) = (member.shard(), member.shard());
        tokio::spawn(async move {
            while let Some(claim) = worker.next_claim().await {
                let slots = claim.start();
                for key in 0..Self::COUNT {
                    let slot = Slot::of(&format!("shop/web-{key}"));
                    let Some(permit) = worker.permit(slot).filter(|_| slots.contains(slot)) else {
                        continue;
                    };
                    let keys = keys.clone();
                    tokio::spawn(async move {
                        keys.count(key, 1);
                        permit.revoked().cancelled().await;
                        keys.count(key, -1);
                    });
                }
            }
        });
        Replica { shard, stop: stop.clone(), run: tokio::spawn(member.run(stop)) }
    }

    fn count(&self, key: u32, change: i32) {
        let (runs, overlaps) = &mut *self.0.lock();
        let runs = runs.entry(key).or_default();
        *runs = runs.checked_add_signed(change).unwrap();
        *overlaps += u32::from(*runs > 1);
    }

    fn running(&self) -> u32 {
        let (runs, overlaps) = &*self.0.lock();
        assert_eq!(*overlaps, 0, "a key ran twice at once");
        runs.values().sum()
    }

    async fn balanced(&self, replicas: &[&Replica]) {
        eventually("balance", async || {
            let has_share = |replica: &&Replica| replica.shard.held().len() >= 256 / replicas.len();
            replicas.iter().all(has_share) && self.running() == Self::COUNT
        })
        .await;
    }
}

impl Replica {
    async fn outcome(self) -> Result<(), Error> {
        within("the member to end", self.run).await.unwrap()
    }

    async fn leave(self) {
        self.stop.cancel();
        self.outcome().await.unwrap();
    }
}

async fn lease_names(env: &Env) -> Vec<String> {
    let leases = env.api::<Lease>().list(&Default::default()).await.unwrap();
    leases.into_iter().filter_map(|lease| lease.metadata.name).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn members_join_leave_and_die_with_the_declared_permissions_and_lost_answers() {
    let (env, keys) = (Env::new().await, Keys::default());
    let user = shared_plane().add_user(&unique("member"), []).await.unwrap();
    let first = keys.start(member(&env, user.client()));
    let error = eventually_some("the refusal", async || first.shard.last_error()).await;
    assert!(error.to_string().contains(r#"cannot list resource "leases""#), "{error}");
    for declared in member(&env, user.client()).build().unwrap().declarations() {
        let verbs = Vec::from_iter(declared.verbs());
        let permission = Permission::new(&declared.gvk().group, "leases", &verbs);
        user.grant(declared.namespaces().unwrap().map(|it| permission.clone().namespace(it)))
            .await
            .unwrap();
    }
    keys.balanced(&[&first]).await;

    let proxy = user.proxy().unwrap();
    let _lost = proxy.inject(&Select::writes().name(TABLE), Fault::lose_response().times(3));
    let [second, third] = [(); 2].map(|()| keys.start(member(&env, proxy.client())));
    keys.balanced(&[&first, &second, &third]).await;
    first.leave().await;
    keys.balanced(&[&second, &third]).await;
    second.run.abort();
    keys.balanced(&[&third]).await;
    third.leave().await;
    assert_eq!(lease_names(&env).await, [TABLE]);
}

#[tokio::test]
async fn a_group_recovers_from_a_newer_table_and_the_deletion_of_every_lease() {
    let (env, keys) = (Env::new().await, Keys::default());
    let api = env.api::<Lease>();
    let old = keys.start(member(&env, env.client.clone()));
    keys.balanced(&[&old]).await;

    let newer = json!({ "metadata": { "annotations": { "kubeloop/slots": r#"{"v":2}"# } } });
    api.patch(TABLE, &PatchParams::default(), &Patch::Merge(newer)).await.unwrap();
    eventually("the work to stop", async || {
        keys.running() == 0 && matches!(old.shard.blocked(), Some(Blocked::NewerTable { .. }))
    })
    .await;

    // The member's Lease must not come back with its next renewal.
    api.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    assert!(matches!(old.outcome().await, Err(Error::Lost(Lost::Removed { .. }))));
    let new = keys.start(member(&env, env.client.clone()));
    keys.balanced(&[&new]).await;
    new.leave().await;
    assert_eq!(lease_names(&env).await, [TABLE]);
}

#[tokio::test]
async fn an_unsharded_leader_has_every_key_to_itself() {
    let (env, keys) = (Env::new().await, Keys::default());
    let sharded = keys.start(member(&env, env.client.clone()).leader_lease("leader"));
    let is_waiting = async || sharded.shard.blocked() == Some(Blocked::UnknownLeader);
    eventually("the member to wait for the election", is_waiting).await;
    let elector = Elector::builder("leader", env.client.clone()).namespace(&env.namespace);
    let candidate = elector.clone().identity("first_sharded").build().unwrap();
    let work = async |_| _ = keys.balanced(&[&sharded]).await;
    candidate.run(CancellationToken::new(), work).await.unwrap().unwrap();

    let lead = async |_| {
        within("the recall", member(&env, env.client.clone()).build().unwrap().recall()).await;
        assert_eq!(keys.running(), 0);
        let is_barred = async || sharded.shard.blocked() == Some(Blocked::UnshardedLeader);
        eventually("the member to say why", is_barred).await;
        assert!(sharded.shard.held().is_empty());
    };
    elector.build().unwrap().run(CancellationToken::new(), lead).await.unwrap().unwrap();
    keys.balanced(&[&sharded]).await;
    sharded.leave().await;
}
