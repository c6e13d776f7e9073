//! Two informers of one kind get each event at slightly different times. A reconcile that the first
//! one started must not read the older state from the second.

use std::{any::TypeId, collections::HashMap};

use kube_core::Expression::Equal;
use kubeloop_core::{GroupVersionKind, Object, ResourceVersion};
use kubeloop_informer::{Status, WatchHandle};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::Objects;
use crate::{fallback::Reason, ledger::is_older};

/// Where each watch stood when it was last waited for in vain, so that a stalled one delays one
/// read and not each.
#[derive(Default)]
pub(crate) struct Stalls(Mutex<HashMap<WatchName, Option<ResourceVersion>>>);

type WatchName = (GroupVersionKind, TypeId, Option<String>);

/// A version that another informer's watch has seen.
pub(super) struct Lead<'a> {
    pub(super) watch: &'a WatchHandle,
    pub(super) version: ResourceVersion,
    /// Whether it is that of an object which the lagging watch is known to select.
    pub(super) is_selected: bool,
}

impl<T: Object> Objects<T> {
    /// Waits until `watch` has reached the lead's version, or `has` says that its store has.
    pub(super) async fn catch_up_with(
        &self,
        watch: &WatchHandle,
        lead: Lead<'_>,
        has: impl Fn(&ResourceVersion) -> bool,
        deadline: Instant,
    ) -> Result<(), Reason> {
        let is_level = |status: &Status| {
            status.applied_version().is_none_or(|applied| !is_older(applied, &lead.version))
                || has(&lead.version)
        };
        if watch.with_status(is_level) {
            return Ok(());
        }
        let name = (self.kind.gvk().clone(), TypeId::of::<T>(), watch.namespace().map(Into::into));
        let applied = || watch.with_status(|status| status.applied_version().cloned());
        let (stalls, before) = (&self.shared().stalls.0, applied());
        let is_coming = lead.is_selected || gets_every_event_of(watch, lead.watch);
        if !is_coming || stalls.lock().get(&name) == Some(&before) {
            return Err(Reason::Behind);
        }
        match timeout_at(deadline, watch.wait_for(is_level)).await {
            Ok(Some(status)) if !status.is_void() => Ok(()),
            _ => {
                let stalled_at = applied();
                stalls.lock().insert(name, stalled_at);
                Err(Reason::Behind)
            }
        }
    }
}

/// Otherwise the event that `other` is ahead by may never come.
fn gets_every_event_of(watch: &WatchHandle, other: &WatchHandle) -> bool {
    (watch.namespace().is_none() || watch.namespace() == other.namespace())
        && (watch.labels().is_empty() || watch.labels() == other.labels())
        && (watch.fields().is_empty() || watch.fields() == other.fields())
}

/// Whether no object can be in both, as with the children of two controllers. Then neither is ever
/// ahead of the other.
pub(super) fn are_disjoint(watch: &WatchHandle, other: &WatchHandle) -> bool {
    watch.labels().requirements().iter().any(|own| {
        let mut theirs = other.labels().requirements().iter();
        theirs.any(|its| matches!((own, its), (Equal(a, x), Equal(b, y)) if a == b && x != y))
    })
}
