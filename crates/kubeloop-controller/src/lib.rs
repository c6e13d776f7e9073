//! The reconcile loop: takes keys from a queue and calls your function with each. Knows nothing of
//! Kubernetes, and works with any key type and any [store](kubeloop_store::Store).
//!
//! A [`Controller`] guarantees that:
//!
//! - no reconcile starts until every source has synced;
//! - different keys run in parallel, one key never does, and a change during a run causes one more;
//! - an [`Error`] or a panic affects only its key, which is retried with backoff;
//! - a stop can be awaited, and leaves nothing running.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-controller = "0.1"
//! kubeloop-store = "0.1"
//! kubeloop-workqueue = "0.1" # For sources and rate limiters.
//! tokio = { version = "1", features = ["macros", "rt", "sync"] }
//! ```
//!
//! ```
//! use kubeloop_controller::{Action, Controller};
//! use kubeloop_store::Store;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let (writer, ports) = Store::new("ports");
//!     writer.insert("web", "8080");
//!     writer.mark_synced();
//!
//!     let (opened, mut log) = tokio::sync::mpsc::unbounded_channel();
//!     let controller = Controller::for_store("firewall", ports, move |name, port, _cx| {
//!         let opened = opened.clone();
//!         async move {
//!             let port = port.map(|port| port.parse::<u16>()).transpose()?; // `None` once deleted.
//!             opened.send((name, port))?;
//!             Ok(Action::done())
//!         }
//!     });
//!
//!     controller.start().await?;
//!     assert_eq!(log.recv().await, Some(("web", Some(8080))));
//!     writer.remove("web");
//!     assert_eq!(log.recv().await, Some(("web", None)));
//!     controller.stop().await;
//!     Ok(())
//! }
//! ```
//!
//! With the `metrics` feature, a controller reports controller-runtime's `controller_runtime_*` and
//! `workqueue_*` metrics to the recorder that is installed when it starts.

mod action;
mod config;
mod context;
mod controller;
mod desks;
mod ended;
mod error;
mod finalized;
mod handle;
mod handlers;
// Hidden: for a manager's snapshot, which has the lasting form of all this.
#[doc(hidden)]
pub mod history;
mod inbox;
mod lifecycle;
mod metrics;
mod permit;
mod reconciler;
mod run;
mod sources;
mod store_runs;
mod store_source;
#[cfg(test)]
mod tests;
mod transaction;
mod worker;

#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

pub use crate::{
    action::Action,
    config::InvalidSetting,
    context::Context,
    controller::Controller,
    error::{Error, Terminal},
    finalized::Deletion,
    handle::Handle,
    handlers::{Handlers, Registration},
    lifecycle::{Phase, RunError},
    permit::Permit,
    reconciler::Reconciler,
    sources::SourceHandle,
    transaction::Transaction,
};

/// Each histogram that a controller reports, with controller-runtime's bucket bounds, for configuring
/// an exporter. Those of its queue are in [`kubeloop_workqueue::HISTOGRAM_BUCKETS`].
pub const HISTOGRAM_BUCKETS: &[(&str, &[f64])] = &[(
    RECONCILE_TIME,
    &[
        0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8,
        0.9, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0,
        15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
    ],
)];

/// The gauge of a controller's sources that have ended.
// Hidden: for the manager, which removes a stopped controller's series.
#[doc(hidden)]
pub const ENDED_SOURCES_METRIC: &str = "kubeloop_ended_sources";

const RECONCILE_TIME: &str = "controller_runtime_reconcile_time_seconds";
