//! The vocabulary that every Kubernetes-aware kubeloop crate shares. It does no I/O.
//!
//! - [`ObjectKey`] names an object, and [`KindOf`] a kind together with the type it decodes into.
//! - [`ResourceVersion`]s are ordered only where the API server promises an order.
//! - [`LabelFilter`] and [`FieldFilter`] are checked when built, so text inside one stays text.
//! - A [`Declaration`] says who does what with a kind, as data.
//! - A [`Summary`] is what a cache knows about an object without decoding it.
//!
//! # Using it alone
//!
//! ```toml
//! [dependencies]
//! k8s-openapi = { version = "0.29", features = ["latest"] } # It needs a Kubernetes version.
//! kubeloop-core = "0.1"
//! ```
//!
//! ```
//! use kubeloop_core::{LabelFilter, Labels, ObjectKey};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let app = ObjectKey::namespaced("shop", "web");
//!     assert_eq!(app.sibling("web-tls").to_string(), "shop/web-tls");
//!
//!     let filter: LabelFilter = "tier in (web, api), !canary".parse()?;
//!     assert!(filter.matches(&Labels::from_iter([("tier", "web")])));
//!     Ok(())
//! }
//! ```

mod causes;
mod declaration;
mod details;
mod key;
mod kind;
mod labels;
mod names;
mod object;
mod selector;
mod slot;
mod summary;
mod uid;
mod version;

pub use causes::with_causes;
pub use declaration::Declaration;
pub use details::{Details, DetailsBuilder, Owner};
pub use key::ObjectKey;
pub use kind::{KindOf, Object, ResourceInfo, TypedObject, describe_kind};
pub use kube_core::GroupVersionKind;
pub use labels::Labels;
pub use names::{is_field_manager, is_namespace_name, is_subdomain};
pub use object::AsObject;
pub use selector::{FieldFilter, InvalidSelector, LabelFilter};
pub use slot::{Layout, Slot, Slots, slot_hash};
pub use summary::{SharedParts, Summary};
pub use version::ResourceVersion;
