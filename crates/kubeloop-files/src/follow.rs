//! The task that writes what a reader finds to the stores.

use std::{collections::BTreeMap, mem, path::PathBuf, time::Duration};

use kubeloop_core::{Object, ObjectKey};
use kubeloop_store::{Changes, Ended, Pace, Writer};
use tokio::task::{JoinError, spawn_blocking};

use crate::{Problem, reader::Reader};

const PROBLEMS_METRIC: &str = "kubeloop_file_problems";

pub(crate) struct Follower<T> {
    pub(crate) objects: Writer<ObjectKey, T>,
    pub(crate) problems: Writer<PathBuf, Problem>,
    pub(crate) labels: [(&'static str, String); 2],
}

impl<T: Object> Follower<T> {
    pub(crate) async fn run(self, reader: Reader<T>, interval: Duration) {
        let has_panicked = tokio::select! {
            _ = async { tokio::join!(self.objects.unused(), self.problems.unused()) } => false,
            error = self.follow(reader, interval) => error.is_panic(),
        };
        self.count(0);
        if has_panicked {
            tracing::error!(labels = ?self.labels, "reading a folder panicked; it is no longer followed");
            self.objects.end(Ended::Panicked);
            self.problems.end(Ended::Panicked);
        }
    }

    async fn follow(&self, mut reader: Reader<T>, interval: Duration) -> JoinError {
        let mut problems = BTreeMap::new();
        loop {
            let update;
            (update, reader) = match spawn_blocking(move || (reader.look(), reader)).await {
                Ok(both) => both,
                Err(error) => return error,
            };
            if let Some(mut update) = update {
                if let Some(mut changes) = update.changes {
                    self.objects.prepare(&mut changes, &mut Pace::default()).await;
                    self.objects.apply(changes);
                    self.objects.mark_synced();
                } else {
                    // Nothing shows that the files which were bad have been mended.
                    let folders = mem::replace(&mut update.problems, problems.clone());
                    update.problems.extend(folders);
                }
                self.report(&problems, &update.problems);
                problems = update.problems;
            }
            // At every look, since a recorder may be installed later.
            self.count(problems.len());
            tokio::time::sleep(interval).await;
        }
    }

    fn report(&self, old: &BTreeMap<PathBuf, Problem>, new: &BTreeMap<PathBuf, Problem>) {
        let mut changes = Changes::new();
        for path in old.keys().filter(|path| !new.contains_key(*path)) {
            tracing::info!(path = %path.display(), "the problem with this path is over");
            changes.remove(path.clone());
        }
        for (path, problem) in new.iter().filter(|(path, it)| old.get(*path) != Some(it)) {
            tracing::warn!(%problem, "some objects are not as their files say, until this is mended");
            changes.insert(path.clone(), problem.clone().into());
        }
        self.problems.apply(changes);
        self.problems.mark_synced();
    }

    fn count(&self, problems: usize) {
        metrics::describe_gauge!(PROBLEMS_METRIC, "Files of a followed folder that have a problem");
        metrics::gauge!(PROBLEMS_METRIC, &self.labels).set(problems as f64);
    }
}
