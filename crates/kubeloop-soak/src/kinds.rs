//! The operator's API. Each `Order` gets `copies` ConfigMaps with generated names, one per slot,
//! which hold its `value` and the size of the `Gadget` that it names. Each `Report` gets
//! `Output`s, which are made from `Input`s and a Secret. `Ticket`s only pass through the webhooks.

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

#[derive(CustomResource, Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Report", namespaced)]
#[kube(status = "ReportStatus")]
pub(crate) struct ReportSpec {
    pub(crate) value: u32,
    pub(crate) copies: usize,
    /// The group whose Input it gets.
    pub(crate) group: usize,
    /// Whether it also lists the group's members.
    pub(crate) lists: bool,
    /// Whether it also gets the group's Secret.
    pub(crate) secret: bool,
    /// Whether it has a child in another namespace, and so the library's finalizer.
    pub(crate) remote: bool,
    /// How long a reconcile works between its reads and its writes, heedless of cancellation.
    pub(crate) work_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReportStatus {
    pub(crate) observed_generation: Option<i64>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Input", namespaced)]
pub(crate) struct InputSpec {
    pub(crate) value: u64,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Output", namespaced)]
pub(crate) struct OutputSpec {
    /// Of the values of its Report and of all that this reads.
    pub(crate) sum: u64,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "soak.example.com", version = "v1", kind = "Ticket", namespaced)]
pub(crate) struct TicketSpec {
    /// The validator refuses a negative one.
    pub(crate) value: i64,
    /// The mutator sets it to the value.
    pub(crate) stamp: Option<i64>,
}

pub(crate) fn crds() -> [Crd; 6] {
    [Order::crd(), Gadget::crd(), Report::crd(), Input::crd(), Output::crd(), Ticket::crd()]
        .map(Into::into)
}
