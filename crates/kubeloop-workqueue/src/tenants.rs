//! The order in which ready keys are handed out when tenants take turns.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;

use crate::{
    Slot,
    ready::{AGE, LANE, List, NONE, Node},
};

/// A keyed hash of the user's value, so that none of that value's code runs under the lock.
pub(crate) type TenantId = u64;

pub(crate) type TenantOf<K> = dyn Fn(&K) -> TenantId + Send + Sync;

/// Ready slots, each on two linked lists of its tenant: its priority's lane, and the list of all by age.
///
/// Every operation takes time logarithmic in the number of tenants that have a ready key.
pub(crate) struct Tenants {
    /// A tenant is here exactly while it has a slot that is ready or held.
    active: HashMap<TenantId, Tenant>,
    /// Each tenant that has a ready slot and is below the cap, by its most urgent lane.
    by_turn: BTreeMap<(Reverse<i32>, Stamp), TenantId>,
    /// The same tenants, by their oldest slot.
    by_age: BTreeMap<Stamp, TenantId>,
    slots: Slots,
    len: usize,
    claimable: usize,
    max_passes: u32,
    max_claims: usize,
}

/// Orders arrivals and turns. No two are equal.
type Stamp = u64;

#[derive(Default)]
struct Slots {
    /// These three are indexed by slot.
    nodes: Vec<Node>,
    tenants: Vec<TenantId>,
    arrivals: Vec<Stamp>,
    last_stamp: Stamp,
}

struct Tenant {
    /// Holds no empty lane.
    lanes: BTreeMap<i32, Lane>,
    by_age: List<AGE>,
    ready: usize,
    held: usize,
    /// How often its oldest slot was passed over as the oldest that could go. One count for the whole
    /// queue would be reset by others whenever this tenant is at its cap, and the slot could starve.
    passes: u32,
}

struct Lane {
    slots: List<LANE>,
    /// When it was made, or last gave a slot.
    turn: Stamp,
}

/// What a tenant that can be served adds to `by_turn`, `by_age` and `claimable`.
struct Offer {
    turn: (Reverse<i32>, Stamp),
    age: Stamp,
    claimable: usize,
}

impl Tenants {
    pub(crate) fn new(max_passes: u32, max_claims: usize) -> Self {
        let (active, by_turn, by_age, slots) = Default::default();
        Self { active, by_turn, by_age, slots, len: 0, claimable: 0, max_passes, max_claims }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn claimable(&self) -> usize {
        self.claimable
    }

    pub(crate) fn assign(&mut self, slot: Slot, tenant: TenantId) {
        let Slots { nodes, tenants, arrivals, .. } = &mut self.slots;
        let len = nodes.len().max(slot as usize + 1);
        nodes.resize(len, Node::default());
        arrivals.resize(len, 0);
        tenants.resize(len, 0);
        tenants[slot as usize] = tenant;
    }

    pub(crate) fn push(&mut self, slot: Slot, priority: i32) {
        self.len += 1;
        self.edit(self.slots.tenants[slot as usize], |tenant, slots| {
            slots.arrivals[slot as usize] = slots.stamp();
            tenant.by_age.push(&mut slots.nodes, slot);
            tenant.join_lane(slots, slot, priority);
            tenant.ready += 1;
        });
    }

    /// Moves a ready slot to the back of another lane of its tenant. It keeps its age.
    pub(crate) fn promote(&mut self, slot: Slot, priority: i32) {
        self.edit(self.slots.tenants[slot as usize], |tenant, slots| {
            tenant.leave_lane(slots, slot);
            tenant.join_lane(slots, slot, priority);
        });
    }

    pub(crate) fn pop(&mut self) -> Option<Slot> {
        let (&(Reverse(priority), _), next) = self.by_turn.first_key_value()?;
        let urgent = self.active[next].lanes[&priority].slots.head;
        let eldest = self.by_age.first_key_value().and_then(|(_, id)| self.active.get_mut(id));
        let eldest = eldest.expect("both orders have the same tenants, all active");
        let slot = if eldest.passes < self.max_passes { urgent } else { eldest.by_age.head };
        eldest.passes = eldest.passes.saturating_add(1);
        self.len -= 1;
        self.edit(self.slots.tenants[slot as usize], |tenant, slots| {
            if slot == tenant.by_age.head {
                tenant.passes = 0;
            }
            tenant.by_age.remove(&mut slots.nodes, slot);
            if let Some(lane) = tenant.leave_lane(slots, slot) {
                lane.turn = slots.stamp();
            }
            tenant.ready -= 1;
            tenant.held += 1;
        });
        Some(slot)
    }

    pub(crate) fn release(&mut self, slot: Slot) {
        self.edit(self.slots.tenants[slot as usize], |tenant, _| tenant.held -= 1);
    }

    pub(crate) fn shrink(&mut self) {
        *self = Self::new(self.max_passes, self.max_claims);
    }

    #[cfg(test)]
    pub(crate) fn active(&self) -> usize {
        self.active.len()
    }

    /// The only way to change a tenant's slots: keeps the orders and `claimable` true to them.
    fn edit(&mut self, id: TenantId, change: impl FnOnce(&mut Tenant, &mut Slots)) {
        let tenant = self.active.entry(id).or_insert_with(Tenant::new);
        if let Some(offer) = tenant.offer(&self.slots, self.max_claims) {
            self.by_turn.remove(&offer.turn);
            self.by_age.remove(&offer.age);
            self.claimable -= offer.claimable;
        }
        change(tenant, &mut self.slots);
        if let Some(offer) = tenant.offer(&self.slots, self.max_claims) {
            self.by_turn.insert(offer.turn, id);
            self.by_age.insert(offer.age, id);
            self.claimable += offer.claimable;
        } else if tenant.ready == 0 && tenant.held == 0 {
            self.active.remove(&id);
        }
    }
}

impl Tenant {
    fn new() -> Self {
        Self { lanes: BTreeMap::new(), by_age: List::EMPTY, ready: 0, held: 0, passes: 0 }
    }

    fn offer(&self, slots: &Slots, max_claims: usize) -> Option<Offer> {
        let (&priority, lane) = self.lanes.last_key_value()?;
        (self.held < max_claims).then(|| Offer {
            turn: (Reverse(priority), lane.turn),
            age: slots.arrivals[self.by_age.head as usize],
            claimable: self.ready.min(max_claims - self.held),
        })
    }

    fn join_lane(&mut self, slots: &mut Slots, slot: Slot, priority: i32) {
        slots.nodes[slot as usize].priority = priority;
        let new = || Lane { slots: List::EMPTY, turn: slots.stamp() };
        self.lanes.entry(priority).or_insert_with(new).slots.push(&mut slots.nodes, slot);
    }

    /// Returns the lane, unless that was its last slot.
    fn leave_lane(&mut self, slots: &mut Slots, slot: Slot) -> Option<&mut Lane> {
        let priority = slots.nodes[slot as usize].priority;
        let lane = self.lanes.get_mut(&priority).expect("a ready slot is in its lane");
        lane.slots.remove(&mut slots.nodes, slot);
        if lane.slots.head == NONE {
            self.lanes.remove(&priority);
        }
        self.lanes.get_mut(&priority)
    }
}

impl Slots {
    fn stamp(&mut self) -> Stamp {
        self.last_stamp += 1;
        self.last_stamp
    }
}

#[cfg(test)]
mod tests;
