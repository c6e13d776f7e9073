//! Starts jobs, collects their failures, and stops them in order.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{runtime, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Error, Task, engine::Dynamic, job::Job, mandate::Mandate, recorder::Series};

pub(crate) struct Supervisor {
    pub(crate) mandate: Arc<Mandate>,
    pub(crate) grace_period: Duration,
    warm_standby: bool,
    /// Cancelled when the manager is to stop, for whatever reason.
    pub(crate) stopping: CancellationToken,
    /// Drops every job at its next `await`.
    abort: CancellationToken,
    every_replica: Group,
    leader_only: Group,
    state: Mutex<State>,
}

#[derive(Default)]
struct Group {
    stop: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    /// Set at the start. Until then jobs keep their tasks.
    runtime: Option<runtime::Handle>,
    /// The latest job of each name, until it is gone.
    jobs: BTreeMap<String, Arc<Job>>,
    /// Why the engine's controllers ended, until their names are started again.
    errors: HashMap<String, Error>,
    /// The first failure of an added task.
    failure: Option<Error>,
}

impl Supervisor {
    pub(crate) fn new(
        stopping: CancellationToken,
        grace_period: Duration,
        warm_standby: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            mandate: Arc::new(Mandate::new(stopping.clone())),
            grace_period,
            warm_standby,
            stopping,
            abort: CancellationToken::new(),
            every_replica: Group::default(),
            leader_only: Group::default(),
            state: Mutex::default(),
        })
    }

    /// Says whether the task was taken: it is not if the engine is already running that name.
    pub(crate) fn add(
        self: &Arc<Self>,
        task: Task,
        dynamic: Option<Dynamic>,
    ) -> Result<bool, Error> {
        task.validate()?;
        let stop = self.group(task.needs_leadership).stop.child_token();
        // Made before the lock is taken, so that a refused task is dropped after it is released.
        let job = Arc::new(Job::new(task, dynamic, stop));
        let mut state = self.state.lock();
        if self.stopping.is_cancelled() {
            return Err(Error::Stopping { name: job.name.clone() });
        }
        let previous = state.jobs.get(&job.name).cloned();
        match &previous {
            Some(old) if old.dynamic.is_none() || job.dynamic.is_none() => {
                return Err(Error::DuplicateName { name: job.name.clone() });
            }
            Some(old) if !old.stop.is_cancelled() => return Ok(false),
            _ => {}
        }
        state.errors.remove(&job.name);
        state.jobs.insert(job.name.clone(), job.clone());
        if let Some(runtime) = &state.runtime {
            self.launch(&job, previous.map(|old| old.gone.clone()), runtime);
        }
        Ok(true)
    }

    /// Launches the jobs added so far, and from now on each as it is added.
    pub(crate) fn start(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let runtime = state.runtime.insert(runtime::Handle::current()).clone();
        for needs_leadership in [false, true] {
            let jobs = state.jobs.values().filter(|job| job.needs_leadership == needs_leadership);
            jobs.for_each(|job| self.launch(job, None, &runtime));
        }
    }

    fn launch(
        self: &Arc<Self>,
        job: &Arc<Job>,
        previous: Option<CancellationToken>,
        runtime: &runtime::Handle,
    ) {
        let supervision = self.clone().supervise(job.clone(), previous);
        self.group(job.needs_leadership).tasks.spawn_on(supervision, runtime);
    }

    async fn supervise(self: Arc<Self>, job: Arc<Job>, previous: Option<CancellationToken>) {
        let _gone = job.gone.clone().drop_guard();
        // Two runs of one name never overlap, so one key is still never reconciled twice at once.
        if let Some(previous) = previous {
            previous.cancelled().await;
        }
        let _series = job.observer.is_some().then(|| Series::of(&job.name));
        let task = job.task.lock().take().expect("a job is launched once");
        let outcome = tokio::select! {
            biased;
            () = self.abort.cancelled() => Ok(()),
            outcome = task.run(self.mandate.clone(), self.warm_standby, job.stop.clone()) => outcome,
            outcome = self.overrun(&job), if job.dynamic.is_some() => outcome,
        };
        if let Err(error) = outcome {
            self.failed(&job, error);
        }
        job.stop.cancel();
        if let Some(observer) = &job.observer {
            observer.stop().await;
        }
        if let Some(dynamic) = &job.dynamic {
            dynamic.clean_up().await;
        }
        let mut state = self.state.lock();
        if state.is_latest(&job) {
            state.jobs.remove(&job.name);
        }
    }

    /// Completes when a job that was stopped alone has used up its grace period.
    async fn overrun(&self, job: &Job) -> Result<(), Error> {
        job.stop.cancelled().await;
        if self.stopping.is_cancelled() {
            // The manager's own period is running.
            std::future::pending::<()>().await;
        }
        sleep(self.grace_period).await;
        self.overran(vec![job.name.clone()])
    }

    /// Having no grace period is a choice, so using it up is no error.
    pub(crate) fn overran(&self, tasks: Vec<String>) -> Result<(), Error> {
        let grace_period = self.grace_period;
        if grace_period.is_zero() { Ok(()) } else { Err(Error::Overran { grace_period, tasks }) }
    }

    fn failed(&self, job: &Arc<Job>, error: Error) {
        // A controller has logged its own.
        if !matches!(error, Error::Controller(_)) {
            tracing::error!(
                task = job.name,
                error = &error as &dyn std::error::Error,
                "task failed"
            );
        }
        if job.dynamic.is_none() {
            return self.fail(error);
        }
        let mut state = self.state.lock();
        if state.is_latest(job) {
            state.errors.insert(job.name.clone(), error);
            // Under the lock, so that whoever sees the error can start the name again.
            job.stop.cancel();
        }
    }

    /// Stops the manager, which reports the first such error.
    pub(crate) fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
        self.stopping.cancel();
    }

    /// Tells the engine's controller of this name to stop, and returns it if there is anything to wait for.
    pub(crate) fn stop_dynamic(&self, name: &str) -> Option<Arc<Job>> {
        let mut state = self.state.lock();
        let job = state.jobs.get(name).filter(|job| job.dynamic.is_some())?.clone();
        job.stop.cancel();
        if state.runtime.is_some() {
            return Some(job);
        }
        state.jobs.remove(name);
        drop(state);
        job.task.lock().take();
        None
    }

    /// Asks every job to stop, those that run on every replica first, and waits until all are gone.
    pub(crate) async fn stop(&self) {
        self.refuse_additions();
        if !self.mandate.was_granted() {
            // At most they are warming up.
            self.leader_only.stop.cancel();
        }
        self.every_replica.stop().await;
        self.leader_only.stop().await;
    }

    /// Drops every job at its next `await`. [`stop`](Self::stop) waits for that.
    pub(crate) fn abort(&self) {
        self.refuse_additions();
        self.abort.cancel();
        self.every_replica.stop.cancel();
        self.leader_only.stop.cancel();
    }

    fn refuse_additions(&self) {
        // Under the lock, so that an addition is either refused or already being tracked.
        let _state = self.state.lock();
        self.stopping.cancel();
    }

    pub(crate) fn job(&self, name: &str) -> Option<Arc<Job>> {
        self.state.lock().jobs.get(name).cloned()
    }

    pub(crate) fn jobs(&self) -> Vec<Arc<Job>> {
        self.state.lock().jobs.values().cloned().collect()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    pub(crate) fn error(&self, name: &str) -> Option<Error> {
        self.state.lock().errors.get(name).cloned()
    }

    pub(crate) fn take_error(&self, name: &str) -> Option<Error> {
        self.state.lock().errors.remove(name)
    }

    /// Of each controller that was added to the manager, by name.
    pub(crate) fn readiness(&self) -> Vec<(String, Result<(), String>)> {
        let is_cold_standby = !self.warm_standby && !self.mandate.was_granted();
        let added = self.jobs().into_iter().filter(|job| job.dynamic.is_none());
        added.filter_map(|job| Some((job.name.clone(), job.readiness(is_cold_standby)?))).collect()
    }

    fn group(&self, needs_leadership: bool) -> &Group {
        if needs_leadership { &self.leader_only } else { &self.every_replica }
    }
}

impl Group {
    async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl State {
    fn is_latest(&self, job: &Arc<Job>) -> bool {
        self.jobs.get(&job.name).is_some_and(|latest| Arc::ptr_eq(latest, job))
    }
}
