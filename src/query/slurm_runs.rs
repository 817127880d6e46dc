//! The runs that the controller started, as the cluster role has published them. An owner belongs
//! to a run: a job can be requeued into another account, and its id can be used again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::prometheus::{Prometheus, Span, is_any, millis};
use super::{JOB, Result, Series};

pub const INFO: &str = "slurm_job_info";
const START: &str = "slurm_job_start_time_seconds";
const END: &str = "slurm_job_end_time_seconds";
const NODES: &str = "slurm_job_nodes";
const CPUS: &str = "slurm_job_cpus";

/// Text that was not published is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub user: String,
    pub account: String,
    pub partition: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlurmRun {
    pub owner: Owner,
    pub name: String,
    /// The array's id and this element's index.
    pub array: Option<(u32, u32)>,
    /// The heterogeneous job's id and this component's offset.
    pub het: Option<(u32, u32)>,
    pub start: f64,
    /// `None` while it runs. Release 0.1.0 never published it.
    pub end: Option<f64>,
    /// When it was last scraped, which for an ended run is `--ended.linger` after its end.
    pub listed_until: f64,
    pub nodes: Option<f64>,
    pub cpus: Option<f64>,
}

impl SlurmRun {
    fn labelled_by(info: &Series) -> Self {
        let text = |name| info.label(name).to_owned();
        let pair = |a, b| info.label(a).parse().ok().zip(info.label(b).parse().ok());
        Self {
            owner: Owner {
                user: text("slurm_user"),
                account: text("slurm_account"),
                partition: text("slurm_partition"),
            },
            name: text("slurm_job_name"),
            array: pair("slurm_array_job_id", "slurm_array_task_id"),
            het: pair("slurm_het_job_id", "slurm_het_job_offset"),
            ..Self::default()
        }
    }

    /// The latest time at which it may have been running.
    pub fn until(&self) -> f64 {
        self.end.unwrap_or(self.listed_until).max(self.start)
    }
}

#[derive(Debug, Default)]
pub struct SlurmRuns {
    /// By raw id, and then in the order of their starts.
    pub jobs: BTreeMap<String, Vec<SlurmRun>>,
    pub clusters: BTreeSet<String>,
}

impl SlurmRuns {
    /// Many jobs. Samples are read only for the few that have changed in the span.
    pub fn matching(prometheus: &Prometheus, matchers: &[String], span: Span) -> Result<Self> {
        let mut all = Self::default();
        for matcher in matchers {
            all.add(Self::summarised(prometheus, matcher, span)?);
        }
        Ok(all)
    }

    /// Its jobs take the place of those with the same ids.
    pub fn add(&mut self, other: Self) {
        self.jobs.extend(other.jobs);
        self.clusters.extend(other.clusters);
    }

    fn summarised(prometheus: &Prometheus, matcher: &str, span: Span) -> Result<Self> {
        let select = |metric| prometheus.select(metric, &[matcher]);
        let range = span.range();
        // A pushed series ends with a 0.
        let listed = format!("max_over_time({}[{range}]) > 0", select(INFO));
        let infos = prometheus.at(&listed, span.to)?;
        let mut runs = Self::default();
        if infos.is_empty() {
            return Ok(runs);
        }
        let by_job = |outer: &str, query: String| {
            let all = prometheus.at(&format!("{outer} by ({JOB}) ({query})"), span.to)?;
            let all = all.iter().map(|it| (it.label(JOB).to_owned(), it.value()));
            Result::Ok(HashMap::<_, _>::from_iter(all))
        };
        let extreme = |which: &str, metric| {
            let query = format!("{which}_over_time({}[{range}])", select(metric));
            by_job(which, query)
        };
        let (starts, latest_starts) = (extreme("min", START)?, extreme("max", START)?);
        let (ends, nodes) = (extreme("min", END)?, extreme("min", NODES)?);
        let cpus = extreme("max", CPUS)?;
        // PromQL has no time of a last sample, so it is looked for at steps within the look-back.
        let first = starts
            .values()
            .fold(span.to, |first, &at| first.min(at as i64));
        let listed = Span::before(span.to, span.to - span.from.max(first - 600));
        let step = if listed.to - listed.from > 86_400 {
            "4m"
        } else {
            "1m"
        };
        let times = format!("timestamp({})", select(START));
        let scraped = format!("max_over_time({times}[{}:{step}])", listed.range());
        let last_scrapes = by_job("max", scraped)?;

        let mut changed = BTreeSet::new();
        for info in &infos {
            let id = info.label(JOB);
            runs.clusters.insert(info.label("cluster").into());
            let start = starts
                .get(id)
                .filter(|&at| latest_starts.get(id) == Some(at));
            let run = start
                .zip(last_scrapes.get(id))
                .map(|(&start, &last)| SlurmRun {
                    start,
                    end: ends.get(id).copied(),
                    listed_until: last,
                    nodes: nodes.get(id).copied(),
                    cpus: cpus.get(id).copied(),
                    ..SlurmRun::labelled_by(info)
                });
            match (run, runs.jobs.get(id)) {
                (Some(run), None) => _ = runs.jobs.insert(id.into(), vec![run]),
                (Some(run), Some(known)) if known[0].owner == run.owner => {}
                _ => _ = changed.insert(id),
            }
        }
        runs.add(Self::of_jobs(prometheus, changed, span)?);
        Ok(runs)
    }

