//! The command line: the only place that wires the layers together.

mod answer;
mod asking;
mod audit;
mod check_split;
mod cluster;
mod common;
mod demo;
mod doctor;
mod flags;
mod generate;
mod job;
mod listeners;
mod machine;
mod node;
mod otlp;
mod privileges;
mod report;
mod serve;
mod systemd;
pub mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use answer::Outcome;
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
    #[command(flatten)]
    devices: machine::DeviceFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say what this node offers, and what to do about what it lacks
    Doctor(Box<doctor::DoctorFlags>),
    /// Show a job's energy, power, CPU efficiency and clock rate, by step and by node
    Job(job::JobFlags),
    /// Add up a period's energy by account, user or partition
    Report(report::ReportFlags),
    /// List the rows of sacct's output that cannot be true
    Audit(audit::AuditFlags),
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
fn parse() -> (Cli, ArgMatches) {
    let ignore_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    };
    let command = Cli::command().mut_args(ignore_if_empty);
    let command = command.mut_subcommands(|command| command.mut_args(ignore_if_empty));
    let parsed = command
        .try_get_matches()
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    parsed.unwrap_or_else(|error| naming_variable(without_secret(error)).exit())
}

/// clap names the flag even if the value came from its variable.
fn naming_variable(mut error: clap::Error) -> clap::Error {
    let [flag, value] = [ContextKind::InvalidArg, ContextKind::InvalidValue]
        .map(|kind| error.get(kind).map(ToString::to_string).unwrap_or_default());
    let long = flag.split([' ', '=', '[']).next().unwrap_or_default();
    let variable = format!(
        "JOBWATT_{}",
        long.trim_start_matches('-').replace(['.', '-'], "_")
    )
    .to_uppercase();
    if !value.is_empty() && std::env::var(&variable).is_ok_and(|set| set.contains(&value)) {
        let both = format!("{flag}', set by '{variable}");
        error.insert(ContextKind::InvalidArg, ContextValue::String(both));
    }
    error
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
fn unknown_variables() -> Vec<String> {
    let top = Cli::command();
    let flags = top
        .get_subcommands()
        .chain([&top])
        .flat_map(|command| command.get_arguments());
    let known: Vec<_> = flags.filter_map(Arg::get_env).collect();
    let names = std::env::vars_os().map(|(name, _)| name);
    let unknown = names.filter(|name| {
        name.as_encoded_bytes().starts_with(b"JOBWATT_") && !known.contains(&name.as_os_str())
    });
    unknown.map(|name| name.to_string_lossy().into()).collect()
}

/// Runs the `jobwatt` program with this process's arguments.
pub fn run() -> ExitCode {
    let (cli, matches) = parse();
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
    let unknown = unknown_variables();
    for name in &unknown {
        tracing::warn!(
            "the variable {name:?} means nothing to jobwatt. Check its spelling against --help."
        );
    }
    let done = |result: anyhow::Result<()>| result.map(|()| Outcome::AllWell);
    let result = match cli.command {
        Some(Command::Doctor(flags)) => doctor::run(*flags, &unknown),
        Some(Command::Job(flags)) => {
            job::run(flags, matches.subcommand_matches("job").unwrap_or(&matches))
        }
        Some(Command::Report(flags)) => report::run(&flags),
        Some(Command::Audit(flags)) => audit::run(&flags),
        Some(Command::Cluster(flags)) => done(cluster::run(&flags)),
        Some(Command::Demo(flags)) => done(demo::run(&flags)),
        Some(Command::CheckSplit(flags)) => done(check_split::run(flags)),
        Some(Command::Completions { shell }) => done(generate::completions(Cli::command(), shell)),
        Some(Command::ManPages { folder }) => done(generate::man_pages(Cli::command(), &folder)),
        None => done(node::run(&cli.flags, cli.machine, cli.devices)),
    };
    match result {
        Ok(Outcome::AllWell) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            // As for a wrong flag: it could not run.
            ExitCode::from(2)
        }
    }
}
