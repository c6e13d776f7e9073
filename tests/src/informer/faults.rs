use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, api::ListParams};
use kube_core::DynamicObject;
use kubeloop::{
    core::{KindOf, ObjectKey},
    informer::{Error, Informer, Packing, Settings, State, Status, SyncError},
    prelude::ResourceExt,
    store::Index,
};
use kubeloop_envtest::{
    Permission,
    proxy::{Cut, Failure, Fault, Proxy, Select, Verb},
};
use serde_json::json;

use super::{Events, quick};
use crate::support::{
    Env, PATIENCE, Widget, WidgetKind, eventually, eventually_eq, own_plane, shared_plane, unique,
    within,
};

/// An informer on one namespace's ConfigMaps, behind a proxy, with kube's default client.
struct Rig {
    env: Env,
    api: Api<ConfigMap>,
    proxy: Proxy,
    informer: Informer<ConfigMap>,
    events: Events<ConfigMap>,
}

impl Rig {
    /// `a` and `b` exist, and `prepare` has run, before the informer starts.
    async fn start<R>(settings: Settings, prepare: impl FnOnce(&Proxy) -> R) -> (Self, R) {
        let env = Env::new().await;
        env.put_config_map("a", "1").await;
        env.put_config_map("b", "1").await;
        let proxy = shared_plane().proxy().unwrap();
        let prepared = prepare(&proxy);
        let builder = Informer::builder(proxy.client()).namespace(&env.namespace);
        let informer = builder.settings(settings).start().unwrap();
        (Self { api: env.api(), events: Events::of(&informer), env, proxy, informer }, prepared)
    }

    async fn synced(settings: Settings) -> Self {
        let (mut rig, ()) = Self::start(settings, |_| ()).await;
        assert_eq!(rig.events.initial().await, ["a", "b"]);
        rig.watching().await;
        rig
    }

    async fn watching(&self) {
        eventually_eq("open watches", 1, async || self.proxy.open_watches(&Select::all())).await;
    }

    /// Makes `changes` that the informer learns of only from a fresh list.
    async fn unseen(&self, changes: impl Future<Output = ()>) {
        let held = self.proxy.hold_events(&Select::watches());
        changes.await;
        // A relist may come from the server's cache, which can lag its writes.
        let list = async |params| self.api.list(&params).await.unwrap().items;
        let current = list(ListParams::default()).await;
        let cached = async || list(ListParams::default().match_any()).await == current;
        eventually("the server's cache to catch up", cached).await;
        self.proxy.force_relist(&Select::watches());
        drop(held);
    }

    async fn delete(&self, name: &str) {
        self.api.delete(name, &Default::default()).await.unwrap();
    }

    /// Shows that the informer follows changes, and that it had no other event to deliver.
    async fn assert_live(&mut self) {
        let name = unique("probe");
        self.env.put_config_map(&name, "1").await;
        self.events.expect(&format!("add {name}")).await;
    }

    async fn status(&self, what: &str, done: impl FnMut(&Status) -> bool) -> Status {
        within(what, self.informer.watches()[0].wait_for(done)).await.unwrap()
    }
}

/// Every way of fetching and holding objects.
fn variants() -> [Settings; 2] {
    let plain = quick().packing(Packing::Never).protobuf(false).streaming_lists(false).page_size(1);
    [quick().decoded_budget(0), plain]
}

fn value(map: &ConfigMap) -> Option<String> {
    map.data.as_ref()?.get("value").cloned()
}

fn resumes() -> Select {
    Select::verb(Verb::Watch)
}

#[tokio::test]
async fn a_deletion_during_an_outage_is_reported_once_with_the_last_known_state() {
    for settings in variants() {
        let mut rig = Rig::synced(settings).await;
        let by_value = Index::new("value", value);
        rig.env.put_config_map("a", "2").await;
        rig.events.expect("update a").await;
        assert_eq!(rig.informer.store().lookup(&by_value, "2").len(), 1);

        rig.unseen(rig.delete("a")).await;
        assert_eq!(value(rig.events.expect("missed a").await.latest()).unwrap(), "2");
        assert!(rig.informer.store().lookup(&by_value, "2").is_empty());
        rig.assert_live().await;
    }
}

