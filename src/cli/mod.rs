//! The command line: the only place that connects the other modules, and the only one that exits.
//!
//! `arguments` parses the process's arguments. Each command has a file with its own flags and a
//! `run` function, and the `*_flags` files hold the flags that commands share. The exit code is 0
//! if all is well, 1 if a command ran but has something to warn of, such as an impossible figure in
//! `audit`, and 2 if it could not run.

mod api_flags;
mod arguments;
mod audit;
mod check_split;
mod clean_resctrl;
mod cluster;
mod collection_flags;
mod cost_flags;
mod demo;
mod demo_history;
mod doctor;
mod environment_file;
mod exporter_flags;
mod generate;
mod history;
mod job;
mod jobs;
mod listeners;
mod mail;
mod node;
mod node_flags;
mod otlp_flags;
mod output;
mod privileges;
mod probe_flags;
mod query_flags;
mod rate_value;
mod redfish_flags;
mod report;
mod serve;
mod signals;
mod state_folder;
mod syscall;
mod systemd;
pub mod values;

use std::process::ExitCode;

use clap::CommandFactory;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use arguments::{Cli, Command};
use output::CommandOutcome;

/// Runs the `jobwatt` program with this process's arguments.
pub fn run() -> ExitCode {
    let (cli, matches) = arguments::parse();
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
        // Only jobwatt's own messages are logged, because those of libraries can contain secret
        // headers.
        .with(Targets::new().with_target("jobwatt", log_level))
        .init();
    let unknown = arguments::unknown_variables();
    for name in &unknown {
        tracing::warn!(
            "the variable {name:?} means nothing to jobwatt. Check its spelling against --help."
        );
    }
    let done = |result: anyhow::Result<()>| result.map(|()| CommandOutcome::AllWell);
    let of_command = matches
        .subcommand()
        .map_or(&matches, |(_, matches)| matches);
    let result = match cli.command {
        Some(Command::Doctor(flags)) => doctor::run(*flags, &unknown),
        Some(Command::Job(flags)) => job::run(flags, of_command),
        Some(Command::Jobs(flags)) => jobs::run(&flags, of_command),
        Some(Command::Report(flags)) => report::run(flags, of_command),
        Some(Command::Mail(flags)) => done(mail::run(flags, of_command)),
        Some(Command::Summary(flags)) => {
            mail::print_summary(flags, of_command);
            Ok(CommandOutcome::AllWell)
        }
        Some(Command::BackupHistory(flags)) => done(history::back_up(&flags)),
        Some(Command::ImportRecords(flags)) => history::import(flags),
        Some(Command::Audit(flags)) => audit::run(&flags),
        Some(Command::Cluster(flags)) => done(cluster::run(&flags)),
        Some(Command::Demo(flags)) => done(demo::run(&flags)),
        Some(Command::CheckSplit(flags)) => done(check_split::run(flags)),
        Some(Command::CleanResctrl(flags)) => done(clean_resctrl::run(flags)),
        Some(Command::Completions { shell }) => done(generate::completions(Cli::command(), shell)),
        Some(Command::ManPages { folder }) => done(generate::man_pages(Cli::command(), &folder)),
        // Without a command, jobwatt is the exporter on a compute node. `probes` are the flags for
        // reading RAPL, CPUs and cgroups, and `devices` those for GPUs and whole-node meters.
        None => done(node::run(&cli.flags, cli.probes, cli.devices)),
    };
    match result {
        Ok(CommandOutcome::AllWell) => ExitCode::SUCCESS,
        Ok(CommandOutcome::Findings) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            // clap uses the same code for a wrong flag.
            ExitCode::from(2)
        }
    }
}
