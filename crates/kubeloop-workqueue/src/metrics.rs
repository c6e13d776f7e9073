//! controller-runtime's `workqueue_*` metrics.

use std::{sync::Weak, time::Duration};

use foldhash::HashMap;
use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};
use tokio::{runtime, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{Key, QUEUE_DURATION, Slot, WORK_DURATION, queue::Shared};

const DEPTH: &str = "workqueue_depth";
const ADDS: &str = "workqueue_adds_total";
const RETRIES: &str = "workqueue_retries_total";
const UNFINISHED: &str = "workqueue_unfinished_work_seconds";
const LONGEST: &str = "workqueue_longest_running_processor_seconds";

/// Priorities beyond this many share one `priority` label.
const MAX_PRIORITIES: usize = 25;
const REFRESH: Duration = Duration::from_millis(500);

pub(crate) struct Metrics {
    labels: Vec<Label>,
    /// By priority, in order of first use. The one after `MAX_PRIORITIES` serves all the rest.
    depths: Vec<Depth>,
    adds: Counter,
    retries: Counter,
    queue_duration: Histogram,
    work_duration: Histogram,
    unfinished: Gauge,
    longest: Gauge,
    /// Indexed by slot; meaningful only for slots that are wanted.
    wanted_since: Vec<Instant>,
    held_since: HashMap<Slot, Instant>,
    /// Refreshes the two age gauges. It ends when it finds nothing held, so an idle queue has no task.
    refresher: Option<AbortOnDropHandle<()>>,
    queue: Weak<dyn Refresh>,
}

struct Depth {
    priority: i32,
    gauge: Gauge,
    keys: usize,
}

impl Metrics {
    pub(crate) fn new<K: Key>(name: &str, queue: Weak<Shared<K>>) -> Box<Self> {
        describe();
        let labels =
            vec![Label::new("name", name.to_owned()), Label::new("controller", name.to_owned())];
        let mut metrics = Box::new(Self {
            depths: Vec::new(),
            adds: counter!(ADDS, labels.clone()),
            retries: counter!(RETRIES, labels.clone()),
            queue_duration: histogram!(QUEUE_DURATION, labels.clone()),
            work_duration: histogram!(WORK_DURATION, labels.clone()),
            unfinished: gauge!(UNFINISHED, labels.clone()),
            longest: gauge!(LONGEST, labels.clone()),
            labels,
            wanted_since: Vec::new(),
            held_since: HashMap::default(),
            refresher: None,
            queue,
        });
        // The default priority's series exists, at zero, before the first add.
        metrics.depth(0);
        metrics
    }

    /// A key became wanted: now, or `since` its timer was due.
    pub(crate) fn added(&mut self, slot: Slot, priority: i32, since: Option<Instant>) {
        let since = since.unwrap_or_else(Instant::now);
        if self.wanted_since.len() <= slot as usize {
            self.wanted_since.resize(slot as usize + 1, since);
        }
        self.wanted_since[slot as usize] = since;
        self.adds.increment(1);
        self.depth(priority).increment();
    }

    pub(crate) fn promoted(&mut self, from: i32, to: i32) {
        self.depth(from).decrement();
        self.depth(to).increment();
    }

    pub(crate) fn withdrawn(&mut self, priority: i32) {
        self.depth(priority).decrement();
    }

    pub(crate) fn delayed(&mut self) {
        self.retries.increment(1);
    }

    pub(crate) fn taken(&mut self, slot: Slot, priority: i32) {
        let now = Instant::now();
        self.depth(priority).decrement();
        self.queue_duration.record(now - self.wanted_since[slot as usize]);
        self.held_since.insert(slot, now);
        if self.refresher.as_ref().is_none_or(AbortOnDropHandle::is_finished)
            && let Ok(runtime) = runtime::Handle::try_current()
        {
            self.refresher =
                Some(AbortOnDropHandle::new(runtime.spawn(keep_refreshing(self.queue.clone()))));
        }
    }

    pub(crate) fn released(&mut self, slot: Slot) {
        if let Some(since) = self.held_since.remove(&slot) {
            self.work_duration.record(since.elapsed());
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.wanted_since = Vec::new();
    }

    fn depth(&mut self, priority: i32) -> &mut Depth {
        let known = self.depths.iter().position(|depth| depth.priority == priority);
        let position = known.unwrap_or(self.depths.len().min(MAX_PRIORITIES));
        if position == self.depths.len() {
            let value = if position < MAX_PRIORITIES {
                priority.to_string()
            } else {
                "exceeded_cardinality_limit".into()
            };
            let mut labels = self.labels.clone();
            labels.push(Label::new("priority", value));
            self.depths.push(Depth { priority, gauge: gauge!(DEPTH, labels), keys: 0 });
        }
        &mut self.depths[position]
    }

    /// Returns whether anything is held.
    fn refresh(&mut self) -> bool {
        let now = Instant::now();
        let ages = || self.held_since.values().map(|&since| now - since);
        self.unfinished.set(ages().sum::<Duration>());
        self.longest.set(ages().max().unwrap_or_default());
        if self.held_since.is_empty() {
            self.refresher = None;
        }
        self.refresher.is_some()
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        // Series outlive the queue, and a successor of the same name continues them.
        for depth in &self.depths {
            depth.gauge.decrement(depth.keys as f64);
        }
        self.unfinished.set(0);
        self.longest.set(0);
    }
}

impl Depth {
    fn increment(&mut self) {
        self.keys += 1;
        self.gauge.increment(1);
    }

    fn decrement(&mut self) {
        self.keys -= 1;
        self.gauge.decrement(1);
    }
}

/// A queue, whatever its key type.
trait Refresh: Send + Sync {
    fn refresh(&self) -> bool;
}

impl<K: Key> Refresh for Shared<K> {
    fn refresh(&self) -> bool {
        self.update(|state| state.metrics.as_mut().is_some_and(|metrics| metrics.refresh()))
    }
}

async fn keep_refreshing(queue: Weak<dyn Refresh>) {
    loop {
        tokio::time::sleep(REFRESH).await;
        if !queue.upgrade().is_some_and(|queue| queue.refresh()) {
            return;
        }
    }
}

fn describe() {
    metrics::describe_gauge!(DEPTH, "Keys waiting for a worker");
    metrics::describe_counter!(ADDS, "Times a key became ready");
    metrics::describe_counter!(RETRIES, "Adds with a delay");
    metrics::describe_histogram!(
        QUEUE_DURATION,
        "Seconds from a key becoming ready to a worker taking it"
    );
    metrics::describe_histogram!(WORK_DURATION, "Seconds for which a worker held a key");
    metrics::describe_gauge!(UNFINISHED, "Summed age in seconds of the work in progress");
    metrics::describe_gauge!(LONGEST, "Age in seconds of the oldest work in progress");
}

#[cfg(all(test, feature = "metrics"))]
mod tests;
