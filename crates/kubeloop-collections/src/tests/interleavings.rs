//! Things that happen at the worst moment.

use std::{
    cell::RefCell,
    fmt,
    hash::{Hash, Hasher},
    sync::mpsc,
    thread,
};

use tracing::{Event, Level, Metadata, Subscriber, span};

use super::*;

thread_local! {
    static HOOK: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

/// A key that calls [`HOOK`] once, when it is hashed or shown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Hooked(u8);

impl Hash for Hooked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        HOOK.take().into_iter().for_each(|hook| hook());
        self.0.hash(state);
    }
}

impl Debug for Hooked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HOOK.take().into_iter().for_each(|hook| hook());
        self.0.fmt(f)
    }
}

/// Counts warnings.
impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }
    fn event(&self, _: &Event<'_>) {
        self.bump();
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
async fn a_member_that_syncs_and_replaces_another_amid_a_take_leaves_no_gap() {
    let (old, new) = (set_of([(Hooked(1), "old")]), StaticSet::unsynced("new"));
    new.insert(Hooked(1), "new");
    let members = set_of([(1, old.store())]);
    let merged =
        collection("merged").nested_merge(&members.store(), Store::clone, |_, all| Some(*all[0]));
    let mut log = Log::of(&merged).await;
    members.insert(2, new.store());
    settle().await;

    // A newcomer's keys are first hashed after the members are taken from, and before the list is.
    members.insert(3, set_of([(Hooked(2), "other")]).store());
    HOOK.set(Some(Box::new(move || {
        new.mark_synced();
        members.remove(1);
    })));
    assert_eq!(log.take().await, "~1=new +2=other");
}

async fn a_list_that_changes_in_every_round_is_warned_of(place: Place) {
    let (members, warnings) = (set_of([(1, 0)]), Counter::default());
    let _logging = tracing::subscriber::set_default(warnings.clone());
    let list = members.clone();
    let pick = move |n: &u32| {
        if (1..100).contains(n) {
            list.insert(1, n + 1);
        }
        set_of([(1, *n)]).store()
    };
    let merged =
        place.collection("merged").nested_merge(&members.store(), pick, |_, n| Some(*n[0]));
    let mut log = Log::of(&merged).await;
    members.insert(1, 1);
    let published = log.take().await;
    assert!(published.ends_with("~1=100"), "{published}");
    // Only a graph has to wait for the list to rest.
    assert_eq!(published.split(' ').count() > 10, place.0.is_none(), "{published}");
    assert_eq!(warnings.take(), 1);
}

async fn a_dump_does_not_keep_a_stopped_collection_subscribed(place: Place) {
    let (source, registry, stop) =
        (set_of([(Hooked(1), 1)]), Registry::new(), CancellationToken::new());
    let builder = place.collection("stopped").registry(&registry).stop_on(stop.clone());
    let stopped = builder.map(&source.store(), |_, _, n| Some(*n));
    let bystander = place.collection("bystander").map(&source.store(), |_, _, n| Some(*n));
    let mut log = Log::of(&bystander).await;

    let ((starting, started), (_finishing, finished)) = (mpsc::channel(), mpsc::channel::<()>());
    let dump = thread::spawn(move || {
        HOOK.set(Some(Box::new(move || {
            starting.send(()).unwrap();
            // Nothing shows that the stop is waiting for the dump.
            _ = finished.recv_timeout(Duration::from_millis(200));
        })));
        registry.json()
    });
    started.recv().unwrap();
    stop.cancel();
    assert_eq!((stopped.ended().await, source.store().subscriptions()), (Ended::Stopped, 1));
    for n in [2, 3] {
        source.insert(Hooked(1), n);
        assert_eq!(log.take().await, format!("~1={n}"));
    }
    dump.join().unwrap();
}

in_both_places! {
    a_list_that_changes_in_every_round_is_warned_of,
    a_dump_does_not_keep_a_stopped_collection_subscribed,
}
