//! The README's operator, which is the `greeter` example, beside a real garbage collector.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind},
};
use kubeloop_envtest::proxy::Select;
use serde_json::json;

use crate::support::*;

#[test]
fn the_example_is_the_program_in_the_readme() {
    let example = include_str!("../../crates/kubeloop/examples/greeter.rs");
    let (_heading, program) = example.split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(&format!("```rust,no_run\n{program}```")));
}

#[tokio::test]
async fn it_takes_over_neither_an_orphan_nor_someone_elses_object() {
    let plane = strict_plane().await;
    let account = install_example(&plane, "greeter", &["manifests"]).await;
    kubectl(&plane, &["wait", "--for=condition=Established", "crd/greetings.example.com"], "");
    let _collector = plane.start_controller_manager(&[]).await.unwrap();
    let (env, proxy) = (Env::on(&plane).await, account.proxy().unwrap());
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Greeting"));
    let (greetings, maps) =
        (Api::namespaced_with(env.client.clone(), &env.namespace, &kind), env.api::<ConfigMap>());
    let greet = async |name: &str| {
        let greeting = DynamicObject::new(name, &kind).data(json!({ "spec": { "to": name } }));
        greetings.create(&Default::default(), &greeting).await.unwrap();
    };
    let delete = async |name: &str, params| {
        greetings.delete(name, &params).await.unwrap();
        eventually("the Greeting to go", async || greetings.get_opt(name).await.unwrap().is_none())
            .await;
    };
    let text = async |name: &str| json!(maps.get_opt(name).await.unwrap())["data"]["text"].clone();

    let theirs = env.put_config_map("taken", "theirs").await;
    greet("taken").await;
    let mut operator = Example::start("greeter", proxy.kubeconfig(), &[]);
    let orphans = Vec::from_iter((0..10).map(|n| format!("orphan-{n}")));
    for (round, name) in orphans.iter().enumerate() {
        greet(name).await;
        eventually_eq("the text", format!("Hello, {name}"), async || text(name).await).await;
        // In every other round it hears of the child's change before that of the Greeting.
        let _hold =
            (round % 2 == 1).then(|| proxy.hold_events(&Select::watches().resource("greetings")));
        delete(name, DeleteParams::orphan()).await;
    }
    delete("taken", DeleteParams::background()).await;

    // The operator and the collector have both got past all that once this child has come and gone.
    greet("last").await;
    eventually_eq("the text", "Hello, last", async || text("last").await).await;
    delete("last", DeleteParams::background()).await;
    eventually("the child to go", async || text("last").await.is_null()).await;
    operator.terminate().await;
    assert_eq!(format!("{:?}", proxy.forbidden_requests()), "[]");
    assert_eq!(maps.get("taken").await.unwrap(), theirs);
    for name in &orphans {
        assert_eq!(maps.get(name).await.unwrap().owner_references(), []);
    }
}
