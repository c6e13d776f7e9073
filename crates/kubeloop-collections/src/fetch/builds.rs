//! Indexes that a run asked for, to be built between runs.
//!
//! A function cannot give way, so a pass over a big store inside it would hold the thread.

use std::ops::ControlFlow;

use kubeloop_store::{Index, Store};

use crate::{Key, Value, task::Budget};

/// A pass over so few entries is not worth a second run.
const FEW: usize = 256;

#[derive(Default)]
pub(crate) struct Builds {
    /// Whether anyone would build the index and repeat the run.
    pub(crate) may_put_off: bool,
    /// Each takes a step, and says whether that was its last.
    pending: Vec<Box<dyn Fn() -> bool + Send>>,
}

impl Builds {
    /// Whether the run must do without `index` for now.
    pub(super) fn puts_off<K: Key, V: Value, I: kubeloop_store::Key>(
        &mut self,
        store: &Store<K, V>,
        index: &Index<V, I>,
    ) -> bool {
        let is_put_off = self.may_put_off && !store.has_index(index) && store.len() > FEW;
        if is_put_off {
            let (store, index) = (store.clone(), index.clone());
            self.pending.push(Box::new(move || store.build_some(&index)));
        }
        is_put_off
    }

    pub(crate) fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn finish(&mut self, budget: &mut Budget) -> ControlFlow<()> {
        while let Some(step) = self.pending.last() {
            if step() {
                self.pending.pop();
            } else {
                budget.spend(Budget::BULK)?;
            }
        }
        ControlFlow::Continue(())
    }
}
