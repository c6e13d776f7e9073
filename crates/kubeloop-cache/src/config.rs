use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap},
    fmt,
};

use kube_client::Client;
use kubeloop_core::{
    GroupVersionKind, KindOf, Object, ResourceInfo, TypedObject, is_namespace_name,
};
use kubeloop_informer::{Informer, InvalidSetting, NamespaceSet, Scope, Settings};
use kubeloop_wire::Discovery;

use crate::{Error, InformerCache};

/// Where informers look and what they keep: for a whole cache, or for one kind in it.
///
/// Each selector and the transform is taken from the first of these that sets it, never merged: the
/// kind in that namespace, the kind, the default for that namespace, the default. A kind's
/// namespaces and [`Settings`], if it has any, replace the defaults whole.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    scope: Scope,
    namespaces: Option<Namespaces>,
    settings: Option<Settings>,
}

#[derive(Clone, Debug, Default)]
struct Namespaces {
    named: BTreeMap<String, Scope>,
    others: Option<Scope>,
    /// If set, the other two give only scopes.
    set: Option<NamespaceSet>,
}

impl Config {
    /// Sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whichever of the selectors and the transform `scope` has. A transform for one Rust type
    /// applies only to that type.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope: scope.or(&self.scope), ..self }
    }

    /// Watches this namespace rather than all. Repeat it for more: each gets its own watch, so
    /// namespaced RBAC is enough. Cluster-scoped kinds are still watched whole.
    pub fn namespace(self, namespace: &str) -> Self {
        self.namespace_with(namespace, Scope::new())
    }

    /// Like [`namespace`](Self::namespace), with selectors or a transform of its own.
    pub fn namespace_with(mut self, namespace: &str, scope: Scope) -> Self {
        self.namespaces.get_or_insert_default().named.insert(namespace.into(), scope);
        self
    }

    /// Adds one watch for exactly the namespaces that are not named. Alone, on a kind, it means all
    /// namespaces whatever the default is.
    pub fn other_namespaces(mut self, scope: Scope) -> Self {
        self.namespaces.get_or_insert_default().others = Some(scope);
        self
    }

    /// Watches the namespaces of `set` as they come and go, in place of any others. Each gets its own
    /// watch, so namespaced RBAC is enough. Cluster-scoped kinds are still watched whole.
    ///
    /// Each takes its scope from [`namespace_with`](Self::namespace_with), or else from
    /// [`other_namespaces`](Self::other_namespaces).
    pub fn namespace_set(mut self, set: NamespaceSet) -> Self {
        self.namespaces.get_or_insert_default().set = Some(set);
        self
    }

    /// Sets how objects are fetched and held.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// `None` stands for the namespaces that are not named.
    fn for_namespace(&self, namespace: Option<&str>) -> Option<&Scope> {
        let Namespaces { named, others, .. } = self.namespaces.as_ref()?;
        namespace.and_then(|namespace| named.get(namespace)).or(others.as_ref())
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        let by_namespace =
            self.namespaces.iter().flat_map(|it| it.named.values().chain(&it.others));
        by_namespace.chain([&self.scope])
    }

    fn validate(&self) -> Result<(), InvalidSetting> {
        if let Some(Namespaces { named, others: None, set: None }) = &self.namespaces
            && named.is_empty()
        {
            return Err(InvalidSetting::NoNamespaces);
        }
        let mut names = self.namespaces.iter().flat_map(|namespaces| namespaces.named.keys());
        match names.find(|name| !is_namespace_name(name)) {
            Some(name) => Err(InvalidSetting::Namespace(name.clone())),
            None => self.settings.iter().try_for_each(Settings::validate),
        }
    }
}

/// Configures an [`InformerCache`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    client: Client,
    pub(crate) discovery: Discovery,
    defaults: Config,
    kinds: HashMap<GroupVersionKind, Config>,
    pub(crate) strict: bool,
}

impl Builder {
    pub(crate) fn new(client: Client) -> Self {
        let discovery = Discovery::new(client.clone());
        Self { client, discovery, defaults: Config::new(), kinds: HashMap::new(), strict: false }
    }

    /// Sets the configuration that every kind inherits.
    pub fn defaults(self, defaults: Config) -> Self {
        Self { defaults, ..self }
    }

