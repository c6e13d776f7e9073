//! What the examples share: logs on standard error, JSON lines on standard output, a clean exit.

use std::io::{self, Write};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

pub(crate) fn init_logging() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .init();
}

pub(crate) fn print(line: serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

pub(crate) async fn until_signal(
    run: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = term.recv() => Ok(()),
        _ = int.recv() => Ok(()),
        result = run => result,
    }
}
