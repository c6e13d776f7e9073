//! How long a runtime thread keeps a timer waiting while a manager works on a whole kind.
//!
//! The runtime has one worker, so that no other thread can run the timer in its place.

use std::{
    future::pending,
    mem::{self, ManuallyDrop},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kubeloop::prelude::*;
use kubeloop_harness::{
    connect,
    probe::{Figures, SETTLE, figures, median, owns::Progress},
    process,
};
use tokio::{
    runtime,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{get, owns};

const TICK: Duration = Duration::from_millis(1);
const COLD_GETS: usize = 1_000;
/// The backlog holds every Pod, and the probe ends when one in this many has been reconciled.
const BACKLOG_DIVISOR: usize = 10;

pub(super) fn run() -> Result<Figures> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    // Dropping it would free the cache, which takes seconds.
    let runtime = ManuallyDrop::new(runtime);
    runtime.block_on(runtime.spawn(measure()))?
}

async fn measure() -> Result<Figures> {
    Tick::now()?;
    let (expire, progress) = (CancellationToken::new(), Progress::new());
    let manager = owns::start(connect::expiring(expire.clone()).await?, progress.clone())?;
    let informer = manager.cache().informer(&KindOf::<Pod>::new()).await?;
    let (store, mut out) = (informer.store(), Figures::new());
    let ticker = Ticker::start(store.clone());

    progress.queued.wait().await;
    progress.settled().await;
    out.extend(ticker.take().await.figures("sync"));

    // Each list of a replay server has new versions of every object.
    expire.cancel();
    informer.watches()[0].wait_for(|status| status.lists() > 1).await;
    while store.backlog() > 0 {
        sleep(SETTLE).await;
    }
    progress.settled().await;
    out.extend(ticker.take().await.figures("relist"));

    let mut keys = store.keys();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    let turns = keys.chunks(COLD_GETS).take(3).map(|it| get::time(it.iter(), |key| store.get(key)));
    let cold_gets = median(turns.collect()) * COLD_GETS as f64;
    out.extend(figures([("objects", keys.len() as f64), ("cold_gets", cold_gets)]));
    let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
    let node = store.get(&keys[0]).and_then(|pod| node_of(&pod)).context("a Pod has no Node")?;
    ticker.take().await;

    let on_node = Selection::new().index(&Index::new("node", node_of), node);
    let found = manager.client().list(&on_node).await?;
    out.extend(ticker.take().await.figures("index"));
    ensure!(found.iter().any(|pod| ObjectKey::of(pod) == keys[0]), "the list lacks a Pod");
    drop(found);
    ticker.take().await;

    reconcile_some(&manager, keys.len() / BACKLOG_DIVISOR).await?;
    out.extend(ticker.take().await.figures("backlog"));
    Ok(out)
}

/// Queues every Pod for reconciles that never wait. After `count` of them the workers are held.
async fn reconcile_some(manager: &Manager, count: usize) -> Result<()> {
    let (reconciles, enough) = (AtomicUsize::new(0), CancellationToken::new());
    let done = enough.clone();
    manager.add(manager.controller::<Pod>().reconcile(move |_, _| {
        let held = (reconciles.fetch_add(1, Relaxed) >= count).then(|| enough.cancel());
        async move { if held.is_some() { pending().await } else { Ok(Action::done()) } }
    }))?;
    done.cancelled().await;
    Ok(())
}

/// A task that wakes every [`TICK`], and keeps the longest gap between two of its turns.
struct Ticker(Arc<Mutex<Gap>>);

#[derive(Default)]
struct Gap {
    /// Wall time, less the time in which other threads had the processors.
    stalled: Duration,
    /// The part of it in which the thread computed. In the rest it slept, or waited for a lock.
    cpu: Duration,
}

struct Tick {
    thread: ThreadId,
    at: Instant,
    descheduled: Duration,
    cpu: Duration,
}

impl Ticker {
    /// Each turn looks into `store`, so a lock that another thread holds on it counts too.
    fn start(store: Store<ObjectKey, Pod>) -> Self {
        let longest = Arc::new(Mutex::new(Gap::default()));
        let ticker = Self(longest.clone());
        let now = || Tick::now().expect("it worked when the probe began");
        let (key, mut last) = (ObjectKey::cluster("absent"), now());
        tokio::spawn(async move {
            loop {
                sleep(TICK).await;
                store.entry(&key);
                let gap = mem::replace(&mut last, now()).until(&last);
                let mut longest = longest.lock().expect("nothing panics under this lock");
                if gap.stalled > longest.stalled {
                    *longest = gap;
                }
            }
        });
        ticker
    }

    /// The longest gap since the last call.
    async fn take(&self) -> Gap {
        // The present gap has to end first.
        sleep(10 * TICK).await;
        mem::take(&mut self.0.lock().expect("nothing panics under this lock"))
    }
}

impl Gap {
    fn figures(&self, phase: &str) -> Figures {
        let cpu = format!("{phase}_cpu");
        figures([(phase, self.stalled.as_secs_f64()), (&cpu, self.cpu.as_secs_f64())])
    }
}

impl Tick {
    fn now() -> Result<Self> {
        loop {
            let (descheduled, cpu) = (process::thread_descheduled()?, process::thread_cpu()?);
            let at = Instant::now();
            // Otherwise a wait would fall into one gap, and be taken off the next.
            if process::thread_descheduled()? == descheduled {
                return Ok(Self { thread: thread::current().id(), at, descheduled, cpu });
            }
        }
    }

    fn until(&self, next: &Self) -> Gap {
        let wall = next.at - self.at;
        // `block_in_place` moves the worker to another thread, whose clocks cannot be compared.
        if self.thread != next.thread {
            return Gap { stalled: wall, cpu: Duration::ZERO };
        }
        let stalled = wall.saturating_sub(next.descheduled - self.descheduled);
        Gap { stalled, cpu: next.cpu - self.cpu }
    }
}
