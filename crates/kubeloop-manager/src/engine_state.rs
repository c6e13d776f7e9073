//! What the engine knows of its controllers.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use kubeloop_cache::Cache;
use kubeloop_controller::{Handle, SourceHandle};
use kubeloop_core::{GroupVersionKind, ObjectKey};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    error::Error,
    latch::Latch,
    private_cache::{PrivateCache, Reservation},
};

#[derive(Default)]
pub(crate) struct State {
    /// The latest controller of each name, until it has been cleaned up.
    pub(crate) controllers: BTreeMap<String, Arc<Instance>>,
    /// Why controllers ended, until their names are started again.
    pub(crate) errors: HashMap<String, Error>,
}

impl State {
    pub(crate) fn running(&self, name: &str) -> Option<&Arc<Instance>> {
        self.controllers.get(name).filter(|instance| instance.is_running())
    }

    pub(crate) fn is_latest(&self, name: &str, instance: &Arc<Instance>) -> bool {
        self.controllers.get(name).is_some_and(|latest| Arc::ptr_eq(latest, instance))
    }
}

/// One start of one name.
pub(crate) struct Instance {
    pub(crate) handle: Handle<ObjectKey>,
    pub(crate) cache: Arc<dyn Cache>,
    pub(crate) private: Option<Arc<PrivateCache>>,
    pub(crate) watches: Mutex<Vec<Watch>>,
    /// Its job's.
    pub(crate) stop: CancellationToken,
    /// Its job's.
    pub(crate) finished: Latch,
}

pub(crate) struct Watch {
    pub(crate) id: WatchId,
    /// Before the reservation, so that the source is told to stop before its informer is taken away.
    pub(crate) source: SourceHandle,
    pub(crate) _reservation: Option<Reservation>,
}

impl Instance {
    pub(crate) fn is_running(&self) -> bool {
        !self.stop.is_cancelled()
    }

    pub(crate) async fn stop_watches(&self, which: impl Fn(&WatchId) -> bool) -> usize {
        let watches = Vec::from_iter(self.watches.lock().extract_if(.., |watch| which(&watch.id)));
        for watch in &watches {
            watch.source.stop().await;
        }
        watches.len()
    }
}

/// Names a watch that was [added](crate::Engine::start_watch) to a running controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WatchId {
    pub(crate) gvk: GroupVersionKind,
    pub(crate) purpose: String,
}

impl WatchId {
    /// The kind that it watches.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.gvk
    }

    /// The label that tells it from the controller's other watches of that kind.
    pub fn purpose(&self) -> &str {
        &self.purpose
    }
}

impl fmt::Display for WatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", kubeloop_core::describe_kind(&self.gvk), self.purpose)
    }
}
