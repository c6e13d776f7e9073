//! The servers that probes run against.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kubeloop_envtest::ControlPlane;

use crate::{
    data,
    replay::{Recording, Replay},
};

/// How many times larger the larger run of a scaling test is.
pub(crate) const SCALE: u8 = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the server's data is kept between runs
    #[arg(long, value_name = "FOLDER")]
    data: PathBuf,
    /// How many Pods the server holds
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u64).range(100..=100_000))]
    pub(crate) pods: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Server {
    Real,
    Replay,
    ScaledReplay,
}

pub(crate) struct Servers {
    pub(crate) plane: ControlPlane,
    replay: Replay,
    scaled: Replay,
}

impl Servers {
    pub(crate) async fn start(args: &Args) -> Result<Self> {
        let plane = data::start(&args.data, args.pods).await?;
        let recording = Recording::take(plane.client()).await?;
        let replay = Replay::start(recording.clone(), 1).await?;
        Ok(Self { plane, replay, scaled: Replay::start(recording, SCALE).await? })
    }

    pub(crate) fn kubeconfig(&self, server: Server) -> &Path {
        match server {
            Server::Real => self.plane.kubeconfig(),
            Server::Replay => self.replay.kubeconfig(),
            Server::ScaledReplay => self.scaled.kubeconfig(),
        }
    }
}

pub(crate) async fn serve(args: &Args) -> Result<()> {
    let servers = Servers::start(args).await?;
    for server in [Server::Real, Server::Replay, Server::ScaledReplay] {
        println!("{server:?} {}", servers.kubeconfig(server).display());
    }
    Ok(tokio::signal::ctrl_c().await?)
}
