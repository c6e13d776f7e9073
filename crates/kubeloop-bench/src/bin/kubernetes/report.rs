//! Turns the figures of every round into medians, ratios and tables.

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use serde::Serialize;

use crate::probe::{Figures, median};

#[derive(Serialize)]
pub(crate) struct Report {
    setting: String,
    has_client_go: bool,
    targets: Vec<Target>,
    runs: Runs,
}

/// The figures of each round, by the name of the probe.
#[derive(Serialize)]
struct Runs(BTreeMap<String, Vec<Figures>>);

/// A figure is `None` if its probe did not run.
#[derive(Serialize)]
struct Target {
    measure: &'static str,
    unit: Unit,
    kubeloop: Option<f64>,
    against: &'static str,
    reference: Option<f64>,
    ratio: Option<f64>,
    bound: Bound,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Bytes,
    Seconds,
    PerSecond,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Below(f64),
    AtMost(f64),
    AtLeast(f64),
}

impl Report {
    pub(crate) fn new(
        server: &str,
        has_client_go: bool,
        runs: BTreeMap<String, Vec<Figures>>,
    ) -> Result<Self> {
        let processors = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": ")).map_or("unknown", |it| it.1);
        let cores = std::thread::available_parallelism()?;
        let rounds = runs.values().map(Vec::len).max().unwrap_or(0);
        let setting = format!("Kubernetes {server}; {cores} cores, {model}; medians of {rounds}");
        let runs = Runs(runs);
        Ok(Self { setting, has_client_go, targets: runs.targets(), runs })
    }
}

impl Runs {
    /// A median. The name `steady/objects` divides one figure by another.
    fn get(&self, probe: &str, name: &str) -> Option<f64> {
        let figure = |figures: &Figures| match name.split_once('/') {
            Some((total, count)) => Some(figures.get(total)? / figures.get(count)?),
            None => figures.get(name).copied(),
        };
        self.0.get(probe)?.iter().map(figure).collect::<Option<_>>().map(median)
    }

    #[rustfmt::skip]
    fn targets(&self) -> Vec<Target> {
        use Bound::{AtLeast, AtMost, Below};
        use Unit::{Bytes, PerSecond, Seconds};

        let ours = |probe, name| self.get(&format!("{probe}/kubeloop"), name);
        // Each figure comes from whichever configuration does better in it.
        let go = |name| {
            let figures = ["pods/client-go", "pods/client-go, unstripped"].map(|it| self.get(it, name));
            ("client-go", figures.into_iter().flatten().reduce(f64::min))
        };
        let peer = |probe: &'static str, name| {
            (probe.rsplit('/').next().unwrap_or(probe), self.get(probe, name))
        };
        let row = Target::new;
        vec![
            row("Steady memory per Pod", Bytes, ours("pods", "steady/objects"), go("steady/objects"), AtMost(0.1)),
            row("Peak RSS during sync", Bytes, ours("pods", "peak"), go("peak"), AtMost(0.125)),
            row("Peak RSS during a relist", Bytes, ours("pods", "relist_peak"), ("steady", ours("pods", "steady")), AtMost(1.25)),
            row("Wall time to synced", Seconds, ours("pods", "wall"), go("wall"), Below(1.0)),
            row("Wall time to synced", Seconds, ours("pods", "wall"), peer("pods/floor", "wall"), AtMost(1.25)),
            row("CPU time to synced", Seconds, ours("pods", "cpu"), go("cpu"), AtMost(0.5)),
            row("Hot get", Seconds, ours("get", "hot"), ("kube-runtime", ours("get", "kube_runtime")), AtMost(2.0)),
            row("Cold get", Seconds, ours("get", "cold"), ("cloning the Pod", ours("get", "clone_cold")), AtMost(2.5)),
            row("Queue, 1 worker", PerSecond, ours("queue 1", "rate"), peer("queue 1/client-go", "rate"), AtLeast(2.0)),
            row("Queue, 8 workers", PerSecond, ours("queue 8", "rate"), peer("queue 8/client-go", "rate"), AtLeast(2.0)),
            row("Idle trigger to reconcile", Seconds, ours("latency", "median"), peer("latency/kube-runtime", "median"), AtMost(0.05)),
            row("10× the Pods: time each", Seconds, ours("scaled replay", "wall/objects"), ("1×", ours("replay", "wall/objects")), AtMost(1.3)),
            row("10× the Pods: memory each", Bytes, ours("scaled replay", "grown/objects"), ("1×", ours("replay", "grown/objects")), AtMost(1.3)),
            row("10× the keys: time each", Seconds, ours("scaled queue", "wall/objects"), ("1×", ours("full queue", "wall/objects")), AtMost(1.3)),
            row("10× the keys: memory each", Bytes, ours("scaled queue", "grown/objects"), ("1×", ours("full queue", "grown/objects")), AtMost(1.3)),
        ]
    }

    /// A row for each probe whose name starts with one of `groups`.
    fn table(
        &self,
        f: &mut fmt::Formatter<'_>,
        groups: &[&str],
        columns: &[(&str, &str, Unit)],
    ) -> fmt::Result {
        let titles = columns.iter().map(|(title, ..)| title.to_string());
        let mut rows = vec![std::iter::once("Probe".into()).chain(titles).collect()];
        for probe in groups.iter().flat_map(|it| self.0.keys().filter(move |k| k.starts_with(it))) {
            let cells = columns.iter().map(|(_, name, unit)| unit.show(self.get(probe, name)));
            rows.push(std::iter::once(probe.clone()).chain(cells).collect());
        }
        table(f, &rows)
    }
}

