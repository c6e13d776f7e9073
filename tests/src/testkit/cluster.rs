//! Operators that reach beyond the test's namespace.

use k8s_openapi::api::{core::v1::Namespace, rbac::v1::ClusterRole};
use kubeloop::{
    core::Declaration,
    webhook::{Hook, Rejection},
};
use kubeloop_testkit::Explorer;

use super::*;
use crate::support::eventually;

fn copier() -> Operator {
    operator(async |config, client| {
        client.apply(&secret(&config, &config.name_any())).await?;
        Ok(Action::done())
    })
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

#[tokio::test]
async fn a_hook_on_a_cluster_scoped_kind_is_not_called_for_other_tests() -> Result<(), Error> {
    let refuse_roles = copier().webhooks(|it, _| {
        Ok(it
            .hook(Hook::validator(async |_: ClusterRole, _| Err(Rejection::forbidden("as asked")))))
    });
    let allow_secrets =
        copier().webhooks(|it, _| Ok(it.hook(Hook::validator(async |_: Secret, _| Ok(())))));
    let (hooked, plain) = (patient(refuse_roles).start().await?, patient(copier()).start().await?);
    let role = ClusterRole { metadata: named(plain.namespace()), ..ClusterRole::default() };
    plain.apply(role.clone()).await?;
    assert!(hooked.apply(role).await.unwrap_err().to_string().contains("as asked"));

    let namespaced = patient(allow_secrets).start().await?;
    assert!(std::ptr::eq(namespaced.control_plane(), plain.control_plane()));
    Ok(())
}

#[tokio::test]
async fn a_leaked_cluster_scoped_object_is_caught() {
    let buggy = Operator::new("test", |manager| {
        let roles = manager.controller::<ClusterRole>();
        let roles = roles.calls::<ClusterRole>([Call::Create, Call::Modify]);
        Ok(manager.add(roles.reconcile_with(async |role, client| {
            if role.name_any() == "a" && role.annotations().is_empty() {
                let mut child = ClusterRole::default();
                child.metadata.generate_name = Some("child-".into());
                client.create(&child).await?;
                let mark = |it: &mut ClusterRole| {
                    _ = it.annotations_mut().insert("done".into(), "".into())
                };
                client.modify(&role, mark).await?;
            }
            Ok(Action::done())
        }))?)
    });
    let role = ClusterRole { metadata: named("a"), ..ClusterRole::default() };
    let scenario = Explorer::new(patient(buggy)).step(async move |it| it.apply(role.clone()).await);
    let error = scenario.only("lose@1").run().await.unwrap_err().to_string();
    assert!(error.contains("k8s.io child-* (number 2) should not exist"), "{error}");
}

#[tokio::test]
async fn a_write_that_cannot_be_compared_needs_a_check_and_is_reported() -> Result<(), Error> {
    let exporter = Operator::new("test", |manager| {
        let export = Declaration::of::<Secret>(&["create", "patch"]).namespace("kube-public");
        let configs = manager.controller::<ConfigMap>().declare(export);
        Ok(manager.add(configs.reconcile_with(async |config, client| {
            let mut copy = secret(&config, &config.namespace().unwrap());
            copy.metadata.namespace = Some("kube-public".into());
            client.apply(&copy).await?;
            Ok(Action::done())
        }))?)
    });
    let scenario = || {
        let explorer = Explorer::new(patient(exporter.clone())).only("lose@1");
        explorer.step(async |test| test.apply(config_map("a", "")).await)
    };
    let error = scenario().run().await.unwrap_err().to_string();
    assert!(error.contains("writes secrets in kube-public, which cannot be compared"), "{error}");
    let report = scenario().check(async |_| Ok(())).run().await?;
    assert_eq!(report.untested, ["secrets in kube-public: written, and not compared"]);
    Ok(())
}

#[tokio::test]
async fn an_operator_with_a_namespace_selector_watches_the_tests_namespace_and_others_that_join()
-> Result<(), Error> {
    let selector = "team in (shop),tenant,tier>1,!frozen";
    let test = patient(copier()).flags(["--namespace-selector", selector]).start().await?;
    test.apply(config_map("a", "")).await?;
    test.idle().await?;
    assert!(test.get::<Secret>("a").await?.is_some());

    let labels = test.get::<Namespace>(test.namespace()).await?.unwrap().metadata.labels.clone();
    let metadata = ObjectMeta { labels, ..named("second") };
    test.apply(Namespace { metadata, ..Namespace::default() }).await?;
    let mut config = config_map("b", "");
    config.metadata.namespace = Some("second".into());
    test.apply(config).await?;
    let key = ObjectKey::namespaced("second", "b");
    eventually("its copy", async || test.client().get::<Secret>(&key).await.unwrap().is_some())
        .await;

    let configured = copier().configure(|it| it.namespace_selector("a=b".parse().unwrap()));
    let error = patient(configured).start().await.unwrap_err().to_string();
    assert!(error.contains("--namespace-selector"), "{error}");
    Ok(())
}
