//! Reads power from Prometheus for `jobwatt job`: each job's curve over time, which gives its plot
//! and its peak, and for a single job each step's mean and peak.
//!
//! Power is that of RAPL (the processors' own meters) and GPUs together. An *instance* is a value
//! of Prometheus's label `instance`. A node has two if it was scraped under two addresses.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::readable::duration;
use crate::query::error::Result;
use crate::query::job_usage::JobUsage;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::nodes::NodesByInstance;
use crate::query::prometheus::times::MAX_SCRAPE_DELAY;
use crate::query::series::{JOB_ID, STEP_ID, TimeSeries};
use crate::query::time_range::TimeRange;
use crate::query::usage_totals::{RunTime, UsageTotals};

/// Each job has a curve on each node. Together the curves should have about this many points.
const POINTS_IN_ALL: usize = 200_000;
const MIN_POINTS_IN_A_CURVE: usize = 120;
const MAX_POINTS_IN_A_CURVE: usize = 2_000;

/// Fills in the jobs' power. `nodes` gives the node name of each instance. `searched` is the time
/// that was searched for the jobs. `job_starts` are the series of their start times, from every
/// instance that reported any of them.
pub fn add(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    searched: TimeRange,
    job_starts: &[TimeSeries],
    jobs: &mut [JobUsage],
) -> Result<()> {
    let Some(whole) = first_start_to_last_end(jobs) else {
        return Ok(());
    };
    let from = (whole.start as i64).max(searched.from);
    let to = (whole.end.ceil() as i64).max(from);
    let range = TimeRange { from, to };
    let most_nodes = jobs.iter().map(|job| job.nodes.len()).max().unwrap_or(1);
    let points = POINTS_IN_ALL / most_nodes.max(jobs.len());
    let points = points.clamp(MIN_POINTS_IN_A_CURVE, MAX_POINTS_IN_A_CURVE);
    let resolution = range.seconds() / points as i64 + 1;
    add_curves(prometheus, nodes, range, resolution, jobs)?;

    let [job] = jobs else { return Ok(()) };
    let missing_at_start = (job.power_curve.first()).map_or(0.0, |&(at, _)| at - whole.start);
    if missing_at_start > MAX_SCRAPE_DELAY.max((whole.end - whole.start) / 10.0) {
        job.warnings.push(format!(
            "Prometheus has no power for the job's first {}, so the peaks and the plot leave that out.",
            duration(missing_at_start)
        ));
    }
    // Steps' power is added up over nodes by Prometheus, which would count a node twice if it has
    // two instances.
    let instances = BTreeSet::from_iter(job_starts.iter().map(|start| start.label("instance")));
    if instances.len() <= job.nodes.len() {
        add_step_watts(prometheus, range, resolution, job)?;
    }
    Ok(())
}

fn first_start_to_last_end(jobs: &[JobUsage]) -> Option<RunTime> {
    let nodes = jobs.iter().flat_map(|job| job.nodes.values());
    // These are the times in which any of the jobs ran on any node, in order.
    let runs = UsageTotals::sum(nodes.map(|node| &node.totals)).merged_runs();
    Some(RunTime {
        start: runs.first()?.start,
        end: runs.last()?.end,
    })
}

/// PromQL for the power of the jobs that fit the label matcher `jobs`. `level` is `job` or `step`.
/// It says for how long a sample holds, which VictoriaMetrics would otherwise guess for each series.
fn watts_query(prometheus: &Prometheus, level: &str, jobs: &str) -> String {
    let [rapl, gpu] = ["power_watts", "gpu_power_watts"].map(|metric| {
        let selector = prometheus.selector(&format!("{level}_{metric}"), &[jobs]);
        format!("last_over_time({selector}[{MAX_SCRAPE_DELAY}s])")
    });
    format!("{rapl} + {gpu} or {rapl} or {gpu}")
}

/// Fills in each job's curve, with a point every `resolution` seconds, and its peak on each node.
fn add_curves(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    range: TimeRange,
    resolution: i64,
    jobs: &mut [JobUsage],
) -> Result<()> {
    let lifetimes = Vec::from_iter(jobs.chunks(1).map(first_start_to_last_end));
    let ids = (jobs.iter().enumerate()).map(|(index, job)| (job.id.to_string(), index));
    let index_by_id = HashMap::<_, _>::from_iter(ids);
    // Each job's watts by time and node, so that a node with two instances counts once.
    let mut curves = vec![BTreeMap::<i64, HashMap<String, f64>>::new(); jobs.len()];
    for matcher in label_is_any(JOB_ID, index_by_id.keys().map(String::as_str)) {
        let query = watts_query(prometheus, "job", &matcher);
        for series in prometheus.range_query(&query, range, resolution)? {
            let Some(&index) = index_by_id.get(series.label(JOB_ID)) else {
                continue;
            };
            let name = nodes.name(&series);
            let Some((node, lifetime)) = jobs[index].nodes.get_mut(name).zip(lifetimes[index])
            else {
                continue;
            };
            // Another job may have had the id at another time.
            let own_time = lifetime.start - 1.0..=lifetime.end + 1.0;
            // A node that went away never brought the job's power down to 0.
            let runs = node.is_cut_off.then(|| node.totals.runs.clone());
            let ran_at = |at: f64| {
                (runs.as_ref())
                    .is_none_or(|runs| runs.iter().any(|run| (run.start..=run.end).contains(&at)))
            };
            let samples = series.samples.iter();
            for &(at, watts) in samples.filter(|&&(at, _)| own_time.contains(&at) && ran_at(at)) {
                // The job may already have a peak on this node, but only of RAPL's power. It is
                // raised if this point, which includes GPUs, is higher.
                node.note_peak_watts(watts);
                (curves[index].entry(at as i64).or_default()).insert(name.into(), watts);
            }
        }
    }
    for (job, curve) in jobs.iter_mut().zip(curves) {
        let total = |(at, by_node): (i64, HashMap<_, f64>)| (at as f64, by_node.values().sum());
        job.power_curve = curve.into_iter().map(total).collect();
    }
    Ok(())
}

/// A step's mean is over the time in which it drew power, since steps publish no start or end.
fn add_step_watts(
    prometheus: &Prometheus,
    range: TimeRange,
    resolution: i64,
    job: &mut JobUsage,
) -> Result<()> {
    // Long lists of ids are split into several matchers, but one id gives exactly one.
    let matcher = label_is_any(JOB_ID, [job.id.to_string().as_str()]).concat();
    let (watts, length) = (watts_query(prometheus, "step", &matcher), range.as_promql());
    let curves = format!(
        "(sum by ({STEP_ID}) (max by ({STEP_ID}, instance) ({watts})) > 0)[{length}:{resolution}s]"
    );
    let query = |function| prometheus.instant_query(&format!("{function}({curves})"), range.to);
    for series in query("avg_over_time")? {
        let step = job.step_watts.entry(series.label(STEP_ID).into());
        step.or_default().mean = Some(series.value());
    }
    for series in query("max_over_time")? {
        let step = job.step_watts.entry(series.label(STEP_ID).into());
        step.or_default().peak = Some(series.value());
    }
    Ok(())
}
