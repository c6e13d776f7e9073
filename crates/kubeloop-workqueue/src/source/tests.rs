use std::{error::Error, future::pending, io, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, timeout};

use super::*;

const LIMIT: Duration = Duration::from_secs(120);

struct Scripted {
    script: fn(Feed<u8>) -> BoxFuture<'static, Result<(), BoxError>>,
    patient: bool,
}

#[async_trait::async_trait]
impl Source<u8> for Scripted {
    async fn run(&self, feed: Feed<u8>) -> Result<(), BoxError> {
        (self.script)(feed).await
    }

    fn name(&self) -> String {
        "widgets".into()
    }

    fn waits_without_limit(&self) -> bool {
        self.patient
    }
}

fn source(script: fn(Feed<u8>) -> BoxFuture<'static, Result<(), BoxError>>) -> Scripted {
    Scripted { script, patient: false }
}

fn stuck() -> Scripted {
    source(|feed| {
        feed.retrying("first");
        feed.retrying(io::Error::other("not served"));
        pending().boxed()
    })
}

#[tokio::test(start_paused = true)]
async fn status_follows_failures_before_and_after_sync_while_the_outcome_stays() {
    let script = |feed: Feed<u8>| {
        async move {
            let steps: [fn(&Feed<u8>); 5] = [
                |f| f.retrying("early"),
                Feed::recovered,
                Feed::mark_synced,
                |f| f.retrying("late"),
                Feed::recovered,
            ];
            feed.add(7);
            for step in steps {
                sleep(Duration::from_secs(2)).await;
                step(&feed);
            }
            sleep(Duration::from_secs(2)).await;
            Err("gave up".into())
        }
        .boxed()
    };
    let queue = Queue::new();
    let running = start(source(script), &queue);
    sleep(Duration::from_secs(1)).await;
    for (text, synced, ready) in [
        ("widgets: starting", false, false),
        ("widgets: retrying: early", false, false),
        ("widgets: starting", false, false),
        ("widgets: synced", true, true),
        ("widgets: retrying: late", true, false),
        ("widgets: synced", true, true),
        ("widgets: failed: gave up", true, false),
    ] {
        let status = running.status();
        assert_eq!(
            (&*status.to_string(), status.is_synced(), status.is_ready()),
            (text, synced, ready)
        );
        sleep(Duration::from_secs(2)).await;
    }
    assert!(matches!(running.wait_synced(Duration::ZERO).await, Started::Synced));
    assert_eq!(queue.try_next().unwrap().trigger().unwrap().as_str(), "widgets");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_source_and_its_last_error_for_every_waiter() {
    let (source, begun) = (Arc::new(stuck()), Instant::now());
    let running = start(source.clone(), &Queue::new());
    let (first, second) =
        tokio::join!(running.wait_synced(LIMIT), running.wait_synced(Duration::MAX));
    for outcome in [first, second, running.wait_synced(LIMIT).await] {
        let Started::TimedOut(error) = outcome else { panic!("{outcome:?}") };
        assert_eq!(
            with_cause(&error),
            "timed out after 120s waiting for widgets to sync: not served"
        );
        assert!(error.is_timeout() && error.source().unwrap().is::<io::Error>());
    }
    assert_eq!(begun.elapsed(), LIMIT);
    sleep(LIMIT).await;
    assert_eq!(Arc::strong_count(&source), 1, "the source was left running");
}

#[tokio::test(start_paused = true)]
async fn a_patient_source_outlasts_the_limit_and_stopping_it_is_not_success() {
    let running = start(Box::new(Scripted { patient: true, ..stuck() }), &Queue::new());
    assert!(timeout(100 * LIMIT, running.wait_synced(LIMIT)).await.is_err());
    assert_eq!(running.status().state(), SourceState::Retrying);
    let (outcome, ()) = tokio::join!(running.wait_synced(LIMIT), running.stop());
    assert!(matches!(outcome, Started::Cancelled));
    assert_eq!(running.status().to_string(), "widgets: stopped: not served");
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_fail_the_start_and_finishing_counts_as_synced() {
    for (source, message) in [
        (source(|_| async { Err("no".into()) }.boxed()), "widgets failed: no"),
        (source(|_| panic!("oops")), "widgets failed: panicked: oops"),
    ] {
        let outcome = start(source, &Queue::new()).wait_synced(LIMIT).await;
        assert!(
            matches!(&outcome, Started::Failed(error) if with_cause(error) == message),
            "{outcome:?}"
        );
    }
    let running = start(source(|_| async { Ok(()) }.boxed()), &Queue::new());
    assert!(matches!(running.wait_synced(LIMIT).await, Started::Synced));
    running.stop().await;
    assert_eq!(running.status().state(), SourceState::Finished);
}

#[tokio::test(start_paused = true)]
async fn stopping_or_dropping_releases_the_source_whether_or_not_it_has_run() {
    let source = Arc::new(stuck());
    for has_run in [false, true] {
        let (stopped, dropped) =
            (start(source.clone(), &Queue::new()), start(source.clone(), &Queue::new()));
        if has_run {
            sleep(LIMIT).await;
        }
        stopped.stop().await;
        assert_eq!(Arc::strong_count(&source), 2);
        drop(dropped);
        sleep(LIMIT).await;
        assert_eq!(Arc::strong_count(&source), 1);
    }
}

fn with_cause(error: &crate::SourceError) -> String {
    format!("{error}: {}", error.source().unwrap())
}
