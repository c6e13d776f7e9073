//! Joins webhooks and protected metrics to a [`Manager`](kubeloop_manager::Manager), which knows of neither.
//!
//! - Every replica serves, from before its other work starts until after that has stopped.
//! - Readiness does not wait for a watch, which may itself be waiting for a conversion.
//! - A token is accepted only over TLS, and is neither logged nor kept.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-manager = "0.1"
//! kubeloop-operator = "0.1"
//! kubeloop-webhook = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kubeloop_manager::Manager;
//! use kubeloop_operator::ServeExt;
//! use kubeloop_webhook::{Hook, SelfManaged, WebhookServer, Webhooks};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kube = kube::Client::try_default().await?;
//!     let freeze = Hook::mutator(async |config: ConfigMap, _| {
//!         Ok(ConfigMap { immutable: Some(true), ..config })
//!     });
//!     let freeze = freeze.labels("example.com/frozen".parse()?);
//!     let webhooks = Webhooks::builder("freezer", kube.default_namespace()).hook(freeze).build()?;
//!     let certificates = SelfManaged::new(kube.clone(), &webhooks).build()?;
//!
//!     let manager = Manager::builder("freezer", kube).build()?;
//!     manager.serve_webhooks(WebhookServer::bind("0.0.0.0:9443".parse()?, &webhooks, certificates)?)?;
//!     Ok(manager.run().await?)
//! }
//! ```

mod access;
mod serve;

pub use serve::ServeExt;
