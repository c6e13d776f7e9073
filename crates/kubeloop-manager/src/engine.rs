//! Controllers that come and go while the manager runs.

use std::{future::pending, sync::Arc};

use kubeloop_cache::{self as cache, Cache, CacheExt};
use kubeloop_controller::{Controller, Handle};
use kubeloop_core::{Object, ObjectKey};
use kubeloop_source::Kind;
use kubeloop_workqueue::Started;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;

use crate::{
    engine_state::{Instance, State, Watch, WatchId},
    error::Error,
    job::Job,
    latch::Latch,
    manager::Manager,
    private_cache::PrivateCache,
    supervisor::Supervisor,
    task::{Signals, Task},
};

/// Starts, stops and observes named controllers at run time. Cheap to clone.
///
/// They run only while the replica leads, and stop when the manager does. Unlike a controller that is
/// [added](Manager::add), one that fails stops nothing else and does not count towards `/readyz`.
///
/// They are never [sharded](crate::Builder::sharding), so a controller that starts them must be
/// [`unsharded`](crate::ControllerBuilder::unsharded).
#[derive(Clone, Debug)]
pub struct Engine {
    manager: Manager,
}

/// Where a controller of the [`Engine`] keeps the kinds that it watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caching {
    /// In a cache of its own, which has the manager's namespaces and selectors and stops with the
    /// controller. It reads other kinds as the manager does.
    Private,
    /// In the manager's cache, where an informer runs until its last user has gone.
    Shared,
}

impl Manager {
    /// The engine, for controllers that come and go.
    pub fn engine(&self) -> Engine {
        Engine { manager: self.clone() }
    }
}

impl Engine {
    /// Starts the controller that `build` makes from a view of the manager, unless one of this name is
    /// running. Returns whether it did; of concurrent calls, exactly one does.
    ///
    /// It does not wait. In the background the controller waits for the manager to run, for any earlier
    /// run of the name to be gone, and for leadership. Starting clears the name's [`error`](Self::error).
    ///
    /// # Errors
    ///
    /// If the controller has another name or an invalid setting, something that was added to the manager
    /// has this name, or the manager is stopping.
    pub fn start(
        &self,
        name: &str,
        caching: Caching,
        build: impl FnOnce(&Manager) -> Controller<ObjectKey>,
    ) -> Result<bool, Error> {
        if self.is_running(name) {
            return Ok(false);
        }
        let view = self.view_for(name, caching);
        let controller = build(&view);
        if controller.name() != name {
            let requirement = "be the one that was given to `Engine::start`";
            return Err(Error::InvalidName { name: controller.name().into(), requirement });
        }
        let (core, handle, task) =
            (&self.manager.core, controller.handle(), Task::from(controller).divided(None));
        task.validate()?;
        if core.sharding.is_some() && !core.supervisor.term.has_begun() {
            tracing::info!(
                controller = name,
                "the engine's controllers are not sharded, so this one waits until this replica leads"
            );
        }
        let (stop, finished) = (core.supervisor.stop_token(task.placement), Latch::default());
        let instance = Arc::new(Instance {
            handle,
            cache: view.cache(),
            private: view.private.clone(),
            watches: Mutex::default(),
            stop: stop.clone(),
            finished: finished.clone(),
        });
        let (state, supervisor, own) =
            (core.engine.clone(), Arc::downgrade(&core.supervisor), instance.clone());
        let job = Job::new(task, stop, async move |task, signals| {
            let supervisor = supervisor.upgrade().expect("it is running this job");
            run_isolated(task, signals, &own, &state, &supervisor).await;
            Ok(())
        });
        // Made before the lock is taken, so that a refused one is dropped after it is released.
        let job = Arc::new(Job {
            counts_towards_readiness: false,
            is_replaceable: true,
            finished,
            ..job
        });
        let mut state = self.state();
        if state.running(name).is_some() && !core.supervisor.stopping.is_cancelled() {
            return Ok(false);
        }
        core.supervisor.add(&job)?;
        state.errors.remove(name);
        state.controllers.insert(name.into(), instance);
        Ok(true)
    }

    /// The view from which the controller of this name is built.
    fn view_for(&self, name: &str, caching: Caching) -> Manager {
        let manager = &self.manager;
        let mut view = match caching {
            Caching::Shared => manager.view(manager.cache(), None),
            Caching::Private => {
                let private = PrivateCache::new(manager.core.informers.fork(), manager.cache());
                manager.view(Arc::new(private.routed.clone()), Some(private))
            }
        };
        view.controller_name = Some(name.into());
        view
    }

    /// Tells the controller to stop, at once. The future waits until its reconciles have returned and
    /// its watches and private cache are gone; dropping it is fine. So is an unknown name.
    ///
    /// Reconciles that outlast the manager's grace period are aborted, which is kept as the
    /// [`error`](Self::error). A reconcile that stops its own controller should not await this.
    pub fn stop(&self, name: &str) -> impl Future<Output = ()> + Send + use<> {
        let mut state = self.state();
        let instance = state.controllers.get(name).cloned().inspect(|it| it.stop.cancel());
        let withdrawn = instance.as_ref().and_then(|_| self.manager.core.supervisor.withdraw(name));
        if let Some(job) = &withdrawn {
            state.controllers.remove(name);
            job.finished.open();
        }
        drop(state);
        // A job outlives its instance by a moment, and holds the name until then.
        let finished = instance.map(|instance| instance.finished.clone()).or_else(|| {
            let mut jobs = self.manager.core.supervisor.jobs().into_iter();
            let is_ending =
                |job: &Arc<Job>| job.name == name && job.is_replaceable && job.stop.is_cancelled();
            jobs.find(is_ending).map(|job| job.finished.clone())
        });
        async move {
            if let Some(finished) = finished {
                finished.opened().await;
            }
        }
    }

