//! Two informers of one kind get each event at slightly different times. A reconcile that the first
//! one started must not read the older state from the second.

use std::{any::TypeId, collections::HashMap};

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
        if !gets_every_event_of(watch, lead.watch) || stalls.lock().get(&name) == Some(&before) {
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
