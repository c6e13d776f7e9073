mod backlogs;
mod indexes;
mod model;
mod steps;
mod subscriptions;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{FutureExt, StreamExt};

use crate::*;

/// A value held as text, which counts how often it is decoded.
struct Packed {
    text: String,
    decodes: Arc<AtomicUsize>,
}

impl Record<u32> for Packed {
    fn read(self: Arc<Self>, _: Access) -> Arc<u32> {
        self.decodes.fetch_add(1, Ordering::Relaxed);
        Arc::new(self.text.parse().unwrap())
    }

    fn summary(&self) -> Option<&dyn std::any::Any> {
        Some(&self.text)
    }
}

fn packed(value: u32, decodes: &Arc<AtomicUsize>) -> Entry<u32> {
    Entry::from_record(Arc::new(Packed { text: value.to_string(), decodes: decodes.clone() }))
}

/// A store of the numbers below `len`, each packed under itself, and its count of decodes.
fn numbers(len: u32) -> (Writer<u32, u32>, Store<u32, u32>, impl Fn() -> usize) {
    let decodes = Arc::default();
    let (writer, store) = Store::new("numbers");
    let mut changes = Changes::new();
    (0..len).for_each(|n| changes.insert(n, packed(n, &decodes)));
    writer.apply(changes);
    (writer, store, move || decodes.load(Ordering::Relaxed))
}

/// Everything that is waiting.
fn drain(subscription: &mut Subscription<u32, u32>) -> Vec<Notice<u32, u32>> {
    let next = || tokio::task::unconstrained(subscription.next()).now_or_never().flatten();
    std::iter::from_fn(next).collect()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
