//! An example program as a child process, and waiting for what it does.

use std::{net::SocketAddr, process::Command, time::Duration};

use anyhow::{Result, bail, ensure};
use kube::{Client, Config};
use kubeloop_envtest::{Port, Process};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;

const TIMEOUT: Duration = Duration::from_secs(90);

/// Dropping it kills the process.
pub(crate) struct Example {
    process: Process,
    page: DebugPage,
}

impl Example {
    pub(crate) fn start(name: &str, cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let (mut command, port) = (command(name)?, Port::reserve()?);
        command.env("KUBECONFIG", cluster.plane.kubeconfig());
        // The retries of the planned failures would scroll everything else away.
        let level = "error,kubeloop_controller=off";
        command.env("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or_else(|| level.into()));
        command.args(flags).arg(format!("--debug-addr={}", port.addr()));
        let client = Client::try_from(Config::new(format!("http://{}", port.addr()).parse()?))?;
        Ok(Self { process: Process::spawn(&mut command)?, page: DebugPage { port, client } })
    }

    pub(crate) fn page(&self) -> &DebugPage {
        &self.page
    }

    /// Repeats `check` until it passes, and prints what it says. Fails if the process ends first.
    pub(crate) async fn expect(
        &mut self,
        check: impl AsyncFn(&DebugPage) -> Result<String>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            match check(&self.page).await {
                Ok(seen) => {
                    println!("   ok after {:.2} s: {seen}", start.elapsed().as_secs_f64());
                    return Ok(());
                }
                Err(error) if start.elapsed() > TIMEOUT => return Err(error),
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
            if let Some(status) = self.process.try_wait()? {
                bail!("the operator exited with {status}");
            }
        }
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        let status = self.process.stop(Duration::from_secs(10)).await?;
        ensure!(status.success(), "the operator answered SIGTERM with {status}");
        Ok(())
    }
}

pub(crate) struct DebugPage {
    port: Port,
    client: Client,
}

impl DebugPage {
    pub(crate) fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub(crate) async fn state(&self, query: &str) -> Result<Value> {
        let request = http::Request::get(format!("/state.json?{query}")).body(Vec::new())?;
        Ok(self.client.request(request).await?)
    }
}

/// What the program prints.
pub(crate) fn output(name: &str, args: &[&str]) -> Result<Vec<u8>> {
    let output = command(name)?.args(args).output()?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

fn command(name: &str) -> Result<Command> {
    let path = std::env::current_exe()?.with_file_name("examples").join(name);
    ensure!(path.is_file(), "{} is missing; run `cargo xtask demo`", path.display());
    let mut command = Command::new(path);
    // So that no proxy or cluster from the environment is used.
    command.env_clear();
    Ok(command)
}
