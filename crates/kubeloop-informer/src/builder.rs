use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::FutureExt;
use kube_client::Client;
use kubeloop_core::{FieldFilter, KindOf, LabelFilter, Object, ObjectKey, ResourceInfo};
use kubeloop_store::Store;
use kubeloop_wire::Discovery;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Informer, InvalidSetting, NamespaceSet, Scope, Settings, Share, Status, Transform, WatchHandle,
    admit::{Admitter, Hooks},
    freshness::Freshness,
    informer::{Shared, Watches},
    namespaces::Member,
    pack::HotSet,
    reflector::{self, Context, Current, Following, SharedWatch, Task, Tasks},
    share::Stored,
    watch::{AnyFilter, Part, Plan, find_named},
};

/// Configures an [`Informer`]. By default it watches every object of its kind, in all namespaces.
#[must_use = "nothing is watched until `start` is called"]
pub struct Builder<T> {
    client: Client,
    kind: KindOf<T>,
    discovery: Option<Discovery>,
    scope: Scope,
    namespaces: BTreeMap<String, Scope>,
    others: Option<Scope>,
    set: Option<(NamespaceSet, ResourceInfo)>,
    share: Option<Share>,
    variant: Option<String>,
    node: Option<String>,
    optional: bool,
    hooks: Hooks<T>,
    settings: Settings,
}

impl<T: Object> Builder<T> {
    pub(crate) fn new(client: Client, kind: KindOf<T>) -> Self {
        Self {
            client,
            kind,
            discovery: None,
            scope: Scope::new(),
            namespaces: BTreeMap::new(),
            others: None,
            set: None,
            share: None,
            variant: None,
            node: None,
            optional: false,
            hooks: Hooks { filter: None, is_update: None },
            settings: Settings::default(),
        }
    }

