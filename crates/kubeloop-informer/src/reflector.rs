//! The task behind an informer: one reflector per watch, all writing to one store.
//!
//! A reflector alternates between fetching a complete state (`relist`) and following changes from
//! there (`follow`). This file decides which comes next after a failure, and when.

mod claims;
mod events;
mod follow;
mod members;
mod mirror;
mod relist;
mod rescope;
mod shared;
mod staged;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use kube_client::Client;
use kubeloop_core::{
    FieldFilter, GroupVersionKind, Object, ObjectKey, ResourceInfo, ResourceVersion, describe_kind,
};
use kubeloop_retry::Backoff;
use kubeloop_store::{Changes, Pace, Writer};
use kubeloop_wire::{Discovery, Query};
pub(crate) use members::{Current, Following};
use mirror::Mirror;
pub(crate) use shared::SharedWatch;
use shared::Tap;
use tokio::{
    sync::{Mutex, Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Error, Settings, State, Status,
    admit::Admitter,
    watch::{Part, Plan},
};

/// The longest wait before looking again for a kind that is not served.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How many resumed watches in a row may break without a change before a list is tried instead.
const MAX_BROKEN_RESUMES: u32 = 3;
/// How many objects a resync announces in one write.
const RESYNC_STEP: usize = 1024;

pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) discovery: Discovery,
    pub(crate) gvk: GroupVersionKind,
    pub(crate) metadata_only: bool,
    pub(crate) optional: bool,
    pub(crate) settings: Settings,
}

pub(crate) struct Task<T> {
    pub(crate) plan: Arc<Plan>,
    pub(crate) status: watch::Sender<Status>,
    pub(crate) transitioned: watch::Sender<()>,
    pub(crate) admitter: Admitter<T>,
}

pub(crate) enum Tasks<T> {
    Fixed(Vec<Task<T>>),
    Following(Following<T>),
}

/// The store ends only after every request has been dropped, so its end is what a stop awaits.
pub(crate) async fn run<T: Object>(
    context: Context,
    tasks: Tasks<T>,
    writer: Writer<ObjectKey, T>,
    stop: CancellationToken,
) {
    let reflectors = async {
        match tasks {
            Tasks::Fixed(tasks) => run_fixed(&context, tasks, &writer).await,
            Tasks::Following(following) => following.run(&context, &writer).await,
        }
    };
    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        () = writer.unused() => {}
        () = reflectors => {}
        () = resync(&writer, context.settings.resync) => {}
    }
}

async fn run_fixed<T: Object>(
    context: &Context,
    tasks: Vec<Task<T>>,
    writer: &Writer<ObjectKey, T>,
) {
    let unsynced = AtomicUsize::new(tasks.len());
    let suspicions = Vec::from_iter(tasks.iter().map(|_| Notify::new()));
    let turns = (tasks.len() > 1).then(Mutex::default);
    let reflectors = tasks.into_iter().zip(&suspicions).map(|(task, suspicion)| {
        let (status, span) = (task.status.subscribe(), context.span(&task.plan));
        let mut reflector =
            Reflector::new(context, task, writer, turns.as_ref(), &unsynced, suspicion);
        // Boxed, so that `join_all` is compiled once for all types.
        async move { reflector.run(status, suspicion).await }.instrument(span).boxed()
    });
    join_all(Vec::from_iter(reflectors)).await;
}

impl Context {
    fn query(&self, plan: &Plan, resource: ResourceInfo, protobuf: bool) -> Query {
        let Plan { part, by_name, labels, fields, .. } = plan;
        let field = if *by_name { "metadata.name" } else { "metadata.namespace" };
        let (namespace, narrowing) = match part {
            Part::Only(name) if *by_name => (None, vec![FieldFilter::equal(field, name)]),
            Part::Only(namespace) => (Some(namespace.as_str()), Vec::new()),
            Part::AllBut(_) if !*by_name && !resource.is_namespaced() => (None, Vec::new()),
            Part::AllBut(others) => {
                (None, others.iter().map(|other| FieldFilter::not_equal(field, other)).collect())
            }
        };
        let narrowing = narrowing.into_iter().map(|term| term.expect("the field's name is valid"));
        Query::new(resource)
            .namespace(namespace)
            .labels(&labels.to_string())
            .fields(&narrowing.fold(fields.clone(), FieldFilter::and).to_string())
            .metadata_only(self.metadata_only)
            .keep_managed_fields(self.settings.keep_managed_fields)
            .idle_timeout(self.settings.idle_timeout)
            // The admitter applies a lower one. What it admits may take more as a `Value`.
            .max_decoded_bytes(
                self.settings.max_decoded_bytes.max(kubeloop_wire::MAX_DECODED_BYTES),
            )
            .protobuf(protobuf)
    }

