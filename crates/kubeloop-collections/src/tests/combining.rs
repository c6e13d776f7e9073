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

#[tokio::test(start_paused = true)]
async fn a_key_that_moves_between_two_of_many_members_is_updated() {
    let sets = Vec::from_iter((0..300).map(|n| set_of([(n, n)])));
    let joined = collection("joined").join(&Vec::from_iter(sets.iter().map(StaticSet::store)));
    let mut log = Log::of(&joined).await;
    // Enough changes to use up the task's budget between the first member and the last.
    sets.iter().for_each(|set| set.insert(-1, 0));
    sets[299].insert(0, 299);
    sets[0].remove(0);
    assert_eq!(log.take().await, "+-1=0 ~0=299");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_key_that_some_member_always_holds_is_never_deleted() {
    for backlog_limit in [usize::MAX, 4] {
        let sets = [set_of((0..2000).map(|key| (key, 0))), set_of([]), set_of([])];
        let stores = sets.each_ref().map(StaticSet::store);
        let outputs = [
            collection("joined").backlog_limit(backlog_limit).join(&stores),
            collection("merged").merge(&stores, |_, values| Some(*values[0])),
        ];
        let mut subscriptions = outputs.each_ref().map(Store::subscribe);
        for output in &outputs {
            output.synced().await.unwrap();
        }
        for step in 1..=12 {
            for key in 0..2000 {
                sets[step % 3].insert(key, step);
                sets[(step - 1) % 3].remove(key);
            }
        }
        sets[0].insert(-1, 0);
        for changes in &mut subscriptions {
            let mut is_last = false;
            while !is_last {
                for (key, _, new) in changes.next_batch().await.unwrap().entries() {
                    assert!(new.is_some(), "{key} was deleted from {}", changes.store().name());
                    is_last |= *key == -1;
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_moves_during_a_round_is_always_in_exactly_one_group() {
    let input = set_of([(0, 0)]);
    let groups = collection("groups").group_by(&input.store(), &Index::new("n", |n: &i32| [*n]));
    let mut changes = groups.subscribe();
    settle().await;
    changes.try_batch();
    // A round that is long enough to yield, and that touches the value's group.
    (1..5000).for_each(|key| input.insert(key, 0));
    tokio::task::yield_now().await;
    input.insert(0, 1);
    let batch = changes.next_batch().await.unwrap();
    let (_, first) = batch.into_iter().next().unwrap();
    assert_eq!(first.after().unwrap().len(), 5000, "the first round knows nothing of the move");
    settle().await;
    assert_eq!([0, 1].map(|term| groups.get(&term).unwrap().len()), [4999, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_moved_quietly_still_leaves_its_group() {
    let (writer, input) = Store::<i32, i32>::new("input");
    writer.insert(0, 1);
    writer.mark_synced();
    let groups = collection("groups").group_by(&input, &Index::new("n", |n: &i32| [*n]));
    settle().await;
    assert_eq!(groups.len(), 1);
    let mut changes = kubeloop_store::Changes::new();
    changes.insert_quietly(0, 2.into());
    changes.remove(0);
    writer.apply(changes);
    settle().await;
    assert_eq!(groups.len(), 0);
}
