use std::{error::Error, mem, sync::Arc};

use foldhash::HashSet;
use futures::FutureExt;
use kube_core::Resource;
use kubeloop_cache::Cache;
use kubeloop_core::{Details, GroupVersionKind, ObjectKey, describe_kind};
use kubeloop_retry::poll;
use kubeloop_workqueue::Feed;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Rule;
use crate::POLL_INTERVAL;

/// How many owners may wait for their kind to be served.
const MAX_HELD_BACK: usize = 100_000;

/// Which of an object's owner references count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owners {
    /// Every one.
    #[default]
    All,
    /// Only the first that is marked as the controller.
    Controller,
}

enum Scope {
    Known {
        namespaced: bool,
    },
    /// The kind is not served. These owners have the namespaces of their children.
    Unknown(HashSet<ObjectKey>),
}

pub(super) async fn begin<T: Resource + 'static>(
    cache: Arc<dyn Cache>,
    gvk: GroupVersionKind,
    which: Owners,
    feed: Feed<ObjectKey>,
) -> Rule<T, ObjectKey> {
    let attempt = || async {
        match cache.resolve(&gvk).await {
            Ok(resource) => Ok(Scope::Known { namespaced: resource.is_namespaced() }),
            // Waiting here would fail a controller whose own kind is optional.
            Err(error) if error.is_not_served() => Ok(Scope::Unknown(HashSet::default())),
            Err(error) => Err(error),
        }
    };
    let scope = poll(POLL_INTERVAL, attempt, |error| {
        let kind = describe_kind(&gvk);
        tracing::warn!(kind, error = &error as &dyn Error, "could not look up the owner's kind");
        feed.retrying(error);
    });
    let scope = Arc::new(Mutex::new(scope.await));
    feed.recovered();

    let is_unknown = matches!(*scope.lock(), Scope::Unknown(_));
    let lookup = is_unknown.then(|| {
        AbortOnDropHandle::new(tokio::spawn(
            await_kind(cache, gvk.clone(), scope.clone(), feed).boxed(),
        ))
    });
    Rule::Now(Arc::new(move |change, keys| {
        let _owned_by_the_rule = &lookup;
        let mut add = |owner: ObjectKey| match &mut *scope.lock() {
            Scope::Known { namespaced } => keys.add(scoped(owner, *namespaced)),
            Scope::Unknown(held) if held.len() < MAX_HELD_BACK => _ = held.insert(owner),
            Scope::Unknown(_) => {
                let kind = describe_kind(&gvk);
                tracing::warn!(kind, %owner, "skipping an owner whose kind is not served");
            }
        };
        for child in change.sides() {
            for name in owners(&child.details(), &gvk, which) {
                add(ObjectKey::new(child.namespace(), name));
            }
        }
    }))
}

async fn await_kind(
    cache: Arc<dyn Cache>,
    gvk: GroupVersionKind,
    scope: Arc<Mutex<Scope>>,
    feed: Feed<ObjectKey>,
) {
    tokio::time::sleep(POLL_INTERVAL).await;
    let resource = poll(
        POLL_INTERVAL,
        || cache.resolve(&gvk),
        |error| {
            tracing::debug!(error = &error as &dyn Error, "the owner's kind is still unknown");
        },
    );
    let namespaced = resource.await.is_namespaced();
    let before = mem::replace(&mut *scope.lock(), Scope::Known { namespaced });
    if let Scope::Unknown(held) = before {
        held.into_iter().for_each(|owner| feed.add(scoped(owner, namespaced)));
    }
}

fn scoped(owner: ObjectKey, namespaced: bool) -> ObjectKey {
    if namespaced { owner } else { ObjectKey::cluster(owner.name()) }
}

/// The names of the matching owners.
fn owners<'a>(
    child: &'a Details,
    gvk: &GroupVersionKind,
    which: Owners,
) -> impl Iterator<Item = &'a str> {
    let (all, count) = match which {
        Owners::All => (true, usize::MAX),
        Owners::Controller => (false, 1),
    };
    let considered = child.owners().filter(move |it| all || it.is_controller).take(count);
    // A malformed `apiVersion` gives a group with a slash in it, which matches no kind.
    let matching = considered.filter(|it| {
        let group = it.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        group == gvk.group && it.kind == gvk.kind
    });
    matching.map(|it| it.name)
}
