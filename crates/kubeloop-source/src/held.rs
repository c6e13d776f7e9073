use std::{fmt, sync::Arc};

use kubeloop_core::{KindOf, Object, ObjectKey};
use kubeloop_informer::Informer;
use tokio::sync::watch;

/// The informer that a [`Kind`](crate::Kind) source holds at the moment. Cheap to clone.
///
/// A key that the source adds can be read here at that version or a later one. An informer shows
/// only once it has synced, and stays until its replacement has, so a miss is never due to a list
/// in progress, unless its key is [out of scope](kubeloop_store::Store::is_out_of_scope).
/// This handle keeps nothing running after the source stops.
pub struct Held<T> {
    kind: KindOf<T>,
    state: watch::Sender<State<T>>,
}

struct State<T> {
    /// A source in an `Arc` can be started more than once at a time.
    runs: usize,
    is_synced: bool,
    informer: Option<Informer<T>>,
}

impl<T: Object> Held<T> {
    pub(crate) fn new(kind: KindOf<T>) -> Self {
        let state = State { runs: 0, is_synced: false, informer: None };
        Self { kind, state: watch::Sender::new(state) }
    }

    /// The kind that the source watches.
    pub fn kind(&self) -> &KindOf<T> {
        &self.kind
    }

    /// The informer; `None` unless [synced](Self::is_synced), and while an optional kind is missing.
    pub fn informer(&self) -> Option<Informer<T>> {
        self.state.borrow().informer.clone()
    }

    /// The object under `key`. A miss means something only while [`is_synced`](Self::is_synced).
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.informer()?.store().get(key)
    }

    /// Whether the source is running and has a complete view, if only of a missing optional kind.
    pub fn is_synced(&self) -> bool {
        self.state.borrow().is_synced
    }

    /// Waits until [`is_synced`](Self::is_synced), without limit.
    pub async fn synced(&self) {
        // It cannot fail, because `self` is a sender.
        _ = self.state.subscribe().wait_for(|state| state.is_synced).await;
    }

    pub(crate) fn begin(&self) -> Holding<'_, T> {
        self.state.send_modify(|state| state.runs += 1);
        Holding(&self.state)
    }
}

/// One run of the source. The last to end lets go of the informer.
pub(crate) struct Holding<'a, T>(&'a watch::Sender<State<T>>);

impl<T> Holding<'_, T> {
    /// Shows a complete view, and returns the informer of the one before.
    pub(crate) fn replace(&self, mut informer: Option<Informer<T>>) -> Option<Informer<T>> {
        self.0.send_modify(|state| {
            state.is_synced = true;
            std::mem::swap(&mut state.informer, &mut informer);
        });
        informer
    }
}

impl<T> Drop for Holding<'_, T> {
    fn drop(&mut self) {
        let mut released = None;
        self.0.send_modify(|state| {
            state.runs -= 1;
            if state.runs == 0 {
                state.is_synced = false;
                released = state.informer.take();
            }
        });
    }
}

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), state: self.state.clone() }
    }
}

impl<T> fmt::Debug for Held<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("kind", &self.kind).finish_non_exhaustive()
    }
}
