//! Warns of a child that no watch of its kind selects, so that its owner never hears of it.

use std::collections::HashSet;

use kube_core::ObjectMeta;
use kubeloop_core::{GroupVersionKind, Object, Summary};
use kubeloop_informer::Monitor;
use kubeloop_wire::Response;
use parking_lot::Mutex;
use serde::Deserialize;

use super::Objects;

/// The kinds that have been warned of.
#[derive(Default)]
pub(crate) struct HiddenChildren(Mutex<HashSet<GroupVersionKind>>);

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
}

impl<T: Object> Objects<T> {
    /// For an object that this client has just created, and `response` holds.
    pub(super) fn warn_if_hidden(&self, object: &Summary, response: &Response) {
        let (key, warned) = (object.key(), &self.shared().hidden_children.0);
        let watches = Vec::from_iter(self.informers().iter().map(Monitor::watches));
        let covering = || watches.iter().flat_map(|all| all.iter()).filter(|it| it.covers(key));
        let Some(watch) = covering().next() else { return };
        let is_child = |it: Stored| {
            it.metadata
                .owner_references
                .iter()
                .flatten()
                .any(|owner| owner.controller == Some(true))
        };
        if !covering().any(|watch| watch.labels().matches(object.labels()))
            && response.decode().is_ok_and(is_child)
            && warned.lock().insert(self.kind.gvk().clone())
        {
            tracing::warn!(
                kind = %self.kind, scope = %format_args!("labels {}", watch.labels()), %key,
                "the watch cannot see this child, so changes to it are missed; give it those labels"
            );
        }
    }
}
