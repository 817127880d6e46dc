//! What the job history costs, with a made-up month of 1,000 nodes that each run four jobs at a time:
//! the file, `report` and `job`, and collecting. It fails if a target is missed, or if a total is not
//! the generator's.
//!
//!     cargo bench --bench billing
//!     NODES=10000 DAYS=3 cargo bench --bench billing -- --data /var/tmp/billing commands

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

#[path = "../cost.rs"]
mod cost;

mod collecting;
mod commands;
mod made_past;
mod measure;
mod prometheus;
mod stand_ins;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use made_past::MadePast;
use measure::BillingTargets;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum BillingPart {
    Commands,
    Collecting,
    /// The same report from Prometheus, on a far smaller cluster
    Prometheus,
}

#[derive(Parser)]
struct Arguments {
    #[arg(long, env = "NODES", default_value_t = 1_000)]
    nodes: usize,
    #[arg(long, env = "DAYS", default_value_t = 30)]
    days: u64,
    /// Keep the history in this folder, and use it again for up to a day
    #[arg(long)]
    data: Option<PathBuf>,
    #[arg(default_values = ["commands", "collecting", "prometheus"])]
    parts: Vec<BillingPart>,
    // `cargo bench` passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let (arguments, scratch) = (Arguments::parse(), TempDir::new().unwrap());
    let wants = |part| arguments.parts.contains(&part);
    let mut targets = BillingTargets::for_nodes(arguments.nodes);
    if wants(BillingPart::Commands) || wants(BillingPart::Collecting) {
        let kept_in = arguments.data.as_deref();
        let past = MadePast::new(arguments.nodes, arguments.days, scratch.path(), kept_in);
        if wants(BillingPart::Commands) {
            commands::measure(&past, &mut targets);
        }
        if wants(BillingPart::Collecting) {
            collecting::measure(past, &mut targets);
        }
    }
    if wants(BillingPart::Prometheus) {
        prometheus::measure(scratch.path());
    }
    ExitCode::from(u8::from(targets.is_any_missed))
}
