//! A keyed, indexed store that can be subscribed to. It knows nothing of Kubernetes.
//!
//! One [`Writer`] changes it; any number of [`Store`] handles read it.
//!
//! - The store and its indexes change before anyone is told, so a subscriber may read newer state
//!   than the event in its hand, but never older.
//! - A [`Subscription`] starts from an atomic snapshot and is lossless and ordered. Events are never
//!   merged. "Synced" and "ended" arrive in the same stream.
//! - A slow or panicking subscriber affects nobody else. One that falls more than
//!   [`DEFAULT_BACKLOG_LIMIT`] changes behind, or [too many bytes](SubscribeOptions::backlog_bytes),
//!   is ended with [`Ended::Lagged`].
//! - An [`Index`] is a value: the store builds it on first use and maintains it from then on.
//! - Handles and subscriptions keep the producer alive; see [`Writer::unused`].
//! - Readers get `Arc<V>`, but not always the same `Arc`: an [`Entry`] may be held packed.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! futures = "0.3"
//! kubeloop-handler = "0.1" # For `Callbacks` and other handlers.
//! kubeloop-store = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use futures::StreamExt;
//! use kubeloop_store::{Index, Notice, Store};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() {
//!     let (writer, hosts) = Store::new("hosts");
//!     writer.insert("a", "10.0.1.7");
//!     writer.insert("b", "10.0.2.9");
//!     writer.mark_synced();
//!
//!     let by_subnet = Index::new("subnet", |ip: &&str| ip.rsplit_once('.').map(|ip| ip.0.to_owned()));
//!     assert_eq!(hosts.lookup(&by_subnet, "10.0.2")[0].0, "b");
//!
//!     let mut changes = hosts.subscribe();
//!     let mut replayed = 0;
//!     while let Some(Notice::Change(..)) = changes.next().await {
//!         replayed += 1;
//!     }
//!     assert_eq!(replayed, 2); // The third notice was `Notice::Synced`.
//! }
//! ```

mod backlog;
mod commit;
mod entry;
mod index;
mod mailbox;
mod notice;
mod pace;
mod rows;
mod shared;
mod snapshot;
mod store;
mod subscriber;
mod subscription;
#[cfg(test)]
mod tests;
mod writer;

pub use entry::{Access, Entry, Record};
pub use index::Index;
pub use kubeloop_handler::Event;
pub use notice::{Batch, Ended, EntryChange, Notice};
// Hidden: every layer above paces its work in the same way, and how is no promise.
#[doc(hidden)]
pub use pace::{Pace, SharedPace, discard};
// Hidden: for those layers' passes over a store.
#[doc(hidden)]
pub use snapshot::Snapshot;
// Hidden for the reason that `Store::pause` is.
#[doc(hidden)]
pub use store::Paused;
pub use store::{Store, WeakStore};
pub use subscriber::Subscriber;
pub use subscription::{DEFAULT_BACKLOG_LIMIT, SubscribeOptions, Subscription};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
pub use writer::{Changes, Writer};

/// What a store can be keyed or indexed by. Every type with these bounds is a `Key`.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}
