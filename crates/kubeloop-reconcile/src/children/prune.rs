//! Deletes the children that a reconcile no longer wants.

use std::collections::{BTreeMap, BTreeSet};

use kube_core::{ObjectMeta, params::Preconditions};
use kubeloop_client::{DeleteParams, Deleted, Error};
use kubeloop_core::{GroupVersionKind, KindOf, ObjectKey};
use kubeloop_source::Metadata;

use super::{
    Cause, ChildError, ChildId, Owner, Scope,
    error::{Failures, MAX_NAMED},
    marks::has_opted_out,
    owner::ATTEMPTS,
    record::{Place, Record},
    search::Found,
};
use crate::group_kind::GroupKind;

type Entry = (GroupKind, Place);

pub(super) fn failed(cause: Cause) -> ChildError {
    ChildError::new("could not prune".into(), cause)
}

/// What pruning has found besides the children that were applied.
#[derive(Default)]
struct Survey {
    unwanted: BTreeMap<ChildId, Found>,
    /// The entries that have a child which stays, whether or not the record has them.
    in_use: BTreeSet<Entry>,
}

/// What has come of deleting some children.
#[derive(Default)]
pub(super) struct Removal {
    deleted: usize,
    /// Those that are still being deleted, or could not be.
    pub(super) remaining: Vec<ChildId>,
}

impl Scope {
    pub(super) async fn prune(&self) -> Result<usize, ChildError> {
        self.close_set().map_err(failed)?;
        let owner = self.owner().await.map_err(failed)?;
        let record = owner.record().map_err(failed)?;
        let (mut survey, mut failures) =
            (self.survey_cache(record, &owner).await, Failures::default());
        let mut unused = self.search_record(record, &owner, &mut survey, &mut failures).await;

        if survey.unwanted.values().any(|child| child.meta.deletion_timestamp.is_none()) {
            let live = self.confirmed_owner().await.map_err(failed)?;
            if self.is_orphaning(&live).ok_or(Cause::Stale).map_err(failed)? {
                return Ok(0);
            }
        }
        let removal = self.delete_all(survey.unwanted.into_values(), &owner, &mut failures).await;
        for child in &removal.remaining {
            unused.remove(&entry_of(child, record, &owner));
        }
        // A child can be stored after its entry was removed, if its creation timed out.
        let mut unrecorded = survey.in_use;
        unrecorded.retain(|(kind, place)| record.entry(kind, place).is_none());
        if !(owner.is_deleting || (unused.is_empty() && unrecorded.is_empty())) {
            let correct = |_: &Owner, record: &mut Record| {
                unused.iter().for_each(|(kind, place)| record.remove(kind, place));
                unrecorded.iter().for_each(|(kind, place)| record.insert(kind, place.clone()));
                Ok(())
            };
            self.edit_record(correct).await.map_err(failed)?;
        }
        failures.into_result().map(|()| removal.deleted)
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

    fn is_applied(&self, id: &ChildId) -> bool {
        self.run.children.set.lock().applied.contains_key(id)
    }

    pub(super) fn is_watched(&self, kind: &GroupKind, namespace: Option<&str>) -> bool {
        let mut watches = self.run.shared.child_watches();
        watches.any(|watch| kind.is(watch.gvk()) && watch.sees_children_in(namespace))
    }

    /// A child that the cache lacks so far will trigger another reconcile when it arrives.
    async fn survey_cache(&self, record: &Record, owner: &Owner) -> Survey {
        let (set, mut survey) = (&self.run.children.set, Survey::default());
        survey.in_use.extend(set.lock().applied.keys().map(|it| entry_of(it, record, owner)));
        for watch in self.run.shared.child_watches() {
            let kind = GroupKind::of(watch.gvk());
            let is_applied = |key: &ObjectKey| {
                self.is_applied(&ChildId { kind: kind.clone(), key: key.clone() })
            };
            let labelled = watch.labelled(&owner.uid, &is_applied).await.into_iter();
            for child in labelled.filter_map(|meta| self.proven(watch.gvk(), meta, owner)) {
                self.sort(child, record, owner, &mut survey);
            }
        }
        survey
    }

    fn sort(&self, child: Found, record: &Record, owner: &Owner, survey: &mut Survey) {
        let entry = entry_of(&child.id, record, owner);
        if self.is_applied(&child.id) || self.run.children.set.lock().kept.contains(&child.id) {
            survey.in_use.insert(entry);
        } else if !has_opted_out(&child.meta) {
            survey.unwanted.insert(child.id.clone(), child);
        } else if entry.1 == Place::Home && self.is_watched(&entry.0, owner.key.namespace()) {
            // It can still be listed. Anywhere else, its entry would cost a request or a finalizer.
            survey.in_use.insert(entry);
        }
    }

    /// Asks the server about each entry that no watch covers, or that seems to be of no more use.
    /// Returns those of no more use once the unwanted children are gone.
    async fn search_record(
        &self,
        record: &Record,
        owner: &Owner,
        survey: &mut Survey,
        failures: &mut Failures,
    ) -> BTreeSet<Entry> {
        let is_new = self.run.children.set.lock().has_begun_record;
        let draining =
            BTreeSet::from_iter(survey.unwanted.keys().map(|it| entry_of(it, record, owner)));
        let mut unused = BTreeSet::new();
        for (kind, place) in record.entries() {
            let entry = (kind.clone(), place.clone());
            let is_watched = self.is_watched(kind, place.namespace(&owner.key));
            if is_watched && (survey.in_use.contains(&entry) || draining.contains(&entry)) {
                continue;
            }
            if !(is_watched && is_new) {
                let Some(found) = self.search(kind, place, owner, failures).await else { continue };
                found.into_iter().for_each(|child| self.sort(child, record, owner, survey));
            }
            if !survey.in_use.contains(&entry) {
                unused.insert(entry);
            }
        }
        unused
    }

    pub(super) async fn delete_all(
        &self,
        children: impl Iterator<Item = Found>,
        owner: &Owner,
        failures: &mut Failures,
    ) -> Removal {
        let mut removal = Removal::default();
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
                    removal.remaining.extend((deleted == Deleted::Pending).then_some(id));
                }
                Err(cause) => {
                    failures.add(ChildError::new(format!("could not delete {id}"), cause));
                    removal.remaining.push(id);
                }
            }
        }
        removal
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
