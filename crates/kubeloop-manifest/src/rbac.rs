//! Roles and their bindings.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::rbac::v1::{
        ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::{Builder, Crd, Grant};

/// The rules for each namespace, and for the cluster. There is one for each resource and name.
pub(crate) fn rules(grants: &[Grant]) -> BTreeMap<Option<&str>, Vec<PolicyRule>> {
    let mut scopes = BTreeMap::<_, Vec<PolicyRule>>::new();
    let is_one_rule = |a: &Grant, b: &Grant| {
        (&a.namespace, &a.group, &a.resource, &a.subresource, &a.name)
            == (&b.namespace, &b.group, &b.resource, &b.subresource, &b.name)
    };
    for same in grants.chunk_by(is_one_rule) {
        let Grant { namespace, group, resource, subresource, name, .. } = &same[0];
        let resource =
            subresource.as_ref().map_or(resource.clone(), |it| format!("{resource}/{it}"));
        let rule = rule(group, [resource], same.iter().map(|grant| &*grant.verb));
        let rule = PolicyRule { resource_names: name.clone().map(|name| vec![name]), ..rule };
        scopes.entry(namespace.as_deref()).or_default().push(rule);
    }
    scopes
}

fn rule<'a>(
    group: &str,
    resources: impl IntoIterator<Item = String>,
    verbs: impl IntoIterator<Item = &'a str>,
) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources.into_iter().collect()),
        verbs: verbs.into_iter().map(Into::into).collect(),
        ..PolicyRule::default()
    }
}

impl Builder {
    /// Unique to the installation, also in a namespace that several watch.
    pub(crate) fn role_name(&self) -> String {
        format!("{}.{}", self.name, self.namespace)
    }

    fn binding(&self, kind: &str) -> (RoleRef, Option<Vec<Subject>>) {
        #[allow(clippy::useless_conversion, reason = "`api_group` is optional from 1.36 on")]
        let role = RoleRef {
            api_group: "rbac.authorization.k8s.io".to_owned().into(),
            kind: kind.into(),
            name: self.role_name(),
        };
        let (name, namespace) = (self.name.clone(), Some(self.namespace.clone()));
        (
            role,
            Some(vec![Subject { api_group: None, kind: "ServiceAccount".into(), name, namespace }]),
        )
    }

    pub(crate) fn role(&self, namespace: &str, rules: Vec<PolicyRule>) -> (Role, RoleBinding) {
        let (metadata, (role_ref, subjects)) =
            (self.metadata(&self.role_name(), Some(namespace)), self.binding("Role"));
        (
            Role { metadata: metadata.clone(), rules: Some(rules) },
            RoleBinding { metadata, role_ref, subjects },
        )
    }

    pub(crate) fn cluster_role(&self, rules: Vec<PolicyRule>) -> (ClusterRole, ClusterRoleBinding) {
        let (metadata, (role_ref, subjects)) =
            (self.metadata(&self.role_name(), None), self.binding("ClusterRole"));
        (unbound(metadata.clone(), rules), ClusterRoleBinding { metadata, role_ref, subjects })
    }

    pub(crate) fn metrics_reader_role(&self) -> ClusterRole {
        let (non_resource_urls, verbs) = (Some(vec!["/metrics".into()]), vec!["get".into()]);
        let rule = PolicyRule { non_resource_urls, verbs, ..PolicyRule::default() };
        unbound(self.metadata(&format!("{}:metrics-reader", self.role_name()), None), vec![rule])
    }

    /// A viewer and an editor of one kind, bound to nobody.
    pub(crate) fn user_roles_for(&self, crd: &Crd, aggregate: bool) -> [ClusterRole; 2] {
        let read = ["get", "list", "watch"];
        let write = ["create", "delete", "deletecollection", "patch", "update"];
        [("viewer", &[][..], &["view"][..]), ("editor", &write, &["edit", "admin"])].map(
            |(role, more, into)| {
                let (group, plural) = (&crd.spec.group, &crd.spec.names.plural);
                let mut metadata =
                    self.metadata(&format!("{}:{plural}.{group}:{role}", self.role_name()), None);
                let label =
                    |it| (format!("rbac.authorization.k8s.io/aggregate-to-{it}"), "true".into());
                metadata
                    .labels
                    .get_or_insert_default()
                    .extend(into.iter().filter(|_| aggregate).map(label));
                unbound(
                    metadata,
                    vec![rule(group, [plural.clone()], read.iter().chain(more).copied())],
                )
            },
        )
    }
}

fn unbound(metadata: ObjectMeta, rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole { metadata, rules: Some(rules), aggregation_rule: None }
}
