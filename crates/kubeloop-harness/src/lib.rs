//! What the benchmark programs share. Run them with `cargo xtask bench`.
//!
//! Nothing here uses kubeloop's runtime, so a change to that rebuilds only `kubeloop-bench`.

pub mod connect;
pub mod probe;
pub mod process;
pub mod protobuf;
pub mod webapps;
pub mod widgets;
