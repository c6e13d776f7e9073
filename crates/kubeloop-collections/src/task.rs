//! The task behind a derived collection that is not in a graph, and what the two have in common.
//!
//! It works in rounds: take all that is waiting from every source, recompute what that affects, and
//! publish the differences as one batch. What arrives meanwhile waits for the next round.

use std::{
    future::poll_fn,
    mem,
    ops::ControlFlow,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use futures::FutureExt;
use kubeloop_store::{Changes, Ended, Pace, Writer};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::{Key, Value, outlet::Writers, registry::Inspect};

/// So many rounds in a row that put off publication are no longer a passing delay.
pub(crate) const MANY_ROUNDS: usize = 8;

/// One kind of derived collection.
pub(crate) trait Node: Inspect {
    type Writers: Writers;

    /// Starts a round by taking what is waiting from each source.
    fn take(&mut self, cx: &mut Context<'_>, arrivals: &mut Arrivals);

    /// Carries on with the round. It breaks off when the budget is spent, and is then called again.
    fn work(&mut self, budget: &mut Budget, writers: &Self::Writers) -> ControlFlow<(), Progress>;
}

/// Owns a node, which dumps can look into. Only a dump contends for the lock.
///
/// Dropping it drops the node there and then, even if a dump has hold of it. A node that lived on
/// would keep its subscriptions, with nobody to take from them.
pub(crate) struct Running<N>(Arc<Mutex<Option<N>>>);

impl<N> Running<N> {
    pub(crate) fn new(node: N) -> Self {
        Self(Arc::new(Mutex::new(Some(node))))
    }

    pub(crate) fn lock(&self) -> MappedMutexGuard<'_, N> {
        MutexGuard::map(self.0.lock(), |node| node.as_mut().expect("not dropped yet"))
    }

    pub(crate) fn downgrade(&self) -> Weak<Mutex<Option<N>>> {
        Arc::downgrade(&self.0)
    }
}

impl<N> Drop for Running<N> {
    fn drop(&mut self) {
        let node = self.0.lock().take();
        drop(node);
    }
}

/// Whether a task is in a round, or has yet to have its first. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct AtWork(Arc<AtomicBool>);

impl AtWork {
    pub(crate) fn set(&self, is_at_work: bool) {
        self.0.store(is_at_work, Ordering::Release);
    }

    pub(crate) fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

impl Default for AtWork {
    fn default() -> Self {
        Self(Arc::new(true.into()))
    }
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

/// Runs until nobody uses the outputs, `stop` fires or a source ends.
pub(crate) async fn run<N: Node>(
    name: Arc<str>,
    node: Running<N>,
    writers: N::Writers,
    stop: CancellationToken,
    at_work: AtWork,
) {
    let reason = tokio::select! {
        biased;
        () = writers.unused() => Ended::Stopped,
        () = stop.cancelled() => Ended::Stopped,
        outcome = AssertUnwindSafe(rounds(&node, &writers, &at_work)).catch_unwind() => match outcome {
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

async fn rounds<N: Node>(node: &Running<N>, writers: &N::Writers, at_work: &AtWork) -> Ended {
    let mut budget = Budget::full();
    loop {
        let ended = poll_fn(|cx| {
            let mut arrivals = Arrivals::default();
            at_work.set(true);
            node.lock().take(cx, &mut arrivals);
            if arrivals.changes || arrivals.ended.is_some() {
                return Poll::Ready(arrivals.ended);
            }
            budget = Budget::full();
            at_work.set(false);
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
