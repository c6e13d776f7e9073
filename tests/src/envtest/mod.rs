//! The test environment itself.

mod cluster;
mod install;
mod processes;
mod proxy;
