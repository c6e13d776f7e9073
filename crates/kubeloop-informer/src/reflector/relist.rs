//! Fetches a complete state. Nothing reaches the store unless all of it arrived.

use std::{collections::HashSet, time::Duration};

use kubeloop_core::{Object, ResourceVersion};
use kubeloop_wire::{Error as Request, ListOptions, Query, WatchEvent, WatchStart};
use tokio::{
    task::coop::consume_budget,
    time::{Instant, timeout_at},
};

use super::{
    Position, Reflector,
    follow::Open,
    is_busy,
    staged::{Listed, Staged},
};
use crate::Error;

/// How long a streaming list may go without an object before an ordinary list takes over.
const STALL: Duration = Duration::from_secs(30);

impl<T: Object> Reflector<'_, T> {
    /// Returns the open watch if the state came as a streaming list.
    pub(super) async fn relist(&mut self, query: &Query) -> Result<Option<Open>, Error> {
        while self.context.settings.streaming_lists {
            match self.stream(query).await {
                Ok(open) => return Ok(Some(open)),
                Err(error) if self.drop_floor(&error) => {}
                Err(error) if is_busy(&error) || error.is(Request::needs_json) => {
                    return Err(error);
                }
                // Servers refuse streaming lists in many ways, and may stop doing so at any time.
                Err(error) => {
                    tracing::debug!(%error, "no streaming list; using an ordinary one");
                    break;
                }
            }
        }
        let mut page_size = self.context.settings.page_size;
        loop {
            match self.list(query, page_size).await {
                Ok(()) => return Ok(None),
                Err(error) if self.drop_floor(&error) => {}
                // Paging outlasted the server's history, and would again.
                Err(error) if error.is(Request::is_expired) && page_size != 0 => page_size = 0,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives up the minimum version if that is what the server refused, and says whether it did.
    fn drop_floor(&mut self, error: &Error) -> bool {
        let refused =
            error.is(Request::is_expired) || error.is(Request::is_too_large_resource_version);
        let dropped = refused && self.floor().is_some();
        if dropped {
            self.position = Position::Unknown;
        }
        dropped
    }

    async fn stream(&mut self, query: &Query) -> Result<Open, Error> {
        let start = WatchStart::streaming_list(self.floor());
        let mut open = Open::new(query, &self.context.client, start).await?;
        let mut staged = Staged::new();
        let mut progress = Instant::now();
        loop {
            let next = timeout_at(open.deadline.min(progress + STALL), open.watch.next()).await;
            match next.unwrap_or(Ok(None))?.ok_or(Error::NoEndMarker)? {
                WatchEvent::Added(raw) => {
                    self.mirror.stage(&mut staged, &raw);
                    progress = Instant::now();
                }
                WatchEvent::Modified(raw) => self.mirror.stage(&mut staged, &raw),
                WatchEvent::Deleted(raw) => {
                    staged.set(raw.summary().key().clone(), Listed::Deleted)
                }
                WatchEvent::Bookmark { resource_version, initial_events_end: true, .. } => {
                    self.mirror.commit(staged, Some(resource_version));
                    return Ok(open);
                }
                _ => {}
            }
            consume_budget().await;
        }
    }

    async fn list(&mut self, query: &Query, page_size: u32) -> Result<(), Error> {
        // With a minimum version the server answers from its cache, in one piece.
        let mut options = match self.floor() {
            Some(floor) => ListOptions::default().not_older_than(&floor),
            None => ListOptions::default().limit(page_size),
        };
        let mut staged = Staged::new();
        let mut version: Option<ResourceVersion> = None;
        let mut tokens = HashSet::new();
        loop {
            let mut page = query.list(&self.context.client, options).await?;
            while let Some(raw) = page.next().await? {
                self.mirror.stage(&mut staged, &raw);
                consume_budget().await;
            }
            version = version.or(page.resource_version().cloned());
            let Some(token) = page.continue_token() else { break };
            if !tokens.insert(token.to_owned()) {
                return Err(Error::RepeatedPage);
            }
            options = ListOptions::default().limit(page_size).continue_from(token);
        }
        self.mirror.commit(staged, version);
        Ok(())
    }
}
