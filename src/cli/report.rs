//! `jobwatt report`: prints the *bill*, which is a period's energy for each account, user,
//! partition, QOS or job, as a table, CSV or JSON. The period comes from the flags, and the `query`
//! module reads its energy from the history, or from Prometheus one slice of time after another. With
//! `--server`, the cluster role makes the bill.
//!
//! Nodes know only job ids. Users, accounts and partitions come from the *cluster
//! role*, `jobwatt cluster`, which polls Slurm's controller. A *whole-node meter* measures an
//! entire node, as a BMC does.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::{ArgMatches, Args};

use super::cost_flags::CostFlags;
use super::output::{CommandOutcome, JsonFlag, print_csv};
use super::query_flags::{
    ClientFlags, ClusterFilterFlag, HistoryFilesFlag, OwnerFilterFlags, ServerFlags, typed,
};
use super::values;
use crate::api::{ApiQuery, word_for};
use crate::commands::bill::{self, Bill, period, spreadsheet, text};
use crate::commands::terminal;
use crate::model::Micros;
use crate::probe::clock;
use crate::query::prometheus::PrometheusPeriods;
use crate::query::{Grouping, PeriodRequest, PeriodSource, PeriodUsage, RowOrder, TimeRange};

/// The time between two lines of progress, if standard error is not a terminal.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct ReportFlags {
    #[command(flatten)]
    history: HistoryFilesFlag,
    #[command(flatten)]
    server: ServerFlags,

    /// Read this Prometheus, which scrapes the nodes and the cluster role
    #[arg(
        long,
        env = "JOBWATT_PROMETHEUS",
        value_name = "URL",
        hide_env_values = true
    )]
    prometheus: Option<String>,

    /// What to add up energy by. From the history, also two of them, such as account,user
    #[arg(
        long,
        env = "JOBWATT_BY",
        default_value = "account",
        ignore_case = true,
        value_delimiter = ','
    )]
    by: Vec<Grouping>,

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
    with_history: HistoryReportFlags,
    #[command(flatten)]
    cost: CostFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "With --history.file or --server")]
struct HistoryReportFlags {
    #[command(flatten)]
    owners: OwnerFilterFlags,

    /// Put the rows with the most of this first [default: energy, but jobs by their ids]
    #[arg(long, env = "JOBWATT_SORT", value_name = "FIGURE", ignore_case = true)]
    sort: Option<RowOrder>,

    /// Share the energy that no job used among the rows, in proportion to their own
    #[arg(long, env = "JOBWATT_SPREAD_OVERHEAD", value_parser = BoolishValueParser::new())]
    spread_overhead: bool,

    /// Store the period's figures and assumptions, so that asking again gives the same ones
    #[arg(long, env = "JOBWATT_CLOSE", value_parser = BoolishValueParser::new())]
    close: bool,

    /// Forget the period's stored figures, as after a wrong price. It must be the last closed one
    #[arg(long, env = "JOBWATT_REOPEN", value_parser = BoolishValueParser::new(), conflicts_with = "close")]
    reopen: bool,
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
pub fn run(mut flags: ReportFlags, matches: &ArgMatches) -> Result<CommandOutcome> {
    flags.choose_source(matches)?;
    bill::check_groupings(&flags.by).map_err(|why| anyhow!(why))?;
    let now = clock::now().wall.seconds() as i64;
    let asked = period::of_report(flags.from, flags.to, now).map_err(|why| anyhow!(why))?;
    let bill = match flags.server.client(&flags.client)? {
        Some(server) => server.report(&flags.query(asked)?)?,
        None => flags.make_bill(asked, now)?,
    };
    if flags.csv {
        print_csv(&spreadsheet::csv(&bill)?, &bill.warnings)?;
    } else {
        flags.format.print(&bill, text::table)?;
    }
    Ok(CommandOutcome::success_if(bill.warnings.is_empty()))
}

impl ReportFlags {
    /// Leaves the source that is typed, or else the first of history, server and Prometheus.
    fn choose_source(&mut self, matches: &ArgMatches) -> Result<()> {
        let sources @ [_, server, prometheus] =
            typed(matches, ["history_files", "server", "prometheus"]);
        ensure!(
            sources.iter().filter(|&&is_typed| is_typed).count() <= 1,
            "give only one of --history.file, --server and --prometheus"
        );
        if server || prometheus {
            self.history.history_files.clear();
        }
        if prometheus || !self.history.history_files.is_empty() {
            self.server.server = None;
        }
        Ok(())
    }

