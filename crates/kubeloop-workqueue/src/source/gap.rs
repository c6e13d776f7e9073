//! How the sources of one queue tell each other that changes may have gone unseen.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tokio::sync::watch;

/// Past this many distinct parts, a gap in one counts as a gap in everything.
const MAX_PARTS: usize = 10_000;

/// The gaps reported so far, as the serial number of the latest of each extent.
#[derive(Debug, Default)]
pub(crate) struct Reported {
    latest: u64,
    everything: u64,
    parts: HashMap<Arc<str>, u64>,
}

impl Reported {
    pub(crate) fn add(&mut self, part: Option<&str>) {
        self.latest += 1;
        match part.filter(|_| self.parts.len() < MAX_PARTS) {
            Some(part) => _ = self.parts.insert(part.into(), self.latest),
            None => (self.everything, self.parts) = (self.latest, HashMap::new()),
        }
    }
}

/// The gaps that a queue's sources report, from [`Feed::gaps`](crate::Feed::gaps).
#[derive(Debug)]
pub struct Gaps {
    reported: watch::Receiver<Reported>,
    seen: u64,
}

impl Gaps {
    pub(crate) fn new(mut reported: watch::Receiver<Reported>) -> Self {
        let seen = reported.borrow_and_update().latest;
        Self { reported, seen }
    }

    /// Waits for a gap. All that were reported since the last call come as one. It is cancel-safe.
    pub async fn next(&mut self) -> Gap {
        if self.reported.changed().await.is_err() {
            return std::future::pending().await;
        }
        let reported = self.reported.borrow_and_update();
        let seen = std::mem::replace(&mut self.seen, reported.latest);
        let parts = reported.parts.iter().filter(|(_, serial)| **serial > seen);
        let parts = parts.map(|(part, _)| part.clone());
        Gap { parts: (reported.everything <= seen).then(|| parts.collect()) }
    }
}

/// A time during which a source may have missed changes; see [`Feed::report_gap`](crate::Feed::report_gap).
#[derive(Debug)]
pub struct Gap {
    /// `None` for everything.
    parts: Option<HashSet<Arc<str>>>,
}

impl Gap {
    /// Whether it concerns the keys in `part`. Every gap concerns a key that is in no part.
    pub fn concerns(&self, part: Option<&str>) -> bool {
        self.parts.as_ref().zip(part).is_none_or(|(parts, part)| parts.contains(part))
    }

    /// The parts that it concerns, or `None` for all.
    // Hidden: so that a source can look them up, rather than ask about each of its keys.
    #[doc(hidden)]
    pub fn parts(&self) -> Option<impl Iterator<Item = &str>> {
        self.parts.as_ref().map(|parts| parts.iter().map(|part| &**part))
    }
}
