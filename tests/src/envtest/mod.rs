//! The test environment itself.

mod cluster;
mod processes;
mod proxy;
