//! The values of series.

use std::{collections::HashMap, sync::Arc};

use metrics::{HistogramFn, Key, atomics::AtomicU64};
use parking_lot::Mutex;

use crate::series::Series;

/// Prometheus's default bounds.
const DEFAULT_BOUNDS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) counters: Series<AtomicU64>,
    /// Each holds the bits of an `f64`.
    pub(crate) gauges: Series<AtomicU64>,
    pub(crate) histograms: Series<Buckets>,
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

impl Storage {
    pub(crate) fn new_histogram(&self, key: &Key) -> Arc<Buckets> {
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
