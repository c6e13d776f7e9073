//! Reconnect delays and retry polling. Knows nothing of Kubernetes.
//!
//! - [`Backoff`] spaces out reconnects, with growing and jittered delays.
//! - [`poll`] repeats an operation at a fixed interval until it succeeds.
//!
//! Neither ever gives up: to stop, drop the future or put a timeout round it.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-retry = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use std::time::Duration;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() {
//!     let mut backoff = kubeloop_retry::Backoff::default();
//!     assert!(backoff.next_delay() >= Duration::from_millis(800));
//!     assert!(backoff.next_delay() >= Duration::from_millis(1600));
//!     backoff.reset(); // Once a connection has proved healthy.
//!
//!     let mut answers = ["busy", "busy", "42"].into_iter();
//!     let answer = kubeloop_retry::poll(
//!         Duration::from_millis(10),
//!         || std::future::ready(answers.next().unwrap().parse::<u8>()),
//!         |error| eprintln!("not yet: {error}"),
//!     );
//!     assert_eq!(answer.await, 42);
//! }
//! ```

mod backoff;
mod poll;

pub use crate::backoff::{Backoff, InvalidBackoff};
pub use crate::poll::poll;
