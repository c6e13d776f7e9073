//! What a sharded manager's controllers and informers know of its slots.

mod gate;
mod stores;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{TryStreamExt, stream::FuturesUnordered};
use kubeloop_cache::InformerCache;
use kubeloop_informer::{Monitor, SyncError};
use kubeloop_shard::{Layout, Shard, SlotClaim, Slots};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::{
    gate::Division,
    stores::{Role, Stores},
};
use crate::requests::StopDeadline;

pub(crate) struct Sharding {
    pub(crate) shard: Shard,
    pub(crate) layout: Layout,
    /// What the shard holds, for informers and controllers.
    held: watch::Sender<Slots>,
    /// The number of the latest start of slots, signalled after it.
    starts: watch::Sender<u64>,
    /// The same number, raised before the start.
    latest_start: AtomicU64,
    /// For each running controller, the latest start whose keys it has queued.
    queued: Mutex<Vec<Weak<AtomicU64>>>,
    requests: Arc<StopDeadline>,
    /// Those that sharded controllers have acquired, which a cache of the user's need not list.
    informers: Mutex<Vec<Monitor>>,
    /// Whether some sharded controller may read stores without the client, so that all must be fresh.
    reads_stores: AtomicBool,
}

impl Sharding {
    pub(crate) fn new(shard: Shard, layout: Layout, requests: Arc<StopDeadline>) -> Arc<Self> {
        let (held, starts, latest_start, queued, informers, reads_stores) = Default::default();
        Arc::new(Self {
            shard,
            layout,
            held,
            starts,
            latest_start,
            queued,
            requests,
            informers,
            reads_stores,
        })
    }

    /// Starts the slots once sharded work can read nothing older than their claim.
    pub(crate) async fn start(
        &self,
        claim: SlotClaim,
        informers: impl FnOnce() -> Vec<Monitor>,
        cache: &InformerCache,
        limit: Duration,
    ) -> Result<(), SyncError> {
        // First, so that an informer which starts too late to be found lists the new slots by itself.
        self.publish();
        let mut all = informers();
        let known = self.informers.lock().clone();
        all.extend(Vec::from_iter(known.into_iter().filter(|informer| !all.contains(informer))));
        let (reads_stores, only_read) = (self.reads_stores.load(SeqCst), cache.only_read());
        let must_list = |it: &Monitor| it.is_sharded() || (reads_stores && !only_read.contains(it));
        all.iter().for_each(|informer| informer.claimed(claim.slots(), must_list(informer)));
        all.retain(must_list);
        let waits =
            FuturesUnordered::from_iter(all.iter().map(|it| it.wait_fresh(|_| true, limit)));
        waits.try_collect::<()>().await?;
        let number = self.latest_start.fetch_add(1, SeqCst) + 1;
        let slots = claim.start();
        if !slots.is_empty() {
            tracing::info!(%slots, "started slots");
        }
        self.starts.send_replace(number);
        Ok(())
    }

    /// Whether every slot runs here, and no key is still parked or otherwise waiting to be queued.
    pub(crate) fn runs_everything(&self) -> bool {
        let has_queued = |it: Arc<AtomicU64>| it.load(SeqCst) == self.latest_start.load(SeqCst);
        Slots::ALL.iter().all(|slot| self.shard.permit(slot).is_some())
            && self.queued.lock().iter().filter_map(Weak::upgrade).all(has_queued)
    }

    /// Where a controller notes the latest start whose keys it has queued.
    fn progress(&self, start: u64) -> Arc<AtomicU64> {
        let (progress, mut all) = (Arc::new(AtomicU64::new(start)), self.queued.lock());
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&progress));
        progress
    }

    /// Until the member ends.
    pub(crate) async fn follow_releases(&self) {
        let mut known = Slots::NONE;
        while let Some(held) = self.shard.held_changed(known).await {
            known = held;
            self.publish();
        }
    }

    fn publish(&self) {
        // Read under the lock, so that an older set never replaces a newer one.
        self.held.send_if_modified(|held| {
            let now = self.shard.held();
            std::mem::replace(held, now) != now
        });
    }

    fn register(&self, informer: Monitor) {
        let mut all = self.informers.lock();
        all.retain(|known| known.is_running() && *known != informer);
        all.push(informer);
    }
}
