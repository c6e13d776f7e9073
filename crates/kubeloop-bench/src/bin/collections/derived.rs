//! The two ways to relate Pods and Services with a derived collection.

use kubeloop_collections::collection;
use kubeloop_core::ObjectKey;
use kubeloop_store::Store;

use crate::{
    Workload,
    cluster::{Cluster, address, selector},
};

/// Each Pod fetches the Services that select it.
pub(crate) fn workloads(cluster: &Cluster) -> Store<ObjectKey, Workload> {
    let services = cluster.services.clone();
    collection("workloads").map(&cluster.pods, move |cx, key, pod| {
        let (ip, labels) = (address(pod)?, pod.metadata.labels.iter().flatten());
        let selecting =
            cx.all(&services).namespace(key.namespace()).selects_non_empty(labels, selector);
        Some(Workload { ip, services: selecting.keys() })
    })
}

/// Each Service fetches the Pods that it selects.
pub(crate) fn endpoints(cluster: &Cluster) -> Store<(ObjectKey, ObjectKey), String> {
    let pods = cluster.pods.clone();
    collection("endpoints").flat_map(&cluster.services, move |cx, key, service| {
        let Some(selector) = selector(service) else { return Vec::new() };
        let addresses = cx.all(&pods).namespace(key.namespace()).labels(selector).project(address);
        addresses.into_iter().filter_map(|(pod, ip)| Some(((key.clone(), pod), ip?))).collect()
    })
}
