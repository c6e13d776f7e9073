use super::*;

fn keys(store: &Store<u32, u32>, index: &Index<u32, u32>, term: u32) -> Vec<u32> {
    sorted(store.lookup_entries(index, &term).into_iter().map(|(key, _)| key))
}

fn tables(store: &Store<u32, u32>) -> usize {
    store.0.shared.data.read().tables.len()
}

#[test]
fn a_lookup_decodes_only_what_it_returns() {
    let (writer, store, decodes) = numbers(100);
    let by_length = Index::of_entries("length", |_, entry| entry.summary().map(String::len));
    assert_eq!(store.lookup(&by_length, &1).len(), 10);
    writer.remove(50);
    assert_eq!(decodes(), 10);
}

#[test]
fn an_index_that_captures_nothing_is_built_once_per_name() {
    let (_writer, store, decodes) = numbers(10);
    let modulo = |name| {
        Index::of_entries(name, |name, entry| [*entry.value() % name.parse::<u32>().unwrap()])
    };
    for _ in 0..3 {
        assert_eq!(keys(&store, &modulo("5"), 1), [1, 6]);
        assert_eq!(keys(&store, &modulo("4"), 1), [1, 5, 9]);
    }
    assert_eq!((decodes(), tables(&store)), (20, 2));
}

#[test]
fn an_index_with_state_is_its_own_and_goes_when_dropped() {
    let (writer, store, _) = numbers(10);
    for divisor in 2..6 {
        let index = Index::new("modulo", move |n: &u32| [n % divisor]);
        assert_eq!(keys(&store, &index, 0), Vec::from_iter((0..10).step_by(divisor as usize)));
        assert_eq!(tables(&store), 1);
    }
    writer.insert(0, 0);
    assert_eq!(tables(&store), 0);
}

#[test]
fn a_panicking_index_function_leaves_out_only_that_value() {
    let (writer, store, _) = numbers(3);
    let index = Index::new("quotient", |n: &u32| [2 / n / 3]);
    assert_eq!(keys(&store, &index, 0), [1, 2]);
    writer.insert(1, 0);
    assert_eq!(keys(&store, &index, 0), [2]);
    assert_eq!(store.get(&1), Some(0.into()));
}

#[test]
fn counting_a_term_follows_writes() {
    let (writer, store, _) = numbers(5);
    let parity = Index::new("parity", |n: &u32| [n % 2]);
    assert_eq!([0, 1, 2].map(|term| store.count(&parity, &term)), [3, 2, 0]);
    writer.remove(0);
    assert_eq!(store.count(&parity, &0), 2);
}
