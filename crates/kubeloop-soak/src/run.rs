//! Alternates between rounds of faults and waiting for everything to converge.

use std::{
    cell::RefCell, collections::BTreeMap, fmt, fs::File, io::Write, path::Path, sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use kubeloop_envtest::{ControlPlane, Permission};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    admission::Admission,
    check::{Checker, Rest},
    clock, faults,
    fleet::{Fleet, Patience},
    journal::StoreName,
    kinds::{self, GROUP},
    options::Options,
    server::{self, Server},
    tenants::Tenants,
    timing::{RACE_BOUND, SETTLE_BOUND, longest_settling},
    workload::{self, quiet::Spent, races, tidy},
};

const REPLICAS: usize = 3;
const ROUND: Duration = Duration::from_secs(30);
/// On a busy machine, a race cannot be staged in every round.
const ROUNDS_FOR_EVERY_RACE: u32 = 3;
const POLL: Duration = Duration::from_millis(250);

pub(crate) struct World {
    pub(crate) options: Options,
    pub(crate) fleet: Fleet,
    pub(crate) tenants: Tenants,
    pub(crate) spent: RefCell<Spent>,
    admission: Admission,
    pub(crate) server: Server,
    pub(crate) plane: ControlPlane,
    pub(crate) checker: Arc<Mutex<Checker>>,
    faults: Mutex<BTreeMap<&'static str, u64>>,
    fault_log: File,
    started: Instant,
}

/// Prints the report, and says whether there was no violation.
pub(crate) async fn soak(options: Options) -> Result<bool> {
    let (seed, duration) = (options.seed, Duration::from_secs(options.seconds));
    let logs = tempfile::Builder::new().prefix("kubeloop-soak-").tempdir()?;
    let world = World::start(logs.path(), options).await.context("could not set up")?;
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
    if checker.violations() > 0 || options.keep_logs {
        println!("The logs are in {}", logs.keep().display());
    }
    if checker.violations() > 0 {
        println!("To repeat: cargo xtask soak {options}");
    }
    Ok(checker.violations() == 0)
}

impl World {
    async fn start(logs: &Path, options: Options) -> Result<Self> {
        // etcd is killed, and must not lose what it has acknowledged.
        let plane = ControlPlane::builder().etcd_arg("--unsafe-no-fsync=false");
        // The watch cache has a history of its own, which hides a compaction from watchers.
        let watch_cache = options.has_watch_cache();
        let plane = plane.api_server_arg(format!("--watch-cache={watch_cache}")).start().await?;
        plane.install_crds(kinds::crds()).await?;
        let permissions = [
            (GROUP, "*"),
            ("", "configmaps"),
            ("", "namespaces"),
            ("", "secrets"),
            ("admissionregistration.k8s.io", "*"),
            ("coordination.k8s.io", "leases"),
            ("events.k8s.io", "events"),
        ];
        let permissions = permissions.map(|(group, kind)| Permission::new(group, kind, &["*"]));
        let user = plane.add_user("operator", permissions).await?;
        let client = server::client(&plane)?;
        let server = Server::new(client.clone());
        workload::create_doomed(&server).await?;
        let tenants = Tenants::create(client.clone()).await?;
        let admission = Admission::install(client).await?;

        let checker = Arc::new(Mutex::new(Checker::new(options.objects, options.sharded)));
        let fleet = Fleet::new(user, options, logs.into(), checker.clone());
        let (faults, fault_log) = (Mutex::default(), File::create(logs.join("faults.log"))?);
        let (spent, started) = (RefCell::default(), Instant::now());
        let world = Self {
            options,
            fleet,
            tenants,
            spent,
            admission,
            server,
            plane,
            checker,
            faults,
            fault_log,
            started,
        };
        workload::populate(&world).await?;
        (0..REPLICAS).try_for_each(|_| world.fleet.spawn())?;
        Ok(world)
    }

