use std::{
    any::Any,
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use kubeloop_core::{FieldFilter, LabelFilter, Object, ObjectKey, Slots};
use tokio::sync::watch;

use crate::{Sieve, Status, Transform, freshness::Freshness, namespaces::Member, share::Stored};

/// One watch of an informer: what it covers, and how it is doing. It keeps nothing running.
///
/// An informer has one watch per namespace that it was given, or else just one. With a
/// [cluster-wide watch](crate::NamespaceSet::cluster_wide_watch), each is one namespace's part of that.
#[derive(Clone, Debug)]
pub struct WatchHandle {
    pub(crate) plan: Arc<Plan>,
    pub(crate) status: watch::Receiver<Status>,
    /// Signalled after each change of `status` that is not just an event or a bookmark.
    pub(crate) transitions: watch::Receiver<()>,
}

/// The part of a kind that one watch is responsible for. The plans of an informer never overlap.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) part: Part,
    /// Objects of a cluster-scoped kind all go to the first watch.
    pub(crate) is_first: bool,
    /// The objects are themselves Namespaces, and `part` goes by their names.
    pub(crate) by_name: bool,
    pub(crate) labels: LabelFilter,
    pub(crate) fields: FieldFilter,
    pub(crate) filter: Option<AnyFilter>,
    pub(crate) transform: Option<Transform>,
    pub(crate) keeps_managed_fields: bool,
    /// Set if its namespace is one of a set.
    pub(crate) member: Option<Arc<Member>>,
    pub(crate) has_left: AtomicBool,
    /// Set if it stores only the objects of some slots.
    pub(crate) stored: Option<Stored>,
    pub(crate) freshness: Freshness,
}

/// A client-side filter, with the object type erased.
pub(crate) struct AnyFilter(pub(crate) Box<Test>);

type Test = dyn Fn(&dyn Any) -> bool + Send + Sync;

impl fmt::Debug for AnyFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("filter")
    }
}

#[derive(Debug)]
pub(crate) enum Part {
    Only(String),
    AllBut(BTreeSet<String>),
}

impl Default for Part {
    fn default() -> Self {
        Self::AllBut(BTreeSet::new())
    }
}

impl Plan {
    pub(crate) fn covers(&self, key: &ObjectKey) -> bool {
        match if self.by_name { Some(key.name()) } else { key.namespace() } {
            Some(namespace) => self.covers_namespace(namespace),
            None => self.is_first,
        }
    }

    fn covers_namespace(&self, namespace: &str) -> bool {
        match &self.part {
            Part::Only(own) => own == namespace,
            Part::AllBut(others) => !others.contains(namespace),
        }
    }
}

/// `watches` are each of one namespace, and in that order.
pub(crate) fn find_named<'a>(
    watches: &'a [WatchHandle],
    namespace: &str,
) -> Option<&'a WatchHandle> {
    watches.get(watches.binary_search_by(|it| it.namespace().cmp(&Some(namespace))).ok()?)
}

// Hidden: for the sources, readers and permits that follow a `NamespaceSet`.
#[doc(hidden)]
impl WatchHandle {
    /// Whether its namespace is one of a set, so that it may be unlisted in a store that has synced.
    pub fn is_of_set(&self) -> bool {
        self.plan.member.is_some()
    }

    /// Whether it is of one namespace, which it has yet to list. The informer's others may be in use.
    pub fn is_unlisted(&self) -> bool {
        self.namespace().is_some() && !self.with_status(Status::is_synced)
    }

    /// Like [`Informer::admit`](crate::Informer::admit) for an object that it covers, also after it has left.
    pub fn admit<T: Object>(&self, mut object: T) -> Option<T> {
        if let Some(transform) = &self.plan.transform {
            transform.apply(&mut object);
        }
        self.plan.filter.as_ref().is_none_or(|filter| filter.0(&object)).then_some(object)
    }

    /// Whether its namespace has begun to leave.
    pub fn is_leaving(&self) -> bool {
        self.plan.member.as_ref().is_some_and(|member| member.revoked.is_cancelled())
    }

    /// Whether the store may have dropped its objects. Ask after reading the store.
    pub fn has_left(&self) -> bool {
        self.plan.has_left.load(SeqCst)
    }

    /// Whether this very watch is one of an informer's `watches`.
    pub fn is_among(&self, watches: &[Self]) -> bool {
        let found = self.namespace().and_then(|namespace| find_named(watches, namespace));
        found.is_some_and(|it| Arc::ptr_eq(&it.plan, &self.plan))
    }
}

// Hidden: for the readers of a sharded manager's informers.
#[doc(hidden)]
impl WatchHandle {
    /// Whether the store may lack something that was written before the latest claim of slots.
    pub fn is_stale(&self) -> bool {
        self.plan.freshness.is_stale()
    }

