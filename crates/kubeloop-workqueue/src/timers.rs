//! Pending delays. Plain data: whoever next uses the queue fires those that are due.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{Slot, options::Request};

/// Longer delays are cut to this, which no platform's `Instant` overflows on.
const MAX_DELAY: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

pub(crate) fn deadline_after(delay: Duration) -> Instant {
    Instant::now() + delay.min(MAX_DELAY)
}

pub(crate) struct Timer {
    pub(crate) deadline: Instant,
    pub(crate) request: Request,
    /// The rate limiter has been charged for this run.
    pub(crate) charged: bool,
}

/// At most one timer per slot.
#[derive(Default)]
pub(crate) struct Timers {
    /// The number breaks ties in order of arrival.
    order: BTreeMap<(Instant, u64), Slot>,
    by_slot: HashMap<Slot, (u64, Timer)>,
    arrivals: u64,
}

impl Timers {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Option<Instant> {
        self.order.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub(crate) fn get(&self, slot: Slot) -> Option<&Timer> {
        self.by_slot.get(&slot).map(|(_, timer)| timer)
    }

    /// Sets the slot's timer. With one pending, the earlier deadline and the higher priority win.
    pub(crate) fn set(&mut self, slot: Slot, mut timer: Timer) {
        if let Some((arrival, pending)) = self.by_slot.get_mut(&slot) {
            timer.request.priority = timer.request.priority.max(pending.request.priority);
            timer.charged |= pending.charged;
            if pending.deadline <= timer.deadline {
                pending.request.priority = timer.request.priority;
                pending.charged = timer.charged;
                return;
            }
            self.order.remove(&(pending.deadline, *arrival));
        }
        self.arrivals += 1;
        self.order.insert((timer.deadline, self.arrivals), slot);
        self.by_slot.insert(slot, (self.arrivals, timer));
    }

    pub(crate) fn remove(&mut self, slot: Slot) -> Option<Timer> {
        let (arrival, timer) = self.by_slot.remove(&slot)?;
        self.order.remove(&(timer.deadline, arrival));
        Some(timer)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<(Slot, Timer)> {
        let (_, &slot) =
            self.order.first_key_value().filter(|((deadline, _), _)| *deadline <= now)?;
        Some((slot, self.remove(slot)?))
    }

    pub(crate) fn into_slots(self) -> impl Iterator<Item = Slot> {
        self.order.into_values()
    }
}
