//! The command line: the only place that wires the layers together.

mod check_split;
mod cluster;
mod common;
mod demo;
mod flags;
mod generate;
mod listeners;
mod machine;
mod node;
mod otlp;
mod privileges;
mod serve;
mod systemd;
pub mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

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
    machine: machine::MachineFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Publish Slurm's node states and jobs, and the list of nodes to scrape. Run it once for each cluster
    Cluster(cluster::ClusterFlags),
    /// Run on a simulated node, or a whole cluster, with jobs coming and going. Needs no root, Slurm or RAPL
    Demo(demo::DemoFlags),
    /// Run two loads on this idle node, alone and then together, and show how far the split is from their solo costs
    CheckSplit(check_split::CheckSplitFlags),
    /// Print a script that completes jobwatt's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

/// An empty variable, as environment files often have, counts as not set.
fn parse() -> Cli {
    let ignore_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    };
    let command = Cli::command().mut_args(ignore_if_empty);
    let command = command.mut_subcommands(|command| command.mut_args(ignore_if_empty));
    let parsed = command
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| without_secret(error).exit())
}

/// The stray word may be the second half of a header that was not quoted.
fn without_secret(error: clap::Error) -> clap::Error {
    let is_stray = matches!(
        error.kind(),
        ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand | ErrorKind::ArgumentConflict
    );
    let has_headers =
        std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"--otlp.headers"));
    match is_stray && has_headers {
        true => clap::Error::raw(
            error.kind(),
            "an argument is unexpected, and is not shown in case it is secret. Put quotes around the value of --otlp.headers, or see --help\n",
        ),
        false => error,
    }
}

/// A misspelt one may leave the server unprotected. Those of other commands may share a file.
fn warn_of_unknown_variables() {
    let top = Cli::command();
    let flags = top
        .get_subcommands()
        .chain([&top])
        .flat_map(|command| command.get_arguments());
    let known: Vec<_> = flags.filter_map(Arg::get_env).collect();
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"JOBWATT_") && !known.contains(&name.as_os_str()) {
            tracing::warn!(
                "the variable {name:?} means nothing to jobwatt. Check its spelling against --help."
            );
        }
    }
}

/// Runs the `jobwatt` program with this process's arguments.
pub fn run() -> ExitCode {
    let cli = parse();
    let log_level = match &cli.command {
        Some(Command::Cluster(flags)) => flags.common.log_level,
        Some(Command::Demo(flags)) => flags.node.common.log_level,
        Some(_) => tracing::Level::ERROR,
        None => cli.flags.common.log_level,
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(log_level)
        // Reporting a closed standard error on standard error would panic.
        .log_internal_errors(false)
        .finish()
        // Libraries' messages can have header values in them.
        .with(Targets::new().with_target("jobwatt", log_level))
        .init();
    warn_of_unknown_variables();
    let result = match cli.command {
        Some(Command::Cluster(flags)) => cluster::run(&flags),
        Some(Command::Demo(flags)) => demo::run(&flags),
        Some(Command::CheckSplit(flags)) => check_split::run(flags),
        Some(Command::Completions { shell }) => generate::completions(Cli::command(), shell),
        Some(Command::ManPages { folder }) => generate::man_pages(Cli::command(), &folder),
        None => node::run(&cli.flags, cli.machine),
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
