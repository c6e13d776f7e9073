mod ended;
mod errors;
mod lifecycle;
#[cfg(feature = "metrics")]
mod metrics;
mod outcomes;
mod pacing;
mod shared;
mod slow;
mod sources;
mod store;
mod tenants;
mod transactions;

use std::{
    future::{pending, ready},
    io,
    sync::Arc,
    time::Duration,
};

use kubeloop_store::Store;
use kubeloop_workqueue::{
    AddOptions, BoxError, Feed, LOW_PRIORITY, Source, SourceState, Started, async_trait,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::*;

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// On the paused clock, lets everything that can happen within a day happen.
async fn settle() {
    sleep(secs(86_400)).await;
}

fn alive_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// Things that happened, with the time of each in milliseconds.
#[derive(Clone)]
struct Log<T> {
    start: Instant,
    entries: Arc<Mutex<Vec<(T, u128)>>>,
}

impl<T> Log<T> {
    fn new() -> Self {
        Self { start: Instant::now(), entries: Arc::default() }
    }

    /// Returns how many entries came before.
    fn push(&self, entry: T) -> usize {
        let mut entries = self.entries.lock();
        entries.push((entry, self.start.elapsed().as_millis()));
        entries.len() - 1
    }

    fn take(&self) -> Vec<(T, u128)> {
        std::mem::take(&mut self.entries.lock())
    }

    fn values(&self) -> Vec<T> {
        self.take().into_iter().map(|(value, _)| value).collect()
    }
}

/// A controller with one worker that logs each key and succeeds.
fn logging() -> (Controller<u32>, Log<u32>) {
    let log = Log::new();
    let writer = log.clone();
    let controller = Controller::from_fn("test", move |key, _| {
        writer.push(key);
        ready(Ok(Action::done()))
    });
    (controller.workers(1), log)
}

/// Adds its keys at low priority, retries for a while, and then syncs.
struct Listing {
    keys: Vec<u32>,
    retrying_for: Duration,
    patient: bool,
}

fn listing(keys: impl IntoIterator<Item = u32>, retrying_for: Duration) -> Listing {
    Listing { keys: keys.into_iter().collect(), retrying_for, patient: false }
}

#[async_trait]
impl Source<u32> for Listing {
    async fn run(&self, feed: Feed<u32>) -> Result<(), BoxError> {
        self.keys
            .iter()
            .for_each(|&key| feed.add_with(key, AddOptions::new().priority(LOW_PRIORITY)));
        feed.retrying("not served");
        sleep(self.retrying_for).await;
        feed.mark_synced();
        pending().await
    }

    fn name(&self) -> String {
        "widgets".into()
    }

    fn waits_without_limit(&self) -> bool {
        self.patient
    }
}

/// Collects what this thread logs at info level and above.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    fn capture() -> (Self, impl Sized) {
        let output = Self::default();
        let writer = output.clone();
        let subscriber =
            tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
        // With a single dispatcher, tracing lets a test on another thread cache a call site as disabled.
        let second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
        (output, (second, tracing::subscriber::set_default(subscriber)))
    }

    fn errors(&self) -> Vec<String> {
        self.lines_with("ERROR")
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock())
            .lines()
            .filter(|line| line.contains(text))
            .map(Into::into)
            .collect()
    }
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
