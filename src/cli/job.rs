//! `jobwatt job`: what one job used, or which jobs this node has.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};

use super::answer::{JsonFlag, Outcome};
use super::asking::{self, ClientFlags, CostFlags};
use super::node::default_state_folder;
use super::values;
use crate::model::Micros;
use crate::probe::clock;
use crate::query::exposition::Scrape;
use crate::query::prometheus::Span;
use crate::report::job::{
    Facts, Summary, Wanted, from_exporter, from_prometheus, from_records, text,
};

#[derive(Debug, Args)]
pub struct JobFlags {
    /// A job's id, such as 4242 or 123_4 [default: $SLURM_JOB_ID, else this node's jobs are listed]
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

    /// The value of the label "cluster", where Prometheus has several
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
        .and_then(|id| Wanted::parse(&id).ok());
    let wanted = flags.id.or(own_job);
    flags.choose_sources(matches, wanted.is_some())?;
    let assumptions = flags.cost.assumptions();
    let Some(wanted) = wanted else {
        let jobs = flags.list()?.into_values();
        let jobs = Vec::from_iter(jobs.map(|facts| Summary::new(facts, &assumptions)));
        return flags
            .format
            .print(&jobs, |jobs| text::list(jobs))
            .map(|()| Outcome::AllWell);
    };
    let mut facts = match &flags.prometheus {
        Some(url) => {
            let span = Span::before(
                clock::now().wall.seconds().ceil() as i64,
                flags.since.seconds() as i64,
            );
            from_prometheus::job(
                &flags.client.prometheus(url, flags.cluster.as_ref())?,
                wanted,
                span,
            )?
        }
        None => flags.find_on_a_node(wanted)?,
    };
    if Some(wanted) == own_job && facts.allocated_nodes.is_none() {
        facts.allocated_nodes = env::var("SLURM_JOB_NUM_NODES")
            .ok()
            .and_then(|count| count.parse().ok());
    }
    let summary = Summary::new(facts, &assumptions);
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

    fn list(&self) -> Result<BTreeMap<u32, Facts>> {
        match self.asks_an_exporter() {
            true => self.scraped(),
            false => Ok(from_records::jobs(&self.records, None)?),
        }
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
        Ok(from_exporter::jobs(
            &scrape,
            &client.url.to_string(),
            clock::now().wall.seconds(),
        ))
    }

    /// The records know more of an ended job than the exporter does, but few users may read them.
    fn find_on_a_node(&self, wanted: Wanted) -> Result<Facts> {
        ensure!(
            wanted.index.is_none(),
            "a node knows only raw ids. Give --prometheus, or the id from `sacct -X -j {wanted} -o JobIDRaw`"
        );
        let scraped = self.asks_an_exporter().then(|| {
            let found = self.scraped()?.remove(&wanted.id);
            found.with_context(|| format!("the exporter has no job {wanted}: it keeps only its own node's, for --ended.linger after they end"))
        });
        let has_ended = |facts: &Facts| facts.nodes.values().all(|node| !node.is_running);
        let places = match (&self.records[..], &self.exporter) {
            ([], None) => vec![default_state_folder_of_the_service()],
            (given, _) => given.into(),
        };
        let recorded = || {
            let found = from_records::jobs(&places, Some(wanted.id))?.remove(&wanted.id);
            found.with_context(|| format!("the records have no ended job {wanted}. For another node's job or an older one, give --prometheus"))
        };
        match scraped {
            Some(Ok(facts)) if has_ended(&facts) && !places.is_empty() => {
                Ok(recorded().unwrap_or(facts))
            }
            Some(Ok(facts)) => Ok(facts),
            Some(Err(error)) if places.is_empty() => Err(error),
            Some(Err(first)) => recorded().or_else(|second| bail!("{first}\nand {second}")),
            None => recorded(),
        }
    }
}

/// Or that of an exporter which this user runs.
fn default_state_folder_of_the_service() -> PathBuf {
    let named = env::var_os("JOBWATT_STATE_DIR").filter(|name| !name.is_empty());
    let own = Some(default_state_folder()).filter(|folder| folder.is_dir());
    (named.map(PathBuf::from).or(own)).unwrap_or("/var/lib/jobwatt".into())
}