#[tokio::test]
async fn a_name_reused_during_an_outage_is_a_delete_and_then_an_add() {
    for settings in variants() {
        let mut rig = Rig::synced(settings).await;
        let old = rig.api.get("a").await.unwrap().uid();
        rig.unseen(async {
            rig.delete("a").await;
            rig.env.put_config_map("a", "1").await;
        })
        .await;
        let new = rig.api.get("a").await.unwrap().uid();

        assert_eq!(rig.events.expect("missed a").await.latest().uid(), old);
        assert_eq!(rig.events.expect("add a").await.latest().uid(), new);
        rig.assert_live().await;
    }
}

#[tokio::test]
async fn a_refused_resume_leads_to_a_fresh_list() {
    let refusals = [
        Fault::fail(Failure::expired()),
        Fault::error_event(Failure::expired()),
        Fault::fail(Failure::too_large_resource_version()),
        Fault::error_event(Failure::too_large_resource_version()),
    ];
    for refusal in refusals {
        let mut rig = Rig::synced(quick().streaming_lists(false)).await;
        let rule = rig.proxy.inject(&resumes(), refusal);
        rig.proxy.clear_requests();
        rig.proxy.cut_watches(&Select::all(), Cut::Abrupt);
        rig.delete("a").await;

        rig.events.expect("missed a").await;
        let requests = rig.proxy.requests(&Select::all().resource("configmaps"));
        let before_the_list = requests.iter().take_while(|it| it.verb() == Verb::Watch).count();
        assert_eq!(before_the_list, 1, "{requests:#?}");
        drop(rule);
        rig.assert_live().await;
    }
}

#[tokio::test]
async fn a_cut_watch_resumes_and_loses_nothing() {
    for settings in variants() {
        let mut rig = Rig::synced(settings).await;
        for (round, cut) in [Cut::Abrupt, Cut::Truncated, Cut::Clean].into_iter().enumerate() {
            rig.watching().await;
            rig.proxy.cut_watches(&Select::all(), cut);
            rig.env.put_config_map("a", &format!("round {round}")).await;
            rig.events.expect("update a").await;
        }
        rig.assert_live().await;
    }
}

#[tokio::test]
async fn a_truncated_frame_is_an_error_and_not_a_clean_close() {
    for settings in variants() {
        let rig = Rig::synced(settings).await;
        rig.proxy.cut_watches(&Select::all(), Cut::Truncated);
        let status = rig.status("an error", |status| status.last_error().is_some()).await;
        assert!(matches!(status.last_error(), Some(Error::Request(_))), "{status:?}");
        assert_eq!(rig.informer.store().len(), 2);
    }
}

#[tokio::test]
async fn an_undecodable_object_is_named_and_hurts_only_itself() {
    let (env, kind) = (Env::new().await, WidgetKind::shared().await);
    for (name, size) in [("a", 1), ("bad", -1), ("c", 1)] {
        kind.put(&env, name, size).await;
    }
    let proxy = shared_plane().proxy().unwrap();
    let builder = Informer::<Widget>::builder(proxy.client()).namespace(&env.namespace);
    let informer = builder.settings(quick()).start().unwrap();
    let skipped = async || -> Vec<_> {
        informer.status().undecodable().keys().map(|key| key.name().to_owned()).collect()
    };
    let mut events = Events::of(&informer);
    assert_eq!(events.initial().await, ["a", "c"]);
    eventually_eq("the undecodable objects", ["bad"], skipped).await;

    kind.put(&env, "a", -1).await;
    eventually_eq("the undecodable objects", ["a", "bad"], skipped).await;
    proxy.force_relist(&Select::watches());
    eventually("a second list", async || informer.status().lists() > 1).await;
    let key = ObjectKey::namespaced(&env.namespace, "a");
    assert_eq!(informer.store().get(&key).unwrap().spec.size, 1);

    kind.put(&env, "bad", 2).await;
    events.expect("add bad").await;
    kind.put(&env, "a", 3).await;
    assert_eq!(events.expect("update a").await.latest().spec.size, 3);
    eventually("a clean status", async || skipped().await.is_empty()).await;
}