    /// A few jobs, from all their samples.
    pub fn of_jobs<'a>(
        prometheus: &Prometheus,
        ids: impl IntoIterator<Item = &'a str>,
        span: Span,
    ) -> Result<Self> {
        let mut runs = Self::default();
        for matcher in is_any(JOB, ids) {
            let samples =
                |metric| prometheus.samples(&prometheus.select(metric, &[&matcher]), span);
            let infos = samples(INFO)?;
            if infos.is_empty() {
                continue;
            }
            let mut gauges = HashMap::new();
            for metric in [START, END, NODES, CPUS] {
                for series in samples(metric)? {
                    let samples = series.samples.iter().map(|&(at, it)| (millis(at), it));
                    let key = (metric, series.target(), series.label(JOB).to_owned());
                    gauges.insert(key, HashMap::<_, _>::from_iter(samples));
                }
            }
            let mut scrapes = BTreeMap::<&str, Vec<Scraped>>::new();
            for info in &infos {
                let id = info.label(JOB);
                runs.clusters.insert(info.label("cluster").into());
                let of_job = [START, END, NODES, CPUS]
                    .map(|metric| gauges.get(&(metric, info.target(), id.to_owned())));
                for &(at, _) in info.samples.iter().filter(|sample| sample.1 > 0.0) {
                    let [start, end, nodes, cpus] =
                        of_job.map(|samples| samples?.get(&millis(at)).copied());
                    scrapes.entry(id).or_default().push(Scraped {
                        at,
                        info,
                        start,
                        end,
                        nodes,
                        cpus,
                    });
                }
            }
            let of_each = scrapes.into_iter();
            (runs.jobs).extend(of_each.map(|(id, scrapes)| (id.into(), runs_of_a_job(scrapes))));
        }
        Ok(runs)
    }
}

/// A job's series in one scrape.
struct Scraped<'a> {
    at: f64,
    info: &'a Series,
    start: Option<f64>,
    end: Option<f64>,
    nodes: Option<f64>,
    cpus: Option<f64>,
}

fn runs_of_a_job(mut scrapes: Vec<Scraped>) -> Vec<SlurmRun> {
    scrapes.sort_by(|a, b| a.at.total_cmp(&b.at));
    // While a requeued job waited, release 0.1.0 published a forecast as its start, with neither
    // nodes nor CPUs, and perhaps with the next run's owner.
    let is_a_run = |it: &Scraped| it.nodes.or(it.cpus).or(it.end).is_some();
    if scrapes.iter().any(is_a_run) {
        scrapes.retain(is_a_run);
    }
    if scrapes.iter().any(|scraped| scraped.start.is_some()) {
        scrapes.retain(|scraped| scraped.start.is_some());
    }
    let mut runs = Vec::<SlurmRun>::new();
    for scraped in scrapes {
        let labelled = || SlurmRun::labelled_by(scraped.info);
        let place = match scraped.start {
            Some(start) => runs.iter().position(|run| (run.start - start).abs() < 0.5),
            None => (runs.len().checked_sub(1)).filter(|&it| runs[it].owner == labelled().owner),
        };
        let place = place.unwrap_or_else(|| {
            runs.push(SlurmRun {
                start: scraped.start.unwrap_or(scraped.at),
                ..labelled()
            });
            runs.len() - 1
        });
        let run = &mut runs[place];
        (run.end, run.listed_until) = (scraped.end.or(run.end), scraped.at);
        // A job can give nodes back, and is then whole on fewer.
        run.nodes = run.nodes.into_iter().chain(scraped.nodes).reduce(f64::min);
        run.cpus = run.cpus.or(scraped.cpus);
    }
    runs.sort_by(|a, b| a.start.total_cmp(&b.start));
    for later in 1..runs.len() {
        let (next, run) = (runs[later].start, &mut runs[later - 1]);
        (run.end, run.listed_until) =
            (run.end.map(|end| end.min(next)), run.listed_until.min(next));
    }
    runs
}
