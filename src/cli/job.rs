//! `jobwatt job`: prints what the given jobs used, or without an id lists this node's jobs.
//!
//! The flags choose where usage is read from: the history, Prometheus, an exporter, or records. By default it is
//! this node's exporter, and then its records. A *record* is the line of JSON that an exporter
//! saves in its state folder (`--state.dir`) for each ended job or step.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use super::cost_flags::CostFlags;
use super::output::{CommandOutcome, JsonFlag, print_json_list, print_text};
use super::query_flags::{self, ClientFlags, ClusterFilterFlag, HistoryFilesFlag};
use super::{state_folder, values};
use crate::commands::job::{JobSummary, text};
use crate::model::Micros;
use crate::probe::clock;
use crate::query::exporter::ExporterSource;
use crate::query::prometheus::PrometheusJobs;
use crate::query::records::RecordFiles;
use crate::query::{self, ExporterThenRecords, JobSelection, JobSource, JobUsage, TimeRange};

/// A list with more rows is printed as several tables, so that it is never all in memory.
const ROWS_IN_A_TABLE: usize = 1_000;

#[derive(Debug, Args)]
pub struct JobFlags {
    /// A job's id, such as 4242, 123_4, 123_[0-3] or 123+1, or a list of ids [default:
    /// $SLURM_JOB_ID; without that, this node's jobs are listed]
    #[arg(value_parser = JobSelection::parse)]
    id: Option<JobSelection>,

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

pub fn run(mut flags: JobFlags, matches: &ArgMatches) -> Result<CommandOutcome> {
    let current_job = env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|id| id.trim().parse().ok());
    let selection = flags.id.take().or(current_job.map(JobSelection::raw));
    flags.choose_sources(matches, selection.is_some())?;
    let Some(selection) = selection else {
        return match flags.asks_an_exporter() {
            true => flags.list(flags.exporter()?.all_jobs()?.into_values().map(Ok)),
            false => flags.list(flags.record_files().all_jobs()?),
        };
    };
    let (assumptions, rates) = flags.cost.read()?;
    let mut found = flags.source()?.find_jobs(&selection)?;
    // Inside a job, Slurm's variable gives the number of nodes if the source does not.
    for job in found
        .jobs
        .iter_mut()
        .filter(|job| Some(job.id) == current_job)
    {
        let count = env::var("SLURM_JOB_NUM_NODES").ok();
        job.allocated_nodes = (job.allocated_nodes).or(count.and_then(|count| count.parse().ok()));
    }
    let summary = JobSummary::of_selection(found, &selection, &assumptions, &rates)?;
    flags.format.print(&summary, text::job)?;
    // Warnings show in the exit status.
    Ok(CommandOutcome::success_if(summary.warnings.is_empty()))
}

impl JobFlags {
    /// Lets a source of usage that is typed on the command line replace those from environment
    /// variables, which a site may set for every user. Fails if the typed sources conflict, or if
    /// `--prometheus` is typed without a job's id.
    fn choose_sources(&mut self, matches: &ArgMatches, has_id: bool) -> Result<()> {
        let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        let [prometheus, exporter, records] = ["prometheus", "exporter", "records"].map(is_typed);
        let history = is_typed("history_files");
        ensure!(
            !history || has_id,
            "give a job's id with --history.file. `jobwatt report --by job` lists all jobs"
        );
        ensure!(
            !history || !(prometheus || exporter || records),
            "give --history.file without --prometheus, --exporter and --records"
        );
        if prometheus || exporter || records {
            self.history.history_files.clear();
        }
        ensure!(
            !prometheus || has_id,
            "give a job's id with --prometheus. Without both, this node's jobs are listed"
        );
        ensure!(
            !prometheus || !(exporter || records),
            "give --prometheus without --exporter and --records"
        );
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
                print_text(&text::list(&page))?;
            }
            print_text(&text::end_of_list(all, with_warnings))?;
        }
        failure.map_or(Ok(CommandOutcome::success_if(with_warnings == 0)), Err)
    }

    fn asks_an_exporter(&self) -> bool {
        self.exporter.is_some() || self.records.is_empty()
    }

    /// Where to find the jobs that were asked for by id.
    fn source(&self) -> Result<Box<dyn JobSource>> {
        if let Some(histories) = self.history.source(&self.cluster) {
            return Ok(Box::new(histories));
        }
        if let Some(url) = &self.prometheus {
            let now = clock::now().wall.seconds().ceil() as i64;
            return Ok(Box::new(PrometheusJobs {
                prometheus: self.client.prometheus(url, &self.cluster)?,
                range: TimeRange::before(now, self.since.seconds() as i64),
            }));
        }
        Ok(match (&self.exporter, &self.records[..]) {
            (Some(_), []) => Box::new(self.exporter()?),
            (None, [_, ..]) => Box::new(self.record_files()),
            (None, []) | (Some(_), [_, ..]) => Box::new(ExporterThenRecords {
                exporter: self.exporter(),
                records: self.record_files(),
            }),
        })
    }

    /// The exporter that was given, or else this node's.
    fn exporter(&self) -> Result<ExporterSource> {
        Ok(ExporterSource {
            client: match &self.exporter {
                Some(url) => self.client.exporter(url)?,
                None => query_flags::local_exporter(None)?,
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
