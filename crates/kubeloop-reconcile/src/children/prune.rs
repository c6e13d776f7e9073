//! Deletes the children that a reconcile no longer wants.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::{ObjectMeta, params::Preconditions};
use kubeloop_client::{DeleteParams, Deleted, Error};
use kubeloop_core::{GroupVersionKind, KindOf, ObjectKey};
use kubeloop_source::Metadata;

use super::{
    Cause, ChildError, ChildId, Owner, Scope,
    marks::has_opted_out,
    owner::ATTEMPTS,
    record::{Place, Record},
    search::Found,
};
use crate::group_kind::GroupKind;

/// How many failed children an error names.
const MAX_NAMED: usize = 5;

type Entry = (GroupKind, Place);

pub(super) fn failed(cause: Cause) -> ChildError {
    ChildError::new("could not prune".into(), cause)
}

pub(super) fn search_failed(kind: &GroupKind, cause: Cause) -> ChildError {
    ChildError::new(format!("could not look for children of kind {kind}"), cause)
}

/// What has come of deleting some children.
#[derive(Default)]
pub(super) struct Removal {
    deleted: usize,
    /// Those that are still being deleted.
    pub(super) pending: Vec<ChildId>,
}

impl Scope {
    pub(super) async fn prune(&self) -> Result<usize, ChildError> {
        self.close_set().map_err(failed)?;
        let owner = self.owner().await.map_err(failed)?;
        let record = owner.record().map_err(failed)?;
        let mut unwanted = self.cached_unwanted(&owner).await;
        let mut unused = self.search_record(record, &owner, &mut unwanted).await?;

        let mut removal = Removal::default();
        if unwanted.values().any(|child| child.meta.deletion_timestamp.is_none()) {
            let live = self.confirmed_owner().await.map_err(failed)?;
            if self.is_orphaning(&live).ok_or(Cause::Stale).map_err(failed)? {
                return Ok(0);
            }
        }
        if !unwanted.is_empty() {
            removal = self.delete_all(unwanted.into_values(), &owner).await?;
        }
        for child in &removal.pending {
            unused.remove(&entry_of(child, record, &owner));
        }
        if !unused.is_empty() && !owner.is_deleting {
            let forget = |_: &Owner, record: &mut Record| {
                unused.iter().for_each(|(kind, place)| record.remove(kind, place));
                Ok(())
            };
            self.edit_record(forget).await.map_err(failed)?;
        }
        Ok(removal.deleted)
    }

    fn close_set(&self) -> Result<(), Cause> {
        let mut set = self.run.children.set.lock();
        set.is_pruned = true;
        if set.unfinished == 0 {
            return Ok(());
        }
        let unapplied = set.applied.iter().filter(|(_, it)| it.is_none()).take(MAX_NAMED);
        let names = Vec::from_iter(unapplied.map(|(id, _)| id.to_string())).join(", ");
        Err(Cause::Incomplete(if names.is_empty() { names } else { format!(" (see {names})") }))
    }

    fn is_wanted(&self, id: &ChildId) -> bool {
        self.run.children.set.lock().contains(id)
    }

    fn is_watched(&self, kind: &GroupKind, namespace: Option<&str>) -> bool {
        let mut watches = self.run.shared.child_watches();
        watches.any(|watch| kind.is(watch.gvk()) && watch.sees_children_in(namespace))
    }

    /// One that the cache lacks so far will trigger another reconcile when it arrives.
    async fn cached_unwanted(&self, owner: &Owner) -> BTreeMap<ChildId, Found> {
        let mut unwanted = BTreeMap::new();
        for watch in self.run.shared.child_watches() {
            let kind = GroupKind::of(watch.gvk());
            let is_wanted =
                |key: &ObjectKey| self.is_wanted(&ChildId { kind: kind.clone(), key: key.clone() });
            let labelled = watch.labelled(&owner.uid, &is_wanted).await.into_iter();
            let found = labelled.filter_map(|meta| self.proven(watch.gvk(), meta, owner));
            unwanted
                .extend(found.filter(|it| !has_opted_out(&it.meta)).map(|it| (it.id.clone(), it)));
        }
        unwanted
    }

