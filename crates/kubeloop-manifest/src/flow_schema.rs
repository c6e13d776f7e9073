//! The FlowSchema that keeps a Lease's renewals from queueing behind the operator's own writes.

use std::collections::BTreeSet;

use k8s_openapi::api::flowcontrol::v1::{
    FlowDistinguisherMethod, FlowSchema, FlowSchemaSpec, PolicyRulesWithSubjects,
    PriorityLevelConfigurationReference, ResourcePolicyRule, ServiceAccountSubject, Subject,
};
use kubeloop_core::Declaration;

use crate::Builder;

const GROUP: &str = "coordination.k8s.io";
/// Lower goes first. This is after the control plane's own elections, and before the schemas that a
/// cluster's admin adds with the default of 1000.
const PRECEDENCE: i32 = 250;

impl Builder {
    /// The control plane's elections share the level, so this matches as little as it can.
    pub(crate) fn flow_schema(&self, declarations: &[Declaration]) -> Option<FlowSchema> {
        let renews = |it: &&Declaration| {
            (&*it.gvk().group, &*it.gvk().kind) == (GROUP, "Lease")
                && it.verbs().any(|verb| verb == "update")
        };
        let namespaces = declarations.iter().filter(renews).filter_map(Declaration::namespaces);
        let namespaces = BTreeSet::from_iter(namespaces.flatten());
        if !self.elects_leader || namespaces.is_empty() {
            return None;
        }
        let account =
            ServiceAccountSubject { name: self.name.clone(), namespace: self.namespace.clone() };
        let subject = Subject {
            kind: "ServiceAccount".into(),
            service_account: Some(account),
            ..Subject::default()
        };
        let leases = ResourcePolicyRule {
            api_groups: vec![GROUP.into()],
            resources: vec!["leases".into()],
            verbs: ["create", "get", "update"].map(Into::into).into(),
            namespaces: Some(namespaces.into_iter().map(Into::into).collect()),
            cluster_scope: None,
        };
        let spec = FlowSchemaSpec {
            priority_level_configuration: PriorityLevelConfigurationReference {
                name: "leader-election".into(),
            },
            matching_precedence: Some(PRECEDENCE),
            distinguisher_method: Some(FlowDistinguisherMethod { type_: "ByUser".into() }),
            rules: Some(vec![PolicyRulesWithSubjects {
                subjects: vec![subject],
                resource_rules: Some(vec![leases]),
                non_resource_rules: None,
            }]),
        };
        let metadata = self.metadata(&self.role_name(), None);
        #[allow(
            clippy::useless_conversion,
            reason = "`spec` is optional in older Kubernetes versions"
        )]
        Some(FlowSchema { metadata, spec: spec.into(), status: None })
    }
}
