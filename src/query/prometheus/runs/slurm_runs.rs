//! Asks Prometheus for the runs that Slurm's controller started. `jobwatt cluster` polls the
//! controller and publishes series for each job; a job is *listed* while it has such series.
//!
//! A *run* is one start of a job. An *owner* (user, account and partition) belongs to a run and not
//! to a job id, because a job can be requeued into another account, and its id can be used again.
//! All times are Unix seconds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::query::error::Result;
use crate::query::job_selection::JobPosition;
use crate::query::job_usage::SlurmLabels;
use crate::query::period_usage::Grouping;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::times::{MAX_SCRAPE_DELAY, to_millis};
use crate::query::series::{JOB_ID, TimeSeries};
use crate::query::time_range::TimeRange;

/// This metric has the job's owner and name in its labels. Its value is 1, but a series that was
/// pushed over OTLP ends with a 0.
pub const JOB_INFO: &str = "slurm_job_info";
const START: &str = "slurm_job_start_time_seconds";
const END: &str = "slurm_job_end_time_seconds";
const NODES: &str = "slurm_job_nodes";
const CPUS: &str = "slurm_job_cpus";
/// Older releases of VictoriaMetrics refuse more than 30,000.
const MAX_POINTS_IN_A_SUBQUERY: i64 = 25_000;

/// A name that was not published is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunOwner {
    pub user: String,
    pub account: String,
    pub partition: String,
}

