//! `jobwatt job`: prints what the given jobs used, or without an id lists this node's jobs.
//!
//! The flags choose where usage is read from: the history, the cluster role, Prometheus, an exporter, or records. By default it is
//! this node's exporter, and then its records. A *record* is the line of JSON that an exporter
//! saves in its state folder (`--state.dir`) for each ended job or step.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args};

use super::cost_flags::CostFlags;
use super::output::{CommandOutcome, JsonFlag, print_json_list, print_text};
use super::query_flags::{ClientFlags, ClusterFilterFlag, HistoryFilesFlag, ServerFlags, typed};
use super::{state_folder, values};
use crate::commands::job::{JobSummary, tables, text};
use crate::model::Micros;
use crate::probe::clock;
use crate::query::exporter::ExporterSource;
use crate::query::prometheus::PrometheusJobs;
use crate::query::records::RecordFiles;
use crate::query::{self, ExporterThenRecords, JobSelection, JobSource, JobUsage, TimeRange};

/// A list with more rows is printed as several tables, so that it is never all in memory.
const ROWS_IN_A_TABLE: usize = 1_000;

/// A job that asks about itself must not run into its time limit because a server hangs.
const TIMEOUT_IN_A_JOB: Micros = Micros::from_secs(5);

#[derive(Debug, Args)]
pub struct JobFlags {
    /// A job's id, such as 4242, 123_4, 123_[0-3] or 123+1, or a list of ids [default:
    /// $SLURM_JOB_ID; without that, this node's jobs are listed]
    #[arg(value_parser = JobSelection::parse)]
    id: Option<JobSelection>,

    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    history: HistoryFilesFlag,

    /// Ask this Prometheus, which has the job's usage on all its nodes
    #[arg(
        long,
        env = "JOBWATT_PROMETHEUS",
        value_name = "URL",
        hide_env_values = true
    )]
    prometheus: Option<String>,

    /// Ask this exporter, which has its own node's running and recently ended jobs [default: this
    /// node's exporter, and then its records]
    #[arg(
        long,
        env = "JOBWATT_EXPORTER",
        value_name = "URL",
        hide_env_values = true
    )]
    exporter: Option<String>,

    /// Read these files of records, or the state folders that hold them. Repeatable
    #[arg(long, env = "JOBWATT_RECORDS", value_name = "PATH")]
    records: Vec<PathBuf>,

    /// How far back to search Prometheus, from 1m to 5y
    #[arg(long, env = "JOBWATT_SINCE", value_name = "TIME", default_value = "90d", value_parser = since)]
    since: Micros,

    #[command(flatten)]
    cluster: ClusterFilterFlag,

    #[command(flatten)]
    format: JsonFlag,
    #[command(flatten)]
    cost: CostFlags,
    #[command(flatten)]
    client: ClientFlags,
}

fn since(text: &str) -> Result<Micros, String> {
    values::duration_within(
        text,
        Micros::from_secs(60),
        Micros::from_secs(5 * 31_557_600),
        "",
    )
}

/// The number in one of the variables that Slurm gives a job.
fn from_slurm(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.trim().parse().ok()
}

pub fn current_job() -> Option<u32> {
    from_slurm("SLURM_JOB_ID")
}

pub fn run(mut flags: JobFlags, matches: &ArgMatches) -> Result<CommandOutcome> {
    match (flags.id.take(), current_job()) {
        (Some(selection), _) => {
            flags.choose_sources(matches, true)?;
            let summary = flags.summary(&selection)?;
            flags.format.print(&summary, text::job)?;
            Ok(CommandOutcome::success_if(summary.warnings.is_empty()))
        }
        (None, Some(id)) => {
            // As a script's last line, any other exit code would make Slurm call the job FAILED.
            if let Err(error) = flags.print_own_job(id, matches) {
                _ = writeln!(
                    stderr(),
                    "jobwatt has no figures for job {id} so far. Run `jobwatt job {id}` once it has ended.\nThe cause: {error:#}"
                );
            }
            Ok(CommandOutcome::AllWell)
        }
        (None, None) => {
            flags.choose_sources(matches, false)?;
            match flags.asks_an_exporter() {
                true => flags.list(flags.exporter()?.all_jobs()?.into_values().map(Ok)),
                false => flags.list(flags.record_files().all_jobs()?),
            }
        }
    }
}

