use std::time::Duration;

/// Calls `attempt` at once, and again `interval` after each failure, until it succeeds.
///
/// Each error goes to `on_error` before the wait. Dropping the future cancels the wait or the
/// attempt in progress. An interval below 1 ms counts as 1 ms, so the loop never spins.
pub async fn poll<T, E, Fut>(
    interval: Duration,
    mut attempt: impl FnMut() -> Fut,
    mut on_error: impl FnMut(E),
) -> T
where
    Fut: Future<Output = Result<T, E>>,
{
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => on_error(error),
        }
        tokio::time::sleep(interval.max(Duration::from_millis(1))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tries_at_once_then_every_interval() {
        let start = Instant::now();
        let mut results = [Err("a"), Err("b"), Ok(7)].into_iter();
        let mut errors = Vec::new();
        let report = |error| errors.push((error, start.elapsed().as_secs()));
        assert_eq!(
            poll(Duration::from_secs(10), || ready(results.next().unwrap()), report).await,
            7
        );
        assert_eq!(errors, [("a", 0), ("b", 10)]);
        assert_eq!(start.elapsed().as_secs(), 20);
    }

    #[tokio::test(start_paused = true)]
    async fn a_zero_interval_neither_spins_nor_defeats_a_timeout() {
        let mut failures = 0;
        let polling = poll(Duration::ZERO, || ready(Err::<(), ()>(())), |()| failures += 1);
        assert!(timeout(Duration::from_millis(10), polling).await.is_err());
        assert!((10..=11).contains(&failures), "{failures}");
    }
}