    fn span(&self, plan: &Plan) -> tracing::Span {
        let namespace = match &plan.part {
            Part::Only(namespace) => Some(namespace.as_str()),
            Part::AllBut(_) => None,
        };
        let kind = describe_kind(&self.gvk);
        // At the error level, so that no log filter separates a failure from its kind.
        tracing::error_span!(parent: None, "watch", kind, namespace)
    }
}

async fn resync<T: Object>(writer: &Writer<ObjectKey, T>, period: Option<Duration>) {
    let Some(period) = period else { return std::future::pending().await };
    loop {
        sleep((period / 10 * 9).saturating_add((period / 5).mul_f64(fastrand::f64()))).await;
        let (mut keys, mut pace) = (writer.snapshot().map(|(key, _)| key), Pace::default());
        loop {
            let mut changes = Changes::new();
            keys.by_ref().take(RESYNC_STEP).for_each(|key| changes.touch(key));
            if changes.is_empty() {
                break;
            }
            writer.apply(changes);
            pace.step().await;
        }
    }
}

struct Reflector<'a, T> {
    context: &'a Context,
    plan: Arc<Plan>,
    mirror: Mirror<'a, T>,
    backoff: Backoff,
    /// When the delay after the last failure ends. A claim of slots does not cut it short.
    retry_at: Option<Instant>,
    protobuf: bool,
    /// Kept until the server answers 404, so that a failing discovery cannot stop a working watch.
    resource: Option<ResourceInfo>,
    /// Whether discovery last said that the kind is not served.
    absent: bool,
    position: Position,
    broken_resumes: u32,
    /// Whether the server has been initializing the kind since the watch was last healthy.
    met_initializing: bool,
    /// Whether the last list had no resourceVersion, as happens with aggregated APIs.
    unversioned: bool,
    /// What it has to catch up with since a claim of slots.
    goal: Option<claims::Goal>,
    /// Set if its changes come from a shared watch.
    tap: Option<Arc<Tap<'a>>>,
}

/// Where the next attempt starts.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// List the server's current state.
    Unknown,
    /// List any state that is not older than the applied version.
    Behind,
    /// Watch from the applied version.
    Current,
}

impl<'a, T: Object> Reflector<'a, T> {
    fn new(
        context: &'a Context,
        task: Task<T>,
        writer: &'a Writer<ObjectKey, T>,
        turns: Option<&'a Mutex<()>>,
        unsynced: &'a AtomicUsize,
        suspicion: &'a Notify,
    ) -> Self {
        Self {
            context,
            plan: task.plan.clone(),
            mirror: Mirror::new(task, writer, turns, unsynced, suspicion),
            backoff: context.settings.backoff.clone(),
            retry_at: None,
            protobuf: context.settings.protobuf,
            resource: None,
            absent: false,
            position: Position::Unknown,
            broken_resumes: 0,
            met_initializing: false,
            unversioned: false,
            goal: None,
            tap: None,
        }
    }

    async fn run(&mut self, status: watch::Receiver<Status>, suspicion: &Notify) {
        let (discovery, plan, mut listed_for) = (&self.context.discovery, self.plan.clone(), 0);
        loop {
            tokio::select! {
                biased;
                () = rescope::changed(discovery, &status, suspicion) => {
                    tracing::info!("the kind's scope has changed; listing again");
                    (self.resource, self.retry_at) = (None, None);
                }
                claims = plan.freshness.until(|it| it.needs_list > listed_for) => {
                    tracing::debug!("slots have arrived; listing again");
                    listed_for = claims.needs_list;
                }
                () = self.keep_watching() => {}
            }
            (self.position, self.goal) = (Position::Unknown, None);
        }
    }

    async fn keep_watching(&mut self) {
        loop {
            if let Some(at) = self.retry_at {
                sleep_until(at).await;
                self.retry_at = None;
            }
            if let Err(error) = self.attempt().await {
                // Unlike an addition, this cannot overflow.
                self.retry_at = Some(sleep(self.recover(error)).deadline());
            }
        }
    }

    /// Lists if need be, then follows one watch to its end.
    async fn attempt(&mut self) -> Result<(), Error> {
        let resource = self.resolve().await?;
        if !resource.is_namespaced() && !self.plan.by_name && !self.plan.is_first {
            // The first watch has the whole of a cluster-scoped kind. A recreated CRD may differ.
            self.mirror.clear().await;
            self.mirror.opened();
            self.resource = None;
            sleep(DISCOVERY_INTERVAL).await;
            return Ok(());
        }
        let only_lists = resource.supports("list") && !resource.supports("watch");
        if let Some(tap) = self.tap.as_ref().filter(|_| !only_lists)
            && (self.position != Position::Current || tap.needs_list())
        {
            self.position = Position::Unknown;
            tap.before_list(&resource).await?;
        }
        let query = self.context.query(&self.plan, resource, self.protobuf);
        let open = match self.position {
            Position::Current => None,
            Position::Unknown | Position::Behind => self.relist(&query, only_lists).await?,
        };
        self.position = if self.unversioned { Position::Unknown } else { Position::Current };
        self.follow(&query, open).await
    }

