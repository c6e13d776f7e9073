use std::collections::BTreeSet;

use kubeloop_core::{GroupVersionKind, KindOf, TypedObject};

/// What a controller or a task does with one kind; see [`Manager::declarations`](crate::Manager::declarations).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Declaration {
    gvk: GroupVersionKind,
    verbs: BTreeSet<String>,
    namespaces: BTreeSet<String>,
    pub(crate) task: Option<String>,
}

impl Declaration {
    /// The use of RBAC's `verbs` on the kind that `T` names, in all namespaces.
    pub fn of<T: TypedObject>(verbs: &[&str]) -> Self {
        Self::new(KindOf::<T>::new().gvk().clone(), verbs)
    }

    /// Like [`of`](Self::of), for a kind chosen at run time.
    pub fn new(gvk: GroupVersionKind, verbs: &[&str]) -> Self {
        let verbs = verbs.iter().map(|&verb| verb.into()).collect();
        Self { gvk, verbs, namespaces: BTreeSet::new(), task: None }
    }

    /// Confines it to this namespace. Repeat it for more.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespaces.insert(namespace.into());
        self
    }

    /// The kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.gvk
    }

    /// The verbs, in alphabetical order.
    pub fn verbs(&self) -> impl Iterator<Item = &str> {
        self.verbs.iter().map(String::as_str)
    }

    /// The namespaces, in alphabetical order; `None` for all of them. A cluster-scoped kind ignores them.
    pub fn namespaces(&self) -> Option<impl Iterator<Item = &str>> {
        (!self.namespaces.is_empty()).then(|| self.namespaces.iter().map(String::as_str))
    }

    /// The name of the controller or task that declared it; `None` for the manager's own Lease.
    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }
}
