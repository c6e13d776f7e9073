//! Runs a real etcd and kube-apiserver for tests. Knows nothing of the kubeloop crates that it tests.
//!
//! - Everything listens on loopback, and the ambient kubeconfig and proxy variables are never used.
//! - No process and no temporary file outlives the test process, even one that is killed. A
//!   [shared](Builder::shared) control plane outlives the last of them by a few seconds.
//! - A [`ControlPlane`] belongs to no thread or runtime, so many `#[tokio::test]`s can share one.
//!   A `Client` does belong to a runtime: ask for one in each test.
//! - A server that fails to start is reported with its last log lines.
//! - A [`proxy`] between your code and the server injects faults and records requests.
//!
//! It is meant for Linux and macOS, and has run only on x86-64 Linux. It needs a running (not
//! paused) tokio clock, and the binaries that [`Builder`] describes. To download those, run your
//! tests once with `KUBELOOP_ENVTEST_INSTALL=1`.
//!
//! # Using it alone
//!
//! ```toml
//! [dev-dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-envtest = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use k8s_openapi::api::core::v1::Namespace;
//! use kube::Api;
//! use kubeloop_envtest::ControlPlane;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let plane = ControlPlane::start().await?;
//!     let namespaces = Api::<Namespace>::all(plane.client());
//!     assert!(namespaces.get_opt("default").await?.is_some());
//!     Ok(())
//! }
//! ```

mod api;
mod assets;
mod builder;
mod control_plane;
mod crd;
mod error;
mod folder;
mod installer;
mod manifest;
mod pki;
mod port;
mod process;
pub mod proxy;
mod server;
mod sharing;
mod user;
mod webhook;

pub use builder::Builder;
pub use control_plane::ControlPlane;
pub use crd::Crd;
pub use error::Error;
pub use port::Port;
pub use process::{Process, Signal};
pub use server::Server;
pub use user::{Permission, User};
pub use webhook::{InstalledWebhooks, ServingCertificate, WebhookConfiguration, WebhookSetup};
