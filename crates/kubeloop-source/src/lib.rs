//! Turns changes into keys in a work queue. It knows nothing of controllers.
//!
//! A source passes each [`Change`] through its [`Predicate`]s, and an [`Enqueue`] picks the keys to add.
//!
//! | Source | Fed by |
//! |---|---|
//! | [`Kind`] | Whichever informer a cache has for a kind |
//! | [`StoreSource`] | Any store, such as an informer's or a derived collection |
//! | [`ChannelSource`] | Values from outside the cluster, sent through a [`Channel`] |
//! | [`StreamSource`] | A stream of keys |
//! | [`FnSource`] | A function of your own |
//!
//! A [`KindStore`] follows a cache as a `Kind` does, and gives a store to derive collections from.
//!
//! - A source has synced only when the keys for its initial objects are in the queue.
//! - No change is lost when a route changes, an informer is replaced or a subscription falls behind.
//! - After a [gap](Kind#gaps) in one watch, every source of the queue adds its keys again.
//! - Initial objects and resyncs are queued at low priority.
//! - An object is decoded only if a predicate or an enqueuer reads it, and then once.
//! - A predicate or an enqueuer that panics affects that one change.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-cache = "0.1"
//! kubeloop-core = "0.1"
//! kubeloop-source = "0.1"
//! kubeloop-workqueue = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::Deployment;
//! use kubeloop_cache::InformerCache;
//! use kubeloop_core::KindOf;
//! use kubeloop_source::{Enqueue, Kind, Predicate};
//! use kubeloop_workqueue::Queue;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let cache = InformerCache::builder(client).build()?;
//!     let edits = Kind::new(cache, KindOf::<Deployment>::new(), Enqueue::object())
//!         .predicate(Predicate::generation_changed());
//!
//!     let queue = Queue::new();
//!     let _running = kubeloop_workqueue::start(edits, &queue);
//!     while let Some(claim) = queue.next().await {
//!         println!("{} needs a look", claim.key());
//!     }
//!     Ok(())
//! }
//! ```

mod change;
mod channel;
mod dispatch;
mod enqueue;
mod follow;
mod function;
mod health;
mod held;
mod kind;
mod kind_store;
mod predicate;
mod relists;
mod store;
mod stream;
#[cfg(test)]
mod tests;

pub use change::{Change, ChangeType, Metadata};
pub use channel::{Channel, ChannelSource};
pub use enqueue::{Enqueue, Keys, Owners};
pub use function::FnSource;
pub use held::Held;
pub use kind::{IfMissing, Kind};
pub use kind_store::{KindStore, KindStoreBuilder};
pub use predicate::Predicate;
pub use store::StoreSource;
pub use stream::StreamSource;

/// How long a source waits before it asks a cache again.
const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_secs(10);
