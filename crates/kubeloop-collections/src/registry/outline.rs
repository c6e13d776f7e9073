//! The shape of the graph, without keys or values.

use super::Registry;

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
    pub fn outline(&self) -> Vec<Outline> {
        let all = self.live(|_| None).into_iter().map(|(id, live)| Outline {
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
}
