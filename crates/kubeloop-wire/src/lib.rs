//! Lists, watches and discovers Kubernetes resources; keeps no objects.
//!
//! - Every request is one attempt with a deadline, whatever the [`kube_client::Client`] would do by
//!   itself. Retrying is the caller's decision.
//! - Objects are cut out of a response as its bytes arrive, and are decoded one by one, so an
//!   object that does not fit its Rust type hurts only itself.
//! - A response that ends early is an error, never a short list or a clean close.
//! - A list or watch holds one object at a time, and no more of it than [`MAX_OBJECT_BYTES`] allows,
//!   whatever the server sends. What those bytes decode to is limited by [`MAX_DECODED_BYTES`].
//! - Every request names the program in its `User-Agent`, and each `Warning` that the server sends
//!   is logged once.
//! - No `Debug` output or decoding error shows the values in an object.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-core = "0.1" # To name keys, summaries and versions.
//! kubeloop-wire = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::core::GroupVersionKind;
//! use kubeloop_wire::{Discovery, ListOptions, Query, WatchEvent, WatchStart};
//! use std::time::Duration;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let client = kube::Client::try_default().await?;
//!     let kind = GroupVersionKind::gvk("", "v1", "ConfigMap");
//!     let resource = Discovery::new(client.clone()).resolve(&kind).await?;
//!     let query = Query::new(resource).namespace(Some("default")).labels("app=web");
//!
//!     let mut list = query.list(&client, ListOptions::default()).await?;
//!     while let Some(object) = list.next().await? {
//!         let config: ConfigMap = object.decode()?;
//!         println!("{} has {} keys", object.summary().key(), config.data.iter().flatten().count());
//!     }
//!
//!     let version = list.resource_version().ok_or("this resource cannot be watched")?;
//!     let start = WatchStart::After(version.clone());
//!     let mut watch = query.watch(&client, start, Duration::from_secs(300)).await?;
//!     while let Some(event) = watch.next().await? {
//!         if let WatchEvent::Deleted(object) = event {
//!             println!("{} is gone", object.summary().key());
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod budget;
mod decoder;
mod discovery;
mod error;
mod headers;
mod input;
mod json;
mod limits;
mod list;
mod object;
mod pager;
mod protobuf;
mod query;
mod request;
mod steps;
#[cfg(test)]
mod tests;
mod watch;

pub use decoder::{DecodeError, Decoder, Format};
pub use discovery::{Discovery, Served};
pub use error::Error;
/// The crate that has the types of methods, headers, status codes and whole messages.
pub use http;
pub use list::{List, ListOptions};
pub use object::RawObject;
pub use pager::{Pager, Paging};
pub use query::Query;
pub use request::{Response, path, send, send_within};
pub use watch::{Watch, WatchEvent, WatchStart};

/// Decodes JSON within `limit` bytes of memory, with an error that quotes none of it.
// Hidden: for webhooks, whose objects come in requests.
#[doc(hidden)]
pub fn decode_json<'a, T: serde::Deserialize<'a>>(
    bytes: &'a [u8],
    limit: usize,
) -> Result<T, DecodeError> {
    json::decode_within(bytes, limit)
}

/// The largest object that can be decoded, not counting `managedFields` that were dropped.
///
/// A larger one is skipped as it arrives. It still has a [summary](RawObject::summary), and only
/// decoding it fails. The whole list or watch fails if the object's metadata alone is larger than
/// this, or if the object is larger than [`MAX_RESPONSE_BYTES`].
pub const MAX_OBJECT_BYTES: usize = 16 << 20;

/// The largest body that [`send`] reads, and the largest object that a list or watch skips.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// The most memory that one decoded value may take, by an estimate that is made as it is decoded.
///
/// An empty element of a list takes two or three bytes on the wire and a whole struct in memory, so
/// an object that a server accepts can take gigabytes. Decoding it fails once it has taken this
/// much. [`Query::max_decoded_bytes`] sets another limit.
pub const MAX_DECODED_BYTES: usize = 128 << 20;

/// The deepest nesting of maps and lists that can be decoded, counting the object itself.
///
/// A deeper object still has a [summary](RawObject::summary), and only decoding it fails.
pub const MAX_DEPTH: usize = 127;
