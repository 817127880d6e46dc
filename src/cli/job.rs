//! `jobwatt job`: what jobs used, or which jobs this node has.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use super::answer::{JsonFlag, Outcome, print_json_list, print_text};
use super::asking::{self, ClientFlags, CostFlags};
use super::node::default_state_folder;
use super::values;
use crate::model::Micros;
use crate::probe::clock;
use crate::query;
use crate::query::exposition::Scrape;
use crate::query::prometheus::Span;
use crate::report::job::{
    Facts, Summary, Wanted, from_exporter, from_prometheus, from_records, text,
};

/// A longer list is printed as several.
const ROWS_IN_A_TABLE: usize = 1_000;

#[derive(Debug, Args)]
pub struct JobFlags {
    /// A job's id, such as 4242, 123_4, 123_[0-3] or 123+1, or a list of them [default: $SLURM_JOB_ID, else this node's jobs are listed]
    #[arg(value_parser = Wanted::parse)]
    id: Option<Wanted>,

    /// Ask this Prometheus, which has the job on all its nodes
    #[arg(
        long,
        env = "JOBWATT_PROMETHEUS",
        value_name = "URL",
        hide_env_values = true
    )]
    prometheus: Option<String>,

    /// Ask this exporter, which has running jobs and those that have just ended [default: this node's, and then its records]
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

    /// How far back Prometheus is searched, from 1m to 5y
    #[arg(long, env = "JOBWATT_SINCE", value_name = "TIME", default_value = "90d", value_parser = since)]
    since: Micros,

    /// The value of the label "cluster", where Prometheus has several; '' for the one without
    #[arg(long = "cluster.name", env = "JOBWATT_CLUSTER_NAME", value_name = "NAME", value_parser = values::name)]
    cluster: Option<String>,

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

pub fn run(mut flags: JobFlags, matches: &ArgMatches) -> Result<Outcome> {
    let own_job = env::var("SLURM_JOB_ID")
        .ok()
        .and_then(|id| id.trim().parse().ok());
    let wanted = flags.id.take().or(own_job.map(Wanted::raw));
    flags.choose_sources(matches, wanted.is_some())?;
    let Some(wanted) = wanted else {
        return match flags.asks_an_exporter() {
            true => flags.list(flags.scraped()?.into_values().map(Ok)),
            false => flags.list(from_records::all_jobs(&flags.records)?),
        };
    };
    let (mut jobs, warnings) = match &flags.prometheus {
        Some(url) => {
            let span = Span::before(
                clock::now().wall.seconds().ceil() as i64,
                flags.since.seconds() as i64,
            );
            let prometheus = flags.client.prometheus(url, flags.cluster.as_ref())?;
            from_prometheus::jobs(&prometheus, &wanted, span)?
        }
        None => (flags.find_on_a_node(&wanted)?, Vec::new()),
    };
    for job in jobs.iter_mut().filter(|job| Some(job.id) == own_job) {
        let count = env::var("SLURM_JOB_NUM_NODES").ok();
        job.allocated_nodes = (job.allocated_nodes).or(count.and_then(|count| count.parse().ok()));
    }
    let mut summary = Summary::of_all(jobs, &flags.cost.assumptions());
    if !summary.parts.is_empty() {
        (summary.job_id, summary.selection) = (wanted.0[0].0.id(), Some(wanted.to_string()));
    }
    summary.warnings.extend(warnings);
    flags.format.print(&summary, text::job)?;
    Ok(Outcome::well_if(summary.warnings.is_empty()))
}

