//! Whether a watch has shown all that was written before the latest claim of slots.

use std::{
    mem,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use kubeloop_core::Slots;
use tokio::sync::watch;

#[derive(Debug, Default)]
pub(crate) struct Freshness {
    claims: watch::Sender<Claims>,
    /// Whether `met` is behind `latest`, for readers. It is written under the lock of `claims`.
    is_stale: AtomicBool,
}

/// Claims are numbered from 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Claims {
    pub(crate) latest: u64,
    /// The latest for which the watch must list again. For others it may catch up.
    pub(crate) needs_list: u64,
    /// The latest that the store is known to be no older than.
    pub(crate) met: u64,
    /// Those claimed since a list last began.
    slots: Slots,
    /// How many objects readers could have listed for what they have asked the server since the latest.
    spent: usize,
}

impl Freshness {
    pub(crate) fn is_stale(&self) -> bool {
        self.is_stale.load(SeqCst)
    }

    pub(crate) fn claimed(&self, slots: Slots, needs_list: bool) {
        self.change(|claims| {
            (claims.latest, claims.spent) = (claims.latest + 1, 0);
            claims.slots = claims.slots | slots;
            if needs_list {
                claims.needs_list = claims.latest;
            }
        });
    }

    /// For a reader that cannot wait until the watch has caught up. Returns the latest claim.
    pub(crate) fn hurry(&self) -> u64 {
        self.change(|claims| {
            if claims.met < claims.latest {
                claims.needs_list = claims.latest;
            }
            claims.latest
        })
    }

    pub(crate) fn spend(&self, cost: usize, budget: usize) {
        let is_used_up = self.change(|claims| {
            claims.spent = claims.spent.saturating_add(cost);
            claims.spent > budget
        });
        if is_used_up {
            self.hurry();
        }
    }

    /// The latest claim, and the slots claimed since the last call.
    pub(crate) fn begin_list(&self) -> (u64, Slots) {
        self.change(|claims| (claims.latest, mem::take(&mut claims.slots)))
    }

    pub(crate) fn meet(&self, claim: u64) {
        self.change(|claims| claims.met = claims.met.max(claim));
    }

    pub(crate) async fn until(&self, holds: impl FnMut(&Claims) -> bool) -> Claims {
        *self.claims.subscribe().wait_for(holds).await.expect("`self` has the sender")
    }

    fn change<R: Default>(&self, change: impl FnOnce(&mut Claims) -> R) -> R {
        let mut result = R::default();
        self.claims.send_modify(|claims| {
            result = change(claims);
            self.is_stale.store(claims.met < claims.latest, SeqCst);
        });
        result
    }
}
