//! Reads YAML and JSON manifests as people and their tools save them. Knows nothing of kinds, or of
//! the other kubeloop crates.
//!
//! - A file is UTF-8 or UTF-16, with any line ends, and has YAML documents or JSON values.
//! - Plain scalars mean what they do to kubectl: `0644` is 420, and `yes` is true.
//! - A [`Problem`] names the file and the line, and quotes no value.
//! - A file can have [`MAX_BYTES`], 100,000 YAML documents, 10,000,000 YAML nodes and 128 levels.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! kubeloop-yaml = "0.1"
//! ```
//!
//! ```no_run
//! use kubeloop_yaml::{Text, files};
//!
//! fn main() -> Result<(), kubeloop_yaml::Problem> {
//!     for file in files("config".as_ref())? {
//!         for document in Text::read(&file)?.documents()? {
//!             println!("{} has a {}", file.display(), document["kind"]);
//!         }
//!     }
//!     Ok(())
//! }
//! ```

mod folder;
mod outline;
mod problem;
#[cfg(test)]
mod tests;
mod text;

pub use folder::files;
// Hidden: for `kubeloop-files`, which says on what line an object is at fault.
#[doc(hidden)]
pub use outline::Outline;
pub use problem::Problem;
pub use text::{MAX_BYTES, Text};
