//! Workers that wait for a key, and whom to wake.

use std::{collections::VecDeque, task::Waker};

use smallvec::SmallVec;
use tokio::time::Instant;

/// Wakers to call once the queue's lock is released.
pub(crate) type Wakeups = SmallVec<[Waker; 2]>;

/// Identifies one waiter from [`Waiters::wait`] until [`Waiters::leave`].
pub(crate) struct Ticket(u64);

/// A waiter is only ever told to look again, never given a key, so abandoning a wait loses nothing.
///
/// Keys wake the newest waiter. The oldest is the timekeeper: it alone sleeps until the next
/// deadline, so a timer wakes one worker, and the role rarely moves.
#[derive(Default)]
pub(crate) struct Waiters {
    /// Sorted by ticket.
    parked: VecDeque<Waiter>,
    /// Waiters taken off `parked` that have not yet looked again. Each accounts for one ready key.
    woken: usize,
    tickets: u64,
}

struct Waiter {
    ticket: u64,
    waker: Waker,
    /// The time by which this waiter will look again unprompted.
    alarm: Option<Instant>,
}

impl Waiters {
    /// Parks a waiter, or keeps it parked. Returns when it must look again, if it is the timekeeper.
    pub(crate) fn wait(
        &mut self,
        ticket: &mut Option<Ticket>,
        waker: &Waker,
        next: Option<Instant>,
    ) -> Option<Instant> {
        let position =
            ticket.as_ref().and_then(|ticket| self.position(ticket)).unwrap_or_else(|| {
                self.tickets += 1;
                if ticket.replace(Ticket(self.tickets)).is_some() {
                    self.woken -= 1;
                }
                self.parked.push_back(Waiter {
                    ticket: self.tickets,
                    waker: waker.clone(),
                    alarm: None,
                });
                self.parked.len() - 1
            });
        let waiter = &mut self.parked[position];
        waiter.waker.clone_from(waker);
        waiter.alarm = next.filter(|_| position == 0);
        waiter.alarm
    }

    #[inline]
    pub(crate) fn leave(&mut self, ticket: &mut Option<Ticket>) {
        let Some(ticket) = ticket.take() else { return };
        match self.position(&ticket) {
            Some(position) => drop(self.parked.remove(position)),
            None => self.woken -= 1,
        }
    }

    #[inline]
    pub(crate) fn any_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Ensures that `wanted` waiters are on their way, and that the timekeeper knows the `next` deadline.
    pub(crate) fn rouse(&mut self, wanted: usize, next: Option<Instant>, wakeups: &mut Wakeups) {
        while self.woken < wanted
            && let Some(waiter) = self.parked.pop_back()
        {
            self.woken += 1;
            wakeups.push(waiter.waker);
        }
        if let Some(next) = next
            && let Some(timekeeper) = self.parked.front_mut()
            && timekeeper.alarm.is_none_or(|alarm| next < alarm)
        {
            timekeeper.alarm = Some(next);
            wakeups.push(timekeeper.waker.clone());
        }
    }

    fn position(&self, ticket: &Ticket) -> Option<usize> {
        self.parked.binary_search_by_key(&ticket.0, |waiter| waiter.ticket).ok()
    }
}
