use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Sleep, sleep_until};

use crate::{Claim, Key, Queue, waiters::Ticket};

/// The future behind [`Queue::next`].
pub(crate) struct Next<'a, K> {
    queue: &'a Queue<K>,
    ticket: Option<Ticket>,
    /// Only the timekeeper among the waiters ever has one.
    alarm: Option<Pin<Box<Sleep>>>,
}

impl<'a, K> Next<'a, K> {
    pub(crate) fn new(queue: &'a Queue<K>) -> Self {
        Self { queue, ticket: None, alarm: None }
    }
}

impl<K: Key> Future for Next<'_, K> {
    type Output = Option<Claim<K>>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { queue, ticket, alarm } = self.get_mut();
        loop {
            let mut deadline = None;
            let taken = queue.shared.update(|state| {
                let taken = state.take();
                if taken.is_some() || state.ends_waits() {
                    state.waiters.leave(ticket);
                    return Poll::Ready(taken);
                }
                deadline = state.waiters.wait(ticket, cx.waker(), state.next_deadline());
                Poll::Pending
            });
            let Some(deadline) = deadline else {
                return taken.map(|taken| taken.map(|taken| Claim::new(queue, taken)));
            };
            let alarm = alarm.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            if alarm.deadline() != deadline {
                alarm.as_mut().reset(deadline);
            }
            ready!(alarm.as_mut().poll(cx));
        }
    }
}

impl<K> Drop for Next<'_, K> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            // The update passes this waiter's wake-up, or its timekeeping, on to another.
            self.queue.shared.update(|state| state.waiters.leave(&mut self.ticket));
        }
    }
}
