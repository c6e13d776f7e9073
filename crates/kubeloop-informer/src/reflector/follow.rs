//! Follows one watch until it ends.

use std::{cmp::Ordering, time::Duration};

use kube_client::Client;
use kubeloop_core::{Object, ResourceVersion};
use kubeloop_store::Pace;
use kubeloop_wire::{ListOptions, Query, Watch, WatchStart};
use tokio::time::{Instant, sleep_until};

use super::{
    Position, Reflector,
    events::{Events, Next},
};
use crate::Error;

/// A watch that closes sooner than this, with no change in it, has failed.
pub(super) const VERY_SHORT: Duration = Duration::from_secs(1);
/// A watch that lasts this long is healthy, and resets the backoff.
pub(super) const HEALTHY: Duration = Duration::from_secs(10);
/// How long the server may overrun the timeout that it was given.
const GRACE: Duration = Duration::from_secs(10);

pub(super) struct Open {
    pub(super) watch: Watch,
    pub(super) deadline: Instant,
}

impl Open {
    pub(super) async fn new(
        query: &Query,
        client: &Client,
        start: WatchStart,
    ) -> Result<Self, Error> {
        // Random, so that watches which started together do not all reconnect together.
        let timeout = Duration::from_secs(fastrand::u64(300..600));
        let watch = query.watch(client, start, timeout).await?;
        Ok(Self { watch, deadline: Instant::now() + timeout + GRACE })
    }
}

impl<T: Object> Reflector<'_, T> {
    /// `Ok` means that the next attempt can start at once.
    pub(super) async fn follow(&mut self, query: &Query, open: Option<Open>) -> Result<(), Error> {
        let tap = self.tap.clone();
        let mut events = match open {
            Some(open) => Events::Own(open, None),
            None => {
                let from = self.mirror.applied().ok_or(Error::NotWatchable)?;
                Events::open(query, &self.context.client, tap.as_deref(), from).await?
            }
        };
        self.mirror.opened();
        let opened = Instant::now();
        let mut healthy = std::pin::pin!(sleep_until(opened + HEALTHY));
        let mut overdue = std::pin::pin!(events.overdue());
        let (mut is_healthy, mut changed, mut pace) = (false, false, Pace::default());
        let mut call = std::pin::pin!(self.next_call());
        loop {
            self.check_goal();
            let before = self.mirror.applied();
            let event = tokio::select! {
                biased;
                () = &mut healthy, if !is_healthy => {
                    is_healthy = true;
                    self.recovered();
                    continue;
                }
                () = &mut overdue => return Ok(()),
                due = &mut call => {
                    if !self.answer(due, query).await? {
                        self.position = Position::Unknown;
                        return Ok(());
                    }
                    call.set(self.next_call());
                    continue;
                }
                event = pace.wait(events.next(before.as_ref())) => event,
            };
            // The watches share one task, so the turn lasts until the next `await`.
            drop(self.mirror.turn().await);
            match event? {
                Next::Put(raw) => self.mirror.put(&raw),
                Next::Delete(raw) => self.mirror.delete(&raw),
                Next::Bookmark(version) => {
                    self.mirror.advance(&version);
                    pace.step().await;
                    continue;
                }
                Next::Closed if !changed && opened.elapsed() < VERY_SHORT => {
                    return Err(Error::VeryShortWatch);
                }
                Next::Closed | Next::Switch => return Ok(()),
                Next::Silence => {
                    drop(events);
                    return self.check_silence(query).await;
                }
            }
            if self.mirror.applied() != before {
                changed = true;
                self.broken_resumes = 0;
                if !is_healthy && opened.elapsed() >= VERY_SHORT {
                    is_healthy = true;
                    self.recovered();
                }
            }
            pace.step().await;
        }
    }

    fn recovered(&mut self) {
        self.backoff.reset();
        self.broken_resumes = 0;
        self.met_initializing = false;
        self.mirror.recovered();
    }

    /// Silence is normal: a resource that does not change may get no bookmarks. But it is also all
    /// that a dead connection shows, or a server whose data went back in time. A list of one object
    /// tells them apart.
    async fn check_silence(&mut self, query: &Query) -> Result<(), Error> {
        let order = self.server_version(query).await?.zip(self.mirror.applied());
        match order.and_then(|(server, applied)| server.compare(&applied)) {
            Some(Ordering::Less) => Err(Error::Regressed),
            _ => Ok(()),
        }
    }

    pub(super) async fn server_version(
        &mut self,
        query: &Query,
    ) -> Result<Option<ResourceVersion>, Error> {
        server_version(query, &self.context.client).await
    }
}

pub(super) async fn server_version(
    query: &Query,
    client: &Client,
) -> Result<Option<ResourceVersion>, Error> {
    let mut page = query.list(client, ListOptions::default().limit(1)).await?;
    while page.next().await?.is_some() {}
    Ok(page.resource_version().cloned())
}
