//! The targets, each a ratio of two medians from one run.

use serde::Serialize;

use super::figure::{Figure, Runs, Unit, count, three_digits};
use crate::{
    cases::QUEUE_KEYS,
    servers::{HUGE_SCALE, SCALE},
};

/// A figure is `None` if its probe did not run.
#[derive(Serialize)]
pub(super) struct Target {
    measure: String,
    unit: Unit,
    kubeloop: Option<Figure>,
    against: String,
    reference: Option<Figure>,
    ratio: Option<f64>,
    bound: Bound,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    Below(f64),
    AtMost(f64),
    AtLeast(f64),
}

#[rustfmt::skip]
pub(super) fn all(runs: &Runs, pods: u64) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Below};
    use Unit::{Bytes, PerSecond, Seconds};

    let ours = |probe, name| runs.get(&format!("{probe}/kubeloop"), name);
    let go = |probe, name| ("client-go", runs.get(&format!("{probe}/client-go"), name));
    let kube = |probe, name| ("kube-runtime", runs.get(&format!("{probe}/kube-runtime"), name));
    // Each figure comes from whichever configuration does better in it.
    let best_go = |name| {
        let figures = ["pods/client-go", "pods/client-go, unstripped"].map(|it| runs.get(it, name));
        ("client-go", figures.into_iter().flatten().min_by(|a, b| a.median.total_cmp(&b.median)))
    };
    let [pods, scaled, huge] = [1, SCALE, HUGE_SCALE].map(|it| count(pods * u64::from(it)) + " Pods");
    let [keys, scaled_keys] = [QUEUE_KEYS / u64::from(SCALE), QUEUE_KEYS].map(|it| count(it) + " keys");
    let row = Target::new;
    let stall = |what, name| {
        row(&format!("{scaled}: longest stall in {what}"), Seconds, ours("stall", name), ("1,000 cold gets", ours("stall", "cold_gets")), AtMost(1.0))
    };
    let graph = |measure, name: &str, against, bound| {
        let [ours, theirs] = [name, &format!("{name}, reference")].map(|it| runs.get("collections/kubeloop", it));
        row(&format!("A graph's CPU for each change: {measure}"), Seconds, ours, (against, theirs), AtMost(bound))
    };
    vec![
        row("Steady memory per Pod, whole process", Bytes, ours("pods", "steady/objects"), best_go("steady/objects"), AtMost(0.1)),
        row("Peak RSS during sync", Bytes, ours("pods", "peak"), best_go("peak"), AtMost(0.125)),
        row("Peak RSS during a relist", Bytes, ours("pods", "relist_peak"), ("steady", ours("pods", "steady")), AtMost(1.25)),
        row("Wall time to synced", Seconds, ours("pods", "wall"), best_go("wall"), Below(1.0)),
        row("Wall time to synced", Seconds, ours("pods", "wall"), ("reading and discarding", runs.get("pods/floor", "wall")), AtMost(1.25)),
        row("CPU time to synced", Seconds, ours("pods", "cpu"), best_go("cpu"), AtMost(0.5)),
        row("CPU until the Pods' owners are queued", Seconds, ours("owns", "cpu"), go("owns", "cpu"), AtMost(0.4)),
        row("CPU for each Pod update, for that controller", Seconds, ours("owns, updates", "update_cpu"), go("owns, updates", "update_cpu"), AtMost(0.33)),
        row("CPU for each Pod update, for a subscriber that reads it", Seconds, ours("replay", "update_cpu"), go("replay", "update_cpu"), AtMost(1.0)),
        row("CPU to sync custom resources", Seconds, ours("widgets", "cpu"), kube("widgets", "cpu"), AtMost(1.0)),
        row("The operator's CPU for one edit", Seconds, ours("operator", "edit_cpu"), go("operator", "edit_cpu"), AtMost(0.6)),
        row("Hot get, from the store", Seconds, ours("get", "hot"), ("kube-runtime", ours("get", "kube_runtime")), AtMost(2.0)),
        row("Cold get, from the store", Seconds, ours("get", "cold"), ("cloning the Pod", ours("get", "clone_cold")), AtMost(2.5)),
        row("Hot get, from the client", Seconds, ours("get", "client_hot"), ("a cold one", ours("get", "client_cold")), AtMost(0.05)),
        row("Queue, 1 worker", PerSecond, ours("queue 1", "rate"), go("queue 1", "rate"), AtLeast(2.0)),
        row("Queue, 8 workers", PerSecond, ours("queue 8", "rate"), go("queue 8", "rate"), AtLeast(2.0)),
        row("Idle trigger to reconcile, median", Seconds, ours("latency", "median"), kube("latency", "median"), AtMost(0.05)),
        row(&format!("{scaled}: time each"), Seconds, ours("scaled replay", "wall/objects"), (&pods, ours("replay", "wall/objects")), AtMost(1.3)),
        row(&format!("{scaled}: memory each"), Bytes, ours("scaled replay", "grown/objects"), (&pods, ours("replay", "grown/objects")), AtMost(1.3)),
        stall("a sync", "sync"),
        stall("a relist", "relist"),
        stall("a first index", "index"),
        stall("a backlog of reconciles", "backlog"),
        row(&format!("{huge} and a controller: memory each"), Bytes, ours("huge replay", "steady/objects"), ("the limit", Figure::of(vec![1e3])), AtMost(1.0)),
        row(&format!("{scaled_keys}: time each"), Seconds, ours("scaled queue", "wall/objects"), (&keys, ours("full queue", "wall/objects")), AtMost(1.3)),
        row(&format!("{scaled_keys}: memory each"), Bytes, ours("scaled queue", "grown/objects"), (&keys, ours("full queue", "grown/objects")), AtMost(1.3)),
        graph("krt's workload", "Every Pod's address at once, in a graph", "hand-written", 1.2),
        graph("a diamond with a fetch", "Fetch diamond: every address at once", "outside a graph", 1.0),
        graph("a diamond with a merge", "Merge diamond: every address at once", "outside a graph", 1.0),
    ]
}

impl Target {
    fn new(
        measure: &str,
        unit: Unit,
        kubeloop: Option<Figure>,
        (against, reference): (&str, Option<Figure>),
        bound: Bound,
    ) -> Self {
        let ratio = kubeloop.zip(reference).map(|(ours, theirs)| ours.median / theirs.median);
        let met = ratio.map(|ratio| match bound {
            Bound::Below(limit) => ratio < limit,
            Bound::AtMost(limit) => ratio <= limit,
            Bound::AtLeast(limit) => ratio >= limit,
        });
        let (measure, against) = (measure.into(), against.into());
        Self { measure, unit, kubeloop, against, reference, ratio, bound, met }
    }

    /// `None` if kubeloop was not measured.
    pub(super) fn cells(&self) -> Option<Vec<String>> {
        let reference = self.reference.map(|it| format!(", {}", self.unit.show(Some(it))));
        Some(vec![
            self.measure.clone(),
            self.unit.show(Some(self.kubeloop?)),
            self.against.clone() + &reference.unwrap_or_default(),
            self.ratio.map(three_digits).unwrap_or_default(),
            match self.bound {
                Bound::Below(limit) => format!("< {limit}"),
                Bound::AtMost(limit) => format!("≤ {limit}"),
                Bound::AtLeast(limit) => format!("≥ {limit}"),
            },
            self.met.map_or("not measured", |met| if met { "met" } else { "missed" }).into(),
        ])
    }
}
