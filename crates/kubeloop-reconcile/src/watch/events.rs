//! From one event to the keys that it wakes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kubeloop_core::{Details, Object, ObjectKey, Summary};
use kubeloop_informer::Status;
use kubeloop_source::{Change, ChangeType, Keys, Predicate};
use kubeloop_workqueue::Trigger;

use super::{Role, Watch, summary};
use crate::{
    children::OWNER_LABEL,
    tracker::{News, Outcome, Version},
};

impl<T: Object> Watch<T> {
    pub(super) fn announce(&self, change: &Change<T>, keys: &mut Keys<'_, ObjectKey>) {
        let (old, new) = change.entries();
        let (old, new) = (old.map(summary), summary(new));
        let mut owners = Vec::new();
        if let Role::Primary(predicates) = &self.role {
            match self.own_event(change, &new, predicates) {
                Own::Wake => keys.add(new.key().clone()),
                Own::Compare => owners.push(new.key().clone()),
                Own::Ignore => {}
            }
        }
        if change.is_resync() {
            return;
        }
        // One version gets a second content when its CRD gains a default.
        let is_same =
            old.as_ref().is_some_and(|it| it.resource_version() == new.resource_version());
        let news = match change.change_type() == ChangeType::Delete || is_same {
            true => News::Changed,
            false => News::Stored(Version::of(&new)),
        };
        let target = self.target(new.key());
        let outcome = {
            let mut tracker = self.hub.tracker.lock();
            if matches!(self.role, Role::Children { .. }) {
                let uids = old.iter().chain([&new]).filter_map(|it| it.labels().get(OWNER_LABEL));
                owners.extend(uids.filter_map(|uid| tracker.owner(uid)));
                owners.dedup();
            }
            tracker.announce(&target, &news, &owners)
        };
        self.wake(outcome, change, keys);

        let lists = self.lists_selecting(change, new.key());
        if !lists.is_empty() {
            let outcome = self.hub.tracker.lock().announce_to_lists(&target, &news, &lists);
            self.wake(outcome, change, keys);
        }
    }

    fn wake(&self, outcome: Outcome, change: &Change<T>, keys: &mut Keys<'_, ObjectKey>) {
        let woken = self.hub.keys_to_wake(outcome);
        if change.is_out_of_scope() {
            // `keys` would drop those of the same namespace, which may have stayed or come back, and
            // hear no more until they run. The controller's gates drop those that have left.
            let options =
                keys.options().trigger(Trigger::new("an object that is no longer watched"));
            woken.into_iter().for_each(|key| self.hub.enqueue(key, options.clone()));
        } else {
            keys.extend(woken);
        }
    }

    /// Says whether a primary object waits for the finalizer of its children.
    pub(crate) fn note_deletion(&self, owner: &Summary, details: &Details) -> bool {
        self.hub.deletions.note(&self.hub.marks, owner, details, || {
            let all = self.informer().map(|it| it.watches()).unwrap_or_default();
            let has_seen = |status: &Status| status.has_seen_orphaning(owner.key(), owner.uid());
            all.iter().any(|watch| watch.with_status(has_seen))
        })
    }

    fn own_event(&self, change: &Change<T>, new: &Summary, predicates: &[Predicate<T>]) -> Own {
        let key = new.key();
        if change.change_type() == ChangeType::Delete {
            self.hub.forget(key);
            self.hub.deletions.forget(key);
            return Own::Wake;
        }
        let details = new.details().cloned().unwrap_or_else(|| Details::of(change.latest().meta()));
        if self.note_deletion(new, &details) {
            // The clean-up waits for finalizers, also for those that the reconcile itself removes.
            let old = change.entries().0.and_then(|it| it.summary::<Summary>()?.details());
            let is_same = old
                .is_some_and(|old| old.is_deleting() && old.finalizers().eq(details.finalizers()));
            return if is_same && !change.is_resync() { Own::Compare } else { Own::Wake };
        }
        // The first reconcile is what finds a key's dependencies.
        if change.is_initial() {
            return Own::Wake;
        }
        let passes = || predicates.iter().all(|predicate| predicate.passes(change));
        let passes = catch_unwind(AssertUnwindSafe(passes)).unwrap_or_else(|_| {
            let controller = &self.hub.controller;
            tracing::error!(controller, %key, "a predicate panicked; passing the change");
            true
        });
        match (passes, change.is_resync()) {
            (false, _) => Own::Ignore,
            (true, true) => Own::Wake,
            (true, false) => Own::Compare,
        }
    }
}

/// What an event about a primary object means for that object's own key.
enum Own {
    Wake,
    /// It wakes the key unless that has seen the version.
    Compare,
    Ignore,
}
