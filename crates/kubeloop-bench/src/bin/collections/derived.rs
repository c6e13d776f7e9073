//! Derived collections over Pods and Services. Each is in `graph`, if one is given.

use kubeloop_collections::{Builder, Graph};
use kubeloop_core::ObjectKey;
use kubeloop_store::Store;

use crate::{
    Workload,
    cluster::{Cluster, address, selector},
};

/// Each Pod fetches the Services that select it.
pub(crate) fn workloads(cluster: &Cluster, graph: Option<&Graph>) -> Store<ObjectKey, Workload> {
    let services = cluster.services.clone();
    collection(graph, "workloads").map(&cluster.pods, move |cx, key, pod| {
        let (ip, labels) = (address(pod)?, pod.metadata.labels.iter().flatten());
        let selecting =
            cx.all(&services).namespace(key.namespace()).selects_non_empty(labels, selector);
        Some(Workload { ip, services: selecting.keys() })
    })
}

/// Each Service fetches the Pods that it selects.
pub(crate) fn endpoints(
    cluster: &Cluster,
    graph: Option<&Graph>,
) -> Store<(ObjectKey, ObjectKey), String> {
    let pods = cluster.pods.clone();
    collection(graph, "endpoints").flat_map(&cluster.services, move |cx, key, service| {
        let Some(selector) = selector(service) else { return Vec::new() };
        let addresses = cx.all(&pods).namespace(key.namespace()).labels(selector).project(address);
        addresses.into_iter().filter_map(|(pod, ip)| Some(((key.clone(), pod), ip?))).collect()
    })
}

/// A diamond in which each Pod fetches what was derived from it.
///
/// In both diamonds a mix of old and new gives the old output, so there are as many events outside a
/// graph as in one.
pub(crate) fn fetch_diamond(cluster: &Cluster, graph: Option<&Graph>) -> Store<ObjectKey, String> {
    let addresses = addresses(cluster, graph);
    collection(graph, "urls")
        .map(&cluster.pods, move |cx, key, _| Some(url(&cx.get(&addresses, key)?)))
}

/// A diamond that merges two collections which are both derived from the Pods.
pub(crate) fn merge_diamond(cluster: &Cluster, graph: Option<&Graph>) -> Store<ObjectKey, String> {
    let urls = collection(graph, "urls").map(&cluster.pods, |_, _, pod| Some(url(&address(pod)?)));
    collection(graph, "longest").merge([&addresses(cluster, graph), &urls], |_, texts| {
        texts.iter().max_by_key(|text| text.len()).map(|text| text.to_string())
    })
}

fn addresses(cluster: &Cluster, graph: Option<&Graph>) -> Store<ObjectKey, String> {
    collection(graph, "addresses").map(&cluster.pods, |_, _, pod| address(pod))
}

fn url(address: &str) -> String {
    format!("http://{address}:8080")
}

fn collection(graph: Option<&Graph>, name: &str) -> Builder {
    graph.map_or_else(|| kubeloop_collections::collection(name), |graph| graph.collection(name))
}
