//! This replica's part in a shard group: from a claim of slots to their start, and to their release.

mod gate;
mod recall;
mod stores;

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures::future::{join, try_join_all};
use kubeloop_informer::{Monitor, SyncError};
use kubeloop_shard::{Layout, Member, Shard, Slots};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::{
    gate::Division,
    recall::recall,
    stores::{Role, Stores},
};
use crate::{error::Error, manager::Core, placement::Placement, requests::StopDeadline};

pub(crate) struct Sharding {
    pub(crate) shard: Shard,
    pub(crate) layout: Layout,
    /// What the shard holds, for informers and controllers.
    held: watch::Sender<Slots>,
    /// Signalled after each start of slots.
    starts: watch::Sender<()>,
    requests: Arc<StopDeadline>,
    /// Those that sharded controllers have acquired, which a cache of the user's need not list.
    informers: Mutex<Vec<Monitor>>,
    /// Whether some sharded controller may read stores without the client, so that all must be fresh.
    reads_stores: AtomicBool,
}

impl Sharding {
    pub(crate) fn new(shard: Shard, layout: Layout, requests: Arc<StopDeadline>) -> Arc<Self> {
        let (held, starts, informers, reads_stores) = Default::default();
        Arc::new(Self { shard, layout, held, starts, requests, informers, reads_stores })
    }

    /// Holds slots until the sharded work is told to stop. After an error that work must be aborted.
    pub(crate) async fn take_part(&self, member: Member, core: &Core) -> Result<(), Error> {
        let supervisor = &core.supervisor;
        let follow = async {
            let claims = supervisor.stopping.run_until_cancelled(self.start_claims(core));
            join(claims, self.follow_releases()).await;
            pending::<Infallible>().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = member.run(supervisor.stop_token(Placement::Sharded)) => outcome,
            never = follow => match never {},
        };
        match outcome {
            Err(error @ kubeloop_shard::Error::Lost(_)) => return Err(Error::Shard(error.into())),
            // It has left in order.
            Err(error) => supervisor.fail(Error::Shard(error.into())),
            Ok(()) => {}
        }
        Ok(())
    }

    async fn follow_releases(&self) {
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

    async fn start_claims(&self, core: &Core) {
        // Otherwise an unsharded replica could win the Lease, and not know to recall the slots.
        core.leadership.as_ref().expect("sharding has an election").shows_sharding().await;
        while let Some(claim) = self.shard.next_claim().await {
            self.publish();
            if let Err(error) = self.refresh(claim.slots(), core).await {
                let cause = &error as &dyn std::error::Error;
                tracing::error!(error = cause, "could not list afresh; releasing all slots");
                return core.supervisor.fail(Error::Handover(error.into()));
            }
            let slots = claim.start();
            tracing::info!(%slots, "started slots");
            self.starts.send_replace(());
        }
    }

    async fn refresh(&self, slots: Slots, core: &Core) -> Result<(), SyncError> {
        let mut all = self.informers.lock().clone();
        let others = core.informers().into_iter().map(|(_, informer)| informer);
        all.extend(Vec::from_iter(others.filter(|informer| !all.contains(informer))));
        let must_list = self.reads_stores.load(SeqCst);
        all.iter().for_each(|informer| informer.claimed(slots, must_list));
        all.retain(|informer| must_list || informer.is_sharded());
        let waits = all.iter().map(|it| it.wait_fresh(|_| true, core.settings.sync_timeout));
        try_join_all(Vec::from_iter(waits)).await.map(drop)
    }

    fn register(&self, informer: Monitor) {
        let mut all = self.informers.lock();
        all.retain(|known| known.is_running() && *known != informer);
        all.push(informer);
    }
}
