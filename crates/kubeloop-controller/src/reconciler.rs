use futures::future::BoxFuture;

use crate::{Action, Context, Error};

/// Brings the world in line with what a key should be. Implemented for async functions of a key and a [`Context`].
#[diagnostic::on_unimplemented(
    note = "a reconciler is an `async fn({K}, Context) -> Result<Action, Error>` whose future is `Send`",
    note = "for a closure, use `Controller::from_fn`, which infers its argument types"
)]
pub trait Reconciler<K>: Send + Sync + 'static {
    /// Reconciles one key. Called concurrently for different keys, and never for the same one.
    fn reconcile(&self, key: K, cx: Context) -> impl Future<Output = Result<Action, Error>> + Send;
}

impl<K, F, Fut> Reconciler<K> for F
where
    F: Fn(K, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Action, Error>> + Send,
{
    fn reconcile(&self, key: K, cx: Context) -> impl Future<Output = Result<Action, Error>> + Send {
        self(key, cx)
    }
}

/// [`Reconciler`] as a trait object.
pub(crate) trait DynReconciler<K>: Send + Sync {
    fn call(&self, key: K, cx: Context) -> BoxFuture<'_, Result<Action, Error>>;
}

impl<K: 'static, R: Reconciler<K>> DynReconciler<K> for R {
    fn call(&self, key: K, cx: Context) -> BoxFuture<'_, Result<Action, Error>> {
        Box::pin(self.reconcile(key, cx))
    }
}