    /// Watches this namespace rather than all. Repeat it for more: each gets its own watch, so
    /// namespaced RBAC is enough.
    ///
    /// For the kind Namespace it selects that Namespace. Other cluster-scoped kinds ignore it.
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespace_with(namespace, Scope::new())
    }

    /// Like [`namespace`](Self::namespace), with selectors or a transform of its own.
    ///
    /// A cluster-scoped kind has just one watch, which takes the scope of
    /// [`other_namespaces`](Self::other_namespaces) or else that of the first name in sorted order.
    pub fn namespace_with(mut self, namespace: &str, scope: Scope) -> Self {
        self.namespaces.insert(namespace.into(), scope);
        self
    }

    /// Adds one watch for exactly the namespaces that are not named.
    pub fn other_namespaces(self, scope: Scope) -> Self {
        Self { others: Some(scope), ..self }
    }

    /// Watches the namespaces of a set, in place of any others, whose scopes still apply. The kind
    /// must be namespaced.
    // Hidden: for a cache, which knows how the kind is served.
    #[doc(hidden)]
    pub fn namespace_set(self, set: NamespaceSet, resource: ResourceInfo) -> Self {
        Self { set: Some((set, resource)), ..self }
    }

    /// Stores only the objects of a replica's slots.
    // Hidden: as for `Share`.
    #[doc(hidden)]
    pub fn share(self, share: Option<Share>) -> Self {
        Self { share, ..self }
    }

    /// Names an informer that runs beside the shared one of its kind and type.
    // Hidden: for a cache's variants.
    #[doc(hidden)]
    pub fn variant(self, variant: Option<String>) -> Self {
        Self { variant, ..self }
    }

    /// Asks the server only for objects with these labels. Repeating it narrows further.
    pub fn labels(self, labels: LabelFilter) -> Self {
        Self { scope: self.scope.labels(labels), ..self }
    }

    /// Asks the server only for objects with these fields. Repeating it narrows further.
    pub fn fields(self, fields: FieldFilter) -> Self {
        Self { scope: self.scope.fields(fields), ..self }
    }

    /// Changes each object before it is stored; see [`Transform`].
    pub fn transform(self, change: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        self.scope(Scope::new().transform(Transform::object(change)))
    }

    /// Sets whichever of the selectors and the transform `scope` has.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope: scope.or(&self.scope), ..self }
    }

    /// Narrows Pods to those on this node, and Nodes to this one. Other kinds ignore it.
    pub fn node(self, name: &str) -> Self {
        Self { node: Some(name.into()), ..self }
    }

    /// Stores only the objects that pass `test`, after any transform. One that starts passing is
    /// added, and one that stops is deleted.
    pub fn filter(mut self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.filter = Some(Arc::new(test));
        self
    }

    /// Announces a new version of an object only if `test(old, new)` holds. The store takes it either
    /// way. By default every change is announced.
    pub fn is_update(mut self, test: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.is_update = Some(Arc::new(test));
        self
    }

    /// Counts as synced and empty while the server is known not to serve the kind. It goes live when
    /// the kind appears, with the same store, indexes and subscribers.
    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    /// Replaces the default [`Settings`].
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Shares a discovery cache with other informers.
    pub fn discovery(self, discovery: Discovery) -> Self {
        Self { discovery: Some(discovery), ..self }
    }

    /// Starts the informer and returns at once. Failures to reach the server, or to find the kind,
    /// are retried, logged and shown in [`Informer::status`].
    ///
    /// # Errors
    /// If a setting cannot work.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Result<Informer<T>, InvalidSetting> {
        self.settings.validate()?;
        let parts = self.parts()?;
        let mut transforms = parts.iter().filter_map(|(_, scope)| scope.transform.as_ref());
        transforms.try_for_each(Transform::check::<T>)?;
        let is_sharded = self.share.is_some();
        let names = self.variant.as_deref().into_iter().chain(self.share.as_ref().map(Share::name));
        let variant = Vec::from_iter(names).join(", ");
        let planner = Planner {
            hot: Arc::new(HotSet::new(self.settings.decoded_budget)),
            by_name: self.is_core("Namespace"),
            node: self.node_filter()?,
            share: self.share,
            hooks: self.hooks,
            settings: self.settings.clone(),
        };
        let (writer, store) = Store::new(&self.kind.to_string());
        let (watches, tasks) = match self.set {
            None => {
                let plan = |(at, (part, scope))| planner.plan(part, scope, at == 0, None);
                let (watches, tasks): (Vec<_>, _) = parts.into_iter().enumerate().map(plan).unzip();
                let watches = Arc::<[WatchHandle]>::from(watches);
                // Sources go on without a forbidden namespace, whose objects are then not absent.
                let is_by_namespace = watches.len() > 1 && watches[0].namespace().is_some();
                if is_by_namespace || is_sharded {
                    let watches = watches.clone();
                    writer.limit_scope(move |key: &ObjectKey| match key.namespace() {
                        Some(namespace) if is_by_namespace => find_named(&watches, namespace)
                            .is_some_and(|it| it.is_unlisted() || it.is_beyond_slots(key)),
                        _ => watches.iter().any(|it| it.covers(key) && it.is_beyond_slots(key)),
                    });
                }
                (Watches::Fixed(watches), Tasks::Fixed(tasks))
            }
            Some((set, resource)) => {
                set.start();
                let (sender, current) = watch::channel(Current::default());
                let watches = Watches::Of { set: set.clone(), resource: resource.clone(), current };
                let shared = set.has_cluster_wide_watch().then(|| {
                    let scope = self.others.clone().unwrap_or_default().or(&self.scope);
                    SharedWatch::new(planner.plan(Part::default(), scope, false, None).0.plan)
                });
                let planner = Box::new(move |name: &str, member| {
                    let part = Part::Only(name.into());
                    let scope = self.namespaces.get(name).or(self.others.as_ref());
                    let scope = scope.cloned().unwrap_or_default().or(&self.scope);
                    let (watch, task) = planner.plan(part, scope, false, Some(member));
                    // Or a namespace that has just joined would look as if the kind were not served.
                    task.status.send_modify(|status| status.resource = Some(resource.clone()));
                    (watch, task)
                });
                let following = Following { set, current: sender, planner, shared };
                following.limit(&writer);
                (watches, Tasks::Following(following))
            }
        };

        let stop = CancellationToken::new();
        let context = Context {
            discovery: self.discovery.unwrap_or_else(|| Discovery::new(self.client.clone())),
            client: self.client,
            gvk: self.kind.gvk().clone(),
            metadata_only: self.kind.is_metadata_only(),
            optional: self.optional,
            settings: self.settings,
        };
        let shared = Shared {
            gvk: context.gvk.clone(),
            watches,
            is_sharded,
            variant,
            stop: Some(stop.clone()),
        };
        // Boxed, or tokio would compile its whole task for each `T`.
        tokio::spawn(reflector::run(context, tasks, writer, stop).boxed());
        Ok(Informer { store, shared: Arc::new(shared) })
    }

    fn parts(&self) -> Result<Vec<(Part, Scope)>, InvalidSetting> {
        let mut parts = Vec::new();
        if self.others.is_some() || self.namespaces.is_empty() {
            let part = Part::AllBut(self.namespaces.keys().cloned().collect());
            parts.push((part, self.others.clone().unwrap_or_default().or(&self.scope)));
        }
        for (namespace, scope) in &self.namespaces {
            if !kubeloop_core::is_namespace_name(namespace) {
                return Err(InvalidSetting::Namespace(namespace.clone()));
            }
            parts.push((Part::Only(namespace.clone()), scope.clone().or(&self.scope)));
        }
        Ok(parts)
    }

    fn node_filter(&self) -> Result<FieldFilter, InvalidSetting> {
        let (field, node) = match self.node.as_deref() {
            Some("") => return Err(InvalidSetting::EmptyNode),
            Some(node) if self.is_core("Pod") => ("spec.nodeName", node),
            Some(node) if self.is_core("Node") => ("metadata.name", node),
            _ => return Ok(FieldFilter::default()),
        };
        Ok(FieldFilter::equal(field, node).expect("the field's name is valid"))
    }

    fn is_core(&self, kind: &str) -> bool {
        self.kind.gvk().group.is_empty() && self.kind.gvk().kind == kind
    }
}

