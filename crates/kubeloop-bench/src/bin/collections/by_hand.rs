//! What [`derived::workloads`](crate::derived::workloads) does, written out for speed.
//!
//! It takes changes in batches, handles each Pod once per batch, finds Services and Pods through
//! indexes whose terms are hashes, and writes only differences, all in one step.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::FixedState};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube_core::ObjectMeta;
use kubeloop_core::ObjectKey;
use kubeloop_store::{Changes, Ended, Event, Index, Store, Writer};

use crate::{
    Workload,
    cluster::{Cluster, address, selector},
};

pub(crate) fn workloads(cluster: &Cluster) -> Store<ObjectKey, Workload> {
    let (writer, workloads) = Store::new("workloads");
    let controller = Controller {
        pods: cluster.pods.clone(),
        services: cluster.services.clone(),
        by_label: Index::new("labels", |pod: &Pod| {
            Vec::from_iter(terms(&pod.metadata, pod.metadata.labels.as_ref()))
        }),
        by_selector: Index::new("selector", first_term),
        writer,
    };
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = controller.writer.unused() => {}
            _ = controller.run() => {}
        }
    });
    workloads
}

/// The Pods to look at, each with its latest value.
type Dirty = HashMap<ObjectKey, Option<Arc<Pod>>>;

struct Controller {
    pods: Store<ObjectKey, Pod>,
    services: Store<ObjectKey, Service>,
    by_label: Index<Pod, u64>,
    by_selector: Index<Service, u64>,
    writer: Writer<ObjectKey, Workload>,
}

impl Controller {
    async fn run(&self) -> Result<(), Ended> {
        self.pods.synced().await?;
        self.services.synced().await?;
        let (mut pods, mut services) = (self.pods.subscribe(), self.services.subscribe());
        let mut dirty = Dirty::default();
        let mut synced = false;
        loop {
            tokio::select! {
                biased;
                batch = pods.next_batch() => {
                    dirty.extend(batch?.map(|(key, event)| (key, event.after().cloned())));
                }
                batch = services.next_batch() => {
                    batch?.for_each(|(_, event)| self.mark_selected(&event, &mut dirty));
                }
            }
            let (mut changes, size) = (Changes::new(), dirty.len());
            for (key, pod) in dirty.drain() {
                match pod.and_then(|pod| self.workload(&pod)) {
                    Some(new) if self.writer.entry(&key).is_some_and(|it| *it.value() == new) => {}
                    Some(new) => changes.insert(key, new.into()),
                    None => changes.remove(key),
                }
            }
            // Draining visits every bucket, so a table left large would slow each small batch.
            dirty.shrink_to(size.max(64));
            self.writer.apply(changes);
            if !std::mem::replace(&mut synced, true) {
                self.writer.mark_synced();
            }
        }
    }

    fn mark_selected(&self, event: &Event<Service>, dirty: &mut Dirty) {
        let sides = [event.before(), event.after()];
        let [old, new] = sides.map(|side| side.and_then(|service| selector(service)));
        for service in sides.into_iter().flatten().filter(|_| old != new) {
            let Some(term) = first_term(service) else { continue };
            let candidates = self.pods.lookup(&self.by_label, &term).into_iter();
            let selected = candidates.filter(|(_, pod)| selects(service, pod));
            dirty.extend(selected.map(|(key, pod)| (key, Some(pod))));
        }
    }

    fn workload(&self, pod: &Pod) -> Option<Workload> {
        let (ip, mut services) = (address(pod)?, Vec::new());
        for term in terms(&pod.metadata, pod.metadata.labels.as_ref()) {
            let candidates = self.services.lookup_entries(&self.by_selector, &term).into_iter();
            let selecting = candidates.filter(|(_, service)| selects(&service.value(), pod));
            services.extend(selecting.map(|(key, _)| key));
        }
        services.sort_unstable();
        Some(Workload { ip, services })
    }
}

fn terms<'a>(
    metadata: &'a ObjectMeta,
    pairs: Option<&'a BTreeMap<String, String>>,
) -> impl Iterator<Item = u64> + 'a {
    let pairs = pairs.into_iter().flatten();
    pairs.map(|pair| FixedState::default().hash_one((&metadata.namespace, pair)))
}

fn first_term(service: &Service) -> Option<u64> {
    terms(&service.metadata, selector(service)).next()
}

fn selects(service: &Service, pod: &Pod) -> bool {
    let (Some(selector), Some(labels)) = (selector(service), &pod.metadata.labels) else {
        return false;
    };
    service.metadata.namespace == pod.metadata.namespace
        && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}
