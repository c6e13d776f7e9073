//! Leader election against the real server. Exact timing is tested in `kubeloop-leader`.

mod controller_manager;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube_client::{
    Client,
    api::{Patch, PatchParams},
};
use kubeloop_envtest::{
    Permission,
    proxy::{Failure, Fault, Select},
};
use kubeloop_leader::{Builder, CancellationToken, Elector, Leadership, LeaseError, Lost, State};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::support::{Env, eventually, eventually_some, shared_plane, unique, within};

const NAME: &str = "election";

/// Renews often, and outlasts every wait of the tests: only a release hands its Lease over.
fn elector(env: &Env, client: Client, identity: &str) -> Builder {
    Elector::builder(NAME, client)
        .namespace(&env.namespace)
        .identity(identity)
        .lease_duration(Duration::from_secs(900))
        .renew_deadline(Duration::from_secs(600))
        .retry_period(Duration::from_millis(200))
}

async fn spec(env: &Env) -> LeaseSpec {
    env.api::<Lease>().get(NAME).await.unwrap().spec.unwrap()
}

async fn next_renewal(env: &Env) {
    let before = spec(env).await.renew_time;
    eventually("a renewal", async || spec(env).await.renew_time != before).await;
}

struct Replica {
    leadership: Leadership,
    stop: CancellationToken,
    run: JoinHandle<Result<Option<()>, Lost>>,
}

impl Replica {
    fn start(builder: Builder) -> Self {
        let (elector, stop) = (builder.build().unwrap(), CancellationToken::new());
        let leadership = elector.leadership();
        let run = tokio::spawn(elector.run(stop.clone(), CancellationToken::cancelled_owned));
        Self { leadership, stop, run }
    }

    async fn elected(self) -> Self {
        assert!(within("the election", self.leadership.elected()).await);
        self
    }

    async fn outcome(self) -> Result<Option<()>, Lost> {
        within("the elector to end", self.run).await.unwrap()
    }

    async fn stop(self) {
        self.stop.cancel();
        self.outcome().await.unwrap();
    }
}

#[tokio::test]
async fn a_lease_is_created_renewed_released_and_taken_over() {
    let env = Env::new().await;
    let first = Replica::start(elector(&env, env.client.clone(), "first")).elected().await;
    let created = spec(&env).await;
    assert_eq!((created.lease_duration_seconds, created.lease_transitions), (Some(900), Some(0)));
    next_renewal(&env).await;
    assert_eq!(spec(&env).await.acquire_time, created.acquire_time);

    first.stop().await;
    let released = spec(&env).await;
    assert_eq!(released.holder_identity.as_deref(), Some(""));
    assert_eq!((released.lease_duration_seconds, released.lease_transitions), (Some(1), Some(0)));

    let identity = "sécond \"one\"\n/?";
    let second = Replica::start(elector(&env, env.client.clone(), identity)).elected().await;
    let taken = spec(&env).await;
    assert_eq!(taken.holder_identity.as_deref(), Some(identity));
    assert_eq!(taken.lease_transitions, Some(1));
    assert!(taken.acquire_time > released.acquire_time);
    second.stop().await;
}

#[tokio::test]
async fn a_leader_survives_edits_and_deletion_but_yields_to_another_holder() {
    let env = Env::new().await;
    let (api, params) = (env.api::<Lease>(), PatchParams::default());
    let leader = Replica::start(elector(&env, env.client.clone(), "leader")).elected().await;

    let edit = json!({
        "metadata": { "labels": { "team": "shop" } },
        "spec": { "leaseTransitions": 7 },
    });
    api.patch(NAME, &params, &Patch::Merge(edit)).await.unwrap();
    next_renewal(&env).await;
    let lease = api.get(NAME).await.unwrap();
    assert_eq!(lease.metadata.labels.unwrap()["team"], "shop");
    assert_eq!(lease.spec.unwrap().lease_transitions, Some(7));

    api.delete(NAME, &Default::default()).await.unwrap();
    eventually("a new Lease", async || api.get_opt(NAME).await.unwrap().is_some()).await;
    assert!(leader.leadership.is_leading());

    let seizure = json!({ "spec": { "holderIdentity": "other" } });
    api.patch(NAME, &params, &Patch::Merge(seizure)).await.unwrap();
    assert!(matches!(leader.outcome().await, Err(Lost::Taken { holder, .. }) if holder == "other"));
}

#[tokio::test]
async fn refusals_show_at_once_with_a_default_client_and_lost_answers_do_no_harm() {
    let env = Env::new().await;
    let proxy = shared_plane().proxy().unwrap();
    let _create = proxy.inject(&Select::writes(), Fault::lose_response().times(2));
    let leader = Replica::start(elector(&env, proxy.client(), "leader")).elected().await;
    assert_eq!(spec(&env).await.lease_transitions, Some(0));

    // kube's own retries would hide each of these for minutes.
    for code in [429, 503, 504] {
        let _rule = proxy.inject(&Select::all(), Fault::fail(Failure::new(code).retry_after(60)));
        eventually("the refusal", async || {
            let error = leader.leadership.last_error();
            matches!(error, Some(LeaseError::Request(error)) if error.code() == Some(code))
        })
        .await;
    }
    eventually("recovery", async || leader.leadership.last_error().is_none()).await;
    leader.stop().await;
}

#[tokio::test]
async fn the_documented_permissions_are_named_when_missing_and_are_enough() {
    let env = Env::new().await;
    let user = shared_plane().add_user(&unique("elector"), []).await.unwrap();
    let replica = Replica::start(elector(&env, user.client(), "restricted"));
    let error = eventually_some("the refusal", async || replica.leadership.last_error()).await;
    assert!(error.to_string().contains(r#"cannot get resource "leases""#), "{error}");
    assert_eq!(replica.leadership.state(), State::Candidate);

    let permission = Permission::new("coordination.k8s.io", "leases", &["get", "create", "update"]);
    user.grant([permission.namespace(&env.namespace)]).await.unwrap();
    let replica = replica.elected().await;
    next_renewal(&env).await;
    replica.stop().await;
    assert_eq!(spec(&env).await.holder_identity.as_deref(), Some(""));
}

#[tokio::test]
async fn a_missing_namespace_is_named() {
    let env = Env::new().await;
    let replica = Replica::start(elector(&env, env.client.clone(), "lost").namespace("absent"));
    let error = eventually_some("the refusal", async || replica.leadership.last_error()).await;
    assert!(error.to_string().contains(r#"namespaces "absent" not found"#), "{error}");
    replica.stop().await;
}
