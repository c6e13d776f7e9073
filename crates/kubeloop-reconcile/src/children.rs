//! The objects that a primary object should have.

mod apply;
mod child;
mod error;
mod finalize;
mod marks;
mod memo;
mod owner;
mod prune;
mod record;
mod search;
mod takeover;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use foldhash::HashSet;
use kube_core::ObjectMeta;
use kubeloop_cache::Selection;
use kubeloop_client::{Client, NewCondition, Observer, Written};
use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use parking_lot::Mutex;
use serde::Serialize;

pub use self::{child::Child, error::ChildError};
use self::{error::Cause, owner::Owner, record::Place};
pub(crate) use self::{
    finalize::Deletions,
    marks::{Marks, OWNER_LABEL, controller},
    memo::Memos,
    search::Versions,
};
use crate::{Readiness, group_kind::GroupKind, hub::Hub, run::Run};

/// The children of the object that is being reconciled, from [`children`](crate::ReconcileExt::children).
///
/// Each reconcile says what should exist with [`apply`](Self::apply), and may then
/// [`prune`](Self::prune) the rest. All `Children` of one reconcile share one set, and several applies
/// may run at once.
#[derive(Clone)]
pub struct Children(Result<Scope, Misuse>);

#[derive(Clone)]
struct Misuse {
    problem: &'static str,
    run: Option<Arc<Run>>,
}

/// What the children of one reconcile work with.
#[derive(Clone)]
struct Scope {
    run: Arc<Run>,
    /// It tracks no reads: a child's are recorded here, once their result is final.
    client: Client,
    /// As the user passed it.
    given: Arc<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct ChildId {
    kind: GroupKind,
    key: ObjectKey,
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.key)
    }
}

/// What one reconcile has done with its children.
#[derive(Default)]
pub(crate) struct State {
    set: Mutex<Set>,
    /// The newest version that is known, which is locked while its record is written.
    owner: tokio::sync::Mutex<Option<Arc<Owner>>>,
    /// Set once the server has confirmed the owner, before the first deletion.
    confirmed: tokio::sync::OnceCell<Arc<Owner>>,
}

#[derive(Default)]
struct Set {
    /// `None` until the apply has succeeded.
    applied: BTreeMap<ChildId, Option<ReadinessOf>>,
    kept: HashSet<ChildId>,
    /// Applies that have begun and not succeeded, whether or not they got as far as a name.
    unfinished: usize,
    is_pruned: bool,
    /// Whether this reconcile wrote the owner's first record, so that no earlier child can exist.
    has_begun_record: bool,
}

type ReadinessOf = Arc<dyn Fn() -> Readiness + Send + Sync>;

impl State {
    /// After a good reconcile, drops what is remembered of the children that it no longer has.
    pub(crate) fn forget_others(&self, hub: &Hub, key: &ObjectKey) {
        let set = self.set.lock();
        if (set.is_pruned || !set.applied.is_empty())
            && let Some(memos) = hub.memos.lock().get_mut(key)
        {
            memos.keep_only(set.applied.keys().chain(&set.kept));
        }
    }
}

impl Children {
    pub(crate) fn new(client: &Client, run: Option<Arc<Run>>, owner: &ObjectMeta) -> Self {
        let is_primary = |run: &Run| run.primary.get().map(|it| &it.uid) == owner.uid.as_ref();
        let problem = match &run {
            None => "this client belongs to no reconcile; use the one from `reconcile_with`",
            Some(run) if !is_primary(run) => "the owner must be the reconciled object",
            Some(_) if client.is_dry_run() => "children cannot be written in a dry run",
            Some(run) => {
                let given = Arc::new(Owner::of(owner, &run.shared.hub.marks));
                return Self(Ok(Scope { run: run.clone(), client: client.untracked(), given }));
            }
        };
        Self(Err(Misuse { problem, run }))
    }

    fn scope(&self) -> Result<&Scope, Cause> {
        let scope = self.0.as_ref().map_err(|it| Cause::Usage(it.problem.into()))?;
        if scope.run.is_running() { Ok(scope) } else { Err(Cause::Over) }
    }

