//! Tells when an operator has nothing left to do.

use std::{cmp::Ordering, collections::BTreeMap, time::Duration};

use futures::{FutureExt, future::try_join_all};
use kubeloop_controller::Phase;
use kubeloop_core::{ObjectKey, ResourceVersion, describe_kind};
use kubeloop_envtest::proxy::{Request, Select};
use kubeloop_informer::{self as informer, Monitor, WatchHandle};
use kubeloop_manager::{Activity, Manager};
use kubeloop_workqueue::Standing;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Test, admin::text, test::State};

const INTERVAL: Duration = Duration::from_millis(5);
const MAX_REASONS: usize = 8;

/// A key that an idle operator will reconcile later.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DelayedKey {
    /// The controller's name.
    pub controller: String,
    /// The key, as the logs write it: `namespace/name`.
    pub key: String,
    /// How long from now.
    pub due_in: Duration,
    /// Whether it is backing off, after an error or an `Action::requeue`.
    pub is_retry: bool,
}

impl Test {
    /// Waits until the operator has seen everything on the server and has nothing left to do, so that
    /// a test can assert what it did and did not do. It returns the keys that are waiting for later.
    ///
    /// That is when, twice in a row, each watch agrees with a fresh list, no event is undelivered, no
    /// key is queued or running, and no write is in flight. Its Events are then written too. It cannot
    /// know of a task of your own that is asleep, or of a derived collection that is not listed in
    /// [`Manager::collections`]. A [killed](Self::kill) operator is idle.
    ///
    /// With `--shard`, every slot must also have started, which takes a Lease duration after each start.
    ///
    /// # Errors
    /// If the operator was refused with a 403, has ended, or is still busy at the timeout. The message
    /// then says with what, which exposes a reconcile that keeps triggering itself.
    pub async fn idle(&self) -> Result<Vec<DelayedKey>, Error> {
        self.idle_but_for(None).await
    }

    /// Makes every delayed key due now, and says how many there were. It stands in for a paused clock,
    /// but the time that a reconcile reads does not change.
    pub fn skip_delays(&self) -> usize {
        self.skip(false)
    }

    pub(crate) fn skip(&self, retries_only: bool) -> usize {
        match &*self.state.lock() {
            State::Running(manager, _) => manager.skip_delays(retries_only),
            State::Restarting | State::Stopped => 0,
        }
    }

