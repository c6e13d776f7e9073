//! What the benchmark programs share. Run them with `cargo xtask bench`.

pub mod process;
