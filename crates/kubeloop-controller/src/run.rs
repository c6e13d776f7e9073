//! One run of a controller: start-up, supervision and stop.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};
use kubeloop_workqueue::{Key, Queue, Started};
use tokio::task::{JoinError, JoinSet};

use crate::{
    Handle, Phase, RunError, config::Config, ended, lifecycle::RunGuard, metrics::Metrics,
    worker::Worker,
};

/// Dropping it aborts whatever it has started.
pub(crate) struct Run<K: Key> {
    config: Config<K>,
    handle: Handle<K>,
    workers: JoinSet<Result<(), RunError>>,
    guard: Arc<RunGuard>,
}

impl<K: Key> Run<K> {
    pub(crate) fn new(config: &Config<K>, handle: &Handle<K>, guard: RunGuard) -> Self {
        Self {
            config: config.clone(),
            handle: handle.clone(),
            workers: JoinSet::new(),
            guard: Arc::new(guard),
        }
    }

    pub(crate) async fn drive(mut self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        let (controller, state) = (self.config.name.clone(), self.guard.state().clone());
        tracing::info!(%controller, "starting controller");
        let mut result = tokio::select! {
            biased;
            () = stop => Ok(()),
            () = state.cancel.cancelled() => Ok(()),
            result = self.serve() => result,
        };

        state.cancel.cancel();
        while let Some(worker) = self.next_to_end().await {
            result = result.and(worker);
        }
        self.handle.shared.desks.set_out(0);
        // Sources go last, since they keep alive the stores that reconciles read.
        for source in self.handle.shared.sources.cancel() {
            source.stop().await;
        }
        match &result {
            Ok(()) => tracing::info!(%controller, "controller stopped"),
            Err(error) => {
                let cause: &dyn std::error::Error = error;
                tracing::error!(%controller, error = cause, "controller failed");
                state.fail(error.clone());
            }
        }
        result
    }

    /// Starts up, and then waits for a worker to end, or for a source's failure to stop it.
    async fn serve(&mut self) -> Result<(), RunError> {
        let metrics = Metrics::new(&self.config.name, self.config.workers);
        let queue = self.handle.shared.inbox.open(|| self.config.queue()).clone();
        if let Some(hook) = &self.config.on_start {
            hook().await.map_err(|error| RunError::StartHook {
                controller: self.name(),
                error: error.into(),
            })?;
        }
        self.sync_sources(&queue).await?;
        let (sources, config) = (self.handle.shared.sources.clone(), self.config.clone());
        tokio::select! {
            biased;
            error = ended::watch(&sources, &config) => Err(error),
            result = self.work(queue, metrics) => result,
        }
    }

    async fn work(&mut self, queue: Queue<K>, metrics: Metrics) -> Result<(), RunError> {
        if let Some(signal) = self.config.standby.clone() {
            self.guard.state().enter(Phase::Standby);
            signal.await;
        }

        tracing::info!(controller = %self.config.name, workers = self.config.workers, "starting workers");
        self.guard.state().enter(Phase::Running);
        let worker = Arc::new(Worker::new(
            self.config.clone(),
            self.handle.clone(),
            queue,
            metrics,
            self.guard.clone(),
        ));
        for desk in self.handle.shared.desks.set_out(self.config.workers) {
            self.workers.spawn(worker.clone().run(desk));
        }
        self.next_to_end().await.unwrap_or(Ok(()))
    }

    /// Waits for a worker to end, and meanwhile warns of slow runs.
    async fn next_to_end(&mut self) -> Option<Result<(), RunError>> {
        let worker = tokio::select! {
            biased;
            worker = self.workers.join_next() => worker?,
            never = self.handle.shared.desks.watch(&self.config) => match never {},
        };
        Some(self.result_of(worker))
    }

    async fn sync_sources(&self, queue: &Queue<K>) -> Result<(), RunError> {
        let sources = self.handle.shared.sources.start(queue);
        let mut waits: FuturesUnordered<_> =
            sources.iter().map(|source| source.wait_synced(self.config.sync_timeout)).collect();
        while let Some(outcome) = waits.next().await {
            // A cancelled source was removed, and is no longer needed.
            if let Started::TimedOut(error) | Started::Failed(error) = outcome {
                return Err(RunError::Source { controller: self.name(), error });
            }
        }
        Ok(())
    }

    fn result_of(&self, worker: Result<Result<(), RunError>, JoinError>) -> Result<(), RunError> {
        match worker {
            Ok(result) => result,
            Err(error) if error.is_panic() => {
                Err(RunError::Panicked { controller: self.name(), message: error.to_string() })
            }
            // The runtime is shutting down.
            Err(_) => Ok(()),
        }
    }

    fn name(&self) -> String {
        self.config.name.to_string()
    }
}

impl<K: Key> Drop for Run<K> {
    fn drop(&mut self) {
        // An aborted worker runs on until it next yields; this keeps it from starting another reconcile.
        self.guard.state().cancel.cancel();
        self.handle.shared.sources.cancel();
    }
}