    fn query(&self, asked: TimeRange) -> Result<ApiQuery> {
        let only = &self.with_history;
        ensure!(
            !only.close && !only.reopen,
            "a period is closed or reopened on the cluster role's machine, with --history.file instead of --server"
        );
        Ok(ApiQuery {
            from: Some(terminal::in_utc(asked.from)),
            // The server's clock says when a period that lasts until now ends.
            to: (self.to.is_some() || self.from.is_none()).then(|| terminal::in_utc(asked.to)),
            by: Some(Vec::from_iter(self.by.iter().map(word_for)).join(",")),
            sort: only.sort.as_ref().map(word_for),
            whole_node: self.whole_node.then_some(true),
            spread_overhead: only.spread_overhead.then_some(true),
            ..only.owners.added_to(self.cluster.query_with(&self.cost)?)
        })
    }

    fn make_bill(&self, asked: TimeRange, now: i64) -> Result<Bill> {
        let ((assumptions, rates), only) = (self.cost.read()?, &self.with_history);
        let request = PeriodRequest {
            by: self.by.clone(),
            filter: only.owners.filter(),
            order: only.sort,
            spread_overhead: only.spread_overhead,
            assumptions,
            rates,
            has_site_assumptions: false,
            period: TimeRange {
                to: asked.to.min(now),
                ..asked
            },
            now,
            whole_node: self.whole_node,
        };
        let mut bill = bill::make(self.usage(&request)?, &request);
        // The history has a warning of its own.
        if asked.to > now && self.history.history_files.is_empty() {
            bill.warnings
                .push("The period has not ended, so the report stops at the present.".into());
        }
        Ok(bill)
    }

    fn usage(&self, request: &PeriodRequest) -> Result<PeriodUsage> {
        let HistoryReportFlags { close, reopen, .. } = self.with_history;
        if let Some(histories) = self.history.source(&self.cluster) {
            if close {
                histories.close(request)?;
                let terms = request.assumptions.in_words().unwrap_or("no price".into());
                let terms = terminal::escaped(&terms);
                _ = writeln!(stderr(), "The period is closed for all jobs, with {terms}.");
            } else if reopen {
                histories.reopen(request)?;
                _ = writeln!(
                    stderr(),
                    "The period is open again, and its stored figures are gone."
                );
            }
            return histories.period_usage(request, &mut |_, _| {});
        }
        let url = (self.prometheus.as_ref()).context("give --server, --prometheus or --history.file, which is /var/lib/jobwatt-cluster/history.db where the packaged cluster role runs")?;
        let has_label = matches!(
            request.by[..],
            [Grouping::Account | Grouping::User | Grouping::Partition]
        );
        for (is_given, what) in [
            (
                !has_label,
                "--by with anything but one of account, user and partition",
            ),
            (
                !request.filter.is_empty(),
                "a filter by account, user or partition",
            ),
            (request.order == Some(RowOrder::Waste), "--sort waste"),
            (request.spread_overhead, "--spread-overhead"),
            (close || reopen, "closing or reopening a period"),
            (
                !request.rates.is_empty(),
                "a file of prices or carbon intensities",
            ),
        ] {
            ensure!(
                !is_given,
                "{what} needs --history.file instead of --prometheus"
            );
        }
        let source = PrometheusPeriods {
            prometheus: self.client.prometheus(url, &self.cluster)?,
            slice_seconds: self.slice.seconds() as i64,
        };
        let mut progress = ProgressLine {
            last_shown: Instant::now(),
        };
        source.period_usage(request, &mut |done, all| progress.show(done, all))
    }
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
