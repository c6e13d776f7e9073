//! One watched kind: what it can see, and how its events reach the tracker.

mod events;
mod gaps;
mod lists;
mod on_demand;

use std::{
    any::Any,
    borrow::Cow,
    sync::{Arc, Once, OnceLock},
};

use futures::future::BoxFuture;
use kube_core::ObjectMeta;
use kubeloop_cache::{Cache, Conditions};
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey, ResourceInfo, Summary};
use kubeloop_informer::{Informer, State, WatchHandle, metadata_of};
use kubeloop_source::{Enqueue, Held, IfMissing, Kind, Predicate};
use kubeloop_store::{Entry, Index};
use kubeloop_workqueue::Source;

pub(crate) use self::on_demand::OnDemand;
use self::{
    gaps::{Gaps, WithGaps},
    lists::Filings,
};
use crate::{
    NamespaceGate,
    children::{OWNER_LABEL, controller},
    hub::Hub,
    tracker::{List, Target},
    unwatched::Unwatched,
};

/// What a watch is for.
pub(crate) enum Role<T> {
    /// The predicates judge an event for its own key only.
    Primary(Vec<Predicate<T>>),
    Read,
    /// `is_shared` if the informer holds other objects than children too.
    Children {
        is_shared: bool,
    },
    OnDemand,
}

pub(crate) struct Watch<T> {
    /// Its place among the controller's watches.
    id: usize,
    kind: usize,
    role: Role<T>,
    if_missing: IfMissing,
    hub: Arc<Hub>,
    /// Set at construction, once there is a source.
    held: OnceLock<Held<T>>,
    filings: Filings<T>,
    gaps: Gaps,
    transform_warning: Once,
}

pub(crate) struct Setup<T> {
    pub(crate) id: usize,
    pub(crate) kind_number: usize,
    pub(crate) kind: KindOf<T>,
    pub(crate) role: Role<T>,
    pub(crate) cache: Arc<dyn Cache>,
    pub(crate) predicates: Vec<Predicate<T>>,
    pub(crate) if_missing: IfMissing,
}

/// A [`Watch`] of any type.
pub(crate) trait AnyWatch: Any + Send + Sync {
    fn kind(&self) -> usize;
    fn gvk(&self) -> &GroupVersionKind;
    fn has_children(&self) -> bool;

    /// `None` while the kind is not served.
    fn resource(&self) -> Option<ResourceInfo>;

    /// Whether the kind is not served, and counts as empty for that.
    fn is_missing_optional(&self) -> bool;

    /// Whether it would emit the next change to the object that a get has `found`, or not.
    fn sees(&self, key: &ObjectKey, found: Option<&ObjectMeta>) -> Result<(), Unwatched>;

    /// Like `sees`, and for as long as this replica has the key `own`.
    fn sees_for(
        &self,
        own: &ObjectKey,
        key: &ObjectKey,
        found: Option<&ObjectMeta>,
    ) -> Result<(), Unwatched>;

    /// Whether it holds every child in a namespace, or without one, everywhere.
    fn sees_children_in(&self, namespace: Option<&str>) -> bool;

    /// Begins to follow a list for the key `own`, unless it could miss a change to that.
    fn follow(
        &self,
        own: &ObjectKey,
        conditions: &Conditions<'_>,
        selection: &dyn Any,
    ) -> Result<List, Unwatched>;

    /// The objects that are labelled with this owner, apart from those that `skip` picks.
    fn labelled<'a>(
        &'a self,
        owner_uid: &'a str,
        skip: &'a (dyn Fn(&ObjectKey) -> bool + Sync),
    ) -> BoxFuture<'a, Vec<ObjectMeta>>;
}

impl<T: Object> Watch<T> {
    pub(crate) fn new(
        hub: &Arc<Hub>,
        gate: &Arc<NamespaceGate>,
        setup: Setup<T>,
    ) -> (Arc<Self>, Box<dyn Source<ObjectKey>>) {
        let Setup { id, kind_number, kind, role, cache, predicates, if_missing } = setup;
        let is_primary = matches!(role, Role::Primary(_));
        let (hub, held, filings, gaps) =
            (hub.clone(), OnceLock::new(), Filings::new(), Gaps::new());
        let watch = Arc::new(Self {
            id,
            kind: kind_number,
            role,
            if_missing,
            hub,
            held,
            filings,
            gaps,
            transform_warning: Once::new(),
        });
        let (for_events, for_gaps) = (watch.clone(), watch.clone());
        let enqueue = Enqueue::with(move |change, keys| for_events.announce(change, keys));
        let source = Kind::new(cache, kind, enqueue)
            .if_missing(if_missing)
            // For the gaps of sources that are wired by hand, which only the primary can make good.
            .replay_after_gaps(is_primary)
            .handle_gaps(move |namespace| for_gaps.gaps.report(namespace));
        let source = predicates.into_iter().fold(gate.watch(source), Kind::predicate);
        watch.held.get_or_init(|| source.held());
        (watch.clone(), Box::new(WithGaps { watch, source }))
    }

    pub(crate) fn held(&self) -> &Held<T> {
        self.held.get().expect("it is set at construction")
    }

    pub(crate) fn informer(&self) -> Option<Informer<T>> {
        self.held().informer()
    }

