//! Lists the metrics of each of jobwatt's two *roles*, and applies `--metrics.exclude`.
//!
//! The node role is the exporter on a compute node, whose metrics are read from a [`Snapshot`] of
//! its latest figures. The cluster role is `jobwatt cluster`, which polls Slurm and has a
//! [`ClusterSnapshot`]. In either, `withheld` says what was removed from the snapshot for an
//! unauthenticated client, because of Slurm's `PrivateData`.

use wildmatch::WildMatch;

use super::metric::{ExporterSnapshot, Metric};
use super::{
    both_roles, cluster, cluster_history, cluster_jobs, device, exporter, job, job_resources, node,
};
use crate::model::{ClusterSnapshot, ProcessStats, Snapshot, Withheld};

impl ExporterSnapshot for Snapshot {
    const SERVICE: &str = "jobwatt";
    const SECTIONS: &[(&str, &[Metric])] = &[
        ("Node", node::METRICS),
        ("Jobs and steps", job::METRICS),
        ("GPUs and whole-node meters", device::METRICS),
        ("Jobs' GPUs and memory", job_resources::METRICS),
        ("The node's exporter", exporter::METRICS),
    ];

    fn process(&self) -> Option<ProcessStats> {
        self.process
    }

    fn withheld(&self) -> Option<&Withheld> {
        self.withheld.as_ref()
    }
}

impl ExporterSnapshot for ClusterSnapshot {
    const SERVICE: &str = "jobwatt-cluster";
    const SECTIONS: &[(&str, &[Metric<Self>])] = &[
        ("Slurm's nodes and polls", cluster::METRICS),
        ("Slurm's jobs", cluster_jobs::METRICS),
        ("The job history", cluster_history::METRICS),
    ];

    fn process(&self) -> Option<ProcessStats> {
        self.process
    }

    fn withheld(&self) -> Option<&Withheld> {
        self.withheld.as_ref()
    }
}

/// Every metric of one role.
pub fn catalogue<S: ExporterSnapshot>() -> impl Iterator<Item = &'static Metric<S>> {
    let own = S::SECTIONS.iter().flat_map(|&(_, metrics)| metrics);
    own.chain(both_roles::metrics())
}

/// The site's choice of which metrics to publish, and under which `cluster` label.
#[derive(Clone, Debug)]
pub struct MetricSelection {
    /// The Prometheus names of the metrics that are left out.
    excluded: Vec<&'static str>,
    /// The value of a `cluster` label to add to every series.
    pub cluster: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "--metrics.exclude {0:?} matches no metric. Give a name from docs/reference/metrics.md, with * for any text, such as 'jobwatt_step_*'"
)]
pub struct UnmatchedPattern(String);

impl MetricSelection {
    /// Excludes the metrics whose names match any of `patterns`, with or without the `jobwatt_` in
    /// front. A pattern that matches only the other role's metrics is accepted, because both roles
    /// can share one environment file.
    pub fn new(patterns: &[String], cluster: Option<String>) -> Result<Self, UnmatchedPattern> {
        let mut excluded = Vec::new();
        for pattern in patterns.iter().filter(|pattern| !pattern.trim().is_empty()) {
            let matcher = WildMatch::new(pattern.trim());
            let names = catalogue::<Snapshot>().map(|metric| metric.name);
            let names = names.chain(catalogue::<ClusterSnapshot>().map(|metric| metric.name));
            let is_match = |name: &&str| {
                matcher.matches(name) || matcher.matches(name.trim_start_matches("jobwatt_"))
            };
            let count_before = excluded.len();
            excluded.extend(names.filter(is_match));
            if excluded.len() == count_before {
                return Err(UnmatchedPattern(pattern.clone()));
            }
        }
        Ok(Self { excluded, cluster })
    }

    pub fn metrics<S: ExporterSnapshot>(&self) -> impl Iterator<Item = &'static Metric<S>> {
        catalogue().filter(|metric| !self.excluded.contains(&metric.name))
    }
}
