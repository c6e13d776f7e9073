//! Keeps the store to the objects of the replica's slots, as those come and go.

use std::sync::Arc;

use kubeloop_core::{Object, Slots, Summary};
use kubeloop_store::{Changes, Pace};
use kubeloop_wire::RawObject;

use super::{Mirror, summary};
use crate::Sieve;

/// What the list under way is for.
#[derive(Default)]
pub(super) struct Listing {
    slots: Slots,
    /// The claim that it began after, if it asks for the server's current state.
    claim: u64,
    /// Whether a release was cut short, so that the store has objects beyond its slots.
    has_strays: bool,
}

impl<T: Object> Mirror<'_, T> {
    /// A slot that was claimed again is dropped first, so that its objects are announced again.
    pub(in super::super) async fn begin_list(&mut self, is_current: bool) {
        let (claim, claimed) = self.plan.freshness.begin_list();
        self.listing.claim = if is_current { claim } else { 0 };
        if let Some(stored) = &self.plan.stored {
            self.listing.slots = stored.held();
            self.keep_only(self.listing.slots - claimed).await;
        }
    }

    /// The list is in the store.
    pub(super) fn end_list(&self) {
        self.plan.stored.iter().for_each(|stored| stored.set(self.listing.slots));
        self.plan.freshness.meet(self.listing.claim);
    }

    /// Drops the objects of the slots that have left.
    pub(in super::super) async fn release(&mut self) {
        if let Some(stored) = &self.plan.stored {
            self.keep_only(stored.held()).await;
        }
    }

    async fn keep_only(&mut self, slots: Slots) {
        let plan = self.plan.clone();
        let Some(stored) = &plan.stored else { return };
        let (share, slots) = (&stored.share, slots & stored.slots());
        if slots == stored.slots() && !self.listing.has_strays {
            return;
        }
        stored.set(slots);
        self.listing.has_strays = true;
        let (mut changes, mut pace, mut left) = (Changes::new(), Pace::default(), Vec::new());
        for key in self.stored_keys() {
            pace.light_step().await;
            let entry = self.writer.entry(&key).filter(|_| plan.covers(&key));
            if entry.is_some_and(|entry| !share.keeps_stored(slots, summary(&entry))) {
                left.extend(self.own_keys.is_some().then(|| key.clone()));
                changes.remove_out_of_scope(key);
            }
        }
        let _turn = self.turn().await;
        self.writer.prepare(&mut changes, &mut pace).await;
        self.writer.apply(changes);
        self.listing.has_strays = false;
        if let Some(own_keys) = &mut self.own_keys {
            left.iter().for_each(|key| _ = own_keys.remove(key));
        }
        // The controller of an undecodable object is not known, so that stays until the next list.
        let has_left = |key: &_| share.sieve == Sieve::Key && !share.keeps(slots, key, None);
        if self.status.borrow().undecodable.keys().any(has_left) {
            self.transition(|it| {
                Arc::make_mut(&mut it.undecodable).retain(|key, _| !has_left(key))
            });
        }
    }

    pub(super) fn is_to_be_listed(&self, raw: &RawObject) -> bool {
        let (key, slots) = (raw.summary().key(), self.listing.slots);
        self.plan.stored.as_ref().is_none_or(|it| it.share.keeps(slots, key, raw.controller_name()))
    }

    pub(super) fn is_in_slots(&self, raw: &RawObject) -> bool {
        let key = raw.summary().key();
        self.plan
            .stored
            .as_ref()
            .is_none_or(|it| it.share.keeps(it.slots(), key, raw.controller_name()))
    }

    pub(super) fn is_of_new_slot(&self, object: &Summary) -> bool {
        self.plan.stored.as_ref().is_some_and(|it| !it.share.keeps_stored(it.slots(), object))
    }
}
