//! Finds or starts the informer for a kind. It knows nothing of queues.
//!
//! [`InformerCache`] shares one informer per kind and Rust type among all who ask. [`Cache`] is the
//! small trait that it and other caches implement, and [`CacheExt`] has the typed reads for them all.
//!
//! - A watch keeps its informer running only as long as it is held. A direct read keeps it running
//!   until it is removed.
//! - A read waits only for the watch that it needs, and for at most two minutes.
//! - `Ok(None)` means that the cache has no such object. A namespace outside the cache, a kind that
//!   is not served and a missing permission are each an [`Error`] of their own.
//! - Reads may be behind the server. `kubeloop-client` adds reads that see your own writes.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-cache = "0.1"
//! kubeloop-core = "0.1"
//! kubeloop-informer = "0.1" # For a `Scope`, or to name an `Informer`.
//! kubeloop-store = "0.1" # To index or subscribe.
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kubeloop_cache::{CacheExt, Config, InformerCache, Selection};
//! use kubeloop_core::ObjectKey;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let config = Config::new().namespace("shop").namespace("billing");
//!     let cache = InformerCache::builder(client).defaults(config).build()?;
//!
//!     let prices = cache.get::<ConfigMap>(&ObjectKey::namespaced("shop", "prices")).await?;
//!     let web = cache.list::<ConfigMap>(&Selection::new().labels("app=web".parse()?)).await?;
//!     println!("{} for the web; prices found: {}", web.len(), prices.is_some());
//!     Ok(())
//! }
//! ```

mod cache;
mod config;
mod error;
mod informer_cache;
mod reader;
mod request;
mod selection;

/// The attribute to put on an implementation of [`Cache`].
pub use async_trait::async_trait;
pub use cache::{Cache, CacheExt};
pub use config::{Builder, Config};
pub use error::Error;
pub use informer_cache::InformerCache;
#[doc(no_inline)]
pub use kubeloop_informer::NamespaceSet;
pub use reader::Reader;
pub use request::{Acquired, Intent, Request, Variant};
pub use selection::{Conditions, Filing, Selection};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
