//! Reads the GPUs and memory that jobs held and used, from the gauges of their nodes and of
//! `jobwatt cluster`. One query asks for all those gauges.

use std::collections::{HashMap, HashSet};

use crate::model::JobResources;
use crate::query::error::Result;
use crate::query::job_usage::JobUsage;
use crate::query::prometheus::api::Prometheus;
use crate::query::prometheus::gauges::JOB_START;
use crate::query::prometheus::matchers::label_is_any;
use crate::query::prometheus::nodes::NodesByInstance;
use crate::query::resource_gauges::RESOURCE_GAUGES;
use crate::query::series::{JOB_ID, TimeSeries};
use crate::query::time_range::TimeRange;

const GPUS_BY_SLURM: &str = "slurm_job_gpus";
/// An answer does not have a series' name, so the query keeps it in this label.
const GAUGE: &str = "jobwatt_gauge";
/// The query names the jobs once for each gauge. This many keep it under 16 KiB, which is the most
/// that VictoriaMetrics takes by default.
const JOBS_IN_A_QUERY: usize = 150;

/// `jobs` are by raw id (sacct's `JobIDRaw`), and no other job has those ids in `own_time`.
/// `has_earlier_jobs` says that others had them just before, whose series may still be published.
pub fn add(
    prometheus: &Prometheus,
    nodes: &NodesByInstance,
    own_time: TimeRange,
    has_earlier_jobs: bool,
    mut jobs: HashMap<&str, &mut JobUsage>,
) -> Result<()> {
    let mut gauges = Vec::from_iter(RESOURCE_GAUGES.map(|(metric, _)| ("max_over_time", metric)));
    match has_earlier_jobs {
        true => gauges.extend([
            ("last_over_time", GPUS_BY_SLURM),
            ("min_over_time", JOB_START),
        ]),
        false => gauges.push(("max_over_time", GPUS_BY_SLURM)),
    }
    let ids = Vec::from_iter(jobs.keys().copied());
    let all = read_gauges(prometheus, &gauges, &ids, own_time)?;
    // A node takes a job with a recent id for another run of the earlier job, and keeps the higher
    // of their figures. This job's own are then unknown.
    let is_earlier_start =
        |it: &&TimeSeries| it.label(GAUGE) == JOB_START && it.value() < own_time.from as f64;
    let shared: HashSet<_> = (all.iter().filter(is_earlier_start))
        .map(|start| nodes.key(start))
        .collect();
    for series in &all {
        let (key, gauge) = (nodes.key(series), series.label(GAUGE));
        let Some(job) = jobs.get_mut(key.job.as_str()) else {
            continue;
        };
        if gauge == GPUS_BY_SLURM {
            job.gpus_by_slurm = job.gpus_by_slurm.max(Some(series.value() as u32));
        } else if let Some((_, set)) = RESOURCE_GAUGES.iter().find(|(name, _)| *name == gauge)
            && let Some(node) = job.nodes.get_mut(&key.node)
            && !shared.contains(&key)
        {
            // A node that is scraped and also pushes has two series of each gauge.
            let mut figure = JobResources::default();
            set(&mut figure, series.value());
            node.resources.raise_to(figure);
        }
    }
    Ok(())
}

/// `gauges` are pairs of a function over time and a metric.
fn read_gauges(
    prometheus: &Prometheus,
    gauges: &[(&str, &str)],
    ids: &[&str],
    range: TimeRange,
) -> Result<Vec<TimeSeries>> {
    let mut all = Vec::new();
    let batches = ids.chunks(JOBS_IN_A_QUERY);
    for matcher in batches.flat_map(|ids| label_is_any(JOB_ID, ids.iter().copied())) {
        let terms = Vec::from_iter(gauges.iter().map(|(function, metric)| {
            let (selector, length) = (prometheus.selector(metric, &[&matcher]), range.as_promql());
            format!(r#"label_replace({function}({selector}[{length}]),"{GAUGE}","{metric}","","")"#)
        }));
        all.extend(prometheus.instant_query(&terms.join(" or "), range.to)?);
    }
    Ok(all)
}