impl JobFlags {
    /// Lets a source of usage that is typed on the command line replace those from environment
    /// variables, which a site may set for every user. Fails if the typed sources conflict, or if
    /// one that needs a job's id is typed without one.
    fn choose_sources(&mut self, matches: &ArgMatches, has_id: bool) -> Result<()> {
        let [history, server, prometheus, exporter, records] = typed(
            matches,
            [
                "history_files",
                "server",
                "prometheus",
                "exporter",
                "records",
            ],
        );
        ensure!(
            !(history || server) || has_id,
            "give a job's id with --server or --history.file. `jobwatt jobs` lists jobs"
        );
        ensure!(
            !history || !(server || prometheus || exporter || records),
            "give --history.file without --server, --prometheus, --exporter and --records"
        );
        ensure!(
            !server || !(prometheus || exporter || records),
            "give --server without --prometheus, --exporter and --records"
        );
        ensure!(
            !prometheus || has_id,
            "give a job's id with --prometheus. Without both, this node's jobs are listed"
        );
        ensure!(
            !prometheus || !(exporter || records),
            "give --prometheus without --exporter and --records"
        );
        if server || prometheus || exporter || records {
            self.history.history_files.clear();
        }
        if prometheus || exporter || records || !self.history.history_files.is_empty() {
            self.server.server = None;
        }
        if exporter || records || !has_id {
            self.prometheus = None;
        }
        if records && !exporter {
            self.exporter = None;
        } else if exporter && !records {
            self.records.clear();
        }
        Ok(())
    }

    fn summary(&self, selection: &JobSelection) -> Result<JobSummary> {
        self.summary_of_all_nodes(selection)
            .unwrap_or_else(|| self.summary_of_node(selection))
    }

    /// `None` if no source is given that has all of a job's nodes.
    fn summary_of_all_nodes(&self, selection: &JobSelection) -> Option<Result<JobSummary>> {
        if let Some(histories) = self.history.source(&self.cluster) {
            return Some(self.summarise(&histories, selection));
        }
        if let Some(server) = self.server.client(&self.client).transpose() {
            return Some(
                server.and_then(|it| it.job(selection, self.cluster.query_with(&self.cost)?)),
            );
        }
        let prometheus = self
            .client
            .prometheus(self.prometheus.as_ref()?, &self.cluster);
        let now = clock::now().wall.seconds().ceil() as i64;
        let range = TimeRange::before(now, self.since.seconds() as i64);
        Some(prometheus.and_then(|prometheus| {
            self.summarise(&PrometheusJobs { prometheus, range }, selection)
        }))
    }

    fn summary_of_node(&self, selection: &JobSelection) -> Result<JobSummary> {
        match (&self.exporter, &self.records[..]) {
            (Some(_), []) => self.summarise(&self.exporter()?, selection),
            (None, [_, ..]) => self.summarise(&self.record_files(), selection),
            (None, []) | (Some(_), [_, ..]) => {
                let (exporter, records) = (self.exporter(), self.record_files());
                self.summarise(&ExporterThenRecords { exporter, records }, selection)
            }
        }
    }

    fn summarise(&self, source: &dyn JobSource, selection: &JobSelection) -> Result<JobSummary> {
        let (assumptions, rates) = self.cost.read()?;
        let mut found = source.find_jobs(selection)?;
        // Inside a job, Slurm's variable gives the number of nodes if the source does not.
        for job in found
            .jobs
            .iter_mut()
            .filter(|job| Some(job.id) == current_job())
        {
            let count = from_slurm("SLURM_JOB_NUM_NODES").map(|count| count as usize);
            job.allocated_nodes = job.allocated_nodes.or(count);
        }
        Ok(JobSummary::of_selection(
            found,
            selection,
            &assumptions,
            &rates,
        )?)
    }

