//! Notices when a watch skips from one state to another, rather than following the changes.

use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use kubeloop_informer::{Informer, Status, WatchHandle};

/// Tells of each time from now on that a watch lists again, is emptied because its kind has gone,
/// or joins or leaves with its namespace.
pub(crate) struct Relists<'a, T> {
    informer: &'a Informer<T>,
    known: std::sync::Arc<[WatchHandle]>,
    each: SelectAll<BoxStream<'static, Option<String>>>,
}

impl<'a, T> Relists<'a, T> {
    pub(crate) fn of(informer: &'a Informer<T>) -> Self {
        let known = informer.watches();
        let each =
            known.iter().map(|watch| relists(watch, Progress::of(&watch.status()))).collect();
        Self { informer, known, each }
    }

    /// The watch's namespace, or `None` if it has no single one. The store is up to date by then.
    pub(crate) async fn next(&mut self) -> Option<String> {
        loop {
            tokio::select! {
                biased;
                now = self.informer.watches_after(&self.known) => {
                    let before = std::mem::replace(&mut self.known, now);
                    for watch in self.known.iter().filter(|watch| !watch.is_among(&before)) {
                        self.each.push(relists(watch, Progress::default()));
                    }
                }
                // If every watch has stopped, the store's end reports that.
                Some(namespace) = self.each.next() => return namespace,
            }
        }
    }
}

fn relists(watch: &WatchHandle, before: Progress) -> BoxStream<'static, Option<String>> {
    stream::unfold(Some((watch.clone(), before)), next_relist).boxed()
}

type Followed = Option<(WatchHandle, Progress)>;

async fn next_relist(followed: Followed) -> Option<(Option<String>, Followed)> {
    let (watch, mut before) = followed?;
    let has_skipped = |status: &Status| {
        let now = Progress::of(status);
        let skipped = now.lists != before.lists || (before.has_version && !now.has_version);
        before = now;
        skipped
    };
    if watch.wait_for_transition(has_skipped).await.is_none() {
        return watch.has_left().then(|| (watch.namespace().map(str::to_owned), None));
    }
    let status = watch.status();
    let is_namespaced = status.resource().is_some_and(|resource| resource.is_namespaced());
    let namespace = watch.namespace().filter(|_| is_namespaced).map(str::to_owned);
    Some((namespace, Some((watch, before))))
}

#[derive(Clone, Copy, Default)]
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
