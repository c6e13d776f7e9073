//! Announces Pods again when the labels or annotations of their Namespace or Node change. It is for
//! agents that enrich what they know of a Pod with its parents' metadata, and it does no I/O.
//!
//! A [`PodUpdater`] turns a store of Pods into another with the same contents. Subscribers of that
//! one get every Pod event, and besides an update from a Pod to itself whenever a parent changes.
//!
//! - One task writes both sorts of event, so an announcement never follows its Pod's delete and
//!   never carries an older Pod than the event before it.
//! - The parent's store has changed by then: read the parent from it.
//! - A parent's arrival counts as a change, because a Pod can arrive first. Its spec, its status and
//!   its deletion do not.
//! - A change costs in proportion to that parent's Pods, and no Pod is held decoded.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! futures = "0.3"
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kubeloop-core = "0.1"
//! kubeloop-pod-updater = "0.1"
//! kubeloop-store = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::{Namespace, Pod};
//! use kubeloop_core::ObjectKey;
//! use kubeloop_pod_updater::PodUpdater;
//! use kubeloop_store::{Event, Notice, Store};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() {
//!     // These stand for informers.
//!     let (pod_writer, pods) = Store::new("pods");
//!     let (namespace_writer, namespaces) = Store::new("namespaces");
//!     pod_writer.insert(ObjectKey::namespaced("shop", "web-0"), Pod::default());
//!
//!     let mut notices = PodUpdater::new(&pods).namespaces(&namespaces).start().subscribe();
//!     assert!(matches!(notices.next().await, Some(Notice::Change(_, Event::Add { .. }))));
//!
//!     namespace_writer.insert(ObjectKey::cluster("shop"), Namespace::default());
//!     assert!(matches!(notices.next().await, Some(Notice::Change(_, Event::Update { .. }))));
//! }
//! ```

mod children;
mod cursor;
mod scheduled;
#[cfg(test)]
mod tests;
mod updater;

pub use scheduled::Scheduled;
pub use updater::PodUpdater;
