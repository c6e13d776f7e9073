use k8s_openapi::api::apps::v1::Deployment;
use kubeloop_testkit::Explorer;

use super::*;

fn creation(operator: Operator) -> Explorer {
    Explorer::new(patient(operator)).step(async |test| test.apply(config_map("a", "1")).await)
}

async fn assert_caught(scenario: Explorer, parts: &[&str]) {
    let error = scenario.run().await.unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[tokio::test]
async fn a_namespace_selector_cannot_be_explored_on_a_given_control_plane() {
    let plane = kubeloop_envtest::ControlPlane::start().await.unwrap();
    let builder = patient(webapp::operator()).flags(["--namespace-selector=a=b"]);
    assert_caught(Explorer::new(builder.control_plane(plane)), &["leave out `control_plane`"])
        .await;
}

#[tokio::test]
async fn a_child_with_a_generated_name_is_caught() {
    let buggy = operator(async |config, client| {
        if !config.annotations().contains_key("child") {
            let mut child = secret(&config, "");
            (child.metadata.name, child.metadata.generate_name) = (None, Some("child-".into()));
            let name = client.create(&child).await?.name_any();
            client
                .modify(&config, |it: &mut ConfigMap| {
                    _ = it.annotations_mut().insert("child".into(), name.clone())
                })
                .await?;
        }
        Ok(Action::done())
    });
    let parts = [
        "lose@1 (POST /api/v1/namespaces/…/secrets)",
        "crash@1",
        "secrets child-* (number 2) should not exist",
    ];
    assert_caught(creation(buggy), &parts).await;
}

#[tokio::test]
async fn a_finalizer_that_is_added_after_the_side_effect_is_caught() {
    let buggy = operator(async |config, client| {
        if config.metadata.deletion_timestamp.is_none() {
            client.apply(&secret(&config, "outside")).await?;
        }
        if let Lifecycle::Deleting(cleanup) =
            client.finalizer(&config, "example.com/cleanup").await?
        {
            client.delete::<Secret>(&ObjectKey::of(&config).sibling("outside")).await?;
            cleanup.finish().await?;
        }
        Ok(Action::done())
    });
    let scenario = creation(buggy).step(async |test| test.delete::<ConfigMap>("a").await);
    assert_caught(scenario, &["outage@1", "after step 2", "secrets outside should not exist"])
        .await;
}

#[tokio::test]
async fn a_second_write_that_follows_only_a_creation_is_caught_and_can_be_run_alone() {
    let buggy = operator(async |config, client| {
        if client.get::<Secret>(&ObjectKey::of(&config)).await?.is_none() {
            client.create(&secret(&config, "a")).await?;
            client.modify(&config, |it: &mut ConfigMap| it.immutable = Some(true)).await?;
        }
        Ok(Action::done())
    });
    let difference = "configmaps a: .immutable is unset, not true";
    assert_caught(creation(buggy.clone()), &["lose@1", "crash@1", "refuse@2", difference]).await;
    assert_caught(creation(buggy.clone()).only("crash@1"), &[difference]).await;
    assert_caught(creation(buggy.clone()).only("crash@9"), &["no case"]).await;
    let masked = creation(buggy).only("crash@1").mask(".immutable");
    let check = async |test: &Test| {
        assert!(test.get::<ConfigMap>("a").await?.unwrap().immutable.is_some(), "it is mutable");
        Ok(())
    };
    assert_caught(masked.check(check), &["crash@1", "a check failed: it is mutable"]).await;
}

#[tokio::test]
async fn a_reconcile_that_fails_for_ever_is_caught_although_the_objects_are_right() {
    let buggy = operator(async |config, client| {
        client.create(&secret(&config, "a")).await?;
        Ok(Action::done())
    });
    assert_caught(creation(buggy).only("lose@1"), &["an endless retry of …/a"]).await;
}

#[tokio::test]
async fn clean_runs_that_differ_are_refused() {
    let random = operator(async |config, client| {
        client.apply(&secret(&config, &fastrand::u64(..).to_string())).await?;
        Ok(Action::done())
    });
    assert_caught(creation(random), &["two runs without a fault differ", "`generateName`"]).await;
}

#[tokio::test]
async fn a_random_password_is_not_printed_and_its_mask_is_named() -> Result<(), Error> {
    let random = operator(async |config, client| {
        if client.get::<Secret>(&ObjectKey::of(&config)).await?.is_none() {
            let mut secret = secret(&config, "a");
            secret.string_data = Some([("password".into(), fastrand::u64(..).to_string())].into());
            client.create(&secret).await?;
        }
        Ok(Action::done())
    });
    let parts = [
        "two runs without a fault differ after step 1:",
        "secrets a: .data.password has another value\n",
        r#"add `.mask(".data.password")` to"#,
    ];
    assert_caught(creation(random.clone()), &parts).await;
    creation(random).mask(".data.password").only("refuse@1").run().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_webapp_recovers_from_every_fault() -> Result<(), Error> {
    let edit = async |test: &Test, spec| apply(test, "v1", "WebApp", spec).await.map(drop);
    let report = Explorer::new(patient(webapp::operator()))
        .step(async move |test| {
            test.apply(secret(&ConfigMap::default(), "tls")).await?;
            edit(
                test,
                json!({ "image": "one", "replicas": 1, "secretName": "tls", "expose": true }),
            )
            .await
        })
        .step(async move |test| edit(test, json!({ "image": "two", "replicas": 2 })).await)
        .step(async |test| test.delete::<webapp::WebApp>("a").await)
        .check(async |test| {
            assert_eq!(test.get::<Deployment>("a").await?, None);
            Ok(())
        })
        .run()
        .await?;
    for kind in
        ["refuse@10", "lose@10", "crash@10", "outage@7", "stale:webapps@3", "stale:services@2"]
    {
        assert!(report.passed.iter().any(|case| case == kind), "{kind}: {report:?}");
    }
    Ok(())
}
