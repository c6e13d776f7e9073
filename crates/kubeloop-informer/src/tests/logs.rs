//! Which failures are worth a warning.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tracing::{Dispatch, Level, Metadata, Subscriber, span, subscriber::NoSubscriber};

use super::*;

struct Warnings(Arc<AtomicUsize>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN && metadata.is_event()
    }
    fn event(&self, _: &tracing::Event<'_>) {
        self.0.fetch_add(1, Relaxed);
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test(start_paused = true)]
async fn storage_that_is_initializing_is_warned_of_only_if_it_persists() {
    for (fault, at_first) in [(Fault::Initializing, 0), (Fault::Status(429), 1)] {
        let warnings = Arc::new(AtomicUsize::new(0));
        // With a single dispatcher, a test on another thread can cache a call site as disabled.
        let _second = Dispatch::new(NoSubscriber::new());
        let _default = tracing::subscriber::set_default(Warnings(warnings.clone()));
        let server = Server::default();
        server.state().standing = vec![(Verb::Stream, fault), (Verb::List, fault)];
        let informer = builder(&server).start().unwrap();
        sleep(SECOND / 2).await;
        assert_eq!((informer.status().failures(), warnings.load(Relaxed)), (1, at_first));
        sleep(MINUTE).await;
        assert!(warnings.load(Relaxed) > at_first);
        informer.stop().await;
    }
}
