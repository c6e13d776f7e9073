//! Every add that a run serves, where a claim's trigger names only one. Kept only on request.

use std::mem;

use foldhash::HashMap;

use crate::{Slot, Trigger};

const MAX_KEPT: usize = 4;

/// The change behind an add.
// Hidden: for a manager's history.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Cause {
    pub event: &'static str,
    pub object: Option<String>,
    pub version: Option<String>,
}

/// The adds that were merged into one run.
// Hidden: as for `Cause`.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Causes {
    /// The earliest few. `None` is an add without a trigger.
    pub first: Vec<Option<Trigger>>,
    pub more: u32,
}

#[derive(Default)]
pub(crate) struct CauseTable {
    /// Indexed by slot.
    waiting: Vec<Causes>,
    held: HashMap<Slot, Causes>,
}

impl CauseTable {
    pub(crate) fn added(&mut self, slot: Slot, trigger: Option<&Trigger>) {
        if self.waiting.len() <= slot as usize {
            self.waiting.resize_with(slot as usize + 1, Causes::default);
        }
        let causes = &mut self.waiting[slot as usize];
        if causes.first.len() < MAX_KEPT {
            causes.first.reserve_exact(1);
            causes.first.push(trigger.cloned());
        } else {
            causes.more = causes.more.saturating_add(1);
        }
    }

    pub(crate) fn taken(&mut self, slot: Slot) {
        let causes = self.waiting.get_mut(slot as usize).map(mem::take);
        self.held.insert(slot, causes.unwrap_or_default());
    }

    pub(crate) fn take_held(&mut self, slot: Slot) -> Causes {
        self.held.remove(&slot).unwrap_or_default()
    }

    pub(crate) fn removed(&mut self, slot: Slot) {
        self.held.remove(&slot);
        self.withdrawn(slot);
    }

    pub(crate) fn withdrawn(&mut self, slot: Slot) {
        self.waiting.get_mut(slot as usize).map(mem::take);
    }
}
