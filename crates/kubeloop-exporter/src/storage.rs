//! The values of series.

use std::{collections::HashMap, sync::Arc};

use metrics::{HistogramFn, Key, atomics::AtomicU64};
use parking_lot::Mutex;

/// Prometheus's default bounds.
const DEFAULT_BOUNDS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Default)]
pub(crate) struct Storage {
    /// By metric name. Fixed once a metric has been given bounds or has had a series, since series
    /// with different bounds cannot be summed.
    pub(crate) bounds: Mutex<HashMap<String, Arc<[f64]>>>,
}

pub(crate) struct Buckets {
    pub(crate) bounds: Arc<[f64]>,
    /// Under one lock, so that a scrape never sees a count without its sum.
    pub(crate) totals: Mutex<Totals>,
}

#[derive(Clone)]
pub(crate) struct Totals {
    /// For each bound, and last for what is above them all. Not cumulative.
    pub(crate) counts: Box<[u64]>,
    pub(crate) sum: f64,
}

impl metrics_util::registry::Storage<Key> for Storage {
    type Counter = Arc<AtomicU64>;
    type Gauge = Arc<AtomicU64>;
    type Histogram = Arc<Buckets>;

    fn counter(&self, _: &Key) -> Self::Counter {
        Arc::default()
    }

    fn gauge(&self, _: &Key) -> Self::Gauge {
        Arc::default()
    }

    fn histogram(&self, key: &Key) -> Self::Histogram {
        let mut all = self.bounds.lock();
        let bounds = all.entry(key.name().into()).or_insert_with(|| DEFAULT_BOUNDS.into()).clone();
        let totals = Totals { counts: vec![0; bounds.len() + 1].into(), sum: 0.0 };
        Arc::new(Buckets { bounds, totals: totals.into() })
    }
}

impl HistogramFn for Buckets {
    fn record(&self, value: f64) {
        self.record_many(value, 1);
    }

    fn record_many(&self, value: f64, count: usize) {
        let bucket = self.bounds.partition_point(|&bound| bound < value || value.is_nan());
        let mut totals = self.totals.lock();
        totals.counts[bucket] = totals.counts[bucket].wrapping_add(count as u64);
        totals.sum += value * count as f64;
    }
}
