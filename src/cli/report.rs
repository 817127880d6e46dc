//! `jobwatt report`: prints the *bill*, which is a period's energy for each account, user or
//! partition, as a table, CSV or JSON. The period comes from the flags, and the `query` module
//! reads its energy from Prometheus, one slice of time after another.
//!
//! Nodes know only job ids. Users, accounts and partitions come from the metrics of the *cluster
//! role*, `jobwatt cluster`, which polls Slurm's controller. A *whole-node meter* measures an
//! entire node, as a BMC does.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::cost_flags::CostFlags;
use super::output::{CommandOutcome, JsonFlag, print_exactly};
use super::query_flags::{ClientFlags, ClusterFilterFlag};
use super::values;
use crate::commands::bill::{self, period, text};
use crate::commands::terminal;
use crate::model::Micros;
use crate::probe::clock;
use crate::query::prometheus::PrometheusPeriods;
use crate::query::{Grouping, PeriodRequest, PeriodSource, TimeRange};

/// The time between two lines of progress, if standard error is not a terminal.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct ReportFlags {
    /// The Prometheus that scrapes the nodes and the cluster role
    #[arg(
        long,
        env = "JOBWATT_PROMETHEUS",
        value_name = "URL",
        hide_env_values = true
    )]
    prometheus: String,

    /// What to add up energy by
    #[arg(
        long,
        env = "JOBWATT_BY",
        default_value = "account",
        ignore_case = true
    )]
    by: Grouping,

    /// The start of the period, in local time: 2026, 2026-11, 2026-11-30 or 2026-11-30T18:00
    /// [default: the start of last month]
    #[arg(long, env = "JOBWATT_FROM", value_name = "TIME", value_parser = period::parse_time)]
    from: Option<i64>,

    /// The end of the period, which is not part of it [default: now if --from is given, else the
    /// start of this month]
    #[arg(long, env = "JOBWATT_TO", value_name = "TIME", value_parser = period::parse_time, requires = "from")]
    to: Option<i64>,

    /// How much of the period one query to Prometheus covers, from 10m to 7d
    #[arg(
        long = "report.slice",
        env = "JOBWATT_REPORT_SLICE",
        value_name = "TIME"
    )]
    #[arg(default_value = "3h", value_parser = slice)]
    slice: Micros,

    #[command(flatten)]
    cluster: ClusterFilterFlag,

    /// Bill each job's estimated share of the whole-node meters, instead of RAPL and GPUs
    #[arg(long, env = "JOBWATT_WHOLE_NODE", value_parser = BoolishValueParser::new())]
    whole_node: bool,

    /// Print CSV
    #[arg(long, env = "JOBWATT_CSV", value_parser = BoolishValueParser::new(), conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    format: JsonFlag,
    #[command(flatten)]
    cost: CostFlags,
    #[command(flatten)]
    client: ClientFlags,
}

fn slice(text: &str) -> Result<Micros, String> {
    values::duration_within(
        text,
        Micros::from_secs(600),
        Micros::from_secs(7 * 86_400),
        "",
    )
}

/// The outcome, which sets the exit status, is "well" only if the bill has no warnings.
pub fn run(flags: &ReportFlags) -> Result<CommandOutcome> {
    let now = clock::now().wall.seconds() as i64;
    let asked = match flags.from {
        Some(from) => TimeRange {
            from,
            to: flags.to.unwrap_or(now),
        },
        None => period::last_month(now).context("cannot tell which month it is. Give --from")?,
    };
    period::check(asked, now).map_err(|why| anyhow!(why))?;
    let request = PeriodRequest {
        by: flags.by,
        period: TimeRange {
            to: asked.to.min(now),
            ..asked
        },
        now,
        whole_node: flags.whole_node,
    };
    let source = PrometheusPeriods {
        prometheus: flags.client.prometheus(&flags.prometheus, &flags.cluster)?,
        slice_seconds: flags.slice.seconds() as i64,
    };
    let mut progress = ProgressLine {
        last_shown: Instant::now(),
    };
    let usage = source.period_usage(&request, &mut |done, all| progress.show(done, all));
    drop(progress);
    let mut bill = bill::make(usage?, &request, flags.cost.read()?.0);
    if asked.to > now {
        bill.warnings
            .push("The period has not ended, so the report stops at the present.".into());
    }
    if flags.csv {
        print_exactly(&text::csv(&bill)?)?;
        _ = write!(
            anstream::stderr(),
            "{}",
            terminal::warnings(&bill.warnings).trim_start()
        );
    } else {
        flags.format.print(&bill, text::table)?;
    }
    Ok(CommandOutcome::success_if(bill.warnings.is_empty()))
}

/// Shows on standard error how many slices of the period have been read. On a terminal it is one
/// line, which is erased at the end.
struct ProgressLine {
    last_shown: Instant,
}

impl ProgressLine {
    fn show(&mut self, done: usize, all: usize) {
        if stderr().is_terminal() {
            _ = write!(stderr(), "\rRead {done} of {all} slices");
        } else if self.last_shown.elapsed() >= PROGRESS_INTERVAL {
            self.last_shown = Instant::now();
            _ = writeln!(stderr(), "Read {done} of {all} slices");
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if stderr().is_terminal() {
            _ = write!(stderr(), "\r{:40}\r", "");
        }
    }
}
