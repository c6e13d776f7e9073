//! Ties a replica's slots to its term.

use std::{fmt, sync::Arc, time::Duration};

use kube_client::Client;
use kubeloop_core::Declaration;
use kubeloop_leader::Elector;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    Builder, Error, LeaseError, Shard,
    api::{Api, SHARDED, leases},
    driver::Driver,
    follow::Follower,
    machine::{Answer, Request, Settings},
    shard::Activity,
    view::View,
};

const DELETE_PAUSE: Duration = Duration::from_millis(250);

/// One replica's part in a group that divides keys. It joins at most once; to join again, build another.
#[must_use = "a member does nothing until it is run"]
pub struct Member {
    group: Group,
    /// Holds and renews this member's own Lease.
    elector: Elector,
    lease_name: String,
}

/// Ends the shard when it is dropped.
struct Group {
    api: Api,
    settings: Settings,
    shard: Shard,
}

impl Member {
    /// Starts configuring a member of the group called `name`, which starts its Leases' names.
    ///
    /// The client needs what [`declarations`](Self::declarations) lists.
    pub fn builder(name: &str, client: Client) -> Builder {
        Builder::new(client, name.into())
    }

    pub(crate) fn new(
        api: Api,
        settings: Settings,
        elector: Elector,
        lease_name: String,
        shard: Shard,
    ) -> Self {
        Self { group: Group { api, settings, shard }, elector, lease_name }
    }

    /// The handle through which work gets claims and permits.
    pub fn shard(&self) -> Shard {
        self.group.shard.clone()
    }

    /// The permissions that it needs, from which a Role can be derived. Members' Leases have random
    /// names, so they cannot be confined to objects.
    pub fn declarations(&self) -> Vec<Declaration> {
        let verbs = ["get", "list", "watch", "create", "update", "delete"];
        let leases = Declaration::of_resource(leases(), &verbs);
        vec![leases.namespace(&self.group.api.namespace).needed_by("sharding")]
    }

    /// The identity with which this replica must stand for the [leader's Lease](Builder::leader_lease).
    /// It tells other members that this leader does not run their keys.
    // Hidden: for the manager, which alone has the other half: the note on the leader's Lease.
    #[doc(hidden)]
    pub fn election_identity(&self) -> String {
        format!("{}{SHARDED}", self.elector.leadership().identity())
    }

    /// Joins the group, and holds a share of the slots until `stop`.
    ///
    /// After `stop` every permit is revoked. The Lease is renewed for as long as it takes until they
    /// are dropped, each slot is released when its own are, and then the Lease is deleted.
    ///
    /// Dropping this future revokes every permit and leaves the Lease to expire.
    ///
    /// # Errors
    ///
    /// The term ended, or the group's Leases could not be followed.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let Self { group, elector, lease_name } = self;
        let (group, term) = (&group, elector.leadership());
        let take_part = async |mut views: watch::Receiver<Arc<View>>| {
            // A replica that cannot see the table must not be counted on for a share.
            if stop.run_until_cancelled(views.changed()).await.is_none() {
                return Ok(());
            }
            let work = |stopping: CancellationToken| async move {
                let me = term.lease_uid().expect("the term has begun").to_owned();
                tracing::info!(member = me, "joined the shard group");
                group.drive(Some(me), views, &stopping).await
            };
            let outcome = elector.run(stop.clone(), work).await?;
            group.shard.end();
            if let Err(error) = group.delete_lease(&lease_name).await {
                tracing::warn!(%error, "could not delete this member's Lease; it will expire");
            }
            outcome.unwrap_or(Ok(()))
        };
        let outcome = group.following(take_part).await;
        if let Err(error) = &outcome {
            tracing::error!(group = %group.api, %error, "no longer a member of the shard group");
        }
        outcome
    }

    /// For an unsharded replica that has just won the [leader's Lease](Builder::leader_lease): instead
    /// of joining, asks the members for every slot, and waits until they have released them or died.
    ///
    /// From then on, for as long as it leads, it may run every key. If the group has no Leases, this
    /// takes one list. It never gives up; failures are logged, and show in [`Shard::last_error`].
    // Hidden: for the manager, which alone has the other half: the note on the leader's Lease.
    #[doc(hidden)]
    pub async fn recall(self) {
        let group = &self.group;
        let wait = async |mut views: watch::Receiver<Arc<View>>| {
            _ = views.changed().await;
            // Only a member can fail.
            _ = group.drive(None, views, &CancellationToken::new()).await;
        };
        group.following(wait).await;
    }
}

impl Group {
    /// Runs `work` beside the watch. The first change of its receiver is the first list.
    async fn following<Fut: Future>(
        &self,
        work: impl FnOnce(watch::Receiver<Arc<View>>) -> Fut,
    ) -> Fut::Output {
        let (views, receiver) = watch::channel(Arc::default());
        let follower =
            Follower { api: &self.api, settings: self.settings, shard: &self.shard, views };
        let both = async {
            tokio::select! {
                biased;
                output = work(receiver) => output,
                never = follower.run() => match never {},
            }
        };
        both.instrument(tracing::info_span!("sharding", group = %self.api)).await
    }

    async fn drive(
        &self,
        me: Option<String>,
        views: watch::Receiver<Arc<View>>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let driver = Driver::new(self.settings, me, self.shard.clone(), views);
        driver.run(stop, 2 * self.api.deadline, |request| self.send(request)).await
    }

    /// A member that held no slots has no mark in the table, so only this gives up its share.
    async fn delete_lease(&self, name: &str) -> Result<Answer, LeaseError> {
        let began = Instant::now();
        match self.api.delete(name, json!({})).await {
            // Not after a slow failure, which has held up the stop long enough.
            Err(_) if began.elapsed() < self.settings.retry_period => {
                sleep(DELETE_PAUSE).await;
                self.api.delete(name, json!({})).await
            }
            outcome => outcome,
        }
    }

    async fn send(&self, request: Request) -> Answer {
        let outcome = self.api.perform(request).await;
        self.shard.set_error(Activity::Request, outcome.as_ref().err().cloned());
        outcome.unwrap_or_else(|error| {
            tracing::warn!(%error, "a request for the group's Leases failed");
            Answer::Unknown
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.shard.end();
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("shard", &self.group.shard)
            .field("lease", &self.elector)
            .finish_non_exhaustive()
    }
}
