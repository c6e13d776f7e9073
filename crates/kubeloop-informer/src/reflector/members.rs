//! One reflector for each member of a [`NamespaceSet`], for as long as it is one.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use kubeloop_core::{Object, ObjectKey};
use kubeloop_store::Writer;
use tokio::sync::{Mutex, Notify, watch};
use tracing::Instrument;

use super::{Context, Reflector, SharedWatch, Task};
use crate::{NamespaceSet, Status, WatchHandle, namespaces::Member, watch::find_named};

/// Makes the watch for a member.
pub(crate) type Planner<T> = Box<dyn Fn(&str, Arc<Member>) -> (WatchHandle, Task<T>) + Send + Sync>;

/// An informer's watches now.
#[derive(Debug, Default)]
pub(crate) struct Current {
    /// In the order of their namespaces.
    pub(crate) watches: Arc<[WatchHandle]>,
    /// The version of the set that they have caught up with.
    pub(crate) version: u64,
}

pub(crate) struct Following<T> {
    pub(crate) set: NamespaceSet,
    pub(crate) current: watch::Sender<Current>,
    pub(crate) planner: Planner<T>,
    pub(crate) shared: Option<SharedWatch>,
}

impl<T: Object> Following<T> {
    /// Makes the store say that it knows nothing of a namespace that it has not listed.
    pub(crate) fn limit(&self, writer: &Writer<ObjectKey, T>) {
        let current = self.current.subscribe();
        writer.limit_scope(move |key: &ObjectKey| {
            let watches = current.borrow().watches.clone();
            let watch = key.namespace().and_then(|namespace| find_named(&watches, namespace));
            // From the release on, so that it holds in all informers before any has dropped an object.
            let is_released = |it: &WatchHandle| {
                it.plan.member.as_ref().is_some_and(|it| it.released.is_cancelled())
            };
            watch.is_none_or(|watch| {
                is_released(watch)
                    || !watch.with_status(Status::is_synced)
                    || watch.is_beyond_slots(key)
            })
        });
    }

    /// Never returns.
    pub(super) async fn run(self, context: &Context, writer: &Writer<ObjectKey, T>) {
        // The store's sync is decided here, so no watch is ever the last that it waits for.
        let (turns, unsynced) = (Mutex::new(()), AtomicUsize::new(usize::MAX));
        let (mut members, mut running) = (self.set.subscribe(), FuturesUnordered::new());
        if let Some(shared) = &self.shared {
            running.push(shared.run(context).instrument(context.span(shared.plan())).boxed());
        }
        let mut is_first = true;
        _ = members.wait_for(|state| state.is_synced).await;
        loop {
            let (all, version) = {
                let state = members.borrow_and_update();
                (state.all.clone(), state.version)
            };
            let mut watches = self.current.borrow().watches.to_vec();
            let known = watches.len();
            for (namespace, member) in all {
                // Before the test: a leave either waits for this, or is seen.
                let holding = member.stores.token();
                if member.revoked.is_cancelled()
                    || find_named(&watches[..known], &namespace).is_some()
                {
                    continue;
                }
                let (watch, task) = (self.planner)(&namespace, member.clone());
                watches.push(watch);
                let (current, turns, unsynced) = (&self.current, &turns, &unsynced);
                let span = context.span(&task.plan);
                let shared = self.shared.as_ref();
                let follow = async move {
                    let (suspicion, status, plan) =
                        (Notify::new(), task.status.subscribe(), task.plan.clone());
                    let mut reflector =
                        Reflector::new(context, task, writer, Some(turns), unsynced, &suspicion);
                    reflector.tap = shared.and_then(|it| it.tap(&namespace, &plan)).map(Arc::new);
                    member.released.run_until_cancelled(reflector.run(status, &suspicion)).await;
                    reflector.tap = None;
                    // Before the objects go, so that no reader takes their absence for an answer.
                    plan.has_left.store(true, SeqCst);
                    current.send_modify(|current| {
                        let others = current.watches.iter().filter(|it| !it.has_left());
                        current.watches = others.cloned().collect();
                    });
                    reflector.mirror.abandon().await;
                    drop((reflector, holding));
                };
                running.push(follow.instrument(span).boxed());
            }
            watches.sort_by(|a, b| a.namespace().cmp(&b.namespace()));
            let watches = Arc::<[_]>::from(watches);
            if std::mem::take(&mut is_first) {
                running.push(sync(watches.clone(), writer).boxed());
            }
            self.current.send_replace(Current { watches, version });
            loop {
                tokio::select! {
                    biased;
                    _ = members.changed() => break,
                    Some(()) = running.next() => {}
                }
            }
        }
    }
}

/// The store has synced once each of the first namespaces is listed, is forbidden or has left.
async fn sync<T>(watches: Arc<[WatchHandle]>, writer: &Writer<ObjectKey, T>) {
    for watch in &*watches {
        watch.wait_for_transition(|status| status.is_synced() || status.is_forbidden()).await;
    }
    writer.mark_synced();
}
