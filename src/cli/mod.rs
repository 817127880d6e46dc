//! The command line: the only place that wires the layers together.

mod demo;
mod flags;
mod node;
mod serve;
pub mod values;

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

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

/// An empty variable, as environment files often have, counts as not set.
fn parse() -> Cli {
    let ignore_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    };
    let command = Cli::command().mut_args(ignore_if_empty);
    let command = command.mut_subcommands(|command| command.mut_args(ignore_if_empty));
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// Runs the `jobwatt` program with this process's arguments.
pub fn run() -> ExitCode {
    let cli = parse();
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
