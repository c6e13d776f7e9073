//! Keys that were reconciled while the primary store had no object for them.
//!
//! Such a reconcile may have found the object on the server. If that then goes during a gap in the
//! watch, no source has anything to announce, so the key is added again from here.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use kubeloop_cache::Cache;
use kubeloop_core::{GroupVersionKind, ObjectKey};
use kubeloop_informer::{State, Status};
use kubeloop_workqueue::{AddOptions, Feed, LOW_PRIORITY};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};

/// A key is kept until every watch has heard from the server this long after its reconcile began.
const MEMORY: Duration = Duration::from_secs(300);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_KEYS: usize = 100_000;

pub(super) struct AbsentKeys {
    controller: String,
    cache: Arc<dyn Cache>,
    /// All that the controller watches.
    kinds: Vec<GroupVersionKind>,
    keys: Mutex<HashMap<ObjectKey, Absence>>,
    overflow: std::sync::Once,
}

struct Absence {
    /// When the key was last reconciled, other than because it was added again from here. Otherwise
    /// frequent gaps would keep every key for ever.
    since: Instant,
    is_replayed: bool,
}

impl AbsentKeys {
    pub(super) fn new(
        controller: &str,
        cache: Arc<dyn Cache>,
        kinds: Vec<GroupVersionKind>,
    ) -> Self {
        let (keys, overflow) = (Mutex::default(), std::sync::Once::new());
        Self { controller: controller.into(), cache, kinds, keys, overflow }
    }

    pub(super) fn insert(&self, key: &ObjectKey) {
        let mut keys = self.keys.lock();
        if keys.get_mut(key).is_some_and(|absence| std::mem::take(&mut absence.is_replayed)) {
            return;
        } else if keys.len() < MAX_KEYS || keys.contains_key(key) {
            keys.insert(key.clone(), Absence { since: Instant::now(), is_replayed: false });
            return;
        }
        self.overflow.call_once(|| {
            tracing::warn!(
                controller = self.controller,
                "over {MAX_KEYS} keys have no object; the rest are not reconciled again after a gap in a watch"
            );
        });
    }

    /// The store had an object for it this time, so its next absence is a new one.
    pub(super) fn found(&self, key: &ObjectKey) {
        if let Some(absence) = self.keys.lock().get_mut(key) {
            absence.is_replayed = false;
        }
    }

    pub(super) async fn replay_after_gaps(self: Arc<Self>, feed: Feed<ObjectKey>) -> Infallible {
        let (mut gaps, mut sweeps) = (feed.gaps(), interval(SWEEP_INTERVAL));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                gap = gaps.next() => {
                    for key in self.replay(|key| gap.concerns(key.namespace())) {
                        feed.add_with(key, AddOptions::new().priority(LOW_PRIORITY).unless_retrying());
                        tokio::task::coop::consume_budget().await;
                    }
                }
                _ = sweeps.tick() => self.sweep(),
            }
        }
    }

    fn replay(&self, which: impl Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
        let mut keys = self.keys.lock();
        let picked = keys.iter_mut().filter(|(key, _)| which(key));
        let mark = |(key, absence): (&ObjectKey, &mut Absence)| {
            absence.is_replayed = true;
            key.clone()
        };
        picked.map(mark).collect()
    }

    fn sweep(&self) {
        let informers = self.kinds.iter().flat_map(|gvk| self.cache.informers(Some(gvk)));
        let (mut heard, mut forbidden) = (Instant::now(), HashSet::new());
        for watch in informers.flat_map(|it| it.watches().to_vec()) {
            let status = watch.status();
            if is_not_served(&status) {
                continue;
            } else if let Some(namespace) = watch.namespace().filter(|_| status.is_forbidden()) {
                // That may last for ever, so it keeps only its own keys.
                forbidden.insert(namespace.to_owned());
                continue;
            } else if status.failures() > 0 || status.state() == State::Starting {
                return;
            }
            heard = heard.min(status.last_contact().unwrap_or(heard));
        }
        let mut keys = self.keys.lock();
        keys.retain(|key, absence| {
            heard < absence.since + MEMORY
                || key.namespace().is_some_and(|it| forbidden.contains(it))
        });
        keys.shrink_to_fit();
    }
}

fn is_not_served(status: &Status) -> bool {
    status.state() == State::Absent || status.failure().is_some_and(|error| error.is_not_served())
}

#[cfg(test)]
mod tests {
    use kubeloop_cache::{CacheExt, InformerCache};
    use kubeloop_core::KindOf;
    use kubeloop_source::Metadata;
    use tokio::time::sleep;

    use super::*;

    const RESOURCES: &str = r#"{"kind":"APIResourceList","groupVersion":"v1","resources":[
        {"name":"secrets","singularName":"","namespaced":true,"kind":"Secret","verbs":["list","watch"]}]}"#;

    #[tokio::test(start_paused = true)]
    async fn keys_are_bounded_and_forgotten_after_a_while() {
        let server = tower::service_fn(async |_| {
            Ok::<_, Infallible>(http::Response::new(kube_client::client::Body::empty()))
        });
        let cache = InformerCache::builder(kube_client::Client::new(server, "default")).build();
        let absent = AbsentKeys::new("test", Arc::new(cache.unwrap()), Vec::new());
        let key = |n: usize| ObjectKey::cluster(&n.to_string());
        (0..=MAX_KEYS).for_each(|n| absent.insert(&key(n)));
        sleep(MEMORY / 2).await;
        absent.insert(&key(0));
        absent.replay(|it| *it == key(1)).iter().for_each(|key| absent.insert(key));
        absent.sweep();
        assert_eq!(absent.keys.lock().len(), MAX_KEYS);

        sleep(MEMORY / 2).await;
        absent.sweep();
        assert_eq!(Vec::from_iter(absent.keys.lock().keys().cloned()), [key(0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_forbidden_namespace_keeps_only_its_own_keys() {
        let server = tower::service_fn(async |request: http::Request<_>| {
            let (code, body) = match request.uri().path() {
                "/api" => (200, r#"{"kind":"APIVersions","versions":["v1"]}"#),
                "/apis" => (200, r#"{"kind":"APIGroupList","groups":[]}"#),
                "/api/v1" => (200, RESOURCES),
                _ => (403, ""),
            };
            let body = kube_client::client::Body::from(body.as_bytes().to_vec());
            http::Response::builder().status(code).body(body)
        });
        let cache = InformerCache::builder(kube_client::Client::new(server, "default"));
        let cache = cache.namespaces(["denied"]).build().unwrap();
        let gvk = GroupVersionKind::gvk("", "v1", "Secret");
        let informer = cache.informer(&KindOf::<Metadata>::dynamic(gvk.clone())).await.unwrap();
        let absent = AbsentKeys::new("test", Arc::new(cache), vec![gvk]);
        let keys = ["denied", "other"].map(|it| ObjectKey::namespaced(it, "key"));
        keys.iter().for_each(|key| absent.insert(key));
        sleep(MEMORY).await;
        assert!(informer.status().is_forbidden());
        absent.sweep();
        assert_eq!(Vec::from_iter(absent.keys.lock().keys().cloned()), keys[..1]);
    }
}
