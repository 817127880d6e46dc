//! Measures how much energy jobwatt charges to the wrong job.
//!
//!     cargo bench --bench accuracy [-- --seed N --interval SECONDS]
//!     cargo bench --bench accuracy -- --tables FOLDER
//!
//! The first form simulates a node. The second plays tables of power that was measured on real
//! servers. Both go through the real ledger, are seeded and read no clock. The tests run the first
//! rows of the simulation, to notice a loss of accuracy.

mod measured;
mod simulated;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use jobwatt::internals::{Micros, SamplingMode};

#[derive(Parser)]
struct AccuracyFlags {
    /// A folder of CSV files with measured power. docs/reference/accuracy.md lists their columns.
    #[arg(long, value_name = "FOLDER")]
    tables: Option<PathBuf>,
    /// Chooses other random mixes of jobs.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Simulates `--sample.interval` with this many seconds, in place of the default.
    #[arg(long, conflicts_with = "tables")]
    interval: Option<u64>,
    /// `cargo bench` passes this, and `cargo test` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<ExitCode> {
    let flags = AccuracyFlags::parse();
    let mode =
        (flags.interval.map(Micros::from_secs)).map_or(SamplingMode::Adaptive, SamplingMode::Fixed);
    let are_targets_met = match &flags.tables {
        Some(folder) => measured::run(folder, flags.seed)?,
        None => simulated::run(mode, flags.seed, flags.bench),
    };
    Ok(ExitCode::from(u8::from(!are_targets_met)))
}
