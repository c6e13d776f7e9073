use std::{any::TypeId, fmt, marker::PhantomData, sync::Arc};

use kube_core::{ClusterResourceScope, GroupVersionKind, NamespaceResourceScope, Resource};
use serde::de::DeserializeOwned;

/// A type that Kubernetes objects can be decoded into.
///
/// It covers `k8s-openapi` types, `#[derive(CustomResource)]` types, `DynamicObject`,
/// `PartialObjectMeta<K>`, and your own struct with just the fields you read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object type",
    note = "it must implement `kube::Resource` and `serde::Deserialize`; for a custom resource use \
            the type that `#[derive(CustomResource)]` generates, not its spec",
    note = "a reference to an object, or an `Arc` of one, is not an object type; pass the object itself"
)]
pub trait Object: Resource + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Object for T {}

/// An [`Object`] whose Rust type names its kind, unlike `DynamicObject`. Every such type implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the type of one Kubernetes kind",
    note = "it must implement `kube::Resource` and `serde::Deserialize`; for a custom resource use \
            the type that `#[derive(CustomResource)]` generates, not its spec",
    note = "to pass the object inside an `Arc`, write `&*object`; inside a `Written`, `&**written`",
    note = "`DynamicObject` needs its kind: give `KindOf::dynamic(gvk)` to `controller_for`, \
            `builder_for`, `watch` or `of`"
)]
pub trait TypedObject: Object<DynamicType = ()> {}

#[diagnostic::do_not_recommend]
impl<T: Object<DynamicType = ()>> TypedObject for T {}

/// A kind, and the type `T` that its objects are decoded into.
pub struct KindOf<T> {
    gvk: Arc<GroupVersionKind>,
    /// Adds the plural and the scope, if the type names them.
    resource: fn(&GroupVersionKind) -> Option<ResourceInfo>,
    decoded: PhantomData<fn() -> T>,
}

impl<T: Object> KindOf<T> {
    /// The kind that `T` itself names.
    pub fn new() -> Self
    where
        T: TypedObject,
    {
        let resource = |gvk: &GroupVersionKind| match TypeId::of::<T::Scope>() {
            scope if scope == TypeId::of::<NamespaceResourceScope>() => {
                Some(ResourceInfo::namespaced(gvk.clone(), &T::plural(&())))
            }
            scope if scope == TypeId::of::<ClusterResourceScope>() => {
                Some(ResourceInfo::cluster(gvk.clone(), &T::plural(&())))
            }
            _ => None,
        };
        let gvk = GroupVersionKind::gvk(&T::group(&()), &T::version(&()), &T::kind(&()));
        Self { resource, ..Self::dynamic(gvk) }
    }

    /// A kind chosen at run time, usually for `DynamicObject` or `PartialObjectMeta<DynamicObject>`.
    pub fn dynamic(gvk: GroupVersionKind) -> Self {
        Self { gvk: Arc::new(gvk), resource: |_| None, decoded: PhantomData }
    }

    /// Whether only metadata is requested from the server, as for `PartialObjectMeta`.
    pub fn is_metadata_only(&self) -> bool {
        T::metadata_api()
    }
}

impl<T> KindOf<T> {
    /// The group, version and kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.gvk
    }

    pub(crate) fn resource(&self) -> Option<ResourceInfo> {
        (self.resource)(&self.gvk)
    }
}

impl<T: TypedObject> Default for KindOf<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for KindOf<T> {
    fn clone(&self) -> Self {
        Self { gvk: self.gvk.clone(), resource: self.resource, decoded: PhantomData }
    }
}

impl<T> fmt::Display for KindOf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe_kind(&self.gvk))
    }
}

impl<T> fmt::Debug for KindOf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KindOf({self})")
    }
}

/// A kind as errors, logs and metrics write it: `apps/v1 Deployment`.
pub fn describe_kind(gvk: &GroupVersionKind) -> String {
    format!("{} {}", gvk.api_version(), gvk.kind)
}

/// How the API server serves a kind, as discovery reports it. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceInfo(Arc<Served>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Served {
    gvk: GroupVersionKind,
    plural: String,
    namespaced: bool,
    verbs: Vec<String>,
}

impl ResourceInfo {
    /// A kind whose objects live in namespaces.
    pub fn namespaced(gvk: GroupVersionKind, plural: &str) -> Self {
        Self(Arc::new(Served { gvk, plural: plural.into(), namespaced: true, verbs: Vec::new() }))
    }

    /// A cluster-scoped kind.
    pub fn cluster(gvk: GroupVersionKind, plural: &str) -> Self {
        Self(Arc::new(Served { gvk, plural: plural.into(), namespaced: false, verbs: Vec::new() }))
    }

    /// Sets the verbs that the server supports for it.
    #[must_use]
    pub fn with_verbs(mut self, verbs: impl IntoIterator<Item = String>) -> Self {
        Arc::make_mut(&mut self.0).verbs = verbs.into_iter().collect();
        self
    }

    /// The group, version and kind.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.0.gvk
    }

    /// The name used in URLs and RBAC rules, such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.0.plural
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// Whether its plural, scope and subresources are fixed, since its API group is one that no
    /// CustomResourceDefinition can have: the core group, `apps`, or another without a dot.
    // Hidden: a rule of thumb that discovery, the cache and the client must share.
    #[doc(hidden)]
    pub fn is_fixed(&self) -> bool {
        !self.gvk().group.contains('.')
    }

    /// Whether discovery listed `verb` for it.
    pub fn supports(&self, verb: &str) -> bool {
        self.0.verbs.iter().any(|supported| supported == verb)
    }
}

/// As `kubectl` writes it: `pods`, or `deployments.apps`.
impl fmt::Display for ResourceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gvk().group.as_str() {
            "" => f.write_str(self.plural()),
            group => write!(f, "{}.{group}", self.plural()),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::Deployment;
    use kube_core::PartialObjectMeta;

    use super::*;

    #[test]
    fn a_metadata_only_type_names_the_real_kind() {
        let kind = KindOf::<PartialObjectMeta<Deployment>>::new();
        assert_eq!(kind.to_string(), "apps/v1 Deployment");
        assert!(kind.is_metadata_only());
        assert!(!KindOf::<Deployment>::new().is_metadata_only());
    }
}
