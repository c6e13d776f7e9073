//! The slots that this replica holds, and the work on them.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use kubeloop_core::ObjectKey;
use kubeloop_leader::Leadership;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{Blocked, Layout, LeaseError, Slot, SlotClaim, SlotPermit, Slots, metrics::Metrics};

/// One [`Member`](crate::Member)'s part of the keys, for workers, probes and stores. Cheap to clone.
#[derive(Clone)]
pub struct Shard(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    group: String,
    layout: Layout,
    lease_duration: Duration,
    /// Our term. Only a simulated member has none.
    term: Option<Leadership>,
    /// Registered at first use, as a recorder may be installed after the member is built.
    metrics: OnceLock<Metrics>,
    state: watch::Sender<State>,
    /// A revoked slot has lost its last permit.
    pub(crate) idle: Notify,
}

#[derive(Default)]
struct State {
    tenures: BTreeMap<Slot, Tenure>,
    has_ended: bool,
    problem: Option<Blocked>,
    /// Indexed by [`Activity`].
    errors: [Option<LeaseError>; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Watch,
    Request,
}

/// One slot, from its claim until it has drained.
struct Tenure {
    phase: Phase,
    /// When it was claimed, or when it began to drain.
    since: Instant,
    revoked: CancellationToken,
    permits: usize,
    /// Until when a request of its work may still arrive.
    unsettled_until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    /// A [`SlotClaim`] has it.
    Syncing,
    Running,
    Draining,
}

impl Shard {
    pub(crate) fn new(
        group: &str,
        layout: Layout,
        lease_duration: Duration,
        term: Option<Leadership>,
    ) -> Self {
        let (group, (metrics, state, idle)) = (group.into(), Default::default());
        Self(Arc::new(Shared { group, layout, lease_duration, term, metrics, state, idle }))
    }

    /// The slot of the object with this key, in this member's layout.
    pub fn slot(&self, key: &ObjectKey) -> Slot {
        self.0.layout.slot(key)
    }

    /// Leave to work on a key of `slot`, if that is ours, has been started and is not being released.
    ///
    /// Keep the permit until the work has ended: the slot is not released before.
    pub fn permit(&self, slot: Slot) -> Option<SlotPermit> {
        let mut revoked = None;
        self.0.state.send_if_modified(|state| {
            let tenure = state.tenures.get_mut(&slot);
            if let Some(tenure) =
                tenure.filter(|it| it.phase == Phase::Running && self.is_in_term())
            {
                tenure.permits += 1;
                revoked = Some(tenure.revoked.clone());
            }
            false
        });
        revoked.map(|revoked| SlotPermit::new(self.clone(), slot, revoked))
    }

    /// Waits for slots that have arrived and are in no other [`SlotClaim`]. `None` once the member has
    /// ended. Cancel-safe.
    ///
    /// Someone must call this for as long as the member runs, or its slots stay idle.
    pub async fn next_claim(&self) -> Option<SlotClaim> {
        let mut changes = self.0.state.subscribe();
        loop {
            let (mut slots, mut has_ended) = (Vec::new(), false);
            self.0.state.send_if_modified(|state| {
                has_ended = state.has_ended;
                for (&slot, tenure) in
                    state.tenures.iter_mut().filter(|it| it.1.phase == Phase::New)
                {
                    tenure.phase = Phase::Syncing;
                    slots.push((slot, tenure.revoked.clone()));
                }
                false
            });
            if has_ended {
                return None;
            } else if !slots.is_empty() {
                return Some(SlotClaim::new(self.clone(), slots));
            }
            // `self` holds the sender, so the channel cannot close.
            _ = changes.changed().await;
        }
    }

    /// The slots whose objects this replica needs: each from its claim until its last permit is
    /// dropped. Only a [`permit`](Self::permit) says that work may start.
    pub fn held(&self) -> Slots {
        self.0.state.borrow().held()
    }

    /// Waits until [`held`](Self::held) differs from `known`, and returns it. `None` once the member
    /// has ended. A slot that left and came back meanwhile shows only as a new [`SlotClaim`].
    pub async fn held_changed(&self, known: Slots) -> Option<Slots> {
        let mut changes = self.0.state.subscribe();
        let state =
            changes.wait_for(|state| state.has_ended || state.held() != known).await.ok()?;
        (!state.has_ended).then(|| state.held())
    }

    /// Says that a request for a key of these slots may yet take effect, because its work was aborted
    /// or it got no answer. They are not released within one Lease duration from now.
    ///
    /// Call it before dropping the work's permit.
    pub fn delay_release(&self, slots: Slots) {
        let until = Instant::now() + self.0.lease_duration;
        self.0.state.send_if_modified(|state| {
            let tenures = state.tenures.iter_mut().filter(|(slot, _)| slots.contains(**slot));
            tenures.for_each(|(_, tenure)| tenure.unsettled_until = until);
            false
        });
    }

    /// What keeps this member from holding slots, if anything. That does not make it unready: a
    /// rollout may have to go on for the problem to end.
    pub fn blocked(&self) -> Option<Blocked> {
        self.0.state.borrow().problem.clone()
    }

