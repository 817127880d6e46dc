//! `jobwatt report`: the bill for a period.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::answer::{JsonFlag, Outcome, print_exactly};
use super::asking::{ClientFlags, CostFlags};
use super::values;
use crate::model::Micros;
use crate::probe::clock;
use crate::query::prometheus::Span;
use crate::report::bill::{self, Grouping, Request, period, text};
use crate::report::show;

/// Between two lines of progress in a log.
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

    /// Whom to bill
    #[arg(
        long,
        env = "JOBWATT_BY",
        default_value = "account",
        ignore_case = true
    )]
    by: Grouping,

    /// The start, in local time: 2026, 2026-11, 2026-11-30 or 2026-11-30T18:00 [default: the start of last month]
    #[arg(long, env = "JOBWATT_FROM", value_name = "TIME", value_parser = period::moment)]
    from: Option<i64>,

    /// The end, which is the start of the next period [default: now; without --from, the start of this month]
    #[arg(long, env = "JOBWATT_TO", value_name = "TIME", value_parser = period::moment, requires = "from")]
    to: Option<i64>,

    /// How much time one query covers, from 10m to 7d
    #[arg(
        long = "report.slice",
        env = "JOBWATT_REPORT_SLICE",
        value_name = "TIME"
    )]
    #[arg(default_value = "3h", value_parser = slice)]
    slice: Micros,

    /// The value of the label "cluster", where Prometheus has several; '' for the one without
    #[arg(long = "cluster.name", env = "JOBWATT_CLUSTER_NAME", value_name = "NAME", value_parser = values::name)]
    cluster: Option<String>,

    /// Bill estimated shares of whole-node meters, in the place of RAPL and GPUs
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

pub fn run(flags: &ReportFlags) -> Result<Outcome> {
    let now = clock::now().wall.seconds() as i64;
    let asked = match flags.from {
        Some(from) => Span {
            from,
            to: flags.to.unwrap_or(now),
        },
        None => period::last_month(now).context("cannot tell which month it is. Give --from")?,
    };
    period::check(asked, now).map_err(|why| anyhow!(why))?;
    let request = Request {
        by: flags.by,
        period: Span {
            to: asked.to.min(now),
            ..asked
        },
        now,
        slice_seconds: flags.slice.seconds() as i64,
        whole_node: flags.whole_node,
        assumptions: flags.cost.assumptions(),
    };
    let prometheus = flags
        .client
        .prometheus(&flags.prometheus, flags.cluster.as_ref())?;
    let mut progress = Progress(Instant::now());
    let gathered = bill::gather(&prometheus, request, |done, all| progress.show(done, all));
    drop(progress);
    let mut bill = gathered?;
    if asked.to > now {
        bill.warnings
            .push("The period has not ended, so the report stops at the present.".into());
    }
    if flags.csv {
        print_exactly(&text::csv(&bill))?;
        _ = write!(
            anstream::stderr(),
            "{}",
            show::warnings(&bill.warnings).trim_start()
        );
    } else {
        flags.format.print(&bill, text::table)?;
    }
    Ok(Outcome::well_if(bill.warnings.is_empty()))
}

/// On a terminal it is one line, which is wiped at the end.
struct Progress(Instant);

impl Progress {
    fn show(&mut self, done: usize, all: usize) {
        if stderr().is_terminal() {
            _ = write!(stderr(), "\rRead {done} of {all} slices");
        } else if self.0.elapsed() >= PROGRESS_INTERVAL {
            self.0 = Instant::now();
            _ = writeln!(stderr(), "Read {done} of {all} slices");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if stderr().is_terminal() {
            _ = write!(stderr(), "\r{:40}\r", "");
        }
    }
}
