//! What came of the requests to one path.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{endpoint::Verdict, webhooks::Webhooks};

/// Accepted, denied and failed.
#[derive(Default)]
pub(crate) struct Tally([AtomicU64; 3]);

impl Tally {
    /// `None` if the caller hung up.
    pub(crate) fn count(&self, verdict: Option<Verdict>) {
        let column = match verdict {
            Some(Verdict::Allowed | Verdict::Patched | Verdict::Converted) => 0,
            Some(Verdict::Denied) => 1,
            Some(Verdict::Failed) | None => 2,
        };
        self.0[column].fetch_add(1, Relaxed);
    }
}

impl Webhooks {
    pub(crate) fn tallies(&self) -> Vec<(String, [u64; 3])> {
        let counts =
            self.0.tallies.iter().map(|tally| tally.0.each_ref().map(|it| it.load(Relaxed)));
        self.0.settings.paths().zip(counts).collect()
    }
}
