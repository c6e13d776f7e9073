use std::{any::Any, error::Error as StdError, fmt, hash::Hash, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{OptionFuture, join, ready},
};
use kubeloop_store::Store;
use kubeloop_workqueue::{Key, Queue, RateLimiter, Source, limiter};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Action, Context, Error, Handle, Handlers, InvalidSetting, Permit, Reconciler, RunError,
    config::Config,
    history::History,
    lifecycle::Begun,
    run::Run,
    store_runs::StoreRuns,
    store_source::{Replays, StoreSource},
};

/// Sources that feed a queue, and workers that reconcile its keys.
///
/// Make one, adjust it, then either [`run_until`](Self::run_until) it as a future, or [`start`](Self::start) and
/// [`stop`](Self::stop) it in the background. Nothing runs before that, and dropping it aborts everything.
#[must_use = "a controller does nothing until it is run, started or added to a manager"]
pub struct Controller<K: Key> {
    config: Config<K>,
    handle: Handle<K>,
    attached: Vec<Box<dyn Any + Send + Sync>>,
    background: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl<K: Key + fmt::Debug> Controller<K> {
    /// A controller with no sources yet. The name appears in logs, spans, errors and metrics.
    pub fn new(name: &str, reconciler: impl Reconciler<K>) -> Self {
        let name = Arc::<str>::from(name);
        Self {
            config: Config::new(name.clone(), reconciler),
            handle: Handle::new(name),
            attached: Vec::new(),
            background: Mutex::new(None),
        }
    }

    /// [`new`](Self::new) for a closure, whose argument types are then inferred.
    pub fn from_fn<F, Fut>(name: &str, reconcile: F) -> Self
    where
        F: Fn(K, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        Self::new(name, reconcile)
    }

    /// A controller in lasso's form: every change to `store` from now on enqueues its key, and
    /// `reconcile` gets the key with the value stored when the run starts, or `None`. A key that is
    /// [out of scope](Store::is_out_of_scope) is not reconciled, and if one leaves the store that way
    /// during its reconcile, the [`Context`] is cancelled.
    ///
    /// The initial contents and resyncs are enqueued at low priority. It comes with lasso's
    /// [rate limiter](limiter::lasso), and [keeps delays](Self::keep_delays) as lasso does.
    /// [`Store::with_backlog_bytes`] changes how much may wait for it while it is not running.
    pub fn for_store<V, F, Fut>(name: &str, store: Store<K, V>, reconcile: F) -> Self
    where
        V: Send + Sync + 'static,
        F: Fn(K, Option<Arc<V>>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        Self::for_store_with(name, store, Replays::default(), reconcile)
    }

    pub(crate) fn for_store_with<V, F, Fut>(
        name: &str,
        store: Store<K, V>,
        replays: Replays,
        reconcile: F,
    ) -> Self
    where
        V: Send + Sync + 'static,
        F: Fn(K, Option<Arc<V>>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, Error>> + Send,
    {
        let runs = StoreRuns::of(&store);
        let source = StoreSource::new(store.clone(), replays, runs.clone());
        let mut controller = Self::from_fn(name, move |key, cx| {
            let mut value = store.get(&key);
            if value.is_none() && store.has_scope() {
                // Before and after, as its part of the store may come or go in between.
                let was_outside = store.is_out_of_scope(&key);
                value = store.get(&key);
                if value.is_none() && (was_outside || store.is_out_of_scope(&key)) {
                    return ready(Ok(Action::done())).left_future();
                }
            }
            reconcile(key, value, cx).right_future()
        });
        if let Some(runs) = runs {
            controller = controller.permits(move |key| Some(runs.permit(key)));
        }
        controller.source(source).rate_limiter(limiter::lasso()).keep_delays(true)
    }

    /// Like [`for_store`](Self::for_store), but each key goes through a chain of named [`Handlers`],
    /// which may come and go while the controller runs.
    pub fn shared<V: Send + Sync + 'static>(
        name: &str,
        store: Store<K, V>,
    ) -> (Self, Handlers<K, V>) {
        Handlers::with_controller(name, store)
    }
}

impl<K: Key> Controller<K> {
    /// How its logs write a key.
    // Hidden: for a manager's snapshot.
    #[doc(hidden)]
    pub fn key_format(&self) -> fn(&K, &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.debug_key
    }

    /// Adds a source, which must sync before any reconcile starts.
    pub fn source(self, source: impl Source<K>) -> Self {
        self.handle.add_source(source).detach();
        self
    }

    /// How many reconciles may run at once, from 1 to 10,000; 16 by default. Each worker is a task of
    /// its own, so on a multi-threaded runtime they use several cores.
    pub fn workers(mut self, workers: usize) -> Self {
        self.config.workers = workers;
        self
    }

