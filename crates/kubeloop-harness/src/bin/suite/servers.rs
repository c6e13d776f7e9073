//! The servers that probes run against. Each starts when it is first needed.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use kubeloop_envtest::ControlPlane;
use kubeloop_harness::webapps;
use tokio::sync::OnceCell;

use crate::{
    data,
    replay::{Recording, Replay},
};

/// How many times larger the larger run of a scaling test is.
pub(crate) const SCALE: u8 = 10;
/// How many times larger the largest replay is.
pub(crate) const HUGE_SCALE: u8 = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the server's data is kept between runs
    #[arg(long, value_name = "FOLDER")]
    data: PathBuf,
    /// How many Pods the server holds
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(100..=100_000))]
    pub(crate) pods: u64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Server {
    /// An API server that holds the data sets
    Real,
    /// A recording of its lists
    Replay,
    /// Ten copies of each recorded object
    ScaledReplay,
    /// Fifty copies
    HugeReplay,
    /// An API server that starts with no WebApps, and whose data is not kept
    Operators,
}

pub(crate) struct Servers {
    folder: PathBuf,
    pods: u64,
    real: OnceCell<ControlPlane>,
    replays: OnceCell<[Replay; 3]>,
    operators: OnceCell<ControlPlane>,
}

impl Servers {
    pub(crate) fn new(args: &Args) -> Self {
        let (folder, pods) = (args.data.join(format!("{}-pods", args.pods)), args.pods);
        let (real, replays, operators) = Default::default();
        Self { folder, pods, real, replays, operators }
    }

    pub(crate) async fn kubeconfig(&self, server: Server) -> Result<&Path> {
        Ok(match server {
            Server::Real => self.real().await?.kubeconfig(),
            Server::Replay => self.replays().await?[0].kubeconfig(),
            Server::ScaledReplay => self.replays().await?[1].kubeconfig(),
            Server::HugeReplay => self.replays().await?[2].kubeconfig(),
            Server::Operators => self.operators().await?.kubeconfig(),
        })
    }

    pub(crate) async fn operators(&self) -> Result<&ControlPlane> {
        let start = async || {
            let builder = ControlPlane::builder().start_timeout(Duration::from_secs(600));
            let plane = builder.start().await?;
            plane.install_crds([webapps::definition()?]).await?;
            Ok(plane)
        };
        self.operators.get_or_try_init(start).await
    }

    /// That of Kubernetes, if an API server has started.
    pub(crate) async fn version(&self) -> Result<Option<String>> {
        let Some(plane) = self.real.get().or(self.operators.get()) else { return Ok(None) };
        Ok(Some(plane.client().apiserver_version().await?.git_version))
    }

    async fn real(&self) -> Result<&ControlPlane> {
        self.real.get_or_try_init(|| data::start(&self.folder, self.pods)).await
    }

    async fn replays(&self) -> Result<&[Replay; 3]> {
        let start = async || {
            let folder = self.folder.join("recording");
            if !folder.exists() {
                Recording::take(&self.real().await?.client(), &folder).await?;
            }
            let recording = Recording::load(&folder)?;
            let replay = |copies| Replay::start(recording.clone(), copies);
            Ok([replay(1).await?, replay(SCALE).await?, replay(HUGE_SCALE).await?])
        };
        self.replays.get_or_try_init(start).await
    }
}

pub(crate) async fn serve(args: &Args, wanted: &[Server]) -> Result<()> {
    let servers = Servers::new(args);
    for &server in wanted {
        println!("{server:?} {}", servers.kubeconfig(server).await?.display());
    }
    Ok(tokio::signal::ctrl_c().await?)
}
