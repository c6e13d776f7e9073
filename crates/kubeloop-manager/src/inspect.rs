//! Reads an [`Inspection`] off a manager.

mod keys;
mod runs;

use std::{
    cmp::Reverse, collections::BTreeMap, error::Error as StdError, future::ready, sync::Arc,
};

use kubeloop_collections::Registry;
use kubeloop_controller::history::message;
use kubeloop_core::{describe_kind, with_causes};
use kubeloop_informer::Monitor;

use crate::{
    error::Error,
    inspection::{
        CollectionReport, HistoryReport, Inspection, LeadershipReport, ServerReads, ShardReport,
        WatchReport, WebhookReport, WebhooksReport,
    },
    manager::Manager,
    namespaces,
    probes::Probe,
    task::Task,
};

const UNDECODABLE_NAMED: usize = 5;

impl Manager {
    /// What its watches, controllers, election, webhooks and collections are doing.
    ///
    /// It takes time in proportion to the keys that are queued or failing, and waits up to a second
    /// for each collection whose function is running. It holds up no worker meanwhile, but it does
    /// not yield: in a big program, call it in `spawn_blocking`.
    #[inline]
    pub fn inspect(&self) -> Inspection {
        let core = &self.core;
        let informers = core.informers();
        let mut watches = Vec::from_iter(informers.iter().flat_map(watches_of));
        watches.sort_by(|a, b| (&a.kind, a.store).cmp(&(&b.kind, b.store)));
        let webhooks = core.webhooks.lock().clone();
        let failed = core.engine.lock().errors.clone().into_iter();
        Inspection {
            name: core.name.clone(),
            is_stopping: core.supervisor.stopping.is_cancelled(),
            leadership: core.leadership.as_ref().map(|it| LeadershipReport {
                state: it.state(),
                identity: it.identity().into(),
                holder: it.holder(),
                error: it.last_error().map(|error| describe(&error)),
            }),
            shard: core.sharding.as_ref().map(|it| {
                let held = it.shard.held();
                ShardReport {
                    layout: it.layout,
                    slots: held.len(),
                    ranges: held.to_string(),
                    blocked: it.shard.blocked().map(|cause| describe(&cause)),
                    error: it.shard.last_error().map(|error| describe(&error)),
                }
            }),
            watches,
            namespaces: namespaces::reports(&informers),
            controllers: self.controller_reports(),
            failed_controllers: failed.map(|(name, error)| (name, describe(&error))).collect(),
            collections: collections_in(&core.collections),
            webhooks: webhooks.map(|report| report()),
            server_reads: self.server_reads(),
            history: (core.supervisor.history.as_ref())
                .map(|it| HistoryReport { bytes: it.bytes(), limit: it.limit() }),
        }
    }

    /// The collections that [`inspect`](Self::inspect) shows. Give it to each one's
    /// [builder](kubeloop_collections::Builder::registry).
    pub fn collections(&self) -> Registry {
        self.core.collections.clone()
    }

    /// Adds the task and a readiness check of its name, or neither. `tallies` gives each path with how many requests it accepted, denied and failed.
    // Hidden: for `kubeloop-operator`, since a manager knows no webhooks.
    #[doc(hidden)]
    pub fn add_webhook_server(
        &self,
        task: Task,
        readiness: impl Fn() -> Result<(), Box<dyn StdError + Send + Sync>> + Send + Sync + 'static,
        tallies: impl Fn() -> Vec<(String, [u64; 3])> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let (name, readiness, probes) = (task.name.clone(), Arc::new(readiness), &self.core.probes);
        let check = readiness.clone();
        probes
            .add(Probe::Ready, &name, move || ready(check().map_err(|it| it.to_string().into())))?;
        self.add(task).inspect_err(|_| probes.remove(Probe::Ready, &name))?;
        probes.note_serving();

        let report = |(path, [accepted, denied, failed]): (_, [_; 3])| WebhookReport {
            path,
            accepted,
            denied,
            failed,
        };
        *self.core.webhooks.lock() = Some(Arc::new(move || WebhooksReport {
            problem: readiness().err().map(|it| it.to_string()),
            paths: tallies().into_iter().map(report).collect(),
        }));
        Ok(())
    }

    #[inline]
    fn server_reads(&self) -> Vec<ServerReads> {
        let mut counts = BTreeMap::<_, u64>::new();
        for it in [self.client(), self.server_client()].iter().flat_map(|it| it.fallbacks()) {
            *counts.entry((it.kind, it.verb, it.reason, it.advice)).or_default() += it.count;
        }
        let mut reads =
            Vec::from_iter(counts.into_iter().map(|((kind, verb, reason, advice), count)| {
                ServerReads { kind, verb, reason, advice: advice.map(Into::into), count }
            }));
        reads.sort_by_key(|it| Reverse(it.count));
        reads
    }
}

#[inline]
fn watches_of((cache, informer): &(String, Monitor)) -> Vec<WatchReport> {
    let (watches, objects, backlog) = (informer.watches(), informer.objects(), informer.backlog());
    let reports = watches.iter().map(|watch| {
        let status = watch.status();
        let mut selectors = vec![watch.labels().to_string(), watch.fields().to_string()];
        selectors.retain(|it| !it.is_empty());
        let undecodable = status.undecodable().values().take(UNDECODABLE_NAMED);
        WatchReport {
            kind: describe_kind(informer.gvk()),
            rust_type: informer.type_name(),
            cache: cache.clone(),
            namespace: watch.namespace().map(Into::into),
            selector: selectors.join(","),
            is_sharded: watch.is_sharded(),
            is_stale: watch.is_stale(),
            state: status.state(),
            error: status.failure().map(|error| describe(error)),
            failures: status.failures(),
            lists: status.lists(),
            resource_version: status.applied_version().map(ToString::to_string),
            quiet_for: status.last_contact().map(|it| it.elapsed()),
            undecodable: status.undecodable().len(),
            undecodable_errors: undecodable.map(|error| describe(error)).collect(),
            store: informer.store_id(),
            objects,
            backlog,
        }
    });
    reports.collect()
}

#[inline]
fn collections_in(registry: &Registry) -> Vec<CollectionReport> {
    let reports = registry.outline().into_iter().map(|it| CollectionReport {
        name: it.name,
        store: it.id,
        is_synced: it.is_synced,
        is_busy: it.is_busy,
        values: it.len,
        inputs: it.inputs,
        fetches: it.fetches,
    });
    reports.collect()
}

fn describe(error: &dyn StdError) -> String {
    message(with_causes(error))
}
