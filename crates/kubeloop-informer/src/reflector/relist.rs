//! Fetches a complete state. Nothing reaches the store unless all of it arrived.

use std::time::Duration;

use kubeloop_core::Object;
use kubeloop_wire::{
    Error as Request, List, ListOptions, Pager, Paging, Query, WatchEvent, WatchStart,
};
use tokio::time::{Instant, timeout_at};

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
    /// Returns the watch to follow, if one is open already.
    pub(super) async fn relist(
        &mut self,
        query: &Query,
        only_lists: bool,
    ) -> Result<Option<Open>, Error> {
        self.mirror.begin_list(self.min_version().is_none()).await;
        if !self.unversioned {
            let streaming = self.stream_or_list(query).await?;
            self.unversioned = self.mirror.applied().is_none();
            if !self.unversioned || only_lists {
                return Ok(streaming);
            }
        }
        // With no version to start from, a watch would miss what was deleted since the list. So it
        // is opened first. If that fails, lists still keep the store from going stale.
        let open = if only_lists {
            Err(Error::NotWatchable)
        } else {
            Open::new(query, &self.context.client, WatchStart::After("".into())).await
        };
        self.list(query).await?;
        self.unversioned = self.mirror.applied().is_none();
        if self.unversioned { open.map(Some) } else { Ok(None) }
    }

    async fn stream_or_list(&mut self, query: &Query) -> Result<Option<Open>, Error> {
        // A streaming list is a watch, of which a shared one is to be the only one.
        while self.context.settings.streaming_lists && self.tap.is_none() {
            match self.stream(query).await {
                Ok(open) => return Ok(Some(open)),
                Err(error) if self.drop_min_version(&error) => {}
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
        loop {
            match self.list(query).await {
                Err(error) if self.drop_min_version(&error) => {}
                outcome => return outcome.map(|()| None),
            }
        }
    }

    /// Gives up the minimum version if that is what the server refused, and says whether it did.
    fn drop_min_version(&mut self, error: &Error) -> bool {
        let refused =
            error.is(Request::is_expired) || error.is(Request::is_too_large_resource_version);
        let dropped = refused && self.min_version().is_some();
        if dropped {
            self.position = Position::Unknown;
        }
        dropped
    }

    async fn stream(&mut self, query: &Query) -> Result<Open, Error> {
        let start = WatchStart::streaming_list(self.min_version());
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
                WatchEvent::Modified(raw) => {
                    // It may have moved to a controller in another slot.
                    staged.set(raw.summary().key().clone(), Listed::Deleted);
                    self.mirror.stage(&mut staged, &raw);
                }
                WatchEvent::Deleted(raw) => {
                    staged.set(raw.summary().key().clone(), Listed::Deleted)
                }
                WatchEvent::Bookmark { resource_version, initial_events_end: true, .. } => {
                    self.mirror.commit(staged, Some(resource_version)).await;
                    return Ok(open);
                }
                _ => {}
            }
            staged.step().await;
        }
    }

    async fn list(&mut self, query: &Query) -> Result<(), Error> {
        let options = ListOptions::default().limit(self.context.settings.page_size);
        let mut pager = Pager::new(match self.min_version() {
            Some(version) => options.not_older_than(&version),
            None => options,
        });
        let mut staged = Staged::new();
        loop {
            let page = self.stage_page(query, pager.options(), &mut staged).await;
            match pager.advance(page)? {
                Paging::More => {}
                Paging::Restart => staged = Staged::new(),
                Paging::Complete(version) => {
                    self.mirror.commit(staged, version).await;
                    return Ok(());
                }
                Paging::Endless => return Err(Error::RepeatedPage),
            }
        }
    }

    async fn stage_page(
        &mut self,
        query: &Query,
        options: ListOptions,
        staged: &mut Staged<T>,
    ) -> Result<List, Request> {
        let mut page = query.list(&self.context.client, options).await?;
        while let Some(raw) = page.next().await? {
            self.mirror.stage(staged, &raw);
            staged.step().await;
        }
        Ok(page)
    }
}