    /// Why the latest renewal, watch or other request failed, if one did and is still needed. A member
    /// never gives up joining, so this is where a missing permission or namespace shows.
    pub fn last_error(&self) -> Option<LeaseError> {
        let own = self.0.state.borrow().errors.iter().flatten().next().cloned();
        own.or_else(|| self.0.term.as_ref()?.last_error())
    }

    pub(crate) fn is_in_term(&self) -> bool {
        self.0.term.as_ref().is_none_or(Leadership::is_leading)
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        self.0.metrics.get_or_init(|| Metrics::new(&self.0.group))
    }

    /// Makes `granted` the slots that are claimed or running, and revokes the rest.
    pub(crate) fn grant(&self, granted: Slots) {
        let now = Instant::now();
        self.change(|state| {
            for (_, tenure) in state.tenures.iter_mut().filter(|it| !granted.contains(*it.0)) {
                if tenure.phase != Phase::Draining {
                    (tenure.phase, tenure.since) = (Phase::Draining, now);
                    tenure.revoked.cancel();
                }
            }
            for slot in granted.iter() {
                state.tenures.entry(slot).or_insert_with(|| Tenure {
                    phase: Phase::New,
                    since: now,
                    revoked: CancellationToken::new(),
                    permits: 0,
                    unsettled_until: now,
                });
            }
        });
    }

    /// Forgets and returns the revoked slots whose work is over. Also says when time alone may end more.
    pub(crate) fn take_drained(&self) -> (Slots, Option<Instant>) {
        let (now, mut drained, mut waits) = (Instant::now(), Vec::new(), Vec::new());
        self.change(|state| {
            state.tenures.retain(|&slot, tenure| {
                if tenure.phase != Phase::Draining || tenure.permits > 0 {
                    return true;
                } else if tenure.unsettled_until > now {
                    waits.push(tenure.unsettled_until);
                    return true;
                }
                self.metrics().drain.record(now - tenure.since);
                drained.push(slot);
                false
            });
        });
        (Slots::from_iter(drained), waits.into_iter().min())
    }

    /// The slots that have been starting or draining for longer than a Lease's duration.
    pub(crate) fn stalled(&self) -> Slots {
        let state = self.0.state.borrow();
        let moving = state.tenures.iter().filter(|(_, tenure)| tenure.phase != Phase::Running);
        moving.filter(|it| it.1.since.elapsed() > self.0.lease_duration).map(|it| *it.0).collect()
    }

    /// Starts a claim's slots or offers them again, and returns those that were not revoked meanwhile.
    pub(crate) fn end_claim(&self, slots: &[(Slot, CancellationToken)], start: bool) -> Slots {
        let mut remaining = Vec::new();
        self.change(|state| {
            // A token is cancelled under this lock, so a live one is that of the present tenure.
            for (slot, _) in slots.iter().filter(|(_, revoked)| !revoked.is_cancelled()) {
                let Some(tenure) = state.tenures.get_mut(slot) else { continue };
                tenure.phase = if start { Phase::Running } else { Phase::New };
                if start {
                    self.metrics().start.record(tenure.since.elapsed());
                }
                remaining.push(*slot);
            }
        });
        Slots::from_iter(remaining)
    }

    pub(crate) fn end_permit(&self, slot: Slot) {
        self.0.state.send_if_modified(|state| {
            if let Some(tenure) = state.tenures.get_mut(&slot) {
                tenure.permits -= 1;
                if tenure.permits == 0 && tenure.phase == Phase::Draining {
                    self.0.idle.notify_one();
                }
            }
            false
        });
    }

    /// Revokes everything, for good.
    pub(crate) fn end(&self) {
        self.0.state.send_modify(|state| {
            state.has_ended = true;
            std::mem::take(&mut state.tenures).values().for_each(|tenure| tenure.revoked.cancel());
        });
        if let Some(metrics) = self.0.metrics.get() {
            [&metrics.held, &metrics.running, &metrics.blocked].iter().for_each(|it| it.set(0));
        }
    }

    pub(crate) fn set_problem(&self, problem: Option<Blocked>) {
        self.metrics().blocked.set(u8::from(problem.is_some()));
        self.0.state.send_modify(|state| state.problem = problem);
    }

    pub(crate) fn set_error(&self, activity: Activity, error: Option<LeaseError>) {
        self.0.state.send_if_modified(|state| {
            state.errors[activity as usize] = error;
            false
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        self.0.state.send_modify(|state| {
            change(state);
            let running = state.tenures.values().filter(|tenure| tenure.phase == Phase::Running);
            self.metrics().running.set(running.count() as f64);
            self.metrics().held.set(state.tenures.len() as f64);
        });
    }
}

impl State {
    fn held(&self) -> Slots {
        self.tenures.keys().copied().collect()
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shard")
            .field("group", &self.0.group)
            .field("held", &self.held())
            .field("blocked", &self.blocked())
            .finish_non_exhaustive()
    }
}
