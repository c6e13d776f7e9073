//! The snapshot and the page, of a controller that runs on the real server.

mod browser;

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Secret, ServiceAccount};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kubeloop::{
    controller::Error,
    inspect::DebugPage,
    manager::inspection::{KeyHistory, RunOutcome},
    prelude::*,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::browser::Browser;
use crate::support::{Env, eventually, eventually_eq, eventually_some};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"> & <b>bold</b></p><script>"#;
const PRIVATE: &str = "private-contents";

/// Each ConfigMap's value says what its reconcile does.
async fn reconcile(
    map: Arc<ConfigMap>,
    client: Client,
    gate: Arc<Semaphore>,
) -> Result<Action, Error> {
    let (key, value) = (ObjectKey::of(&map), &*map.data.as_ref().unwrap()["value"]);
    client.get::<Secret>(&key.sibling("password")).await?;
    let children = client.children(&map);
    match value {
        "fail" => return Err(Error::terminal(MARKUP)),
        "wait" => drop(gate.acquire().await?),
        "childless" => {
            let labels = format!("team={PRIVATE}").parse()?;
            let selection = Selection::new().namespace(key.namespace().unwrap()).labels(labels);
            client.list::<LimitRange>(&selection).await?;
        }
        _ => {
            let metadata = ObjectMeta { name: map.metadata.name.clone(), ..Default::default() };
            children.apply(ServiceAccount { metadata, ..Default::default() }).await?;
        }
    }
    children.prune().await?;
    Ok(Action::done())
}

fn manager(env: &Env, gate: &Arc<Semaphore>) -> Manager {
    let builder = Manager::builder("inspected", env.client.clone()).history_bytes(1 << 20);
    let manager = builder.cache(|it| it.namespaces([&*env.namespace])).build().unwrap();
    let maps = manager.controller::<ConfigMap>().reads::<Secret>().manages::<ServiceAccount>();
    let gate = gate.clone();
    manager
        .add(maps.reconcile_with(move |map, client| reconcile(map, client, gate.clone())))
        .unwrap();
    manager
}

/// Returns its new version.
async fn put_secret(env: &Env, round: u8) -> String {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "password"}, "stringData": {"a": format!("{PRIVATE}-{round}")}});
    let (api, params) = (env.api::<Secret>(), PatchParams::apply("test"));
    api.patch("password", &params, &Patch::Apply(secret)).await.unwrap().resource_version().unwrap()
}

/// Its history with only the run that this version woke, once that is done.
async fn woken(manager: &Manager, key: &str, version: &str) -> KeyHistory {
    eventually_some(&format!("a run for version {version}"), async || {
        let mut history = manager.inspect_key("configmap", key)?;
        history.runs.retain(|run| {
            run.triggers.iter().any(|it| it.resource_version.as_deref() == Some(version))
        });
        (history.runs.last()?.outcome == RunOutcome::Done).then_some(history)
    })
    .await
}

