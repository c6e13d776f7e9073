use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use futures::future::BoxFuture;
use kubeloop_store::Store;
use kubeloop_workqueue::{AddOptions, Key, LOW_PRIORITY, Trigger};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::{
    Action, Context, Controller, Deletion, Error, Handle, Transaction,
    error::catching_panics,
    finalized::{Finalized, RECHECK},
    store_source::Replays,
};

/// The named handlers of a [shared controller](Controller::shared). Clones share one chain.
///
/// Each key goes through the handlers in the order in which they were registered. A handler that
/// returns `Some` value, typically the result of a write, passes it on in place of the stored one.
///
/// An error or a panic does not stop the chain. The errors are reported together and the whole chain
/// is retried, unless every one is terminal. An [ignored](Error::ignored) error counts as `Ok(None)`.
///
/// ```
/// use std::sync::Arc;
///
/// use kubeloop_controller::Controller;
/// use kubeloop_store::Store;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kubeloop_controller::RunError> {
/// let (writer, replicas) = Store::<&str, u32>::new("replicas");
/// writer.mark_synced();
///
/// let (controller, handlers) = Controller::shared("replicas", replicas);
/// handlers.register("at-least-one", async |_, count, _| Ok(count.map(|n| Arc::new(1.max(*n))))).detach();
/// controller.start().await?;
///
/// let report = handlers.register("report", async |name, count, _| {
///     println!("{name}: {count:?}");
///     Ok(None)
/// });
/// report.remove().await;
/// # Ok(())
/// # }
/// ```
pub struct Handlers<K, V> {
    chain: Arc<Chain<K, V>>,
    store: Store<K, V>,
    handle: Handle<K>,
    replays: Replays,
}

type Call<K, V> = dyn Fn(K, Option<Arc<V>>, Context) -> BoxFuture<'static, Result<Option<Arc<V>>, Error>>
    + Send
    + Sync;

struct Chain<K, V> {
    handlers: Mutex<Vec<Arc<Handler<K, V>>>>,
    finalized: Mutex<Option<Arc<Finalized<V>>>>,
}

struct Handler<K, V> {
    name: Arc<str>,
    call: Box<Call<K, V>>,
    group: Arc<Group>,
}

/// What the handlers of one transaction share.
#[derive(Default)]
pub(crate) struct Group {
    /// Set once they are all in their chains. Until then, runs leave them out.
    is_committed: AtomicBool,
    /// Counts the calls in progress. Closed when the handlers are removed.
    calls: TaskTracker,
}

impl Group {
    pub(crate) fn commit(&self) {
        self.is_committed.store(true, SeqCst);
    }
}

/// A handler that has yet to join its chain, whatever their types.
pub(crate) trait Pending: Send + Sync {
    fn append(&self) -> Weak<dyn Prune>;
    /// Enqueues every stored key, so that the handler sees it.
    fn announce(&self);
}

