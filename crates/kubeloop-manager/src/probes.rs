//! `/healthz` and `/readyz`.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::{StatusCode, Uri};
use kubeloop_controller as controller;
use kubeloop_leader::Leadership;
use kubeloop_serve::{Response, Routes, text};
use kubeloop_shard::Shard;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use crate::{error::Error, supervisor::Supervisor, task::catching_panics};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const PING: &str = "ping";
const SHUTDOWN: &str = "shutdown";
const ELECTION: &str = "election";
const CONTROLLER: &str = "controller/";

type Check = Arc<dyn Fn() -> BoxFuture<'static, Result<(), controller::Error>> + Send + Sync>;
/// A check's name, and what may be said in public of its failure.
type Verdict = (String, Result<(), String>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Probe {
    Health,
    Ready,
}

impl Probe {
    fn name(self) -> &'static str {
        match self {
            Self::Health => "healthz",
            Self::Ready => "readyz",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Probes {
    supervisor: Arc<Supervisor>,
    leadership: Option<Leadership>,
    shard: Option<Shard>,
    /// Indexed by [`Probe`].
    checks: Arc<[Mutex<BTreeMap<String, Check>>; 2]>,
    /// Whether a Service must reach this replica, whatever its watches and its election are doing.
    is_serving: Arc<AtomicBool>,
}

impl Probes {
    pub(crate) fn new(supervisor: Arc<Supervisor>, leadership: Option<Leadership>) -> Self {
        Self {
            supervisor,
            leadership,
            shard: None,
            checks: Arc::default(),
            is_serving: Arc::default(),
        }
    }

    pub(crate) fn of_member(self, shard: Option<Shard>) -> Self {
        Self { shard, ..self }
    }

    pub(crate) fn note_serving(&self) {
        self.is_serving.store(true, Relaxed);
    }

    pub(crate) fn remove(&self, probe: Probe, name: &str) {
        self.checks[probe as usize].lock().remove(name);
    }

    pub(crate) fn add<F, Fut>(&self, probe: Probe, name: &str, check: F) -> Result<(), Error>
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), controller::Error>> + Send + 'static,
    {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(allowed) {
            let requirement = "be one or more letters, digits, dots, dashes or underscores";
            return Err(Error::InvalidName { name: name.into(), requirement });
        }
        let mut checks = self.checks[probe as usize].lock();
        if [PING, SHUTDOWN, ELECTION].contains(&name) || checks.contains_key(name) {
            return Err(Error::DuplicateCheck { name: name.into() });
        }
        checks.insert(name.into(), Arc::new(move || check().boxed()));
        Ok(())
    }

    /// Lets go of the user's closures, which may hold the manager.
    pub(crate) fn clear(&self) {
        for checks in &*self.checks {
            let checks = std::mem::take(&mut *checks.lock());
            drop(checks);
        }
    }

    async fn verdicts(&self, probe: Probe, wanted: impl Fn(&str) -> bool) -> Vec<Verdict> {
        let mut verdicts = vec![(PING.to_owned(), Ok(()))];
        if probe == Probe::Ready {
            let stopping = self.supervisor.stopping.is_cancelled();
            let verdict = if stopping { Err("the manager is stopping".into()) } else { Ok(()) };
            verdicts.push((SHUTDOWN.into(), verdict));
            let leases = |it| election(it).and(self.shard.as_ref().map_or(Ok(()), membership));
            verdicts.extend(self.leadership.iter().map(|it| (ELECTION.into(), leases(it))));
            let controllers = self.supervisor.readiness().into_iter();
            verdicts.extend(controllers.map(|(name, it)| (format!("{CONTROLLER}{name}"), it)));
        }
        verdicts.retain(|(name, _)| wanted(name));

        let checks = self.checks[probe as usize].lock().clone();
        let checks = checks.into_iter().filter(|(name, _)| wanted(name));
        verdicts.extend(join_all(checks.map(|(name, check)| run(name, check))).await);
        verdicts
    }
}

/// A standby that cannot reach the Lease must not pass for one that could take over.
fn election(leadership: &Leadership) -> Result<(), String> {
    let follows = leadership.holder().is_some() && leadership.last_error().is_none();
    if leadership.is_leading() || follows { Ok(()) } else { Err("no leader is known".into()) }
}

/// Having no slots is no fault, unless that is for want of reaching the group's Leases.
fn membership(shard: &Shard) -> Result<(), String> {
    let is_cut_off = shard.last_error().is_some() && shard.held().is_empty();
    if is_cut_off { Err("the shard group cannot be reached".into()) } else { Ok(()) }
}

async fn run(name: String, check: Check) -> Verdict {
    let outcome = timeout(CHECK_TIMEOUT, catching_panics(async { check().await })).await;
    let outcome = outcome.unwrap_or_else(|_| Err(format!("took over {CHECK_TIMEOUT:?}").into()));
    let verdict = outcome.map_err(|error| {
        tracing::warn!(check = name, %error, "check failed");
        "reason withheld".to_owned()
    });
    (name, verdict)
}

impl Probes {
    pub(crate) fn routes(&self) -> Routes {
        let routes = Routes::new();
        for probe in [Probe::Health, Probe::Ready] {
            let probes = self.clone();
            let page = move |request: kubeloop_serve::Request| {
                let probes = probes.clone();
                async move { probes.page(probe, request.uri()).await }
            };
            // The first is taken so that no route of the user's, as the longer match, replaces the probe.
            for path in [format!("/{}", probe.name()), format!("/{}/*", probe.name())] {
                routes.get(&path, page.clone()).expect("the route is new");
            }
        }
        routes.seal();
        routes
    }

    pub(crate) async fn page(&self, probe: Probe, uri: &Uri) -> Response {
        let (page, only) =
            (probe.name(), uri.path().trim_matches('/').split_once('/').map(|it| it.1));
        let only = only.map(|name| percent_decode_str(name).decode_utf8_lossy());
        let query: Vec<_> = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).collect();
        let wanted = |name: &str| match &only {
            Some(only) => only == name,
            None => !query.iter().any(|(key, value)| key == "exclude" && value == name),
        };

        let verdicts = self.verdicts(probe, wanted).await;
        if only.is_some() && verdicts.is_empty() {
            return text(StatusCode::NOT_FOUND, "not found\n");
        }
        let is_serving = only.is_none() && self.is_serving.load(Relaxed);
        let counts =
            |name: &str| !(is_serving && (name == ELECTION || name.starts_with(CONTROLLER)));
        let passed = verdicts.iter().all(|(name, verdict)| verdict.is_ok() || !counts(name));
        if passed && !query.iter().any(|(key, _)| key == "verbose") {
            return text(StatusCode::OK, "ok");
        }
        let mut body = String::new();
        for (name, verdict) in verdicts {
            _ = match verdict {
                Ok(()) => writeln!(body, "[+]{name} ok"),
                Err(reason) if counts(&name) => writeln!(body, "[-]{name} failed: {reason}"),
                Err(reason) => writeln!(body, "[!]{name} failed, and does not count: {reason}"),
            };
        }
        _ = writeln!(body, "{page} check {}", if passed { "passed" } else { "failed" });
        text(if passed { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR }, body)
    }
}
