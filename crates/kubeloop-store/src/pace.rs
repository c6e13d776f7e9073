//! Keeps long work from holding a runtime thread, on which a Lease may be waiting to be renewed.
//!
//! tokio's own budget counts steps, whatever each costs, so these also look at the clock. They give
//! way with `yield_now`, which returns only after the runtime has seen to its timers and I/O.

use std::{
    cmp::Ordering,
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    task::{coop::consume_budget, yield_now},
    time::Instant,
};

/// How long work goes on before it gives way.
const SLICE: Duration = Duration::from_millis(1);
/// How many light steps count as one step.
const LIGHT_STEPS: usize = 64;
/// How many steps a long step counts as. tokio allows 128 in one poll.
pub(crate) const LONG_STEP: usize = 64;
/// How many items can be sorted, copied or filed in about one slice.
pub(crate) const FEW: usize = 1024;
/// From this many items on, a write is made on a copy first, and a collection is dropped on another thread.
pub(crate) const MANY: usize = 4 * FEW;

/// Paces one loop.
#[derive(Debug, Default)]
pub struct Pace {
    since: Option<Instant>,
    light_steps: usize,
    is_blocking: bool,
}

impl Pace {
    /// One that never gives way, so that a synchronous caller can share asynchronous code.
    pub fn blocking() -> Self {
        Self { is_blocking: true, ..Self::default() }
    }

    /// Whether it is [`blocking`](Self::blocking).
    pub fn is_blocking(&self) -> bool {
        self.is_blocking
    }

    /// Goes before a step that may decode an object or call the user's function.
    pub async fn step(&mut self) {
        if self.is_blocking {
            return;
        }
        consume_budget().await;
        self.give_way_if_due().await;
    }

    /// Like [`step`](Self::step), in a loop that already draws on tokio's budget.
    pub(crate) async fn give_way_if_due(&mut self) {
        if self.is_due() {
            yield_now().await;
            self.since = Some(Instant::now());
        }
    }

    /// Goes before a step that is worth many, which on a paused clock only the budget can tell.
    pub(crate) async fn long_step(&mut self) {
        for _ in 1..LONG_STEP {
            consume_budget().await;
        }
        self.step().await;
    }

    /// Goes before a step that is only a table update or a comparison.
    pub async fn light_step(&mut self) {
        self.light_steps += 1;
        if self.light_steps.is_multiple_of(LIGHT_STEPS) {
            self.step().await;
        }
    }

    /// Whether a slice has passed since this was first asked, or since it last gave way.
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        now - *self.since.get_or_insert(now) >= SLICE
    }

    /// Awaits more work. Having to wait counts as giving way.
    pub async fn wait<F: Future>(&mut self, work: F) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let poll = work.as_mut().poll(cx);
            self.since.take_if(|_| poll.is_pending());
            poll
        })
        .await
    }

    /// A stable sort, in steps.
    pub async fn sort_by<T>(
        &mut self,
        mut items: Vec<T>,
        compare: impl Fn(&T, &T) -> Ordering,
    ) -> Vec<T> {
        let mut run = if self.is_blocking { items.len().max(1) } else { FEW };
        for (at, items) in items.chunks_mut(run).enumerate() {
            if at > 0 {
                self.long_step().await;
            }
            items.sort_by(&compare);
        }
        let (mut merged, mut left) = (Vec::new(), VecDeque::new());
        while run < items.len() {
            merged.reserve_exact(items.len());
            let mut rest = items.drain(..);
            while rest.len() > 0 {
                left.extend(rest.by_ref().take(run));
                for right in rest.by_ref().take(run) {
                    while left.front().is_some_and(|left| compare(left, &right).is_le()) {
                        merged.extend(left.pop_front());
                        self.light_step().await;
                    }
                    merged.push(right);
                    self.light_step().await;
                }
                merged.extend(left.drain(..));
            }
            drop(rest);
            std::mem::swap(&mut items, &mut merged);
            run *= 2;
        }
        items
    }
}

/// Paces several tasks as one: however many there are, they share each slice. It is not fair, so
/// any of them must be able to do the work of the others.
#[derive(Debug)]
pub struct SharedPace {
    epoch: Instant,
    /// When the slice began, in nanoseconds from `epoch`.
    since: AtomicU64,
}

impl SharedPace {
    /// Whether the slice is used up.
    pub fn is_due(&self) -> bool {
        self.has_passed(self.since.load(Relaxed))
    }

    /// Gives way until there is time left in a slice.
    pub async fn step(&self) {
        let mut since = self.since.load(Relaxed);
        while self.has_passed(since) {
            yield_now().await;
            // The first task to come back starts the next slice.
            match self.since.compare_exchange(since, self.now(), Relaxed, Relaxed) {
                Ok(_) => return,
                Err(started) => since = started,
            }
        }
    }

    fn has_passed(&self, since: u64) -> bool {
        Duration::from_nanos(self.now().saturating_sub(since)) >= SLICE
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

impl Default for SharedPace {
    fn default() -> Self {
        Self { epoch: Instant::now(), since: AtomicU64::new(0) }
    }
}

/// Drops a collection of `len` items: on the runtime's blocking pool, if that would take long.
pub fn discard<T: Send + 'static>(collection: T, len: usize) {
    if len >= MANY {
        drop_aside(Box::new(collection));
    }
}

/// Not generic, since tokio compiles its whole task for each type that is spawned.
fn drop_aside(collection: Box<dyn Send>) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn_blocking(move || drop(collection));
    }
}
