//! A [`Cache`](kubeloop_cache::Cache) that sends each kind to its delegate, and the rest to a
//! fallback. It uses nothing but that trait, so any cache can be either.
//!
//! - Routes change while the cache is in use. No lock is held while another cache works, and a read
//!   in flight finishes where it began.
//! - A delegate's miss or error is the answer; it never falls back.
//! - Changing a kind's route ends that kind's subscriptions with `Ended::Revoked`, so that events
//!   and reads never silently come from different caches. Indexes need no migration.
//! - It starts and stops nothing: delegates belong to whoever made them.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-cache = "0.1"
//! kubeloop-core = "0.1"
//! kubeloop-routed-cache = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Secret;
//! use kubeloop_cache::{CacheExt, Config, InformerCache};
//! use kubeloop_core::{KindOf, ObjectKey};
//! use kubeloop_routed_cache::RoutedCache;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let cache = RoutedCache::new(InformerCache::builder(client.clone()).build()?);
//!     let vault =
//!         InformerCache::builder(client).defaults(Config::new().namespace("vault")).build()?;
//!     cache.route(KindOf::<Secret>::new().gvk().clone(), vault);
//!
//!     let token = cache.get::<Secret>(&ObjectKey::namespaced("vault", "token")).await?;
//!     println!("token found: {}", token.is_some());
//!     Ok(())
//! }
//! ```

mod routed;
#[cfg(test)]
mod tests;

pub use routed::RoutedCache;
