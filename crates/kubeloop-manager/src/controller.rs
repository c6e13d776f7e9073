//! Wires a controller to the kinds that it watches.

mod absent;
mod companion;
mod coverage;
mod primary;
mod tracked;
mod watch;

use std::{fmt, sync::Arc};

use kubeloop_controller::{Action, Context, Controller, Error};
use kubeloop_core::{Declaration, GroupVersionKind, KindOf, Object, ObjectKey, TypedObject};
use kubeloop_reconcile::{NamespaceGate, is_conflict};
use kubeloop_source::{Change, Enqueue, IfMissing, Kind, Metadata, Predicate};
use kubeloop_workqueue::Source;

pub use self::watch::WatchBuilder;
use self::{absent::AbsentKeys, companion::WithCompanion, primary::Primary, tracked::Tracked};
use crate::{
    call::{Call, WATCH_VERBS, in_scope},
    manager::Manager,
    private_cache::Reservation,
    sharding::{Division, Role, Stores},
};

/// Builds a controller for the objects of one kind, the *primary*, decoded as `P`.
///
/// Declare the kinds that it [`reads`](Self::reads) and [`manages`](Self::manages), then finish with
/// [`reconcile_with`](Self::reconcile_with). Or say yourself which objects a change concerns, with
/// [`owns`](Self::owns) and the like, and finish with [`reconcile`](Self::reconcile). The [`Controller`]
/// that either returns has the settings for workers, retries and timeouts.
#[must_use = "finish with `reconcile_with` or `reconcile`, and add the controller to the manager"]
pub struct ControllerBuilder<P> {
    manager: Manager,
    kind: KindOf<P>,
    name: String,
    predicates: Vec<Predicate<P>>,
    common: Common,
    sources: Vec<Plan<P>>,
    /// Every watched kind, the primary included.
    kinds: Vec<GroupVersionKind>,
    declarations: Vec<Declaration>,
    /// Keep those kinds in the private cache, if there is one.
    reservations: Vec<Reservation>,
    tracked: Tracked<P>,
    /// `None` if it is not to be sharded.
    stores: Option<Arc<Stores>>,
}

/// What applies to every watch, whether it was set before or after that watch was added.
struct Common {
    predicates: Vec<Predicate<Metadata>>,
    if_missing: IfMissing,
}

type Plan<P> = Box<dyn FnOnce(&Common, &mut Primary<P>) -> Box<dyn Source<ObjectKey>> + Send>;

impl Manager {
    /// Builds a controller for the kind that `P` names. `PartialObjectMeta<K>` watches only metadata.
    pub fn controller<P: TypedObject>(&self) -> ControllerBuilder<P> {
        self.controller_for(KindOf::new())
    }

    /// Builds a controller for a kind chosen at run time.
    pub fn controller_for<P: Object>(&self, kind: KindOf<P>) -> ControllerBuilder<P> {
        ControllerBuilder::new(self.clone(), kind)
    }

    /// What every built controller gets.
    fn configure(
        &self,
        controller: Controller<ObjectKey>,
        primary: &GroupVersionKind,
        declarations: Vec<Declaration>,
        sources: Vec<Box<dyn Source<ObjectKey>>>,
        stores: Option<Arc<Stores>>,
    ) -> Controller<ObjectKey> {
        let controller =
            stores.map(Division::by_layout).into_iter().fold(controller, Controller::attach);
        let (settings, controller) = (&self.core.settings, controller.conflicts(is_conflict));
        let controller = controller.sync_timeout(settings.sync_timeout);
        let controller =
            settings.workers_for(primary).into_iter().fold(controller, Controller::workers);
        let controller = declarations.into_iter().fold(controller, Controller::attach);
        sources.into_iter().fold(controller, Controller::source)
    }
}

impl<P: Object> ControllerBuilder<P> {
    fn new(manager: Manager, kind: KindOf<P>) -> Self {
        let name = manager.controller_name.as_deref().map(str::to_owned);
        // The engine's controllers, which have such a name, run on the leader.
        let is_sharded = manager.core.sharding.is_some() && name.is_none();
        let stores = is_sharded.then(|| Stores::new(manager.cache(), kind.gvk()));
        let manager = match &stores {
            Some(stores) => manager.view(stores.clone(), None),
            None => manager,
        };
        Self {
            name: name.unwrap_or_else(|| kind.gvk().kind.to_lowercase()),
            kinds: vec![kind.gvk().clone()],
            reservations: Vec::from_iter(manager.private.as_ref().map(|it| it.reserve(kind.gvk()))),
            declarations: vec![in_scope(&*manager.cache(), &kind, WATCH_VERBS)],
            common: Common { predicates: Vec::new(), if_missing: manager.core.settings.if_missing },
            manager,
            kind,
            predicates: Vec::new(),
            sources: Vec::new(),
            tracked: Tracked::new(),
            stores,
        }
    }

