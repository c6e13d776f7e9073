//! Finds children on the server, in whichever version their kind is served.

use std::time::Duration;

use foldhash::HashMap;
use kube_core::ObjectMeta;
use kubeloop_cache::Selection;
use kubeloop_client::Error;
use kubeloop_core::{GroupVersionKind, KindOf, ObjectKey};
use kubeloop_source::Metadata;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cause, ChildError, ChildId, Owner, Scope, error::Failures, record::Place};
use crate::group_kind::GroupKind;

const MAX_AGE: Duration = Duration::from_secs(10);

/// The versions of kinds that the controller does not watch, or `None` for those not served. When an
/// upgrade retires a kind, all owners ask at once.
#[derive(Default)]
pub(crate) struct Versions(Mutex<HashMap<GroupKind, (Option<GroupVersionKind>, Instant)>>);

impl Versions {
    pub(super) fn note(&self, gvk: &GroupVersionKind) {
        self.insert(GroupKind::of(gvk), Some(gvk.clone()));
    }

    fn insert(&self, kind: GroupKind, gvk: Option<GroupVersionKind>) {
        let mut all = self.0.lock();
        all.retain(|_, (_, at)| at.elapsed() < MAX_AGE);
        all.insert(kind, (gvk, Instant::now()));
    }
}

/// An object that has every mark of a child.
pub(super) struct Found {
    pub(super) id: ChildId,
    pub(super) gvk: GroupVersionKind,
    pub(super) meta: ObjectMeta,
}

impl Scope {
    pub(super) fn proven(
        &self,
        gvk: &GroupVersionKind,
        meta: ObjectMeta,
        owner: &Owner,
    ) -> Option<Found> {
        let key = ObjectKey::new(meta.namespace.as_deref(), meta.name.as_deref()?);
        let id = ChildId { kind: GroupKind::of(gvk), key };
        self.marks().are_all_on(&meta, &id, owner).then(|| Found { id, gvk: gvk.clone(), meta })
    }

    /// A kind that is not served has no children. One that may not be listed is a failure.
    pub(super) async fn search(
        &self,
        kind: &GroupKind,
        place: &Place,
        owner: &Owner,
        failures: &mut Failures,
    ) -> Option<Vec<Found>> {
        let note = |cause| {
            let mut step = format!("could not look for children of kind {kind}");
            if matches!(&cause, Cause::Client(error) if error.is_forbidden()) {
                step += &format!(
                    " (let the operator list and delete that kind until its children are gone, or \
                     remove it from the owner's annotation {} to leave them)",
                    self.marks().finalizer()
                );
            }
            failures.add(ChildError::new(step, cause));
        };
        self.list_live(kind, place, owner).await.map_err(note).ok()
    }

    async fn list_live(
        &self,
        kind: &GroupKind,
        place: &Place,
        owner: &Owner,
    ) -> Result<Vec<Found>, Cause> {
        let Some(gvk) = self.version_of(kind).await? else { return Ok(Vec::new()) };
        let selection = Selection::new().labels(self.marks().selector(&owner.uid)?);
        let selection =
            place.namespace(&owner.key).into_iter().fold(selection, Selection::namespace);
        let objects = self.client.live().of(&KindOf::<Metadata>::dynamic(gvk.clone()));
        let listed = objects.list(&selection).await?;
        Ok(listed.iter().filter_map(|it| self.proven(&gvk, it.metadata.clone(), owner)).collect())
    }

    async fn version_of(&self, kind: &GroupKind) -> Result<Option<GroupVersionKind>, Cause> {
        let shared = &self.run.shared;
        let mut watched = shared.watches.iter().filter(|watch| kind.is(watch.gvk()));
        if let Some(resource) = watched.find_map(|watch| watch.resource()) {
            return Ok(Some(resource.gvk().clone()));
        }
        let known = shared.versions.0.lock().get(kind).cloned();
        if let Some((gvk, _)) = known.filter(|(_, at)| at.elapsed() < MAX_AGE) {
            return Ok(gvk);
        }
        let served = self.client.discovery().served().await.map_err(Error::from)?;
        let found = served.resources().iter().find(|it| kind.is(it.gvk()) && it.supports("list"));
        let is_its_group =
            |version: &str| version.split_once('/').map_or("", |it| it.0) == kind.group();
        let mut unknown = served.unknown().filter(|(version, _)| is_its_group(version));
        if let (None, Some((_, error))) = (found, unknown.next()) {
            return Err(Error::from(error.clone()).into());
        }
        let gvk = found.map(|resource| resource.gvk().clone());
        shared.versions.insert(kind.clone(), gvk.clone());
        Ok(gvk)
    }
}
