//! Asks Prometheus when jobs ran on each node, according to the nodes' own exporters.
//!
//! A *run* is one start of a job. Nearly every job has a single run on a node, and then the least
//! and greatest value of a few gauges are enough: a start that is always 100 and an end that is
//! always 160 make one run from 100 to 160. That is not enough if the start or the end changed, if
//! the job was requeued, or if it was *cut off* (its series stop without an end). For such a job
//! all samples are fetched, and the module `job_scrapes` works out the runs from them.

use std::collections::{BTreeMap, HashMap};

use super::job_scrapes::{JobScrape, NodeRun, RunState, runs_in_scrapes};
use crate::query::counter_families::meter_kind_named;
use crate::query::error::Result;
use crate::query::job_usage::MEASURED_TIME_SLACK;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::gauges::{
    GaugeExtremes, JOB_END, JOB_START, ValueRange, value_ranges,
};
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::nodes::{NodeJobStep, NodesByInstance};
use crate::query::prometheus::times::to_millis;
use crate::query::series::{JOB_ID, TimeSeries};
use crate::query::time_range::TimeRange;

/// The start of the latest run, which a node publishes from a job's second run on. `JOB_START`
/// stays at the start of the first.
const RUN_START: &str = "job_run_start_time_seconds";
const ELAPSED: &str = "job_elapsed_seconds_total";
/// The part of the elapsed time for which RAPL, the processors' own meters, measured the job's
/// energy.
const MEASURED: &str = "job_measured_seconds_total";
/// What the job's energy counters stood at when its latest run began.
const ENERGY_AT_RUN_START: &str = "job_earlier_runs_energy_joules";
/// Samples are fetched for this many pairs of a job and a node at a time.
const KEYS_IN_A_QUERY: usize = 20;

/// The runs of each job on each node, in the order of their starts. A key's step is empty.
pub type NodeRuns = BTreeMap<NodeJobStep, Vec<NodeRun>>;

/// Finds the runs of the jobs that fit any of the matchers and have samples in `range`.
/// `job_starts` are the least and greatest values of [`JOB_START`] for the same matchers and range.
pub fn read_node_runs(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    matchers: &[String],
    range: TimeRange,
    job_starts: &GaugeExtremes,
) -> Result<NodeRuns> {
    let mut all = NodeRuns::new();
    if job_starts.least.is_empty() {
        return Ok(all);
    }
    let gauges = JobGauges::read(prometheus, nodes, matchers, range, job_starts)?;
    // Each pair of a job and a node that needs every sample, with the `instance` labels of its
    // series.
    let mut need_samples = BTreeMap::<NodeJobStep, Vec<&str>>::new();
    for series in &job_starts.least {
        let key = nodes.key(series);
        match gauges.single_run(&key) {
            Some(run) => _ = all.insert(key, vec![run]),
            None => (need_samples.entry(key).or_default()).push(series.label("instance")),
        }
    }
    for batch in Vec::from_iter(need_samples).chunks(KEYS_IN_A_QUERY) {
        let earlier_ends = (batch.iter()).filter_map(|(key, _)| gauges.end_before_range.get(key));
        let from = (earlier_ends.map(|end| end.greatest as i64)).fold(range.from, i64::min);
        let mut scrapes = fetch_scrapes(prometheus, nodes, batch, TimeRange { from, ..range })?;
        for (key, _) in batch {
            let scrapes = scrapes.remove(key).unwrap_or_default();
            let is_running = gauges.last_scrape_if_running.contains_key(key);
            all.insert(key.clone(), runs_in_scrapes(scrapes, is_running));
        }
    }
    Ok(all)
}

type RangesByKey = HashMap<NodeJobStep, ValueRange>;

/// What can be learned of each job on each node without fetching its samples.
struct JobGauges {
    start: RangesByKey,
    end: RangesByKey,
    run_start: RangesByKey,
    measured_seconds: RangesByKey,
    /// When each job that still runs at the end of the range was last scraped.
    last_scrape_if_running: RangesByKey,
    /// The end of an earlier run of the job, if it was scraped before the range. Only series from
    /// jobwatt 0.1.0 need this, because they have no `RUN_START` to show a requeue.
    end_before_range: RangesByKey,
}

