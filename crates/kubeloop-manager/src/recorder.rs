//! The process's metrics recorder.
//!
//! Prometheus's recorder cannot forget a series on request, so each controller's are kept in one of
//! their own, which goes when the controller does.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use crate::controller::UNWATCHED;

/// For the user's own histograms: Prometheus's default bounds.
const DEFAULT_BUCKETS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// By name. Managers in one process share a recorder, so their controllers of one name share series.
static CONTROLLERS: Mutex<BTreeMap<String, Weak<Series>>> = Mutex::new(BTreeMap::new());

/// One controller's reconcile and queue metrics, which are served for as long as this lives.
pub(crate) struct Series {
    controller: String,
    recorder: OnceLock<PrometheusRecorder>,
}

impl Series {
    pub(crate) fn of(controller: &str) -> Arc<Self> {
        let mut controllers = CONTROLLERS.lock();
        controllers.get(controller).and_then(Weak::upgrade).unwrap_or_else(|| {
            let series =
                Arc::new(Self { controller: controller.into(), recorder: OnceLock::new() });
            controllers.insert(controller.into(), Arc::downgrade(&series));
            series
        })
    }

    fn having(key: &Key) -> Option<Arc<Self>> {
        let label = key.labels().find(|label| label.key() == "controller")?;
        is_per_controller(key.name()).then(|| CONTROLLERS.lock().get(label.value())?.upgrade())?
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let mut controllers = CONTROLLERS.lock();
        // A successor may have taken the place already.
        if controllers.get(&self.controller).is_some_and(|series| series.strong_count() == 0) {
            controllers.remove(&self.controller);
        }
    }
}

fn is_per_controller(metric: &str) -> bool {
    metric.starts_with("controller_runtime_")
        || metric.starts_with("workqueue_")
        || metric == UNWATCHED
}

pub(crate) struct Recorder {
    /// Has every series that is not a controller's.
    shared: PrometheusRecorder,
    /// The descriptions of controllers' metrics, which come without labels to route them by.
    help: Mutex<BTreeMap<String, SharedString>>,
}

impl Recorder {
    /// Installs it, unless another manager has. `None` if the process has a different recorder.
    pub(crate) fn install() -> Option<Arc<Self>> {
        static INSTALLED: OnceLock<Option<Arc<Recorder>>> = OnceLock::new();
        let install = || {
            let recorder = Arc::new(Self { shared: prometheus(), help: Mutex::default() });
            metrics::set_global_recorder(recorder.clone()).ok().map(|()| recorder)
        };
        INSTALLED.get_or_init(install).clone()
    }

    pub(crate) fn run_upkeep(&self) {
        self.for_each(|recorder| recorder.handle().run_upkeep());
    }

    /// One page, on which each metric's samples stand together under one heading.
    pub(crate) fn render(&self) -> String {
        let mut pages = Vec::new();
        self.for_each(|recorder| pages.push(recorder.handle().render()));
        let mut metrics = BTreeMap::<&str, Vec<&str>>::new();
        for block in pages.iter().flat_map(|page| page.split("\n\n")) {
            let Some(heading) = block.lines().find(|it| it.starts_with("# TYPE ")) else {
                continue;
            };
            let lines = metrics.entry(heading).or_default();
            let is_first = lines.is_empty();
            lines.extend(block.lines().filter(|line| is_first || !line.starts_with('#')));
        }
        metrics.into_values().map(|lines| lines.join("\n") + "\n\n").collect()
    }

    fn for_each(&self, mut visit: impl FnMut(&PrometheusRecorder)) {
        visit(&self.shared);
        let controllers = Vec::from_iter(CONTROLLERS.lock().values().filter_map(Weak::upgrade));
        controllers.iter().filter_map(|series| series.recorder.get()).for_each(visit);
    }

    fn describe(&self, name: KeyName, unit: Option<Unit>, help: SharedString, describe: Describe) {
        if is_per_controller(name.as_str()) {
            self.help.lock().insert(name.as_str().into(), help.clone());
        }
        describe(&self.shared, name, unit, help);
    }

    fn register<T>(
        &self,
        key: &Key,
        describe: Describe,
        register: impl FnOnce(&PrometheusRecorder) -> T,
    ) -> T {
        let Some(series) = Series::having(key) else { return register(&self.shared) };
        let recorder = series.recorder.get_or_init(prometheus);
        if let Some(help) = self.help.lock().get(key.name()) {
            describe(recorder, key.name().to_owned().into(), None, help.clone());
        }
        register(recorder)
    }
}

type Describe = fn(&PrometheusRecorder, KeyName, Option<Unit>, SharedString);

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help, PrometheusRecorder::describe_counter);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help, PrometheusRecorder::describe_gauge);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.describe(name, unit, help, PrometheusRecorder::describe_histogram);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.register(key, PrometheusRecorder::describe_counter, |it| {
            it.register_counter(key, metadata)
        })
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.register(key, PrometheusRecorder::describe_gauge, |it| {
            it.register_gauge(key, metadata)
        })
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.register(key, PrometheusRecorder::describe_histogram, |it| {
            it.register_histogram(key, metadata)
        })
    }
}

fn prometheus() -> PrometheusRecorder {
    const NOT_EMPTY: &str = "every histogram has buckets";
    let mut builder = PrometheusBuilder::new().set_buckets(DEFAULT_BUCKETS).expect(NOT_EMPTY);
    let known = [kubeloop_controller::HISTOGRAM_BUCKETS, kubeloop_workqueue::HISTOGRAM_BUCKETS];
    for &(name, buckets) in known.into_iter().flatten() {
        builder =
            builder.set_buckets_for_metric(Matcher::Full(name.into()), buckets).expect(NOT_EMPTY);
    }
    builder.build_recorder()
}