impl RunOwner {
    pub fn name(&self, by: Grouping) -> &str {
        match by {
            Grouping::Account => &self.account,
            Grouping::User => &self.user,
            Grouping::Partition => &self.partition,
            Grouping::Qos | Grouping::Cluster | Grouping::Job => "",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmRun {
    pub owner: RunOwner,
    pub job_name: String,
    /// For an element of an array.
    pub array: Option<JobPosition>,
    /// For a component of a heterogeneous job.
    pub het: Option<JobPosition>,
    pub start: f64,
    /// `None` while the run goes on. jobwatt 0.1.0 never published an end.
    pub end: Option<f64>,
    /// When the run was last scraped. That can be after its end, because `jobwatt cluster` goes on
    /// listing an ended run for its `--ended.linger`.
    pub listed_until: f64,
    /// The least number of nodes that the run had. A running job can give nodes back.
    pub nodes: Option<f64>,
    /// The run's CPUs on all its nodes together.
    pub cpus: Option<f64>,
}

fn position(info: &TimeSeries, id_label: &str, index_label: &str) -> Option<JobPosition> {
    Some(JobPosition {
        parent_id: info.label(id_label).parse().ok()?,
        index: info.label(index_label).parse().ok()?,
    })
}

/// `info` is a series of [`JOB_INFO`].
pub fn array_position(info: &TimeSeries) -> Option<JobPosition> {
    position(info, "slurm_array_job_id", "slurm_array_task_id")
}

/// `info` is a series of [`JOB_INFO`].
pub fn het_position(info: &TimeSeries) -> Option<JobPosition> {
    position(info, "slurm_het_job_id", "slurm_het_job_offset")
}

impl SlurmRun {
    /// A run that has only what the labels of a series of [`JOB_INFO`] say.
    fn from_labels(info: &TimeSeries) -> Self {
        let text = |name| info.label(name).to_owned();
        Self {
            owner: RunOwner {
                user: text("slurm_user"),
                account: text("slurm_account"),
                partition: text("slurm_partition"),
            },
            job_name: text("slurm_job_name"),
            array: array_position(info),
            het: het_position(info),
            ..Self::default()
        }
    }

    pub fn labels(&self) -> SlurmLabels {
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        SlurmLabels {
            array_id: (self.array).map(|job| format!("{}_{}", job.parent_id, job.index)),
            het_id: (self.het).map(|job| format!("{}+{}", job.parent_id, job.index)),
            name: known(&self.job_name),
            user: known(&self.owner.user),
            account: known(&self.owner.account),
            partition: known(&self.owner.partition),
        }
    }

    /// The run's end, or without one the latest time at which it may have been running.
    pub fn latest_end(&self) -> f64 {
        self.end.unwrap_or(self.listed_until).max(self.start)
    }
}

/// jobwatt 0.1.0 listed a job as started while its nodes were still powering up. Once they were up,
/// Slurm gave the job a new start time, so the wait looks like a run of its own.
///
/// Returns whether `runs[index]` looks like such a wait: it has no end, and the next run has the
/// same owner and follows within `MAX_SCRAPE_DELAY` (150 s).
pub fn is_wait_for_nodes(runs: &[SlurmRun], index: usize) -> bool {
    let run = &runs[index];
    (runs.get(index + 1)).is_some_and(|next| {
        run.end.is_none()
            && next.owner == run.owner
            && next.start - run.latest_end() < MAX_SCRAPE_DELAY
    })
}

#[derive(Debug, Default)]
pub struct SlurmRuns {
    /// The runs that had each raw job id (`JobIDRaw`), in the order of their starts.
    pub by_job_id: BTreeMap<String, Vec<SlurmRun>>,
    /// The values of the label `cluster` on the series that were read.
    pub clusters: BTreeSet<String>,
}

impl SlurmRuns {
    /// Reads the jobs that fit any of the matchers. This suits many jobs, because it fetches all
    /// samples only of those whose start or owner changed in the range.
    pub fn read_many(
        prometheus: &Prometheus,
        matchers: &[String],
        range: TimeRange,
    ) -> Result<Self> {
        let mut all = Self::default();
        for matcher in matchers {
            all.replace_jobs(Self::read_extremes(prometheus, matcher, range)?);
        }
        Ok(all)
    }

    /// Adds the jobs of `other`, in the place of any that have the same ids.
    pub fn replace_jobs(&mut self, other: Self) {
        self.by_job_id.extend(other.by_job_id);
        self.clusters.extend(other.clusters);
    }

    pub fn of_job(&self, id: &str) -> &[SlurmRun] {
        self.by_job_id.get(id).map_or(&[], Vec::as_slice)
    }

    /// Reads each job from the least and greatest values of its gauges. Jobs whose start or owner
    /// changed are then read from every sample.
    fn read_extremes(prometheus: &Prometheus, matcher: &str, range: TimeRange) -> Result<Self> {
        let selector = |metric| prometheus.selector(metric, &[matcher]);
        let length = range.as_promql();
        let listed = format!("max_over_time({}[{length}]) > 0", selector(JOB_INFO));
        let infos = prometheus.instant_query(&listed, range.to)?;
        let mut runs = Self::default();
        if infos.is_empty() {
            return Ok(runs);
        }
        let extreme = |min_or_max: &str, metric| {
            let over_time = format!("{min_or_max}_over_time({}[{length}])", selector(metric));
            let query = format!("{min_or_max} by ({JOB_ID}) ({over_time})");
            values_by_job(prometheus, &query, range.to)
        };
        let (starts, latest_starts) = (extreme("min", START)?, extreme("max", START)?);
        let (ends, nodes) = (extreme("min", END)?, extreme("min", NODES)?);
        let cpus = extreme("max", CPUS)?;

        // To save work, the search begins ten minutes before the first job's start.
        let first_start = (starts.values()).fold(range.to, |first, &at| first.min(at as i64));
        let searched = TimeRange::before(range.to, range.to - range.from.max(first_start - 600));
        let last_scrapes = last_scrapes(prometheus, &selector(START), searched)?;

        let single_run = |info: &TimeSeries| {
            let id = info.label(JOB_ID);
            Some(SlurmRun {
                start: *starts
                    .get(id)
                    .filter(|&at| latest_starts.get(id) == Some(at))?,
                end: ends.get(id).copied(),
                listed_until: *last_scrapes.get(id)?,
                nodes: nodes.get(id).copied(),
                cpus: cpus.get(id).copied(),
                ..SlurmRun::from_labels(info)
            })
        };
        let mut changed = BTreeSet::new();
        for info in &infos {
            let id = info.label(JOB_ID);
            runs.clusters.insert(info.label("cluster").into());
            match (single_run(info), runs.by_job_id.get(id)) {
                (Some(run), None) => _ = runs.by_job_id.insert(id.into(), vec![run]),
                // A second series with the same owner, as from a second `jobwatt cluster`.
                (Some(run), Some(known)) if known[0].owner == run.owner => {}
                _ => _ = changed.insert(id),
            }
        }
        runs.replace_jobs(Self::read_few(prometheus, changed, range)?);
        Ok(runs)
    }

    /// Reads the jobs with these raw ids. This fetches all their samples, so it suits only a few
    /// jobs.
    pub fn read_few<'a>(
        prometheus: &Prometheus,
        ids: impl IntoIterator<Item = &'a str>,
        range: TimeRange,
    ) -> Result<Self> {
        let mut runs = Self::default();
        for matcher in label_is_any(JOB_ID, ids) {
            let infos = prometheus.raw_samples(JOB_INFO, &[&matcher], range)?;
            if infos.is_empty() {
                continue;
            }
            // By metric, scrape target and job, and then by the scrape's timestamp in milliseconds.
            let mut gauges = HashMap::new();
            for metric in [START, END, NODES, CPUS] {
                for series in prometheus.raw_samples(metric, &[&matcher], range)? {
                    let values = (series.samples.iter()).map(|&(at, value)| (to_millis(at), value));
                    let key = (metric, series.target(), series.label(JOB_ID).to_owned());
                    gauges.insert(key, HashMap::<_, _>::from_iter(values));
                }
            }
            let mut scrapes = BTreeMap::<&str, Vec<ListedJob>>::new();
            for info in &infos {
                let id = info.label(JOB_ID);
                runs.clusters.insert(info.label("cluster").into());
                let of_job = [START, END, NODES, CPUS]
                    .map(|metric| gauges.get(&(metric, info.target(), id.to_owned())));
                for &(scraped_at, _) in info.samples.iter().filter(|&&(_, value)| value > 0.0) {
                    let [start, end, nodes, cpus] =
                        of_job.map(|values| values?.get(&to_millis(scraped_at)).copied());
                    scrapes.entry(id).or_default().push(ListedJob {
                        scraped_at,
                        info,
                        start,
                        end,
                        nodes,
                        cpus,
                    });
                }
            }
            for (id, scrapes) in scrapes {
                runs.by_job_id.insert(id.into(), runs_of_one_id(scrapes));
            }
        }
        Ok(runs)
    }
}

fn values_by_job(prometheus: &Prometheus, query: &str, time: i64) -> Result<HashMap<String, f64>> {
    let all = prometheus.instant_query(query, time)?;
    let values = (all.iter()).map(|series| (series.label(JOB_ID).to_owned(), series.value()));
    Ok(values.collect())
}

/// About when each job's series was last scraped. PromQL has no function for that, so a subquery
/// asks for the timestamp every minute, or every four minutes in a long range.
fn last_scrapes(
    prometheus: &Prometheus,
    selector: &str,
    range: TimeRange,
) -> Result<HashMap<String, f64>> {
    let resolution = if range.seconds() > 86_400 { 240 } else { 60 };
    // `and` is for VictoriaMetrics, whose `timestamp` looks past a staleness marker.
    let scraped_at = format!("(timestamp({selector}) and {selector})");
    let (mut all, longest) = (HashMap::new(), resolution * MAX_POINTS_IN_A_SUBQUERY);
    for from in (range.from..range.to).step_by(longest as usize) {
        let to = range.to.min(from + longest);
        let points = format!("{scraped_at}[{}s:{resolution}s]", to - from);
        let query = format!("max by ({JOB_ID}) (max_over_time({points}))");
        all.extend(values_by_job(prometheus, &query, to)?);
    }
    Ok(all)
}

/// A job's series in one scrape of `jobwatt cluster`.
struct ListedJob<'a> {
    scraped_at: f64,
    info: &'a TimeSeries,
    start: Option<f64>,
    end: Option<f64>,
    nodes: Option<f64>,
    cpus: Option<f64>,
}

/// Each distinct start is a run. If no start was stored, each change of owner begins a run.
fn runs_of_one_id(mut scrapes: Vec<ListedJob>) -> Vec<SlurmRun> {
    scrapes.sort_by(|a, b| a.scraped_at.total_cmp(&b.scraped_at));
    // While a requeued job waited, jobwatt 0.1.0 published Slurm's expected start time as its
    // start. Those scrapes are of no run. They are known by having no nodes, CPUs or end.
    let has_started = |scrape: &ListedJob| scrape.nodes.or(scrape.cpus).or(scrape.end).is_some();
    if scrapes.iter().any(has_started) {
        scrapes.retain(has_started);
    }
    if scrapes.iter().any(|scrape| scrape.start.is_some()) {
        scrapes.retain(|scrape| scrape.start.is_some());
    }
    let mut runs = Vec::<SlurmRun>::new();
    for scrape in scrapes {
        let labelled = || SlurmRun::from_labels(scrape.info);
        let known = match scrape.start {
            Some(start) => runs.iter().position(|run| (run.start - start).abs() < 0.5),
            None => {
                (runs.len().checked_sub(1)).filter(|&last| runs[last].owner == labelled().owner)
            }
        };
        let index = known.unwrap_or_else(|| {
            runs.push(SlurmRun {
                start: scrape.start.unwrap_or(scrape.scraped_at),
                ..labelled()
            });
            runs.len() - 1
        });
        let run = &mut runs[index];
        run.end = scrape.end.or(run.end);
        run.listed_until = scrape.scraped_at;
        // The least number is kept, so that a node which the job gave back is not taken for one
        // that failed to report the job.
        run.nodes = run.nodes.into_iter().chain(scrape.nodes).reduce(f64::min);
        run.cpus = run.cpus.or(scrape.cpus);
    }
    runs.sort_by(|a, b| a.start.total_cmp(&b.start));
    // A run is over when the next one starts, at the latest.
    for next in 1..runs.len() {
        let (next_start, run) = (runs[next].start, &mut runs[next - 1]);
        run.end = run.end.map(|end| end.min(next_start));
        run.listed_until = run.listed_until.min(next_start);
    }
    runs
}
