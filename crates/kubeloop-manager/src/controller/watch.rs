use std::{fmt, sync::Arc};

use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use kubeloop_source::{Enqueue, Held, IfMissing, Kind, Owners, Predicate};
use kubeloop_store::Store;

use super::{ControllerBuilder, companion::WithCompanion, coverage::Coverage, primary::Check};
use crate::{
    call::{Call, WATCH_VERBS, in_scope},
    sharding::Role,
};

/// One more kind, decoded as `T`, for a controller of `P` to watch. Set its options, then say which
/// primary objects a change concerns.
///
/// ```
/// use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
/// use kubeloop_core::KindOf;
/// use kubeloop_source::{Owners, Predicate};
///
/// # fn example(manager: kubeloop_manager::Manager) {
/// let builder = manager
///     .controller::<Deployment>()
///     .watch(KindOf::<ReplicaSet>::new())
///     .predicate(Predicate::generation_changed())
///     .owned(Owners::All);
/// # }
/// ```
#[must_use = "finish with `read`, `managed`, `owned`, `referenced`, `mapped` or `enqueue`"]
pub struct WatchBuilder<P, T> {
    pub(super) controller: ControllerBuilder<P>,
    pub(super) kind: KindOf<T>,
    pub(super) predicates: Vec<Predicate<T>>,
    pub(super) if_missing: Option<IfMissing>,
    pub(super) role: Role,
}

impl<P: Object> ControllerBuilder<P> {
    /// Reconciles an object when a `T` that it controls changes; see [`WatchBuilder::owned`].
    pub fn owns<T: TypedObject>(self) -> Self {
        self.watch(KindOf::<T>::new()).owned(Owners::Controller)
    }

    /// Reconciles an object when a `T` that it refers to changes; see [`WatchBuilder::referenced`].
    pub fn references<T: TypedObject>(
        self,
        keys: impl Fn(&P) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self {
        self.watch(KindOf::<T>::new()).referenced(keys)
    }

    /// Reconciles the objects that `keys` picks when a `T` changes; see [`WatchBuilder::mapped`].
    pub fn watches<T: TypedObject>(
        self,
        keys: impl Fn(&T, &Store<ObjectKey, P>) -> Vec<ObjectKey> + Send + Sync + 'static,
    ) -> Self {
        self.watch(KindOf::<T>::new()).mapped(keys)
    }

    /// Watches any kind, with options. [`owns`](Self::owns), [`references`](Self::references) and
    /// [`watches`](Self::watches) are short for this.
    pub fn watch<T: Object>(mut self, kind: KindOf<T>) -> WatchBuilder<P, T> {
        self.kinds.push(kind.gvk().clone());
        self.reservations.extend(self.manager.private.as_ref().map(|it| it.reserve(kind.gvk())));
        let watch = in_scope(&*self.manager.cache(), &kind, WATCH_VERBS);
        WatchBuilder {
            controller: self.declare(watch),
            kind,
            predicates: Vec::new(),
            if_missing: None,
            role: Role::Other,
        }
    }
}

impl<P: Object, T: Object> WatchBuilder<P, T> {
    /// Ignores the changes that `predicate` rejects.
    pub fn predicate(mut self, predicate: Predicate<T>) -> Self {
        self.predicates.push(predicate);
        self
    }

    /// What happens while this kind is not served. The default is the controller's.
    pub fn if_missing(self, if_missing: IfMissing) -> Self {
        Self { if_missing: Some(if_missing), ..self }
    }

    /// Stores all objects of this kind on every replica, even with [sharding](crate::Builder::sharding).
    /// Use it if reconciles read objects that their own primary does not control, or with
    /// [`Layout::Namespace`](kubeloop_shard::Layout::Namespace), objects in other namespaces.
    pub fn unsharded(self) -> Self {
        Self { role: Role::Whole, ..self }
    }