    /// The name in logs, metrics and `/readyz`, unique in the manager. The default is the primary
    /// kind in lower case, or the name given to [`Engine::start`](crate::Engine::start).
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Runs it on the leader, with all its keys, even if the manager has [sharding](crate::Builder::sharding).
    /// This suits a controller whose reconciles share something in memory.
    ///
    /// A rolling update that adds or removes this call runs a key on two replicas at once. Use the
    /// `Recreate` strategy, or first roll out with sharding off and leader election on.
    pub fn unsharded(self) -> Self {
        Self { stores: None, ..self }
    }

    /// Ignores the changes to primary objects that `predicate` rejects.
    ///
    /// An update that adds a finalizer also passes if the object's creation would. So a run that only
    /// adds one is followed by another, though the generation stays the same.
    pub fn predicate(mut self, predicate: Predicate<P>) -> Self {
        self.predicates.push(predicate);
        self
    }

    /// Ignores the changes to any watched kind that `predicate` rejects. It runs before a watch's own
    /// predicates, and not for a raw [`source`](Self::source).
    pub fn global_predicate(mut self, predicate: Predicate<Metadata>) -> Self {
        self.common.predicates.push(predicate);
        self
    }

    /// What happens while a watched kind is not served, unless its watch
    /// [says otherwise](WatchBuilder::if_missing). By default the controller fails at its sync timeout.
    pub fn if_missing(mut self, if_missing: IfMissing) -> Self {
        self.common.if_missing = if_missing;
        self
    }

    /// Declares what the reconcile does with `T` beyond reading watched kinds and keeping children,
    /// so that generated roles allow it in the cache's namespaces. Nothing else changes.
    ///
    /// ```
    /// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
    /// # use kubeloop_manager::Call;
    /// # fn example(manager: kubeloop_manager::Manager) {
    /// let builder = manager.controller::<Deployment>().calls::<Pod>([Call::List, Call::Evict]);
    /// # }
    /// ```
    pub fn calls<T: TypedObject>(self, calls: impl IntoIterator<Item = Call>) -> Self {
        self.calls_for(&KindOf::<T>::new(), calls)
    }

    /// Like [`calls`](Self::calls), for a kind chosen at run time.
    pub fn calls_for<T>(self, kind: &KindOf<T>, calls: impl IntoIterator<Item = Call>) -> Self {
        let cache = self.manager.cache();
        calls
            .into_iter()
            .flat_map(|call| call.declarations(&*cache, kind))
            .fold(self, Self::declare)
    }

    /// Declares anything else, in RBAC's terms.
    pub fn declare(mut self, declaration: Declaration) -> Self {
        if !self.declarations.contains(&declaration) {
            self.declarations.push(declaration);
        }
        self
    }

    fn calls_primary(self, calls: impl IntoIterator<Item = Call>) -> Self {
        let kind = self.kind.clone();
        self.calls_for(&kind, calls)
    }

    /// Adds any source of primary keys, such as a channel or a derived collection. For generated
    /// roles, declare each kind that it watches with [`Call::Watch`].
    pub fn source(mut self, source: impl Source<ObjectKey>) -> Self {
        self.stores.iter().for_each(|stores| stores.add_raw_source());
        self.sources.push(Box::new(|_, _| Box::new(source)));
        self
    }

