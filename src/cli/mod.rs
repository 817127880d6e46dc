//! The command line: the only place that wires the layers together.

mod demo;
mod flags;
mod node;
mod serve;
pub mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use flags::Flags;

/// Tells a Slurm site what each job and step cost: joules, watts, CPU seconds and clock rate.
///
/// Run it on every compute node and have Prometheus scrape /metrics. There is a status page at /.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    paths: node::PathFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the exporter on a simulated node with jobs coming and going. Needs no root, Slurm or RAPL
    Demo(Flags),
}

/// Runs the `jobwatt` program with this process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let flags = match &cli.command {
        Some(Command::Demo(flags)) => flags,
        None => &cli.flags,
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(flags.log_level)
        // Reporting a closed standard error on standard error would panic.
        .log_internal_errors(false)
        .init();
    let result = match cli.command {
        Some(Command::Demo(_)) => demo::run(flags),
        None => node::run(flags, cli.paths),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            // As for a wrong flag: it could not run.
            ExitCode::from(2)
        }
    }
}