    /// Makes these the default namespaces, and keeps the rest of the [`defaults`](Self::defaults).
    /// With none, [`build`](Self::build) fails.
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let scoped = |name: &str| {
            (name.into(), self.defaults.for_namespace(Some(name)).cloned().unwrap_or_default())
        };
        let named = names.into_iter().map(|name| scoped(name.as_ref())).collect();
        self.defaults.namespaces = Some(Namespaces { named, others: None, set: None });
        self
    }

    /// Makes `set` the default [namespaces](Config::namespace_set), and keeps the rest of the
    /// [`defaults`](Self::defaults).
    pub fn namespace_set(self, set: NamespaceSet) -> Self {
        Self { defaults: self.defaults.namespace_set(set), ..self }
    }

    /// Configures the kind that `T` names, for every Rust type that it is read as.
    pub fn kind<T: TypedObject>(self, config: Config) -> Self {
        self.kind_by_gvk(KindOf::<T>::new().gvk().clone(), config)
    }

    /// Configures a kind chosen at run time.
    pub fn kind_by_gvk(mut self, gvk: GroupVersionKind, config: Config) -> Self {
        self.kinds.insert(gvk, config);
        self
    }

    /// Makes a read of a kind that nobody watches fail, rather than start an informer.
    ///
    /// A sharded controller's share counts as watched, so a read of that kind starts a whole informer.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Shares a discovery cache with others.
    pub fn discovery(self, discovery: Discovery) -> Self {
        Self { discovery, ..self }
    }

    /// The cache. It sends no request until it is used.
    ///
    /// # Errors
    /// If a namespace name or a setting is invalid. Only the server knows whether a kind that was
    /// given namespaces is cluster-scoped, so that fails at the kind's first use.
    pub fn build(self) -> Result<InformerCache, Error> {
        self.kinds.values().chain([&self.defaults]).try_for_each(Config::validate)?;
        Ok(InformerCache::new(self))
    }

    pub(crate) fn named_namespaces(&self, gvk: &GroupVersionKind) -> Option<Vec<String>> {
        let own = self.kinds.get(gvk).and_then(|own| own.namespaces.as_ref());
        let Namespaces { named, others, set } = own.or(self.defaults.namespaces.as_ref())?;
        (others.is_none() && set.is_none()).then(|| named.keys().cloned().collect())
    }

    /// The settings for a kind, if any were given.
    // Hidden: for a manager, whose namespace selector has a watch outside the cache.
    #[doc(hidden)]
    pub fn settings(&self, gvk: &GroupVersionKind) -> Option<&Settings> {
        let own = self.kinds.get(gvk).and_then(|own| own.settings.as_ref());
        own.or(self.defaults.settings.as_ref())
    }

    pub(crate) fn namespace_set_of(&self, gvk: &GroupVersionKind) -> Option<NamespaceSet> {
        let own = self.kinds.get(gvk).and_then(|own| own.namespaces.as_ref());
        own.or(self.defaults.namespaces.as_ref())?.set.clone()
    }

    /// A scope counts even if another overrides it.
    pub(crate) fn narrows(&self, gvk: &GroupVersionKind, object_type: TypeId) -> bool {
        let configs = self.kinds.get(gvk).into_iter().chain([&self.defaults]);
        configs.flat_map(Config::scopes).any(|scope| scope.narrows(object_type))
    }

    pub(crate) fn informer<T: Object>(
        &self,
        kind: &KindOf<T>,
        resource: &ResourceInfo,
        first: &Scope,
    ) -> Result<kubeloop_informer::Builder<T>, Error> {
        let unset = Config::new();
        let (own, defaults) = (self.kinds.get(kind.gvk()).unwrap_or(&unset), &self.defaults);
        let mut builder = Informer::builder_for(self.client.clone(), kind.clone())
            .discovery(self.discovery.clone())
            .settings(self.settings(kind.gvk()).cloned().unwrap_or_default())
            .scope(own.scope.for_type::<T>().or(&defaults.scope.for_type::<T>()))
            .scope(first.clone());
        if !resource.is_namespaced() {
            return match own.namespaces {
                Some(_) => Err(Error::ClusterScoped { kind: kind.to_string() }),
                None => Ok(builder),
            };
        }
        let Some(namespaces) = own.namespaces.as_ref().or(defaults.namespaces.as_ref()) else {
            return Ok(builder);
        };
        let scope = |namespace: Option<&str>| {
            let layers =
                [own.for_namespace(namespace), Some(&own.scope), defaults.for_namespace(namespace)];
            layers
                .iter()
                .flatten()
                .fold(first.clone(), |scope, wider| scope.or(&wider.for_type::<T>()))
        };
        if let Some(set) = &namespaces.set {
            // Any namespace that has a scope of its own may join.
            let all = own.namespaces.iter().chain(&defaults.namespaces);
            for namespace in all.flat_map(|it| it.named.keys()) {
                builder = builder.namespace_with(namespace, scope(Some(namespace)));
            }
            let builder = builder.other_namespaces(scope(None));
            return Ok(builder.namespace_set(set.clone(), resource.clone()));
        }
        for namespace in namespaces.named.keys() {
            builder = builder.namespace_with(namespace, scope(Some(namespace)));
        }
        Ok(if namespaces.others.is_some() {
            builder.other_namespaces(scope(None))
        } else {
            builder
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Builder");
        debug.field("defaults", &self.defaults).field("kinds", &self.kinds);
        debug.field("strict", &self.strict).finish_non_exhaustive()
    }
}