    /// Notes that one replica, or else each, cannot reach the server until the guard is dropped.
    pub(crate) fn disturb(&self, replica: Option<usize>, is_etcd: bool) -> impl Drop {
        struct Guard<'a>(&'a Mutex<Checker>, usize);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.lock().calls.disturbance_ended(self.1, clock::now());
            }
        }
        Guard(&self.checker, self.checker.lock().calls.disturbance(replica, is_etcd, clock::now()))
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn count_fault(&self, name: &'static str, began: Duration) {
        *self.faults.lock().entry(name).or_default() += 1;
        self.log(format_args!("{name}, for {:.1?}", self.elapsed() - began));
    }

    pub(crate) fn log(&self, text: fmt::Arguments<'_>) {
        // The log only helps to explain a violation.
        _ = writeln!(&self.fault_log, "{} {text}", k8s_openapi::jiff::Timestamp::now());
    }

    /// Returns the longest time that convergence took.
    async fn rounds(&self, mut rng: Rng, duration: Duration) -> Result<Duration> {
        self.settle(SETTLE_BOUND).await?;
        // From here, so that a slow start cannot use up the time for faults.
        let end = Instant::now() + duration;
        let mut slowest = Duration::ZERO;
        // So that even a short run sees a new CA.
        self.admission.discard_ca().await?;
        let mut round = 0;
        loop {
            self.spent.take();
            round += 1;
            let until = end.min(Instant::now() + ROUND);
            let (mut work, mut schedule) = (rng.fork(), rng.fork());
            let (faults, (), ()) = tokio::join!(
                faults::run(self, &mut schedule, until, round % 3 == 2),
                self.admission.run(self, until),
                workload::run(self, &mut work, until),
            );
            faults.context("could not inject a fault")?;
            let (rest, took) = self.converge(SETTLE_BOUND).await?;
            races::run(self, &mut rng.fork(), &rest).await;
            let took = took.max(self.settle(RACE_BOUND).await?);
            slowest = slowest.max(took);

            let faults: u64 = self.faults.lock().values().sum();
            let elapsed = self.elapsed();
            println!("{:>5} s: {faults} faults so far; converged in {took:.1?}", elapsed.as_secs());
            let checker = self.checker.lock();
            if Instant::now() >= end || checker.violations() > 0 {
                let was_tested = faults > 0 && checker.changes > 0;
                ensure!(was_tested || duration < ROUND, "no fault or no change took effect");
                if round >= ROUNDS_FOR_EVERY_RACE {
                    for (race, staged) in &checker.reports.races {
                        ensure!(*staged > 0, "in {round} rounds, it could never stage {race}");
                    }
                }
                return Ok(slowest);
            }
        }
    }

    /// Fails after `bound` without progress. Also returns how long it took.
    async fn converge(&self, bound: Duration) -> Result<(Rest, Duration)> {
        let (start, longest) = (Instant::now(), longest_settling(self.options.objects));
        loop {
            let (attempt, waited, idle) = (Instant::now(), start.elapsed(), self.idle_time());
            match self.check_settled().await {
                Ok(rest) => return Ok((rest, start.elapsed())),
                Err(obstacle) if waited.min(idle) > bound || waited > longest => {
                    return Err(obstacle.context(format!(
                        "no convergence in {waited:.0?}, with no progress for {idle:.0?}"
                    )));
                }
                Err(obstacle) => {
                    self.log(format_args!("not converged: {obstacle:#}"));
                    // Listing thousands of objects must leave the replicas some of the machine.
                    sleep(POLL.max(2 * attempt.elapsed())).await;
                }
            }
        }
    }

    /// Converges, and judges the round.
    async fn settle(&self, bound: Duration) -> Result<Duration> {
        let (rest, took) = self.converge(bound).await?;
        let (since, numbers) = (clock::now(), self.fleet.numbers());
        let check_alive = || self.checker.lock().check_alive(&numbers, since);
        while let Err(obstacle) = check_alive() {
            if clock::now() > since + SETTLE_BOUND {
                return Err(obstacle);
            }
            sleep(POLL).await;
        }
        self.fleet.tend(Patience::AtRest)?;
        let mut checker = self.checker.lock();
        checker.at_rest(&numbers);
        checker.judge_reports(since, Some(&rest));
        Ok(took)
    }

    fn idle_time(&self) -> Duration {
        clock::now().saturating_sub(self.checker.lock().last_progress())
    }

    async fn check_settled(&self) -> Result<Rest> {
        let snapshot = self.server.snapshot().await?;
        workload::repair(&self.server, &snapshot).await?;
        snapshot.check_converged()?;
        let (mut expected, numbers) = (snapshot.expected(), self.fleet.numbers());

        ensure!(
            self.idle_time() > 2 * POLL,
            "Reports are still being reconciled, or managers restarted"
        );
        let tenants = self.tenants.snapshot().await?;
        tidy::all(self, &tenants).await?;
        tenants.check_converged(&self.checker)?;
        expected.insert(StoreName::Inputs, tenants.watched_inputs());
        numbers.iter().try_for_each(|&number| self.checker.lock().compare(number, &expected))?;
        self.admission.check_all(self).await?;
        Ok(tenants.rest())
    }

    async fn tend(&self) -> Result<Duration> {
        loop {
            self.fleet.tend(Patience::Usual)?;
            sleep(Duration::from_secs(1)).await;
        }
    }
}
