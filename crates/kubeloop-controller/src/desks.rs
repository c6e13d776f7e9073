//! What each worker is running, so that a slow run can be named even while it blocks its thread.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kubeloop_workqueue::Key;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    config::Config,
    history::{Journal, Record},
};

pub(crate) struct Desks<K>(Mutex<Vec<Arc<Desk<K>>>>);

/// One worker's. Its lock is contended only while someone looks.
pub(crate) struct Desk<K>(Mutex<Option<Current<K>>>);

#[derive(Clone)]
pub(crate) struct Current<K> {
    pub(crate) key: K,
    pub(crate) id: u64,
    pub(crate) attempt: u32,
    pub(crate) started: Instant,
    pub(crate) journal: Option<Arc<Journal>>,
    /// How long it had run at the latest warning.
    pub(crate) warned_at: Option<Duration>,
}

/// Clears the desk when it is dropped, as it also is when the run is aborted.
pub(crate) struct Sitting<'a, K>(&'a Desk<K>);

impl<K: Key> Desks<K> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// Replaces the desks with this many empty ones.
    pub(crate) fn set_out(&self, count: usize) -> Vec<Arc<Desk<K>>> {
        let desks = Vec::from_iter((0..count).map(|_| Arc::new(Desk(Mutex::new(None)))));
        self.0.lock().clone_from(&desks);
        desks
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Each run so far, and whether it has been warned of.
    pub(crate) fn running(&self) -> impl Iterator<Item = (K, Record, bool)> {
        let desks = self.0.lock().clone();
        desks.into_iter().filter_map(|desk| desk.0.lock().clone()).map(|run| {
            let record = run.record(run.started.elapsed());
            (run.key, record, run.warned_at.is_some())
        })
    }

    /// Warns of each slow run, and again whenever its time has doubled.
    pub(crate) async fn watch(&self, config: &Config<K>) -> Infallible {
        loop {
            let mut pause = config.warn_after;
            let desks = self.0.lock().clone();
            for desk in desks {
                let (slow, left) = desk.check(config.warn_after);
                pause = pause.min(left);
                if let Some(Current { key, id, warned_at, .. }) = slow {
                    let (controller, key) = (&config.name, config.describe(&key));
                    let seconds = warned_at.unwrap_or_default().as_secs_f64();
                    tracing::warn!(%controller, %key, id, seconds, "a reconcile is slow, and still running");
                }
            }
            sleep(pause).await;
        }
    }
}

impl<K: Key> Desk<K> {
    pub(crate) fn begin(&self, run: Current<K>) -> Sitting<'_, K> {
        *self.0.lock() = Some(run);
        Sitting(self)
    }

    /// The run if a warning is due, and the time until the next is.
    fn check(&self, warn_after: Duration) -> (Option<Current<K>>, Duration) {
        let Some(run) = &mut *self.0.lock() else { return (None, Duration::MAX) };
        let elapsed = run.started.elapsed();
        let due = run.warned_at.map_or(warn_after, |at| at.saturating_mul(2));
        if elapsed < due {
            return (None, due - elapsed);
        }
        run.warned_at = Some(elapsed);
        (Some(run.clone()), elapsed)
    }
}

impl<K> Current<K> {
    /// As a run that has not ended.
    fn record(&self, took: Duration) -> Record {
        let (&Self { id, attempt, started, .. }, journal) = (self, self.journal.as_deref());
        Record {
            id,
            attempt,
            started,
            took,
            ending: None,
            error: None,
            wakes: journal.map(|it| it.wakes.clone()).unwrap_or_default(),
            more_wakes: journal.map_or(0, |it| it.more_wakes),
            steps: journal.map(|it| it.steps.lock().clone()).unwrap_or_default(),
        }
    }
}

impl<K> Sitting<'_, K> {
    pub(crate) fn record(&self, took: Duration) -> Option<Record> {
        self.0.0.lock().as_ref().map(|run| run.record(took))
    }
}

impl<K> Drop for Sitting<'_, K> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}