    /// Whether the name has been started, and has neither failed nor been told to stop since.
    pub fn is_running(&self, name: &str) -> bool {
        self.instance(name).is_ok()
    }

    /// The names that are [running](Self::is_running), in order.
    pub fn running(&self) -> Vec<String> {
        let state = self.state();
        state.controllers.keys().filter(|name| state.running(name).is_some()).cloned().collect()
    }

    /// A running controller's handle: for its phase and sources, for enqueueing, or to await its start.
    pub fn handle(&self, name: &str) -> Option<Handle<ObjectKey>> {
        Some(self.instance(name).ok()?.handle.clone())
    }

    /// Why the name's latest run ended, if it failed. Nothing restarts it, and the error stays until
    /// the next [`start`](Self::start) or [`take_error`](Self::take_error).
    pub fn error(&self, name: &str) -> Option<Error> {
        self.state().errors.get(name).cloned()
    }

    /// Like [`error`](Self::error), and forgets it: for a name that will not be used again.
    pub fn take_error(&self, name: &str) -> Option<Error> {
        self.state().errors.remove(name)
    }

    /// Adds the watch that `source` makes from the controller's cache, unless the controller has one
    /// for this kind and `purpose`. Returns whether it did.
    ///
    /// The watch is added only once its informer has synced, whatever its [`if_missing`](Kind::if_missing).
    /// After an error, or if the future is dropped, nothing is left, and asking again is safe.
    ///
    /// # Errors
    ///
    /// If the controller is not running, the kind is not served or is forbidden, or the manager's sync
    /// timeout passes.
    pub async fn start_watch<T: Object>(
        &self,
        name: &str,
        purpose: &str,
        source: impl FnOnce(Arc<dyn Cache>) -> Kind<T>,
    ) -> Result<bool, Error> {
        let (controller, limit) = (self.instance(name)?, self.manager.core.settings.sync_timeout);
        let source = source(controller.cache.clone());
        let id = WatchId { gvk: source.kind().gvk().clone(), purpose: purpose.into() };
        let is_present = |watches: &[Watch]| watches.iter().any(|watch| watch.id == id);
        if is_present(&controller.watches.lock()) {
            return Ok(false);
        }

        let reservation = controller.private.as_ref().map(|private| private.reserve(&id.gvk));
        let begin = async {
            // The source would retry until its timeout, where this fails at the server's first refusal.
            let informer = controller.cache.informer(source.kind()).await?;
            informer.wait_synced(limit).await.map_err(cache::Error::from)?;
            let source = controller.handle.add_source(source);
            // A controller that is waiting for its turn begins the source along with its others.
            if source.status().is_some()
                && let Started::TimedOut(error) | Started::Failed(error) =
                    source.wait_synced(limit).await
            {
                return Err(Error::Watch(error));
            }
            Ok(source)
        };
        let source = controller.stop.run_until_cancelled(begin).await;
        let mut watches = controller.watches.lock();
        // Asked under the lock, so that the clean-up cannot miss this watch.
        let source =
            source.filter(|_| controller.is_running()).ok_or_else(|| not_running(name))??;
        let is_new = !is_present(&watches);
        if is_new {
            watches.push(Watch { id, source, _reservation: reservation });
        }
        Ok(is_new)
    }

    /// The watches that were added to a controller, oldest first.
    ///
    /// # Errors
    ///
    /// If the controller is not running.
    pub fn watches(&self, name: &str) -> Result<Vec<WatchId>, Error> {
        Ok(self.instance(name)?.watches.lock().iter().map(|watch| watch.id.clone()).collect())
    }

    /// Stops the added watches that `which` picks, and returns how many there were. An informer that
    /// nothing else uses stops too.
    ///
    /// # Errors
    ///
    /// If the controller is not running.
    pub async fn stop_watches(
        &self,
        name: &str,
        which: impl FnMut(&WatchId) -> bool,
    ) -> Result<usize, Error> {
        let instance = self.instance(name)?;
        let picked = Vec::from_iter(self.watches(name)?.into_iter().filter(which));
        Ok(instance.stop_watches(|id| picked.contains(id)).await)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.manager.core.engine.lock()
    }

    fn instance(&self, name: &str) -> Result<Arc<Instance>, Error> {
        self.state().running(name).cloned().ok_or_else(|| not_running(name))
    }
}

fn not_running(name: &str) -> Error {
    Error::NotRunning { name: name.into() }
}

/// Runs a controller whose failure stops nothing else, and cleans up after it.
async fn run_isolated(
    task: Task,
    signals: Signals,
    instance: &Arc<Instance>,
    state: &Mutex<State>,
    supervisor: &Supervisor,
) {
    let name = task.name.clone();
    let overrun = async {
        instance.stop.cancelled().await;
        if supervisor.stopping.is_cancelled() {
            // The manager's own grace period is running.
            pending::<()>().await;
        }
        sleep(supervisor.grace_period).await;
        supervisor.overran(vec![name.clone()])
    };
    let report = |outcome: Result<(), Error>| {
        // Under one lock, so that whoever sees the error can start the name again.
        let mut state = state.lock();
        if let Some(error) = outcome.err().filter(|_| state.is_latest(&name, instance)) {
            state.errors.insert(name.clone(), error);
        }
        instance.stop.cancel();
    };
    task.run(signals, overrun, report).await;
    instance.stop_watches(|_| true).await;
    if let Some(private) = &instance.private {
        private.own.stop().await;
    }
    let mut state = state.lock();
    if state.is_latest(&name, instance) {
        state.controllers.remove(&name);
    }
}
