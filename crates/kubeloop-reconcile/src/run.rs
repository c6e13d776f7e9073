//! One reconcile: it hears from its client, and tells the tracker.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kube_core::{ObjectMeta, Resource};
use kubeloop_cache::Conditions;
use kubeloop_client::{Client, Fetched, Observer, Stored};
use kubeloop_controller::Context;
use kubeloop_core::{AsObject, GroupVersionKind, ObjectKey};
use serde::Deserialize;

use crate::{
    Children, children,
    notes::Notes,
    reconciler::Shared,
    tracker::{PRIMARY, RunId, Seen, Target, Version},
    unwatched::Unwatched,
};

/// What the [`Client`] that a reconcile was given can do besides. So can its clones and variants.
pub trait ReconcileExt: sealed::Sealed {
    /// The children of `owner`, which must be the object that is being reconciled.
    ///
    /// With any other object, or with a client that belongs to no reconcile, their methods fail.
    fn children<P: Resource>(&self, owner: &impl AsObject<P>) -> Children;

    /// The reconcile's attempt, trigger and cancellation; `None` if the client belongs to no reconcile.
    fn context(&self) -> Option<Context>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for kubeloop_client::Client {}
}

impl ReconcileExt for Client {
    fn children<P: Resource>(&self, owner: &impl AsObject<P>) -> Children {
        Children::new(self, Run::of(self), owner.as_object().meta())
    }

    fn context(&self) -> Option<Context> {
        Some(Run::of(self)?.cx.clone())
    }
}

pub(crate) struct Run {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: RunId,
    pub(crate) cx: Context,
    /// Set before the user's code runs.
    pub(crate) primary: OnceLock<Primary>,
    pub(crate) children: children::State,
    /// Whether it depends on something that sends no events.
    needs_polling: AtomicBool,
}

/// The object as the reconcile was given it.
pub(crate) struct Primary {
    pub(crate) uid: String,
    pub(crate) generation: Option<i64>,
    /// A transform may have dropped some of its metadata.
    pub(crate) is_transformed: bool,
}

impl Run {
    pub(crate) fn begin(shared: Arc<Shared>, key: &ObjectKey, cx: Context) -> Self {
        let id = shared.hub.tracker.lock().begin(key);
        let (primary, children, needs_polling) = Default::default();
        Self { shared, id, cx, primary, children, needs_polling }
    }

    fn of(client: &Client) -> Option<Arc<Self>> {
        (client.observer()?.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    pub(crate) fn notes(&self) -> Notes<'_> {
        Notes::of(&self.cx)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.shared.hub.tracker.lock().is_running(&self.id)
    }

    /// Has the key reconciled again within a minute.
    pub(crate) fn poll(&self) {
        self.needs_polling.store(true, Relaxed);
    }

    pub(crate) fn needs_polling(&self) -> bool {
        self.needs_polling.load(Relaxed)
    }

    pub(crate) fn unwatched(&self, gvk: &GroupVersionKind, why: Unwatched) {
        if self.is_running() {
            self.poll();
            self.shared.warnings.report(&self.shared.hub.controller, &self.id.key, gvk, why);
        }
    }

    /// For a get of `key`, or else for a list.
    fn unwatched_read(&self, gvk: &GroupVersionKind, key: Option<&ObjectKey>, why: Unwatched) {
        self.notes().amend_read(gvk, key, |step| step.is_unwatched = true);
        self.unwatched(gvk, why);
    }

    /// `None` if the kind is not declared.
    fn target(&self, gvk: &GroupVersionKind, key: &ObjectKey) -> Option<Target> {
        let kind = self.shared.kind_number(gvk)?;
        // The client ignores the namespace of a cluster-scoped kind.
        let resource = self.shared.watches_of(kind).find_map(|watch| watch.resource());
        let is_cluster_scoped = resource.is_some_and(|it| !it.is_namespaced());
        let key = match key.namespace() {
            Some(_) if is_cluster_scoped => ObjectKey::cluster(key.name()),
            _ => key.clone(),
        };
        Some(Target { kind, key })
    }

    /// Like `will_get`, but it says nothing about a kind that is not declared.
    pub(crate) fn register(&self, gvk: &GroupVersionKind, key: &ObjectKey) -> Option<Target> {
        let target = self.target(gvk, key)?;
        self.shared.hub.tracker.lock().will_get(&self.id, &target);
        Some(target)
    }

    /// Says whether a watch will emit the next change.
    pub(crate) fn record(
        &self,
        target: &Target,
        found: Option<&ObjectMeta>,
        seen: Seen,
    ) -> Result<(), Unwatched> {
        self.shared.hub.tracker.lock().got(&self.id, target, seen);
        nearest(
            self.shared
                .watches_of(target.kind)
                .map(|watch| watch.sees_for(&self.id.key, &target.key, found)),
        )
    }

    /// Has the reconcile repeated when the kind appears, since only then is it known whether a watch
    /// sees the key. A kind that was served before has its watches already, and they may not.
    pub(crate) fn record_unserved(&self, target: &Target) -> Result<(), Unwatched> {
        self.record(target, None, Seen::Unclear)
    }

    /// Whether the reconcile has read or written this version of its own object last.
    pub(crate) fn has_seen_primary(&self, version: &Version) -> bool {
        let target = Target { kind: PRIMARY, key: self.id.key.clone() };
        let mut tracker = self.shared.hub.tracker.lock();
        tracker.seen(&self.id, &target).is_some_and(|seen| seen.equals(Some(version)))
    }

    fn changes_generation(&self, target: &Target, write: &Stored<'_>) -> bool {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            generation: Option<i64>,
        }

        let generation =
            || Some(serde_json::from_slice::<Object>(write.response).ok()?.metadata.generation);
        (target.kind, &target.key) == (PRIMARY, &self.id.key)
            && write.subresource != Some("status")
            && generation() != self.primary.get().map(|primary| primary.generation)
    }
}

