use super::*;

type Items = Store<&'static str, Item>;

/// Checks what `fetch` gives at first, and then after each write: the result if the write must
/// repeat the run, and `None` if it must not.
async fn check(
    initial: &[(&'static str, Item)],
    fetch: impl Fn(&Fetch, &Items) -> Vec<&'static str> + Send + 'static,
    expected: &str,
    writes: &[(&'static str, Option<Item>, Option<&str>)],
) {
    let (items, runs) = (set_of(initial.iter().cloned()), Counter::default());
    let (store, counted) = (items.store(), runs.clone());
    let output = collection("output").singleton(move |cx| {
        counted.bump();
        Some(fetch(cx, &store).join(" "))
    });
    let outcome = async || {
        settle().await;
        (runs.take() > 0).then(|| output.get(&()).unwrap().to_string())
    };
    assert_eq!(outcome().await.as_deref(), Some(expected));
    for (step, (key, item, expected)) in writes.iter().enumerate() {
        match item {
            Some(item) => items.insert(key, item.clone()),
            None => items.remove(key),
        }
        assert_eq!(outcome().await.as_deref(), *expected, "write {step}");
    }
}

fn keys(query: Query<'_, &'static str, Item>) -> Vec<&'static str> {
    query.into_iter().map(|(key, _)| key).collect()
}

fn any() -> Option<Item> {
    Some(Item::default())
}

#[tokio::test(start_paused = true)]
async fn by_key_even_if_absent() {
    let get = |cx: &Fetch, items: &Items| Vec::from_iter(cx.get(items, &"a").map(|_| "a"));
    let writes = [("b", any(), None), ("a", any(), Some("a")), ("a", None, Some(""))];
    check(&[], get, "", &writes).await;
    check(&[], |cx, items| keys(cx.keys(items, ["c", "a", "a"])), "", &writes).await;
}

#[tokio::test(start_paused = true)]
async fn no_keys_match_nothing() {
    let initial = [("a", Item::default())];
    check(&initial, |cx, items| keys(cx.keys(items, [])), "", &[("a", any(), None)]).await;
}

#[tokio::test(start_paused = true)]
async fn by_namespace() {
    let initial = [("a", pod("one", "", 0)), ("b", pod("two", "", 0)), ("c", Item::default())];
    let writes = [
        ("b", Some(pod("two", "", 1)), None),
        ("b", Some(pod("one", "", 1)), Some("a b")),
        ("a", None, Some("b")),
    ];
    check(&initial, |cx, items| keys(cx.all(items).namespace("one")), "a", &writes).await;
    check(&initial, |cx, items| keys(cx.all(items).namespace(None)), "c", &[]).await;
}

#[tokio::test(start_paused = true)]
async fn by_index_and_test() {
    let odd = |cx: &Fetch, items: &Items| {
        let parity = Index::new("parity", |item: &Item| [item.number % 2]);
        keys(cx.lookup(items, &parity, &1).filter(|item| item.number < 10))
    };
    let numbered = |n| Some(pod("", "", n));
    let writes = [
        ("a", numbered(2), None),
        ("b", numbered(11), None),
        ("a", numbered(3), Some("a")),
        ("a", numbered(4), Some("")),
    ];
    check(&[], odd, "", &writes).await;
}

#[tokio::test(start_paused = true)]
async fn by_labels() {
    let initial =
        [("a", pod("ns", "x=1,y=1,z=1", 0)), ("b", pod("ns", "x=1", 0)), ("c", Item::default())];
    let writes = [
        ("b", Some(pod("ns", "y=1", 0)), None),
        ("d", Some(pod("other", "x=1,y=1", 0)), None),
        ("b", Some(pod("ns", "x=1,y=1", 0)), Some("a b")),
        ("a", Some(pod("ns", "x=2,y=1", 0)), Some("b")),
    ];
    let both = [("x", "1"), ("y", "1")];
    check(&initial, move |cx, it| keys(cx.all(it).labels(both).namespace("ns")), "a", &writes)
        .await;
    check(&initial, |cx, items| keys(cx.all(items).labels(Map::new())), "a b c", &[]).await;
}

#[tokio::test(start_paused = true)]
async fn by_label_expressions() {
    let initial = [("a", pod("", "x=1", 0)), ("b", pod("", "x=2,y=1", 0))];
    let matching = |text: &'static str| {
        move |cx: &Fetch, items: &Items| keys(cx.all(items).matching(text.parse().unwrap()))
    };
    let writes =
        [("c", Some(pod("", "x=3,y=1", 0)), None), ("b", Some(pod("", "x=2", 0)), Some("a b"))];
    check(&initial, matching("x in (1,2), !y"), "a", &writes).await;
    check(&initial, matching("!y"), "a", &writes).await;
}

#[tokio::test(start_paused = true)]
async fn by_what_selects_some_labels() {
    let initial = [
        ("all", service("ns", "")),
        ("elsewhere", service("other", "x=1")),
        ("more", service("ns", "x=1,y=1,zz=1")),
        ("xz", service("ns", "x=1,z=1")),
        ("y", service("ns", "y=1")),
    ];
    let labels = [("x", "1"), ("y", "1"), ("z", "1")];
    let strict = move |cx: &Fetch, items: &Items| {
        keys(cx.all(items).namespace("ns").selects_non_empty(labels, selector))
    };
    let writes = [
        ("all", None, None),
        ("more", Some(service("ns", "x=1,y=2")), None),
        ("more", Some(service("ns", "x=1,y=1")), Some("more xz y")),
        ("y", Some(service("ns", "y=2")), Some("more xz")),
    ];
    check(&initial, strict, "xz y", &writes).await;
    let shuffled = |cx: &Fetch, items: &Items| {
        let labels = [("z", "1"), ("x", "overridden"), ("y", "1"), ("x", "1")];
        keys(cx.all(items).selects_non_empty(labels, selector).namespace("ns"))
    };
    check(&initial, shuffled, "xz y", &writes).await;
    let loose = move |cx: &Fetch, items: &Items| keys(cx.all(items).selects(labels, selector));
    check(&initial, loose, "all elsewhere xz y", &[("all", None, Some("elsewhere xz y"))]).await;
    let unlabeled = |cx: &Fetch, items: &Items| keys(cx.all(items).selects(Map::new(), selector));
    check(&initial, unlabeled, "all", &[("y", Some(service("ns", "")), Some("all y"))]).await;
}

#[tokio::test(start_paused = true)]
async fn partial_fetches_ignore_changes_outside_their_part() {
    let initial = [("a", pod("ns", "", 1))];
    let project = |cx: &Fetch, items: &Items| {
        cx.all(items).project(|item| item.number).into_iter().map(|(key, _)| key).collect()
    };
    let writes = [("a", Some(pod("ns", "x=1", 1)), None), ("a", Some(pod("ns", "", 2)), Some("a"))];
    check(&initial, project, "a", &writes).await;

    let writes = [("a", Some(pod("ns", "", 2)), None), ("a", Some(pod("other", "", 2)), Some(""))];
    check(&initial, |cx, items| cx.all(items).namespace("ns").keys(), "a", &writes).await;
    let indexed = |cx: &Fetch, items: &Items| cx.lookup(items, &namespace_index(), "ns").keys();
    check(&initial, indexed, "a", &writes).await;
}

#[test]
fn one_refuses_several_and_needs_no_runtime() {
    let (cx, numbers) = (Fetch::detached(), set_of([("a", 1), ("b", 2)]).store());
    assert_eq!(cx.all(&numbers).filter(|n| *n > 2).one(), Ok(None));
    assert_eq!(cx.all(&numbers).filter(|n| *n > 1).one(), Ok(Some(Arc::new(2))));
    assert!(cx.all(&numbers).one().unwrap_err().to_string().contains("\"set\""));
}

#[tokio::test(start_paused = true)]
async fn a_panicking_test_hurts_only_its_own_run() {
    let (input, numbers) = (set_of([("divides", true), ("counts", false)]), set_of([(1, 1)]));
    let store = numbers.store();
    let output = collection("output").map(&input.store(), move |cx, _, &divides| {
        Some(cx.all(&store).filter(move |n| !divides || 10 / n > 0).keys().len())
    });
    let mut log = Log::of(&output).await;
    numbers.insert(2, 0);
    assert_eq!(log.take().await, "~counts=2");
    numbers.insert(2, 5);
    assert_eq!(log.take().await, "~divides=2");
}

#[tokio::test(start_paused = true)]
async fn label_fetches_decode_only_their_results() {
    let (writer, pods) = Store::new("pods");
    let decodes = Counter::default();
    let write = |n, labels: &str| writer.apply(packed(n, "", pod("ns", labels, n), &decodes));
    (0..100).for_each(|n| write(n, &format!("all=1,group={}", n / 2)));
    writer.mark_synced();
    let output = collection("output").singleton(move |cx| {
        let query = cx.all(&pods).namespace("ns").labels([("all", "1"), ("group", "7")]);
        Some(query.values().len())
    });
    settle().await;
    assert_eq!((contents(&output), decodes.take()), (vec![((), 2)], 2));
    write(50, "all=1,group=8");
    write(51, "all=1,group=7");
    settle().await;
    assert_eq!((contents(&output), decodes.take()), (vec![((), 3)], 3));
}

/// A value that counts how often its labels or its selector are looked at.
struct Probe(Item, Counter);

impl Labeled for Probe {
    fn label_map(&self) -> Option<&Map> {
        self.1.bump();
        self.0.label_map()
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_compared_only_with_the_fetches_that_it_may_concern() {
    let mut looks_by_size = Vec::new();
    for size in [10, 500] {
        let looks = Counter::default();
        let probe = |n| {
            let both = format!("common=1,rare={n}");
            Probe(Item { selector: pairs(&both), ..pod("", &both, 0) }, looks.clone())
        };
        let probes = set_of((0..size).map(|n| (n, probe(n))));
        let store = probes.store();
        let output = collection("output").map(&probes.store(), move |cx, _, probe| {
            let labels = probe.0.labels.as_ref()?;
            let selecting = cx.all(&store).selects(labels, |probe| {
                probe.1.bump();
                probe.0.selector.as_ref()
            });
            Some((selecting.keys(), cx.all(&store).labels(labels).keys()))
        });
        settle().await;
        looks.take();
        probes.insert(3, probe(4));
        settle().await;
        assert_eq!(*output.get(&4).unwrap(), (vec![3, 4], vec![3, 4]));
        looks_by_size.push(looks.take());
    }
    assert_eq!(looks_by_size[0], looks_by_size[1]);
}

#[tokio::test(start_paused = true)]
async fn dependency_tables_stay_level_and_end_empty() {
    let (pods, services) = (set_of([]), set_of([("web", service("ns", "app=7"))]));
    let (registry, store) = (Registry::new(), services.store());
    let output =
        collection("output").registry(&registry).map(&pods.store(), move |cx, _, pod: &Item| {
            let labels = pod.labels.as_ref()?;
            let labeled = cx.all(&store).labels(labels).exists();
            Some((labeled, cx.all(&store).selects_non_empty(labels, selector).keys()))
        });
    for n in 0..10_000 {
        pods.insert("pod", pod("ns", &format!("app={n}"), 0));
        tokio::task::yield_now().await;
        if n % 1000 == 7 {
            settle().await;
            assert_eq!(output.get("pod").unwrap().1.len(), usize::from(n == 7));
            assert_eq!(dumped(&registry, "output")["reverseIndexEntries"], 2);
        }
    }
    pods.remove("pod");
    settle().await;
    let dump = dumped(&registry, "output");
    assert_eq!((&dump["reverseIndexEntries"], &dump["runs"]), (&json!(0), &json!([])));
    assert_eq!(services.store().subscriptions(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_delete_concerns_whoever_fetched_the_stored_value_whatever_its_final_state() {
    let (writer, pods) = Store::new("pods");
    writer.insert("a", pod("old", "app=old", 0));
    writer.mark_synced();
    let groups = collection("groups").group_by(&pods, &namespace_index());
    let found = collection("found")
        .flat_singleton(move |cx| cx.all(&pods).labels([("app", "old")]).project(|_| ()));
    let (mut groups, mut found) = (Log::of(&groups).await, Log::of(&found).await);
    let mut changes = Changes::new();
    changes.remove_as("a", pod("new", "app=new", 0).into());
    writer.apply(changes);
    assert_eq!([found.take().await, groups.take().await], ["-a", "-old"]);
}