    pub(super) fn in_role(self, role: Role) -> Self {
        if self.role == Role::Whole { self } else { Self { role, ..self } }
    }

    /// A change concerns the object's owners, before and after it. For [`Owners::Controller`],
    /// generated roles also let the controller create and patch such objects.
    pub fn owned(mut self, which: Owners) -> ControllerBuilder<P> {
        if matches!(which, Owners::Controller) {
            let controller = self.controller.calls_for(&self.kind, [Call::Apply]);
            self.controller = controller.calls_primary([Call::SetController]);
            self = self.in_role(Role::Owned);
        }
        let enqueue = Enqueue::owner(self.controller.manager.cache(), &self.controller.kind, which);
        self.finish(
            |_| enqueue,
            |children| Some(Check::Key(Box::new(move |key| children.check_namespace(key)))),
        )
    }

    /// A change concerns the primary objects that refer to the object. `keys` gives the keys that one
    /// primary object refers to, and an index on them finds the way back.
    pub fn referenced<I: IntoIterator<Item = ObjectKey>>(
        self,
        keys: impl Fn(&P) -> I + Send + Sync + 'static,
    ) -> ControllerBuilder<P> {
        let keys = Arc::new(keys);
        let indexed = keys.clone();
        self.finish(
            |primary| Enqueue::references(primary, move |object| indexed(object)),
            |referred| {
                Some(Check::Object(Box::new(move |object| {
                    keys(object).into_iter().for_each(|key| referred.check_reference(object, &key));
                })))
            },
        )
    }

    /// A change concerns the keys that `keys` returns, given the object and the store of primary
    /// objects. For an update it runs on both the old and the new object.
    ///
    /// It does not run before the primary kind has synced: every primary object is reconciled then.
    pub fn mapped<I: IntoIterator<Item = ObjectKey>>(
        self,
        keys: impl Fn(&T, &Store<ObjectKey, P>) -> I + Send + Sync + 'static,
    ) -> ControllerBuilder<P> {
        let enqueue = |primary: &Held<P>| {
            let primary = primary.clone();
            Enqueue::map(move |object| {
                primary.informer().map(|it| keys(object, &it.store())).into_iter().flatten()
            })
        };
        self.finish(enqueue, |_| None)
    }

    /// A change goes to any enqueuer.
    pub fn enqueue(self, enqueue: Enqueue<T>) -> ControllerBuilder<P> {
        self.finish(|_| enqueue, |_| None)
    }

    fn finish(
        self,
        enqueue: impl FnOnce(&Held<P>) -> Enqueue<T> + Send + 'static,
        check: impl FnOnce(Arc<Coverage<T>>) -> Option<Check<P>> + Send + 'static,
    ) -> ControllerBuilder<P> {
        let Self { mut controller, kind, predicates, if_missing, role } = self;
        controller.stores.iter().for_each(|stores| stores.add(kind.gvk(), role));
        let (cache, client) = (controller.manager.cache(), controller.manager.client());
        controller.tracked.imply(kind.clone(), if_missing);
        controller.sources.push(Box::new(move |common, primary| {
            // After a gap the primary's source adds the keys, and decodes none of this kind for that.
            let source = Kind::new(cache, kind, enqueue(&primary.held)).replay_after_gaps(false);
            let source =
                common.predicates(predicates).fold(primary.gate.watch(source), Kind::predicate);
            let source = source.if_missing(if_missing.unwrap_or(common.if_missing));
            let coverage = Arc::new(Coverage::new(source.held(), primary.warnings.clone()));
            primary.checks.extend(check(coverage.clone()));
            Box::new(WithCompanion(source, move |_| coverage.clone().look_up(client.clone())))
        }));
        controller
    }
}

impl<P, T> fmt::Debug for WatchBuilder<P, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("WatchBuilder");
        debug.field("controller", &self.controller).field("kind", &self.kind);
        debug.finish_non_exhaustive()
    }
}
