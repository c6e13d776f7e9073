//! How many runs a controller has finished lately.

use std::{collections::VecDeque, iter, time::Duration};

use tokio::time::Instant;

pub(super) const PERIOD: Duration = Duration::from_secs(5);
const PERIODS: usize = 60;

/// The runs that ended in one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Beat {
    pub good: u32,
    pub failed: u32,
}

pub(crate) struct Pulse {
    /// The latest last.
    beats: VecDeque<Beat>,
    latest_began: Instant,
}

impl Pulse {
    pub(crate) fn new() -> Self {
        Self { beats: vec![Beat::default(); PERIODS].into(), latest_began: Instant::now() }
    }

    pub(crate) fn count(&mut self, has_failed: bool) {
        let beat = &mut self.beats()[PERIODS - 1];
        let count = if has_failed { &mut beat.failed } else { &mut beat.good };
        *count = count.saturating_add(1);
    }

    pub(crate) fn beats(&mut self) -> &mut VecDeque<Beat> {
        let passed = self.latest_began.elapsed().div_duration_f64(PERIOD) as u32;
        self.latest_began += PERIOD * passed;
        let dropped = PERIODS.min(passed as usize);
        self.beats.drain(..dropped);
        self.beats.extend(iter::repeat_n(Beat::default(), dropped));
        &mut self.beats
    }
}
