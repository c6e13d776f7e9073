//! Elects one leader among the replicas that share a Kubernetes Lease. Knows nothing of
//! controllers: the leader's work is any future.
//!
//! - Rust and Go replicas can share a Lease, which is read and written as client-go does.
//! - Work has returned before the Lease is released, and the Lease is renewed until then.
//! - A leader that cannot renew drops its work before any other replica may take over.
//! - The clocks of two machines are never compared. They only have to run at similar rates.
//! - A process that was paused past its term does not resume its work when it wakes, and
//!   [`Leadership::is_leading`] is false from its first instruction.
//!
//! A Lease does not fence: a request that a former leader has already sent can still arrive.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] } # `kube` needs a version.
//! kube = "5"
//! kubeloop-leader = "0.1"
//! tokio = { version = "1", features = ["macros", "rt", "time"] }
//! ```
//!
//! ```no_run
//! use kubeloop_leader::{CancellationToken, Elector};
//! use std::time::Duration;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let stop = CancellationToken::new(); // Cancel it on SIGTERM.
//!     let elector = Elector::builder("billing", client).namespace("shop").build()?;
//!     elector
//!         .run(stop, |stopping| async move {
//!             let mut ticks = tokio::time::interval(Duration::from_secs(60));
//!             while stopping.run_until_cancelled(ticks.tick()).await.is_some() {
//!                 println!("only one replica sends the invoices");
//!             }
//!         })
//!         .await?;
//!     Ok(())
//! }
//! ```

mod builder;
mod candidate;
mod elector;
mod error;
mod leadership;
mod lease;
mod metrics;
#[cfg(test)]
mod tests;
mod timing;

pub use builder::Builder;
pub use elector::Elector;
pub use error::{InvalidSetting, LeaseError, Lost};
pub use leadership::{Leadership, State};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
