//! Change events, and the handlers that receive them. This crate has no dependencies.
//!
//! An update always carries the old and the new value. A delete always carries the last known value,
//! and says whether that was the final one. Handlers cannot fail, so nothing is retried.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-handler = "0.1"
//! ```
//!
//! ```
//! use kubeloop_handler::{Callbacks, Event, Handler, TransitionFilter};
//! use std::sync::{Arc, mpsc};
//!
//! fn main() {
//!     let (sender, entered) = mpsc::channel();
//!     let on_add = Callbacks::new().on_add(move |new: Arc<u32>, _initial| sender.send(*new).unwrap());
//!     let mut handler = TransitionFilter::new(|replicas: &u32| *replicas > 0, on_add);
//!
//!     // Scaling up from zero enters the filter, so it arrives as an add.
//!     handler.handle(Event::update(Arc::new(0), Arc::new(3)));
//!     assert_eq!(entered.try_recv(), Ok(3));
//! }
//! ```

mod event;
mod handler;
#[cfg(test)]
mod tests;

pub use event::Event;
pub use handler::{Callbacks, Handler, NoOp, TransitionFilter};