impl<K: Key, V: Send + Sync + 'static> Pending for (Handlers<K, V>, Arc<Handler<K, V>>) {
    fn append(&self) -> Weak<dyn Prune> {
        let (Handlers { chain, .. }, handler) = self;
        chain.handlers.lock().push(handler.clone());
        Arc::<Chain<K, V>>::downgrade(chain)
    }

    fn announce(&self) {
        let (Handlers { store, handle, replays, .. }, handler) = self;
        let trigger = Trigger::new(format!("new handler: {}", handler.name));
        replays.send_replace(Some(trigger.clone()));
        // The source ends with the store, whose contents can still be reconciled.
        if store.end_reason().is_some()
            && let Some(queue) = handle.shared.inbox.queue()
        {
            let options = AddOptions::new().priority(LOW_PRIORITY).trigger(trigger);
            store.keys().into_iter().for_each(|key| queue.add_with(key, options.clone()));
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> Handlers<K, V> {
    pub(crate) fn with_controller(name: &str, store: Store<K, V>) -> (Controller<K>, Self)
    where
        K: fmt::Debug,
    {
        let chain = Arc::new(Chain { handlers: Mutex::default(), finalized: Mutex::default() });
        let replays = Replays::default();
        let controller = Controller::for_store_with(name, store.clone(), replays.clone(), {
            let chain = chain.clone();
            move |key, value, cx| chain.clone().run(key, value, cx)
        });
        let handle = controller.handle();
        (controller, Self { chain, store, handle, replays })
    }

    /// Appends a handler, for as long as the returned registration lives.
    ///
    /// If the controller has started, every stored key is then enqueued at low priority, in steps, so
    /// that the new handler sees it. The name appears in spans and errors, and need not be unique.
    /// A [`Transaction`] registers several at once.
    pub fn register<F, Fut>(&self, name: &str, handler: F) -> Registration
    where
        F: Fn(K, Option<Arc<V>>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Arc<V>>, Error>> + Send + 'static,
    {
        let mut transaction = Transaction::new();
        transaction.register(self, name, handler);
        transaction.commit()
    }

    pub(crate) fn prepare<F, Fut>(
        &self,
        name: &str,
        handler: F,
        group: Arc<Group>,
    ) -> Box<dyn Pending>
    where
        F: Fn(K, Option<Arc<V>>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Arc<V>>, Error>> + Send + 'static,
    {
        let call: Box<Call<K, V>> =
            Box::new(move |key, value, cx| Box::pin(handler(key, value, cx)));
        Box::new((self.clone(), Arc::new(Handler { name: name.into(), call, group })))
    }

    /// Keeps handlers from seeing a stale copy of an object whose last finalizer they have removed.
    ///
    /// `deletion` describes an object that is being deleted, and gives `None` for any other. Once the
    /// chain leaves one without finalizers, copies with its UID skip the handlers for a minute, and
    /// their key is tried again 10 s later.
    pub fn skip_finalized(
        &self,
        deletion: impl Fn(&V) -> Option<Deletion> + Send + Sync + 'static,
    ) {
        *self.chain.finalized.lock() = Some(Arc::new(Finalized::new(deletion)));
    }

    /// The names of the handlers, in order.
    pub fn names(&self) -> Vec<String> {
        self.chain.committed().iter().map(|handler| handler.name.to_string()).collect()
    }

    /// The store that the controller follows.
    pub fn store(&self) -> &Store<K, V> {
        &self.store
    }

    /// The controller's handle.
    pub fn handle(&self) -> Handle<K> {
        self.handle.clone()
    }
}

impl<K: Key, V: Send + Sync + 'static> Chain<K, V> {
    /// The handlers, with all of each transaction or none of it.
    fn committed(&self) -> Vec<Arc<Handler<K, V>>> {
        let handlers = self.handlers.lock();
        // A commit can come between two of these reads, so one "no" decides for the whole group.
        let groups = handlers.iter().map(|handler| &handler.group);
        let open = Vec::from_iter(groups.filter(|group| !group.is_committed.load(SeqCst)));
        let is_open = |group| open.iter().any(|open| Arc::ptr_eq(open, group));
        handlers.iter().filter(|handler| !is_open(&handler.group)).cloned().collect()
    }

    async fn run(
        self: Arc<Self>,
        key: K,
        mut value: Option<Arc<V>>,
        cx: Context,
    ) -> Result<Action, Error> {
        let finalized = self.finalized.lock().clone();
        if finalized
            .as_ref()
            .zip(value.as_deref())
            .is_some_and(|(finalized, value)| finalized.contains(value))
        {
            return Ok(Action::requeue_after(RECHECK));
        }

        let handlers = self.committed();
        let mut failures = Vec::new();
        for handler in handlers {
            // Taken before the check, so that a removal either is seen here or waits for this call.
            let _in_progress = handler.group.calls.token();
            if handler.group.calls.is_closed() {
                continue;
            }
            let call = catching_panics(async {
                (handler.call)(key.clone(), value.clone(), cx.clone()).await
            });
            match call.instrument(tracing::info_span!("handler", name = %handler.name)).await {
                Ok(returned) => value = returned.or(value),
                Err(error) if error.is_ignored() => {}
                Err(error) => failures.push((handler.name.clone(), error)),
            }
        }

        if let Some((finalized, value)) = finalized.zip(value) {
            finalized.remember(&value);
        }
        if failures.is_empty() { Ok(Action::done()) } else { Err(Error::of_handlers(failures)) }
    }
}

impl<K: Clone, V> Clone for Handlers<K, V> {
    fn clone(&self) -> Self {
        Self {
            chain: self.chain.clone(),
            store: self.store.clone(),
            handle: self.handle.clone(),
            replays: self.replays.clone(),
        }
    }
}

impl<K: Key, V: Send + Sync + 'static> fmt::Debug for Handlers<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handlers")
            .field("controller", &self.handle.name())
            .field("names", &self.names())
            .finish()
    }
}

/// A chain, whatever its types.
pub(crate) trait Prune: Send + Sync {
    fn prune(&self);
}

impl<K, V> Prune for Chain<K, V> {
    fn prune(&self) {
        // Dropped outside the lock, since a handler may own other registrations.
        let removed: Vec<_> = self
            .handlers
            .lock()
            .extract_if(.., |handler| handler.group.calls.is_closed())
            .collect();
        drop(removed);
    }
}

/// A handler's place in a chain, or those of a [`Transaction`]'s handlers. Dropping it removes them;
/// calls in progress finish.
#[must_use = "dropping this removes the handler; call `detach` to keep it"]
pub struct Registration {
    chains: Vec<Weak<dyn Prune>>,
    calls: TaskTracker,
    detached: bool,
}

impl Registration {
    pub(crate) fn new(chains: Vec<Weak<dyn Prune>>, group: &Group) -> Self {
        Self { chains, calls: group.calls.clone(), detached: false }
    }

    /// Removes the handler and waits for its calls in progress. Awaiting it in that handler would never end.
    pub async fn remove(self) {
        let calls = self.calls.clone();
        drop(self);
        calls.wait().await;
    }

    /// Leaves the handler in place for the rest of the controller's life.
    pub fn detach(mut self) {
        self.detached = true;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.detached {
            self.calls.close();
            self.chains.iter().filter_map(Weak::upgrade).for_each(|chain| chain.prune());
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").field("calls", &self.calls.len()).finish_non_exhaustive()
    }
}
