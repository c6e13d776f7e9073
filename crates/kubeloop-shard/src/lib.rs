//! Says which replica may run which key. Knows nothing of controllers: work is whatever holds a
//! [`SlotPermit`].
//!
//! Keys hash to 256 [`Slot`]s. Each replica is a [`Member`] that renews a Lease of its own, and a
//! table on one more Lease says who has each slot.
//!
//! - No two replicas have valid permits for one slot at the same time.
//! - A slot is released only after its permits have been revoked and dropped.
//! - A slot that arrives gives no permits until you have [started](SlotClaim::start) it.
//! - The clocks of two machines are never compared. They only have to run at similar rates.
//! - A damaged or deleted table stops the work, and is rebuilt.
//!
//! A Lease does not fence: a request that a former holder has already sent can still arrive.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] } # `kube` needs a version.
//! kube = "5"
//! kubeloop-shard = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use kubeloop_shard::{CancellationToken, Member, Slot};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let stop = CancellationToken::new(); // Cancel it on SIGTERM.
//!     let member = Member::builder("billing", client).namespace("shop").build()?;
//!     let shard = member.shard();
//!     let work = async {
//!         while let Some(claim) = shard.next_claim().await {
//!             let slots = claim.start();
//!             for customer in ["ada", "grace", "edsger"] {
//!                 let slot = Slot::of(customer);
//!                 if let Some(_permit) = shard.permit(slot).filter(|_| slots.contains(slot)) {
//!                     println!("this replica now bills {customer}");
//!                 }
//!             }
//!         }
//!     };
//!     tokio::join!(member.run(stop), work).0?;
//!     Ok(())
//! }
//! ```

mod api;
mod builder;
mod driver;
mod error;
mod follow;
mod machine;
mod member;
mod metrics;
mod permit;
mod shard;

mod table;
#[cfg(test)]
mod tests;
mod view;

pub use builder::Builder;
pub use error::{Blocked, Error};
pub use kubeloop_core::{Layout, Slot, Slots};
pub use kubeloop_leader::{InvalidSetting, LeaseError, Lost};
pub use member::Member;
pub use permit::{SlotClaim, SlotPermit};
pub use shard::Shard;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
