use super::*;

#[tokio::test(start_paused = true)]
async fn the_earliest_member_of_a_join_wins_and_shadowed_changes_are_silent() {
    let (first, second) = (set_of([("a", 1)]), set_of([("a", 2), ("b", 2)]));
    let joined = collection("joined").join([&first.store(), &second.store()]);
    let mut log = Log::of(&joined).await;
    let by_value = Index::new("value", |n: &i32| [*n]);
    assert_eq!(joined.lookup(&by_value, &2), [("b", Arc::new(2))], "shadowed values are unindexed");
    second.insert("a", 3);
    assert_eq!(log.take().await, "");
    first.reset([("b", 1)]);
    assert_eq!(log.take().await, "~a=3 ~b=1");
    second.reset([]);
    assert_eq!(log.take().await, "-a");
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_for_every_member_and_may_have_none() {
    let (late, early) = (StaticSet::unsynced("late"), set_of([("a", 2)]));
    let joined = collection("joined").join([&late.store(), &early.store()]);
    let mut log = Log::of(&joined).await;
    assert!(joined.is_empty() && !joined.is_synced());
    late.insert("a", 1);
    late.mark_synced();
    assert_eq!((log.take().await.as_str(), joined.is_synced()), ("+a=1", true));
    assert_eq!(collection("nothing").join::<u8, u8>([]).synced().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_merge_combines_in_member_order_and_survives_a_panic() {
    let (first, second) = (set_of([("a", 8)]), set_of([("a", 2), ("b", 5)]));
    let merged = collection("merged").merge([&first.store(), &second.store()], |_, values| {
        values.iter().map(|n| **n).reduce(|a, b| a / b).filter(|n| *n > 0)
    });
    let mut log = Log::of(&merged).await;
    assert_eq!(contents(&merged), [("a", 4), ("b", 5)]);
    first.reset([("a", 9), ("b", 1)]);
    assert_eq!(log.take().await, "-b");
    second.reset([("a", 0)]);
    assert_eq!(log.take().await, "+b=1");
    first.reset([]);
    second.reset([]);
    assert_eq!(log.take().await, "-a -b");
}

#[tokio::test(start_paused = true)]
async fn groups_come_change_and_go_and_can_be_indexed() {
    let pods = set_of([(1, pod("a", "", 0)), (2, pod("a", "", 0))]);
    let groups = collection("groups").group_by(&pods.store(), &namespace_index());
    let mut log = Log::of(&groups).await;
    pods.insert(2, pod("b", "", 0));
    assert_eq!(log.take().await, "~a={1} +b={2}");
    pods.insert(2, pod("b", "", 7));
    assert_eq!(log.take().await, "~b={2}");
    assert_eq!(groups.get("b").unwrap().iter().next().unwrap().1.number, 7);
    pods.insert(1, pod("b", "", 0));
    assert_eq!(log.take().await, "-a ~b={1, 2}");
    let by_size = Index::new("size", |group: &Group<i32, Item>| [group.len()]);
    assert_eq!(groups.lookup(&by_size, &2)[0].0, "b");
}

#[tokio::test(start_paused = true)]
async fn groups_that_come_and_go_before_sync_are_forgotten() {
    let (input, terms) = (StaticSet::unsynced("input"), Vec::from_iter((0..100).map(Arc::new)));
    let index = Index::new("itself", |term: &Arc<i32>| [term.clone()]);
    let groups = collection("groups").group_by(&input.store(), &index);
    for term in &terms {
        input.insert("a", term.clone());
        settle().await;
    }
    let held = terms.iter().filter(|term| Arc::strong_count(term) > 1).count();
    assert!(held <= 2, "{held} terms are held for one value");
    input.mark_synced();
    settle().await;
    assert_eq!(groups.keys(), [Arc::new(99)]);
}
