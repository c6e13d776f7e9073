//! Memory, tasks and connections stay level.

use std::fmt;

use anyhow::{Result, ensure};

use crate::{clock::Time, journal::Level};

/// Up to 28 watches, 12 workers, the Leases and the servers. The HTTP client can open a
/// second connection for each while it waits for the first.
const MAX_SOCKETS: usize = 96;
/// Tasks at rest, apart from the one behind each connection. A leader has more than a standby.
const MAX_TASK_GROWTH: usize = 48;
const MAX_HEAP_GROWTH_KIB: usize = 8 << 10;
/// What a leader knows of one Report, and a standby does not.
const HEAP_PER_OBJECT_KIB: usize = 4;

#[derive(Default)]
pub(super) struct Levels {
    /// When `latest` was taken.
    pub(super) sampled: Time,
    latest: Level,
    at_rest: Vec<Level>,
}

impl Levels {
    pub(super) fn sample(&mut self, level: Level, at: Time) -> Result<()> {
        (self.latest, self.sampled) = (level, at);
        ensure!(level.sockets <= MAX_SOCKETS, "{} sockets are open", level.sockets);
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
