//! The store against a map and a list of expected notices per subscriber.

use std::collections::{BTreeMap, VecDeque};

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

#[derive(Clone, Debug)]
enum Write {
    Insert(u32),
    Quiet(u32),
    Remove,
    RemoveAs(u32),
    RemoveMissed,
    Touch,
}

#[derive(Clone, Debug)]
enum Step {
    Apply(Vec<(u32, Write)>),
    /// Prepares changes that the next `Commit` applies, whatever comes in between.
    Prepare(Vec<(u32, Write)>),
    Commit,
    MarkSynced,
    Subscribe {
        replay: bool,
    },
    TakeOne(usize),
    TakeBatch(usize),
    Lookup(u32),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let write = prop_oneof![
        4 => (0..30u32).prop_map(Write::Insert),
        1 => (0..30u32).prop_map(Write::Quiet),
        1 => (0..30u32).prop_map(Write::RemoveAs),
        3 => prop::sample::select(vec![Write::Remove, Write::RemoveMissed, Write::Touch]),
    ];
    let writes = prop::collection::vec((0..6u32, write), 0..4);
    let step = prop_oneof![
        6 => writes.clone().prop_map(Step::Apply),
        6 => writes.prop_map(Step::Prepare),
        8 => Just(Step::Commit),
        1 => Just(Step::MarkSynced),
        2 => any::<bool>().prop_map(|replay| Step::Subscribe { replay }),
        6 => (0..4usize).prop_map(Step::TakeOne),
        2 => (0..4usize).prop_map(Step::TakeBatch),
        2 => (0..5u32).prop_map(Step::Lookup),
    ];
    prop::collection::vec(step, 0..80)
}

/// None, one or two terms, which may be equal.
fn terms(value: &u32) -> Vec<u32> {
    [value % 5, value / 6].into_iter().take((value % 3) as usize).collect()
}

struct Reader {
    subscription: Subscription<u32, u32>,
    expected: VecDeque<Notice<u32, u32>>,
    synced: bool,
}

#[derive(Default)]
struct Model {
    map: BTreeMap<u32, u32>,
    synced: bool,
    readers: Vec<Reader>,
}

impl Model {
    fn write(&mut self, key: u32, write: &Write) {
        let old = self.map.get(&key).copied().map(Arc::new);
        match *write {
            Write::Insert(new) | Write::Quiet(new) => _ = self.map.insert(key, new),
            Write::Touch => {}
            _ => _ = self.map.remove(&key),
        }
        let add = if self.synced { Event::add } else { Event::initial_add };
        let event = match (write, old) {
            (&Write::Insert(new) | &Write::Quiet(new), None) => add(new.into()),
            (Write::Quiet(_), Some(_)) | (_, None) => return,
            (&Write::Insert(new), Some(old)) => Event::update(old, new.into()),
            (Write::Touch, Some(old)) => Event::update(old.clone(), old),
            (Write::Remove, Some(old)) => Event::delete(old),
            (&Write::RemoveAs(last), Some(_)) => Event::delete(last.into()),
            (Write::RemoveMissed, Some(old)) => Event::missed_delete(old),
        };
        self.expect(|| Notice::Change(key, event.clone()));
    }

    fn expect(&mut self, notice: impl Fn() -> Notice<u32, u32>) {
        self.readers.iter_mut().for_each(|reader| reader.expected.push_back(notice()));
    }
}

fn check(steps: Vec<Step>, pack: bool) {
    let decodes = Arc::default();
    let entry = |value: u32| if pack { packed(value, &decodes) } else { Entry::from(value) };
    let (writer, store) = Store::new("model");
    let index = Index::new("terms", terms);
    let mut model = Model::default();
    let changes_of = |writes: &[(u32, Write)]| {
        let mut changes = Changes::new();
        for (key, write) in writes.iter().cloned() {
            match write {
                Write::Insert(value) => changes.insert(key, entry(value)),
                Write::Quiet(value) => changes.insert_quietly(key, entry(value)),
                Write::Remove => changes.remove(key),
                Write::RemoveAs(value) => changes.remove_as(key, entry(value)),
                Write::RemoveMissed => changes.remove_missed(key),
                Write::Touch => changes.touch(key),
            }
        }
        changes
    };
    let mut prepared = None;
    for step in steps {
        match step {
            Step::Apply(writes) => {
                writes.iter().for_each(|(key, write)| model.write(*key, write));
                writer.apply(changes_of(&writes));
            }
            Step::Prepare(writes) => {
                let mut changes = changes_of(&writes);
                while !(changes.draft_some(&writer.shared) && changes.index_some(&writer.shared)) {}
                prepared = Some((writes, changes));
            }
            Step::Commit => {
                let Some((writes, changes)) = prepared.take() else { continue };
                writes.iter().for_each(|(key, write)| model.write(*key, write));
                writer.apply(changes);
            }
            Step::MarkSynced => {
                writer.mark_synced();
                if !std::mem::replace(&mut model.synced, true) {
                    model.expect(|| Notice::Synced);
                }
            }
            Step::Subscribe { replay } => {
                let subscription = store.subscribe_with(SubscribeOptions::default().replay(replay));
                // A replay has no promised order, so the model borrows the store's.
                let replayed = store.keys().into_iter().filter(|_| replay);
                let add = |key| Notice::Change(key, Event::initial_add(model.map[&key].into()));
                let expected = replayed.map(add).chain(model.synced.then_some(Notice::Synced));
                let expected = expected.collect();
                model.readers.push(Reader { subscription, expected, synced: false });
            }
            Step::TakeOne(which) => {
                let Some(reader) = model.readers.get_mut(which) else { continue };
                let taken = reader.subscription.next().now_or_never().flatten();
                reader.synced |= taken == Some(Notice::Synced);
                assert_eq!(taken, reader.expected.pop_front());
            }
            Step::TakeBatch(which) => {
                let Some(reader) = model.readers.get_mut(which) else { continue };
                let batch = reader.subscription.try_batch();
                assert_eq!(batch.is_none(), reader.expected.is_empty());
                let Some(batch) = batch.map(Result::unwrap) else { continue };
                reader.synced |= reader.expected.contains(&Notice::Synced);
                assert_eq!(batch.is_synced(), reader.synced);
                let expected = reader.expected.drain(..).filter(|it| *it != Notice::Synced);
                assert!(batch.map(|(key, event)| Notice::Change(key, event)).eq(expected));
            }
            Step::Lookup(term) => {
                let filed = model.map.iter().filter(|(_, value)| terms(value).contains(&term));
                let filed = filed.map(|(key, value)| (*key, Arc::new(*value)));
                assert_eq!(sorted(store.lookup(&index, &term)), Vec::from_iter(filed));
            }
        }
        let contents = store.entries().into_iter().map(|(key, entry)| (key, *entry.value()));
        assert_eq!(BTreeMap::from_iter(contents), model.map);
        assert_eq!(store.is_synced(), model.synced);
    }
    drop(writer);
    model.expect(|| Notice::Ended(Ended::Stopped));
    for mut reader in model.readers {
        assert_eq!(reader.expected, drain(&mut reader.subscription));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_store_behaves_like_the_model(steps in steps(), pack in any::<bool>()) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(tokio::task::unconstrained(async { check(steps, pack) }));
    }
}
