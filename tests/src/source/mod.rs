//! Sources, fed by real informers.

mod crds;
mod enqueue;
mod recovery;

use std::{collections::BTreeSet, time::Duration};

use kube_client::Client;
use kubeloop_cache::{Config, InformerCache};
use kubeloop_core::ObjectKey;
use kubeloop_workqueue::{Queue, Running, Source, Started, start};

use crate::support::{Env, PATIENCE, within};

const QUICKLY: Duration = Duration::from_millis(100);

/// A cache of the test's namespace.
fn cache(env: &Env, client: Client) -> InformerCache {
    InformerCache::builder(client)
        .defaults(Config::new().namespace(&env.namespace))
        .build()
        .unwrap()
}

/// A synced source and its queue.
struct Fed {
    queue: Queue<ObjectKey>,
    running: Running,
}

impl Fed {
    async fn by(source: impl Source<ObjectKey>) -> Self {
        let queue = Queue::new();
        let running = start(source, &queue);
        let outcome = running.wait_synced(PATIENCE).await;
        assert!(matches!(outcome, Started::Synced), "{outcome:?}");
        Self { queue, running }
    }

    /// Takes keys until it has seen all of `names`, and fails at any other.
    async fn expect(&self, names: &[&str]) {
        let mut missing = BTreeSet::from_iter(names.iter().copied());
        while !missing.is_empty() {
            let claim = within(&format!("the keys {missing:?}"), self.queue.next()).await.unwrap();
            assert!(names.contains(&claim.key().name()), "{} is not in {names:?}", claim.key());
            missing.remove(claim.key().name());
        }
    }
}
