//! The time from a trigger to the start of its reconcile, in a controller with nothing else to do.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::Instant,
};

use super::{Figures, figures, median};

const TRIGGERS: u64 = 200;

/// Triggers one reconcile.
pub type Trigger = Box<dyn Fn() + Send>;

/// Measures the controller that `start` starts, which sends the time at which each reconcile begins.
pub async fn measure<F: Future<Output = Result<Trigger>>>(
    start: impl FnOnce(UnboundedSender<Instant>) -> F,
) -> Result<Figures> {
    let (started, mut starts) = mpsc::unbounded_channel();
    let trigger = start(started).await?;
    // A thread stands in for the network, whose events do not line up with tokio's timer ticks.
    let (tick, mut ticks) = mpsc::channel(1);
    thread::spawn(move || {
        (0..TRIGGERS).try_for_each(|n| {
            thread::sleep(Duration::from_micros(3000 + n * 37 % 1000));
            tick.blocking_send(())
        })
    });
    let mut delays = Vec::new();
    while ticks.recv().await.is_some() {
        let triggered = Instant::now();
        trigger();
        let start: Instant = starts.recv().await.context("the controller has stopped")?;
        delays.push((start - triggered).as_secs_f64());
    }
    Ok(figures([("median", median(delays))]))
}