impl JobFlags {
    /// A site may set a source in everyone's environment. One that is typed takes its place.
    fn choose_sources(&mut self, matches: &ArgMatches, has_id: bool) -> Result<()> {
        let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        let [prometheus, exporter, records] = ["prometheus", "exporter", "records"].map(is_typed);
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

    /// Prints them as they come, so that a year of records takes no more memory than a day.
    fn list(&self, jobs: impl Iterator<Item = query::Result<Facts>>) -> Result<Outcome> {
        let (assumptions, mut failure) = (self.cost.assumptions(), None);
        let (mut all, mut doubtful) = (0, 0);
        let jobs = jobs.map_while(|job| job.map_err(|error| failure = Some(error)).ok());
        let mut jobs = jobs
            .map(|job| Summary::new(job, &assumptions))
            .inspect(|job| {
                all += 1;
                doubtful += usize::from(!job.warnings.is_empty());
            });
        if self.format.json {
            print_json_list(jobs)?;
        } else {
            let pages =
                std::iter::repeat_with(|| Vec::from_iter(jobs.by_ref().take(ROWS_IN_A_TABLE)));
            for page in pages.take_while(|page| !page.is_empty()) {
                print_text(&text::list(&page))?;
            }
            print_text(&text::end_of_list(all, doubtful))?;
        }
        failure.map_or(Ok(Outcome::well_if(doubtful == 0)), |error| {
            Err(error.into())
        })
    }

    fn asks_an_exporter(&self) -> bool {
        self.exporter.is_some() || self.records.is_empty()
    }

    fn scraped(&self) -> Result<BTreeMap<u32, Facts>> {
        let client = match &self.exporter {
            Some(url) => self.client.exporter(url)?,
            None => asking::local_exporter(None)?,
        };
        let scrape = Scrape::from_node(&client).map_err(|failure| match self.exporter {
            Some(_) => anyhow!(failure),
            None => anyhow!("{}. Give --exporter if it listens elsewhere or is protected. Away from a compute node, give an id and --prometheus", failure.0.cause),
        })?;
        ensure!(
            scrape.find("withheld_info", "data", "jobs").is_none(),
            "the exporter shows no jobs to a client that has not authenticated, because Slurm has PrivateData=jobs. Give --prometheus, or as root --records"
        );
        Ok(from_exporter::jobs(
            &scrape,
            &client.url.to_string(),
            clock::now().wall.seconds(),
        ))
    }

    /// The records know more of an ended job than the exporter does, but few users may read them.
    fn find_on_a_node(&self, wanted: &Wanted) -> Result<Vec<Facts>> {
        let ids = wanted.raw_ids().with_context(|| {
            format!("a node knows only raw ids. Give --prometheus, or the ids from `sacct -X -j {wanted} -o JobIDRaw`")
        })?;
        let places = match (&self.records[..], &self.exporter) {
            ([], None) => vec![default_state_folder_of_the_service()],
            (given, _) => given.into(),
        };
        let mut scraped = self.asks_an_exporter().then(|| self.scraped());
        let records = LazyCell::new(|| from_records::latest_jobs(&places, &ids));
        let find = |&id: &u32| {
            let recorded = || {
                let found = records
                    .as_ref()
                    .map_err(|error| anyhow!("{error}"))?
                    .get(&id)
                    .cloned();
                found.with_context(|| format!("the records have no ended job {id}. For another node's job or an older one, give --prometheus"))
            };
            let served = scraped.as_mut().map(|jobs| {
                let found = jobs.as_mut().map_err(|error| anyhow!("{error}"))?.remove(&id);
                found.with_context(|| format!("the exporter has no job {id}: it keeps only its own node's, for --ended.linger after they end"))
            });
            let has_ended = |job: &Facts| job.nodes.values().all(|node| !node.is_running);
            match served {
                Some(Ok(job)) if has_ended(&job) && !places.is_empty() => {
                    Ok(recorded().unwrap_or(job))
                }
                Some(Ok(job)) => Ok(job),
                Some(Err(error)) if places.is_empty() => Err(error),
                Some(Err(first)) => recorded().or_else(|second| bail!("{first}\nand {second}")),
                None => recorded(),
            }
        };
        ids.iter().map(find).collect()
    }
}

/// Or that of an exporter which this user runs.
fn default_state_folder_of_the_service() -> PathBuf {
    let named = env::var_os("JOBWATT_STATE_DIR").filter(|name| !name.is_empty());
    let own = Some(default_state_folder()).filter(|folder| folder.is_dir());
    (named.map(PathBuf::from).or(own)).unwrap_or("/var/lib/jobwatt".into())
}