    /// For a cache of another make, which may answer with a transformed informer whatever it is asked.
    pub(crate) fn warn_of_transform(&self) {
        self.transform_warning.call_once(|| {
            tracing::warn!(
                controller = self.hub.controller, kind = %self.held().kind(),
                "the cache transforms these children, so each apply reads one from the server; \
                 remove the transform for this kind"
            );
        });
    }

    fn target(&self, key: &ObjectKey) -> Target {
        Target { kind: self.kind, key: key.clone() }
    }

    /// The watches of one informer have the same share.
    fn check_share(&self, keeps: impl FnOnce(&WatchHandle) -> bool) -> Result<(), Unwatched> {
        let is_kept = self.informer().is_none_or(|it| it.watches().first().is_none_or(keeps));
        if is_kept { Ok(()) } else { Err(Unwatched::Shard) }
    }

    fn hidden_by_selector(&self) -> Unwatched {
        match self.role {
            Role::Children { is_shared: false } => Unwatched::NoChild,
            _ => Unwatched::Selector,
        }
    }
}

impl<T: Object> AnyWatch for Watch<T> {
    fn kind(&self) -> usize {
        self.kind
    }

    fn gvk(&self) -> &GroupVersionKind {
        self.held().kind().gvk()
    }

    fn has_children(&self) -> bool {
        matches!(self.role, Role::Children { .. })
    }

    fn resource(&self) -> Option<ResourceInfo> {
        let informer = self.informer()?;
        let watches = informer.watches();
        let Some(first) = watches.first() else { return informer.resource_at_start().cloned() };
        first.with_status(|status| {
            let is_gone = status.is_void() || status.state() == State::Absent;
            status.resource().filter(|_| !is_gone).cloned()
        })
    }

    fn is_missing_optional(&self) -> bool {
        // A server that is starting can deny a kind too, and the store then keeps its objects.
        self.if_missing == IfMissing::Empty
            && self.informer().is_none_or(|it| it.store().is_empty())
            && self.resource().is_none()
    }

    fn sees(&self, key: &ObjectKey, found: Option<&ObjectMeta>) -> Result<(), Unwatched> {
        // If an optional kind appears, that counts as a gap.
        let Some(informer) = self.informer() else { return Ok(()) };
        let all = informer.watches();
        let watch = all.iter().find(|watch| watch.covers(key) && !watch.is_unlisted());
        let watch = watch.ok_or(Unwatched::Namespace)?;
        let is_selected = |meta: &ObjectMeta| {
            let is_by_labels = watch.fields().is_empty() && !watch.is_filtered();
            watch.labels().matches(&meta.labels.iter().flatten().collect())
                && (is_by_labels || informer.store().entry(key).is_some())
        };
        match watch.selects_all() || found.is_some_and(is_selected) {
            true => Ok(()),
            false => Err(self.hidden_by_selector()),
        }
    }

    fn sees_for(
        &self,
        own: &ObjectKey,
        key: &ObjectKey,
        found: Option<&ObjectMeta>,
    ) -> Result<(), Unwatched> {
        self.sees(key, found)?;
        self.check_share(|watch| {
            watch.keeps_with(own, key, found.and_then(controller).map(|it| &*it.name))
        })
    }

    fn sees_children_in(&self, namespace: Option<&str>) -> bool {
        let Some(informer) = self.informer() else { return true };
        let is_cluster_scoped = self.resource().is_some_and(|it| !it.is_namespaced());
        let is_shared = matches!(self.role, Role::Children { is_shared: true });
        let all = informer.watches();
        let is_covered = all.iter().any(|watch| match namespace {
            Some(namespace) => watch.covers_namespace(namespace) && !watch.is_unlisted(),
            None => is_cluster_scoped || watch.namespace().is_none(),
        });
        is_covered && !(is_shared && all.iter().any(|it| !it.selects_all() || it.is_transformed()))
    }

    fn follow(
        &self,
        own: &ObjectKey,
        conditions: &Conditions<'_>,
        selection: &dyn Any,
    ) -> Result<List, Unwatched> {
        let list = self.list(conditions, selection.downcast_ref())?;
        self.check_share(|watch| watch.keeps_all_with(own, conditions.namespace)).map(|()| list)
    }

    fn labelled<'a>(
        &'a self,
        owner_uid: &'a str,
        skip: &'a (dyn Fn(&ObjectKey) -> bool + Sync),
    ) -> BoxFuture<'a, Vec<ObjectMeta>> {
        Box::pin(async move {
            let Some(store) = self.informer().map(|it| it.store()) else { return Vec::new() };
            let by_owner = Index::of_entries("owner", |_, entry: &Entry<T>| {
                summary(entry).labels().get(OWNER_LABEL).map(crate::tracker::uid_hash)
            });
            store.build_index(&by_owner).await;
            let found = store.lookup_entries(&by_owner, &crate::tracker::uid_hash(owner_uid));
            found.iter().filter(|(key, _)| !skip(key)).map(|(_, it)| metadata_of(it)).collect()
        })
    }
}

/// A store that the user writes has entries without summaries.
fn summary<T: Object>(entry: &Entry<T>) -> Cow<'_, Summary> {
    entry.summary().map_or_else(|| Cow::Owned(Summary::of(&*entry.value())), Cow::Borrowed)
}
