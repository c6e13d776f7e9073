//! The builder's side of `kubeloop-reconcile`: kinds are declared, and keys are tracked.

use std::{mem, sync::Arc};

use kubeloop_client::Client;
use kubeloop_controller::{Action, Controller, Error};
use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use kubeloop_reconcile::Builder;
use kubeloop_source::{Enqueue, IfMissing, Owners, Predicate};

use super::{Common, ControllerBuilder, WatchBuilder, absent::AbsentKeys, primary::Primary};
use crate::{call::Call, sharding::Role};

/// What only [`reconcile_with`](ControllerBuilder::reconcile_with) has full use for.
pub(super) struct Tracked<P> {
    declared: Vec<Declare<P>>,
    /// The kinds that are wired by hand, whose reads are tracked too.
    implied: Vec<Declare<P>>,
    /// What stands in for the declared kinds in a controller that tracks no reads.
    fallbacks: Vec<Fallback<P>>,
    triggers_on_own_writes: bool,
    records_failures: bool,
}

type Declare<P> = Box<dyn FnOnce(&Common, Builder<P>) -> Builder<P> + Send>;
type DeclareKind<P, T> =
    fn(Builder<P>, KindOf<T>, Vec<Predicate<T>>, Option<IfMissing>) -> Builder<P>;
type Fallback<P> = Box<dyn FnOnce(ControllerBuilder<P>) -> ControllerBuilder<P> + Send>;

impl<P: Object> Tracked<P> {
    pub(super) fn new() -> Self {
        let (declared, implied, fallbacks) = Default::default();
        Self { declared, implied, fallbacks, triggers_on_own_writes: false, records_failures: true }
    }

    pub(super) fn imply<T: Object>(&mut self, kind: KindOf<T>, if_missing: Option<IfMissing>) {
        let declare =
            move |_: &Common, it: Builder<P>| it.declare_read(kind, Vec::new(), if_missing);
        self.implied.push(Box::new(declare));
    }
}

impl<P: Object> ControllerBuilder<P> {
    /// Watches every `T`, so that a reconcile's gets and lists of it come from the cache, and have it
    /// run again when their result changes. For options or a dynamic kind, use [`WatchBuilder::read`].
    pub fn reads<T: TypedObject>(self) -> Self {
        self.watch(KindOf::<T>::new()).read()
    }

    /// Like [`reads`](Self::reads), but watches only metadata; see [`WatchBuilder::read_on_demand`].
    /// This suits Secrets.
    pub fn reads_on_demand<T: TypedObject>(self) -> Self {
        self.watch(KindOf::<T>::new()).read_on_demand()
    }

    /// Watches this controller's [children](kubeloop_reconcile::Children) of kind `T`, and no other `T`.
    /// For options or a dynamic kind, use [`WatchBuilder::managed`].
    ///
    /// Children are marked with the names of the manager and the controller. Keep both once there are any.
    pub fn manages<T: TypedObject>(self) -> Self {
        self.watch(KindOf::<T>::new()).managed()
    }

    /// Whether the writes of a [`reconcile_with`](Self::reconcile_with) trigger the next one. Off by default.
    /// Turn it on for code that takes one step at a time, and relies on that step's event for the next.
    pub fn trigger_on_own_writes(mut self, trigger: bool) -> Self {
        self.tracked.triggers_on_own_writes = trigger;
        self
    }

    /// Whether a [`reconcile_with`](Self::reconcile_with) that fails for good, or ten times in a row,
    /// records a Warning Event with the error's message. On by default.
    pub fn failure_events(mut self, record: bool) -> Self {
        self.tracked.records_failures = record;
        self
    }

