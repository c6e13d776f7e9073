//! What happens around each call of the user's function.

use std::{mem, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use kubeloop_cache::Cache;
use kubeloop_client::{Client, NewEvent};
use kubeloop_controller::{Action, Context, Error, Reconciler};
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey};
use kubeloop_informer::WatchHandle;
use kubeloop_source::Metadata;
use kubeloop_workqueue::{AddOptions, Cause, LOW_PRIORITY, Trigger};

use crate::{
    Children, children,
    group_kind::GroupKind,
    hub::Hub,
    run::{Primary, Run},
    tracker::{News, Target, Version},
    unwatched::Warnings,
    watch::{AnyWatch, OnDemand, Watch},
};

/// From this many failures in a row, a passing fault no longer explains them.
const RECURRING_FAILURES: u32 = 10;
/// In milliseconds, and spread so that keys which started together do not stay together.
const POLL_DELAY: std::ops::Range<u64> = 45_000..60_000;

/// What the reconciles of one controller share.
pub(crate) struct Shared {
    pub(crate) hub: Arc<Hub>,
    /// It belongs to no reconcile.
    pub(crate) client: Client,
    pub(crate) cache: Arc<dyn Cache>,
    pub(crate) primary: GroupVersionKind,
    /// The primary first.
    pub(crate) kinds: Vec<GroupKind>,
    pub(crate) watches: Vec<Arc<dyn AnyWatch>>,
    pub(crate) on_demand: Vec<OnDemand>,
    pub(crate) versions: children::Versions,
    pub(crate) warnings: Warnings,
    pub(crate) triggers_on_own_writes: bool,
    pub(crate) records_failures: bool,
}

impl Shared {
    pub(crate) fn kind_number(&self, gvk: &GroupVersionKind) -> Option<usize> {
        self.kinds.iter().position(|kind| kind.is(gvk))
    }

    pub(crate) fn watches_of(&self, kind: usize) -> impl Iterator<Item = &dyn AnyWatch> {
        self.watches.iter().map(|watch| &**watch).filter(move |watch| watch.kind() == kind)
    }

    pub(crate) fn is_served(&self, kind: usize) -> bool {
        self.watches_of(kind).any(|watch| watch.resource().is_some())
    }

    pub(crate) fn child_watches(&self) -> impl Iterator<Item = &dyn AnyWatch> {
        self.watches.iter().map(|watch| &**watch).filter(|watch| watch.has_children())
    }

    fn cause_of(&self, (target, news): &(Target, News)) -> Cause {
        let (event, version) = match news {
            News::Stored(it) => {
                ("changed during the previous reconcile", Some(it.number.to_string()))
            }
            News::Changed => ("changed or deleted during the previous reconcile", None),
        };
        Cause {
            event,
            object: Some(format!("{} {}", self.kinds[target.kind], target.key)),
            version,
        }
    }

    pub(crate) fn warn(&self, key: &ObjectKey, uid: &str, reason: &str, note: &str) {
        let regarding = ObjectReference {
            api_version: Some(self.primary.api_version()),
            kind: Some(self.primary.kind.clone()),
            namespace: key.namespace().map(Into::into),
            name: Some(key.name().into()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        if self.records_failures {
            let event = NewEvent::warning(regarding, reason).action("Reconcile").note(note);
            self.client.recorder().record(event);
        }
    }
}

pub(crate) struct Tracked<P, F> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) primary: Arc<Watch<P>>,
    pub(crate) reconcile: F,
}

impl<P, F, Fut> Reconciler<ObjectKey> for Tracked<P, F>
where
    P: Object,
    F: Fn(Arc<P>, Client) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Action, Error>> + Send,
{
    async fn reconcile(&self, key: ObjectKey, cx: Context) -> Result<Action, Error> {
        let run = Arc::new(Run::begin(self.shared.clone(), &key, cx));
        let mut ending = Ending { run: &run, outcome: Outcome::Dropped };
        let result = self.run(&run).await;
        ending.outcome = match &result {
            Ok(Ran::Through(_)) => Outcome::Good,
            Ok(Ran::NotPermitted) => Outcome::Postponed,
            Ok(Ran::WithoutObject) => Outcome::Gone,
            Err(reason) if reason.is_ignored() => Outcome::Good,
            Err(error) => Outcome::Failed(error.to_string(), error.is_terminal()),
        };
        result.map(|ran| match ran {
            Ran::Through(action) => action,
            Ran::NotPermitted => Action::requeue(),
            Ran::WithoutObject => Action::done(),
        })
    }
}

/// How far a reconcile has come without an error.
enum Ran {
    Through(Action),
    /// The controller may not run it after all.
    NotPermitted,
    WithoutObject,
}

