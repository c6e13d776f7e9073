//! The task behind a derived collection that is not in a graph, and what the two have in common.
//!
//! It works in rounds: take all that is waiting from every source, recompute what that affects, and
//! publish the differences as one batch. What arrives meanwhile waits for the next round.

use std::{
    future::poll_fn,
    mem,
    ops::ControlFlow,
    panic::AssertUnwindSafe,
    sync::Arc,
    task::{Context, Poll},
};

use futures::FutureExt;
use kubeloop_store::{Changes, Ended, Pace, Writer};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Key, Value, outlet::Writers, registry::Inspect};

/// One kind of derived collection.
pub(crate) trait Node: Inspect {
    type Writers: Writers;

    /// Starts a round by taking what is waiting from each source.
    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals);

    /// Carries on with the round. It breaks off when the budget is spent, and is then called again.
    fn work(&mut self, budget: &mut Budget, writers: &Self::Writers) -> ControlFlow<(), Progress>;
}

/// How far a collection has got in a round. Only a graph needs to know.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// Something that it reads has not reached this round. It has dealt with all that it took, so
    /// it can take again.
    Behind,
    /// Something that it reads has not synced.
    Waiting,
    Done,
}

/// What the sources had at the start of a round.
#[derive(Default)]
pub(crate) struct Arrivals {
    pub(crate) changes: bool,
    pub(crate) ended: Option<Ended>,
}

/// How much work is left before the task lets others run. It counts steps as well as time, so it
/// also holds on a paused clock.
pub(crate) struct Budget(usize, Pace);

impl Budget {
    /// A table update or a comparison.
    pub(crate) const LIGHT: usize = 1;
    /// A step that may decode an object or call the user's function.
    pub(crate) const HEAVY: usize = 16;
    /// One step of the store's own, which takes on many entries.
    pub(crate) const BULK: usize = 128 * Self::HEAVY;

    pub(crate) fn full() -> Self {
        Self(256 * Self::HEAVY, Pace::default())
    }

    pub(crate) fn spend(&mut self, cost: usize) -> ControlFlow<()> {
        self.0 = self.0.saturating_sub(cost);
        let is_spent = self.0 == 0 || (cost >= Self::HEAVY && self.1.is_due());
        if is_spent { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Applies `changes` as one, once the store's index functions have been run on them in steps.
pub(crate) fn publish<K: Key, V: Value>(
    changes: &mut Changes<K, V>,
    writer: &Writer<K, V>,
    budget: &mut Budget,
) -> ControlFlow<()> {
    while !writer.prepare_some(changes) {
        budget.spend(Budget::BULK)?;
    }
    writer.apply(mem::take(changes));
    ControlFlow::Continue(())
}

/// Runs until nobody uses the outputs, `stop` fires or a source ends. Only a dump contends for the
/// lock.
pub(crate) async fn run<N: Node>(
    name: Arc<str>,
    node: Arc<Mutex<N>>,
    writers: N::Writers,
    stop: CancellationToken,
) {
    let reason = tokio::select! {
        biased;
        () = writers.unused() => Ended::Stopped,
        () = stop.cancelled() => Ended::Stopped,
        outcome = AssertUnwindSafe(rounds(&node, &writers)).catch_unwind() => match outcome {
            Ok(reason) => {
                tracing::info!(collection = &*name, %reason, "a source ended, so the collection ends");
                reason
            }
            Err(_) => {
                tracing::error!(collection = &*name, "a key or value panicked; the collection ends");
                Ended::Panicked
            }
        },
    };
    // Whoever awaits the end may count on the subscriptions being gone.
    drop(node);
    writers.end(reason);
}

async fn rounds<N: Node>(node: &Mutex<N>, writers: &N::Writers) -> Ended {
    let mut budget = Budget::full();
    loop {
        let ended = poll_fn(|cx| {
            let mut arrivals = Arrivals::default();
            node.lock().take(cx, &mut arrivals);
            if arrivals.changes || arrivals.ended.is_some() {
                return Poll::Ready(arrivals.ended);
            }
            budget = Budget::full();
            Poll::Pending
        })
        .await;
        while node.lock().work(&mut budget, writers).is_break() {
            tokio::task::yield_now().await;
            budget = Budget::full();
        }
        if let Some(reason) = ended {
            return reason;
        }
    }
}

/// Shrinks a table that has lost most of its contents.
macro_rules! release_spare {
    ($table:expr) => {
        if $table.capacity() > 256 && $table.len() < $table.capacity() / 8 {
            $table.shrink_to($table.len() * 2);
        }
    };
}

pub(crate) use release_spare;