    /// Asks the server about each entry that no watch covers, or that seems to be of no more use.
    /// Returns those of no more use once `unwanted` are gone.
    async fn search_record(
        &self,
        record: &Record,
        owner: &Owner,
        unwanted: &mut BTreeMap<ChildId, Found>,
    ) -> Result<BTreeSet<Entry>, ChildError> {
        let mut in_use = BTreeSet::from_iter(self.declared_at_home().map(|it| (it, Place::Home)));
        {
            let set = self.run.children.set.lock();
            in_use
                .extend(set.applied.keys().chain(&set.kept).map(|it| entry_of(it, record, owner)));
        }
        let draining = BTreeSet::from_iter(unwanted.keys().map(|it| entry_of(it, record, owner)));
        let mut unused = BTreeSet::new();
        for (kind, place) in record.entries() {
            let entry = (kind.clone(), place.clone());
            let is_watched = self.is_watched(kind, place.namespace(&owner.key));
            if is_watched && (in_use.contains(&entry) || draining.contains(&entry)) {
                continue;
            }
            let found = self.search(kind, place, owner).await;
            let found = found.map_err(|cause| search_failed(kind, cause))?.into_iter();
            let found = found.filter(|it| !self.is_wanted(&it.id) && !has_opted_out(&it.meta));
            unwanted.extend(found.map(|it| (it.id.clone(), it)));
            if !in_use.contains(&entry) {
                unused.insert(entry);
            }
        }
        Ok(unused)
    }

    /// A failure does not keep the others from being tried.
    pub(super) async fn delete_all(
        &self,
        children: impl Iterator<Item = Found>,
        owner: &Owner,
    ) -> Result<Removal, ChildError> {
        let (mut removal, mut errors, mut failures) = (Removal::default(), Vec::new(), 0);
        for child in children {
            let (id, was_deleting) = (child.id.clone(), child.meta.deletion_timestamp.is_some());
            self.run.notes().child(&id.kind, &id.key);
            let deleted = self.delete_proven(child, owner).await;
            let result = match &deleted {
                Ok(Deleted::Already) => "no longer a child",
                Ok(Deleted::Pending) => "being deleted",
                Ok(_) => "pruned",
                Err(_) => "not pruned",
            };
            self.run.notes().child_was(&id.kind, &id.key, result, None);
            match deleted {
                Ok(Deleted::Already) => {}
                Ok(deleted) => {
                    removal.deleted += usize::from(!was_deleting);
                    removal.pending.extend((deleted == Deleted::Pending).then_some(id));
                }
                Err(cause) => {
                    failures += 1;
                    errors.push(ChildError::new(format!("could not delete {id}"), cause));
                    errors.truncate(MAX_NAMED);
                }
            }
        }
        let Some(last) = errors.pop() else { return Ok(removal) };
        let others = Vec::from_iter(errors.iter().map(ChildError::to_string)).join("; ");
        Err(if failures == 1 {
            last
        } else {
            last.after(&format!("{failures} deletions failed: {others}"))
        })
    }

    /// It counts as deleted already if it turns out to be no child to prune after all.
    async fn delete_proven(&self, mut child: Found, owner: &Owner) -> Result<Deleted, Cause> {
        let (gvk, key) = (child.gvk.clone(), child.id.key.clone());
        // The owner hears of every event about a child that is watched.
        let is_watched = self.is_watched(&child.id.kind, key.namespace());
        let objects = self.client.live().of(&KindOf::<Metadata>::dynamic(gvk.clone()));
        for _ in 0..ATTEMPTS {
            let deleted = match child.meta.deletion_timestamp {
                Some(_) => Ok(Deleted::Pending),
                None => self.delete(&gvk, &child.meta).await,
            };
            if matches!(deleted, Ok(Deleted::Pending)) && !is_watched {
                self.run.poll();
            }
            if !deleted.as_ref().is_err_and(Error::is_conflict) {
                return Ok(deleted?);
            }
            let live = objects.get(&key).await?;
            match live.and_then(|it| self.proven(&gvk, it.metadata.clone(), owner)) {
                Some(live) if !has_opted_out(&live.meta) => child = live,
                _ => return Ok(Deleted::Already),
            }
        }
        Err(Cause::Raced)
    }

    /// Only as it was read: since then it may have been orphaned, or have opted out.
    pub(super) async fn delete(
        &self,
        gvk: &GroupVersionKind,
        meta: &ObjectMeta,
    ) -> Result<Deleted, Error> {
        let key =
            ObjectKey::new(meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default());
        let same = Preconditions {
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
        };
        let objects = self.client.of(&KindOf::<Metadata>::dynamic(gvk.clone()));
        objects.delete_with(&key, &DeleteParams::background().preconditions(same)).await
    }
}

fn entry_of(child: &ChildId, record: &Record, owner: &Owner) -> Entry {
    let place = Place::of(&child.key, &owner.key);
    (child.kind.clone(), record.entry(&child.kind, &place).cloned().unwrap_or(place))
}
