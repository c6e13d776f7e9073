//! The test kit, on small operators of its own, the examples and the template.

mod explorer;
mod scope;

#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../../../crates/kubeloop/examples/admission.rs"]
mod admission;
/// Its own tests run here too.
#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../../../docs/template/src/main.rs"]
mod template;
/// And so do those of the tutorial's program.
#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../../../docs/tutorial/main.rs"]
mod tutorial;
#[expect(dead_code, reason = "its `main` is not run")]
#[path = "../../../crates/kubeloop/examples/webapp.rs"]
mod webapp;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_core::{DynamicObject, ObjectMeta};
use kubeloop::{controller, manager::Call, operator::Operator, prelude::*};
use kubeloop_testkit::{Builder, Error, Test};
use serde_json::{Value, json};

use crate::support::{PATIENCE, config_map};

/// One that reconciles ConfigMaps, and may do anything to them and to Secrets.
fn operator<F>(
    reconcile: impl Fn(Arc<ConfigMap>, Client) -> F + Copy + Send + Sync + 'static,
) -> Operator
where
    F: Future<Output = Result<Action, controller::Error>> + Send + 'static,
{
    Operator::new("test", move |manager| {
        let configs = manager.controller::<ConfigMap>().reads::<Secret>();
        let configs =
            configs.calls::<ConfigMap>([Call::Modify]).calls::<Secret>([Call::Apply, Call::Delete]);
        Ok(manager.add(configs.reconcile_with(reconcile))?)
    })
}

fn patient(operator: Operator) -> Builder {
    Test::builder(operator).timeout(PATIENCE)
}

fn secret(beside: &ConfigMap, name: &str) -> Secret {
    let metadata =
        ObjectMeta { name: Some(name.into()), namespace: beside.namespace(), ..Default::default() };
    Secret { metadata, ..Secret::default() }
}

/// Applies an object named `a` of one of the examples' kinds.
async fn apply(test: &Test, version: &str, kind: &str, spec: Value) -> Result<Value, Error> {
    let gvk = GroupVersionKind::gvk("example.com", version, kind);
    let mut object = DynamicObject::new("a", &kube_core::ApiResource::from_gvk(&gvk))
        .data(json!({ "spec": spec }));
    object.metadata.namespace = Some(test.namespace().into());
    Ok(test.client().of(&KindOf::dynamic(gvk)).apply(&object).await?.data.clone())
}

#[tokio::test]
async fn a_sharded_operator_is_not_idle_before_its_slots_have_started() -> Result<(), Error> {
    let operator = operator(async |map, client| {
        client.apply(&secret(&map, "made")).await?;
        Ok(Action::done())
    });
    let operator = operator.configure(|manager| {
        manager.elector(|it| {
            it.lease_duration(Duration::from_secs(7))
                .renew_deadline(Duration::from_secs(6))
                .retry_period(Duration::from_millis(250))
        })
    });
    let test = patient(operator).flags(["--shard"]).start().await?;
    test.apply(config_map("a", "1")).await?;
    test.idle().await?;
    assert!(test.get::<Secret>("made").await?.is_some());
    Ok(())
}
