//! Lets a controller run only the keys of this replica's slots, and queues those of a slot that arrives.

use std::{
    any::Any,
    collections::HashSet,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use kubeloop_controller::{Controller, Handle, Permit};
use kubeloop_core::ObjectKey;
use kubeloop_reconcile::Memory;
use kubeloop_shard::{Layout, Slot, Slots};
use kubeloop_workqueue::{AddOptions, BoxError, Feed, Key, LOW_PRIORITY, Source, async_trait};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Sharding, Stores};

/// How a controller's keys are divided, if it comes to be sharded. It is attached to the controller.
#[derive(Clone)]
pub(crate) struct Division<K> {
    slot_of: Arc<SlotOf<K>>,
    /// `None` unless it is from the manager's builder.
    stores: Option<Arc<Stores>>,
}

type SlotOf<K> = dyn Fn(Layout, &K) -> Slot + Send + Sync;

impl Division<ObjectKey> {
    pub(crate) fn by_layout(stores: Arc<Stores>) -> Self {
        Self { slot_of: Arc::new(Layout::slot), stores: Some(stores) }
    }
}

impl<K: Key> Division<K> {
    pub(crate) fn by_text(text: impl Fn(&K) -> String + Send + Sync + 'static) -> Self {
        Self { slot_of: Arc::new(move |_, key| Slot::of(&text(key))), stores: None }
    }

    pub(crate) fn apply(
        self,
        controller: Controller<K>,
        sharding: &Arc<Sharding>,
    ) -> Controller<K> {
        match &self.stores {
            Some(stores) => stores.divide(sharding.clone()),
            None => sharding.reads_stores.store(true, SeqCst),
        }
        let (sharding, handle) = (sharding.clone(), controller.handle());
        let memory = controller.attached::<Memory>().next().cloned();
        let gate =
            Arc::new(Gate { division: self, sharding, handle, memory, parked: Mutex::default() });
        controller.source(Arrivals(gate.clone())).permits(move |key| gate.permit(key))
    }
}

struct Gate<K> {
    division: Division<K>,
    sharding: Arc<Sharding>,
    handle: Handle<K>,
    /// Present if its reads are tracked, in which case `K` is `ObjectKey`.
    memory: Option<Memory>,
    /// The keys of slots that are held and not running. A key is judged and put here under this
    /// lock, and taken out under it after a start, so none is lost.
    parked: Mutex<HashSet<K>>,
}

impl<K: Key> Gate<K> {
    fn slot(&self, key: &K) -> Slot {
        (self.division.slot_of)(self.sharding.layout, key)
    }

    fn hears_of_slots(&self) -> bool {
        self.division.stores.as_ref().is_some_and(|it| it.announce_new_slots())
    }

    /// If a slot is back already, the gap that follows its start has these keys run again.
    async fn forget(&self, left: Slots) {
        if let Some(memory) = self.memory.as_ref().filter(|_| !self.hears_of_slots()) {
            let has_left = |key: &K| left.contains(self.slot(key));
            memory.forget(|key| (key as &dyn Any).downcast_ref().is_some_and(has_left)).await;
        }
    }

    fn permit(&self, key: &K) -> Option<Permit> {
        let (slot, shard) = (self.slot(key), &self.sharding.shard);
        let permit = shard.permit(slot).or_else(|| {
            let mut parked = self.parked.lock();
            let permit = shard.permit(slot);
            if permit.is_none() && shard.held().contains(slot) {
                parked.insert(key.clone());
            }
            permit
        })?;
        let (revoked, sharding) = (permit.revoked(), self.sharding.clone());
        let run = Arc::new(Run { permit, slot, sharding, began: Instant::now() });
        // Weak, since a `Context` can outlive its reconcile.
        let (checked, aborted) = (Arc::downgrade(&run), Arc::downgrade(&run));
        let permit = Permit::until(revoked)
            .valid_while(move || checked.upgrade().is_some_and(|run| run.permit.is_valid()))
            .on_abort(move || aborted.upgrade().iter().for_each(|run| run.delay_release()));
        Some(permit.holding(run))
    }
}

/// One reconcile, which holds up its slot's release.
struct Run {
    permit: kubeloop_shard::SlotPermit,
    slot: Slot,
    sharding: Arc<Sharding>,
    began: Instant,
}

impl Run {
    fn delay_release(&self) {
        self.sharding.shard.delay_release(Slots::from_iter([self.slot]));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // The write may have been another reconcile's, but waiting is the smaller harm.
        if self.sharding.requests.writes.went_unanswered_since(self.began) {
            self.delay_release();
        }
    }
}

struct Arrivals<K>(Arc<Gate<K>>);

#[async_trait]
impl<K: Key> Source<K> for Arrivals<K> {
    async fn run(&self, feed: Feed<K>) -> Result<(), BoxError> {
        let gate = &*self.0;
        let (mut held, mut starts) =
            (gate.sharding.held.subscribe(), gate.sharding.starts.subscribe());
        let mut known = *held.borrow();
        let queued = gate.sharding.progress(*starts.borrow());
        feed.mark_synced();
        loop {
            tokio::select! {
                changed = starts.changed() => {
                    changed?;
                    let start = *starts.borrow_and_update();
                    let parked = std::mem::take(&mut *gate.parked.lock());
                    for key in parked {
                        feed.add_with(key, AddOptions::new().priority(LOW_PRIORITY));
                        tokio::task::coop::consume_budget().await;
                    }
                    if !gate.hears_of_slots() {
                        feed.report_gap(None);
                    }
                    queued.store(start, SeqCst);
                }
                changed = held.changed() => {
                    changed?;
                    let before = std::mem::replace(&mut known, *held.borrow_and_update());
                    let left = before - known;
                    if !left.is_empty() {
                        gate.handle.reconsider(|key| left.contains(gate.slot(key)));
                        gate.forget(left).await;
                    }
                    let mut parked = gate.parked.lock();
                    let now = gate.sharding.shard.held();
                    parked.retain(|key| now.contains(gate.slot(key)));
                }
            }
        }
    }

    fn name(&self) -> String {
        "arriving slots".into()
    }
}
