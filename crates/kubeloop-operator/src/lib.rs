//! The top of an operator: its `main`, and what joins webhooks to its [manager](kubeloop_manager).
//!
//! - [`Operator`] gives a program the standard flags, logging and the command `manifests`. What runs
//!   and what is granted come from the same function.
//! - Printing needs no cluster, no kubeconfig and no port.
//! - With the feature `webhook`, every replica serves webhooks from before its other work starts until
//!   after that has stopped, and metrics can demand a token. `ServeExt` adds both to any manager.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5" # For its TLS back end.
//! kubeloop-controller = "0.1"
//! kubeloop-operator = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! use k8s_openapi::api::core::v1::Pod;
//! use kubeloop_controller::Action;
//! use kubeloop_operator::Operator;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> ExitCode {
//!     let auditor = Operator::new("auditor", |manager| {
//!         let pods = manager.controller::<Pod>().reconcile_with(async |pod, _client| {
//!             println!("{:?} changed", pod.metadata.name);
//!             Ok(Action::done())
//!         });
//!         Ok(manager.add(pods)?)
//!     });
//!     auditor.main().await
//! }
//! ```

#[cfg(feature = "webhook")]
mod access;
#[cfg(feature = "cli")]
mod operator;
#[cfg(feature = "webhook")]
mod serve;

#[cfg(feature = "cli")]
pub use operator::{Error, Operator, Setup};
#[cfg(feature = "webhook")]
pub use serve::ServeExt;
