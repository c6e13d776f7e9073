//! The gaps between the runs of probes: one key in each slot, which is reconciled again and again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::{fleet::PATIENCE, replica::PROBE_INTERVAL};

#[derive(Clone, Default)]
pub(crate) struct Pauses(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_runs: HashMap<String, Instant>,
    longest: Duration,
}

impl Pauses {
    pub(crate) fn ran(&self, probe: String) {
        let (mut state, now) = (self.0.lock().expect("nothing panics under it"), Instant::now());
        if let Some(last) = state.last_runs.insert(probe, now) {
            state.longest = state.longest.max(now - last);
        }
    }

    /// Waits until every probe has run again, and returns the longest gap since the last call.
    pub(crate) async fn all_have_run(&self) -> Result<Duration> {
        let began = Instant::now();
        let longest = || {
            let mut state = self.0.lock().expect("nothing panics under it");
            let have_run = state.last_runs.values().filter(|&&last| last > began).count();
            (have_run == 256).then(|| std::mem::take(&mut state.longest))
        };
        let poll = async {
            loop {
                match longest() {
                    Some(longest) => return longest,
                    None => sleep(PROBE_INTERVAL).await,
                }
            }
        };
        timeout(PATIENCE, poll).await.context("a probe no longer runs")
    }
}
