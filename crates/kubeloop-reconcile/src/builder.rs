use std::{any::TypeId, fmt, sync::Arc};

use kubeloop_cache::{Cache, Variant};
use kubeloop_client::Client;
use kubeloop_controller::{Action, Controller, Error};
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey};
use kubeloop_source::{Held, IfMissing, Predicate};
use kubeloop_workqueue::Source;

use crate::{
    NamespaceGate,
    children::Marks,
    group_kind::GroupKind,
    hub::{Hub, Memory},
    is_conflict,
    reconciler::{Shared, Tracked},
    variants::Variants,
    watch::{AnyWatch, OnDemand, Role, Setup, Watch},
};

/// Builds a controller whose reads are tracked, for the objects of one kind, the *primary*.
///
/// This is for programs without a manager. A manager's own controller builder has the same methods.
#[must_use = "finish with `reconcile_with`, and run the controller"]
pub struct Builder<P> {
    name: String,
    client: Client,
    cache: Arc<dyn Cache>,
    kind: KindOf<P>,
    predicates: Vec<Predicate<P>>,
    if_missing: IfMissing,
    declared: Vec<Declared>,
    triggers_on_own_writes: bool,
    records_failures: bool,
}

/// What a controller does with a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    Manages,
    Reads,
    ReadsOnDemand,
}

struct Declared {
    gvk: GroupVersionKind,
    object_type: TypeId,
    usage: Usage,
    has_predicates: bool,
    if_missing: Option<IfMissing>,
    add: Box<AddWatch>,
}

/// The flag says whether children can be taken from the shared informer of the kind and type.
type AddWatch = dyn FnOnce(&mut Parts, bool) + Send;

/// The controller under construction.
struct Parts {
    gate: Arc<NamespaceGate>,
    hub: Arc<Hub>,
    cache: Arc<dyn Cache>,
    children: Arc<Variant>,
    if_missing: IfMissing,
    kinds: Vec<GroupKind>,
    watches: Vec<Arc<dyn AnyWatch>>,
    on_demand: Vec<OnDemand>,
    sources: Vec<Box<dyn Source<ObjectKey>>>,
}

impl<P: Object> Builder<P> {
    /// A controller that watches and reads through `cache`, and writes as `client`.
    ///
    /// Its children are marked with the client's name and with `name`. Keep both once there are any.
    pub fn new(name: &str, client: Client, cache: impl Cache, kind: KindOf<P>) -> Self {
        Self {
            name: name.into(),
            client,
            cache: Arc::new(cache),
            kind,
            predicates: Vec::new(),
            if_missing: IfMissing::default(),
            declared: Vec::new(),
            triggers_on_own_writes: false,
            records_failures: true,
        }
    }

    /// Watches all objects of a kind, so that reads of it come from the cache and subscribe.
    pub fn reads<T: Object>(self, kind: KindOf<T>) -> Self {
        self.declare_read(kind, Vec::new(), None)
    }

    /// Like [`reads`](Self::reads), but watches only metadata, without annotations. A get fetches the
    /// whole object, which stays in memory while it is current and a reconcile depends on it. A list
    /// always asks the server. This suits Secrets.
    pub fn reads_on_demand<T: Object>(self, kind: KindOf<T>) -> Self {
        self.declare_on_demand(kind, Vec::new(), None)
    }

    /// Watches this controller's [children](crate::Children) of a kind, and no other objects of it.
    pub fn manages<T: Object>(self, kind: KindOf<T>) -> Self {
        self.declare_managed(kind, Vec::new(), None)
    }

    /// Ignores the changes to primary objects that `predicate` rejects.
    ///
    /// It cannot keep an object from being reconciled: each one is at the start, since that is how
    /// its dependencies are found. To leave objects out, give the cache a selector.
    pub fn predicate(mut self, predicate: Predicate<P>) -> Self {
        self.predicates.push(predicate);
        self
    }

