//! Controllers that come and go while the manager runs.

use std::{fmt, sync::Arc};

use kubeloop_cache::{self as cache, Cache, CacheExt};
use kubeloop_controller::{Controller, Handle, SourceHandle};
use kubeloop_core::{GroupVersionKind, Object, ObjectKey};
use kubeloop_source::Kind;
use kubeloop_workqueue::Started;
use parking_lot::Mutex;

use crate::{
    Error, Manager,
    job::Job,
    private::{Private, Route},
    supervisor::Supervisor,
};

/// Starts, stops and observes named controllers at run time. Cheap to clone.
///
/// They run only while the replica leads, and stop when the manager does. Unlike a controller that is
/// [added](Manager::add), one that fails stops nothing else and does not count towards `/readyz`.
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

/// Names a watch that was [added](Engine::start_watch) to a running controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WatchId {
    gvk: GroupVersionKind,
    purpose: String,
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

/// The engine's part of a [`Job`].
pub(crate) struct Dynamic {
    handle: Handle<ObjectKey>,
    cache: Arc<dyn Cache>,
    pub(crate) private: Option<Arc<Private>>,
    watches: Mutex<Vec<Watch>>,
}

struct Watch {
    id: WatchId,
    /// Before the route, so that the source is told to stop before its informer is taken away.
    source: SourceHandle,
    _route: Option<Route>,
}

impl Engine {
    pub(crate) fn new(manager: Manager) -> Self {
        Self { manager }
    }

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
        let view = self.manager.view_for(name, caching);
        let controller = build(&view);
        if controller.name() != name {
            let requirement = "be the one that was given to `Engine::start`";
            return Err(Error::InvalidName { name: controller.name().into(), requirement });
        }
        let dynamic = Dynamic {
            handle: controller.handle(),
            cache: view.cache(),
            private: view.private(),
            watches: Mutex::default(),
        };
        self.supervisor().add(controller.into(), Some(dynamic))
    }

    /// Tells the controller to stop, at once. The future waits until its reconciles have returned and
    /// its watches and private cache are gone; dropping it is fine. So is an unknown name.
    ///
    /// Reconciles that outlast the manager's grace period are aborted, which is kept as the
    /// [`error`](Self::error). A reconcile that stops its own controller should not await this.
    pub fn stop(&self, name: &str) -> impl Future<Output = ()> + Send + use<> {
        let gone = self.supervisor().stop_dynamic(name).map(|job| job.gone.clone());
        async move {
            if let Some(gone) = gone {
                gone.cancelled().await;
            }
        }
    }

    /// Whether the name has been started, and has neither failed nor been told to stop since.
    pub fn is_running(&self, name: &str) -> bool {
        self.running_job(name).is_ok()
    }

    /// The names that are [running](Self::is_running), in order.
    pub fn running(&self) -> Vec<String> {
        let jobs = self.supervisor().jobs().into_iter();
        jobs.filter(|job| is_running(job)).map(|job| job.name.clone()).collect()
    }

    /// A running controller's handle: for its phase and sources, for enqueueing, or to await its start.
    pub fn handle(&self, name: &str) -> Option<Handle<ObjectKey>> {
        Some(dynamic(&*self.running_job(name).ok()?).handle.clone())
    }

    /// Why the name's latest run ended, if it failed. Nothing restarts it, and the error stays until
    /// the next [`start`](Self::start) or [`take_error`](Self::take_error).
    pub fn error(&self, name: &str) -> Option<Error> {
        self.supervisor().error(name)
    }

    /// Like [`error`](Self::error), and forgets it: for a name that will not be used again.
    pub fn take_error(&self, name: &str) -> Option<Error> {
        self.supervisor().take_error(name)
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
        let job = self.running_job(name)?;
        let (controller, limit) = (dynamic(&job), self.manager.core.settings.sync_timeout);
        let source = source(controller.cache.clone());
        let id = WatchId { gvk: source.kind().gvk().clone(), purpose: purpose.into() };
        let is_present = |watches: &[Watch]| watches.iter().any(|watch| watch.id == id);
        if is_present(&controller.watches.lock()) {
            return Ok(false);
        }

        let route = controller.private.as_ref().map(|private| private.route(&id.gvk));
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
        let source = job.stop.run_until_cancelled(begin).await;
        let mut watches = controller.watches.lock();
        // Asked under the lock, so that the clean-up cannot miss this watch.
        let source = source.filter(|_| is_running(&job)).ok_or_else(|| not_running(name))??;
        let is_new = !is_present(&watches);
        if is_new {
            watches.push(Watch { id, source, _route: route });
        }
        Ok(is_new)
    }

    /// The watches that were added to a controller, oldest first.
    ///
    /// # Errors
    ///
    /// If the controller is not running.
    pub fn watches(&self, name: &str) -> Result<Vec<WatchId>, Error> {
        let job = self.running_job(name)?;
        Ok(dynamic(&job).watches.lock().iter().map(|watch| watch.id.clone()).collect())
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
        let job = self.running_job(name)?;
        let picked = Vec::from_iter(self.watches(name)?.into_iter().filter(which));
        Ok(dynamic(&job).stop_watches(|id| picked.contains(id)).await)
    }

    fn supervisor(&self) -> &Arc<Supervisor> {
        &self.manager.core.supervisor
    }

    fn running_job(&self, name: &str) -> Result<Arc<Job>, Error> {
        self.supervisor().job(name).filter(|job| is_running(job)).ok_or_else(|| not_running(name))
    }
}

fn is_running(job: &Job) -> bool {
    job.dynamic.is_some() && !job.stop.is_cancelled()
}

fn dynamic(job: &Job) -> &Dynamic {
    job.dynamic.as_ref().expect("only the engine's jobs count as running")
}

fn not_running(name: &str) -> Error {
    Error::NotRunning { name: name.into() }
}

impl Dynamic {
    async fn stop_watches(&self, which: impl Fn(&WatchId) -> bool) -> usize {
        let watches = Vec::from_iter(self.watches.lock().extract_if(.., |watch| which(&watch.id)));
        for watch in &watches {
            watch.source.stop().await;
        }
        watches.len()
    }

    /// After the controller has stopped.
    pub(crate) async fn clean_up(&self) {
        self.stop_watches(|_| true).await;
        if let Some(private) = &self.private {
            private.own.stop().await;
        }
    }
}

impl fmt::Display for WatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", kubeloop_core::describe_kind(&self.gvk), self.purpose)
    }
}
