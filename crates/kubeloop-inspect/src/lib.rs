//! A live page that shows what a [`Manager`](kubeloop_manager::Manager) is doing: which keys are
//! failing or slow and why, what triggered each reconcile, what it read, and when it runs next.
//!
//! - It only reads, and shows names, versions and error text, but no object's contents.
//! - Each view is one response that loads nothing else. The data is at `/state.json`.
//! - It has no authentication. On a loopback address it answers only to a loopback `Host`, so
//!   that no web site can read it through the browser of whoever forwards the port.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kube = "5"
//! kubeloop-inspect = "0.1"
//! kubeloop-manager = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use kubeloop_inspect::DebugPage;
//! use kubeloop_manager::Manager;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kube = kube::Client::try_default().await?;
//!     let manager = Manager::builder("auditor", kube).history_bytes(16 << 20).build()?;
//!     // Add the controllers here.
//!     let page = DebugPage::bind("127.0.0.1:8082".parse()?)?;
//!     println!("http://{}/", page.addr());
//!     manager.add(page.task(&manager))?;
//!     Ok(manager.run().await?)
//! }
//! ```

mod flow;
mod html;
mod problems;
mod server;
#[cfg(test)]
mod tests;
mod view;

pub use server::DebugPage;
