use std::collections::BTreeSet;

use crate::{GroupVersionKind, KindOf, ResourceInfo, TypedObject};

/// What some part of a program does with one kind, in RBAC's terms. Roles are derived from these.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Declaration {
    gvk: GroupVersionKind,
    resource: Option<ResourceInfo>,
    subresource: Option<String>,
    name: Option<String>,
    verbs: BTreeSet<String>,
    namespaces: BTreeSet<String>,
    requester: Option<String>,
}

impl Declaration {
    /// The use of RBAC's `verbs` on the kind that `T` names, in all namespaces.
    pub fn of<T: TypedObject>(verbs: &[&str]) -> Self {
        Self::of_kind(&KindOf::<T>::new(), verbs)
    }

    /// Like [`of`](Self::of), for a kind that may have been chosen at run time.
    pub fn of_kind<T>(kind: &KindOf<T>, verbs: &[&str]) -> Self {
        Self { resource: kind.resource(), ..Self::new(kind.gvk().clone(), verbs) }
    }

    /// Like [`of`](Self::of), for a kind that has no Rust type.
    pub fn of_resource(resource: ResourceInfo, verbs: &[&str]) -> Self {
        Self { resource: Some(resource.clone()), ..Self::new(resource.gvk().clone(), verbs) }
    }

    /// For a kind whose plural and scope are not known. A role needs them from another declaration.
    // Hidden: for tests of kinds that cannot be resolved.
    #[doc(hidden)]
    pub fn new(gvk: GroupVersionKind, verbs: &[&str]) -> Self {
        let (resource, subresource, name, namespaces, requester) = Default::default();
        let verbs = verbs.iter().map(|&verb| verb.into()).collect();
        Self { gvk, resource, subresource, name, verbs, namespaces, requester }
    }

    /// Confines it to this namespace. Repeat it for more.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces.insert(namespace.into());
        self
    }

    /// Makes it about a subresource, such as `status`.
    pub fn on_subresource(self, subresource: &str) -> Self {
        Self { subresource: Some(subresource.into()), ..self }
    }

    /// Confines it to the object of this name. RBAC cannot do that for `create`, so a role grants
    /// that verb for any name.
    pub fn on_object(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Says who needs it.
    pub fn needed_by(self, requester: &str) -> Self {
        Self { requester: Some(requester.into()), ..self }
    }

    /// The kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.gvk
    }

    /// The kind's plural and scope, if they are known without a server.
    pub fn resource(&self) -> Option<&ResourceInfo> {
        self.resource.as_ref()
    }

    /// The subresource.
    pub fn subresource(&self) -> Option<&str> {
        self.subresource.as_deref()
    }

    /// The one object that it is about.
    pub fn object(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The verbs, in alphabetical order.
    pub fn verbs(&self) -> impl Iterator<Item = &str> {
        self.verbs.iter().map(String::as_str)
    }

    /// The namespaces, in alphabetical order; `None` for all of them. A cluster-scoped kind ignores them.
    pub fn namespaces(&self) -> Option<impl Iterator<Item = &str>> {
        (!self.namespaces.is_empty()).then(|| self.namespaces.iter().map(String::as_str))
    }

    /// The controller, task or feature that needs it.
    pub fn requester(&self) -> Option<&str> {
        self.requester.as_deref()
    }
}
