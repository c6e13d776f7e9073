//! Writes that land between two of the index lookups that make up one fetch.

use std::{cell::RefCell, sync::mpsc, thread};

use super::*;

thread_local! {
    static ON_CLONE: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

/// A key that calls [`ON_CLONE`] once. A lookup clones its keys while it holds the store's lock.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Hooked(&'static str);

impl Clone for Hooked {
    fn clone(&self) -> Self {
        ON_CLONE.take().into_iter().for_each(|hook| hook());
        Self(self.0)
    }
}

type Items = Store<Hooked, Item>;

/// `count` looks up first where `early` is filed, and then where `late` is. In between, another
/// thread moves a value from the second place to the first, so that neither lookup finds it.
async fn check(early: Item, late: Item, count: fn(&Fetch, &Items) -> usize) {
    let items = set_of([(Hooked("stays"), early.clone()), (Hooked("moves"), late)]);
    let store = items.store();
    assert_eq!(count(&Fetch::detached(), &store), 2, "which also builds the index");

    let (sender, writers) = mpsc::channel();
    ON_CLONE.set(Some(Box::new(move || {
        let (starting, started) = mpsc::channel();
        let write = move || {
            starting.send(()).unwrap();
            items.insert(Hooked("moves"), early);
        };
        sender.send(thread::spawn(write)).unwrap();
        started.recv().unwrap();
        // Nothing shows that the writer has queued for the lock. If it is later, the fetch is whole.
        thread::sleep(Duration::from_millis(100));
    })));
    let output = collection("output").singleton(move |cx| Some(count(cx, &store)));
    settle().await;
    writers.try_recv().unwrap().join().unwrap();
    settle().await;
    assert_eq!(contents(&output), [((), 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_moves_between_the_alternatives_of_a_fetch_is_not_lost() {
    check(pod("", "x=1", 0), pod("", "x=2", 0), |cx, items| {
        cx.all(items).matching("x in (1,2)".parse().unwrap()).keys().len()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_moves_between_the_labels_of_a_fetch_is_not_lost() {
    check(service("", "x=1"), service("", "y=1"), |cx, items| {
        let query = cx.all(items).selects_non_empty([("x", "1"), ("y", "1")], selector);
        query.project(|item| item.number).len()
    })
    .await;
    check(service("", ""), service("", "x=1"), |cx, items| {
        cx.all(items).selects([("x", "1")], selector).keys().len()
    })
    .await;
}