impl JobGauges {
    fn read(
        prometheus: &Prometheus,
        nodes: &NodesByInstance,
        matchers: &[String],
        range: TimeRange,
        job_starts: &GaugeExtremes,
    ) -> Result<Self> {
        let key_of = |series: &TimeSeries| nodes.key(series);
        let greatest = |metric, matchers: &[String], range| {
            let series = prometheus.over_time("max_over_time", metric, matchers, range)?;
            Result::Ok(value_ranges(&series, key_of))
        };
        let mut running = Vec::new();
        for matcher in matchers {
            let [start, end] =
                [JOB_START, JOB_END].map(|metric| prometheus.selector(metric, &[matcher]));
            // A job still runs if its latest scrape has a start but no end. The timestamps are
            // compared because a series that was pushed over OTLP gets no staleness marker, so a
            // query still finds an earlier run's end for five minutes. `and` is for VictoriaMetrics,
            // whose `timestamp` looks past a staleness marker.
            let has_end = format!("timestamp({end}) >= timestamp({start})");
            let query = format!("(timestamp({start}) and {start}) unless ({has_end})");
            running.extend(prometheus.instant_query(&query, range.to)?);
        }
        let ends = GaugeExtremes::read(prometheus, JOB_END, matchers, range)?;
        let mut gauges = Self {
            start: value_ranges(job_starts.both(), key_of),
            end: value_ranges(ends.both(), key_of),
            run_start: greatest(RUN_START, matchers, range)?,
            measured_seconds: greatest(MEASURED, matchers, range)?,
            last_scrape_if_running: value_ranges(&running, key_of),
            end_before_range: RangesByKey::new(),
        };

        // jobwatt 0.1.0 did not show that a job had been requeued. But a job that started an hour
        // ago and was measured for only 40 minutes may have waited between two runs. Its meter may
        // also just have failed. To tell which, look for an end that was scraped before the range.
        let mut maybe_requeued = Vec::from_iter(&gauges.start);
        maybe_requeued.retain(|(key, start)| gauges.may_have_waited(key, start.least, range));
        let ids = label_is_any(
            JOB_ID,
            maybe_requeued.iter().map(|(key, _)| key.job.as_str()),
        );
        let first_start = maybe_requeued
            .iter()
            .map(|(_, start)| start.least as i64)
            .min();
        let before = TimeRange {
            from: first_start.unwrap_or(range.from),
            to: range.from,
        };
        gauges.end_before_range = greatest(JOB_END, &ids, before)?;
        Ok(gauges)
    }

    /// Whether a job that began before the range may have waited between two runs, although it has
    /// no `RUN_START`. `MEASURED_TIME_SLACK` allows for meters being read only at intervals.
    fn may_have_waited(&self, key: &NodeJobStep, start: f64, range: TimeRange) -> bool {
        let seen_until = self.end.get(key).or(self.last_scrape_if_running.get(key));
        let seen_until = seen_until.map_or(range.to as f64, |time| time.greatest);
        start < range.from as f64
            && !self.run_start.contains_key(key)
            && (self.measured_seconds.get(key))
                .is_none_or(|measured| measured.greatest < seen_until - start - MEASURED_TIME_SLACK)
    }

    /// The job's run on the node, if the gauges show that it had only one and was not cut off.
    fn single_run(&self, key: &NodeJobStep) -> Option<NodeRun> {
        let (end, state) = match (self.end.get(key), self.last_scrape_if_running.get(key)) {
            (Some(end), None) if end.is_constant() => (end.least, RunState::Ended),
            (None, Some(last_scrape)) => (last_scrape.greatest, RunState::Running),
            _ => return None,
        };
        let starts = self.start.get(key)?;
        let start = starts.least;
        let measured_seconds = (self.measured_seconds.get(key)).map(|seconds| seconds.greatest);
        let is_only_run = starts.is_constant()
            && !self.run_start.contains_key(key)
            && !self.end_before_range.contains_key(key)
            && measured_seconds.is_none_or(|seconds| seconds < end - start + MEASURED_TIME_SLACK);
        is_only_run.then(|| NodeRun {
            measured_seconds,
            ..NodeRun::new(start, start, end, state)
        })
    }
}

/// Fetches every sample of these jobs' gauges, from the instances given with each job, and joins
/// the samples that are from one scrape.
fn fetch_scrapes(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    batch: &[(NodeJobStep, Vec<&str>)],
    range: TimeRange,
) -> Result<HashMap<NodeJobStep, Vec<JobScrape>>> {
    let jobs = label_is_any(JOB_ID, batch.iter().map(|(key, _)| key.job.as_str()));
    let instances = batch.iter().flat_map(|(_, instances)| instances);
    let instances = label_is_any("instance", instances.copied());
    // The outer key is a job on a node, with the scrape target that reported it. The inner key is
    // the scrape's timestamp in milliseconds.
    let mut all = BTreeMap::<(NodeJobStep, String), BTreeMap<i64, JobScrape>>::new();
    for metric in [
        JOB_START,
        RUN_START,
        JOB_END,
        ELAPSED,
        MEASURED,
        ENERGY_AT_RUN_START,
    ] {
        for (jobs, instances) in (jobs.iter()).flat_map(|a| instances.iter().map(move |b| (a, b))) {
            for series in prometheus.raw_samples(metric, &[jobs, instances], range)? {
                let of_target = (all.entry((nodes.key(&series), series.target()))).or_default();
                let meter = meter_kind_named(series.label("meter"));
                for &(at, value) in &series.samples {
                    let scrape = of_target.entry(to_millis(at)).or_default();
                    scrape.scraped_at = at;
                    match metric {
                        JOB_START => scrape.job_start = Some(value),
                        RUN_START => scrape.run_start = Some(value),
                        JOB_END => scrape.end = Some(value),
                        ELAPSED => scrape.elapsed_seconds = Some(value),
                        MEASURED => scrape.measured_seconds = Some(value),
                        _ => (scrape.joules_at_run_start).extend(meter.map(|kind| (kind, value))),
                    }
                }
            }
        }
    }
    let mut by_key = HashMap::<NodeJobStep, Vec<JobScrape>>::new();
    for ((key, _), scrapes) in all {
        by_key.entry(key).or_default().extend(scrapes.into_values());
    }
    Ok(by_key)
}
