//! Repository tasks, run as `cargo xtask`.

mod protobuf_table;

use clap::Parser;
use std::path::PathBuf;

/// Repository tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Regenerates the table that protobuf is decoded by
    ProtobufTable {
        /// A `k8s.io` folder with the Go modules `api`, `apimachinery` and their siblings
        dir: PathBuf,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::ProtobufTable { dir } => protobuf_table::run(&dir),
    }
}
