use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apps::v1::Deployment,
    core::v1::{Namespace, Service, ServiceAccount},
    flowcontrol::v1::FlowSchema,
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Crd, Grant, crd};

/// What all annotations of an object may take together.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// The objects that install an operator, in the order in which they are printed. Edit them freely.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the types say what the fields are")]
pub struct Installation {
    pub crds: Vec<Crd>,
    pub namespace: Namespace,
    pub service_account: ServiceAccount,
    pub cluster_roles: Vec<ClusterRole>,
    pub cluster_role_bindings: Vec<ClusterRoleBinding>,
    pub roles: Vec<Role>,
    pub role_bindings: Vec<RoleBinding>,
    /// With leader election, gives the API server's `leader-election` priority level to the operator's
    /// requests for Leases, in each namespace where it declares that it updates one.
    pub flow_schema: Option<FlowSchema>,
    pub services: Vec<Service>,
    pub deployment: Deployment,
    /// Any more of your own, such as a ServiceMonitor or a NetworkPolicy.
    pub others: Vec<Value>,
    /// These come last, since they can refuse writes until the operator runs.
    pub mutating_webhooks: Vec<MutatingWebhookConfiguration>,
    pub validating_webhooks: Vec<ValidatingWebhookConfiguration>,
    pub(crate) grants: Vec<Grant>,
}

impl Installation {
    /// What the operator's roles were derived from, with who needs each.
    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// Every object.
    pub fn objects(&self) -> Vec<Value> {
        let parts = [
            values(&self.crds),
            vec![json!(self.namespace)],
            self.rbac_objects(),
            values(self.flow_schema.as_slice()),
            values(&self.services),
            vec![json!(self.deployment)],
            self.others.clone(),
            values(&self.mutating_webhooks),
            values(&self.validating_webhooks),
        ];
        parts.into_iter().flatten().collect()
    }

    /// Every object, as YAML documents for `kubectl apply --server-side`.
    pub fn to_yaml(&self) -> String {
        yaml(&self.objects())
    }

    /// Just the CRDs.
    pub fn crds_to_yaml(&self) -> String {
        yaml(&values(&self.crds))
    }

    /// Just the ServiceAccount, the roles and their bindings.
    pub fn rbac_to_yaml(&self) -> String {
        yaml(&self.rbac_objects())
    }

    /// Just the CRDs that have a conversion, and the webhook configurations.
    // Hidden: for `manifests --only webhooks`.
    #[doc(hidden)]
    pub fn webhooks_to_yaml(&self) -> String {
        let converted = Vec::from_iter(self.crds.iter().filter(|it| it.spec.conversion.is_some()));
        let parts = [
            values(&converted),
            values(&self.mutating_webhooks),
            values(&self.validating_webhooks),
        ];
        yaml(&parts.concat())
    }

    /// Takes the descriptions out of the CRDs' schemas, where they are often most of the size.
    pub fn drop_descriptions(&mut self) {
        self.crds.iter_mut().for_each(crd::drop_descriptions);
    }

    /// What whoever installs it should know.
    pub fn warnings(&self) -> Vec<String> {
        let large =
            self.crds.iter().filter(|crd| json!(crd).to_string().len() > MAX_ANNOTATION_BYTES);
        let large = large.map(|crd| {
            let name = crd.metadata.name.as_deref().unwrap_or_default();
            format!("the CRD {name} is over 256 KiB: apply it with --server-side, or drop its descriptions")
        });
        let writes_roles = self.grants.iter().any(|it| {
            it.group == "rbac.authorization.k8s.io"
                && ["create", "patch", "update"].contains(&&*it.verb)
        });
        let may_escalate = self.grants.iter().any(|it| ["bind", "escalate"].contains(&&*it.verb));
        let escalation = (writes_roles && !may_escalate).then(|| {
            "the operator writes roles or bindings, so it must itself hold all that they grant; \
             `escalate` and `bind` are never added unless you declare them"
                .to_owned()
        });
        large.chain(escalation).collect()
    }

    fn rbac_objects(&self) -> Vec<Value> {
        let parts = [
            vec![json!(self.service_account)],
            values(&self.cluster_roles),
            values(&self.cluster_role_bindings),
            values(&self.roles),
            values(&self.role_bindings),
        ];
        parts.into_iter().flatten().collect()
    }
}

fn values(objects: &[impl Serialize]) -> Vec<Value> {
    objects.iter().map(|object| json!(object)).collect()
}

fn yaml(objects: &[Value]) -> String {
    let document = |object| {
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        let text =
            serde_saphyr::to_string_with_options(object, options).expect("JSON is also YAML");
        format!("---\n{text}")
    };
    objects.iter().map(document).collect()
}
