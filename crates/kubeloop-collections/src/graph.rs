//! Collections that move in common rounds.
//!
//! One task runs them all. A round has three steps:
//!
//! 1. **Cut** ([`tap`]). The changes of every source are taken at one instant.
//! 2. **Evaluate** ([`rounds`]). Each collection works after all that it reads, and stages its
//!    changes in a [`feed`], from which the others take them. Sources move on meanwhile, so a fetch
//!    reads a [`mirror`]: a private copy that moves only with the rounds.
//! 3. **Commit.** All that is staged is published, while [`Graph::read`] waits.
//!
//! What a function reads is known only once it has run. So the order is found by trying: a collection
//! that meets something *behind*, which has not reached this round, stops and is tried again later.
//! If one that has been published cannot finish, the round is held, and the next one adds to it.

mod cycle;
mod feed;
mod member;
mod mirror;
mod port;
mod rounds;
mod scope;
mod tap;

use std::{cell::RefCell, fmt, sync::Arc};

pub(crate) use feed::{AnyFeed, Feed};
pub(crate) use member::Member;
pub(crate) use mirror::Reflection;
pub(crate) use port::Port;
pub(crate) use scope::Scope;

use crate::{Builder, collection};

/// A set of collections that never publish a mix of old and new. Clones are the same graph.
///
/// Its *sources* are the stores that its collections read and that are not in it. Each round takes
/// their changes at one instant, runs every affected function once, and publishes all the results
/// together. So every state of a collection is what its function gives on one state of the sources.
///
/// ```
/// use kubeloop_collections::{Graph, StaticSet};
///
/// #[tokio::main(flavor = "current_thread")]
/// async fn main() {
///     let prices = StaticSet::new("prices");
///     prices.insert("tea", 100);
///
///     let graph = Graph::new("shop");
///     let taxes = graph.collection("taxes").map(&prices.store(), |_, _, price| Some(price / 5));
///     let totals = graph.collection("totals").map(&prices.store(), {
///         let taxes = taxes.clone();
///         move |cx, item, price| Some(price + *cx.get(&taxes, item)?) // Never an old price's tax.
///     });
///     totals.synced().await.unwrap();
///
///     let (tax, total) = graph.read(|| (taxes.get("tea"), totals.get("tea")));
///     assert_eq!((*tax.unwrap(), *total.unwrap()), (20, 120));
/// }
/// ```
///
/// - The collections share one task, which runs while any of them does. A `Graph` keeps none alive.
/// - If a synced collection starts to fetch from a store that has not synced, the whole graph
///   publishes nothing until that store syncs or is no longer fetched. A warning says so.
/// - Collections that read each other end with [`Ended::Cycle`](kubeloop_store::Ended::Cycle).
/// - The graph keeps its own table of each store that is fetched from. The values are shared.
#[derive(Clone)]
pub struct Graph(Arc<Scope>);

thread_local! {
    /// The addresses of the graphs that this thread is reading.
    static READING: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

impl Graph {
    /// An empty graph. The name is for logs.
    pub fn new(name: &str) -> Self {
        Self(Arc::new(Scope::new(name)))
    }

    /// Like [`collection`], for a collection of this graph. One can be added at any time.
    pub fn collection(&self, name: &str) -> Builder {
        collection(name).within(self.0.clone())
    }

    /// Calls `read` between two rounds: all that it reads of the graph's collections is from the
    /// same one, except for a collection that has not synced, or has ended.
    ///
    /// Readers do not wait for each other, or for functions. The next round cannot be published
    /// until `read` returns, and waiting for that blocks the graph's thread. So take what you need,
    /// with `get` or `entries`, and work on it afterwards. The graph's sources are not held still.
    ///
    /// Reads can be nested. Nest those of different graphs in one order everywhere, as you would locks.
    pub fn read<T>(&self, read: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                READING.with_borrow_mut(Vec::pop);
            }
        }

        let graph = Arc::as_ptr(&self.0).addr();
        // An inner read must not queue behind a commit, which is waiting for the outer one.
        if READING.with_borrow(|reading| reading.contains(&graph)) {
            return read();
        }
        READING.with_borrow_mut(|reading| reading.push(graph));
        let _held = (Leave, self.0.gate.read());
        read()
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Graph").field(&self.0.name).finish()
    }
}