    /// What happens while a watched kind is not served. By default the controller fails at its sync timeout.
    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self { if_missing, ..self }
    }

    /// Whether a reconcile's own writes trigger the next one. Off by default. Turn it on for code that
    /// takes one step at a time, and relies on that step's event for the next.
    pub fn trigger_on_own_writes(self, triggers_on_own_writes: bool) -> Self {
        Self { triggers_on_own_writes, ..self }
    }

    /// Whether a terminal error, or the tenth failure in a row and each one after it, records a Warning
    /// Event with the error's message. On by default.
    pub fn failure_events(self, records_failures: bool) -> Self {
        Self { records_failures, ..self }
    }

    // Hidden: for the manager's builder, which has options for each kind. Each usage has a method
    // of its own, so that a program compiles only those that it has.
    #[doc(hidden)]
    pub fn declare_read<T: Object>(
        self,
        kind: KindOf<T>,
        predicates: Vec<Predicate<T>>,
        if_missing: Option<IfMissing>,
    ) -> Self {
        self.declare(
            kind,
            Usage::Reads,
            predicates,
            if_missing,
            move |parts, kind, predicates, _| {
                parts.watch(kind, Role::Read, None, predicates, if_missing);
            },
        )
    }

    // Hidden: as for `declare_read`.
    #[doc(hidden)]
    pub fn declare_managed<T: Object>(
        self,
        kind: KindOf<T>,
        predicates: Vec<Predicate<T>>,
        if_missing: Option<IfMissing>,
    ) -> Self {
        let add = move |parts: &mut Parts, kind, predicates, is_shared: bool| {
            let variant = (!is_shared).then(|| parts.children.clone());
            parts.watch(kind, Role::Children { is_shared }, variant, predicates, if_missing);
        };
        self.declare(kind, Usage::Manages, predicates, if_missing, add)
    }

    // Hidden: as for `declare_read`. It ignores `predicates`.
    #[doc(hidden)]
    pub fn declare_on_demand<T: Object>(
        self,
        kind: KindOf<T>,
        predicates: Vec<Predicate<T>>,
        if_missing: Option<IfMissing>,
    ) -> Self {
        self.declare(
            kind,
            Usage::ReadsOnDemand,
            predicates,
            if_missing,
            move |parts, kind, _, _| {
                let metadata = KindOf::dynamic(kind.gvk().clone());
                let variant = Some(Arc::new(OnDemand::variant()));
                let watch = parts.watch(metadata, Role::OnDemand, variant, Vec::new(), if_missing);
                parts.on_demand.push(OnDemand::new::<T>(watch));
            },
        )
    }

    /// `add` is an [`AddWatch`] that gets the kind and the predicates back.
    fn declare<T: Object>(
        mut self,
        kind: KindOf<T>,
        usage: Usage,
        predicates: Vec<Predicate<T>>,
        if_missing: Option<IfMissing>,
        add: impl FnOnce(&mut Parts, KindOf<T>, Vec<Predicate<T>>, bool) + Send + 'static,
    ) -> Self {
        let (gvk, object_type) = (kind.gvk().clone(), TypeId::of::<T>());
        let has_predicates = !predicates.is_empty();
        self.declared.push(Declared {
            gvk,
            object_type,
            usage,
            has_predicates,
            if_missing,
            add: Box::new(move |parts, is_shared| add(parts, kind, predicates, is_shared)),
        });
        self
    }

    /// Finishes with a function of the primary object, and of a client that belongs to that one
    /// reconcile. An object that is gone is not reconciled, and nor is one that no longer fits `P`.
    pub fn reconcile_with<F, Fut>(self, reconcile: F) -> Controller<ObjectKey>
    where
        F: Fn(Arc<P>, Client) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        self.build(|_, _| reconcile)
    }

    // Hidden: the manager's other sources need the primary's informer.
    #[doc(hidden)]
    pub fn build<F, Fut>(
        self,
        reconcile: impl FnOnce(&Held<P>, &Arc<NamespaceGate>) -> F,
    ) -> Controller<ObjectKey>
    where
        F: Fn(Arc<P>, Client) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        let Self { name, client, cache, kind, predicates, if_missing, mut declared, .. } = self;
        let gvk = kind.gvk().clone();
        let marks = Marks::new(client.field_manager(), &name, &gvk);
        let mut parts = Parts {
            gate: Arc::default(),
            children: Arc::new(marks.variant()),
            hub: Arc::new(Hub::new(&name, marks)),
            cache,
            if_missing,
            kinds: Vec::new(),
            watches: Vec::new(),
            on_demand: Vec::new(),
            sources: Vec::new(),
        };
        let primary = parts.watch(kind, Role::Primary(predicates), None, Vec::new(), None);

        let informer = |it: &Declared| (it.gvk.clone(), it.object_type);
        let mut whole = vec![(gvk.clone(), TypeId::of::<P>())];
        let mut added = vec![(whole[0].clone(), Usage::Reads, if_missing)];
        whole.extend(declared.iter().filter(|it| it.usage == Usage::Reads).map(informer));
        declared.sort_by_key(|it| it.usage);
        for it in declared {
            let (own, is_whole) = (informer(&it), whole.contains(&informer(&it)));
            // Children need an informer that has them all, as the server does.
            let is_shared = is_whole && !parts.cache.narrows(&it.gvk, it.object_type);
            let if_missing = it.if_missing.unwrap_or(if_missing);
            // A watch of the whole kind serves all reads of it.
            let is_served = |(other, usage, its_if_missing): &(_, Usage, IfMissing)| {
                let serves_reads = if *usage == Usage::Manages { is_shared } else { is_whole };
                (other, *its_if_missing) == (&own, if_missing)
                    && (*usage == it.usage || (serves_reads && it.usage != Usage::Manages))
            };
            if !added.iter().any(is_served) {
                added.extend((!it.has_predicates).then_some((own, it.usage, if_missing)));
                (it.add)(&mut parts, is_shared);
            }
        }

        let Parts { gate, hub, cache, children, kinds, watches, on_demand, sources, .. } = parts;
        hub.watches.get_or_init(|| watches.iter().map(Arc::downgrade).collect());
        let reads = Variants { cache: cache.clone(), variant: children, is_fallback: true };
        let shared = Arc::new(Shared {
            hub: hub.clone(),
            client: client.with_cache(reads),
            cache,
            primary: gvk,
            kinds,
            watches,
            on_demand,
            versions: Default::default(),
            warnings: Default::default(),
            triggers_on_own_writes: self.triggers_on_own_writes,
            records_failures: self.records_failures,
        });
        let reconciler = Tracked { shared, reconcile: reconcile(primary.held(), &gate), primary };
        let controller = gate.guard(Controller::new(&name, reconciler).conflicts(is_conflict));
        let controller = controller.attach(Memory(hub.clone()));
        sources.into_iter().fold(controller, Controller::source).source(hub)
    }
}

impl Parts {
    fn watch<T: Object>(
        &mut self,
        kind: KindOf<T>,
        role: Role<T>,
        variant: Option<Arc<Variant>>,
        predicates: Vec<Predicate<T>>,
        if_missing: Option<IfMissing>,
    ) -> Arc<Watch<T>> {
        let kind_number = self.kinds.iter().position(|it| it.is(kind.gvk())).unwrap_or_else(|| {
            self.kinds.push(GroupKind::of(kind.gvk()));
            self.kinds.len() - 1
        });
        let cache = self.cache.clone();
        let cache = match variant {
            Some(variant) => Arc::new(Variants { cache, variant, is_fallback: false }),
            None => cache,
        };
        let (id, if_missing) = (self.watches.len(), if_missing.unwrap_or(self.if_missing));
        let setup = Setup { id, kind_number, kind, role, cache, predicates, if_missing };
        let (watch, source) = Watch::new(&self.hub, &self.gate, setup);
        self.watches.push(watch.clone());
        self.sources.push(source);
        watch
    }
}

impl<P> fmt::Debug for Builder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Builder");
        debug.field("name", &self.name).field("kind", &self.kind).finish_non_exhaustive()
    }
}
