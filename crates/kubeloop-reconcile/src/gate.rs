//! Holds a namespace's keys back until all of a controller's watches have listed it, and drops
//! them once it has left.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use foldhash::{HashMap, HashSet};
use kubeloop_controller::{Controller, Handle, Permit};
use kubeloop_core::{Object, ObjectKey};
use kubeloop_informer::NamespaceSet;
use kubeloop_source::{Held, Kind};
use kubeloop_workqueue::{AddOptions, LOW_PRIORITY, Trigger};
use parking_lot::{Mutex, RwLock};

/// How many keys of one namespace may wait before those without a primary object are forgotten.
const MAX_WAITING: usize = 10_000;

/// Issues one controller's permits by namespace.
// Hidden: the manager's other controllers need one too.
#[doc(hidden)]
#[derive(Default)]
pub struct NamespaceGate {
    /// The primary first.
    watches: RwLock<Vec<Box<dyn Watched>>>,
    /// Whether any of them goes by namespace. Until then a key costs one load.
    is_needed: AtomicBool,
    /// A key is judged and put here under this lock, and a change is judged under it, so none is lost.
    waiting: Mutex<HashMap<String, Waiting>>,
    handle: OnceLock<Handle<ObjectKey>>,
}

#[derive(Default)]
struct Waiting {
    keys: HashSet<ObjectKey>,
    /// How many were left when it was last thinned out.
    kept: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Open,
    Unlisted,
    Outside,
}

trait Watched: Send + Sync {
    fn standing(&self, namespace: &str) -> Standing;
    fn set(&self) -> Option<NamespaceSet>;
    fn has(&self, key: &ObjectKey) -> bool;
}

impl<T: Object> Watched for Held<T> {
    fn standing(&self, namespace: &str) -> Standing {
        let Some(informer) = self.informer().filter(|it| it.is_by_namespace()) else {
            return Standing::Open;
        };
        let set = informer.namespace_set();
        if set.is_some_and(|set| !set.contains(namespace)) {
            return Standing::Outside;
        }
        match informer.watch_of(namespace) {
            // A kind that has gone is not waited for. Its reads go to the server.
            Some(it) if !it.is_leaving() && it.with_status(|it| it.is_synced() || it.is_void()) => {
                Standing::Open
            }
            None if set.is_none() => Standing::Open,
            _ => Standing::Unlisted,
        }
    }

    fn set(&self) -> Option<NamespaceSet> {
        self.informer()?.namespace_set().cloned()
    }

    fn has(&self, key: &ObjectKey) -> bool {
        self.informer().is_some_and(|informer| informer.store().entry(key).is_some())
    }
}

impl NamespaceGate {
    /// Makes keys wait for `source` too. The first is the primary's.
    pub fn watch<T: Object>(self: &Arc<Self>, source: Kind<T>) -> Kind<T> {
        let mut watches = self.watches.write();
        let (gate, is_primary) = (self.clone(), watches.is_empty());
        watches.push(Box::new(source.held()));
        source.by_namespace(move |namespace| gate.changed(namespace, is_primary))
    }

    /// Makes `controller` ask this gate.
    pub fn guard(self: Arc<Self>, controller: Controller<ObjectKey>) -> Controller<ObjectKey> {
        self.handle.get_or_init(|| controller.handle());
        controller.permits(move |key| self.permit(key))
    }

    fn permit(&self, key: &ObjectKey) -> Option<Permit> {
        let Some(namespace) = key.namespace().filter(|_| self.is_needed.load(SeqCst)) else {
            return Some(Permit::default());
        };
        // First, so that the namespace cannot leave and come back between the test and the run.
        let set = self.watches.read()[0].set();
        let permit = match set.map(|set| set.hold(namespace)) {
            Some(held) => held.map(|(revoked, guard)| Permit::until(revoked).holding(guard)),
            None => Some(Permit::default()),
        };
        if permit.is_some() && self.standing(namespace) == Standing::Open {
            return permit;
        }
        let mut all = self.waiting.lock();
        match self.standing(namespace) {
            Standing::Outside => {}
            Standing::Unlisted => self.park(all.entry(namespace.into()).or_default(), key),
            Standing::Open if permit.is_some() => return permit,
            // It has joined just now.
            Standing::Open => self.enqueue([key.clone()]),
        }
        None
    }

    fn standing(&self, namespace: &str) -> Standing {
        let watches = self.watches.read();
        let mut all = watches.iter().map(|watch| watch.standing(namespace));
        match all.next() {
            Some(Standing::Outside) => Standing::Outside,
            Some(Standing::Open) if all.all(|it| it != Standing::Unlisted) => Standing::Open,
            _ => Standing::Unlisted,
        }
    }

    fn park(&self, waiting: &mut Waiting, key: &ObjectKey) {
        if waiting.keys.len() >= waiting.kept + MAX_WAITING.max(waiting.kept) {
            let (primary, before) = (&self.watches.read()[0], waiting.keys.len());
            waiting.keys.retain(|key| primary.has(key));
            waiting.kept = waiting.keys.len();
            if let forgotten @ 1.. = before - waiting.kept {
                tracing::warn!(
                    namespace = key.namespace(),
                    forgotten,
                    "too many keys are waiting for this namespace; forgetting those without an object"
                );
            }
        }
        waiting.keys.insert(key.clone());
    }

    /// A watch of `namespace`, or of any, has been listed, has failed or has left.
    fn changed(&self, namespace: Option<&str>, is_primary: bool) {
        self.is_needed.store(true, SeqCst);
        let mut all = self.waiting.lock();
        let concerned = |name: &String| namespace.is_none_or(|it| it == name);
        all.retain(|name, waiting| match concerned(name).then(|| self.standing(name)) {
            None | Some(Standing::Unlisted) => true,
            Some(Standing::Outside) => false,
            Some(Standing::Open) => {
                self.enqueue(waiting.keys.drain());
                false
            }
        });
        drop(all);
        if let Some((namespace, handle)) = namespace.zip(self.handle.get())
            && is_primary
            && self.standing(namespace) == Standing::Outside
        {
            handle.reconsider(|key| key.namespace() == Some(namespace));
        }
    }

    fn enqueue(&self, keys: impl IntoIterator<Item = ObjectKey>) {
        let Some(queue) = self.handle.get().and_then(Handle::queue) else { return };
        let trigger = Trigger::new("its namespace was listed");
        let options = AddOptions::new().priority(LOW_PRIORITY).trigger(trigger);
        keys.into_iter().for_each(|key| queue.add_with(key, options.clone()));
    }
}

impl std::fmt::Debug for NamespaceGate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NamespaceGate").finish_non_exhaustive()
    }
}
