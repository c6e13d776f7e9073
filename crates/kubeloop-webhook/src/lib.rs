//! Admission and conversion webhooks, their server and their certificates. It needs no manager.
//!
//! - A mutator's patch holds only what it changed. Fields that its type lacks stay, each with its item.
//! - A denial and a failure are different results, so `failurePolicy` means what it says.
//! - A bad request, a panic or a slow handler hurts only that request.
//! - Neither a new certificate nor a new CA fails a request.
//! - No object's content and no key is logged.
//!
//! A [`Hook`] handles admission and a [`Conversion`] the versions of a kind. [`Webhooks`] collects them
//! and generates their configurations, and a [`WebhookServer`] serves them with [`Certificates`].
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kubeloop-webhook = "0.1"
//! tokio = { version = "1", features = ["macros", "rt", "signal"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kubeloop_webhook::{Certificates, Hook, Rejection, WebhookServer, Webhooks};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let no_host_network = Hook::validator(async |pod: Pod, _review| {
//!         match pod.spec.and_then(|spec| spec.host_network) {
//!             Some(true) => Err(Rejection::invalid("spec.hostNetwork", "is not allowed here")),
//!             _ => Ok(()),
//!         }
//!     });
//!     let webhooks = Webhooks::builder("policy", "policy-system").hook(no_host_network).build()?;
//!     let certificates = Certificates::from_folder("/certs");
//!     let server = WebhookServer::bind("0.0.0.0:9443".parse()?, &webhooks, certificates)?;
//!     Ok(server.run_until(async { _ = tokio::signal::ctrl_c().await }).await?)
//! }
//! ```

mod admission;
mod certificates;
mod configuration;
mod conversion;
mod endpoint;
mod error;
mod hook;
mod json;
mod metrics;
mod patch;
mod rejection;
mod review;
mod server;
mod tally;
#[cfg(test)]
mod tests;
mod trial;
mod webhooks;

#[doc(no_inline)]
pub use kubeloop_serve::ClientCa;
#[doc(no_inline)]
pub use kubeloop_wire::DecodeError;

pub use crate::{
    certificates::{Certificates, SelfManaged},
    conversion::{Conversion, EditableMetadata},
    error::Error,
    hook::Hook,
    metrics::HISTOGRAM_BUCKETS,
    rejection::{FieldErrors, Rejection},
    review::{Operation, Review},
    server::WebhookServer,
    trial::{Outcome, Trial},
    webhooks::{Builder, Webhooks},
};

/// Any error. `?` and `.into()` make one, from text too.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