    /// Notes a read that went to the server for that reason, and cost as much as listing `cost` objects.
    /// Once those add up to more than `budget`, the watch lists rather than wait to catch up.
    pub fn note_stale_read(&self, cost: usize, budget: usize) {
        self.plan.freshness.spend(cost, budget);
    }

    /// Whether it stores only the objects of some slots.
    pub fn is_sharded(&self) -> bool {
        self.plan.stored.is_some()
    }

    /// Whether the key alone shows that its object is in no slot of the store's.
    pub fn is_beyond_slots(&self, key: &ObjectKey) -> bool {
        let by_key = self.plan.stored.as_ref().filter(|it| it.share.sieve == Sieve::Key);
        by_key.is_some_and(|it| !it.share.keeps(it.slots(), key, None))
    }

    /// Whether the store has the object of this key, whoever its controller is.
    pub fn is_within_slots(&self, key: &ObjectKey) -> bool {
        self.plan
            .stored
            .as_ref()
            .is_none_or(|it| it.share.sieve == Sieve::Key && it.share.keeps(it.slots(), key, None))
    }

    /// Whether the store's slots have all objects of a namespace, or without one, all objects.
    pub fn has_slots_for(&self, namespace: Option<&str>) -> bool {
        self.plan.stored.as_ref().is_none_or(|it| it.share.keeps_namespace(it.slots(), namespace))
    }

    /// Whether it stores an object with this key and controller for as long as it has the slot of `own`.
    pub fn keeps_with(&self, own: &ObjectKey, key: &ObjectKey, controller: Option<&str>) -> bool {
        self.plan.stored.as_ref().is_none_or(|Stored { share, .. }| {
            share.keeps(Slots::from_iter([share.layout.slot(own)]), key, controller)
        })
    }

    /// Like [`keeps_with`](Self::keeps_with), for all objects of a namespace.
    pub fn keeps_all_with(&self, own: &ObjectKey, namespace: Option<&str>) -> bool {
        self.plan.stored.as_ref().is_none_or(|Stored { share, .. }| {
            share.keeps_namespace(Slots::from_iter([share.layout.slot(own)]), namespace)
        })
    }
}

impl WatchHandle {
    /// The one namespace that it watches, or `None` if it takes all that no other watch does.
    pub fn namespace(&self) -> Option<&str> {
        match &self.plan.part {
            Part::Only(namespace) => Some(namespace),
            Part::AllBut(_) => None,
        }
    }

    /// Whether `key` falls to this watch. Its selectors may still exclude the object.
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.plan.covers(key)
    }

    /// Whether the objects in `namespace` fall to this watch.
    pub fn covers_namespace(&self, namespace: &str) -> bool {
        self.plan.covers_namespace(namespace)
    }

    /// Its label selector.
    pub fn labels(&self) -> &LabelFilter {
        &self.plan.labels
    }

    /// Its field selector, node scoping included.
    pub fn fields(&self) -> &FieldFilter {
        &self.plan.fields
    }

    /// Whether a client-side filter keeps some of what it receives out of the store.
    pub fn is_filtered(&self) -> bool {
        self.plan.filter.is_some()
    }

    /// Whether it stores every object that it covers: no selector, and no filter.
    pub fn selects_all(&self) -> bool {
        self.labels().is_empty() && self.fields().is_empty() && !self.is_filtered()
    }

    /// Whether a transform changes what it stores.
    pub fn is_transformed(&self) -> bool {
        self.plan.transform.is_some()
    }

    /// Whether what it stores has its `managedFields`.
    // Hidden: for the client, whose answers must look like its cache's.
    #[doc(hidden)]
    pub fn keeps_managed_fields(&self) -> bool {
        self.plan.keeps_managed_fields
    }

    /// Its health and progress now.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// What `read` makes of the status now. The watch waits for it, as for [`wait_for`](Self::wait_for).
    // Hidden: for cached reads, to which a clone of the status is a large part of the cost.
    #[doc(hidden)]
    pub fn with_status<R>(&self, read: impl FnOnce(&Status) -> R) -> R {
        read(&self.status.borrow())
    }

    /// Waits until `done` accepts the status, and returns that status; `None` if the informer stops
    /// first. The store is always at least as new as the status.
    ///
    /// `done` runs now and after changes, several of which it may see as one. The watch waits for
    /// it, so it must be quick. It may read the store, but not the status again.
    pub async fn wait_for(&self, done: impl FnMut(&Status) -> bool) -> Option<Status> {
        let mut status = self.status.clone();
        status.wait_for(done).await.ok().map(|status| status.clone())
    }

    /// Like [`wait_for`](Self::wait_for), but events and bookmarks do not wake it.
    // Hidden: for sources, which follow only a watch's failures and lists.
    #[doc(hidden)]
    pub async fn wait_for_transition(&self, mut done: impl FnMut(&Status) -> bool) -> Option<()> {
        self.transitions.clone().wait_for(|()| done(&self.status.borrow())).await.ok().map(drop)
    }
}
