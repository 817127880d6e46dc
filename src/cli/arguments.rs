//! Declares jobwatt's commands, and parses the process's arguments and `JOBWATT_*` variables into
//! one of them. The doc comments on commands and flags are the text of `--help` and of the man
//! pages. Without a command, jobwatt runs as a compute node's exporter. Its `probes` flags say how
//! to read the kernel, and its `devices` flags how to read GPUs and meters for the whole node.

use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::node_flags::NodeFlags;
use super::{
    audit, check_split, cluster, demo, doctor, history, job, jobs, mail, probe_flags, report,
};

/// Tells a Slurm site what each job and step cost: joules, watts, CPU seconds and clock rate.
///
/// Run it on every compute node and have Prometheus scrape /metrics. There is a status page at /.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: NodeFlags,
    #[command(flatten)]
    pub probes: probe_flags::ProbeFlags,
    #[command(flatten)]
    pub devices: probe_flags::DeviceFlags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Check what jobwatt can measure on this node, and say how to fix what it cannot
    Doctor(Box<doctor::DoctorFlags>),
    /// Show a job's energy, power, CPU efficiency and clock rate, by step and by node
    Job(job::JobFlags),
    /// List your recent jobs, with their energy, cost and waste
    Jobs(jobs::JobsFlags),
    /// Add up a period's energy by account, user, partition, QOS or job
    Report(report::ReportFlags),
    /// Send one of Slurm's mails, with the job's final figures if it has ended. The shipped MailProg
    /// runs this
    Mail(mail::MailFlags),
    /// Print an ended job's final figures as plain text, for a site's own MailProg. It always exits
    /// with 0
    Summary(mail::SummaryFlags),
    /// Copy the cluster role's history to a new file, even while it is being written
    BackupHistory(history::BackupFlags),
    /// Add nodes' records of ended jobs to the cluster role's history
    ImportRecords(history::ImportFlags),
    /// List the figures in sacct's output that cannot be true
    Audit(audit::AuditFlags),
    /// Publish Slurm's node states and jobs, and the list of nodes to scrape. Run it once for each
    /// cluster
    Cluster(Box<cluster::ClusterFlags>),
    /// Run on a simulated node, or a whole cluster, with jobs coming and going. Needs no root,
    /// Slurm or RAPL
    Demo(demo::DemoFlags),
    /// Measure how well energy is split between two jobs, by running two test loads on this idle
    /// node
    CheckSplit(check_split::CheckSplitFlags),
    /// Remove the resctrl groups that a jobwatt with --memory.traffic=on left when it was killed
    CleanResctrl(probe_flags::PathFlags),
    /// Print a script that completes jobwatt's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

/// Parses the arguments, or prints the error or help and exits. An empty variable counts as not
/// set, since environment files often have such lines.
pub fn parse() -> (Cli, ArgMatches) {
    let ignore_if_empty = |flag: Arg| match flag.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    };
    let command = Cli::command().mut_args(ignore_if_empty);
    let command = command.mut_subcommands(|command| command.mut_args(ignore_if_empty));
    let parsed = command
        .try_get_matches()
        .and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    parsed.unwrap_or_else(|error| {
        let error = with_variable_name(without_secret(error));
        if is_bare_job_command_in_a_job() || is_summary_command() {
            _ = error.print();
            std::process::exit(0);
        }
        error.exit()
    })
}

/// A mistake in a variable that the site sets must not fail every script that ends in `jobwatt job`.
fn is_bare_job_command_in_a_job() -> bool {
    let words = Vec::from_iter(std::env::args_os().skip(1));
    job::current_job().is_some() && (words == ["job"] || words == ["job", "--json"])
}

/// No mistake may stop the script of a site's mailer.
fn is_summary_command() -> bool {
    std::env::args_os().nth(1).is_some_and(|it| it == "summary")
}

/// Adds the variable's name to an error about its value. clap names only the flag, which the user
/// never typed.
fn with_variable_name(mut error: clap::Error) -> clap::Error {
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

/// Hides an unexpected argument if `--otlp.headers` is given. It may be the second half of a secret
/// header that was not quoted.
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

/// The `JOBWATT_*` variables that no command reads. They deserve a warning, because a misspelt
/// variable may leave the HTTP server without its TLS or password. Those of other commands count as
/// known, since commands may share an environment file.
pub fn unknown_variables() -> Vec<String> {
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