/// The first success, or else the nearest miss.
fn nearest<T>(answers: impl Iterator<Item = Result<T, Unwatched>>) -> Result<T, Unwatched> {
    let mut miss = Unwatched::Undeclared;
    for answer in answers {
        match answer {
            Ok(found) => return Ok(found),
            Err(why) => miss = miss.max(why),
        }
    }
    Err(miss)
}

impl Observer for Run {
    fn will_get(&self, gvk: &GroupVersionKind, key: &ObjectKey) {
        self.notes().will_get(gvk, key);
        if self.register(gvk, key).is_none() {
            self.unwatched_read(gvk, Some(key), Unwatched::Undeclared);
        }
    }

    fn got(&self, gvk: &GroupVersionKind, key: &ObjectKey, found: Option<&ObjectMeta>) {
        self.notes().got(gvk, key, found);
        let Some(target) = self.target(gvk, key) else { return };
        match self.record(&target, found, Seen::of(found.map(Version::of_meta))) {
            Ok(()) => {}
            // The read of its own object: one that is not selected is not to be reconciled.
            Err(Unwatched::Selector) if self.primary.get().is_none() => {}
            Err(why) => self.unwatched_read(gvk, Some(key), why),
        }
    }

    fn got_unserved(&self, gvk: &GroupVersionKind, key: &ObjectKey) {
        self.notes().got(gvk, key, None);
        if let Some(Err(why)) = self.target(gvk, key).map(|it| self.record_unserved(&it)) {
            self.unwatched_read(gvk, Some(key), why);
        }
    }

    fn fetch<'a>(
        &'a self,
        gvk: &GroupVersionKind,
        object_type: TypeId,
        key: &'a ObjectKey,
    ) -> Option<Fetched<'a>> {
        let kind = self.shared.on_demand.iter().find(|kind| kind.holds(gvk, object_type))?;
        let located = self.target(gvk, key)?.key;
        let note = move || self.asks_server(kind.gvk(), Some(key), "live");
        Some(kind.get(&self.shared.client, located, Box::new(note)))
    }

    fn is_missing_optional(&self, gvk: &GroupVersionKind) -> bool {
        let is_missing = |kind| self.shared.watches_of(kind).all(|it| it.is_missing_optional());
        self.shared.kind_number(gvk).is_some_and(is_missing)
    }

    fn will_list(&self, gvk: &GroupVersionKind, conditions: &Conditions<'_>, selection: &dyn Any) {
        self.notes().will_list(gvk, conditions);
        let watches = self.shared.kind_number(gvk).into_iter();
        let watches = watches.flat_map(|kind| self.shared.watches_of(kind));
        match nearest(watches.map(|watch| watch.follow(&self.id.key, conditions, selection))) {
            Ok(list) => self.shared.hub.tracker.lock().will_list(&self.id, list),
            Err(why) => self.unwatched_read(gvk, None, why),
        }
    }

    fn asks_server(&self, gvk: &GroupVersionKind, key: Option<&ObjectKey>, reason: &'static str) {
        self.notes().amend_read(gvk, key, |step| step.server_reason = Some(reason));
    }

    fn wrote(&self, gvk: &GroupVersionKind, write: &Stored<'_>) {
        let from = write.precondition.filter(|_| !write.is_creation);
        if self.shared.triggers_on_own_writes || !(write.is_creation || from.is_some()) {
            return;
        }
        let Some(kind) = self.shared.kind_number(gvk) else { return };
        let target = Target { kind, key: write.object.key().clone() };
        if !self.changes_generation(&target, write) {
            let stored = Version::of(write.object);
            self.shared.hub.tracker.lock().wrote(&self.id, target, &stored, from);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Run").field(&self.id.key).finish()
    }
}
