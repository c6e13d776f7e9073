//! Starts jobs and stops them, in the order of their placements.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use kubeloop_controller::history::History;
use parking_lot::Mutex;
use tokio::{runtime, sync::watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    error::Error,
    job::Job,
    observer::Observer,
    placement::Placement,
    task::{Signals, Task},
    term::Term,
};

pub(crate) struct Supervisor {
    pub(crate) term: Arc<Term>,
    pub(crate) grace_period: Duration,
    warm_standby: bool,
    pub(crate) history: Option<History>,
    /// Cancelled when the manager is to stop, for whatever reason.
    pub(crate) stopping: CancellationToken,
    /// Signalled after a job is added.
    pub(crate) additions: watch::Sender<()>,
    /// Indexed by [`Placement`].
    groups: [Group; Placement::START_ORDER.len()],
    state: Mutex<State>,
}

#[derive(Default)]
struct Group {
    stop: CancellationToken,
    /// Drops its jobs at their next `await`.
    abort: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Default)]
struct State {
    /// Set at the start. Until then jobs keep their work.
    runtime: Option<runtime::Handle>,
    /// The latest job of each name, until it has finished.
    jobs: BTreeMap<String, Arc<Job>>,
    failure: Option<Error>,
}

impl Supervisor {
    pub(crate) fn new(
        stopping: CancellationToken,
        grace_period: Duration,
        warm_standby: bool,
        history: Option<History>,
    ) -> Arc<Self> {
        Arc::new(Self {
            term: Arc::new(Term::new(stopping.clone())),
            grace_period,
            warm_standby,
            history,
            stopping,
            additions: watch::Sender::default(),
            groups: Default::default(),
            state: Mutex::default(),
        })
    }

    /// For a job's [`stop`](Job::stop).
    pub(crate) fn stop_token(&self, placement: Placement) -> CancellationToken {
        self.groups[placement as usize].stop.child_token()
    }

    pub(crate) fn add_task(self: &Arc<Self>, task: Task) -> Result<(), Error> {
        task.validate()?;
        let stop = self.stop_token(task.placement);
        self.add(&Arc::new(Job::new(task, stop, |task, signals| {
            task.run(signals, pending(), |it| it)
        })))
    }

    /// The job is borrowed, so that a refused one is not dropped under the lock.
    pub(crate) fn add(self: &Arc<Self>, job: &Arc<Job>) -> Result<(), Error> {
        let mut state = self.state.lock();
        if self.stopping.is_cancelled() {
            return Err(Error::Stopping { name: job.name.clone() });
        }
        if state.jobs.get(&job.name).is_some_and(|old| !(old.is_replaceable && job.is_replaceable))
        {
            return Err(Error::DuplicateName { name: job.name.clone() });
        }
        let previous = state.jobs.insert(job.name.clone(), job.clone());
        if let Some(runtime) = &state.runtime {
            self.launch(job, previous, runtime);
        }
        self.additions.send_replace(());
        Ok(())
    }

    /// Takes a job back, and returns it, unless the jobs have been launched.
    pub(crate) fn withdraw(&self, name: &str) -> Option<Arc<Job>> {
        let mut state = self.state.lock();
        state.runtime.is_none().then(|| state.jobs.remove(name))?
    }

    /// Launches the jobs added so far, and from now on each as it is added.
    pub(crate) fn start(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let runtime = state.runtime.insert(runtime::Handle::current()).clone();
        for placement in Placement::START_ORDER {
            let jobs = state.jobs.values().filter(|job| job.placement == placement);
            jobs.for_each(|job| self.launch(job, None, &runtime));
        }
    }

    fn launch(
        self: &Arc<Self>,
        job: &Arc<Job>,
        previous: Option<Arc<Job>>,
        runtime: &runtime::Handle,
    ) {
        let supervision = self.clone().supervise(job.clone(), previous);
        self.groups[job.placement as usize].tasks.spawn_on(supervision, runtime);
    }

    async fn supervise(self: Arc<Self>, job: Arc<Job>, previous: Option<Arc<Job>>) {
        let _finished = job.finished.open_on_drop();
        // Two jobs of one name never overlap, so one key is still never reconciled twice at once.
        if let Some(previous) = previous {
            previous.finished.opened().await;
        }
        let work = job.work.lock().take().expect("a job is launched once");
        let signals = Signals {
            term: self.term.clone(),
            warm_standby: self.warm_standby,
            history: self.history.clone(),
            stop: job.stop.clone(),
            abort: self.groups[job.placement as usize].abort.clone(),
        };
        match work(signals).await {
            // Tasks stop in turn, and an earlier one may have been feeding this controller.
            Err(error) if error.is_source_failure() && self.stopping.is_cancelled() => {}
            Err(error) => self.fail(error),
            Ok(()) => {}
        }
        job.stop.cancel();
        let mut state = self.state.lock();
        if state.jobs.get(&job.name).is_some_and(|latest| Arc::ptr_eq(latest, &job)) {
            state.jobs.remove(&job.name);
        }
    }

    /// Having no grace period is a choice, so using it up is no error.
    pub(crate) fn overran(&self, tasks: Vec<String>) -> Result<(), Error> {
        let grace_period = self.grace_period;
        if grace_period.is_zero() { Ok(()) } else { Err(Error::Overran { grace_period, tasks }) }
    }

    /// Stops the manager, which reports the first such error.
    pub(crate) fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
        self.stopping.cancel();
    }

    /// Asks each group to stop, and waits until it has before asking the next.
    pub(crate) async fn stop(&self, placements: &[Placement]) {
        self.refuse_additions();
        if !self.term.has_begun() {
            // At most they are warming up.
            self.groups[Placement::Leader as usize].stop.cancel();
        }
        for &placement in placements {
            let group = &self.groups[placement as usize];
            group.stop.cancel();
            group.tasks.close();
            group.tasks.wait().await;
        }
    }

    /// Drops the groups' jobs at their next `await`. [`stop`](Self::stop) waits for that.
    pub(crate) fn abort(&self, placements: &[Placement]) {
        self.refuse_additions();
        let groups = placements.iter().map(|&placement| &self.groups[placement as usize]);
        groups.clone().for_each(|group| group.abort.cancel());
        groups.for_each(|group| group.stop.cancel());
    }

    fn refuse_additions(&self) {
        // Under the lock, so that an addition is either refused or already being tracked.
        let _state = self.state.lock();
        self.stopping.cancel();
    }

    pub(crate) fn jobs(&self) -> Vec<Arc<Job>> {
        self.state.lock().jobs.values().cloned().collect()
    }

    /// The controllers whose keys are divided.
    pub(crate) fn sharded(&self) -> Vec<Arc<dyn Observer>> {
        let jobs = self.jobs().into_iter().filter(|job| job.placement == Placement::Sharded);
        jobs.filter_map(|job| job.observer.clone()).collect()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.state.lock().failure.clone()
    }

    /// Of each controller that was added to the manager, by name.
    pub(crate) fn readiness(&self) -> Vec<(String, Result<(), String>)> {
        let is_cold_standby = !self.warm_standby && !self.term.has_begun();
        let jobs = self.jobs().into_iter();
        jobs.filter_map(|job| Some((job.name.clone(), job.readiness(is_cold_standby)?))).collect()
    }
}