    /// Decides how long retries wait. The default is [`limiter::controller_runtime`].
    pub fn rate_limiter(mut self, limiter: impl RateLimiter<K>) -> Self {
        self.config.rate_limiter = Some(Arc::new(limiter));
        self
    }

    /// How often the longest-waiting key may be passed over; see [`kubeloop_workqueue::Builder::ageing`].
    pub fn ageing(mut self, passes: u32) -> Self {
        self.config.ageing = Some(passes);
        self
    }

    /// Makes tenants, such as namespaces, take turns within each priority, so that one's backlog does
    /// not hold up the others. `tenant_of` is called whenever a key is enqueued, and must not block or
    /// panic; see [`kubeloop_workqueue::Builder::tenants`].
    pub fn tenants<T: Hash>(mut self, tenant_of: impl Fn(&K) -> T + Send + Sync + 'static) -> Self {
        self.config.tenants = Some(Queue::builder().tenants(tenant_of));
        self
    }

    /// How many workers one of the [`tenants`](Self::tenants) may have at once, even if others are
    /// idle. There is no cap by default, so one tenant's slow reconciles can occupy every worker.
    pub fn max_workers_per_tenant(mut self, max: usize) -> Self {
        self.config.max_workers_per_tenant = Some(max);
        self
    }

    /// Whether a key's pending delay survives an earlier run, as in client-go and lasso.
    ///
    /// By default it does not: each run's outcome replaces it. A delay that is requested during the
    /// run is kept either way.
    pub fn keep_delays(mut self, keep: bool) -> Self {
        self.config.keep_delays = keep;
        self
    }

    /// Cancels the [`Context`] of a reconcile that takes longer than this. There is no limit by default.
    ///
    /// If it has not returned [a little later](Self::timeout_grace), it is dropped, and retried as an error.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.timeout = Some(timeout);
        self
    }

    /// How long a reconcile has to wrap up after its [`timeout`](Self::timeout); 5 s by default.
    /// With `Duration::MAX`, the timeout only signals.
    pub fn timeout_grace(mut self, grace: Duration) -> Self {
        self.config.timeout_grace = grace;
        self
    }

    /// Logs a warning with the key of a reconcile that takes longer than this, and again whenever its
    /// time has doubled; 30 s by default. With `Duration::MAX` there is none.
    pub fn warn_after(mut self, limit: Duration) -> Self {
        self.config.warn_after = limit;
        self
    }

    /// Records its runs there.
    // Hidden: as for `History`.
    #[doc(hidden)]
    pub fn history(mut self, history: Option<History>) -> Self {
        self.config.history = history;
        self
    }

