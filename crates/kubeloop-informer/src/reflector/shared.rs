//! One cluster-wide watch that feeds the reflectors of a set's namespaces.
//!
//! It stores nothing. It starts at the server's version before any reflector lists, so each list is
//! at least as new, and a reflector skips the events that its list already has. Its failures become
//! the reflectors' own, which report them and list again as after any other watch's.

mod inbox;
mod routes;

use std::{sync::Arc, time::Duration};

use kubeloop_core::{ResourceInfo, ResourceVersion};
use kubeloop_retry::Backoff;
use kubeloop_store::Pace;
use kubeloop_wire::{Error as Request, Query, WatchEvent, WatchStart};
use tokio::{
    task::yield_now,
    time::{Instant, sleep, timeout_at},
};

use self::routes::Routes;
pub(super) use self::routes::Tap;
use super::{
    Context, MAX_BROKEN_RESUMES, MAX_RETRY_AFTER,
    follow::{HEALTHY, Open, VERY_SHORT, server_version},
    is_busy,
};
use crate::{Error, watch::Plan};

/// How often quiet namespaces get a bookmark while others change, as some kinds get none from the server.
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct SharedWatch {
    plan: Arc<Plan>,
    routes: Routes,
}

impl SharedWatch {
    /// `plan` is for all namespaces.
    pub(crate) fn new(plan: Arc<Plan>) -> Self {
        Self { plan, routes: Routes::default() }
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// `None` if the namespace has selectors of its own, which only the server can apply.
    pub(super) fn tap(&self, namespace: &str, plan: &Plan) -> Option<Tap<'_>> {
        let is_alike = plan.labels == self.plan.labels && plan.fields == self.plan.fields;
        is_alike.then(|| self.routes.tap(namespace))
    }

    /// Watches whenever there is a tap. Never returns.
    pub(super) async fn run(&self, context: &Context) {
        loop {
            let mut connector = Connector {
                context,
                plan: &self.plan,
                routes: &self.routes,
                backoff: context.settings.backoff.clone(),
                protobuf: context.settings.protobuf,
                broken_resumes: 0,
            };
            tokio::select! {
                biased;
                () = self.routes.reset_when_unused() => {}
                () = connector.keep_watching() => {}
            }
        }
    }
}

struct Connector<'a> {
    context: &'a Context,
    plan: &'a Plan,
    routes: &'a Routes,
    backoff: Backoff,
    protobuf: bool,
    broken_resumes: u32,
}

impl Connector<'_> {
    async fn keep_watching(&mut self) {
        loop {
            let resource = self.routes.wanted().await;
            if let Err(error) = self.attempt(resource).await {
                let delay = self.recover(error);
                sleep(delay).await;
            }
        }
    }

    async fn attempt(&mut self, resource: ResourceInfo) -> Result<(), Error> {
        let query = self.context.query(self.plan, resource, self.protobuf);
        let Some(from) = self.routes.position() else {
            let version = server_version(&query, &self.context.client).await?;
            let ordered = version.filter(|it| it.compare(it).is_some());
            if ordered.is_none() {
                tracing::info!("the kind has no ordered versions; watching each namespace");
            }
            self.routes.start_at(ordered);
            return Ok(());
        };
        let open = Open::new(&query, &self.context.client, WatchStart::After(from)).await?;
        self.routes.opened();
        let (opened, mut changed) = (Instant::now(), None);
        let outcome = self.follow(&query, open, &mut changed).await;
        let is_healthy =
            opened.elapsed() >= HEALTHY || changed.is_some_and(|at| at >= opened + VERY_SHORT);
        if is_healthy {
            self.backoff.reset();
        }
        if is_healthy || changed.is_some() {
            self.broken_resumes = 0;
        }
        outcome?;
        let is_very_short = changed.is_none() && opened.elapsed() < VERY_SHORT;
        if is_very_short { Err(Error::VeryShortWatch) } else { Ok(()) }
    }

    /// Sets `changed` to the time of the last change that moved the position.
    async fn follow(
        &self,
        query: &Query,
        Open { mut watch, deadline }: Open,
        changed: &mut Option<Instant>,
    ) -> Result<(), Error> {
        let (mut pace, mut bookmarked) = (Pace::default(), Instant::now());
        while let Ok(event) = timeout_at(deadline, pace.wait(watch.next())).await {
            match event {
                Ok(Some(WatchEvent::Bookmark { resource_version, .. })) => {
                    self.routes.bookmark(Some(&resource_version));
                    bookmarked = Instant::now();
                }
                Ok(Some(change)) => {
                    let before = self.routes.position();
                    let level = self.routes.route(change);
                    if self.routes.position() != before {
                        *changed = Some(Instant::now());
                    }
                    // Routing is faster than storing, so a burst would overflow an inbox that is being read.
                    if level.is_filling() {
                        yield_now().await;
                    }
                    if bookmarked.elapsed() >= BOOKMARK_INTERVAL {
                        self.routes.bookmark(None);
                        bookmarked = Instant::now();
                    }
                }
                Ok(None) => break,
                Err(error) if error.is_timeout() && error.code().is_none() => {
                    drop(watch);
                    return self.check_silence(query).await;
                }
                Err(error) => return Err(error.into()),
            }
            pace.step().await;
        }
        Ok(())
    }

    /// As for a reflector's own watch.
    async fn check_silence(&self, query: &Query) -> Result<(), Error> {
        let newest = self.routes.newest();
        match server_version(query, &self.context.client).await?.zip(newest) {
            Some((server, newest)) if is_after(&newest, &server) => Err(Error::Regressed),
            _ => Ok(()),
        }
    }

    /// Hands `error` to the reflectors, which log it, and says how long to wait.
    fn recover(&mut self, error: Error) -> Duration {
        if self.protobuf && error.is(Request::needs_json) {
            tracing::info!("the server sends fields that are newer than this build; using JSON");
            self.protobuf = false;
            return Duration::ZERO;
        }
        let broke = error.is(Request::is_transport) || error.is(Request::is_timeout);
        self.broken_resumes = self.broken_resumes.saturating_add(broke.into());
        let can_resume = !error.is(Request::is_too_large_resource_version)
            && (is_busy(&error) || (broke && self.broken_resumes <= MAX_BROKEN_RESUMES));
        if error.is_not_served() {
            // The reflectors wait for the kind, and ask for this watch again when it is there.
            self.backoff.reset();
        }
        let asked = error.request().and_then(Request::retry_after).unwrap_or_default();
        self.routes.failed(error, can_resume);
        self.backoff.next_delay().max(asked.min(MAX_RETRY_AFTER))
    }
}

fn is_after(a: &ResourceVersion, b: &ResourceVersion) -> bool {
    a.compare(b).is_some_and(|order| order.is_gt())
}

fn is_at_most(a: &ResourceVersion, b: &ResourceVersion) -> bool {
    a.compare(b).is_some_and(|order| order.is_le())
}
