//! Cancels the reconcile of a key that leaves its store's scope.

use std::sync::Arc;

use foldhash::HashMap;
use kubeloop_store::Store;
use kubeloop_workqueue::Key;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Permit;

/// The keys that are being reconciled. A key has one run at a time. Clones share them.
#[derive(Clone)]
pub(crate) struct StoreRuns<K>(Arc<Mutex<HashMap<K, CancellationToken>>>);

struct Listed<K: Key>(StoreRuns<K>, K);

impl<K: Key> StoreRuns<K> {
    /// `None` if no key can leave `store`.
    pub(crate) fn of<V: Send + Sync + 'static>(store: &Store<K, V>) -> Option<Self> {
        store.has_scope().then(|| Self(Arc::default()))
    }

    /// It is issued before the run reads the store, so a leave is either seen there or revokes it.
    pub(crate) fn permit(&self, key: &K) -> Permit {
        let revoked = CancellationToken::new();
        self.0.lock().insert(key.clone(), revoked.clone());
        Permit::until(revoked).holding(Listed(self.clone(), key.clone()))
    }

    /// For a key that `store` has dropped.
    pub(crate) fn cancel_if_left<V: Send + Sync + 'static>(&self, store: &Store<K, V>, key: &K) {
        let running = self.0.lock().get(key).cloned();
        if let Some(revoked) = running.filter(|_| store.is_out_of_scope(key)) {
            revoked.cancel();
        }
    }
}

impl<K: Key> Drop for Listed<K> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