    /// Finishes with a function of the primary object, and of a client that belongs to that one reconcile.
    ///
    /// The object is reconciled again when anything that the client read has changed, but not for the
    /// client's own conditional writes. The client also has the object's
    /// [children](kubeloop_reconcile::ReconcileExt::children).
    ///
    /// An object that is gone is not reconciled, and nor is one that no longer fits `P`. Every other is at
    /// the start, whatever the [predicates](Self::predicate) say, since that is how its dependencies are found.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    /// # use kubeloop_client::Client;
    /// # use kubeloop_controller::{Action, Error};
    /// # use kubeloop_core::ObjectKey;
    /// # fn example(manager: kubeloop_manager::Manager) {
    /// async fn reconcile(pod: Arc<Pod>, client: Client) -> Result<Action, Error> {
    ///     let limits = client.get::<ConfigMap>(&ObjectKey::of(&pod).sibling("limits")).await?;
    ///     Ok(Action::done()) // Until the Pod or that ConfigMap changes.
    /// }
    ///
    /// let controller = manager.controller::<Pod>().reads::<ConfigMap>().reconcile_with(reconcile);
    /// # }
    /// ```
    pub fn reconcile_with<F, Fut>(self, reconcile: F) -> Controller<ObjectKey>
    where
        // The compiler quotes these lines in its errors, hints and all.
        F: Fn(Arc<P>, Client) -> Fut + Send + Sync + 'static, // `move |_, _| async move {}`
        Fut: Future<Output = Result<Action, Error>> + Send,   // `Ok(yours.await?)` converts errors
    {
        let records = self.tracked.records_failures.then_some(Call::RecordEvent);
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
            tracked,
            stores,
        } = self.calls_primary(records);
        // Reads of a kind that is wired by hand are tracked too, whoever owns the object.
        stores.iter().for_each(|stores| stores.replace(Role::Owned, Role::Other));
        let (gvk, cache) = (kind.gvk().clone(), manager.cache());
        let builder = Builder::new(&name, manager.client(), cache.clone(), kind)
            .if_missing(common.if_missing)
            .trigger_on_own_writes(tracked.triggers_on_own_writes)
            .failure_events(tracked.records_failures);
        let predicates = common.predicates(predicates).map(super::passing_new_finalizers);
        let builder = predicates.fold(builder, Builder::predicate);
        let all = tracked.declared.into_iter().chain(tracked.implied);
        let builder = all.fold(builder, |builder, declare| declare(&common, builder));

        let mut wired = Vec::new();
        let controller = builder.build(|held, gate| {
            let absent = AbsentKeys::new(&name, cache, kinds);
            let mut primary = Primary::new(&name, held.clone(), gate.clone(), absent);
            wired.extend(sources.into_iter().map(|plan| plan(&common, &mut primary)));
            move |object: Arc<P>, client| {
                // They last as long as anything can reconcile.
                let _ = &reservations;
                primary.check_dependencies(&ObjectKey::of(&object), || object.clone());
                reconcile(object, client)
            }
        });
        manager.configure(
            controller.stop_on_source_failure(true),
            &gvk,
            declarations,
            wired,
            stores,
        )
    }

    /// For a controller whose reads are not tracked.
    pub(super) fn with_fallbacks(mut self) -> Self {
        let fallbacks = mem::take(&mut self.tracked.fallbacks);
        if !fallbacks.is_empty() {
            tracing::warn!(
                controller = self.name,
                "only `reconcile_with` tracks reads: here a change to a kind in `reads` triggers \
                 nothing, and `manages` is `owns`"
            );
        }
        fallbacks.into_iter().fold(self, |builder, fallback| fallback(builder))
    }
}

impl<P: Object, T: Object> WatchBuilder<P, T> {
    /// A change concerns the primary objects whose last reconcile read the object, or made a list that
    /// selects it; see [`reconcile_with`](ControllerBuilder::reconcile_with).
    pub fn read(self) -> ControllerBuilder<P> {
        self.declare(Builder::declare_read, |watch| watch.enqueue(Enqueue::with(|_, _| {})))
    }

    /// Like [`read`](Self::read), but watches only metadata, without annotations, and ignores predicates.
    /// A get fetches the whole object, which stays in memory while it is current and a reconcile depends
    /// on it. A list always asks the server.
    pub fn read_on_demand(self) -> ControllerBuilder<P> {
        self.declare(Builder::declare_on_demand, |watch| watch.controller)
    }

    /// Only this controller's [children](kubeloop_reconcile::Children) are watched, and a change concerns
    /// their owner.
    pub fn managed(mut self) -> ControllerBuilder<P> {
        let controller = self.controller.calls_for(&self.kind, [Call::Apply, Call::Delete]);
        // The owner has the record of its children.
        self.controller = controller.calls_primary([Call::Patch, Call::SetController]);
        self.in_role(Role::Managed)
            .declare(Builder::declare_managed, |watch| watch.owned(Owners::Controller))
    }

    fn declare(
        self,
        declare: DeclareKind<P, T>,
        fallback: fn(Self) -> ControllerBuilder<P>,
    ) -> ControllerBuilder<P> {
        let Self { mut controller, kind, predicates, if_missing, role } = self;
        controller.stores.iter().for_each(|stores| stores.add(kind.gvk(), role));
        let tracked = &mut controller.tracked;
        let own: (_, Vec<Predicate<T>>) = (kind.clone(), predicates.clone());
        tracked.declared.push(Box::new(move |common, builder| {
            declare(builder, own.0, common.predicates(own.1).collect(), if_missing)
        }));
        tracked.fallbacks.push(Box::new(move |controller| {
            fallback(WatchBuilder { controller, kind, predicates, if_missing, role })
        }));
        controller
    }
}
