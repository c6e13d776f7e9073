//! Keeps a [`Store`](kubeloop_store::Store) equal to the API server. It knows nothing of queues.
//!
//! - No change is lost for good. After any outage the store is compared with a fresh list, and
//!   subscribers get exactly the differences, deletions included.
//! - A name that comes back with a new UID is a delete and then an add.
//! - An object that cannot be decoded hurts only itself: it is named in the [`Status`], and its last
//!   good value stays.
//! - Every request has a deadline and every failure a backoff, with any `kube` client. It never
//!   gives up.
//! - It runs until [`Informer::stop`], or until its last handle, store and subscription are dropped.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! futures = "0.3"
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-core = "0.1" # For keys, kinds and selectors.
//! kubeloop-informer = "0.1"
//! kubeloop-store = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use kubeloop_informer::Informer;
//! use kubeloop_store::Notice;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let pods =
//!         Informer::<Pod>::builder(client).namespace("shop").labels("app=web".parse()?).start()?;
//!     let mut notices = pods.store().subscribe();
//!     while let Some(notice) = notices.next().await {
//!         if let Notice::Change(key, event) = notice {
//!             println!("{key} exists: {}", event.after().is_some());
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod admit;
mod builder;
mod content;
mod error;
mod freshness;
mod informer;
mod monitor;
mod namespaces;
mod pack;
mod reflector;
mod scope;
mod settings;
mod share;
mod status;
#[cfg(test)]
mod tests;
mod watch;

pub use builder::Builder;
pub use content::{metadata_of, served_json};
pub use error::{Error, InvalidSetting, SyncError};
pub use informer::Informer;
pub use monitor::Monitor;
pub use namespaces::NamespaceSet;
pub use scope::{Scope, Transform};
pub use settings::{Packing, Settings};
pub use share::{Share, Sieve};
pub use status::{State, Status, Undecodable};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
pub use watch::WatchHandle;
