//! Reads and writes Kubernetes objects, with cached reads that see your own writes. It knows nothing
//! of queues.
//!
//! - A kind that something watches is read from the cache, and any other from the server. No read
//!   starts a watch, unless a routed cache delegates the kind.
//! - A cached answer is never older than this client's writes, and a cached miss is given only by a
//!   watch that would have seen the object. In doubt, the client asks the server.
//! - Every request has a deadline, and names in it stay data.
//! - [`Client::finalizer`], [`Client::modify_status`] with [`ConditionsExt`], and [`Recorder`] do
//!   a reconciler's routine writes, and send nothing when nothing has changed.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-cache = "0.1"
//! kubeloop-client = "0.1"
//! kubeloop-core = "0.1"
//! serde_json = "1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kubeloop_cache::{CacheExt, InformerCache};
//! use kubeloop_client::{Client, Patch};
//! use kubeloop_core::{KindOf, ObjectKey};
//! use serde_json::json;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kube = kube::Client::try_default().await?;
//!     let cache = InformerCache::builder(kube.clone()).build()?;
//!     let _watch = cache.informer(&KindOf::<ConfigMap>::new()).await?;
//!     let client = Client::builder("shop", kube).cache(cache).build()?;
//!
//!     let key = ObjectKey::namespaced("shop", "prices");
//!     client.patch::<ConfigMap>(&key, Patch::merge(json!({ "data": { "tea": "3" } }))).await?;
//!     let prices = client.get::<ConfigMap>(&key).await?; // From the cache, and tea costs 3.
//!     println!("{:?}", prices.and_then(|it| it.data.clone()));
//!     Ok(())
//! }
//! ```

mod batches;
mod builder;
mod changes;
mod client;
mod conditions;
mod error;
mod fallback;
mod ledger;
mod objects;
mod observer;
mod owner;
mod patch;
mod recorder;
mod sent_nulls;
#[cfg(test)]
mod tests;
mod text;
mod transport;

pub use builder::Builder;
pub use client::Client;
pub use conditions::{ConditionsExt, NewCondition};
pub use error::Error;
pub use fallback::FallbackCount;
pub use kube_core::params::{DeleteParams, ValidationDirective};
pub use objects::{
    Cleanup, Deleted, Edited, Evicted, Lifecycle, Objects, Subresource, Written, is_built_in,
};
pub use observer::{Fetched, Observer, Stored};
pub use owner::ControlledExt;
pub use patch::Patch;
pub use recorder::{NewEvent, Recorder};
pub use transport::Unsent;