/// The named fields of each item of one list of its earliest run.
fn columns(history: &KeyHistory, list: &str, fields: &[&str]) -> Value {
    let json = json!(history);
    assert!(!json.to_string().contains(PRIVATE));
    let items = json["runs"][history.runs.len() - 1][list].as_array().unwrap().iter();
    items.map(|item| Value::from_iter(fields.iter().map(|field| item[field].clone()))).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_tells_what_woke_it_what_it_read_and_what_became_of_its_children() {
    let (env, gate) = (Env::new().await, Arc::new(Semaphore::new(0)));
    let (key, secret) = (format!("{}/a", env.namespace), format!("{}/password", env.namespace));
    let put = async |value| env.put_config_map("a", value).await.resource_version().unwrap();
    let (created, manager) = (put(PRIVATE).await, manager(&env, &gate));
    let (wake, read) =
        (&["trigger", "event", "object"], &["kind", "target", "result", "resourceVersion"]);
    let child = &["kind", "key", "result"];
    let check = async {
        let history = woken(&manager, &key, &created).await;
        assert_eq!(
            columns(&history, "triggers", wake)[0],
            json!(["kind source: v1 ConfigMap", "listed", key])
        );
        assert_eq!(
            columns(&history, "reads", read)[1],
            json!(["v1 Secret", secret, "not found", null])
        );
        assert_eq!(
            columns(&history, "children", child),
            json!([["ServiceAccount", key, "created"]])
        );

        let version = put_secret(&env, 1).await;
        let history = woken(&manager, &key, &version).await;
        assert_eq!(
            columns(&history, "reads", read)[1],
            json!(["v1 Secret", secret, "found", version])
        );
        assert_eq!(
            columns(&history, "children", child),
            json!([["ServiceAccount", key, "unchanged"]])
        );

        let history = woken(&manager, &key, &put("childless").await).await;
        assert_eq!(
            columns(&history, "children", child),
            json!([["ServiceAccount", key, "pruned"]])
        );
        let list = columns(&history, "reads", &["verb", "target", "serverReason", "isUnwatched"]);
        assert_eq!(
            list[2],
            json!(["list", format!("in {}, by labels", env.namespace), "unwatched", true])
        );

        let state = manager.inspect();
        assert!(!json!(state).to_string().contains(PRIVATE));
        assert!(
            state.server_reads.iter().any(|it| (&*it.kind, it.verb) == ("v1 LimitRange", "list"))
        );
        let feeding = state.controllers[0].sources.iter().filter_map(|source| {
            Some(&*state.watches.iter().find(|it| Some(it.store) == source.store)?.kind)
        });
        assert_eq!(Vec::from_iter(feeding), ["v1 ConfigMap", "v1 ServiceAccount", "v1 Secret"]);
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test]
async fn a_change_during_a_run_is_named_by_the_next() {
    let (env, gate) = (Env::new().await, Arc::new(Semaphore::new(0)));
    let (key, manager) = (format!("{}/a", env.namespace), manager(&env, &gate));
    env.put_config_map("a", "wait").await;
    let check = async {
        eventually("the run to have read the Secret", async || {
            let runs = manager.inspect_key("configmap", &key).unwrap().runs;
            runs.first().and_then(|run| run.reads.get(1)).is_some_and(|it| it.result.is_some())
        })
        .await;
        let version = put_secret(&env, 1).await;
        eventually("the event to be delivered", async || {
            let informers = manager.activity().informers;
            informers
                .iter()
                .any(|it| it.gvk().kind == "Secret" && it.objects() == 1 && !it.is_delivering())
        })
        .await;
        gate.add_permits(1);
        let history = woken(&manager, &key, &version).await;
        let expected = json!([[
            "changed during the previous reconcile",
            format!("Secret {}/password", env.namespace)
        ]]);
        assert_eq!(columns(&history, "triggers", &["event", "object"]), expected);
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test]
#[ignore = "needs chromedriver and Chromium; `cargo xtask ci` runs it if it finds them"]
async fn a_browser_goes_from_the_overview_to_a_failing_key_and_reads_its_cause_as_text() {
    let (env, browser) = (Env::new().await, Browser::start().await);
    let manager = manager(&env, &Arc::new(Semaphore::new(0)));
    let page = DebugPage::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, key) = (format!("http://{}/", page.addr()), format!("{}/shop", env.namespace));
    manager.add(page.task(&manager)).unwrap();
    let error = format!("terminal error: {MARKUP}");
    let shows = async |selector, text: &str| {
        eventually_eq(selector, Some(text.to_owned()), async || browser.text(selector).await).await;
    };
    let check = async {
        browser.open(&url).await;
        shows("h1", "Nothing is failing").await;
        // From here on, the page must refresh itself.
        env.put_config_map("shop", "fail").await;
        shows("#problems .error", &error).await;
        browser.click("#problems a").await;
        shows("h1", &key).await;
        shows(".runs .error", &error).await;
        shows(".runs dd code", &key).await;
        assert_eq!(browser.text("main img, .error b, main script").await, None);

        browser.type_into("input", "SHO\u{e007}").await;
        shows("td a", &key).await;
        // A script or a style that the page's own policy blocks would be reported here.
        assert_eq!(browser.console().await, json!([]));
    };
    manager.run_until(check).await.unwrap();
    shows("#live", "offline").await;
}
