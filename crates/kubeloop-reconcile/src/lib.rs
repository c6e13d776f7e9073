//! Reconciles that need no wiring. You declare kinds; the keys are tracked.
//!
//! Each reconcile gets a [`Client`](kubeloop_client::Client) that records what it reads. Its object is
//! reconciled again when the cluster has something newer.
//!
//! - A get or a list subscribes to its result, also if it finds nothing.
//! - A reconcile's own conditional writes do not trigger it again. Nobody else's are missed.
//! - [`Children`] are written only when they differ, never taken from another owner, and pruned on request.
//! - A reconcile that fails for good, or ten times in a row, leaves a Warning Event on its object.
//!
//! # Using it alone
//!
//! A manager's controller builder has the same declarations, and supplies the client and the cache.
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-cache = "0.1"
//! kubeloop-client = "0.1"
//! kubeloop-controller = "0.1"
//! kubeloop-core = "0.1"
//! kubeloop-reconcile = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
//! use kubeloop_cache::InformerCache;
//! use kubeloop_client::Client;
//! use kubeloop_controller::{Action, Error};
//! use kubeloop_core::{KindOf, ObjectKey};
//! use kubeloop_reconcile::{Builder, ReconcileExt};
//!
//! /// Keeps a copy of one ConfigMap in each namespace, for as long as the original exists.
//! async fn reconcile(namespace: Arc<Namespace>, client: Client) -> Result<Action, Error> {
//!     let children = client.children(&namespace);
//!     if let Some(original) = client.get::<ConfigMap>(&ObjectKey::namespaced("ops", "ca")).await? {
//!         let mut copy = ConfigMap { data: original.data.clone(), ..ConfigMap::default() };
//!         copy.metadata.namespace = namespace.metadata.name.clone();
//!         copy.metadata.name = Some("company-ca".into());
//!         children.apply(copy).await?;
//!     }
//!     children.prune().await?;
//!     Ok(Action::done())
//! }
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kube = kube::Client::try_default().await?;
//!     let cache = InformerCache::builder(kube.clone()).build()?;
//!     let client = Client::builder("copier", kube).build()?;
//!     let controller = Builder::new("ca", client, cache, KindOf::<Namespace>::new())
//!         .reads(KindOf::<ConfigMap>::new())
//!         .manages(KindOf::<ConfigMap>::new())
//!         .reconcile_with(reconcile);
//!     Ok(controller.run_until(std::future::pending()).await?)
//! }
//! ```

mod builder;
mod children;
mod conflict;
mod gate;
mod group_kind;
mod hub;
mod notes;
mod readiness;
mod reconciler;
mod run;
mod tracker;
mod unwatched;
mod variants;
mod watch;

pub use builder::Builder;
pub use children::{Child, ChildError, Children};
pub use conflict::is_conflict;
pub use gate::NamespaceGate;
pub use hub::{Memory, SKIPPED_METRIC};
pub use readiness::Readiness;
pub use run::ReconcileExt;
pub use unwatched::{UNWATCHED_METRIC, count_unwatched};
