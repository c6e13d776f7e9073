//! Which objects of a kind belong to a replica's slots.

use kubeloop_core::{Layout, ObjectKey, Slots, Summary};
use parking_lot::Mutex;
use tokio::sync::watch;

/// Limits an informer to the objects of some slots. It lets go of a slot by itself, and takes up a
/// new one when it is [told of the claim](crate::Monitor::claimed).
// Hidden: for a sharded manager, which keeps keys from running while their objects are not there.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Share {
    pub layout: Layout,
    pub sieve: Sieve,
    pub held: watch::Receiver<Slots>,
}

/// What decides an object's slot.
// Hidden: a part of `Share`.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sieve {
    /// Its own key.
    Key,
    /// The key of its controller, of whatever kind. One without a controller is kept by every
    /// replica, or by none.
    Controller { is_namespaced: bool, keeps_others: bool },
}

impl Share {
    /// Differs between the shares of one replica.
    pub(crate) fn name(&self) -> &'static str {
        let Sieve::Controller { is_namespaced, keeps_others } = self.sieve else {
            return "share by key";
        };
        match (is_namespaced, keeps_others) {
            (true, false) => "share by owner",
            (true, true) => "share by owner if any",
            (false, false) => "share by cluster-scoped owner",
            (false, true) => "share by cluster-scoped owner if any",
        }
    }

    pub(crate) fn keeps(&self, slots: Slots, key: &ObjectKey, controller: Option<&str>) -> bool {
        match (self.sieve, controller) {
            (Sieve::Key, _) => slots.contains(self.layout.slot(key)),
            (Sieve::Controller { keeps_others, .. }, None) => keeps_others,
            (Sieve::Controller { is_namespaced, .. }, Some(name)) => {
                slots.contains(self.layout.slot_in(key.namespace().filter(|_| is_namespaced), name))
            }
        }
    }

    pub(crate) fn keeps_stored(&self, slots: Slots, object: &Summary) -> bool {
        let controller = object.details().and_then(|it| it.owners().find(|it| it.is_controller));
        self.keeps(slots, object.key(), controller.map(|it| it.name))
    }

    pub(crate) fn keeps_namespace(&self, slots: Slots, namespace: Option<&str>) -> bool {
        (self.sieve, self.layout) == (Sieve::Key, Layout::Namespace)
            && namespace.is_some()
            && slots.contains(self.layout.slot_in(namespace, ""))
    }
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        (self.layout, self.sieve) == (other.layout, other.sieve)
            && self.held.same_channel(&other.held)
    }
}

/// One watch's part of a [`Share`].
#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) share: Share,
    /// The slots of which the store has every object. One is added after its objects are, and
    /// removed before they are.
    slots: Mutex<Slots>,
}

impl Stored {
    pub(crate) fn new(share: Share) -> Self {
        Self { share, slots: Mutex::default() }
    }

    pub(crate) fn slots(&self) -> Slots {
        *self.slots.lock()
    }

    pub(crate) fn set(&self, slots: Slots) {
        *self.slots.lock() = slots;
    }

    pub(crate) fn held(&self) -> Slots {
        *self.share.held.borrow()
    }

    /// Waits until the store has a slot that the replica no longer holds.
    pub(crate) async fn has_surplus(&self) {
        let mut held = self.share.held.clone();
        if held.wait_for(|&held| !(self.slots() - held).is_empty()).await.is_err() {
            std::future::pending().await
        }
    }
}
