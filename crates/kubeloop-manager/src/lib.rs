//! Builds controllers for Kubernetes kinds, and runs them as one program.
//!
//! A [`Manager`] holds the cache and the client that its controllers share, takes part in leader
//! election, and serves probes and metrics. Its [`Engine`] starts and stops controllers at run time.
//!
//! - A controller waits only for its own watches.
//! - A reconcile sees what the manager's client wrote before it began.
//! - A replica that does not lead starts no leader's work, and no reconcile once its Lease has run out.
//! - With sharding, no key runs on two replicas at once.
//! - Work has returned before the Lease is released.
//! - Nothing listens unless it was given an address, and no page shows an object's contents.
//!
//! # Using it alone
//!
//! Its settings take types from most of the other crates, which the `kubeloop` crate has all together.
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-controller = "0.1"
//! kubeloop-manager = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
//! use kubeloop_controller::Action;
//! use kubeloop_manager::Manager;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kube = kube::Client::try_default().await?;
//!     let manager = Manager::builder("auditor", kube).leader_election("auditor").build()?;
//!     manager.add(manager.controller::<Deployment>().owns::<ReplicaSet>().reconcile(
//!         async |deployment, _cx| {
//!             println!("{:?}, or one of its ReplicaSets, changed", deployment.metadata.name);
//!             Ok(Action::done())
//!         },
//!     ))?;
//!     manager.run().await?; // Until SIGTERM or SIGINT.
//!     Ok(())
//! }
//! ```

mod activity;
mod builder;
mod call;
mod controller;
mod engine;
mod engine_state;
mod error;
mod inspect;
pub mod inspection;
mod job;
mod latch;
mod manager;
mod membership;
mod metrics_page;
mod namespaces;
mod observer;
mod placement;
mod private_cache;
mod probes;
mod recall;
mod requests;
mod run;
mod series;
mod sharding;
mod signals;
mod supervisor;
mod task;
mod term;
#[cfg(test)]
mod tests;

#[doc(no_inline)]
pub use kubeloop_core::Declaration;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

pub use crate::{
    activity::{Activity, ControllerActivity},
    builder::Builder,
    call::Call,
    controller::{ControllerBuilder, WatchBuilder},
    engine::{Caching, Engine},
    engine_state::WatchId,
    error::Error,
    manager::Manager,
    task::Task,
};
