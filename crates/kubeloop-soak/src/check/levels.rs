//! Memory, tasks and connections stay level.

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};

use crate::{clock::Time, journal::Level};

/// The 40 workers, up to 28 watches, the Leases and the servers, each with a connection, and some
/// to spare.
const MAX_SOCKETS: usize = 104;
/// In a burst, the HTTP client opens a connection for each request that finds none idle, and keeps
/// it even if another becomes free first. It closes those that have been idle for 90 s.
const MAX_SOCKETS_IN_A_BURST: usize = 256;
const LONGEST_BURST: Duration = Duration::from_secs(200);
/// Tasks at rest, apart from the one behind each connection. A leader has more than a standby.
const MAX_TASK_GROWTH: usize = 56;
const MAX_HEAP_GROWTH_KIB: usize = 8 << 10;
/// What a leader knows of one Report, and a standby does not.
const HEAP_PER_OBJECT_KIB: usize = 4;

#[derive(Default)]
pub(super) struct Levels {
    /// When `latest` was taken.
    pub(super) sampled: Time,
    latest: Level,
    /// Since when it has had more than [`MAX_SOCKETS`].
    burst: Option<Time>,
    at_rest: Vec<Level>,
}

impl Levels {
    pub(super) fn sample(&mut self, level: Level, at: Time) -> Result<()> {
        (self.latest, self.sampled) = (level, at);
        self.burst = (level.sockets > MAX_SOCKETS).then(|| self.burst.unwrap_or(at));
        let is_too_long = self.burst.is_some_and(|since| at > since + LONGEST_BURST);
        let is_level = level.sockets <= MAX_SOCKETS_IN_A_BURST && !is_too_long;
        ensure!(is_level, "{} sockets are open", level.sockets);
        Ok(())
    }

    pub(super) fn at_rest(&mut self, objects: usize) -> Result<()> {
        self.at_rest.push(self.latest);
        let (first, last) = (self.at_rest[0], self.latest);
        let own = |level: Level| level.tasks.saturating_sub(level.sockets);
        let level = own(last) <= own(first) + MAX_TASK_GROWTH
            && last.heap_kib
                <= first.heap_kib + MAX_HEAP_GROWTH_KIB + objects * HEAP_PER_OBJECT_KIB;
        ensure!(level, "it grew from {first:?} to {last:?}");
        Ok(())
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (early, late) = self.at_rest.split_at(self.at_rest.len() / 2);
        let most = |read: fn(&Level) -> usize| {
            let [early, late] = [early, late].map(|half| half.iter().map(read).max().unwrap_or(0));
            format!("{early} and {late}")
        };
        write!(
            f,
            "replica 0 at rest, most in each half of the run: {} KiB, {} tasks, {} sockets",
            most(|it| it.heap_kib),
            most(|it| it.tasks),
            most(|it| it.sockets),
        )
    }
}
