//! Admission on the shared control plane, with envtest's installer.

use std::{future::pending, net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::api::PostParams;
use kubeloop::{
    prelude::*,
    webhook::{Certificates, FieldErrors, Hook, Operation, Rejection, Review, WebhookServer},
};
use kubeloop_envtest::{InstalledWebhooks, WebhookConfiguration};

use super::*;
use crate::{
    manager::{Rig, Running, any_port, get},
    support::{Env, config_map, eventually, shared_plane},
};

fn value(config: &ConfigMap) -> &str {
    config.data.as_ref().and_then(|data| data.get("value")).map_or("", |it| it)
}

fn server(hooks: impl IntoIterator<Item = Hook>) -> (Webhooks, WebhookServer) {
    let builder =
        hooks.into_iter().fold(Webhooks::builder("test", "default"), |all, it| all.hook(it));
    let webhooks = builder.build().unwrap();
    let certificates =
        Certificates::from_folder(shared_plane().serving_certificate().unwrap().folder());
    let server = WebhookServer::bind(any_port(), &webhooks, certificates).unwrap();
    (webhooks, server.drain(Duration::ZERO))
}

async fn configure(env: &Env, webhooks: &Webhooks, addr: SocketAddr) -> InstalledWebhooks {
    let setup = shared_plane().webhooks(addr).namespace(&env.namespace);
    let setup = setup.configurations(webhooks.mutating_configuration());
    setup.configurations(webhooks.validating_configuration()).install().await.unwrap()
}

async fn serve(env: &Env, hooks: impl IntoIterator<Item = Hook>) -> InstalledWebhooks {
    let (webhooks, server) = server(hooks);
    let addr = server.addr();
    tokio::spawn(server.run_until(pending()));
    configure(env, &webhooks, addr).await
}

async fn create(env: &Env, name: &str, value: &str) -> Result<ConfigMap, Error> {
    env.api().create(&PostParams::default(), &config_map(name, value)).await
}

#[tokio::test]
async fn patches_denials_and_warnings_reach_the_caller_in_one_namespace_until_they_are_removed() {
    let (env, elsewhere) = (Env::new().await, Env::new().await);
    let sign = Hook::mutator(async |mut config: ConfigMap, review| {
        let (user, is_dry_run) = (review.user().username.clone().unwrap(), review.is_dry_run());
        config.annotations_mut().insert("example.com/by".into(), format!("{user} {is_dry_run}"));
        review.warn("signed\nfor you");
        Ok(config)
    });
    let check = Hook::validator(async |config: ConfigMap, review| {
        let mut errors = FieldErrors::new();
        if value(&config).is_empty() {
            errors.required("data.value", "give one");
        }
        if matches!(review.old(), Some(Ok(old)) if value(&old) != value(&config)) {
            errors.forbidden("data", "it is final");
        }
        errors.finish()
    });
    let keep = Hook::delete_validator(async |review: Review<ConfigMap>| {
        Err(Rejection::forbidden(format!("{} stays", review.old().unwrap()?.name_any())))
    });
    let installed = serve(&env, [sign, check.then(keep)]).await;

    assert_eq!(
        create(&env, "a", "1").await.unwrap().annotations()["example.com/by"],
        "admin false"
    );
    let path = format!("/api/v1/namespaces/{}/configmaps", env.namespace);
    let request = http::Request::post(format!("{path}?dryRun=All"))
        .header("content-type", "application/json");
    let body = json!(config_map("b", "1")).to_string().into_bytes();
    let (head, body) =
        env.client.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    assert_eq!(head.headers["warning"], r#"299 - "signed for you""#);
    assert!(String::from_utf8_lossy(&body.collect_bytes().await.unwrap()).contains("admin true"));

    let emptied = json!({ "data": null });
    let invalid = refusal(send(&env.client, "PATCH", &format!("{path}/a"), &emptied).await);
    let details = invalid.details.unwrap();
    let causes = Vec::from_iter(details.causes.iter().map(|it| (&*it.field, &*it.reason)));
    assert_eq!(
        (invalid.code, &*invalid.reason, &*details.kind, &*details.name),
        (422, "Invalid", "ConfigMap", "a")
    );
    assert_eq!(causes, [("data.value", "FieldValueRequired"), ("data", "FieldValueForbidden")]);
    let end = r#"ConfigMap "a" is invalid: [data.value: Required value: give one, data: Forbidden: it is final]"#;
    assert!(invalid.message.ends_with(end), "{}", invalid.message);

    let forbidden = refusal(send(&env.client, "DELETE", &path, &Value::Null).await);
    assert!(forbidden.code == 403 && forbidden.message.ends_with("a stays"), "{forbidden:?}");

    create(&elsewhere, "a", "").await.unwrap();
    installed.remove().await.unwrap();
    create(&env, "c", "").await.unwrap();
}

#[tokio::test]
async fn the_failure_policy_decides_on_failures_and_never_on_denials() {
    let hook = Hook::validator(async |config: ConfigMap, _| match value(&config) {
        "panic" => panic!("as asked"),
        "hang" => pending().await,
        "fail" => Err(Rejection::failure("as asked")),
        _ => Err(Rejection::forbidden("no")),
    });
    let (strict, lenient) = (Env::new().await, Env::new().await);
    let _strict = serve(&strict, [hook.clone().timeout(Duration::from_secs(2))]).await;
    let _lenient = serve(&lenient, [hook.ignore_failures(true)]).await;
    for how in ["panic", "hang", "fail"] {
        assert_eq!(refusal(create(&strict, how, how).await).code, 500);
    }
    for how in ["panic", "fail"] {
        create(&lenient, how, how).await.unwrap();
    }
    assert_eq!(refusal(create(&lenient, "denied", "").await).code, 403);
}

#[tokio::test]
async fn a_validator_that_refuses_everything_does_not_strand_a_deleting_object() {
    let env = Env::new().await;
    let mut held = config_map("held", "1");
    held.finalizers_mut().push("example.com/hold".into());
    env.api().create(&PostParams::default(), &held).await.unwrap();
    let refuse = Hook::validator(async |_: ConfigMap, _| Err(Rejection::forbidden("no")));
    let _installed = serve(&env, [refuse]).await;

    let path = format!("/api/v1/namespaces/{}/configmaps/held", env.namespace);
    send(&env.client, "DELETE", &path, &Value::Null).await.unwrap();
    let mut release = json!({ "metadata": { "finalizers": null }, "data": { "value": "2" } });
    assert_eq!(refusal(send(&env.client, "PATCH", &path, &release).await).code, 403);
    release["data"]["value"] = json!("1");
    send(&env.client, "PATCH", &path, &release).await.unwrap();
    assert_eq!(refusal(read(&env.client, &path).await).code, 404);
}

#[tokio::test]
async fn configurations_are_read_from_files_and_deleted_when_they_are_dropped() {
    let (env, folder) = (Env::new().await, tempfile::tempdir().unwrap());
    let yaml = "\u{feff}kind: Service\napiVersion: v1\n---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: from-a-file}
webhooks:
- name: a.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: a, namespace: b, path: /any}}
  rules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: [CREATE], scope: Namespaced}]
