//! Indexes that a run asked for, to be built between runs.
//!
//! A function cannot give way, so a pass over a big store inside it would hold the thread.

use std::{any::Any, ops::ControlFlow};

use kubeloop_store::{Index, Store};

use crate::{Key, Value, task::Budget};

/// A pass over so few entries is not worth a second run.
pub(crate) const FEW: usize = 256;

#[derive(Default)]
pub(crate) struct Builds {
    /// Whether anyone would build the index and repeat the run.
    pub(crate) may_put_off: bool,
    /// The function makes a new index in each run, so building one for the next run is wasted.
    remakes: bool,
    pending: Vec<Box<dyn Wanted>>,
    /// What was built for this run, and it has yet to ask for.
    unused: Vec<Box<dyn Wanted>>,
}

/// An index of a store, whatever their types.
trait Wanted: Any + Send {
    /// Takes a step, and says whether that was its last.
    fn build_some(&self) -> bool;
}

impl<K: Key, V: Value, I: kubeloop_store::Key> Wanted for (Store<K, V>, Index<V, I>) {
    fn build_some(&self) -> bool {
        self.0.build_some(&self.1)
    }
}

impl Builds {
    /// Whether the run must do without `index` for now.
    pub(super) fn puts_off<K: Key, V: Value, I: kubeloop_store::Key>(
        &mut self,
        store: &Store<K, V>,
        index: &Index<V, I>,
    ) -> bool {
        // For one of this store and name, whether it is this very index.
        let is_same = |other: &dyn Any| {
            let (of, other) = other.downcast_ref::<(Store<K, V>, Index<V, I>)>()?;
            (of.id() == store.id() && other.name() == index.name()).then(|| other == index)
        };
        self.unused.retain(|it| is_same(&**it) != Some(true));
        if !self.may_put_off || self.remakes || store.has_index(index) || store.len() <= FEW {
            return false;
        }
        if self.unused.iter().any(|it| is_same(&**it).is_some()) {
            tracing::warn!(
                store = store.name(),
                index = index.name(),
                "each run builds this index again, in one step; make it once, outside the collection's function"
            );
            self.remakes = true;
            return false;
        }
        self.pending.push(Box::new((store.clone(), index.clone())));
        true
    }

    pub(crate) fn end_run(&mut self) {
        self.unused.clear();
    }

    pub(crate) fn are_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn finish(&mut self, budget: &mut Budget) -> ControlFlow<()> {
        while let Some(wanted) = self.pending.last() {
            if wanted.build_some() {
                self.unused.extend(self.pending.pop());
            } else {
                budget.spend(Budget::BULK)?;
            }
        }
        ControlFlow::Continue(())
    }
}
