use kubeloop_cache::Cache;
use kubeloop_core::{Declaration, GroupVersionKind, KindOf, ResourceInfo};

/// They include `get`, since the client sometimes asks the server although the kind is cached.
pub(crate) const WATCH_VERBS: &[&str] = &["get", "list", "watch"];

/// A method of the client, or a family of them, that a program calls for some kind. Declaring it
/// grants what it needs; see [`ControllerBuilder::calls`](crate::ControllerBuilder::calls).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// `get`, for a kind that is not watched.
    Get,
    /// `list`, for a kind that is not watched.
    List,
    /// A watch that no controller's builder declares, such as that of a `KindStore`, or of a `Kind`
    /// which is added as a [`source`](crate::ControllerBuilder::source). It includes `get` and `list`.
    Watch,
    /// `create`.
    Create,
    /// `update`.
    Update,
    /// `patch`.
    Patch,
    /// `apply`.
    Apply,
    /// `modify`.
    Modify,
    /// `create_or_update`.
    CreateOrUpdate,
    /// `finalizer`.
    Finalizer,
    /// `delete`.
    Delete,
    /// `delete_collection`.
    DeleteCollection,
    /// `modify_status`, `patch_status` or `apply_status`.
    ModifyStatus,
    /// `update_status`.
    UpdateStatus,
    /// `scale` or `get_scale`.
    Scale,
    /// `evict`.
    Evict,
    /// `set_controller`, with an object of this kind as the owner.
    SetController,
    /// The recorder, for Events about objects of this kind.
    RecordEvent,
}

impl Call {
    pub(crate) fn declarations<T>(self, cache: &dyn Cache, kind: &KindOf<T>) -> Vec<Declaration> {
        let on = |verbs: &[&str]| in_scope(cache, kind, verbs);
        match self {
            Self::Get => vec![on(&["get"])],
            // After a write of unknown outcome, a list asks about single objects.
            Self::List => vec![on(&["get", "list"])],
            Self::Watch => vec![on(WATCH_VERBS)],
            Self::Create => vec![on(&["create"])],
            Self::Update => vec![on(&["update"])],
            Self::Patch => vec![on(&["patch"])],
            Self::Apply => vec![on(&["create", "patch"])],
            Self::Modify | Self::Finalizer => vec![on(&["get", "patch"])],
            Self::CreateOrUpdate => vec![on(&["get", "create", "patch"])],
            Self::Delete => vec![on(&["delete"])],
            Self::DeleteCollection => vec![on(&["deletecollection"])],
            Self::ModifyStatus => vec![on(&["get"]), on(&["patch"]).on_subresource("status")],
            Self::UpdateStatus => vec![on(&["update"]).on_subresource("status")],
            Self::Scale => vec![on(&["get", "patch"]).on_subresource("scale")],
            Self::Evict => vec![on(&["get"]), on(&["create"]).on_subresource("eviction")],
            Self::SetController => vec![on(&["update"]).on_subresource("finalizers")],
            Self::RecordEvent => events(&on(&[])),
        }
    }
}

/// In the namespaces that the cache has for the kind, so that one setting scopes watches and roles.
pub(crate) fn in_scope<T>(cache: &dyn Cache, kind: &KindOf<T>, verbs: &[&str]) -> Declaration {
    let namespaces = cache.namespaces(kind.gvk());
    namespaces
        .iter()
        .flatten()
        .fold(Declaration::of_kind(kind, verbs), |it, name| it.namespace(name))
}

/// An Event is in its object's namespace, or in `default` if that has none.
fn events(about: &Declaration) -> Vec<Declaration> {
    let gvk = GroupVersionKind::gvk("events.k8s.io", "v1", "Event");
    let all =
        Declaration::of_resource(ResourceInfo::namespaced(gvk, "events"), &["create", "patch"]);
    let beside = about.namespaces().into_iter().flatten().fold(all.clone(), Declaration::namespace);
    match about.resource().map(ResourceInfo::is_namespaced) {
        Some(true) => vec![beside],
        Some(false) => vec![all.namespace("default")],
        None => vec![beside, all.namespace("default")],
    }
}