    /// Makes a child exist as `child` describes it, and returns it as the server has it.
    ///
    /// It is a forced server-side apply, so give only the fields that you want to set. Nothing is sent
    /// while the child is as the last apply left it, its status apart. A child without a namespace
    /// goes in its owner's. A later change to it triggers a reconcile.
    ///
    /// The child is returned unchanged while it is being deleted, and after five repairs within a
    /// minute, which mean that someone else wants it otherwise.
    ///
    /// # Errors
    /// If the name [is someone else's](ChildError::is_foreign), the server refuses, or this reconcile
    /// has already applied the child or has pruned. While the owner is being deleted, the error is one
    /// that ends the reconcile as a success if it is passed on with `?`.
    ///
    /// It also fails while an optional kind is not served. You may skip that error: the child then
    /// counts as [kept](Self::keep).
    pub async fn apply<T: Object + Serialize>(
        &self,
        child: impl Into<Child<T>>,
    ) -> Result<Written<T>, ChildError> {
        let child = child.into();
        let mut id = child.id();
        let failed = |id: &ChildId, cause| ChildError::new(format!("could not apply {id}"), cause);
        let scope = self.scope().map_err(|cause| failed(&id, cause))?;
        let set = &scope.run.children.set;
        set.lock().unfinished += 1;
        let written = Box::pin(scope.apply(&child, &mut id)).await;
        let result = match &written {
            Ok(written) if written.was_created() => "created",
            Ok(written) if written.changed() == Some(false) => "unchanged",
            Ok(_) => "updated",
            Err(_) => "not applied",
        };
        let now = written.as_ref().ok().map(|it| it.meta());
        scope.run.notes().child_was(&id.kind, &id.key, result, now);
        if matches!(&written, Err(Cause::Client(error)) if error.is_not_served())
            && scope.run.is_missing_optional(child.kind.gvk())
        {
            // The kind may appear before this reconcile prunes.
            scope.keep(&id.kind, &id.key);
            let mut set = set.lock();
            set.applied.retain(|other, readiness| *other != id || readiness.is_some());
            set.unfinished -= 1;
        }
        let written = written.map_err(|cause| failed(&id, cause))?;
        let mut set = set.lock();
        set.applied.insert(id, Some(child.readiness_of(written.clone().into_object())));
        set.unfinished -= 1;
        Ok(written)
    }

    /// Keeps a child as it is, if it exists: [`prune`](Self::prune) will not delete it.
    pub fn keep<T: TypedObject>(&self, key: &ObjectKey) {
        self.keep_for(&KindOf::<T>::new(), key);
    }

    /// Like [`keep`](Self::keep), for a kind chosen at run time.
    pub fn keep_for<T>(&self, kind: &KindOf<T>, key: &ObjectKey) {
        let scope = match &self.0 {
            Ok(scope) => scope,
            Err(Misuse { problem, run }) => {
                // So that `prune` fails, rather than delete it.
                run.iter().for_each(|run| run.children.set.lock().unfinished += 1);
                return tracing::error!(%kind, %key, "could not keep a child: {problem}");
            }
        };
        let kind = GroupKind::of(kind.gvk());
        scope.run.notes().child(&kind, key);
        scope.run.notes().child_was(&kind, key, "kept", None);
        scope.keep(&kind, key);
    }

    /// The children of one kind that exist, in key order. A later change to any triggers a reconcile.
    ///
    /// # Errors
    /// If the list fails.
    pub async fn list<T: TypedObject>(&self) -> Result<Vec<Arc<T>>, ChildError> {
        self.list_for(&KindOf::<T>::new()).await
    }

    /// Like [`list`](Self::list), for a kind chosen at run time.
    ///
    /// # Errors
    /// If the list fails.
    pub async fn list_for<T: Object>(&self, kind: &KindOf<T>) -> Result<Vec<Arc<T>>, ChildError> {
        let list = async { self.scope()?.list(kind).await };
        let step = || format!("could not list the children of kind {}", GroupKind::of(kind.gvk()));
        list.await.map_err(|cause| ChildError::new(step(), cause))
    }

    /// Declares the set complete, and deletes each child that this reconcile has neither applied nor
    /// kept. Returns how many it deleted.
    ///
    /// It covers every kind and namespace that this controller has ever put a child of this owner in.
    /// It leaves alone a child that lacks any of its marks, or has the annotation
    /// `kubeloop/prune: "false"`, and all children of an owner that is being deleted with orphaning.
    ///
    /// # Errors
    /// With nothing deleted: if an apply has failed or is unfinished, the owner has changed on the
    /// server, or its record of children is damaged. With all the rest deleted: if a kind cannot be
    /// listed, or a deletion fails.
    pub async fn prune(&self) -> Result<usize, ChildError> {
        let scope = self.scope().map_err(prune::failed)?;
        Box::pin(scope.prune()).await
    }

