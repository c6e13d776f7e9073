//! Keeps what is recorded through the [`metrics`] crate, and writes it in Prometheus's text format.
//! It knows nothing of Kubernetes or of HTTP.
//!
//! - A series can be removed, so a metric about things that come and go does not grow for ever.
//! - A histogram has the buckets that you choose, and takes the same memory however much it records.
//! - With the feature `process-metrics`, the process's registry also reports the standard `process_*`
//!   metrics, on Linux.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-exporter = "0.1"
//! metrics = "0.25"
//! ```
//!
//! ```
//! use kubeloop_exporter::MetricsRegistry;
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let registry = MetricsRegistry::global();
//!     registry.install()?; // A manager with a `metrics_addr` does this for you.
//!     registry.set_buckets("backup_seconds", &[60.0, 600.0, 3600.0])?;
//!
//!     metrics::histogram!("backup_seconds", "database" => "shop").record(90.0);
//!     assert!(registry.render().contains(r#"backup_seconds_bucket{database="shop",le="600"} 1"#));
//!
//!     registry.remove("backup_seconds", &[("database", "shop")]);
//!     assert!(!registry.render().contains("backup_seconds"));
//!     Ok(())
//! }
//! ```

mod page;
mod process;
mod registry;
mod series;
mod storage;
#[cfg(test)]
mod tests;

/// The version of the crate whose macros reach the registry.
pub use metrics;
pub use registry::{Error, MetricsRegistry};
