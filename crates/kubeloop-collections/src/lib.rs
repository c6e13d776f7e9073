//! Collections derived from other collections: you write a pure function from inputs to outputs,
//! and this crate works out what to recompute. It does no I/O.
//!
//! A collection is a [`Store`](kubeloop_store::Store). So an informer's store is one already, and
//! whatever is derived here can be indexed, subscribed to, or drive a controller.
//!
//! - Once changes stop, every collection equals what its function gives on the current state.
//!   Until then it may mix older and newer state, unless it is in a [`Graph`].
//! - A function reads other collections through [`Fetch`], and runs again when what it read changes.
//! - A burst of changes is handled as one batch, and equal outputs emit nothing.
//! - A collection is synced once everything that it reads is, and has been processed.
//! - A panicking function keeps that input's previous outputs, and stops nothing else.
//! - A collection is never silently stale: when a store that it reads ends, it ends for the same
//!   reason. The exception is a member of a [`nested_merge`](Builder::nested_merge), whose end is
//!   logged and whose last values still count.
//! - Out of scope is not deleted. An output that goes because its input, or something that it fetched,
//!   has [left the scope](kubeloop_store::Store::is_out_of_scope) is itself removed as out of scope.
//!   Its key stays so until the output is back, or its input turns out to be deleted.
//! - Dropping a collection's last handle stops it and releases what it read.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] } # It needs a Kubernetes version.
//! kubeloop-collections = "0.1"
//! kubeloop-store = "0.1" # To name a collection's type.
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use kubeloop_collections::{StaticSet, collection};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() {
//!     let routes = StaticSet::new("routes");
//!     routes.insert("/shop", "web");
//!     let backends = StaticSet::new("backends");
//!     backends.insert("web", "192.0.2.7");
//!
//!     let addresses = backends.store();
//!     let targets = collection("targets").map(&routes.store(), move |cx, _path, backend| {
//!         cx.get(&addresses, backend).map(|ip| format!("http://{ip}"))
//!     });
//!     targets.synced().await.unwrap();
//!     assert_eq!(*targets.get("/shop").unwrap(), "http://192.0.2.7");
//! }
//! ```

mod absences;
mod builder;
mod by_uid;
mod combine;
mod cursor;
mod derive;
mod fetch;
mod graph;
mod group;
mod labeled;
mod outlet;
mod outputs;
mod registry;
mod statics;
mod status;
mod task;
#[cfg(test)]
mod tests;

pub use builder::{Builder, collection};
pub use by_uid::ByUid;
pub use fetch::{Ambiguous, Fetch, Matches, Query};
pub use graph::Graph;
pub use group::Group;
pub use labeled::{Labeled, namespace_index};
pub use registry::{Outline, Registry};
pub use statics::{StaticSet, StaticValue, Trigger};
pub use status::Status;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

/// What a collection can be keyed by. Every type with these bounds is a `Key`.
///
/// Keys appear in logs and dumps, and fetches return their results in key order.
pub trait Key: kubeloop_store::Key + Ord + std::fmt::Debug {}

impl<K: kubeloop_store::Key + Ord + std::fmt::Debug> Key for K {}

/// What a collection can hold. Every type with these bounds is a `Value`.
pub trait Value: Send + Sync + 'static {}

impl<V: Send + Sync + 'static> Value for V {}