    /// A condition that is true if every child applied so far is [ready](Readiness). Otherwise its
    /// message names the worst one and says why.
    pub fn condition(&self, type_: &str) -> NewCondition {
        let scope = match &self.0 {
            Ok(scope) => scope,
            Err(Misuse { problem, .. }) => {
                return NewCondition::new(type_, None, "ChildrenUnknown").message(problem);
            }
        };
        let (applied, is_unfinished) = {
            let set = scope.run.children.set.lock();
            (set.applied.clone(), set.unfinished > 0)
        };
        let unapplied = || Readiness::Failed("it could not be applied".into());
        let all =
            applied.iter().map(|(id, it)| (id, it.as_ref().map_or_else(unapplied, |it| it())));
        let worst = all.min_by_key(|(_, readiness)| readiness.rank());
        let condition = match worst {
            // It failed before it had a name.
            _ if is_unfinished && applied.values().all(Option::is_some) => {
                NewCondition::new(type_, false, "ChildFailed")
                    .message("a child could not be applied")
            }
            None | Some((_, Readiness::Ready)) => NewCondition::new(type_, true, "ChildrenReady"),
            Some((id, readiness)) => {
                let (status, reason) = match readiness {
                    Readiness::Failed(_) => (Some(false), "ChildFailed"),
                    Readiness::Unknown(_) => (None, "ChildUnknown"),
                    _ => (Some(false), "ChildNotReady"),
                };
                NewCondition::new(type_, status, reason).message(format!("{id}: {readiness}"))
            }
        };
        condition.observed_generation(scope.given.generation)
    }
}

impl Scope {
    fn marks(&self) -> &Marks {
        &self.run.shared.hub.marks
    }

    fn keep(&self, kind: &GroupKind, key: &ObjectKey) {
        // Whichever scope the kind has.
        let namespace = key.namespace().or(self.run.id.key.namespace());
        let keys = [ObjectKey::new(namespace, key.name()), ObjectKey::cluster(key.name())];
        self.run
            .children
            .set
            .lock()
            .kept
            .extend(keys.map(|key| ChildId { kind: kind.clone(), key }));
    }

    /// Wherever pruning could find a child of this kind. The record alone lacks one whose creation
    /// timed out, and was stored after its entry had been removed.
    async fn places_of(&self, kind: &GroupKind, owner: &Owner) -> Result<BTreeSet<Place>, Cause> {
        let record = owner.record()?;
        let mut places = BTreeSet::from_iter(record.places_of(kind));
        if self.declared_at_home().any(|it| it == *kind)
            && self.is_watched(kind, owner.key.namespace())
        {
            places.insert(Place::Home);
        }
        let is_recorded =
            |key: &ObjectKey| record.entry(kind, &Place::of(key, &owner.key)).is_some();
        for watch in self.run.shared.child_watches() {
            if kind.is(watch.gvk()) {
                let labelled = watch.labelled(&owner.uid, &is_recorded).await.into_iter();
                let children = labelled.filter_map(|meta| self.proven(watch.gvk(), meta, owner));
                places.extend(children.map(|child| Place::of(&child.id.key, &owner.key)));
            }
        }
        Ok(places)
    }

    async fn list<T: Object>(&self, kind: &KindOf<T>) -> Result<Vec<Arc<T>>, Cause> {
        let (owner, group_kind) = (self.owner().await?, GroupKind::of(kind.gvk()));
        let tracked = self.client.observed_by(self.run.clone()).of(kind);
        let mut found = BTreeMap::new();
        for place in self.places_of(&group_kind, &owner).await? {
            let selection = Selection::new().labels(self.marks().selector(&owner.uid)?);
            let namespace = place.namespace(&owner.key).into_iter();
            for object in tracked.list(&namespace.fold(selection, Selection::namespace)).await? {
                let id = ChildId { kind: group_kind.clone(), key: ObjectKey::of(&object) };
                if self.marks().are_all_on(object.meta(), &id, &owner) {
                    found.insert(id.key, object);
                }
            }
        }
        Ok(found.into_values().collect())
    }
}

impl fmt::Debug for Children {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Children").field(&self.0.as_ref().ok().map(|it| &it.run.id.key)).finish()
    }
}
