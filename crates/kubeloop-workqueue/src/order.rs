//! Chooses between the two orders in which ready keys can be handed out.

use crate::{
    Slot,
    ready::Ready,
    tenants::{TenantId, Tenants},
};

pub(crate) enum Order {
    Plain(Ready),
    InTurns(Box<Tenants>),
}

impl Order {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Plain(ready) => ready.len(),
            Self::InTurns(tenants) => tenants.len(),
        }
    }

    /// How many slots could be popped before any is released.
    #[inline]
    pub(crate) fn claimable(&self) -> usize {
        match self {
            Self::Plain(ready) => ready.len(),
            Self::InTurns(tenants) => tenants.claimable(),
        }
    }

    /// A slot has been given to a key of this tenant.
    #[inline]
    pub(crate) fn assign(&mut self, slot: Slot, tenant: TenantId) {
        if let Self::InTurns(tenants) = self {
            tenants.assign(slot, tenant);
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, slot: Slot, priority: i32) {
        match self {
            Self::Plain(ready) => ready.push(slot, priority),
            Self::InTurns(tenants) => tenants.push(slot, priority),
        }
    }

    pub(crate) fn promote(&mut self, slot: Slot, priority: i32) {
        match self {
            Self::Plain(ready) => ready.promote(slot, priority),
            Self::InTurns(tenants) => tenants.promote(slot, priority),
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Slot> {
        match self {
            Self::Plain(ready) => ready.pop(),
            Self::InTurns(tenants) => tenants.pop(),
        }
    }

    /// The claim on a popped slot has ended.
    #[inline]
    pub(crate) fn release(&mut self, slot: Slot) {
        if let Self::InTurns(tenants) = self {
            tenants.release(slot);
        }
    }

    /// Frees memory. No slot may be in use.
    pub(crate) fn shrink(&mut self) {
        match self {
            Self::Plain(ready) => ready.shrink(),
            Self::InTurns(tenants) => tenants.shrink(),
        }
    }
}
