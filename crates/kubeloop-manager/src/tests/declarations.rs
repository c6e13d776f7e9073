use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kubeloop_cache::Config;
use kubeloop_informer::Scope;

use super::*;
use crate::{Call, Declaration};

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
    let controller = controller.calls::<Pod>([Call::Evict]);
    manager.add(controller.reconcile(async |_, _| Ok(Action::done()))).unwrap();
    manager.calls::<Node>([Call::RecordEvent]);
    let pods = Declaration::of::<Pod>(&["list", "delete"]);
    manager.add(Task::new("sweeper", async |_| Ok(())).declare(pods.namespace("a"))).unwrap();

    let line = |it: &Declaration| {
        let scope = it.namespaces().map_or("*".into(), |all| Vec::from_iter(all).join(","));
        let (who, verbs) = (it.requester().unwrap_or("-"), Vec::from_iter(it.verbs()).join(","));
        let parts = [it.resource().map(|it| it.plural()), it.subresource(), it.object()];
        format!(
            "{who}: {verbs} {} in {scope}",
            Vec::from_iter(parts.into_iter().flatten()).join("/")
        )
    };
    let expected = [
        "leader election: create,get,update leases/shop in system",
        "-: create,patch events in default",
        "prices: get,list,watch configmaps in a,b",
        "prices: get,list,watch secrets in *",
        "prices: create,patch secrets in *",
        "prices: update configmaps/finalizers in a,b",
        "prices: get pods in a,b",
        "prices: create pods/eviction in a,b",
        "sweeper: delete,list pods in a",
    ];
    assert_eq!(Vec::from_iter(manager.declarations().iter().map(line)), expected);

    assert!(matches!(manager.run_until(async {}).await, Err(Error::Offline)));
    let error = manager.client().get::<Pod>(&ObjectKey::namespaced("a", "p")).await.unwrap_err();
    assert!(kubeloop_controller::Error::from(error).to_string().contains("offline"));
}