    /// Prints what the job that this runs in has used so far. Its node knows that to the second, but
    /// not for other nodes. The history lags by up to a quarter hour, and Prometheus by a scrape.
    fn print_own_job(&mut self, id: u32, matches: &ArgMatches) -> Result<()> {
        self.choose_sources(matches, true)?;
        let [history, server, timeout] =
            typed(matches, ["history_files", "server", "query_timeout"]);
        if !timeout {
            self.client.limit_timeout(TIMEOUT_IN_A_JOB);
        }
        let selection = JobSelection::raw(id);
        let reads_history = self.server.server.is_some() || !self.history.history_files.is_empty();
        let is_all_here = from_slurm("SLURM_JOB_NUM_NODES") == Some(1)
            && from_slurm("SLURM_RESTART_COUNT").is_none();
        let of_all_nodes = || self.summary_of_all_nodes(&selection);
        let of_node = || Some(self.summary_of_node(&selection));
        let mut sources: [&dyn Fn() -> _; 2] = [&of_all_nodes, &of_node];
        if is_all_here && reads_history && !(history || server) {
            sources.reverse();
        }
        let (mut causes, mut found) = (Vec::new(), None);
        for answer in sources.into_iter().filter_map(|ask| ask()) {
            match answer {
                Ok(job) if job.nodes.is_empty() => {
                    causes.push("no node has reported it to the history yet".into())
                }
                Ok(job) if job.running => {
                    found = Some(job);
                    break;
                }
                // It may be an earlier run, while the other source knows the present one.
                Ok(job) => found = found.or(Some(job)),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        let mut job = found.with_context(|| causes.join("\nand "))?;
        // MailProg and the epilog have the job's id too, but no task.
        job.so_far = job.running || env::var_os("SLURM_TASK_PID").is_some();
        self.format.print(&job, text::job)
    }

    /// Prints the jobs as they are read, so that a year of records takes no more memory than a day.
    fn list(&self, jobs: impl Iterator<Item = query::Result<JobUsage>>) -> Result<CommandOutcome> {
        // The assumptions are the user's factors for cost: PUE, carbon intensity and price.
        let ((assumptions, rates), mut failure) = (self.cost.read()?, None);
        let (mut all, mut with_warnings) = (0, 0);
        let mut jobs = jobs
            .map(|job| anyhow::Ok(JobSummary::of_job(job?, &assumptions, &rates)?))
            .peekable();
        // A source that cannot be used is refused before an empty list is printed.
        jobs.next_if(Result::is_err).transpose()?;
        let mut jobs = jobs
            .map_while(|job| job.map_err(|error| failure = Some(error)).ok())
            .inspect(|job| {
                all += 1;
                with_warnings += usize::from(!job.warnings.is_empty());
            });
        if self.format.json {
            print_json_list(jobs)?;
        } else {
            let pages =
                std::iter::repeat_with(|| Vec::from_iter(jobs.by_ref().take(ROWS_IN_A_TABLE)));
            for page in pages.take_while(|page| !page.is_empty()) {
                print_text(&tables::list(&page))?;
            }
            print_text(&tables::end_of_list(all, with_warnings))?;
        }
        failure.map_or(Ok(CommandOutcome::success_if(with_warnings == 0)), Err)
    }

    fn asks_an_exporter(&self) -> bool {
        self.exporter.is_some() || self.records.is_empty()
    }

    /// The exporter that was given, or else this node's.
    fn exporter(&self) -> Result<ExporterSource> {
        Ok(ExporterSource {
            client: match &self.exporter {
                Some(url) => self.client.exporter(url)?,
                None => self.client.local_exporter()?,
            },
            is_default: self.exporter.is_none(),
            now: clock::now().wall.seconds(),
        })
    }

    /// The records that were given, or else this node's.
    fn record_files(&self) -> RecordFiles {
        let paths = match &self.records[..] {
            [] => vec![state_folder::with_records()],
            given => given.into(),
        };
        RecordFiles { paths }
    }
}
