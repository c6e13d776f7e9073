//! The bounded set of packed objects that are also kept decoded.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

use kubeloop_store::Access;
use parking_lot::Mutex;

use super::Packed;

/// Counted for each object on top of its wire size, which says little about a tiny one.
const OVERHEAD: usize = 128;
/// The budget is in wire bytes. An ordinary object is at most this many times larger decoded.
const EXPANSION: usize = 16;
/// For how many further changes one counts as new. A later scan that meets it evicts nothing.
const SOON: u32 = 64;

/// Evicts by the clock algorithm, so that a hit takes no lock but its own entry's.
pub(crate) struct HotSet<T> {
    budget: usize,
    /// The weight of every full slot. It grows only under `ring`'s lock.
    used: AtomicUsize,
    /// How many changes have arrived undecoded, wrapping around.
    arrivals: AtomicU32,
    /// Every entry with a full slot, and some that have since been dropped. Locked before any slot.
    ring: Mutex<Ring<T>>,
}

struct Ring<T> {
    entries: VecDeque<Weak<Packed<T>>>,
    /// Dropped entries are cleared out when the ring reaches this length.
    sweep_at: usize,
}

pub(super) struct Slot<T>(Mutex<State<T>>);

enum State<T> {
    Empty,
    /// A watch brought it, as this arrival, and nobody has decoded it yet.
    Unread(u32),
    Full {
        value: Arc<T>,
        weight: u32,
        /// Whether it was asked for by key since the clock's hand last passed it.
        recent: bool,
    },
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Mutex::new(State::Empty))
    }
}

/// What an object of these sizes counts for in the budget.
pub(super) fn weight(wire: usize, decoded: usize) -> u32 {
    u32::try_from(wire.max(decoded / EXPANSION) + OVERHEAD).unwrap_or(u32::MAX)
}

impl<T> HotSet<T> {
    pub(crate) fn new(budget: usize) -> Self {
        let ring = Mutex::new(Ring { entries: VecDeque::new(), sweep_at: 0 });
        Self { budget, used: AtomicUsize::new(0), arrivals: AtomicU32::new(0), ring }
    }

    /// The slot for a change that was not decoded. If it is read soon, room is made for it, so that
    /// its other subscribers and the next update's old side find it.
    pub(super) fn expecting_read(&self) -> Slot<T> {
        Slot(Mutex::new(State::Unread(self.arrivals.fetch_add(1, Relaxed))))
    }

    /// The slot's value, or else the access with which to [offer](Self::offer) one.
    pub(super) fn get(&self, slot: &Slot<T>, access: Access) -> Result<Arc<T>, Access> {
        match &mut *slot.0.lock() {
            State::Full { value, recent, .. } => {
                *recent |= access == Access::Point;
                Ok(value.clone())
            }
            State::Unread(arrival) if self.arrivals.load(Relaxed).wrapping_sub(*arrival) < SOON => {
                Err(Access::Point)
            }
            _ => Err(access),
        }
    }

    /// Whether there is room for an object of this weight. Only a point access makes room.
    pub(super) fn would_keep(&self, weight: u32, access: Access) -> bool {
        (access == Access::Point && self.budget > 0) || self.has_room(weight)
    }

    fn has_room(&self, weight: u32) -> bool {
        self.used.load(Relaxed).saturating_add(weight as usize) <= self.budget
    }

    /// Keeps `value` in `entry`'s slot, if it [would](Self::would_keep).
    pub(super) fn offer(&self, entry: &Arc<Packed<T>>, value: Arc<T>, weight: u32, access: Access) {
        if !self.would_keep(weight, access) {
            return;
        }
        // Freeing a decoded object takes a while, so these outlive the lock.
        let mut evicted = Vec::new();
        let mut ring = self.ring.lock();
        if matches!(*entry.slot.0.lock(), State::Full { .. }) || !self.would_keep(weight, access) {
            return;
        }
        // One second chance each, or readers could keep the hand turning for ever.
        let mut chances = ring.entries.len();
        while !self.has_room(weight) {
            let Some(weak) = ring.entries.pop_front() else { break };
            let Some(other) = weak.upgrade() else { continue };
            let state = &mut *other.slot.0.lock();
            let State::Full { weight, recent, .. } = state else { continue };
            if std::mem::take(recent) && chances > 0 {
                chances -= 1;
                ring.entries.push_back(weak);
            } else {
                self.used.fetch_sub(*weight as usize, Relaxed);
                evicted.push(std::mem::replace(state, State::Empty));
            }
        }
        *entry.slot.0.lock() = State::Full { value, weight, recent: false };
        self.used.fetch_add(weight as usize, Relaxed);
        ring.entries.push_back(Arc::downgrade(entry));
        if ring.entries.len() >= ring.sweep_at {
            ring.entries.retain(|weak| weak.strong_count() > 0);
            ring.sweep_at = ring.entries.len() * 2 + 16;
        }
    }
}

impl<T> Drop for Packed<T> {
    fn drop(&mut self) {
        if let State::Full { weight, .. } = self.slot.0.get_mut() {
            self.common.hot.used.fetch_sub(*weight as usize, Relaxed);
        }
    }
}
