use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::Pod,
};
use kubeloop::reconcile::Readiness;
use kubeloop_envtest::proxy::Select;

use super::*;
use crate::support::eventually;

#[tokio::test(flavor = "multi_thread")]
async fn idle_waits_for_a_chain_of_reconciles_over_many_objects_and_then_nothing_happens()
-> Result<(), Error> {
    let chain = operator(async |config, client| {
        let Some(n) = config.name_any().parse::<u32>().ok() else { return Ok(Action::done()) };
        let previous = ObjectKey::of(&config).sibling(&n.saturating_sub(100).to_string());
        if n < 100 || client.get::<Secret>(&previous).await?.is_some() {
            client.apply(&secret(&config, &n.to_string())).await?;
        }
        Ok(Action::done())
    });
    let test = patient(chain).start().await?;
    for hundred in (0..10).rev() {
        let names = (0..100).map(|n| (hundred * 100 + n).to_string());
        futures::future::try_join_all(names.map(|name| test.apply(config_map(&name, "")))).await?;
    }
    assert_eq!(test.idle().await?, []);
    let all = Selection::new().namespace(test.namespace());
    assert_eq!(test.client().list::<Secret>(&all).await?.len(), 1000);
    let unused = Vec::from_iter(
        test.unused_grants().iter().map(|it| format!("{} {}", it.verb, it.resource)),
    );
    assert!(
        unused.contains(&"delete secrets".into()) && !unused.contains(&"create secrets".into())
    );

    test.proxy().clear_requests();
    test.apply(config_map("other", "")).await?;
    test.idle().await?;
    assert!(test.proxy().requests(&Select::writes()).is_empty());
    Ok(())
}

#[tokio::test]
async fn delayed_keys_are_listed_and_can_be_made_due() -> Result<(), Error> {
    let counter = operator(async |config, client| {
        if config.name_any() == "failing" {
            return Err("as asked".into());
        }
        client
            .modify(&config, |it: &mut ConfigMap| {
                let run = format!("example.com/run-{}", it.finalizers().len());
                it.finalizers_mut().push(run)
            })
            .await?;
        Ok(Action::requeue_after(Duration::from_secs(3600)))
    });
    let test = patient(counter).start().await?;
    let runs =
        async || Ok::<_, Error>(test.get::<ConfigMap>("a").await?.unwrap().finalizers().len());
    test.apply(config_map("a", "")).await?;
    let [delayed] = &test.idle().await?[..] else { panic!() };
    assert_eq!((&*delayed.controller, &delayed.key), ("configmap", &test.key("a").to_string()));
    assert!(!delayed.is_retry && delayed.due_in > Duration::from_secs(3000));
    assert_eq!((runs().await?, test.skip_delays()), (1, 1));
    test.apply(config_map("failing", "")).await?;
    assert_eq!(test.idle().await?.iter().filter(|it| it.is_retry).count(), 1);
    assert_eq!(runs().await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_and_a_reconcile_that_wakes_itself_are_named() -> Result<(), Error> {
    let overreaching = operator(async |config, client| {
        client.get::<Pod>(&ObjectKey::of(&config)).await?;
        Ok(Action::done())
    });
    let test = patient(overreaching).start().await?;
    test.apply(config_map("a", "")).await?;
    let error = test.idle().await.unwrap_err().to_string();
    assert!(error.contains("add `.calls::<Pod>([Call::Get])`"), "{error}");

    let restless = Operator::new("test", |manager| {
        let (client, configs) = (manager.client(), manager.controller::<ConfigMap>());
        Ok(manager.add(configs.calls::<ConfigMap>([Call::Patch]).reconcile(move |config, _| {
            let client = client.clone();
            let patch = Patch::merge(json!({ "data": { "seen": config.resource_version() } }));
            async move {
                client.patch::<ConfigMap>(&ObjectKey::of(&config), patch).await?;
                Ok(Action::done())
            }
        }))?)
    });
    let test = Test::builder(restless).timeout(Duration::from_secs(20)).start().await?;
    test.apply(config_map("a", "")).await?;
    let error = test.idle().await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("is reconciling {}", test.key("a"))) && error.contains("PATCH"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
#[should_panic = "refused with 403: get /api/v1/namespaces/"]
async fn a_missing_permission_after_the_last_idle_fails_the_test() {
    let overreaching = operator(async |config, client| {
        client.get::<Pod>(&ObjectKey::of(&config)).await?;
        Ok(Action::done())
    });
    let test = patient(overreaching).start().await.unwrap();
    test.apply(config_map("a", "")).await.unwrap();
    eventually("the refusal", async || !test.proxy().forbidden_requests().is_empty()).await;
}

#[tokio::test]
async fn workloads_become_ready_or_fail_and_garbage_is_collected() -> Result<(), Error> {
    let test = patient(webapp::operator()).start().await?;
    let (labels, containers) = (json!({ "a": "b" }), json!([{ "name": "a", "image": "a" }]));
    let template = |policy| json!({ "metadata": { "labels": labels }, "spec": { "containers": containers, "restartPolicy": policy } });
    let replicated = json!({ "replicas": 3, "selector": { "matchLabels": labels }, "template": template("Always") });
    macro_rules! check {
        ($kind:ty, $spec:expr, $failed:pat) => {
            for name in ["good", "bad"] {
                test.apply::<$kind>(serde_json::from_value(json!({ "metadata": { "name": name }, "spec": $spec }))?).await?;
            }
            test.make_ready::<$kind>("good").await?;
            test.make_failed::<$kind>("bad").await?;
            let readiness = async |name| Readiness::of(&*test.get::<$kind>(name).await.unwrap().unwrap());
            assert!(matches!((readiness("good").await, readiness("bad").await), (Readiness::Ready, $failed)));
        };
    }
    check!(Deployment, replicated, Readiness::Failed { .. });
    check!(StatefulSet, replicated, Readiness::InProgress { .. });
    check!(Job, json!({ "template": template("Never") }), Readiness::Failed { .. });
    check!(Pod, template("Never")["spec"], Readiness::Failed { .. });

    let owner = test.get::<Pod>("good").await?.unwrap().owner_ref(&());
    let mut child = secret(&ConfigMap::default(), "child");
    child.owner_references_mut().extend(owner);
    test.apply(child).await?;
    assert_eq!(test.collect_garbage().await?, 0);
    test.delete::<Pod>("good").await?;
    assert_eq!((test.collect_garbage().await?, test.get::<Secret>("child").await?), (1, None));
    Ok(())
}

#[tokio::test]
async fn webhooks_and_conversions_are_served_also_after_a_restart() -> Result<(), Error> {
    let test = patient(admission::operator()).start().await?;
    assert_eq!(
        apply(&test, "v1", "Backend", json!({ "address": "db" })).await?["spec"]["address"],
        "db:80"
    );
    test.restart().await?;
    test.idle().await?;
    let refusal = apply(&test, "v2", "Backend", json!({ "host": "other" })).await.unwrap_err();
    assert!(refusal.to_string().contains("cannot be changed"), "{refusal}");
    Ok(())
}
