//! Where a reflector's changes come from: a watch of its own, or a shared one.

use std::future::pending;

use kube_client::Client;
use kubeloop_core::ResourceVersion;
use kubeloop_wire::{Query, RawObject, WatchEvent, WatchStart};
use tokio::time::sleep_until;

use super::{follow::Open, shared::Tap};
use crate::Error;

pub(super) enum Events<'a> {
    /// With a tap, only until it has caught up with what the shared watch has kept.
    Own(Open, Option<&'a Tap<'a>>),
    Shared(&'a Tap<'a>),
}

pub(super) enum Next {
    Put(RawObject),
    Delete(RawObject),
    Bookmark(ResourceVersion),
    Closed,
    /// Nothing has arrived for the idle timeout.
    Silence,
    /// The changes from here on have to come from the other kind of watch.
    Switch,
}

impl<'a> Events<'a> {
    pub(super) async fn open(
        query: &Query,
        client: &Client,
        tap: Option<&'a Tap<'a>>,
        from: ResourceVersion,
    ) -> Result<Self, Error> {
        match tap {
            Some(tap) if tap.open(&from).await? => Ok(Self::Shared(tap)),
            _ => Ok(Self::Own(Open::new(query, client, WatchStart::After(from)).await?, tap)),
        }
    }

    /// Ends when the server has overrun the watch's timeout. A shared watch sees to that itself.
    pub(super) fn overdue(&self) -> impl Future<Output = ()> + use<> {
        let deadline = match self {
            Self::Own(open, _) => Some(open.deadline),
            Self::Shared(_) => None,
        };
        async move {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        }
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self, applied: Option<&ResourceVersion>) -> Result<Next, Error> {
        match (self, applied) {
            (Self::Shared(tap), Some(applied)) => tap.next(applied).await,
            (Self::Shared(_), None) => Err(Error::NotWatchable),
            (Self::Own(_, Some(tap)), Some(applied)) if tap.can_take_over(applied) => {
                Ok(Next::Switch)
            }
            (Self::Own(open, _), _) => match open.watch.next().await {
                Ok(Some(WatchEvent::Added(raw) | WatchEvent::Modified(raw))) => Ok(Next::Put(raw)),
                Ok(Some(WatchEvent::Deleted(raw))) => Ok(Next::Delete(raw)),
                Ok(Some(WatchEvent::Bookmark { resource_version, .. })) => {
                    Ok(Next::Bookmark(resource_version))
                }
                Ok(None) => Ok(Next::Closed),
                Err(error) if error.is_timeout() && error.code().is_none() => Ok(Next::Silence),
                Err(error) => Err(error.into()),
            },
        }
    }
}
