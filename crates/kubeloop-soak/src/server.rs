//! The server's state, read directly, and what follows from it if the operator has done its work.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use kubeloop_envtest::ControlPlane;
use serde_json::{Value, json};

use crate::{
    journal::{Contents, State, StoreName},
    kinds::{DOOMED, FINALIZER, Gadget, LEASE, NAMESPACE, OWNER_LABEL, Order},
};

/// Untyped access with every permission, past the proxies.
pub(crate) struct Server {
    pub(crate) orders: Api<DynamicObject>,
    pub(crate) gadgets: Api<DynamicObject>,
    pub(crate) children: Api<DynamicObject>,
    leases: Api<Lease>,
}

pub(crate) struct Snapshot {
    pub(crate) orders: Vec<DynamicObject>,
    pub(crate) gadgets: Vec<DynamicObject>,
    pub(crate) children: Vec<DynamicObject>,
}

/// It sends each request once.
pub(crate) fn client(plane: &ControlPlane) -> Result<Client> {
    let mut config = plane.config();
    config.default_retry = false;
    config.read_timeout = Some(Duration::from_secs(10));
    Ok(Client::try_from(config)?)
}

impl Server {
    pub(crate) fn new(client: Client) -> Self {
        fn api<K: Resource<DynamicType = ()>>(client: &Client) -> Api<DynamicObject> {
            Api::namespaced_with(client.clone(), NAMESPACE, &ApiResource::erase::<K>(&()))
        }
        Self {
            orders: api::<Order>(&client),
            gadgets: api::<Gadget>(&client),
            children: api::<ConfigMap>(&client),
            leases: Api::namespaced(client, NAMESPACE),
        }
    }

    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        let all = ListParams::default();
        Ok(Snapshot {
            orders: self.orders.list(&all).await?.items,
            gadgets: self.gadgets.list(&all).await?.items,
            children: self.children.list(&all).await?.items,
        })
    }

    /// The number of the replica that the Lease names.
    pub(crate) async fn leader(&self) -> Option<usize> {
        let holder = self.leases.get(LEASE).await.ok()?.spec?.holder_identity?;
        holder.strip_prefix("replica-")?.trim_end_matches("_sharded").parse().ok()
    }
}

impl Snapshot {
    /// Fails, saying why, unless the operator has nothing left to do.
    pub(crate) fn check_converged(&self) -> Result<()> {
        for order in self.orders.iter().filter(|order| order.name_any() != DOOMED) {
            self.check_order(order).with_context(|| format!("the Order {}", order.name_any()))?;
        }
        let owned: usize = self.orders.iter().map(|order| self.children_of(order).len()).sum();
        ensure!(owned == self.children.len(), "a child has outlived its Order");
        Ok(())
    }

    fn check_order(&self, order: &DynamicObject) -> Result<()> {
        let (spec, status) = (&order.data["spec"], &order.data["status"]);
        ensure!(order.meta().deletion_timestamp.is_none(), "it is still being deleted");
        ensure!(order.finalizers() == [FINALIZER], "it lacks its finalizer");
        ensure!(status["observedGeneration"] == json!(order.meta().generation), "it is behind");

        let mut children = self.children_of(order);
        children.sort_by_key(|child| child.data["data"]["slot"].to_string());
        let (value, size) = (spec["value"].to_string(), self.gadget_size(order));
        let wanted = (0..spec["copies"].as_u64().unwrap_or(0))
            .map(|slot| json!({"slot": slot.to_string(), "value": value, "size": size}));
        let wanted: Vec<_> = wanted.collect();
        let found: Vec<Value> = children.iter().map(|child| child.data["data"].clone()).collect();
        ensure!(found == wanted, "its children hold {}, not {}", json!(found), json!(wanted));
        let names: Vec<_> = children.iter().map(|child| child.name_any()).collect();
        ensure!(status["children"] == json!(names), "its status does not list its children");
        Ok(())
    }

    /// What each of a replica's stores must hold.
    pub(crate) fn expected(&self) -> BTreeMap<StoreName, Contents> {
        let state = |object: &DynamicObject| (object.name_any(), State::of(object));
        let summary = |order: &DynamicObject| {
            let mut names: Vec<_> =
                self.children_of(order).iter().map(|it| it.name_any()).collect();
            names.sort();
            let text = format!("{} {}", self.gadget_size(order), names.join(","));
            (order.name_any(), State::Summary(text))
        };
        BTreeMap::from([
            (StoreName::Orders, self.orders.iter().map(state).collect()),
            (StoreName::Gadgets, self.gadgets.iter().map(state).collect()),
            (StoreName::Children, self.children.iter().map(state).collect()),
            (StoreName::Summaries, self.orders.iter().map(summary).collect()),
        ])
    }

    fn children_of(&self, order: &DynamicObject) -> Vec<&DynamicObject> {
        let uid = order.meta().uid.as_ref();
        self.children.iter().filter(|child| child.labels().get(OWNER_LABEL) == uid).collect()
    }

    fn gadget_size(&self, order: &DynamicObject) -> String {
        let gadget = self.gadgets.iter().find(|it| order.data["spec"]["gadget"] == it.name_any());
        gadget.map_or("none".into(), |gadget| gadget.data["spec"]["value"].to_string())
    }
}
