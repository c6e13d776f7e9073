//! Waiting for conditions. Each function panics at the deadline, saying `what` it waited for.

use std::{fmt::Debug, time::Duration};

/// Long enough that only a real failure reaches it, even on a heavily loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(50);

/// Awaits `future`.
pub(crate) async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {PATIENCE:?} for {what}"))
}

/// Polls until `check` holds: `eventually("the sync", async || store.is_synced()).await`.
pub(crate) async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || check().await.then_some(())).await;
}

/// Polls until `check` gives a value.
pub(crate) async fn eventually_some<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(INTERVAL).await,
            }
        }
    })
    .await
}

/// Polls until `read` gives `expected`, and shows the last value if it never does.
pub(crate) async fn eventually_eq<T, U>(what: &str, expected: U, mut read: impl AsyncFnMut() -> T)
where
    T: PartialEq<U> + Debug,
    U: Debug,
{
    let mut last = None;
    let poll = async {
        while *last.insert(read().await) != expected {
            tokio::time::sleep(INTERVAL).await;
        }
    };
    if tokio::time::timeout(PATIENCE, poll).await.is_err() {
        panic!("waited {PATIENCE:?} for {what} to be {expected:?}; last saw {last:?}");
    }
}
