//! Schedules keys for workers. Knows nothing of Kubernetes.
//!
//! A [`Queue`] guarantees that:
//!
//! - a key is queued at most once, however often it is added;
//! - two workers never hold the same key, and any number of adds while it is held cause exactly one more run;
//! - higher priorities go first and equal ones in order of arrival, yet [none starves](Builder::ageing);
//! - no key is lost when a worker stops waiting, and none stays held when a worker drops its [`Claim`].
//!
//! [Tenants](Builder::tenants) can take turns. A [`limiter`] spaces out retries. A [`Source`] feeds a queue,
//! and [`start`] runs one.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-workqueue = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```
//! use kubeloop_workqueue::Queue;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() {
//!     let queue = Queue::new();
//!     queue.add("web");
//!     queue.add("web"); // Merged with the first.
//!
//!     let mut runs = 0;
//!     while let Some(claim) = queue.next().await {
//!         runs += 1;
//!         if runs < 3 {
//!             claim.retry(); // It failed: again in 5 ms, then in 10 ms.
//!         } else {
//!             claim.forget(); // It worked: reset the backoff.
//!             queue.shut_down();
//!         }
//!     } // Dropping the claim frees the key.
//!     assert_eq!(runs, 3);
//! }
//! ```
//!
//! With the `metrics` feature, a [named](Builder::name) queue reports controller-runtime's `workqueue_*` metrics.

mod builder;
mod causes;
mod claim;
pub mod limiter;
mod metrics;
mod next;
mod options;
mod order;
mod queue;
mod ready;
mod source;
mod state;
mod tenants;
mod timers;
mod waiters;

/// The attribute to put on an implementation of [`Source`].
pub use async_trait::async_trait;

pub use crate::{
    builder::{Builder, InvalidSetting},
    causes::{Cause, Causes},
    claim::Claim,
    limiter::RateLimiter,
    options::{AddOptions, LOW_PRIORITY, Trigger},
    queue::{Queue, Standing},
    source::{
        Feed, Gap, Gaps, Running, Source, SourceError, SourceState, SourceStatus, Started, start,
    },
};

/// What a queue can hold. Implemented for every type that qualifies.
///
/// A key is cloned each time it is handed out, so it should be cheap to clone.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Each histogram that a queue reports, with controller-runtime's bucket bounds, for configuring an exporter.
pub const HISTOGRAM_BUCKETS: &[(&str, &[f64])] =
    &[(QUEUE_DURATION, BUCKETS), (WORK_DURATION, BUCKETS)];

const QUEUE_DURATION: &str = "workqueue_queue_duration_seconds";
const WORK_DURATION: &str = "workqueue_work_duration_seconds";
// Upstream gets the two odd bounds by repeated multiplication, and a bound is a label that must match.
const BUCKETS: &[f64] = &[
    1e-8,
    1e-7,
    1e-6,
    9.999999999999999e-6,
    9.999999999999999e-5,
    1e-3,
    1e-2,
    0.1,
    1.0,
    10.0,
    100.0,
    1000.0,
];

/// Where a key lives while it is queued, delayed or held. Reused afterwards.
type Slot = u32;