";
    std::fs::write(folder.path().join("all.yaml"), yaml.replace('\n', "\r\n")).unwrap();
    let raw = Hook::raw_validator("/any", async |it, _| Err(Rejection::forbidden(&it["kind"])));
    let (_, server) = server([raw.rule("*", "*", "*")]);
    let setup = shared_plane().webhooks(server.addr()).namespace(&env.namespace);
    tokio::spawn(server.run_until(pending()));
    let installed = setup
        .configurations(WebhookConfiguration::read(folder.path()).unwrap())
        .install()
        .await
        .unwrap();
    assert!(refusal(create(&env, "a", "").await).message.ends_with("\"ConfigMap\""));

    drop(installed);
    eventually("the webhook to go", async || create(&env, "a", "").await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_serves_and_reads_and_a_leader_serves_its_own_last_write() {
    let rig = Rig::new().await;
    rig.create_secret("token").await;
    let start = || {
        let namespace = rig.env.namespace.clone();
        let builder =
            rig.builder().leader_election("lease").elector(move |it| it.namespace(&namespace));
        let manager = builder.probe_addr(any_port()).max_requests(1).build().unwrap();
        manager
            .add(manager.controller::<Secret>().reconcile(async |_, _| Ok(Action::done())))
            .unwrap();
        let (client, token) = (manager.server_client(), rig.key("token"));
        let needs_token = Hook::validator(move |_: ConfigMap, _| {
            let (client, token) = (client.clone(), token.clone());
            async move {
                client.live().get::<Secret>(&token).await?;
                client
                    .get::<Secret>(&token)
                    .await?
                    .map(drop)
                    .ok_or(Rejection::forbidden("no token"))
            }
        });
        let (webhooks, server) = server([needs_token]);
        let addr = server.addr();
        manager.serve_webhooks(server).unwrap();
        (Running::new(&manager), manager, webhooks, addr)
    };
    let (leading, leader, webhooks, leader_addr) = start();
    eventually("the election", async || leader.leadership().unwrap().is_leading()).await;
    let (standing_by, standby, _, standby_addr) = start();
    let installed = configure(&rig.env, &webhooks, standby_addr).await;
    assert_eq!(get(standby.probe_addr(), "/readyz").await.0, 200);
    create(&rig.env, "a", "").await.unwrap();
    installed.remove().await.unwrap();
    standing_by.stop().await;

    let _installed = configure(&rig.env, &webhooks, leader_addr).await;
    // This write takes the one request that may be in flight, and the handler reads meanwhile.
    let (client, mut last) = (leader.client(), config_map("last", ""));
    last.metadata.namespace = Some(rig.env.namespace.clone());
    let (started, has_started) = tokio::sync::oneshot::channel();
    let last_write = Task::new("last-write", async move |stop| {
        started.send(()).unwrap();
        stop.cancelled().await;
        Ok(client.create(&last).await.map(drop)?)
    });
    leader.add(last_write).unwrap();
    has_started.await.unwrap();
    leading.stop().await;
    assert!(rig.env.api::<ConfigMap>().get_opt("last").await.unwrap().is_some());
}

#[tokio::test]
async fn a_raw_hook_can_refuse_a_connect() {
    let env = Env::new().await;
    let refuse =
        Hook::raw_validator("/exec", async |it, _| Err(Rejection::forbidden(&it["command"])));
    let _installed =
        serve(&env, [refuse.rule("", "v1", "pods/exec").operations([Operation::Connect])]).await;
    let path = format!("/api/v1/namespaces/{}/pods/a/exec?command=ls&stdout=true", env.namespace);
    let denial = refusal(send(&env.client, "POST", &path, &Value::Null).await);
    assert!(denial.code == 403 && denial.message.ends_with(r#"["ls"]"#), "{denial:?}");
}
