//! Does the garbage collector's work for the children that cannot refer to their owner.

use foldhash::HashMap;
use kubeloop_core::{Details, ObjectKey, Summary};
use parking_lot::Mutex;

use super::{
    Cause, ChildError, Children, Marks, Owner, Scope,
    error::Failures,
    marks::{PREFIX, has_opted_out},
    record::Record,
};
use crate::tracker::{shrink, uid_hash};

const FOREGROUND: &str = "foregroundDeletion";

/// For each owner that waits for the finalizer, its UID and whether its deletion orphans.
///
/// The garbage collector soon removes the finalizer `orphan`, perhaps before a reconcile has seen it.
/// The events have it, and the watch has that of a version without an event.
#[derive(Default)]
pub(crate) struct Deletions(Mutex<HashMap<ObjectKey, (u64, bool)>>);

impl Deletions {
    /// Says whether the owner waits for the finalizer.
    pub(crate) fn note(
        &self,
        marks: &Marks,
        owner: &Summary,
        details: &Details,
        has_orphaned: impl FnOnce() -> bool,
    ) -> bool {
        let has = |name: &str| details.finalizers().any(|it| it == name);
        let is_waiting = details.is_deleting() && has(marks.finalizer());
        if is_waiting {
            let orphans = has("orphan") || has_orphaned();
            let (mut all, uid) = (self.0.lock(), uid_hash(owner.uid()));
            let orphans = orphans || all.get(owner.key()) == Some(&(uid, true));
            all.insert(owner.key().clone(), (uid, orphans));
        }
        is_waiting
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        let mut all = self.0.lock();
        all.remove(key);
        shrink(&mut all);
    }

    pub(crate) fn clear(&self) {
        *self.0.lock() = HashMap::default();
    }
}

impl Children {
    /// For an owner that is being deleted. Says whether this has let it go.
    pub(crate) async fn finalize(&self) -> Result<bool, ChildError> {
        match self.scope() {
            Ok(scope) => scope.finalize().await,
            Err(_) => Ok(false),
        }
    }
}

impl Scope {
    /// `None` if only an event can tell, which will trigger another reconcile.
    pub(super) fn is_orphaning(&self, owner: &Owner) -> Option<bool> {
        if !owner.is_deleting || owner.has_finalizer("orphan") {
            return Some(owner.is_deleting);
        }
        match self.run.shared.hub.deletions.0.lock().get(&owner.key) {
            Some(&(uid, orphans)) if uid == uid_hash(&owner.uid) => Some(orphans),
            _ => (!owner.has_finalizer(self.marks().finalizer())).then_some(false),
        }
    }

    async fn finalize(&self) -> Result<bool, ChildError> {
        let failed = |cause| ChildError::new("could not clean up the children".into(), cause);
        if !self.given.has_finalizer(self.marks().finalizer()) {
            return Ok(false);
        }
        let owner = self.owner().await.map_err(failed)?;
        let Some(orphans) = self.is_orphaning(&owner) else { return Ok(false) };
        let is_foreground = owner.has_finalizer(FOREGROUND);
        if !orphans {
            // Like other children, these last until the owner's own clean-up is over.
            if !is_foreground && owner.finalizers.iter().any(|it| !it.starts_with(PREFIX)) {
                return Ok(false);
            }
            let owner = self.confirmed_owner().await.map_err(failed)?;
            if self.is_orphaning(&owner) != Some(false) {
                return Err(failed(Cause::Stale));
            }
            let (mut children, mut failures) = (Vec::new(), Failures::default());
            for (kind, place) in owner.record().map_err(failed)?.remote(&owner.key) {
                let found = self.search(kind, place, &owner, &mut failures).await;
                children.extend(found.into_iter().flatten());
            }
            children.retain(|child| !has_opted_out(&child.meta));
            let removal = self.delete_all(children.into_iter(), &owner, &mut failures).await;
            failures.into_result()?;
            if is_foreground && !removal.remaining.is_empty() {
                return Ok(false);
            }
        }
        let release = |owner: &Owner, record: &mut Record| {
            for (kind, place) in owner.record()?.remote(&owner.key) {
                record.remove(kind, place);
            }
            Ok(())
        };
        Ok(self.edit_record(release).await.map_err(failed)?.finalizers.is_empty())
    }
}
