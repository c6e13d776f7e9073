use super::*;

#[tokio::test(start_paused = true)]
async fn a_dump_has_keys_and_dependencies_and_values_only_on_request() {
    let (services, pods) = (StaticSet::new("services"), StaticSet::new("pods"));
    services.insert("web", service("ns", "app=private"));
    pods.insert("web-0", pod("ns", "app=private", 7));
    let (registry, store) = (Registry::new(), pods.store());
    let endpoints = collection("endpoints").registry(&registry).flat_map(
        &services.store(),
        move |cx, _, service| {
            let query = cx.all(&store).namespace("ns").labels(service.selector.iter().flatten());
            query.project(|pod| pod.number)
        },
    );
    registry.allow_values(&endpoints);
    settle().await;

    let ids = [services.store().id(), pods.store().id(), endpoints.id()];
    let expected = json!({ "collections": [
        { "id": ids[0], "name": "services", "kind": "store", "synced": true, "keys": ["web"] },
        { "id": ids[1], "name": "pods", "kind": "store", "synced": true, "keys": ["web-0"] },
        {
            "id": ids[2], "name": "endpoints", "kind": "flat_map", "synced": true, "keys": ["web-0"],
            "inputs": [ids[0]], "fetches": [ids[1]], "duplicates": [], "reverseIndexEntries": 1,
            "runs": [{
                "input": "web", "outcome": "done", "outputs": ["web-0"],
                "dependencies": [
                    { "id": ids[1], "name": "pods", "fetch": "all.namespace(ns).labels(app).project" },
                ],
            }],
        },
    ]});
    assert_eq!(registry.json(), expected);
    let full = registry.json_with_values();
    assert_eq!(full["collections"][2]["values"], json!({ "web-0": 7 }));
    assert!(full.to_string().contains("labels(app=private)"));
}

#[tokio::test(start_paused = true)]
async fn the_graph_is_drawn_with_names_kept_as_text() {
    let (input, late) = (set_of([(1, 1)]).store(), StaticSet::<i32, ()>::unsynced("late"));
    let (registry, store) = (Registry::new(), late.store());
    let output = collection("a\"] --> <b>\n")
        .registry(&registry)
        .filter(&input, move |cx, key, _| cx.get(&store, key).is_some());
    settle().await;
    let (a, b, c) = (input.id(), late.store().id(), output.id());
    let expected = [
        "flowchart LR".to_owned(),
        format!("    c{a}[\"set\"]"),
        format!("    c{b}[\"late (unsynced)\"]"),
        format!("    c{c}[\"a#34;#93; --#62; #60;b#62;#10; (unsynced)\"]"),
        format!("    c{a} --> c{c}"),
        format!("    c{b} -.-> c{c}"),
    ];
    assert_eq!(Vec::from_iter(registry.mermaid().lines()), expected);
}

#[test]
fn a_listed_store_is_not_kept_alive_and_leaves_when_it_ends() {
    let (registry, value) = (Registry::new(), Arc::new(1));
    let (writer, store) = Store::<u8, u8>::new("listed");
    let mut changes = Changes::new();
    changes.insert(1, value.clone().into());
    writer.apply(changes);
    registry.allow_values(&store);
    assert_eq!(dumped(&registry, "listed")["synced"], false);
    drop(writer);
    assert_eq!(dumped(&registry, "listed"), Json::Null);
    drop(store);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dump_does_not_hang_on_a_function_that_is_running() {
    let registry = Registry::new();
    let inner = registry.clone();
    let output = collection("output")
        .registry(&registry)
        .singleton(move |_| Some(dumped(&inner, "output")["busy"].clone()));
    settle().await;
    assert_eq!(contents(&output), [((), json!(true))]);
}

#[tokio::test(start_paused = true)]
async fn a_change_is_propagating_until_it_is_through_a_chain() {
    for place in [Place(None), Place(Some(Graph::new("graph")))] {
        let (registry, numbers) = (Registry::new(), set_of([(0, 0)]));
        let (listed, source) = (|name| place.collection(name).registry(&registry), numbers.store());
        let first = listed("first").flat_singleton(move |cx| cx.all(&source).project(|n| *n));
        let last = listed("last").map(&first, |_, _, n| Some(*n));
        for len in [1, 2_000] {
            (0..len).for_each(|n| numbers.insert(n, n));
            while !registry.propagating().is_empty() {
                tokio::task::yield_now().await;
            }
            assert_eq!(last.len(), len);
        }
    }
}
