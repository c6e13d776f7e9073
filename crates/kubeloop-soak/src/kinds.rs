//! The operator's API. Each `Order` gets `copies` ConfigMaps with generated names, one per slot,
//! which hold its `value` and the size of the `Gadget` that it names.

use kube::{CustomResource, CustomResourceExt};
use kubeloop_envtest::Crd;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const GROUP: &str = "soak.example.com";
pub(crate) const NAMESPACE: &str = "default";
pub(crate) const LEASE: &str = "soak";
pub(crate) const FINALIZER: &str = "soak.example.com/children";
/// The label with the UID of a child's Order.
pub(crate) const OWNER_LABEL: &str = "soak.example.com/order";
/// The Order whose every reconcile fails. Nothing changes it, so only retries run it.
pub(crate) const DOOMED: &str = "doomed";

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Order", namespaced)]
#[kube(status = "OrderStatus")]
#[serde(default)]
pub(crate) struct OrderSpec {
    /// The server accepts a negative one, which cannot be decoded.
    #[schemars(with = "i64")]
    pub(crate) value: u32,
    pub(crate) copies: u32,
    pub(crate) gadget: String,
    /// `panic` or `hang`: what the first attempt at each generation does.
    pub(crate) mischief: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OrderStatus {
    pub(crate) observed_generation: Option<i64>,
    /// In the order of their slots.
    pub(crate) children: Vec<String>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Gadget", namespaced)]
pub(crate) struct GadgetSpec {
    /// As for an Order's.
    #[schemars(with = "i64")]
    pub(crate) value: u32,
}

pub(crate) fn crds() -> [Crd; 2] {
    [Order::crd().into(), Gadget::crd().into()]
}
