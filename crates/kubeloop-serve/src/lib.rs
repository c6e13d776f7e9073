//! Serves HTTP/1, with or without TLS, in a way that no client can hold up. It knows nothing of
//! Kubernetes.
//!
//! - Each connection carries one request, and has 10 s from being accepted to being closed.
//! - At most 128 connections are open. One more closes the oldest, so idle ones cannot keep a probe out.
//!   [`Listener::keep_alive`] has other limits, for clients that send many requests.
//! - A request may have 64 KiB of headers and 1 MiB of body. The body is read only for a route that exists.
//!   A body over 256 KiB that takes those in memory past 256 MiB gets a 429.
//! - A handler that panics fails its own request, with a 500.
//! - A stop closes the port, and finishes the requests on the connections that are open.
//!
//! The feature `tls` adds HTTPS, with a certificate that can be replaced while it is served.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-serve = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use kubeloop_serve::{Routes, Listener, http::StatusCode, text};
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let routes = Routes::new();
//!     routes.get("/version", async |_request| text(StatusCode::OK, "1.4.2\n"))?;
//!     let server = Listener::bind("127.0.0.1:8080".parse()?)?;
//!     Ok(server.serve(routes, std::future::pending()).await?)
//! }
//! ```

mod activity;
mod body;
mod connection;
mod listener;
mod routes;
#[cfg(test)]
mod tests;
#[cfg(feature = "tls")]
mod tls;

#[doc(no_inline)]
pub use bytes::Bytes;
/// The crate that has the types of methods, headers and status codes.
pub use http;
pub use listener::Listener;
pub use routes::{InvalidRoute, Request, Response, Routes, text};
#[cfg(feature = "tls")]
pub use tls::{Certificate, ClientCa, InvalidCertificate};
