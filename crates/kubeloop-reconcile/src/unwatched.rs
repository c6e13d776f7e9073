//! Says so when a reconcile depends on something that no watch of its controller can see.

use foldhash::HashSet;
use kubeloop_core::{GroupVersionKind, ObjectKey, describe_kind};
use metrics::{counter, describe_counter};
use parking_lot::Mutex;

// Hidden: the manager removes its series when a controller stops.
#[doc(hidden)]
pub const UNWATCHED_METRIC: &str = "kubeloop_unwatched_dependencies_total";

// Hidden: the manager counts the same for controllers that are wired by hand.
#[doc(hidden)]
pub fn count_unwatched(controller: &str, kind: &str, reason: &'static str) {
    describe_counter!(
        UNWATCHED_METRIC,
        "Times a controller needed an object that its watch cannot see"
    );
    let (controller, kind) = (controller.to_owned(), kind.to_owned());
    counter!(UNWATCHED_METRIC, "controller" => controller, "kind" => kind, "reason" => reason)
        .increment(1);
}

/// From the furthest to the nearest miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Unwatched {
    Undeclared,
    Unmanaged,
    Namespace,
    /// Only the controller's own children of the kind are watched.
    NoChild,
    Selector,
    /// It may be in another replica's slots.
    Shard,
}

/// What one controller has been warned of.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<HashSet<(String, Unwatched)>>);

impl Warnings {
    pub(crate) fn report(
        &self,
        controller: &str,
        key: &ObjectKey,
        gvk: &GroupVersionKind,
        why: Unwatched,
    ) {
        let (kind, name) = (describe_kind(gvk), &gvk.kind);
        let reason = match why {
            Unwatched::Undeclared | Unwatched::Unmanaged => "undeclared",
            Unwatched::Namespace => "namespace",
            Unwatched::Shard => "shard",
            Unwatched::NoChild | Unwatched::Selector => "selector",
        };
        count_unwatched(controller, &kind, reason);
        if !self.0.lock().insert((kind.clone(), why)) {
            return;
        }
        let advice = match why {
            Unwatched::Undeclared | Unwatched::NoChild => {
                format!("add `.reads::<{name}>()` to the controller, or use `client.untracked()`")
            }
            Unwatched::Unmanaged => {
                format!(
                    "add `.manages::<{name}>()` to the controller, with the type that it applies"
                )
            }
            Unwatched::Namespace => {
                "read in a namespace that the cache watches, or add it and allow `list` and `watch`"
                    .into()
            }
            Unwatched::Selector => "widen the cache's selector, or remove its transform".into(),
            Unwatched::Shard => format!(
                "it may be in another replica's share, so add `.watch(KindOf::<{name}>::new()).unsharded().read()` to the controller"
            ),
        };
        tracing::warn!(
            controller, kind, %key,
            "no watch can see what this reconcile depends on, so it is repeated every minute; {advice}"
        );
    }
}