    /// `held` is a resource whose watches are known to lag.
    pub(crate) async fn idle_but_for(&self, held: Option<&str>) -> Result<Vec<DelayedKey>, Error> {
        let mut reasons = BTreeMap::<String, usize>::new();
        let wait = async {
            let mut quiet_since = None;
            loop {
                self.check_permitted().await?;
                let writes = self.last_write();
                let (busy, delayed) = self.look(held).await?;
                let is_quiet = busy.is_empty() && writes == self.last_write();
                if is_quiet && quiet_since == Some(writes) {
                    return self.check_permitted().await.map(|()| delayed);
                }
                quiet_since = is_quiet.then_some(writes);
                busy.into_iter().for_each(|reason| *reasons.entry(reason).or_default() += 1);
                sleep(INTERVAL).await;
            }
        };
        let limit = self.scope.timeout;
        match timeout_at(Instant::now() + limit, wait).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let mut reasons = Vec::from_iter(reasons);
                reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
                let reasons = reasons
                    .iter()
                    .take(MAX_REASONS)
                    .map(|(it, count)| format!("\n  {it} ({count} times)"));
                let writes = self.proxy().requests(&own_writes());
                let last = writes.iter().rev().take(3).rev().map(|it| format!("\n  {it:?}"));
                let (reasons, last, count) =
                    (String::from_iter(reasons), String::from_iter(last), writes.len());
                Err(format!("the operator was not idle within {limit:?}:{reasons}\nIt has sent {count} writes.{last}").into())
            }
        }
    }

    /// Whether a watch has yet to see something, for an operator that is otherwise idle.
    pub(crate) async fn is_behind(&self) -> Result<bool, Error> {
        Ok(!self.look(None).await?.0.is_empty())
    }

    fn last_write(&self) -> Option<Instant> {
        self.proxy().requests(&own_writes()).last().map(Request::received)
    }

    /// Why it is busy, and its delayed keys.
    async fn look(&self, held: Option<&str>) -> Result<(Vec<String>, Vec<DelayedKey>), Error> {
        let manager: Manager = {
            let mut state = self.state.lock();
            match &mut *state {
                State::Stopped => return Ok(Default::default()),
                State::Restarting => return Ok((vec!["it is restarting".into()], Vec::new())),
                State::Running(manager, run) => match run.now_or_never() {
                    None => manager.clone(),
                    Some(ended) => {
                        *state = State::Stopped;
                        ended??;
                        return Err("the operator has stopped".into());
                    }
                },
            }
        };
        let before = manager.activity();
        let mut busy = busy_with(&before);
        if busy.is_empty() {
            let watches = before
                .informers
                .iter()
                .flat_map(|it| it.watches().to_vec().into_iter().map(move |watch| (it, watch)));
            let lags =
                try_join_all(watches.map(|(informer, watch)| self.lag(informer, watch, held)));
            busy.extend(lags.await?.into_iter().flatten());
            manager.client().recorder().flush().await;
        }
        let after = manager.activity();
        busy.extend(busy_with(&after));
        busy.sort();
        busy.dedup();
        Ok((busy, delayed(&after)))
    }

    /// How the watch is behind the server, if it is. A list's own version counts the whole cluster,
    /// so the objects are compared.
    async fn lag(
        &self,
        informer: &Monitor,
        watch: WatchHandle,
        held: Option<&str>,
    ) -> Result<Option<String>, Error> {
        let (status, kind) = (watch.status(), describe_kind(informer.gvk()));
        let resource = match (status.state(), status.resource()) {
            (informer::State::Absent | informer::State::Stopped, _) => return Ok(None),
            (_, Some(resource)) if held == Some(resource.plural()) => return Ok(None),
            (informer::State::Watching, Some(resource)) => resource,
            (state, _) => return Ok(Some(format!("the watch on {kind} is {state:?}"))),
        };
        let selectors = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", &watch.labels().to_string())
            .append_pair("fieldSelector", &watch.fields().to_string())
            .finish();
        let path = kubeloop_wire::path(resource, watch.namespace(), None, None)?;
        let live = self.scope.admin.list_metadata(&format!("{path}?{selectors}")).await?;
        let mut live = std::collections::HashMap::<_, _>::from_iter(live.iter().map(|object| {
            let metadata = &object["metadata"];
            let key = ObjectKey::new(metadata["namespace"].as_str(), text(&metadata["name"]));
            (key, ResourceVersion::new(text(&metadata["resourceVersion"])))
        }));
        live.retain(|key, _| watch.covers(key));

        let applied = watch.status().applied_version().cloned();
        // An object that is filtered out, or does not decode, is seen and not stored.
        let is_seen = |key, version: &ResourceVersion| {
            informer.summary(key).is_some_and(|it| it.resource_version() == version)
                || applied.as_ref().and_then(|it| it.compare(version)).is_some_and(Ordering::is_ge)
        };
        let unseen =
            live.iter().find(|(key, version)| !is_seen(key, version)).map(|(key, _)| key.clone());
        let gone =
            || informer.keys().into_iter().find(|key| watch.covers(key) && !live.contains_key(key));
        Ok(unseen
            .or_else(gone)
            .map(|key| format!("the watch on {kind} has yet to see a change to {key}")))
    }
}

/// The writes that a reconcile makes and waits for.
pub(crate) fn own_writes() -> Select {
    Select::writes().when(|request| {
        let is_review = request
            .group()
            .is_some_and(|it| ["authentication.k8s.io", "authorization.k8s.io"].contains(&it));
        !is_review
            && !matches!(request.resource(), Some("leases" | "events"))
            && request.query("dryRun").is_none()
    })
}

fn busy_with(activity: &Activity) -> Vec<String> {
    let mut busy = Vec::new();
    for controller in &activity.controllers {
        let name = &controller.name;
        if controller.phase != Phase::Running {
            busy.push(format!("the controller {name} is {:?}", controller.phase));
        }
        let unready = controller.sources.iter().filter(|source| !source.is_ready());
        busy.extend(unready.map(|source| format!("the controller {name} waits for {source}")));
        let due = controller.keys.iter().filter(|(_, it)| !matches!(it, Standing::Delayed { .. }));
        busy.extend(
            due.take(MAX_REASONS)
                .map(|(key, _)| format!("the controller {name} is reconciling {key}")),
        );
    }
    let behind = activity.informers.iter().filter(|informer| informer.is_delivering());
    busy.extend(behind.map(|it| format!("events for {} are undelivered", describe_kind(it.gvk()))));
    busy.extend(activity.propagating.iter().map(|it| format!("changes to {it} are propagating")));
    busy.extend((activity.writes_in_flight > 0).then(|| "a write is in flight".into()));
    busy.extend(activity.awaits_slots.then(|| "not all slots have started".into()));
    busy
}

fn delayed(activity: &Activity) -> Vec<DelayedKey> {
    let mut all = Vec::new();
    for controller in &activity.controllers {
        for (key, standing) in &controller.keys {
            if let Standing::Delayed { until, is_retry } = *standing {
                let (controller, key) = (controller.name.clone(), key.clone());
                all.push(DelayedKey { controller, key, due_in: until - Instant::now(), is_retry });
            }
        }
    }
    all.sort_by_key(|it| it.due_in);
    all
}