impl<P, F, Fut> Tracked<P, F>
where
    P: Object,
    F: Fn(Arc<P>, Client) -> Fut,
    Fut: Future<Output = Result<Action, Error>>,
{
    async fn run(&self, run: &Arc<Run>) -> Result<Ran, Error> {
        let (key, client) = (&run.id.key, self.shared.client.observed_by(run.clone()));
        // The kind may be optional and missing, or the key outside the cache's namespaces.
        let Some(informer) = self.primary.informer() else { return Ok(Ran::WithoutObject) };
        let watches = informer.watches();
        let Some(watch) = watches.iter().find(|watch| watch.covers(key)) else {
            return Ok(Ran::WithoutObject);
        };
        self.refuse_undecodable(run, &client, watch).await?;
        let object = tokio::select! {
            biased;
            object = client.get_from(&informer, key) => object,
            () = run.cx.cancelled() => return Ok(Ran::NotPermitted),
        };
        let is_stored = informer.store().entry(key).is_some();
        drop(informer);
        self.refuse_undecodable(run, &client, watch).await?;
        let Some(object) = object? else {
            // If the watch is behind, what was found must be kept to compare with what that brings.
            return Ok(if is_stored { Ran::Through(Action::done()) } else { Ran::WithoutObject });
        };
        // The permit was valid before the read, which may have waited.
        if !run.cx.is_permitted() {
            return Ok(Ran::NotPermitted);
        }

        let meta = object.meta();
        let primary = run.primary.get_or_init(|| Primary {
            uid: meta.uid.clone().unwrap_or_default(),
            generation: meta.generation,
            is_transformed: watch.is_transformed(),
        });
        if self.shared.child_watches().next().is_some() {
            self.shared.hub.tracker.lock().own(&run.id, &primary.uid);
        }
        let mut finalized = Ok(false);
        if meta.deletion_timestamp.is_some() {
            // First, so that a reconcile which fails on such an object cannot hold it up.
            let children = Children::new(&client, Some(run.clone()), meta);
            finalized = Box::pin(children.finalize()).await;
        }
        if matches!(finalized, Ok(true)) {
            return Ok(Ran::Through(Action::done()));
        }
        let result = (self.reconcile)(object, client).await;
        finalized?;
        result.map(Ran::Through)
    }

    /// The store has its last good version, which may have been paused or deleted since.
    async fn refuse_undecodable(
        &self,
        run: &Arc<Run>,
        client: &Client,
        watch: &WatchHandle,
    ) -> Result<(), Error> {
        let Some(problem) = self.primary.undecodable(watch, &run.id.key) else { return Ok(()) };
        let summary = problem.summary();
        let uid = summary.uid().into();
        run.primary.get_or_init(|| Primary { uid, generation: None, is_transformed: false });
        if summary.details().is_some_and(|details| self.primary.note_deletion(summary, details)) {
            // Its metadata is enough to clean up after it.
            let kind = KindOf::<Metadata>::dynamic(self.shared.primary.clone());
            let metadata = client.untracked().live().of(&kind);
            let live = Box::pin(metadata.get(&run.id.key)).await?;
            // Only the watch knows whether `orphan` has come and gone. It will wake the key again.
            let is_known =
                |it: &Arc<Metadata>| Version::of_meta(&it.metadata) == Version::of(summary);
            let Some(live) = live.filter(is_known) else {
                return Err(Error::ignored("it has changed, or is gone"));
            };
            if Box::pin(Children::new(client, Some(run.clone()), &live.metadata).finalize()).await?
            {
                return Err(Error::ignored("it has been let go"));
            }
        }
        let cause = problem.decode_error().map_or_else(|| problem.to_string(), ToString::to_string);
        Err(Error::terminal(format!("the object does not fit the operator's type: {cause}")))
    }
}

enum Outcome {
    Good,
    Postponed,
    /// It did not find its object.
    Gone,
    /// With the message, and whether it is terminal.
    Failed(String, bool),
    Dropped,
}

/// Ends a reconcile in the tracker, also after a panic or a timeout.
struct Ending<'a> {
    run: &'a Run,
    outcome: Outcome,
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let (run, is_good) = (self.run, matches!(self.outcome, Outcome::Good));
        let (shared, hub, key) = (&run.shared, &run.shared.hub, &run.id.key);
        let (is_current, unanswered, (mut outcome, failures)) = {
            let mut tracker = hub.tracker.lock();
            (
                tracker.is_running(&run.id),
                tracker.unanswered(&run.id),
                tracker.end(&run.id, is_good),
            )
        };
        if !is_current {
            // The object went meanwhile, and what the reconcile remembered since must go too.
            return hub.forget(key);
        }
        if is_good {
            run.children.forget_others(hub, key);
        }
        let missed = mem::take(&mut outcome.missed);
        for key in hub.keys_to_wake(outcome) {
            hub.enqueue_because(key, missed.iter().map(|it| || shared.cause_of(it)));
        }
        if matches!(self.outcome, Outcome::Gone) {
            // No sooner: the event of a new object of that name may have been waiting for the end.
            return hub.forget(key);
        }
        // A failed read that the reconcile passed over. A kind that is not served has a watch for that.
        if run.needs_polling() || (is_good && unanswered.iter().any(|&kind| shared.is_served(kind)))
        {
            let delay = Duration::from_millis(fastrand::u64(POLL_DELAY));
            let options = AddOptions::new().after(delay).priority(LOW_PRIORITY);
            hub.enqueue(
                key.clone(),
                options.trigger(Trigger::new("a poll of what no watch can see")),
            );
        }

        let is_recurring = failures >= RECURRING_FAILURES;
        let note = match &self.outcome {
            Outcome::Failed(message, is_terminal) if *is_terminal || is_recurring => message,
            Outcome::Dropped if is_recurring && std::thread::panicking() => {
                "the reconcile panicked"
            }
            Outcome::Dropped if is_recurring => "the reconcile timed out",
            _ => return,
        };
        if let Some(primary) = run.primary.get() {
            shared.warn(key, &primary.uid, "ReconcileFailed", note);
        }
    }
}
