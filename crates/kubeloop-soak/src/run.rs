//! Alternates between rounds of faults and waiting for everything to converge.

use std::{collections::BTreeMap, fs::File, io::Write, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kubeloop_envtest::{ControlPlane, Permission};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    check::Checker,
    clock, faults,
    fleet::Fleet,
    kinds::{self, GROUP, NAMESPACE},
    server::Server,
    timing::SETTLE_BOUND,
    workload,
};

const REPLICAS: usize = 3;
const ROUND: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);

pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) server: Server,
    pub(crate) plane: ControlPlane,
    pub(crate) checker: Arc<Mutex<Checker>>,
    faults: Mutex<BTreeMap<&'static str, u64>>,
    fault_log: File,
    started: Instant,
}

/// Prints the report, and says whether there was no violation.
pub(crate) async fn soak(seed: u64, duration: Duration) -> Result<bool> {
    let logs = tempfile::Builder::new().prefix("kubeloop-soak-").tempdir()?;
    let world = World::start(logs.path(), seed % 2 == 1).await.context("could not set up")?;
    let outcome = tokio::select! {
        outcome = world.rounds(Rng::with_seed(seed), duration) => outcome,
        outcome = world.tend() => outcome,
    };
    let elapsed = world.elapsed();
    let slowest = outcome.unwrap_or_else(|error| {
        world.checker.lock().violated(format!("{error:#}"));
        SETTLE_BOUND
    });
    for number in world.fleet.numbers() {
        world.fleet.end(number, false).await?;
    }

    let (faults, mut checker) = (world.faults.lock(), world.checker.lock());
    checker.finish();
    println!("\nSeed {seed}, {} s", elapsed.as_secs());
    println!("{:>9}  faults injected", faults.values().sum::<u64>());
    faults.iter().for_each(|(name, count)| println!("{count:>13}  {name}"));
    checker.print();
    println!("{:>9.1}  s for the slowest convergence", slowest.as_secs_f64());
    println!("{:>9}  violations", checker.violations());
    if checker.violations() > 0 {
        println!("The logs are in {}", logs.keep().display());
        println!("To repeat: cargo xtask soak --seconds {} --seed {seed}", duration.as_secs());
    }
    Ok(checker.violations() == 0)
}

impl World {
    async fn start(logs: &Path, watch_cache: bool) -> Result<Self> {
        // etcd is killed, and must not lose what it has acknowledged.
        let plane = ControlPlane::builder().etcd_arg("--unsafe-no-fsync=false");
        // The watch cache has a history of its own, which hides a compaction from watchers.
        let plane = plane.api_server_arg(format!("--watch-cache={watch_cache}")).start().await?;
        plane.install_crds(kinds::crds()).await?;
        let permissions = [(GROUP, "*"), ("", "configmaps"), ("coordination.k8s.io", "leases")]
            .map(|(group, resource)| Permission::new(group, resource, &["*"]).namespace(NAMESPACE));
        let user = plane.add_user("operator", permissions).await?;
        let server = Server::new(&plane)?;
        workload::create_doomed(&server).await?;

        let checker = Arc::<Mutex<Checker>>::default();
        let fleet = Fleet::new(user, logs.into(), checker.clone());
        (0..REPLICAS).try_for_each(|_| fleet.spawn())?;
        let (faults, fault_log) = (Mutex::default(), File::create(logs.join("faults.log"))?);
        Ok(Self { fleet, server, plane, checker, faults, fault_log, started: Instant::now() })
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn count_fault(&self, name: &'static str, began: Duration) {
        *self.faults.lock().entry(name).or_default() += 1;
        let now = k8s_openapi::jiff::Timestamp::now();
        // The log only helps to explain a violation.
        _ = writeln!(&self.fault_log, "{now} {name}, for {:.1?}", self.elapsed() - began);
    }

    /// Returns the longest time that convergence took.
    async fn rounds(&self, mut rng: Rng, duration: Duration) -> Result<Duration> {
        self.settle().await?;
        // From here, so that a slow start cannot use up the time for faults.
        let end = Instant::now() + duration;
        let mut slowest = Duration::ZERO;
        loop {
            let until = end.min(Instant::now() + ROUND);
            let (mut work, mut schedule) = (rng.fork(), rng.fork());
            let (faults, ()) = tokio::join!(
                faults::run(self, &mut schedule, until),
                workload::run(self, &mut work, until),
            );
            faults.context("could not inject a fault")?;
            let took = self.settle().await?;
            slowest = slowest.max(took);

            let faults: u64 = self.faults.lock().values().sum();
            let elapsed = self.elapsed();
            println!("{:>5} s: {faults} faults so far; converged in {took:.1?}", elapsed.as_secs());
            let checker = self.checker.lock();
            if Instant::now() >= end || checker.violations() > 0 {
                let was_tested = faults > 0 && checker.changes > 0;
                ensure!(was_tested || duration < ROUND, "no fault or no change took effect");
                return Ok(slowest);
            }
        }
    }

    async fn settle(&self) -> Result<Duration> {
        let start = Instant::now();
        while let Err(obstacle) = self.check_settled().await {
            if start.elapsed() > SETTLE_BOUND {
                return Err(obstacle.context(format!("no convergence within {SETTLE_BOUND:?}")));
            }
            sleep(POLL).await;
        }
        let (took, since, numbers) = (start.elapsed(), clock::now(), self.fleet.numbers());
        let check_alive = || self.checker.lock().check_alive(&numbers, since);
        while let Err(obstacle) = check_alive() {
            if start.elapsed() > took + SETTLE_BOUND {
                return Err(obstacle);
            }
            sleep(POLL).await;
        }
        self.checker.lock().at_rest(&numbers);
        Ok(took)
    }

    async fn check_settled(&self) -> Result<()> {
        let snapshot = self.server.snapshot().await?;
        workload::repair(&self.server, &snapshot).await?;
        snapshot.check_converged()?;
        let (expected, numbers) = (snapshot.expected(), self.fleet.numbers());
        let checker = self.checker.lock();
        numbers.into_iter().try_for_each(|number| checker.compare(number, &expected))
    }

    async fn tend(&self) -> Result<Duration> {
        loop {
            self.fleet.tend()?;
            sleep(Duration::from_secs(1)).await;
        }
    }
}
