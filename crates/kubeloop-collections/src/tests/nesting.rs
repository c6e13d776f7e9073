use kubeloop_store::CancellationToken;

use super::*;

type Texts = Store<u8, &'static str>;

fn joined(builder: Builder, members: &StaticSet<u8, Texts>) -> Store<u8, String> {
    builder.nested_merge(&members.store(), Store::clone, |_, texts| {
        Some(texts.iter().map(|text| **text).collect()).filter(|text| text != "none")
    })
}

async fn members_come_go_and_are_replaced(place: Place) {
    let [a, b, c] =
        [[(1, "a"), (2, "a")], [(2, "b"), (3, "b")], [(2, "b"), (4, "none")]].map(set_of);
    let members = set_of([(5, a.store())]);
    let mut log = Log::of(&joined(place.collection("merged"), &members)).await;
    members.insert(1, b.store());
    assert_eq!(log.take().await, "~2=ba +3=b");
    members.insert(1, c.store());
    assert_eq!((log.take().await.as_str(), b.store().subscriptions()), ("-3", 0));
    b.insert(9, "b");
    c.insert(1, "c");
    assert_eq!(log.take().await, "~1=ca");
    members.remove(5);
    assert_eq!((log.take().await.as_str(), a.store().subscriptions()), ("~1=c ~2=b", 0));
}

async fn only_the_keys_of_a_changed_member_are_merged_again(place: Place) {
    let (big, small) = (set_of((0..3000).map(|n| (n, n))), set_of([(7, 1)]));
    let (members, runs) = (set_of([("big", big.store())]), Counter::default());
    let counted = runs.clone();
    let sums =
        place.collection("sums").nested_merge(&members.store(), Store::clone, move |_, all| {
            counted.bump();
            Some(all.iter().map(|n| **n).sum::<u32>())
        });
    settle().await;
    assert_eq!(runs.take(), 3000);
    members.insert("small", small.store());
    members.insert("big", big.store());
    settle().await;
    assert_eq!((runs.take(), *sums.get(&7).unwrap()), (1, 8));
    members.remove("big");
    settle().await;
    assert_eq!(contents(&sums), [(7, 1)]);
}

async fn the_first_members_are_awaited_and_a_later_one_counts_once_synced(place: Place) {
    let [first, later] = [(); 2].map(|()| StaticSet::unsynced("member"));
    let members = set_of([(1, first.store())]);
    let merged = joined(place.collection("merged"), &members);
    first.insert(1, "a");
    let mut log = Log::of(&merged).await;
    assert!(!merged.is_synced() && merged.is_empty());
    first.mark_synced();
    assert_eq!((log.take().await.as_str(), merged.is_synced()), ("+1=a", true));

    members.insert(2, later.store());
    later.insert(1, "b");
    later.insert(2, "b");
    first.insert(1, "A");
    assert_eq!(log.take().await, "~1=A");
    later.remove(2);
    later.mark_synced();
    assert_eq!(log.take().await, "~1=Ab");
}

async fn a_member_that_ends_keeps_its_values_until_it_is_replaced(place: Place) {
    let (source, other, revoke) = (set_of([(1, "a")]), set_of([]), CancellationToken::new());
    let derived = place.collection("derived").filter(&source.store(), |_, _, _| true);
    let never = StaticSet::unsynced("never").store();
    let [outer, inner] = [source.store(), derived].map(|store| store.until(revoke.clone()));
    let members = set_of([(1, outer), (2, inner), (3, other.store()), (4, never)]);
    let merged = joined(place.collection("merged"), &members);
    let mut log = Log::of(&merged).await;
    revoke.cancel();
    settle().await;
    source.insert(1, "b");
    other.insert(1, "!");
    assert_eq!((log.take().await.as_str(), merged.end_reason()), ("~1=aa!", None));
    members.insert(1, source.store());
    assert_eq!(log.take().await, "~1=ba!");
}

async fn a_panic_in_picking_leaves_that_member_as_it_was(place: Place) {
    let (a, members) = (set_of([(1, 1)]), set_of([(1, true)]));
    let store = a.store();
    let pick = move |is_good: &bool| is_good.then(|| store.clone()).expect("on purpose");
    let merged =
        place.collection("merged").nested_merge(&members.store(), pick, |_, n| Some(*n[0]));
    let mut log = Log::of(&merged).await;
    members.insert(1, false);
    a.insert(1, 2);
    assert_eq!(log.take().await, "~1=2");
}

async fn a_dump_lists_the_current_members(place: Place) {
    let (registry, a) = (Registry::new(), set_of([(1, "a")]));
    let members = set_of([(1, a.store())]);
    let _merged = joined(place.collection("merged").registry(&registry), &members);
    settle().await;
    let dump = dumped(&registry, "merged");
    assert_eq!(dump["inputs"], json!([members.store().id(), a.store().id()]));
    assert_eq!(dump["kind"], "nested_merge");
}

in_both_places! {
    members_come_go_and_are_replaced,
    only_the_keys_of_a_changed_member_are_merged_again,
    the_first_members_are_awaited_and_a_later_one_counts_once_synced,
    a_member_that_ends_keeps_its_values_until_it_is_replaced,
    a_panic_in_picking_leaves_that_member_as_it_was,
    a_dump_lists_the_current_members,
}
