//! The bounded set of packed objects that are also kept decoded.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use kubeloop_store::Access;
use parking_lot::Mutex;

use super::Packed;

/// Counted for each object on top of its wire size, which says little about a tiny one.
const OVERHEAD: usize = 128;

/// Evicts by the clock algorithm, so that a hit takes no lock but its own entry's.
pub(crate) struct HotSet<T> {
    budget: usize,
    /// The weight of every full slot. It grows only under `ring`'s lock.
    used: AtomicUsize,
    /// Every entry with a full slot, and some that have since been dropped. Locked before any slot.
    ring: Mutex<Ring<T>>,
}

struct Ring<T> {
    entries: VecDeque<Weak<Packed<T>>>,
    /// Dropped entries are cleared out when the ring reaches this length.
    sweep_at: usize,
}

pub(super) struct Slot<T>(Mutex<(Option<Arc<T>>, Recent)>);

/// Whether the value was asked for by key since the clock's hand last passed it.
type Recent = bool;

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new((None, false)))
    }
}

impl<T> Slot<T> {
    pub(super) fn get(&self, access: Access) -> Option<Arc<T>> {
        let (value, recent) = &mut *self.0.lock();
        *recent |= access == Access::Point;
        value.clone()
    }
}

impl<T> HotSet<T> {
    pub(crate) fn new(budget: usize) -> Self {
        let ring = Mutex::new(Ring { entries: VecDeque::new(), sweep_at: 0 });
        Self { budget, used: AtomicUsize::new(0), ring }
    }

    /// Whether there is room for an object of this wire size. Only a point access makes room.
    pub(super) fn would_keep(&self, size: usize, access: Access) -> bool {
        (access == Access::Point && self.budget > 0) || self.has_room(size)
    }

    fn has_room(&self, size: usize) -> bool {
        self.used.load(Relaxed).saturating_add(size + OVERHEAD) <= self.budget
    }

    /// Keeps `value` in `entry`'s slot, if it [would](Self::would_keep).
    pub(super) fn offer(&self, entry: &Arc<Packed<T>>, value: Arc<T>, access: Access) {
        let size = entry.encoded.bytes.original_len();
        if !self.would_keep(size, access) {
            return;
        }
        // Freeing a decoded object takes a while, so these outlive the lock.
        let mut evicted = Vec::new();
        let mut ring = self.ring.lock();
        if entry.slot.0.lock().0.is_some() || !self.would_keep(size, access) {
            return;
        }
        // One second chance each, or readers could keep the hand turning for ever.
        let mut chances = ring.entries.len();
        while !self.has_room(size) {
            let Some(weak) = ring.entries.pop_front() else { break };
            let Some(other) = weak.upgrade() else { continue };
            let (value, recent) = &mut *other.slot.0.lock();
            if std::mem::take(recent) && chances > 0 {
                chances -= 1;
                ring.entries.push_back(weak);
            } else {
                evicted.push(value.take());
                self.used.fetch_sub(other.weight(), Relaxed);
            }
        }
        *entry.slot.0.lock() = (Some(value), false);
        self.used.fetch_add(entry.weight(), Relaxed);
        ring.entries.push_back(Arc::downgrade(entry));
        if ring.entries.len() >= ring.sweep_at {
            ring.entries.retain(|weak| weak.strong_count() > 0);
            ring.sweep_at = ring.entries.len() * 2 + 16;
        }
    }
}

impl<T> Packed<T> {
    fn weight(&self) -> usize {
        self.encoded.bytes.original_len() + OVERHEAD
    }
}

impl<T> Drop for Packed<T> {
    fn drop(&mut self) {
        if self.slot.0.get_mut().0.is_some() {
            self.common.hot.used.fetch_sub(self.weight(), Relaxed);
        }
    }
}
