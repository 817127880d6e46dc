//! `jobwatt jobs`: lists the jobs of a period, from the cluster role or from its history's file.

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::{ArgMatches, Args};

use super::cost_flags::CostFlags;
use super::output::{CommandOutcome, JsonFlag, print_csv};
use super::query_flags::{
    ClientFlags, ClusterFilterFlag, HistoryFilesFlag, OwnerFilterFlags, ServerFlags, typed,
};
use crate::api::{ApiQuery, word_for};
use crate::commands::bill::period;
use crate::commands::job::list::{DEFAULT_LINES, JobListOptions, JobOrder, JobOverview};
use crate::commands::job::{list_csv, list_output};
use crate::commands::terminal::in_utc;
use crate::probe::clock;

#[derive(Debug, Args)]
pub struct JobsFlags {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    history: HistoryFilesFlag,

    /// Only jobs that ran after this local time: 2026-11, 2026-11-30 or 2026-11-30T18:00 [default: a
    /// week before --to]
    #[arg(long, env = "JOBWATT_FROM", value_name = "TIME", value_parser = period::parse_time)]
    from: Option<i64>,

    /// Only jobs that began before this time [default: now]
    #[arg(long, env = "JOBWATT_TO", value_name = "TIME", value_parser = period::parse_time)]
    to: Option<i64>,

    #[command(flatten)]
    owners: OwnerFilterFlags,

    /// List every job that you may see [default with --server: your own, unless --user or --account
    /// is given]
    #[arg(long, env = "JOBWATT_ALL_USERS", value_parser = BoolishValueParser::new())]
    all_users: bool,

    /// Give each element of an array a line of its own
    #[arg(long, env = "JOBWATT_EXPAND_ARRAYS", value_parser = BoolishValueParser::new())]
    expand_arrays: bool,

    /// Which jobs come first
    #[arg(
        long,
        env = "JOBWATT_SORT",
        value_name = "FIGURE",
        default_value = "start",
        ignore_case = true
    )]
    sort: JobOrder,

    /// List at most this many [default: 1000, with exit code 1 if there are more]
    #[arg(long, env = "JOBWATT_LIMIT", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    #[command(flatten)]
    cluster: ClusterFilterFlag,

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

pub fn run(flags: &JobsFlags, matches: &ArgMatches) -> Result<CommandOutcome> {
    let [history, server] = typed(matches, ["history_files", "server"]);
    ensure!(
        !(history && server),
        "give --history.file or --server, but not both"
    );
    let list = flags.read(server)?;
    let is_cut_unasked = flags.limit.is_none() && list.matched > list.jobs.len();
    if flags.csv {
        let mut warnings = list_output::warnings(&list, list_output::ASK_FOR_THE_JOB);
        warnings.extend(list_output::lines_left_out(&list).filter(|_| is_cut_unasked));
        print_csv(&list_csv::csv(&list)?, &warnings)?;
    } else {
        flags.format.print(&list, list_output::table)?;
    }
    Ok(CommandOutcome::success_if(
        !list.has_warnings() && !is_cut_unasked,
    ))
}

impl JobsFlags {
    fn read(&self, is_server_typed: bool) -> Result<JobOverview> {
        let now = clock::now().wall.seconds() as i64;
        let period = period::of_job_list(self.from, self.to, now).map_err(|why| anyhow!(why))?;
        if let Some(histories) = self
            .history
            .source(&self.cluster)
            .filter(|_| !is_server_typed)
        {
            let (assumptions, rates) = self.cost.read()?;
            let options = JobListOptions {
                period,
                filter: self.owners.filter(),
                checks_names: true,
                folds_arrays: !self.expand_arrays,
                order: self.sort,
                most_lines: self.limit.map_or(DEFAULT_LINES, |limit| limit as usize),
            };
            return JobOverview::read(&histories, options, &assumptions, &rates);
        }
        let server = (self.server.client(&self.client)?)
            .context("give --server, with the address of your site's `jobwatt cluster`, such as http://HOST:10307. On that machine, root can give --history.file instead")?;
        server.jobs(&ApiQuery {
            from: self.from.map(in_utc),
            to: self.to.map(in_utc),
            all_users: self.all_users.then_some(true),
            expand_arrays: self.expand_arrays.then_some(true),
            sort: Some(word_for(&self.sort)),
            limit: self.limit.map(|limit| limit as usize),
            ..self.owners.added_to(self.cluster.query_with(&self.cost)?)
        })
    }
}
