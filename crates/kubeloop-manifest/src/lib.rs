//! Turns what an operator [declares](kubeloop_core::Declaration) into the objects that install it.
//! It does no I/O, and needs no cluster.
//!
//! - Roles grant what was declared and nothing else. A kind that cannot be resolved is an error.
//! - The Deployment passes the `restricted` Pod security standard.
//! - The same input gives the same text, in an order that installs.
//! - Cluster-scoped names include the namespace, so two installations can coexist. They share the
//!   CRDs, and the one that was applied last converts.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kubeloop-core = "0.1"
//! kubeloop-manifest = "0.1"
//! ```
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kubeloop_core::Declaration;
//! use kubeloop_manifest::Installation;
//!
//! fn main() -> Result<(), kubeloop_manifest::Error> {
//!     let mut installation = Installation::builder("sweeper", "tools", "example.com/sweeper:1")
//!         .declarations([Declaration::of::<Pod>(&["list", "delete"]).namespace("jobs")])
//!         .build()?;
//!     installation.deployment.metadata.annotations = Some([("team".into(), "ci".into())].into());
//!     print!("{}", installation.to_yaml());
//!     Ok(())
//! }
//! ```

mod builder;
mod crd;
mod error;
mod flow_schema;
mod grant;
mod installation;
mod rbac;
#[cfg(test)]
mod tests;
mod workload;

pub use crate::{
    builder::Builder,
    error::Error,
    grant::{Grant, grants},
    installation::Installation,
};

type Crd =
    k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
