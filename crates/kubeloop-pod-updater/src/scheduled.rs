use k8s_openapi::api::core::v1::Pod;
use kube_core::DynamicObject;

/// A form of Pod that knows its Node. Implement it for a slim Pod struct of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which Node it is on",
    note = "following Nodes needs `spec.nodeName`, which metadata-only Pods lack; implement \
            `Scheduled` for a struct that has it"
)]
pub trait Scheduled {
    /// `spec.nodeName`. As in Kubernetes, it must not change once it is set.
    fn node_name(&self) -> Option<&str>;
}

impl Scheduled for Pod {
    fn node_name(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref()
    }
}

impl Scheduled for DynamicObject {
    fn node_name(&self) -> Option<&str> {
        self.data["spec"]["nodeName"].as_str()
    }
}
