//! Keeps a slow or silent API server from holding up a stop.

use std::{
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::pending_writes::PendingWrites;

/// How long any request has from the beginning of the stop, and a write from its own if that is later.
pub(crate) const LIMIT: Duration = Duration::from_secs(3);
/// How long a later read has for certain. A list or a loop can make any number of slow reads, so
/// only during one span of [`LIMIT`], from when the first needs it, do they get as long as a write.
pub(super) const LATE_READ_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct StopDeadline {
    /// The manager's.
    pub(crate) stopping: CancellationToken,
    pub(crate) writes: Arc<PendingWrites>,
    began: OnceLock<Instant>,
    first_slow_read: OnceLock<Instant>,
    has_stopped: AtomicBool,
}

impl StopDeadline {
    /// Completes when something that begins now, and has at least `limit`, must give way to the stop.
    pub(crate) fn passed(self: &Arc<Self>, limit: Duration) -> Passed {
        Passed::new(self.clone(), Instant::now(), limit)
    }

    /// Notes that the stop has begun, and says when it first did.
    pub(crate) fn begin(&self) -> Instant {
        *self.began.get_or_init(Instant::now)
    }

    /// The stop is over, and the client may be used for other things.
    pub(crate) fn end(&self) {
        self.has_stopped.store(true, SeqCst);
    }
}

/// It can be polled again after it has completed, and a clone has the same deadline.
#[pin_project]
pub(crate) struct Passed {
    stop: Arc<StopDeadline>,
    start: Instant,
    limit: Duration,
    #[pin]
    stopping: WaitForCancellationFutureOwned,
    /// Set once the stop has begun.
    #[pin]
    timer: Option<Sleep>,
}

impl Passed {
    fn new(stop: Arc<StopDeadline>, start: Instant, limit: Duration) -> Self {
        Self { stopping: stop.stopping.clone().cancelled_owned(), stop, start, limit, timer: None }
    }
}

impl Clone for Passed {
    fn clone(&self) -> Self {
        Self::new(self.stop.clone(), self.start, self.limit)
    }
}

impl Future for Passed {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        if this.timer.is_none() {
            ready!(this.stopping.poll(cx));
            this.timer
                .set(Some(sleep_until((*this.start + *this.limit).max(this.stop.begin() + LIMIT))));
        }
        let mut timer = this.timer.as_pin_mut().expect("it has been set");
        ready!(timer.as_mut().poll(cx));
        if timer.deadline() < *this.start + LIMIT {
            let first_slow = *this.stop.first_slow_read.get_or_init(Instant::now);
            let extended = first_slow.min(*this.start) + LIMIT;
            if timer.deadline() < extended {
                timer.as_mut().reset(extended);
                ready!(timer.poll(cx));
            }
        }
        if this.stop.has_stopped.load(SeqCst) { Poll::Pending } else { Poll::Ready(()) }
    }
}
