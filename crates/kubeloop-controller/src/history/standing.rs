//! What a controller has in hand for each key now. It needs no history.

use foldhash::HashMap;
use kubeloop_workqueue::{Key, Standing};

use super::{Beat, Record};
use crate::Handle;

/// How many keys are copied for each time that a lock is taken.
const STEP: usize = 512;

#[derive(Debug, Default)]
pub struct KeyStanding {
    /// `None` if it is not in the queue.
    pub queued: Option<Standing>,
    /// Its runs in a row that did not succeed, if the last of them was an error.
    pub failures: u32,
    pub run: Option<Box<Record>>,
    pub is_slow: bool,
}

impl<K: Key> Handle<K> {
    /// Each key that is queued, delayed, running or failing.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn standings(&self) -> impl Iterator<Item = (K, KeyStanding)> + use<K> {
        let mut keys = HashMap::<K, KeyStanding>::default();
        for (key, standing) in self.queue().into_iter().flat_map(|it| it.standings_in_steps()) {
            keys.entry(key).or_default().queued = Some(standing);
        }
        let step = |first: usize| {
            let all = self.shared.failures.lock();
            let some = all.get_range(first..all.len().min(first + STEP))?;
            let failing = some.iter().filter(|(_, failures)| failures.is_error);
            Some(Vec::from_iter(failing.map(|(key, failures)| (key.clone(), failures.runs))))
        };
        // Backwards, since a removal moves the last key forward.
        let firsts = (0..self.shared.failures.lock().len()).step_by(STEP).rev();
        for (key, failures) in firsts.filter_map(step).flatten() {
            keys.entry(key).or_default().failures = failures;
        }
        for (key, run, is_slow) in self.shared.desks.running() {
            let standing = keys.entry(key).or_default();
            (standing.queued, standing.run) = (Some(Standing::Held), Some(run.into()));
            standing.is_slow = is_slow;
        }
        keys.into_iter()
    }

    /// How many workers it has now.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn workers(&self) -> usize {
        self.shared.desks.len()
    }

    /// The oldest period first. Empty unless it has run with a history.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn pulse(&self) -> Vec<Beat> {
        self.shared.pulse.lock().iter_mut().flat_map(|pulse| pulse.beats().clone()).collect()
    }
}
