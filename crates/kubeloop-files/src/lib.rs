//! A store of the Kubernetes objects in a folder of YAML or JSON files. It asks no server.
//!
//! - It follows changes, the kubelet's update of a mounted ConfigMap or Secret included.
//! - What changed together in the folder changes in one step in the store, and an object that is
//!   the same as before causes no event.
//! - A bad file keeps its last good objects, and is a [`Problem`] with a name and a line.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] }
//! kubeloop-files = "0.1"
//! tokio = { version = "1", features = ["macros", "rt"] }
//! ```
//!
//! ```no_run
//! use k8s_openapi::api::networking::v1::Ingress;
//! use kubeloop_files::Folder;
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let folder = Folder::<Ingress>::builder("/etc/gateway").start();
//!     folder.wait_synced().await?;
//!     println!("{:?}", folder.store().keys());
//!     Ok(())
//! }
//! ```

mod folder;
mod follow;
mod listing;
mod objects;
mod reader;
#[cfg(test)]
mod tests;
mod unknown;

pub use folder::{Builder, Folder};
pub use kubeloop_yaml::Problem;