#[tokio::test]
async fn a_forbidden_watch_is_one_error_however_many_lines_its_body_has() {
    let body = "{\n  \"kind\": \"Status\",\n  \"status\": \"Failure\",\n  \"code\": 403\n}\n";
    for body in [body, "<html>\n<body>\nno\n</body>\n</html>\n"] {
        let refusal = Fault::respond(http::Response::builder().status(403).body(body).unwrap());
        let slow = Settings::default().streaming_lists(false);
        let (rig, _rule) = Rig::start(slow, |proxy| proxy.inject(&resumes(), refusal)).await;

        let status = rig.status("a failure", |status| status.failure().is_some()).await;
        let error = status.failure().unwrap();
        assert!(error.is_forbidden() && error.to_string().contains("configmaps"), "{error}");
        let status = rig.status("a second failure", |status| status.failures() >= 2).await;
        let watches = rig.proxy.requests(&resumes());
        assert!(status.failures() as usize <= watches.len());
        assert!(watches[1].received() - watches[0].received() >= Duration::from_millis(400));
    }
}

#[tokio::test]
async fn a_missing_permission_is_named_and_the_informer_recovers_once_it_is_granted() {
    let env = Env::new().await;
    env.put_config_map("a", "1").await;
    let user = shared_plane().add_user(&unique("reader"), []).await.unwrap();
    let builder = Informer::<ConfigMap>::builder(user.client()).namespace(&env.namespace);
    let informer = builder.settings(quick()).start().unwrap();

    let Err(SyncError::Refused(error)) = informer.wait_synced(PATIENCE).await else {
        panic!("the wait was not refused");
    };
    let message = error.to_string();
    assert!(["list", "configmaps", "RBAC"].iter().all(|it| message.contains(it)), "{message}");

    let read = Permission::new("", "configmaps", &["list", "watch"]).namespace(&env.namespace);
    user.grant([read]).await.unwrap();
    assert_eq!(Events::of(&informer).initial().await, ["a"]);
}

#[tokio::test]
async fn failing_lists_are_visible_through_a_client_that_retries_and_respect_retry_after() {
    for code in [429, 500, 503, 504] {
        let fault = Fault::fail(Failure::new(code).retry_after(1));
        let (mut rig, rule) =
            Rig::start(quick().streaming_lists(false), |it| it.inject(&Select::lists(), fault))
                .await;
        let status = rig.status("two failures", |status| status.failures() >= 2).await;
        assert_eq!(
            (status.state(), status.failure().unwrap().code()),
            (State::Failing, Some(code))
        );
        let lists = rig.proxy.requests(&Select::lists());
        assert!(lists[1].received() - lists[0].received() >= Duration::from_secs(1));
        drop(rule);
        assert_eq!(rig.events.initial().await, ["a", "b"]);
    }
}

#[tokio::test]
async fn empty_watches_count_as_failures() {
    let settings = quick().streaming_lists(false);
    let (mut rig, rule) = Rig::start(settings, |it| it.inject(&resumes(), Fault::empty())).await;
    let status = rig.status("three failures", |status| status.failures() >= 3).await;
    assert!(matches!(status.last_error(), Some(Error::VeryShortWatch)), "{status:?}");
    drop(rule);
    rig.events.initial().await;
    rig.assert_live().await;
}

#[tokio::test]
async fn a_silent_connection_is_replaced() {
    let mut rig = Rig::synced(quick().idle_timeout(Duration::from_secs(3))).await;
    eventually("a watch to silence", async || {
        rig.proxy.cut_watches(&Select::all(), Cut::Silent) > 0
    })
    .await;
    rig.env.put_config_map("a", "2").await;
    rig.events.expect("update a").await;
}

