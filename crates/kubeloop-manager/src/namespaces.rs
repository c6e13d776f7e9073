//! Sums up the watches of each namespace.

use std::collections::BTreeMap;

use kubeloop_core::describe_kind;
use kubeloop_informer::Monitor;

use crate::inspection::{NamespaceReport, NamespaceState};

/// Each namespace that has watches of its own, by name.
pub(crate) fn reports(informers: &[(String, Monitor)]) -> Vec<NamespaceReport> {
    let mut all = BTreeMap::new();
    for (_, informer) in informers {
        for watch in &*informer.watches() {
            let Some(name) = watch.namespace() else { continue };
            let report = all.entry(name.to_owned()).or_insert_with(|| NamespaceReport {
                name: name.into(),
                state: NamespaceState::Active,
                waiting_for: Vec::new(),
            });
            let state = watch.with_status(|status| match () {
                () if watch.is_leaving() => NamespaceState::Leaving,
                () if status.is_forbidden() => NamespaceState::Forbidden,
                () if !status.is_synced() && !status.is_void() => NamespaceState::Listing,
                () => NamespaceState::Active,
            });
            report.state = report.state.max(state);
            let kind = describe_kind(informer.gvk());
            if matches!(state, NamespaceState::Listing | NamespaceState::Forbidden)
                && !report.waiting_for.contains(&kind)
            {
                report.waiting_for.push(kind);
            }
        }
    }
    all.into_values().collect()
}