/// What all the watches of one informer have in common.
struct Planner<T> {
    hot: Arc<HotSet<T>>,
    by_name: bool,
    share: Option<Share>,
    node: FieldFilter,
    hooks: Hooks<T>,
    settings: Settings,
}

impl<T: Object> Planner<T> {
    fn plan(
        &self,
        part: Part,
        scope: Scope,
        is_first: bool,
        member: Option<Arc<Member>>,
    ) -> (WatchHandle, Task<T>) {
        let transform = scope.transform.filter(|transform| !transform.is_identity());
        let plan = Arc::new(Plan {
            part,
            is_first,
            by_name: self.by_name,
            labels: scope.labels.unwrap_or_default(),
            fields: scope.fields.unwrap_or_default().and(self.node.clone()),
            filter: self.hooks.filter.clone().map(|test| {
                AnyFilter(Box::new(move |it| it.downcast_ref().is_some_and(|it| test(it))))
            }),
            transform: transform.clone(),
            keeps_managed_fields: self.settings.keep_managed_fields,
            member,
            has_left: false.into(),
            stored: self.share.clone().map(Stored::new),
            freshness: Freshness::default(),
        });
        let (status, receiver) = watch::channel(Status::default());
        let (transitioned, transitions) = watch::channel(());
        let watch = WatchHandle { plan: plan.clone(), status: receiver, transitions };
        let admitter = Admitter::new(transform, self.hooks.clone(), &self.settings, &self.hot);
        (watch, Task { plan, status, transitioned, admitter })
    }
}

impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("kind", &self.kind).finish_non_exhaustive()
    }
}
