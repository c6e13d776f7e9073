//! What a source does for one change, and what it holds while it is behind.

use kubeloop_workqueue::{BoxError, Feed};

use super::*;

/// Takes every key as soon as it is there, as idle workers would, and counts them.
fn work(queue: &Queue<ObjectKey>) -> Arc<AtomicUsize> {
    let (queue, runs) = (queue.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    tokio::spawn(tokio::task::unconstrained(async move {
        while queue.next().await.is_some() {
            counted.fetch_add(1, Relaxed);
        }
    }));
    runs
}

#[tokio::test(start_paused = true)]
async fn changes_that_have_piled_up_add_the_referrers_once() {
    let apps = Fake::with((0..3000).map(|n| pointer(&n.to_string(), "tls")));
    let secrets = Fake::with([object("tls")]);
    let primary = apps.source(Enqueue::object());
    let (queue, _secrets) =
        synced(secrets.source(Enqueue::references(&primary.held(), target))).await;
    let (_, _apps) = synced(primary).await;
    let runs = work(&queue);

    secrets.put(object("tls"));
    while apps.decodes.load(Relaxed) == 0 {
        tokio::task::yield_now().await;
    }
    assert!(apps.decodes.load(Relaxed) <= 1000, "the first index is built in steps");
    settle().await;
    assert_eq!(runs.swap(0, Relaxed), 3000);

    for _ in 0..2 {
        (0..1000).for_each(|_| secrets.put(object("tls")));
        settle().await;
        assert_eq!(runs.swap(0, Relaxed), 3000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_after_a_resync_still_raises_the_referrers() {
    let (apps, secrets) = (Fake::with([pointer("a", "tls")]), Fake::with([object("tls")]));
    let primary = apps.source(Enqueue::object());
    let (queue, _secrets) =
        synced(secrets.source(Enqueue::references(&primary.held(), target))).await;
    let (_, _apps) = synced(primary).await;
    secrets.resync("tls");
    secrets.put(object("tls"));
    assert_keys(drain(&queue).await, &[("a", 0)]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_source_holds_few_big_objects_and_catches_up() {
    for (raised, most) in [(None, 2 * 350), (Some(8 << 20), 2 * 100)] {
        let cache = Fake::with([]);
        let slow = Enqueue::map_async(async |object: Arc<ConfigMap>| {
            sleep(secs(1)).await;
            [object.name_any() + &object.resource_version().unwrap()]
        });
        let source = cache.source(slow);
        let source = raised.into_iter().fold(source, Kind::backlog_bytes);
        let (queue, _running) = synced(source).await;

        let mut versions = Vec::new();
        for n in 0..3000 {
            let mut value = object(&format!("{}@", n % 10));
            value.metadata.resource_version = Some(n.to_string());
            let (key, live) = (ObjectKey::of(&value), Arc::default());
            versions.push(Arc::downgrade(&live));
            let packed = Packed { summary: Summary::of(&value), value, decodes: live };
            cache.apply(|changes| changes.insert(key, Entry::from_record(Arc::new(Big(packed)))));
            versions.retain(|it| it.strong_count() > 0);
            assert!(versions.len() <= most, "{} versions are held", versions.len());
            sleep(Duration::from_millis(100)).await;
        }
        sleep(secs(3600)).await;
        let added = Vec::from_iter(drain(&queue).await.into_iter().map(|(key, _)| key));
        assert!((2990..3000).all(|n| added.contains(&format!("{}@{n}", n % 10))));
    }
}

struct Big(Packed);

impl Record<ConfigMap> for Big {
    fn read(self: Arc<Self>, _: Access) -> Arc<ConfigMap> {
        Arc::new(self.0.value.clone())
    }

    fn summary(&self) -> Option<&dyn Any> {
        Some(&self.0.summary)
    }

    fn weight(&self) -> usize {
        100_000
    }
}

/// Counts the looks at its summary.
struct Watched(Packed);

impl Record<ConfigMap> for Watched {
    fn read(self: Arc<Self>, _: Access) -> Arc<ConfigMap> {
        unreachable!("a key needs no decoding")
    }

    fn summary(&self) -> Option<&dyn Any> {
        self.0.decodes.fetch_add(1, Relaxed);
        Some(&self.0.summary)
    }
}

/// Reports a gap in one namespace after another, a second apart.
struct Relisting;

#[async_trait]
impl Source<ObjectKey> for Relisting {
    async fn run(&self, feed: Feed<ObjectKey>) -> Result<(), BoxError> {
        for namespace in 0..500 {
            feed.report_gap(Some(&namespace.to_string()));
            sleep(secs(1)).await;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_in_one_namespace_looks_at_no_other() {
    let (cache, looks) = (Fake::with([]), Arc::<AtomicUsize>::default());
    for n in 0..1000 {
        let mut value = object(&n.to_string());
        value.metadata.namespace = Some((n / 2).to_string());
        let packed = Packed { summary: Summary::of(&value), value, decodes: looks.clone() };
        let key = packed.summary.key().clone();
        cache.apply(|changes| changes.insert(key, Entry::from_record(Arc::new(Watched(packed)))));
    }
    let (queue, _running) = synced(cache.source(Enqueue::object())).await;
    let runs = work(&queue);
    settle().await;
    looks.store(0, Relaxed);

    let _gaps = start(Relisting, &queue);
    sleep(secs(600)).await;
    assert_eq!(runs.load(Relaxed), 2 * 1000);
    assert!(looks.load(Relaxed) <= 5 * 1000, "{looks:?}");
}

#[test]
fn a_stuck_source_takes_the_memory_that_its_limit_allows() {
    for (raised, allowed) in [(None, 32 << 20), (Some(64 << 20), 64 << 20)] {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let churn = async {
            let cache = Fake::with([]);
            let stuck =
                Enqueue::map_async(|_: Arc<ConfigMap>| std::future::pending::<[String; 0]>());
            let source = raised.into_iter().fold(cache.source(stuck), Kind::backlog_bytes);
            let _running = synced(source).await;
            for n in 0..2000 {
                let mut value = object(&(n % 10).to_string());
                value.data = Some([("big".into(), "x".repeat(100_000))].into());
                let key = ObjectKey::of(&value);
                let packed =
                    Packed { summary: Summary::of(&value), value, decodes: Arc::default() };
                cache.apply(|it| it.insert(key, Entry::from_record(Arc::new(Big(packed)))));
                sleep(secs(1)).await;
            }
        };
        let memory = allocation_counter::measure(|| runtime.block_on(churn));
        assert!((allowed..allowed + (6 << 20)).contains(&memory.bytes_max), "{memory:?}");
    }
}
