use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock, OnceLock, atomic::Ordering::Acquire},
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, SharedString, Unit};
use parking_lot::Mutex;

use crate::{page::Page, process, storage::Storage};

/// A [recorder](metrics::Recorder) that holds every series until it is removed. Cheap to clone.
#[derive(Clone)]
pub struct MetricsRegistry(Arc<Inner>);

struct Inner {
    series: Storage,
    /// By metric name. The first description stays.
    help: Mutex<HashMap<String, SharedString>>,
    /// Whether it became the process's recorder, once that has been tried.
    installed: OnceLock<bool>,
}

/// Why a registry could not be installed or configured.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A process has one recorder, for good.
    #[error("another metrics recorder is installed")]
    ForeignRecorder,
    /// Bounds that a histogram cannot have.
    #[error("the buckets of {metric:?} must {requirement}")]
    #[non_exhaustive]
    Buckets {
        /// The histogram's name.
        metric: String,
        /// What they must do.
        requirement: &'static str,
    },
}

impl MetricsRegistry {
    /// An empty registry of your own, as for a test with [`metrics::with_local_recorder`].
    pub fn new() -> Self {
        let series = Storage::default();
        Self(Arc::new(Inner { series, help: Mutex::default(), installed: OnceLock::new() }))
    }

    /// The one that a manager installs and serves. Until it is installed, nothing reaches it.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<MetricsRegistry> = LazyLock::new(MetricsRegistry::new);
        &GLOBAL
    }

    /// Makes it the recorder of the [`metrics`] macros, unless it is already.
    ///
    /// # Errors
    /// If another recorder is.
    pub fn install(&self) -> Result<(), Error> {
        let install = || metrics::set_global_recorder(self.clone()).is_ok();
        self.0.installed.get_or_init(install).then_some(()).ok_or(Error::ForeignRecorder)
    }

    /// Sets the upper bounds of a histogram's buckets, before it is first used. The default is
    /// Prometheus's, from 5 ms to 10 s. A bucket for `+Inf` is always added.
    ///
    /// # Errors
    /// Unless the bounds are finite and ascending, or if the histogram has others already.
    pub fn set_buckets(&self, metric: &str, bounds: &[f64]) -> Result<(), Error> {
        let refuse = |requirement| Err(Error::Buckets { metric: metric.into(), requirement });
        if !bounds.iter().all(|it| it.is_finite()) || !bounds.is_sorted_by(|a, b| a < b) {
            return refuse("be finite and ascending");
        }
        let mut all = self.0.series.bounds.lock();
        if **all.entry(metric.into()).or_insert_with(|| bounds.into()) != *bounds {
            return refuse("be set once, before the histogram is first used");
        }
        Ok(())
    }

    /// Removes the series that has exactly these labels, in any order, and says whether there was one.
    ///
    /// The next use of a [`metrics`] macro for it starts it again from zero. A handle that you kept
    /// from before records into nothing.
    pub fn remove(&self, metric: &str, labels: &[(&str, &str)]) -> bool {
        let labels =
            labels.iter().map(|&(name, value)| Label::new(name.to_owned(), value.to_owned()));
        let (key, series) =
            (Key::from_parts(metric.to_owned(), Vec::from_iter(labels)), &self.0.series);
        series.counters.remove(&key) | series.gauges.remove(&key) | series.histograms.remove(&key)
    }

    /// [Removes](Self::remove) every series that `which` picks. It visits them all, and must not
    /// record anything.
    pub fn remove_if(&self, mut which: impl FnMut(&Key) -> bool) {
        self.0.series.counters.remove_if(&mut which);
        self.0.series.gauges.remove_if(&mut which);
        self.0.series.histograms.remove_if(&mut which);
    }

    /// Every series, in Prometheus's text format. With the feature `process-metrics`, an installed
    /// registry adds each `process_*` metric that you do not record yourself.
    pub fn render(&self) -> String {
        let (series, described) = (&self.0.series, self.0.help.lock().clone());
        let help = |key: &Key| described.get(key.name()).map(|help| &**help);
        let mut page = Page::default();
        for (key, value) in series.counters.all() {
            page.value(&key, "counter", help(&key), value.load(Acquire));
        }
        for (key, bits) in series.gauges.all() {
            page.value(&key, "gauge", help(&key), f64::from_bits(bits.load(Acquire)));
        }
        for (key, buckets) in series.histograms.all() {
            page.histogram(&key, help(&key), &buckets);
        }
        if self.0.installed.get() == Some(&true) {
            for (name, help, value) in process::collect() {
                let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
                if !page.has(name) {
                    page.value(&name.into(), kind, Some(help), value);
                }
            }
        }
        page.into_text()
    }

    fn describe(&self, name: &KeyName, help: SharedString) {
        let mut all = self.0.help.lock();
        if !all.contains_key(name.as_str()) {
            all.insert(name.as_str().into(), help);
        }
    }
}

impl metrics::Recorder for MetricsRegistry {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.0.series.counters.get_or_insert(key, Arc::default))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.0.series.gauges.get_or_insert(key, Arc::default))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        let series = &self.0.series;
        Histogram::from_arc(series.histograms.get_or_insert(key, || series.new_histogram(key)))
    }
}

impl Default for MetricsRegistry {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MetricsRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricsRegistry").finish_non_exhaustive()
    }
}
