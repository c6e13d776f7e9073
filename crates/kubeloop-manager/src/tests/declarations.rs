use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kubeloop_cache::Config;
use kubeloop_core::describe_kind;
use kubeloop_informer::Scope;

use super::*;
use crate::Declaration;

#[tokio::test]
async fn an_offline_manager_says_who_does_what_and_takes_no_port() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let manager = Manager::offline("shop", "system")
        .leader_election("shop")
        .cache(|it| {
            it.defaults(Config::new().namespace("b").namespace("a"))
                .kind::<Secret>(Config::new().other_namespaces(Scope::new()))
        })
        .probe_addr(taken.local_addr().unwrap())
        .metrics_addr(taken.local_addr().unwrap())
        .build()
        .unwrap();
    let controller = manager.controller::<ConfigMap>().owns::<Secret>().name("prices");
    manager.add(controller.reconcile(async |_, _| Ok(Action::done()))).unwrap();
    let pods = Declaration::of::<Pod>(&["list", "delete"]);
    manager.add(Task::new("sweeper", async |_| Ok(())).declare(pods.namespace("a"))).unwrap();

    let line = |it: &Declaration| {
        let scope = it.namespaces().map_or("*".into(), |all| Vec::from_iter(all).join(","));
        let (who, verbs) = (it.task().unwrap_or("-"), Vec::from_iter(it.verbs()).join(","));
        format!("{who}: {verbs} {} in {scope}", describe_kind(it.gvk()))
    };
    let expected = [
        "-: create,get,update coordination.k8s.io/v1 Lease in system",
        "prices: get,list,watch v1 ConfigMap in a,b",
        "prices: get,list,watch v1 Secret in *",
        "sweeper: delete,list v1 Pod in a",
    ];
    assert_eq!(Vec::from_iter(manager.declarations().iter().map(line)), expected);

    assert!(matches!(manager.run_until(async {}).await, Err(Error::Offline)));
    let error = manager.client().get::<Pod>(&ObjectKey::namespaced("a", "p")).await.unwrap_err();
    assert!(kubeloop_controller::Error::from(error).to_string().contains("offline"));
}
