//! Which probes run, and in what order. Those that are compared follow each other.

use crate::servers::{SCALE, Server};

/// How many rounds a published time should have.
pub(crate) const ROUNDS: u16 = 7;
pub(crate) const QUEUE_KEYS: u64 = 1_000_000;

pub(crate) struct Case {
    /// What is measured, a slash, and who.
    pub(crate) name: String,
    pub(crate) server: Option<Server>,
    /// The arguments in the first round.
    pub(crate) first: String,
    /// The arguments in the others, which leave out slow work that only shows memory.
    pub(crate) later: Option<String>,
}

pub(crate) fn all(pods: u64) -> Vec<Case> {
    let (real, replay) = (Some(Server::Real), Some(Server::Replay));
    let (scaled, huge) = (Some(Server::ScaledReplay), Some(Server::HugeReplay));
    let updates = format!("--updates {pods}");

    let mut cases = vec![Case::new("pods/floor", real, "floor")];
    cases.extend(each_library("pods", real, "sync", "pods").map(|it| it.first("--relist")));
    cases.insert(3, Case::new("pods/client-go, unstripped", real, "sync pods"));
    cases.push(Case::new("pods/kubeloop, unpacked", real, "sync pods --unpacked").once());
    cases.extend(each_library("metadata", real, "sync", "metadata").map(Case::once));
    for set in ["widgets", "secrets"] {
        cases.extend(each_library(set, real, "sync", set));
    }
    cases.extend(each_library("replay", replay, "sync", &format!("pods {updates}")));
    cases.push(Case::new("scaled replay/kubeloop", scaled, "sync pods").later("--brief"));
    cases.extend(each_library("owns", real, "owns", ""));
    cases.extend(each_library("owns, updates", replay, "owns", &updates));
    cases.push(Case::new("huge replay/kubeloop", huge, "owns").once());
    cases.push(Case::new("stall/kubeloop", scaled, "stall"));
    cases.push(Case::new("get/kubeloop", replay, "get"));
    for workers in [1, 8] {
        let args = format!("queue --keys {QUEUE_KEYS} --workers {workers}");
        cases.push(Case::new(&format!("queue {workers}/kubeloop"), None, &args));
        cases.push(Case::new(&format!("queue {workers}/client-go"), None, &args));
    }
    for (name, keys) in [("full", QUEUE_KEYS / u64::from(SCALE)), ("scaled", QUEUE_KEYS)] {
        let args = format!("queue --keys {keys} --prefill");
        cases.push(Case::new(&format!("{name} queue/kubeloop"), None, &args));
    }
    cases.push(Case::new("latency/kubeloop", None, "latency"));
    cases.push(Case::new("latency/kube-runtime", None, "latency"));
    cases.push(Case::new("collections/kubeloop", None, "--json"));
    cases.extend(each_library("operator", Some(Server::Operators), "operator", ""));
    cases
}

fn each_library(name: &str, server: Option<Server>, probe: &str, args: &str) -> [Case; 3] {
    let strip = if probe == "sync" { "--strip" } else { "" };
    [("kubeloop", ""), ("client-go", strip), ("kube-runtime", "")].map(|(library, flag)| {
        Case::new(&format!("{name}/{library}"), server, &format!("{probe} {args} {flag}"))
    })
}

impl Case {
    fn new(name: &str, server: Option<Server>, args: &str) -> Self {
        Self { name: name.into(), server, first: args.into(), later: Some(args.into()) }
    }

    /// Adds a flag in the first round.
    fn first(self, flag: &str) -> Self {
        Self { first: format!("{} {flag}", self.first), ..self }
    }

    /// Adds a flag in the other rounds.
    fn later(self, flag: &str) -> Self {
        Self { later: self.later.map(|args| format!("{args} {flag}")), ..self }
    }

    /// Runs in the first round only.
    fn once(self) -> Self {
        Self { later: None, ..self }
    }

    /// Whether it gets its work from the driver.
    pub(crate) fn is_operator(&self) -> bool {
        matches!(self.server, Some(Server::Operators))
    }

    /// Whether it is one of the few that take over half of a round.
    pub(crate) fn is_slow(&self) -> bool {
        match self.name.strip_suffix("/kube-runtime") {
            Some(case) => ["pods", "replay", "owns", "owns, updates"].contains(&case),
            None => matches!(self.server, Some(Server::ScaledReplay)),
        }
    }

    /// The program that has the probe, unless it is client-go's. It lies beside this one.
    pub(crate) fn program(&self) -> &'static str {
        match self.first.split(' ').next() {
            _ if self.name.ends_with("/kube-runtime") => "kube-runtime",
            _ if self.name.starts_with("collections/") => "collections",
            Some("floor") => "suite",
            Some("sync") => "informer",
            Some("queue" | "latency") => "queue",
            _ => "manager",
        }
    }

    pub(crate) fn is_go(&self) -> bool {
        self.name.contains("/client-go")
    }
}
