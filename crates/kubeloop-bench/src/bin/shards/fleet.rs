//! The replicas' processes.

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kubeloop_envtest::ControlPlane;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    pauses::Pauses,
    replica::{Line, Report},
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(1800);
/// Reports cost the replicas CPU.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Fleet {
    kubeconfig: PathBuf,
    namespace: &'static str,
    /// The oldest first.
    replicas: Vec<Replica>,
    pub(crate) pauses: Pauses,
}

struct Replica {
    process: Child,
    reports: mpsc::UnboundedReceiver<Report>,
}

impl Drop for Replica {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Fleet {
    pub(crate) async fn start(
        plane: &ControlPlane,
        namespace: &'static str,
        size: usize,
    ) -> Result<Self> {
        let (kubeconfig, pauses) = (plane.kubeconfig().into(), Pauses::default());
        let mut fleet = Self { kubeconfig, namespace, replicas: Vec::new(), pauses };
        (0..size).try_for_each(|_| fleet.add())?;
        fleet.until_balanced().await?;
        Ok(fleet)
    }

    pub(crate) fn add(&mut self) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--replica", self.namespace]).env("KUBECONFIG", &self.kubeconfig);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().context("it is piped")?);
        let ((sender, reports), pauses) = (mpsc::unbounded_channel(), self.pauses.clone());
        std::thread::spawn(move || {
            for line in output.lines().map_while(|it| serde_json::from_str(&it.ok()?).ok()) {
                match line {
                    Line::Report(report) => _ = sender.send(report),
                    Line::Ran(probe) => pauses.ran(probe),
                }
            }
        });
        self.replicas.push(Replica { process, reports });
        Ok(())
    }

    /// Ends the oldest replica.
    pub(crate) async fn remove(&mut self, is_killed: bool) -> Result<()> {
        let mut replica = self.replicas.remove(0);
        if !is_killed {
            drop(replica.process.stdin.take());
            let status = tokio::task::spawn_blocking(move || replica.process.wait()).await??;
            ensure!(status.success(), "a replica that was to leave ended with {status}");
        }
        Ok(())
    }

    pub(crate) async fn reports(&mut self) -> Result<Vec<Report>> {
        let mut all = Vec::new();
        for Replica { process, reports } in &mut self.replicas {
            writeln!(process.stdin.as_mut().context("it is piped")?)
                .context("a replica has ended")?;
            all.push(reports.recv().await.context("a replica has ended")?);
        }
        Ok(all)
    }

    pub(crate) async fn until_reconciled(&mut self, generations: usize) -> Result<Vec<Report>> {
        self.until(|all| all.iter().map(|it| it.generations).sum::<usize>() >= generations).await
    }

    /// From the last call until the slots are balanced, and every probe has run since.
    pub(crate) async fn longest_pause(&mut self) -> Result<Duration> {
        self.until_balanced().await?;
        self.pauses.all_have_run().await
    }

    async fn until_balanced(&mut self) -> Result<()> {
        let is_balanced = |all: &[Report]| {
            let shares = || all.iter().map(|it| it.slots().len());
            shares().sum::<usize>() == 256 && shares().all(|it| it >= 256 / all.len())
        };
        self.until(is_balanced).await.map(drop)
    }

    async fn until(&mut self, holds: impl Fn(&[Report]) -> bool) -> Result<Vec<Report>> {
        let poll = async {
            loop {
                match self.reports().await? {
                    reports if holds(&reports) => return Ok(reports),
                    _ => sleep(POLL_INTERVAL).await,
                }
            }
        };
        timeout(PATIENCE, poll).await.context("the replicas made no progress")?
    }
}