#[tokio::test]
async fn a_list_that_is_never_answered_or_never_finished_is_given_up() {
    let settings = quick().idle_timeout(Duration::from_secs(3));
    let faults = [
        (Select::lists(), Fault::silence().times(2)),
        (Select::verb(Verb::StreamingList), Fault::drop_bookmarks()),
    ];
    for (select, fault) in faults {
        let (mut rig, _rule) = Rig::start(settings.clone(), |it| it.inject(&select, fault)).await;
        assert_eq!(rig.events.initial().await, ["a", "b"]);
        rig.assert_live().await;
    }
}

#[tokio::test]
async fn an_expired_continue_token_restarts_the_list() {
    let later_pages = Select::lists().when(|request| request.query("continue").is_some());
    let [_, paged] = variants();
    let (mut rig, _rule) =
        Rig::start(paged, |it| it.inject(&later_pages, Fault::fail(Failure::expired()))).await;
    assert_eq!(rig.events.initial().await, ["a", "b"]);
    assert_eq!(rig.proxy.requests(&later_pages).len(), 1);
}

#[tokio::test]
async fn an_object_that_is_too_large_or_too_deep_is_refused_and_the_store_keeps_what_it_had() {
    let large = format!("\"{}\"", "x".repeat(kubeloop::wire::MAX_OBJECT_BYTES));
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let env = Env::new().await;
    let a = env.put_config_map("a", "1").await;
    let metadata =
        json!({"name": "a", "namespace": env.namespace, "uid": a.uid(), "resourceVersion": "1"});
    for (payload, word) in [(large, "large"), (deep, "deep")] {
        let proxy = shared_plane().proxy().unwrap();
        let kind = KindOf::<DynamicObject>::dynamic(KindOf::<ConfigMap>::new().gvk().clone());
        let builder = Informer::builder_for(proxy.client(), kind).namespace(&env.namespace);
        let informer = builder.settings(quick().streaming_lists(false)).start().unwrap();
        eventually_eq("open watches", 1, async || proxy.open_watches(&Select::all())).await;

        let item = format!(r#"{{"metadata":{metadata},"x":{payload}}}"#);
        let body = format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{item}]}}"#);
        let response = http::Response::builder().header("content-type", "application/json");
        let _list = proxy.inject(&Select::lists(), Fault::respond(response.body(body).unwrap()));
        let _no_more = proxy.inject(&resumes(), Fault::silence());
        proxy.force_relist(&Select::watches());

        let watches = informer.watches();
        let refused = watches[0].wait_for(|status| !status.undecodable().is_empty());
        let status = within("a refusal", refused).await.unwrap();
        let (key, problem) = status.undecodable().first_key_value().unwrap();
        let message = problem.decode_error().unwrap().to_string();
        assert!(message.contains(word) && message.len() < 500, "{message}");
        assert_eq!(informer.store().get(key).unwrap().data["data"]["value"], "1");
    }
}

#[tokio::test]
async fn changes_behind_a_restart_and_a_compaction_are_found() {
    let plane = own_plane().start().await.unwrap();
    let (env, proxy) = (Env::on(&plane).await, plane.proxy().unwrap());
    env.put_config_map("a", "1").await;
    env.put_config_map("b", "1").await;
    let builder = Informer::<ConfigMap>::builder(proxy.client()).namespace(&env.namespace);
    let informer = builder.settings(quick()).start().unwrap();
    let mut events = Events::of(&informer);
    events.initial().await;

    proxy.refuse_connections().await.unwrap();
    env.api::<ConfigMap>().delete("a", &Default::default()).await.unwrap();
    env.put_config_map("b", "2").await;
    plane.compact_etcd().await.unwrap();
    plane.api_server().kill().await;
    plane.ready().await.unwrap();
    assert_eq!(informer.status().state(), State::Failing);
    proxy.accept_connections().await.unwrap();

    events.expect("missed a").await;
    events.expect("update b").await;
}