    /// How long each source has to sync before the start fails; 2 min by default. It does not apply
    /// to a source that [waits without limit](Source::waits_without_limit).
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.config.sync_timeout = timeout;
        self
    }

    /// Whether a reconcile's panic is an error for its key, as it is by default. Otherwise it stops
    /// the controller with [`RunError::Panicked`].
    pub fn recover_panics(mut self, recover: bool) -> Self {
        self.config.recover_panics = recover;
        self
    }

    /// Whether a source that fails after the sync stops the controller, with [`RunError::SourceFailed`].
    /// A manager then stops too and gives up its Lease, so that another replica can take over.
    ///
    /// By default the failure is logged and counted, and the controller goes on without that source.
    /// A manager's `reconcile_with` turns this on.
    /// A source that finishes, as a finite stream or a closed channel does, never stops it.
    pub fn stop_on_source_failure(mut self, stop: bool) -> Self {
        self.config.stop_on_source_failure = stop;
        self
    }

    /// Recognises [conflicts](Error::conflict), which are retried quietly at first. `is_conflict` is asked
    /// about a failed reconcile's error and each of its causes. It replaces any given earlier.
    pub fn conflicts(
        mut self,
        is_conflict: impl Fn(&(dyn StdError + 'static)) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.config.conflicts = Some(Arc::new(is_conflict));
        self
    }

    /// Lets a reconcile start only if `is_open` says so just beforehand, with no `await` in between.
    ///
    /// While it says no, keys are kept and it is asked again every 100 ms. It must not block.
    /// Of several gates, all must be open. It is the simplest use of [`permits`](Self::permits).
    pub fn gate(self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        // Not as the permit's own check, which a run may repeat: a gate may count its calls.
        let closed = Permit::default().valid_while(|| false);
        self.permits(move |_| Some(if is_open() { Permit::default() } else { closed.clone() }))
    }

    /// Asks `issue` whether a key may be reconciled, just before each reconcile. It must not block.
    ///
    /// - With a valid [`Permit`] the reconcile starts, and is cancelled if that is revoked.
    /// - With `None` the key is not this controller's, and is dropped with its backoff and delay.
    ///   Whoever permits it later must enqueue it again.
    /// - With an invalid one the key keeps its worker, and `issue` is asked again every 100 ms.
    ///
    /// If this is called several times, a key needs a permit from each, and they are asked in order.
    pub fn permits(mut self, issue: impl Fn(&K) -> Option<Permit> + Send + Sync + 'static) -> Self {
        self.config.permits.push(Arc::new(issue));
        self
    }

    /// Attaches data for whoever runs the controller. A manager looks for its `Declaration`s here.
    // Hidden: the builder returns a plain controller, which knows nothing of Kubernetes.
    #[doc(hidden)]
    pub fn attach(mut self, data: impl Any + Send + Sync) -> Self {
        self.attached.push(Box::new(data));
        self
    }

    /// Whatever was [attached](Self::attach) of type `T`, in order.
    // Hidden for the reason that `attach` is.
    #[doc(hidden)]
    pub fn attached<T: Any>(&self) -> impl Iterator<Item = &T> {
        self.attached.iter().filter_map(|data| data.downcast_ref())
    }

    /// Makes this a warm standby: sources sync and the queue fills, but workers wait for `until`.
    /// If it is called again, they wait for both.
    pub fn standby(mut self, until: impl Future<Output = ()> + Send + 'static) -> Self {
        let both = join(OptionFuture::from(self.config.standby.take()), until);
        self.config.standby = Some(both.map(drop).boxed().shared());
        self
    }

    /// Runs `hook` at each start, before the sources; to start a store's producer, say. Its error fails the start.
    pub fn on_start<Fut>(mut self, hook: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Error>> + Send + 'static,
    {
        self.config.on_start =
            Some(Arc::new(move || hook().map(|it| it.map_err(Error::into_boxed)).boxed()));
        self
    }

    /// The name given at construction.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// A handle for enqueueing, adding sources, reading status and stopping. It works before the start too.
    pub fn handle(&self) -> Handle<K> {
        self.handle.clone()
    }

    /// Checks the settings now. Running and starting do so too.
    ///
    /// # Errors
    ///
    /// If the name is empty, or a number or duration is out of range.
    pub fn validate(&self) -> Result<(), InvalidSetting> {
        self.config.validate()
    }

    /// Runs until `stop` completes or [`Handle::stop`] is called, then stops gracefully: it cancels
    /// every [`Context`], starts no further reconcile, waits for the running ones, and stops the sources.
    ///
    /// Dropping the future instead aborts reconciles and sources at their next `await`.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the controller is already running, or the start hook or a source fails
    /// before sync. Being stopped before sync is no error, and a source that fails after it is one only
    /// with [`stop_on_source_failure`](Self::stop_on_source_failure).
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        self.validate()?;
        let lifecycle = &self.handle.shared.lifecycle;
        match lifecycle.begin() {
            Begun::Fresh { stopped_early: true, .. } => Ok(()),
            Begun::Fresh { guard, .. } => {
                Run::new(&self.config, &self.handle, guard).drive(stop).await
            }
            Begun::Already(_) => Err(RunError::AlreadyRunning { controller: self.name().into() }),
        }
    }

    /// Starts in the background unless already started, and waits until the workers run.
    ///
    /// After a failure or a [`stop`](Self::stop) it starts afresh, with the keys and delays that were
    /// still queued. Abandoning the wait does not abandon the start.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the start hook or a source fails, or the controller is stopped first.
    pub async fn start(&self) -> Result<(), RunError> {
        self.validate()?;
        loop {
            let state = match self.handle.shared.lifecycle.begin() {
                Begun::Already(state) if state.cancel.is_cancelled() => {
                    state.stopped().await;
                    continue;
                }
                Begun::Already(state) => state,
                Begun::Fresh { guard, .. } => {
                    let state = guard.state().clone();
                    let run = Run::new(&self.config, &self.handle, guard);
                    // Locked across the spawn, so that a later start cannot be overwritten by this one.
                    let mut background = self.background.lock();
                    // The error reaches callers through `state`.
                    let task = tokio::spawn(run.drive(std::future::pending()).map(drop));
                    *background = Some(AbortOnDropHandle::new(task));
                    state
                }
            };
            return state.started(self.name()).await;
        }
    }

    /// Stops gracefully and waits until nothing is running; see [`Handle::stop`].
    pub async fn stop(&self) {
        self.handle.stop().await;
    }
}

impl<K: Key> Drop for Controller<K> {
    fn drop(&mut self) {
        self.handle.close();
    }
}

impl<K: Key> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("name", &self.name())
            .field("phase", &self.handle.phase())
            .finish_non_exhaustive()
    }
}
