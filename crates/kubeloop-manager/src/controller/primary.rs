//! What a reconcile of a built controller knows of its primary kind.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kubeloop_core::{Object, ObjectKey};
use kubeloop_reconcile::NamespaceGate;
use kubeloop_source::Held;

use super::{
    absent::AbsentKeys,
    coverage::{Coverage, Warnings},
};

pub(super) struct Primary<P> {
    pub(super) held: Held<P>,
    pub(super) gate: Arc<NamespaceGate>,
    pub(super) coverage: Coverage<P>,
    pub(super) absent: Arc<AbsentKeys>,
    pub(super) warnings: Arc<Warnings>,
    pub(super) checks: Vec<Check<P>>,
}

/// Warns if another watch cannot see what a primary object depends on.
pub(super) enum Check<P> {
    Key(Box<dyn Fn(&ObjectKey) + Send + Sync>),
    Object(Box<dyn Fn(&P) + Send + Sync>),
}

impl<P: Object> Primary<P> {
    pub(super) fn new(
        controller: &str,
        held: Held<P>,
        gate: Arc<NamespaceGate>,
        absent: AbsentKeys,
    ) -> Self {
        let warnings = Arc::new(Warnings::new(controller));
        let coverage = Coverage::new(held.clone(), warnings.clone());
        Self { held, gate, coverage, absent: Arc::new(absent), warnings, checks: Vec::new() }
    }

    /// Before a reconcile that gets only the key.
    pub(super) fn note_key(&self, key: &ObjectKey) {
        match self.held.informer().and_then(|informer| informer.store().entry(key)) {
            Some(entry) => {
                self.absent.found(key);
                self.check_dependencies(key, || entry.value());
            }
            None => {
                self.coverage.check_namespace(key);
                self.absent.insert(key);
            }
        }
    }

    /// `object` is called only if a check needs it.
    pub(super) fn check_dependencies(&self, key: &ObjectKey, object: impl Fn() -> Arc<P>) {
        let mut decoded = None;
        for check in &self.checks {
            match check {
                Check::Key(check) => check(key),
                Check::Object(check) => {
                    let object = &**decoded.get_or_insert_with(&object);
                    // It calls the user's index function, whose panics the store reports.
                    _ = catch_unwind(AssertUnwindSafe(|| check(object)));
                }
            }
        }
    }
}