impl Target {
    fn new(
        measure: &'static str,
        unit: Unit,
        kubeloop: Option<f64>,
        (against, reference): (&'static str, Option<f64>),
        bound: Bound,
    ) -> Self {
        let ratio = kubeloop.zip(reference).map(|(ours, theirs)| ours / theirs);
        let met = ratio.map(|ratio| match bound {
            Bound::Below(limit) => ratio < limit,
            Bound::AtMost(limit) => ratio <= limit,
            Bound::AtLeast(limit) => ratio >= limit,
        });
        Self { measure, unit, kubeloop, against, reference, ratio, bound, met }
    }

    fn cells(&self) -> Vec<String> {
        vec![
            self.measure.into(),
            self.unit.show(self.kubeloop),
            self.against.into(),
            self.unit.show(self.reference),
            self.ratio.map(three_digits).unwrap_or_default(),
            match self.bound {
                Bound::Below(limit) => format!("< {limit}"),
                Bound::AtMost(limit) => format!("≤ {limit}"),
                Bound::AtLeast(limit) => format!("≥ {limit}"),
            },
            self.met.map_or("not measured", |met| if met { "met" } else { "MISSED" }).into(),
        ]
    }
}

impl Unit {
    fn show(self, value: Option<f64>) -> String {
        let scales: &[_] = match self {
            Self::Bytes => &[(1.0, " B"), (1e3, " kB"), (1e6, " MB"), (1e9, " GB")],
            Self::Seconds => &[(1e-9, " ns"), (1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
            Self::PerSecond => &[(1.0, "/s"), (1e3, " k/s"), (1e6, " M/s")],
        };
        let Some(value) = value else { return String::new() };
        let (scale, unit) = scales.iter().rfind(|(scale, _)| value >= *scale).unwrap_or(&scales[0]);
        three_digits(value / scale) + unit
    }
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Unit::{Bytes, PerSecond, Seconds};

        writeln!(f, "{}", self.setting)?;
        if !self.has_client_go {
            writeln!(f, "client-go was not measured: it needs Go, and its sources in GOPATH")?;
        }
        let titles = ["Measure", "kubeloop", "Against", "Its figure", "Ratio", "Target", "Result"];
        let mut rows = vec![titles.map(String::from).to_vec()];
        rows.extend(self.targets.iter().map(Target::cells));
        table(f, &rows)?;

        let sync = [
            ("Synced", "wall", Seconds),
            ("CPU", "cpu", Seconds),
            ("Delivered", "delivered_wall", Seconds),
            ("CPU", "delivered_cpu", Seconds),
            ("Peak", "peak", Bytes),
            ("Steady", "steady", Bytes),
            ("Growth each", "grown/objects", Bytes),
            ("Relist peak", "relist_peak", Bytes),
        ];
        self.runs.table(f, &["pods", "metadata", "widgets", "secrets"], &sync)?;
        let watch = [
            ("Updates", "update_rate", PerSecond),
            ("CPU each", "update_cpu", Seconds),
            ("Peak", "update_peak", Bytes),
        ];
        self.runs.table(f, &["replay"], &watch)
    }
}

/// Markdown, with the columns lined up.
fn table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let rule: Vec<_> = widths.iter().map(|width| "-".repeat(*width)).collect();
    writeln!(f)?;
    for row in [&rows[0], &rule].into_iter().chain(&rows[1..]) {
        for (cell, width) in row.iter().zip(&widths) {
            write!(f, "| {cell:width$} ")?;
        }
        writeln!(f, "|")?;
    }
    Ok(())
}
