//! Notices when a watch skips from one state to another, rather than following the changes.

use futures::{Stream, stream};
use kubeloop_informer::{Status, WatchHandle};

/// One item for each time from now on that a watch lists again, or is emptied because its kind has
/// gone: the watch's namespace, or `None` if it has no single one. The store is up to date by then.
pub(crate) fn relists(
    watches: &[WatchHandle],
) -> impl Stream<Item = Option<String>> + Unpin + use<> {
    stream::select_all(watches.iter().map(|watch| {
        Box::pin(stream::unfold((watch.clone(), Progress::of(&watch.status())), next_relist))
    }))
}

async fn next_relist(
    (watch, mut before): (WatchHandle, Progress),
) -> Option<(Option<String>, (WatchHandle, Progress))> {
    let has_skipped = |status: &Status| {
        let now = Progress::of(status);
        let skipped = now.lists != before.lists || (before.has_version && !now.has_version);
        before = now;
        skipped
    };
    watch.wait_for_transition(has_skipped).await?;
    let status = watch.status();
    let is_namespaced = status.resource().is_some_and(|resource| resource.is_namespaced());
    let namespace = watch.namespace().filter(|_| is_namespaced).map(str::to_owned);
    Some((namespace, (watch, before)))
}

#[derive(Clone, Copy)]
struct Progress {
    lists: u64,
    /// A watch loses its version when it is emptied.
    has_version: bool,
}

impl Progress {
    fn of(status: &Status) -> Self {
        Self { lists: status.lists(), has_version: status.applied_version().is_some() }
    }
}
