//! The shape of the graph, without keys or values.

use std::time::Duration;

use super::{LOCK_TIMEOUT, Registry};

/// One collection, or a store that one reads.
// Hidden: for a manager's snapshot.
#[doc(hidden)]
#[derive(Debug)]
pub struct Outline {
    pub id: u64,
    pub name: String,
    pub is_synced: bool,
    pub len: usize,
    pub is_busy: bool,
    pub inputs: Vec<u64>,
    pub fetches: Vec<u64>,
}

impl Registry {
    // Hidden: as for `Outline`.
    #[doc(hidden)]
    #[inline]
    pub fn outline(&self) -> Vec<Outline> {
        let all = self.live(LOCK_TIMEOUT, |_| None).into_iter().map(|(id, live)| Outline {
            id,
            name: live.store.name().into(),
            is_synced: live.store.is_synced(),
            len: live.store.len(),
            is_busy: live.busy,
            inputs: live.inputs.into_iter().chain(live.store.origin()).collect(),
            fetches: live.fetches,
        });
        all.collect()
    }

    /// The names of the collections that are at work, and of the stores among them whose changes are
    /// still on their way to a subscriber. It waits for no function.
    // Hidden: for the test kit, which must know when an operator is idle.
    #[doc(hidden)]
    #[inline]
    pub fn propagating(&self) -> Vec<String> {
        let all = self.live(Duration::ZERO, |_| None).into_values().filter(|live| {
            let at_work = live.listing.as_ref().and_then(|it| it.at_work.as_ref());
            live.busy || at_work.is_some_and(|it| it.get()) || live.store.is_delivering()
        });
        all.map(|live| live.store.name().into()).collect()
    }
}