    /// Finishes with a function of the primary object. An object that is gone is not reconciled, so
    /// clean up with a finalizer or an owner reference.
    ///
    /// The object comes from the cache, once that has the writes made to it through the manager's client.
    ///
    /// An `async` closure works only if it captures nothing. To give it state, or to call a function
    /// with an error type of your own, return an `async` block:
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kubeloop_client::Client;
    /// # use kubeloop_controller::Action;
    /// # fn example(manager: kubeloop_manager::Manager) {
    /// async fn reconcile(pod: Arc<Pod>, client: Client) -> std::io::Result<Action> {
    ///     Ok(Action::done())
    /// }
    ///
    /// let client = manager.client();
    /// let controller = manager.controller::<Pod>().reconcile(move |pod, _cx| {
    ///     let client = client.clone();
    ///     async move { Ok(reconcile(pod, client).await?) }
    /// });
    /// # }
    /// ```
    pub fn reconcile<F, Fut>(self, reconcile: F) -> Controller<ObjectKey>
    where
        // The compiler quotes these lines in its errors, hints and all.
        F: Fn(Arc<P>, Context) -> Fut + Send + Sync + 'static, // `move |_, _| async move {}`
        Fut: Future<Output = Result<Action, Error>> + Send,    // `Ok(yours.await?)` converts errors
    {
        let client = self.manager.client();
        self.finish(|primary| {
            let shared = Arc::new((client, primary, reconcile));
            move |key: ObjectKey, cx: Context| {
                let shared = shared.clone();
                async move {
                    let (client, primary, reconcile) = &*shared;
                    // The kind may be optional and missing, or the key outside the cache's namespaces.
                    primary.coverage.check_key(&key);
                    let informer = primary.held.informer();
                    let Some(informer) =
                        informer.filter(|it| it.watches().iter().any(|watch| watch.covers(&key)))
                    else {
                        return Ok(Action::done());
                    };
                    let object = tokio::select! {
                        biased;
                        object = client.get_from(&informer, &key) => object?,
                        () = cx.cancelled() => return Ok(Action::requeue()),
                    };
                    drop(informer);
                    if let Some(object) = &object {
                        primary.check_dependencies(&key, || object.clone());
                    }
                    match object {
                        // The permit was valid before the read, which may have waited.
                        Some(_) if !cx.is_permitted() => Ok(Action::requeue()),
                        Some(object) => reconcile(object, cx).await,
                        None => Ok(Action::done()),
                    }
                }
            }
        })
    }

    /// Finishes with a function of the key, which also runs when the object is gone.
    pub fn reconcile_key<F, Fut>(self, reconcile: F) -> Controller<ObjectKey>
    where
        F: Fn(ObjectKey, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        self.finish(|primary| {
            move |key, cx| {
                primary.note_key(&key);
                reconcile(key, cx)
            }
        })
    }

    fn finish<F, Fut>(self, reconciler: impl FnOnce(Primary<P>) -> F) -> Controller<ObjectKey>
    where
        F: Fn(ObjectKey, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        let Self {
            manager,
            kind,
            name,
            predicates,
            common,
            sources,
            kinds,
            declarations,
            reservations,
            stores,
            ..
        } = self.with_fallbacks();
        // Here `manages` is `owns`.
        stores.iter().for_each(|stores| stores.replace(Role::Managed, Role::Owned));
        let gvk = kind.gvk().clone();
        let gate = Arc::<NamespaceGate>::default();
        let source = gate.watch(Kind::new(manager.cache(), kind, Enqueue::object()));
        let predicates = common.predicates(predicates).map(passing_new_finalizers);
        let source = predicates.fold(source.if_missing(common.if_missing), Kind::predicate);
        let absent = AbsentKeys::new(&name, manager.cache(), kinds);
        let mut primary = Primary::new(&name, source.held(), gate.clone(), absent);
        let sources = Vec::from_iter(sources.into_iter().map(|plan| plan(&common, &mut primary)));
        let absent = primary.absent.clone();
        let reconcile = reconciler(primary);

        let controller = Controller::from_fn(&name, move |key, cx| {
            // They last as long as anything can reconcile.
            let _ = &reservations;
            reconcile(key, cx)
        })
        .source(WithCompanion(source, move |feed| absent.clone().replay_after_gaps(feed)));
        manager.configure(gate.guard(controller), &gvk, declarations, sources, stores)
    }
}

impl Common {
    /// All of one watch's predicates, in order.
    fn predicates<T: Object>(&self, own: Vec<Predicate<T>>) -> impl Iterator<Item = Predicate<T>> {
        self.predicates.iter().map(Predicate::for_kind).chain(own)
    }
}

/// Gives an update that adds a finalizer a second chance, as an add: a test for changes passes
/// that, while a test of the object itself still applies.
fn passing_new_finalizers<P: Object>(predicate: Predicate<P>) -> Predicate<P> {
    predicate.clone().or(Predicate::new(move |change: &Change<P>| {
        change.as_add_if_finalizer_added().is_some_and(|add| predicate.passes(&add))
    }))
}

impl<P> fmt::Debug for ControllerBuilder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("ControllerBuilder");
        debug.field("name", &self.name).field("kind", &self.kind).finish_non_exhaustive()
    }
}
