//! Turns the figures of every round into JSON, and into the tables of `docs/reference/performance.md`.

mod figure;
mod targets;

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use figure::{
    Figure, Runs,
    Unit::{self, Bytes, Count, PerSecond, Seconds},
};
use kubeloop_harness::probe::Figures;
use serde::Serialize;
use targets::Target;

/// The end of a probe's name, and what a table calls it.
const CLIENTS: [(&str, &str); 5] = [
    ("kubeloop", "kubeloop"),
    ("kubeloop, unpacked", "kubeloop, `Packing::Never`"),
    ("client-go", "client-go"),
    ("client-go, unstripped", "client-go, keeping `managedFields`"),
    ("kube-runtime", "kube-runtime"),
];

#[derive(Serialize)]
pub(crate) struct Report {
    setting: String,
    has_client_go: bool,
    targets: Vec<Target>,
    figures: BTreeMap<String, BTreeMap<String, Figure>>,
    runs: Runs,
}

/// A row for each client: their title, the start of the probes' names and that of the figures' names.
type Group<'a> = (&'a str, &'a str, &'a str);
/// A title, and the name of a figure.
type Column<'a> = (&'a str, &'a str, Unit);

impl Report {
    pub(crate) fn new(
        server: Option<&str>,
        pods: u64,
        has_client_go: bool,
        runs: BTreeMap<String, Vec<Figures>>,
    ) -> Result<Self> {
        let processors = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = processors.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": ")).map_or("unknown", |it| it.1);
        let cores = std::thread::available_parallelism()?;
        let rounds = runs.values().map(Vec::len).max().unwrap_or(0);
        let server = server.map(|it| format!("Kubernetes {it}; ")).unwrap_or_default();
        let setting =
            format!("{server}{cores} cores, {model}; medians of {rounds} (and quartiles)");
        let runs = Runs(runs);
        let (targets, figures) = (targets::all(&runs, pods), runs.summary());
        Ok(Self { setting, has_client_go, targets, figures, runs })
    }

    fn clients(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        groups: &[Group<'_>],
        columns: &[Column<'_>],
    ) -> fmt::Result {
        let mut rows = Vec::new();
        for &(mut group, probes, prefix) in groups {
            for (end, client) in CLIENTS {
                let probe = format!("{probes}/{end}");
                let Some(rounds) = self.runs.0.get(&probe).map(Vec::len) else { continue };
                let is_single = rounds == 1 && self.runs.0.values().any(|it| it.len() > 1);
                let cells = columns.iter().map(|(_, name, unit)| match unit {
                    // Such a probe ran for its memory alone.
                    Seconds | PerSecond if is_single => String::new(),
                    _ => unit.show(self.runs.get(&probe, &format!("{prefix}{name}"))),
                });
                let labels = [std::mem::take(&mut group), client].map(String::from);
                rows.push(labels.into_iter().chain(cells).collect());
            }
        }
        let titles = Vec::from_iter(columns.iter().map(|it| it.0));
        let rule = format!("|---|---|{}", "--:|".repeat(columns.len()));
        table(f, &format!("| {title} | Client | {} |\n{rule}", titles.join(" | ")), rows)
    }

    fn stalls(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = [
            ("A sync", "sync"),
            ("A relist", "relist"),
            ("A first index", "index"),
            ("A backlog of reconciles", "backlog"),
        ];
        let rows = phases.into_iter().filter_map(|(title, name)| {
            let show =
                |name: &str| Some(Seconds.show(Some(self.runs.get("stall/kubeloop", name)?)));
            Some(vec![title.into(), show(name)?, show(&format!("{name}_cpu"))?])
        });
        table(f, "| In | Longest stall | Its CPU time |\n|---|--:|--:|", rows.collect())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.setting)?;
        if !self.has_client_go {
            writeln!(f, "client-go was not measured: it needs Go, and its sources in GOPATH")?;
        }
        let head = "| Measure | kubeloop | Against | Ratio | Target | |\n|---|--:|---|--:|--:|---|";
        table(f, head, self.targets.iter().filter_map(Target::cells).collect())?;

        let phases = [
            ("First convergence", "operator", "first_"),
            ("One edit", "operator", "edit_"),
            ("Restart at rest", "operator", "restart_"),
        ];
        let operator = [
            ("Reconciles", "reconciles", Count),
            ("Requests", "requests", Count),
            ("CPU", "cpu", Seconds),
            ("Peak RSS", "peak/objects", Bytes),
            ("Peak RSS in all", "peak", Bytes),
        ];
        self.clients(f, "For each WebApp", &phases, &operator)?;

        let owns =
            [("Queued", "wall", Seconds), ("CPU", "cpu", Seconds), ("Steady RSS", "steady", Bytes)];
        self.clients(f, "Controller", &[("Owns the Pods", "owns", "")], &owns)?;

        let readers =
            [("A controller that owns them", "owns, updates", ""), ("A subscriber", "replay", "")];
        let watch = [
            ("Updates", "update_rate", PerSecond),
            ("CPU for each", "update_cpu", Seconds),
            ("Reconciles for each", "update_reconciles", Count),
            ("Peak RSS", "update_peak", Bytes),
        ];
        self.clients(f, "Pod updates go to", &readers, &watch)?;

        let data = [
            ("Pods", "pods", ""),
            ("Their metadata", "metadata", ""),
            ("Custom resources", "widgets", ""),
            ("Random Secrets", "secrets", ""),
        ];
        let sync = [
            ("Synced", "wall", Seconds),
            ("CPU", "cpu", Seconds),
            ("Delivered", "delivered_wall", Seconds),
            ("CPU", "delivered_cpu", Seconds),
            ("Steady RSS", "steady", Bytes),
            ("Relist peak", "relist_peak", Bytes),
        ];
        self.clients(f, "Data", &data, &sync)?;
        self.stalls(f)
    }
}

/// Markdown, or nothing if there are no rows.
fn table(f: &mut fmt::Formatter<'_>, head: &str, rows: Vec<Vec<String>>) -> fmt::Result {
    if !rows.is_empty() {
        writeln!(f, "\n{head}")?;
    }
    for row in rows {
        writeln!(f, "{}", format!("| {} |", row.join(" | ")).replace("  ", " "))?;
    }
    Ok(())
}
