//! A controller seen from outside.

use std::fmt;

use futures::future::BoxFuture;
use kubeloop_controller::{
    Handle, Phase,
    history::{self, Beat, KeyStanding},
};
use kubeloop_workqueue::{Key, SourceStatus, Standing};

/// A controller's [`Handle`], whatever its key type.
pub(crate) trait Observer: Send + Sync {
    fn phase(&self) -> Phase;
    fn sources(&self) -> Vec<SourceStatus>;
    fn workers(&self) -> usize;
    fn pulse(&self) -> Vec<Beat>;
    /// The queue at one instant.
    fn keys(&self) -> Vec<(String, Standing)>;
    /// More than `keys`, but read in steps.
    fn standings(&self) -> Box<dyn Iterator<Item = (String, KeyStanding)> + '_>;
    fn skip_delays(&self, retries_only: bool) -> usize;
    /// Waits until its workers have begun, or never will, and says whether they have.
    fn started(&self) -> BoxFuture<'_, bool>;
    /// Waits until its reconciles are gone, even if they were aborted.
    fn stop(&self) -> BoxFuture<'_, ()>;
}

pub(crate) struct Observed<K>(
    pub(crate) Handle<K>,
    pub(crate) fn(&K, &mut fmt::Formatter<'_>) -> fmt::Result,
);

impl<K: Key> Observer for Observed<K> {
    fn phase(&self) -> Phase {
        self.0.phase()
    }

    fn sources(&self) -> Vec<SourceStatus> {
        self.0.sources()
    }

    fn keys(&self) -> Vec<(String, Standing)> {
        let keys = self.0.queue().into_iter().flat_map(|queue| queue.standings());
        keys.map(|(key, it)| (fmt::from_fn(|f| self.1(&key, f)).to_string(), it)).collect()
    }

    fn standings(&self) -> Box<dyn Iterator<Item = (String, KeyStanding)> + '_> {
        let name = |key| history::name(fmt::from_fn(|f| self.1(&key, f)));
        Box::new(self.0.standings().map(move |(key, standing)| (name(key), standing)))
    }

    fn workers(&self) -> usize {
        self.0.workers()
    }

    fn pulse(&self) -> Vec<Beat> {
        self.0.pulse()
    }

    fn skip_delays(&self, retries_only: bool) -> usize {
        self.0.queue().map_or(0, |queue| queue.skip_delays(retries_only))
    }

    fn started(&self) -> BoxFuture<'_, bool> {
        Box::pin(async { self.0.started().await.is_ok() })
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.stop())
    }
}
