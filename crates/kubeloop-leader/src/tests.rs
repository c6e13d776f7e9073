//! Timing, on the paused clock against a scripted server.

mod acquire;
mod lead;
mod server;
mod settings;
mod stop;

use std::{future::pending, time::Duration};

use serde_json::{Value, json};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use self::server::{Fault, Server};
use crate::*;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn held_by(holder: &str, seconds: i32, renewed: &str) -> Value {
    json!({ "holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": renewed })
}

/// A running elector.
struct Replica {
    leadership: Leadership,
    stop: CancellationToken,
    run: JoinHandle<Result<Option<()>, Lost>>,
}

impl Replica {
    /// Its work returns when asked to.
    fn start(builder: Builder) -> Self {
        Self::with(builder, CancellationToken::cancelled_owned)
    }

    fn with<Fut: Future<Output = ()> + Send + 'static>(
        builder: Builder,
        work: impl FnOnce(CancellationToken) -> Fut + Send + 'static,
    ) -> Self {
        let (elector, stop) = (builder.build().unwrap(), CancellationToken::new());
        let leadership = elector.leadership();
        Self { leadership, stop: stop.clone(), run: tokio::spawn(elector.run(stop, work)) }
    }

    async fn elected(self) -> Self {
        assert!(tokio::time::timeout(secs(600), self.leadership.elected()).await.unwrap());
        self
    }

    async fn outcome(self) -> Result<Option<()>, Lost> {
        tokio::time::timeout(secs(600), self.run).await.unwrap().unwrap()
    }

    async fn stop(self) -> Result<Option<()>, Lost> {
        self.stop.cancel();
        self.outcome().await
    }
}