    async fn resolve(&mut self) -> Result<ResourceInfo, Error> {
        if let Some(resource) = &self.resource {
            return Ok(resource.clone());
        }
        let resolved = self.context.discovery.resolve(&self.context.gvk).await;
        let absent = resolved.as_ref().is_err_and(|error| error.is_not_served());
        // A synced watch gets here only after a 404, so two answers agree that its objects are gone.
        if absent && (self.context.optional || self.mirror.is_synced()) {
            self.mirror.clear().await;
        }
        // The wait for a kind says nothing of the server's health, and a new kind's first request
        // is answered 429.
        if std::mem::replace(&mut self.absent, absent) && resolved.is_ok() {
            self.backoff.reset();
        }
        let resource = resolved?;
        self.mirror.resolved(&resource);
        Ok(self.resource.insert(resource).clone())
    }

    /// The version that a list must not be older than, if any.
    fn min_version(&self) -> Option<ResourceVersion> {
        self.mirror.applied().filter(|_| self.position != Position::Unknown)
    }

    /// Whether a kind that was not found may count as absent. A 404 alone does not empty the store,
    /// so it is a failure, except for a first one before sync: discovery may have been out of date.
    fn may_count_as_absent(&self) -> bool {
        let repeated = self.mirror.last_error().is_some_and(|last| last.code() == Some(404));
        self.absent || !(self.mirror.is_synced() || repeated)
    }

    /// Reports `error`, sets where the next attempt starts, and says how long to wait for it.
    fn recover(&mut self, error: Error) -> Duration {
        use kubeloop_wire::Error as Request;

        if self.protobuf && error.is(Request::needs_json) {
            tracing::info!("the server sends fields that are newer than this build; using JSON");
            self.protobuf = false;
            return Duration::ZERO;
        }
        if error.is_not_served() && self.resource.take().is_some() {
            self.context.discovery.invalidate(&self.context.gvk);
        }
        let broke = error.is(Request::is_transport) || error.is(Request::is_timeout);
        // A shared watch counts its own breaks and sets the pace, and the next attempt waits for it.
        let is_resuming = (broke || is_busy(&error))
            && self.position == Position::Current
            && self.tap.as_ref().is_some_and(|tap| tap.is_resuming());
        self.broken_resumes = self.broken_resumes.saturating_add((broke && !is_resuming).into());
        let can_resume =
            is_resuming || is_busy(&error) || (broke && self.broken_resumes <= MAX_BROKEN_RESUMES);
        if error.is_not_served()
            || error.is(Request::is_too_large_resource_version)
            || matches!(error, Error::Regressed)
        {
            self.position = Position::Unknown;
        } else if self.position == Position::Current && !can_resume {
            self.position = Position::Behind;
        }

        let mut delay = if is_resuming { Duration::ZERO } else { self.backoff.next_delay() };
        if error.is_not_served() {
            delay = delay.min(DISCOVERY_INTERVAL);
        }
        let asked = error.request().and_then(Request::retry_after).unwrap_or_default();
        delay = delay.max(asked.min(MAX_RETRY_AFTER));

        let cause: &(dyn std::error::Error + 'static) = &error;
        if error.is_not_served() && self.context.optional && self.may_count_as_absent() {
            tracing::debug!(error = cause, "the optional kind is absent");
            self.mirror.failed(State::Absent, error);
            return delay;
        } else if error.is(Request::is_expired) {
            tracing::info!(error = cause, ?delay, "the watch has expired; listing again");
        } else if is_initializing(&error) && !std::mem::replace(&mut self.met_initializing, true) {
            tracing::debug!(error = cause, ?delay, "the server is not ready yet; trying again");
        } else {
            tracing::warn!(error = cause, ?delay, "the watch is failing; trying again");
        }
        self.mirror.failed(State::Failing, error);
        delay
    }
}

/// Whether the server is still filling its own cache of the kind, as it is just after a CRD is applied.
fn is_initializing(error: &Error) -> bool {
    let status = error.request().and_then(kubeloop_wire::Error::status);
    status.is_some_and(|it| it.code == 429 && it.message.contains("(re)initializing"))
}

/// Whether the server is down or overloaded, so that no other request would fare better.
fn is_busy(error: &Error) -> bool {
    error.code() == Some(429) || error.is(kubeloop_wire::Error::is_connect)
}
