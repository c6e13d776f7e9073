//! One clock for every process on the machine.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

/// A moment, as the time since some point before any of these processes started.
pub(crate) type Time = Duration;

pub(crate) fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is positive")
}

/// Converts this process's instants, all with the same error, which can only make them later.
pub(crate) fn converter() -> impl Fn(Instant) -> Time {
    let attempt = || {
        let (instant, time) = (Instant::now(), now());
        (instant.elapsed(), instant, time)
    };
    let (_, base, time) = attempt().min(attempt()).min(attempt());
    move |instant| time + instant.duration_since(base) - base.duration_since(instant)
}
