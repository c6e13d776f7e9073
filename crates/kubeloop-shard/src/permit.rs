//! The handles through which work starts on a slot, and holds up its release.

use std::fmt;

use tokio_util::sync::CancellationToken;

use crate::{Shard, Slot, Slots};

/// Leave to work on a key of one slot. The slot is not released while this exists.
///
/// It does not outlast the member's term: after [`Error::Lost`](crate::Error::Lost), others take the
/// slot whether or not the permit was dropped.
#[must_use = "the slot can move as soon as the permit is dropped"]
pub struct SlotPermit {
    shard: Shard,
    slot: Slot,
    revoked: CancellationToken,
}

impl SlotPermit {
    pub(crate) fn new(shard: Shard, slot: Slot, revoked: CancellationToken) -> Self {
        Self { shard, slot, revoked }
    }

    /// Whether work may start under it at this instant. Once false, it stays so.
    ///
    /// It reads the clock, so it is right even straight after the process was paused.
    pub fn is_valid(&self) -> bool {
        !self.revoked.is_cancelled() && self.shard.is_in_term()
    }

    /// A token that is cancelled when the slot is to be released, or the member has ended.
    pub fn revoked(&self) -> CancellationToken {
        self.revoked.child_token()
    }
}

impl Drop for SlotPermit {
    fn drop(&mut self) {
        self.shard.end_permit(self.slot);
    }
}

impl fmt::Debug for SlotPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlotPermit")
            .field("slot", &self.slot)
            .field("valid", &self.is_valid())
            .finish()
    }
}

/// Slots that have just become ours, and give no permits yet.
///
/// Their last holder has stopped, and may have written after your caches were filled. Read afresh,
/// [`start`](Self::start) them, and then queue their keys. If it is dropped instead,
/// [`Shard::next_claim`] offers the slots again.
#[must_use = "the slots stay idle until they are started"]
pub struct SlotClaim {
    shard: Shard,
    slots: Vec<(Slot, CancellationToken)>,
}

impl SlotClaim {
    pub(crate) fn new(shard: Shard, slots: Vec<(Slot, CancellationToken)>) -> Self {
        Self { shard, slots }
    }

    /// The new slots. A claim does not hold up a release, so they can become fewer.
    pub fn slots(&self) -> Slots {
        self.slots.iter().filter(|(_, revoked)| !revoked.is_cancelled()).map(|it| it.0).collect()
    }

    /// Lets the slots give permits, and returns them. One that was released meanwhile is left out,
    /// even if it has come back since: it is then in a later claim.
    pub fn start(mut self) -> Slots {
        self.shard.end_claim(&std::mem::take(&mut self.slots), true)
    }
}

impl Drop for SlotClaim {
    fn drop(&mut self) {
        if !self.slots().is_empty() {
            self.shard.end_claim(&self.slots, false);
        }
    }
}

impl fmt::Debug for SlotClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SlotClaim").field(&self.slots()).finish()
    }
}
