//! What an informer's watches mean for the status of a source.

use std::future::pending;

use futures::{StreamExt, stream::FuturesUnordered};
use kubeloop_informer::{Error, Informer, Status, WatchHandle};

pub(crate) struct Health {
    /// Those of the failing watches, apart from forbidden namespaces that the source goes on without.
    pub(crate) failures: Vec<Error>,
    /// That of the namespace selector, if it is among them.
    pub(crate) selector_failure: Option<Error>,
    /// Whether only such namespaces of a fixed list keep the store from syncing.
    pub(crate) has_all_that_is_allowed: bool,
}

/// Shows `look` the informer's health, now and whenever it changes, until it answers.
///
/// A forbidden namespace is left out if it is one of a set, or with `by_namespace`, if another is not.
pub(crate) async fn observe<T, R>(
    informer: &Informer<T>,
    by_namespace: bool,
    mut look: impl FnMut(&Health) -> Option<R>,
) -> R {
    let set = informer.namespace_set();
    let selector = set.and_then(|set| set.selector()).map(|it| it.watches()).unwrap_or_default();
    let is_lenient = by_namespace && set.is_none() && informer.is_by_namespace();
    loop {
        let own = informer.watches();
        let (health, changed) = assess(&selector, &own, is_lenient);
        if let Some(answer) = look(&health) {
            return answer;
        }
        tokio::select! {
            biased;
            _ = informer.watches_after(&own) => {}
            () = changed => {}
        }
    }
}

/// The health of these watches now, and a wait for it to change.
fn assess<'a>(
    selector: &'a [WatchHandle],
    own: &'a [WatchHandle],
    is_lenient: bool,
) -> (Health, impl Future<Output = ()>) {
    let watches = Vec::from_iter(selector.iter().chain(own));
    let statuses = Vec::from_iter(watches.iter().copied().map(WatchHandle::status));
    let goes_on = is_lenient && !statuses.iter().all(Status::is_forbidden);
    let counted = watches.iter().zip(&statuses).filter_map(|(watch, status)| {
        (!(status.is_forbidden() && (goes_on || watch.is_of_set()))).then_some(status)
    });
    let counted = Vec::from_iter(counted);
    let health = Health {
        failures: counted.iter().filter_map(|status| status.failure()).cloned().collect(),
        selector_failure: statuses[..selector.len()].iter().find_map(Status::failure).cloned(),
        has_all_that_is_allowed: goes_on && counted.iter().all(|status| status.is_synced()),
    };
    let state = move |status: &Status| {
        (status.failure().map(|_| status.failures()), is_lenient && status.is_synced())
    };
    let changed = async move {
        let mut changes = FuturesUnordered::new();
        for (watch, before) in watches.iter().zip(statuses.iter().map(state)) {
            changes.push(watch.wait_for_transition(move |now| state(now) != before));
        }
        // A watch that stops has left, or else the store's end reports that.
        while let Some(changed) = changes.next().await {
            if changed.is_some() {
                return;
            }
        }
        pending().await
    };
    (health, changed)
}
