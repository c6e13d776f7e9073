//! Stores of Pods and Services, in which each Service selects 20 Pods and each Pod has one Service.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, PodStatus, Service, ServiceSpec};
use kube_core::ObjectMeta;
use kubeloop_core::ObjectKey;
use kubeloop_store::{Changes, Entry, Store, Writer};

const PODS_PER_SERVICE: usize = 20;
const NAMESPACES: usize = 2;

#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// A Pod gets a new address.
    Address,
    /// A Service stops selecting its Pods, or starts again.
    Selector,
}

impl Change {
    /// How many outputs one such change alters.
    pub(crate) fn fan_out(self) -> usize {
        match self {
            Self::Address => 1,
            Self::Selector => PODS_PER_SERVICE,
        }
    }
}

pub(crate) enum Write {
    Pod(ObjectKey, Arc<Pod>),
    Service(ObjectKey, Arc<Service>),
}

pub(crate) struct Cluster {
    pub(crate) pods: Store<ObjectKey, Pod>,
    pub(crate) services: Store<ObjectKey, Service>,
    pod_writer: Writer<ObjectKey, Pod>,
    service_writer: Writer<ObjectKey, Service>,
    /// The numbers of all Pods and of all Services, shuffled so that changes have no locality.
    orders: [Vec<usize>; 2],
    /// How many objects have been changed.
    version: usize,
    /// What prepared writes replace. Freeing an object, like building one, is not a controller's work.
    retired: Vec<Write>,
}

impl Cluster {
    pub(crate) fn new(size: usize) -> Self {
        let ((pod_writer, pods), (service_writer, services)) =
            (Store::new("pods"), Store::new("services"));
        let orders = [size, size / PODS_PER_SERVICE].map(|count| {
            let mut order = Vec::from_iter(0..count);
            fastrand::Rng::with_seed(1).shuffle(&mut order);
            order
        });
        let (version, retired) = Default::default();
        let this = Self { pods, services, pod_writer, service_writer, orders, version, retired };
        (0..size).for_each(|n| this.write(this.pod(n)));
        (0..size / PODS_PER_SERVICE).for_each(|n| this.write(service(n, "app")));
        this.pod_writer.mark_synced();
        this.service_writer.mark_synced();
        this
    }

    /// How many objects there are for `change` to be made to.
    pub(crate) fn population(&self, change: Change) -> usize {
        self.orders[change as usize].len()
    }

    /// Changes to the next `count` objects. Services all stop and then all start again.
    pub(crate) fn prepare(&mut self, change: Change, count: usize) -> Vec<Write> {
        let order = &self.orders[change as usize];
        let chosen = (self.version..self.version + count).map(|at| order[at % order.len()]);
        self.version += count;
        let writes: Vec<_> = match change {
            Change::Address => chosen.map(|n| self.pod(n)).collect(),
            Change::Selector => {
                let off = chosen.clone().map(|n| service(n, "idle"));
                off.chain(chosen.map(|n| service(n, "app"))).collect()
            }
        };
        for write in &writes {
            let (stored, prepared) = match write {
                Write::Pod(key, pod) => (
                    self.pods.get(key).map(|old| Write::Pod(key.clone(), old)),
                    Write::Pod(key.clone(), pod.clone()),
                ),
                Write::Service(key, service) => (
                    self.services.get(key).map(|old| Write::Service(key.clone(), old)),
                    Write::Service(key.clone(), service.clone()),
                ),
            };
            self.retired.extend(stored.into_iter().chain([prepared]));
        }
        writes
    }

    pub(crate) fn write(&self, write: Write) {
        fn put<T: Send + Sync + 'static>(to: &Writer<ObjectKey, T>, key: ObjectKey, new: Arc<T>) {
            let mut changes = Changes::new();
            changes.insert(key, Entry::from(new));
            to.apply(changes);
        }
        match write {
            Write::Pod(key, pod) => put(&self.pod_writer, key, pod),
            Write::Service(key, service) => put(&self.service_writer, key, service),
        }
    }

    /// Frees the objects that have been replaced.
    pub(crate) fn tidy(&mut self) {
        self.retired.clear();
    }

    fn pod(&self, n: usize) -> Write {
        let service = n % self.population(Change::Selector);
        let metadata =
            ObjectMeta { labels: Some(app("app", service)), ..named(format!("pod-{n}"), service) };
        let pod_ip = Some(Ipv4Addr::from_bits(10 << 24 | self.version as u32).to_string());
        let status = Some(PodStatus { pod_ip, ..PodStatus::default() });
        let pod = Pod { metadata, spec: None, status };
        Write::Pod(ObjectKey::of(&pod), pod.into())
    }
}

fn service(n: usize, prefix: &str) -> Write {
    let spec = Some(ServiceSpec { selector: Some(app(prefix, n)), ..ServiceSpec::default() });
    let service = Service { metadata: named(format!("service-{n}"), n), spec, status: None };
    Write::Service(ObjectKey::of(&service), service.into())
}

fn named(name: String, service: usize) -> ObjectMeta {
    let namespace = Some(format!("ns-{}", service % NAMESPACES));
    ObjectMeta { name: Some(name), namespace, ..ObjectMeta::default() }
}

fn app(prefix: &str, service: usize) -> BTreeMap<String, String> {
    [("app".to_owned(), format!("{prefix}-{}", service / NAMESPACES))].into()
}

pub(crate) fn selector(service: &Service) -> Option<&BTreeMap<String, String>> {
    service.spec.as_ref()?.selector.as_ref()
}

pub(crate) fn address(pod: &Pod) -> Option<String> {
    pod.status.as_ref()?.pod_ip.clone()
}
