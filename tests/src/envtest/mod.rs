//! The test environment itself.

mod cluster;
mod processes;
